"""What snapshots, clones and discards cost, by the counts of the bdev under the pool."""

import os
import random
import signal
import struct
import time

import pytest

from harness.process import BUILD, wait_until
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

CLUSTER = 64 * 1024


@pytest.fixture
def daemon(start_daemon, folder):
    """A file's bdev has no zeroing of its own, so there the layer above makes zeros count too."""
    daemon = start_daemon()
    file = daemon.add_file_bdev("file", make_file(folder / "file", 256))
    daemon.add_pool(daemon.add_delay_bdev("base", file, 0))
    return daemon


def pool(daemon):
    return daemon.call("pvfs_pool_list")[0]


def counts(daemon, bdev="file"):
    return daemon.call("bdev_get_iostat", name=bdev)["bdevs"][0]


def moved(daemon):
    now = counts(daemon)
    return now["bytes_read"], now["bytes_written"]


def scatter(ring, offsets, flush_every, size=4096):
    block = ring.memory.readable(os.urandom(size), 4096)
    for first in range(0, len(offsets), flush_every):
        for at in range(first, min(first + flush_every, len(offsets)), 32):
            batch = offsets[at : min(at + 32, first + flush_every)]
            requests = [ring.submit(Type.WRITE, offset // 512, block) for offset in batch]
            assert {ring.wait(request) for request in requests} == {Status.OK}
        assert ring.run(Type.FLUSH) == Status.OK
    return ring.memory.read(block)


def a_block_in_each_cluster(mib, seed):
    rng = random.Random(seed)
    clusters = rng.sample(range(0, mib * MIB, CLUSTER), mib * MIB // CLUSTER)
    return [at + 4096 * rng.randrange(16) for at in clusters]


@pytest.mark.parametrize(("flush_every", "limit"), [(1, 4), (32, 1.5)])
def test_first_writes_read_nothing_and_move_little(daemon, connect, flush_every, limit):
    def measure(ring, seed):
        offsets = a_block_in_each_cluster(16, seed)
        (read, written), used = moved(daemon), pool(daemon)["used_bytes"]
        scatter(ring, offsets, flush_every)
        assert moved(daemon)[0] == read
        ratio = (moved(daemon)[1] - written) / (4096 * len(offsets))
        print(f"{ratio:.2f} bytes for each")
        assert 1 <= ratio <= limit
        assert pool(daemon)["used_bytes"] - used <= CLUSTER * len(offsets)

    before = moved(daemon)[1]
    measure(connect(daemon.add_volume("thick", 64)).ring, 0)
    assert moved(daemon)[1] - before < 5 * MIB
    ring = connect(daemon.add_volume("thin", 16, thin=True)).ring
    measure(ring, 1)
    assert ring.write(0, b"w" * 16 * MIB) == Status.OK
    for night in range(3):
        daemon.call("pvfs_snapshot_create", volume="thin", name=f"night{night}")
        measure(ring, 2 + night)
    measure(connect(daemon.add_clone("night2", "clone")).ring, 9)


def test_a_discard_takes_nothing_and_frees_what_no_snapshot_holds(daemon, connect):
    origin = connect(daemon.add_volume("origin", 64, thin=True), memory=128 * MIB).ring
    model = bytearray(os.urandom(16 * MIB))
    assert origin.write(0, model) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="origin", name="s")
    assert origin.write(16 * MIB, b"n" * 32 * MIB) == Status.OK
    assert pool(daemon)["used_bytes"] == 48 * MIB
    assert origin.clear(Type.DISCARD, 8 * MIB, 56 * MIB) == Status.OK
    assert pool(daemon)["used_bytes"] == 16 * MIB
    assert daemon.volume("origin")["allocated_bytes"] == 0

    clone, rng = connect(daemon.add_clone("s", "clone")).ring, random.Random(3)
    assert origin.read(0, 8 * MIB) == model[: 8 * MIB]
    written = moved(daemon)[1]
    for _ in range(200):
        offset, size = rng.randrange(0, 15 * MIB, 512), 512 * rng.choice([1, 3, 9, 200])
        assert clone.clear(Type.DISCARD, offset, size) == Status.OK
        model[offset : offset + size] = bytes(size)
    assert clone.read(0, 16 * MIB) == model
    assert pool(daemon)["used_bytes"] == 16 * MIB
    assert moved(daemon)[1] - written < MIB / 2


def test_a_clone_that_discards_a_sector_of_each_block_takes_nothing(daemon, connect):
    assert connect(daemon.add_volume("disk", 8)).ring.write(0, b"d" * 8 * MIB) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="disk", name="s")
    ring = connect(daemon.add_clone("s", "clone")).ring
    for offset in range(0, 8 * MIB, 4096):
        assert ring.clear(Type.DISCARD, offset, 512) == Status.OK
    assert pool(daemon)["used_bytes"] == 8 * MIB
    # Unlike a discard, a zeroing must give zeros even where the map has no room to say so.
    assert ring.clear(Type.WRITE_ZEROES, 8 * MIB - 512, 512) == Status.OK
    assert ring.read(8 * MIB - 1024, 1024) == b"d" * 512 + bytes(512)


def test_any_snapshot_can_go_and_its_space_comes_back(daemon, start_daemon, connect):
    clients = {"disk": connect(daemon.add_volume("disk", 8, thin=True))}
    models = {"disk": bytearray(os.urandom(8 * MIB))}
    assert clients["disk"].ring.write(0, models["disk"]) == Status.OK

    def change(name, seed):
        offsets = a_block_in_each_cluster(8, seed)
        block = scatter(clients[name].ring, offsets, 128)
        for offset in offsets:
            models[name][offset : offset + 4096] = block

    for night in range(5):
        daemon.call("pvfs_snapshot_create", volume="disk", name=f"night{night}")
        if night in (1, 2):
            name = f"clone{night}"
            clients[name] = connect(daemon.add_clone(f"night{night}", name))
            models[name] = bytearray(models["disk"])
            change(name, 10 + night)
        change("disk", night)
    assert pool(daemon)["used_bytes"] == 8 * 8 * MIB

    for night in (2, 0, 4, 1, 3):
        daemon.call("pvfs_snapshot_delete", name=f"night{night}")
    for name, client in clients.items():
        assert client.ring.read(0, 8 * MIB) == models[name]
        client.close()
    wait_until(lambda: not any(v["connected"] for v in daemon.call("bdev_pvfs_list")), "clients")
    for name in ("clone1", "clone2"):
        daemon.call("bdev_pvfs_delete", name=name)

    # What is left of the compaction goes on after the restart.
    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    ring = connect(daemon.wait_until_online("disk")).ring
    wait_until(lambda: pool(daemon)["used_bytes"] == 8 * MIB, "the compaction")
    assert daemon.volume("disk")["allocated_bytes"] == 8 * MIB
    assert ring.read(0, 8 * MIB) == models["disk"]
    assert daemon.call("pvfs_pool_check", name="pool")["repaired_pages"] == 0


def test_ten_thousand_snapshots_and_clones(start_daemon, folder, connect, scale):
    """Of 1 PiB each, in a pool of 256 MiB."""
    count, clones = scale((1000, 100), (10000, 1500))
    daemon = start_daemon(program=BUILD / "bin/pvfsd")
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "file", 256)))
    ring = connect(daemon.add_volume("disk", 1 << 30, thin=True)).ring
    snapshots = count - clones
    for number in range(snapshots):
        if number % 50 == 0:
            assert ring.write(number << 36, number.to_bytes(4) * 128) == Status.OK
        daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{number}")
    for number in range(clones):
        daemon.call("bdev_pvfs_clone", snapshot=f"s{number}", name=f"c{number}", vm="vm")
    daemon.stop(signal.SIGKILL)

    daemon = start_daemon(program=BUILD / "bin/pvfsd")
    ring = connect(daemon.wait_until_online(f"c{clones - 1}")).ring
    assert ring.read(50 << 36, 512) == (50).to_bytes(4) * 128
    assert ring.read(clones << 36, 512) == bytes(512)
    assert daemon.call("pvfs_pool_check", name="pool")["volumes_and_snapshots"] == count + 1
    assert len(daemon.call("pvfs_snapshot_list")) == snapshots


