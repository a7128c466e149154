"""Adjacent bios in one plug become one request."""

import contextlib
import random
import shlex
from types import SimpleNamespace

import pytest

from harness.guest import Guest
from harness.process import run
from harness.qemu import vhost_disk
from harness.targets import MIB, Pvfsd, make_file

DISK = "vdpvfsa"
BLOCK = 4096


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    # A small disk gets a small journal, for which ext4 waits after every few files.
    images = {name: make_file(folder / name, 4096) for name in ("disk", "other")}
    with Pvfsd(folder) as daemon:
        devices = []
        for name, image in images.items():
            base = daemon.add_file_bdev(f"{name}-base", image)
            devices += vhost_disk(daemon.export(name, base), name)
        with Guest(folder, devices) as guest:
            guest.use_driver("pvfs")
            yield SimpleNamespace(daemon=daemon, guest=guest, images=images)
            assert guest.kernel_trouble() == []


@contextlib.contextmanager
def counting(machine):
    """Gives a dict that afterwards has the requests that the first disk got, by kind."""
    added, before = {}, machine.daemon.volume("disk")["requests"]
    yield added
    after = machine.daemon.volume("disk")["requests"]
    added.update({op: after[op] - before[op] for op in after if after[op] != before[op]})


def submit_at_once(machine, operations):
    """One io_submit() of (disk, read or write, first block, blocks). Writes hold their offsets."""
    disks = sorted({disk for disk, *_ in operations})
    log = ["fio version 2 iolog"]
    log += [f"/dev/{disk} {action}" for disk in disks for action in ("add", "open")]
    log += [f"/dev/{disk} {op} {at * BLOCK} {n * BLOCK}" for disk, op, at, n in operations]
    count = len(operations)
    machine.guest.sh(f"""
        echo {shlex.quote(chr(10).join(log))} >iolog
        fio --name=job --read_iolog=iolog --direct=1 --ioengine=libaio --iodepth={count} \
            --iodepth_batch_submit={count} --verify=pattern --verify_pattern=%o --do_verify=0 \
            --verify_state_save=0
    """)


def wipe(machine):
    for image in machine.images.values():
        with image.open("r+b") as file:
            file.write(bytes(8 * MIB))


def written_blocks(image):
    """For each, the first block of the write that it came from."""
    with image.open("rb") as file:
        blocks = [file.read(BLOCK) for _ in range(8 * MIB // BLOCK)]
    assert all(block == block[:8] * (BLOCK // 8) for block in blocks)
    offsets = (int.from_bytes(block[:8], "little") for block in blocks)
    return {at: offset // BLOCK for at, offset in enumerate(offsets) if offset}


@pytest.mark.parametrize(
    ("blocks", "requests"),
    [
        pytest.param(range(1, 17), 1, id="ascending"),
        pytest.param(range(16, 0, -1), 1, id="descending"),
        pytest.param([5, 6, 4, 7, 3], 1, id="outwards"),
        pytest.param([1, 2, 4, 5], 2, id="a-gap"),
        pytest.param(range(1, 128), 2, id="more-than-126-segments"),
    ],
)
def test_writes_that_touch(machine, blocks, requests):
    wipe(machine)
    with counting(machine) as added:
        submit_at_once(machine, [(DISK, "write", at, 1) for at in blocks])
    assert added == {"write": requests}
    assert written_blocks(machine.images["disk"]) == {at: at for at in blocks}


def test_other_disks_and_operations_stay_apart(machine):
    wipe(machine)
    operations = [(DISK, "write", 1, 1), ("vdpvfsb", "write", 2, 1)]
    operations += [(DISK, "write", 3, 1), (DISK, "read", 4, 1), (DISK, "read", 5, 1)]
    with counting(machine) as added:
        submit_at_once(machine, operations)
    assert added == {"write": 2, "read": 1}
    assert [written_blocks(image) for image in machine.images.values()] == [{1: 1, 3: 3}, {2: 2}]


def test_runs_of_any_size_and_order(machine):
    chance = random.Random(18)
    wipe(machine)
    runs, at = [], 1
    while at < 1800:
        pieces = []
        for _ in range(chance.randrange(1, 9)):
            pieces.append((DISK, "write", at, chance.choice([1, 2, 7, 40, 100])))
            at += pieces[-1][-1]
        runs.append(pieces[:: chance.choice([1, -1])])
        at += chance.randrange(2)
    chance.shuffle(runs)
    operations = [piece for run in runs for piece in run if piece[2] + piece[3] <= 2048]
    submit_at_once(machine, operations)
    expected = {first + n: first for *_, first, count in operations for n in range(count)}
    assert written_blocks(machine.images["disk"]) == expected


def test_the_statistics_count_requests_merges_and_flushes(machine):
    def stat():
        return map(int, machine.guest.sh(f"cat /sys/block/{DISK}/stat").split())

    before = stat()
    submit_at_once(machine, [(DISK, "write", at, 1) for at in range(1, 9)])
    added = [now - then for now, then in zip(stat(), before, strict=True)]
    assert added[4:7] == [1, 7, 64]  # writes, their merges, their sectors

    before = stat()
    machine.guest.sh(f"sync /dev/{DISK}")
    assert [now - then for now, then in zip(stat(), before, strict=True)][15] == 1


def test_nomerges_is_heeded(machine):
    machine.guest.sh(f"echo 2 >/sys/block/{DISK}/queue/nomerges")
    with counting(machine) as added:
        submit_at_once(machine, [(DISK, "write", at, 1) for at in range(1, 9)])
    machine.guest.sh(f"echo 0 >/sys/block/{DISK}/queue/nomerges")
    assert added == {"write": 8}


def test_syncing_3072_small_files(machine, folder):
    guest, writes = machine.guest, {}
    guest.sh(f"head -c {3072 * BLOCK} /dev/urandom >data")
    for driver, disk in (("stock", "vda"), ("pvfs", DISK)):
        guest.use_driver(driver)
        guest.mount_new(disk, "ext4")
        with counting(machine) as added:
            guest.sh(f"cd /mnt; split -b {BLOCK} -a 3 /run/data; sync")
        writes[driver] = added["write"]
        guest.sh("umount /mnt")
    print(writes)
    # A plug ends whenever ext4 waits for its journal, so the count varies under either driver.
    assert writes["pvfs"] < 3072 / 8

    run("e2fsck", "-f", "-n", machine.images["disk"])
    run("debugfs", "-R", f"rdump / {folder}", machine.images["disk"])
    digest = run("sh", "-c", 'cat "$0"/x??? | md5sum', folder)
    assert digest.strip() == guest.sh("md5sum <data")
