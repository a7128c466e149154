"""Encrypted pools: what is on the drive, and where the key goes."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from harness import keys, mirrors
from harness.disks import BLOCK, Disk, same
from harness.keys import write_key
from harness.mirrors import listing
from harness.process import BUILD, run, wait_until
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

PATTERN = b"a secret of the customer's, 32 B"
NAMES = [b"payroll-pool", b"payroll-disk", b"payroll-vm", b"payroll-snapshot"]


def make_pool(daemon, folder, connect, **key):
    daemon.add_pool(daemon.add_file_bdev("a", make_file(folder / "a", 24)), **key)
    disk = Disk(connect(daemon.add_volume("disk", 4), log=True), 4 * MIB)
    disk.write(0, MIB)
    disk.churn(20)
    disk.flush()
    return disk


def reason_once_tried(daemon):
    wait_until(lambda: listing(daemon).get("reason") != "it is being opened", "a try")
    return listing(daemon).get("reason")


@pytest.mark.parametrize("block", [512, 4096])
def test_another_xts_reads_it_and_nothing_else_does(
    daemon, other, folder, connect, key_file, block
):
    files = [make_file(folder / name, 24) for name in "ab"]
    first, second = (daemon.add_file_bdev(file.name, file, block=block) for file in files)
    daemon.add_pool(first, "payroll-pool", mirror_bdev=second, key_file=str(key_file))
    params = {"vm": "payroll-vm", "block_size": 512}
    disk = Disk(connect(daemon.add_volume("payroll-disk", 4, "payroll-pool", **params)), 4 * MIB)
    disk.model[: 2 * MIB] = PATTERN * (2 * MIB // len(PATTERN))
    assert disk.client.ring.write(0, bytes(disk.model[: 2 * MIB])) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="payroll-disk", name="payroll-snapshot")
    disk.churn(40)
    assert same(disk.read(), disk.model)
    told = str([daemon.call(m) for m in ("pvfs_pool_list", "bdev_pvfs_list", "bdev_get_bdevs")])
    told += str(daemon.call("framework_get_config", name="pvfs"))
    daemon.stop()

    secret = key_file.read_bytes().strip()
    for file in files:
        image = file.read_bytes()
        key = keys.unwrap(image, secret)
        hidden = [secret, key[:32], key[32:], key[:32].hex().encode()]
        plain = [PATTERN, os.uname().nodename.encode() + bytes(8), *NAMES]
        assert [text for text in hidden + plain if text in image] == []
        state = b"".join(path.read_bytes() for path in daemon.state_dir.iterdir())
        assert not any(text in (daemon.log + told).encode() + state for text in hidden)
        sectors = [image[at : at + 512] for at in range(MIB, len(image), 512)]
        written = [sector for sector in sectors if sector != bytes(512)]
        assert len(set(written)) == len(written) > 4096

    (folder / "plain").write_bytes(keys.decrypt(image, key))
    with mirrors.imported_alone(other, folder / "plain", block):
        assert same(mirrors.volume_bytes(other, "payroll-disk"), disk.model)


def test_a_wrong_or_missing_key_leaves_it_untouched(start_daemon, folder, connect, key_file):
    daemon = start_daemon()
    disk = make_pool(daemon, folder, connect, key_file=str(key_file))
    daemon.stop(signal.SIGKILL)
    before, secret = (folder / "a").read_bytes(), key_file.read_bytes()
    key_file.unlink()

    daemon = start_daemon()
    assert f"cannot read the key {key_file}: No such file" in reason_once_tried(daemon)
    write_key(folder / "another").rename(key_file)

    def has_tried_it():
        reason = listing(daemon)["reason"]
        # Also while a try is under way.
        assert "No such file" in reason or "is wrong for this pool" in reason
        return "is wrong" in reason

    wait_until(has_tried_it, "the other key to be tried")
    assert listing(daemon)["health"] == "failed"
    with pytest.raises(RpcError, match="is wrong"):
        daemon.call("pvfs_pool_set_key", name="pool", key_file=str(write_key(folder / "wrong")))
    assert same((folder / "a").read_bytes(), before)

    # As an editor on another system may save it, in another place.
    moved = write_key(folder / "moved", b"\xef\xbb\xbf" + secret.strip() + b" \r\n\r\n")
    daemon.call("pvfs_pool_set_key", name="pool", key_file=str(moved))
    disk.client.reconnect(daemon.wait_until_online("disk"))
    assert same(disk.read(), disk.model)
    assert listing(daemon)["key_file"] == str(moved)


def test_imports_and_unfit_keys(daemon, folder, key_file):
    plain, sealed = (daemon.add_file_bdev(name, make_file(folder / name, 8)) for name in "ab")
    os.mkfifo(folder / "pipe")
    write_key(folder / "public").chmod(0o644)
    unfit = {
        write_key(folder / "short", b"hunter2\n"): "must have 32 to 8192 bytes",
        write_key(folder / "long", b"x" * 9000): "must have 32 to 8192 bytes",
        folder / "public": "every user can read",
        folder / "pipe": "not a regular file",
        folder: "not a regular file",
        Path("key"): "must be an absolute path",
    }
    for path, cause in unfit.items():
        with pytest.raises(RpcError, match=cause):
            daemon.add_pool(sealed, key_file=str(path))
    with pytest.raises(RpcError, match=r"has not given pvfsd the credential pvfs\.main"):
        daemon.add_pool(sealed, key_credential="pvfs.main")
    assert not any((folder / "b").read_bytes())

    key = {"key_file": str(key_file)}
    for bdev, params in ((plain, {}), (sealed, key)):
        daemon.add_pool(bdev, **params)
        daemon.call("pvfs_pool_remove", name="pool")
        with pytest.raises(RpcError, match="holds a pool"):
            daemon.add_pool(bdev, **key)
    with pytest.raises(RpcError, match="is encrypted: give its key"):
        daemon.call("pvfs_pool_import", base_bdev=sealed)
    with pytest.raises(RpcError, match="is not encrypted"):
        daemon.call("pvfs_pool_import", base_bdev=plain, **key)
    assert daemon.call("pvfs_pool_import", base_bdev=sealed, **key) == "pool"


def test_a_new_key_rewrites_no_data(start_daemon, folder, connect, key_file, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(folder))
    daemon = start_daemon()
    disk = make_pool(daemon, folder, connect, key_file=str(key_file))
    before = (folder / "a").read_bytes()
    write_key(folder / "pvfs.pool")
    daemon.call("pvfs_pool_set_key", name="pool", key_credential="pvfs.pool")
    after = (folder / "a").read_bytes()
    assert same(after[MIB:], before[MIB:])
    assert before[176:248] not in after
    key_file.unlink()

    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    disk.client.reconnect(daemon.wait_until_online("disk"))
    assert same(disk.read(), disk.model)


def test_power_cuts_while_the_key_changes(daemon, folder, key_file):
    """After each of its requests in turn. The key that the pool's record names always opens it."""
    daemon.add_pool(mirrors.insert(daemon, "drive", 8), force=True, key_file=str(key_file))
    for fuse in range(1, 99):
        new = str(write_key(folder / f"key{fuse}"))
        daemon.call("bdev_powercut_arm", seed=fuse, fuse=fuse, next_fuse=0, ignore_flush=False)
        try:
            daemon.call("pvfs_pool_set_key", name="pool", key_file=new)
            break
        except RpcError:
            wait_until(lambda n=fuse: daemon.log.count("pool pool is online") == n, "the pool")
        image = mirrors.save(daemon, "drive", folder / "image").read_bytes()
        keys.unwrap(image, Path(listing(daemon)["key_file"]).read_bytes().strip())
        assert not any(image[256:368] + image[512 * 1024 :][256:368])
    assert fuse == 9