def test_a_huge_pool_opens_and_is_written_without_much_io(start_daemon, folder, connect):
    daemon = start_daemon()
    file = daemon.add_file_bdev("file", make_file(folder / "file", 15 << 20))
    daemon.add_pool(daemon.add_delay_bdev("base", file, 0), sparse=True)
    ring = connect(daemon.add_volume("disk", 14 << 20)).ring
    for number in range(20):
        assert ring.write(number << 39, b"h" * 4096) == Status.OK
        daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{number}")
        daemon.add_clone(f"s{number}", f"c{number}")
    daemon.stop(signal.SIGKILL)

    daemon = start_daemon()
    ring = connect(daemon.wait_until_online("c19")).ring
    assert (ring.write(1 << 40, bytes(4096)), ring.run(Type.FLUSH)) == (Status.OK, Status.OK)
    assert ring.read(19 << 39, 4096) == b"h" * 4096
    assert sum(moved(daemon)) < 2 * MIB
    assert moved(daemon)[1] < 64 * 1024


def test_a_small_pool_refuses_the_snapshot_that_it_cannot_record(start_daemon, folder):
    daemon = start_daemon(program=BUILD / "bin/pvfsd")
    daemon.add_pool(daemon.add_memory_bdev("base", 4))
    daemon.add_volume("disk", 2, vm="v" * 255)
    with pytest.raises(RpcError, match="no room to record"):  # noqa: PT012
        for number in range(1000):
            daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{number}")
    daemon.call("pvfs_snapshot_delete", name="s0")
    daemon.call("pvfs_snapshot_delete", name="s1")
    daemon.call("pvfs_snapshot_create", volume="disk", name="again")
    assert daemon.call("pvfs_pool_check", name="pool")["volumes_and_snapshots"] == number