def test_ciphertext_never_passes_through_the_guests_ram(daemon, connect, key_file):
    slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 8), 20_000)
    daemon.add_pool(slow, key_file=str(key_file))
    client = connect(daemon.add_volume("disk", 1))
    data = PATTERN * (BLOCK // len(PATTERN))
    for kind, buffer in (
        (Type.WRITE, client.memory.readable(data, BLOCK)),
        (Type.READ, client.memory.writable(BLOCK, BLOCK)),
    ):
        allowed, looks = set(client.memory.read(buffer) + PATTERN), 0
        request = client.ring.submit(kind, 0, buffer)
        while not client.ring.done(request):
            assert set(client.memory.read(buffer)) <= allowed
            looks += 1
        assert looks
        assert client.memory.read(buffer) == data


def test_no_core_dump_and_no_stray_copy_of_the_key(start_daemon, folder, connect, key_file):
    daemon = start_daemon(program=BUILD / "bin/pvfsd", flags=["--memory", "512M"])
    make_pool(daemon, folder, connect, key_file=str(key_file)).read()
    daemon.call("pvfs_pool_set_key", name="pool", key_file=str(key_file))
    secret, pid = key_file.read_bytes().strip(), daemon.child.pid
    key = keys.unwrap((folder / "a").read_bytes(), secret)

    # What root's gcore would save: all but the mappings that ask not to be dumped.
    as_root = ["sudo"] if os.geteuid() else []
    mappings = re.findall(
        r"^(\w+)-(\w+) rw.*?^VmFlags:([^\n]*)",
        run(*as_root, "cat", f"/proc/{pid}/smaps"),
        re.M | re.S,
    )
    holders = []
    for start, end, flags in mappings:
        first, size = int(start, 16), int(end, 16) - int(start, 16)
        if " dd" in flags and size > MIB:
            continue
        words = [f"if=/proc/{pid}/mem", f"skip={first}B", f"count={size}B", "bs=1M", "status=none"]
        memory = subprocess.run([*as_root, "dd", *words], capture_output=True, check=False).stdout
        if any(text in memory for text in (secret, key[:16], key[16:32], key[32:48], key[48:])):
            holders.append({"dd", "lo"} <= set(flags.split()))
    assert holders == [True]

    _, most = resource.prlimit(pid, resource.RLIMIT_CORE)
    resource.prlimit(pid, resource.RLIMIT_CORE, (most, most))
    daemon.child.send_signal(signal.SIGABRT)
    assert os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT).si_code == os.CLD_KILLED
    daemon.child.wait()


def test_a_volume_gets_there_by_a_move_and_the_pool_grows(daemon, folder, connect, key_file):
    disk = make_pool(daemon, folder, connect)
    daemon.call("pvfs_snapshot_create", volume="disk", name="then")
    file = make_file(folder / "b", 8)
    daemon.add_pool(daemon.add_file_bdev("b", file), "sealed", key_file=str(key_file))
    os.truncate(file, 32 * MIB)
    daemon.call("pvfs_pool_grow", name="sealed")
    assert (
        mirrors.job_failure(daemon, daemon.call("bdev_pvfs_move", name="disk", pool="sealed"))
        is None
    )
    disk.write(0, 4 * MIB)
    daemon.call("pvfs_pool_attach", name="sealed", base_bdev=daemon.add_memory_bdev("c", 32))
    daemon.wait_for_jobs()
    daemon.call("pvfs_pool_detach", name="sealed", base_bdev="b")
    assert same(disk.read(), disk.model)
    assert disk.model[:512] not in file.read_bytes()