def test_a_cap_counts_all_that_its_guest_causes(daemon, connect):
    """Each write of a sector after a snapshot reads a block and writes one."""
    ring = connect(daemon.add_volume("disk", 16, thin=True)).ring
    assert ring.write(0, b"c" * 16 * MIB) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="disk", name="s")
    daemon.call("pvfs_vm_set", vm="vm", max_mbps=1, priority="low")
    before, start = sum(moved(daemon)), time.monotonic()
    scatter(ring, a_block_in_each_cluster(16, 0), 8, size=512)
    seconds, caused = time.monotonic() - start, sum(moved(daemon)) - before
    assert caused > 2 * MIB
    # What is left is the cap's burst, and the last batch, for which it has yet to wait.
    assert caused < seconds * 1e6 + 200_000


def test_no_guest_waits_for_trimming(start_daemon, folder, connect):
    """The tests' own drive can leave trims unanswered, and gives rubbish where it has trimmed."""
    daemon = start_daemon(folder / "own")

    def hold_trims(holds):
        never = {"seed": 1, "fuse": 0, "next_fuse": 0, "ignore_flush": False}
        daemon.call("bdev_powercut_arm", holds_trims=holds, **never)

    daemon.call("bdev_powercut_insert", mib=48, block_size=512)
    daemon.call("bdev_powercut_create", name="drive")
    daemon.add_pool("drive", force=True)
    doomed, other = (connect(daemon.add_volume(name, 8, vm=name, thin=True)).ring for name in "ab")
    assert doomed.write(0, b"d" * 8 * MIB) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="a", name="all")
    for offset in range(0, 8 * MIB, 2 * CLUSTER):
        assert doomed.clear(Type.DISCARD, offset, CLUSTER) == Status.OK

    hold_trims(True)
    daemon.call("pvfs_snapshot_delete", name="all")
    assert pool(daemon)["used_bytes"] == 4 * MIB
    assert (other.write(0, b"o" * MIB), other.run(Type.FLUSH)) == (Status.OK, Status.OK)
    daemon.call("pvfs_snapshot_create", volume="b", name="meanwhile")
    assert "trim" in [job["kind"] for job in daemon.call("pvfs_job_list")]

    hold_trims(False)
    daemon.wait_for_jobs()
    assert 4 * MIB <= counts(daemon, "drive")["bytes_unmapped"] <= 5 * MIB
    assert other.read(0, MIB) == b"o" * MIB
    assert doomed.read(0, 8 * MIB) == (bytes(CLUSTER) + b"d" * CLUSTER) * 64


def test_a_sectors_discard_that_a_snapshot_overtakes(start_daemon, folder, connect):
    """It has chosen to write zeros, and waits for a slow write when its block becomes shared."""
    daemon = start_daemon()
    file = daemon.add_file_bdev("file", make_file(folder / "file", 32), block=4096)
    daemon.add_pool(daemon.add_delay_bdev("base", file, 0))
    client = connect(daemon.add_volume("disk", 1, thin=True, block_size=512))
    ring, memory, data = client.ring, client.memory, os.urandom(4096)
    assert ring.write(0, data) == Status.OK
    for kind in ("p99_write", "avg_write"):
        latency = {"latency_type": kind, "latency_us": 500_000}
        daemon.call("bdev_delay_update_latency", delay_bdev_name="base", **latency)

    daemon.freeze()
    discard = ring.submit(Type.DISCARD, 0, memory.readable(struct.pack("<QII", 1, 1, 0)))
    write = ring.submit(Type.WRITE, 8, memory.readable(data, 4096))
    daemon.thaw()
    time.sleep(0.1)
    daemon.call("pvfs_snapshot_create", volume="disk", name="then")
    assert ring.wait(discard) == ring.wait(write) == Status.OK
    assert ring.read(0, 8192) == data[:512] + bytes(512) + data[1024:] + data
