"""The pools and state files that release 1 made open whole, and gain all that format 2 gives."""

import signal
import struct

import pytest

from harness import release1
from harness.checksum import crc32c
from harness.process import wait_until
from harness.targets import MIB, RpcError
from harness.vring import Status, Type

KEPT = ["name", "vm", "serial", "uuid", "size_bytes", "block_size", "thin", "read_only", "priority"]


@pytest.fixture
def opened(start_daemon, folder, monkeypatch):
    """The state files name the pool's file without a folder."""
    monkeypatch.chdir(folder)

    def start(name):
        expected = release1.unpack(name, folder)
        daemon = start_daemon()
        for volume in expected["volumes"]:
            daemon.wait_until_online(volume["name"])
        return daemon, expected

    return start


def pool(daemon):
    return daemon.call("pvfs_pool_list")[0]


def picked(items, keys):
    return sorted([item[key] for key in keys] for item in items)


@pytest.mark.parametrize("name", release1.NAMES)
def test_it_opens_whole(opened, start_daemon, folder, name):
    daemon, expected = opened(name)
    assert "converted to format 2" in daemon.log
    (before,) = expected["pool"]
    assert pool(daemon)["size_bytes"] == before["size_bytes"]
    assert pool(daemon)["available_bytes"] >= before["available_bytes"]
    keys = [*KEPT, "max_iops"]
    assert picked(daemon.call("bdev_pvfs_list"), keys) == picked(expected["volumes"], keys)
    keys = ["name", "volume", "vm", "size_bytes", "created"]
    assert picked(daemon.call("pvfs_snapshot_list"), keys) == picked(expected["snapshots"], keys)

    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    wait_until(lambda: pool(daemon)["online"], "the pool")
    release1.verify(daemon, expected)

    # Release 1 could not delete one that several depend on.
    for snapshot in expected["snapshots"]:
        daemon.call("pvfs_snapshot_delete", name=snapshot["name"])
    release1.verify(daemon, expected | {"snapshots": []})
    for volume in expected["volumes"]:
        daemon.call("bdev_pvfs_delete", name=volume["name"])
    assert pool(daemon)["available_bytes"] == before["size_bytes"]


def test_a_full_pool_keeps_its_promises(opened, connect):
    daemon, _ = opened("full")
    thick, thin = (connect(daemon.volume(name)["socket"]).ring for name in ("thick", "thin"))
    assert pool(daemon)["available_bytes"] == 0
    assert thin.write(0, bytes(32 * MIB)) == Status.IOERR
    for offset in range(0, 4 * MIB, 16384):
        assert (thick.write(offset, b"t" * 4096), thick.run(Type.FLUSH)) == (Status.OK, Status.OK)
    assert thin.clear(Type.DISCARD, 0, 32 * MIB) == Status.OK
    assert pool(daemon)["available_bytes"] > 4 * MIB
    daemon.call("pvfs_pool_check", name="pool")


@pytest.mark.parametrize("owner", ["volume", "bdev"])
def test_a_refused_import_converts_nothing(daemon, folder, owner):
    release1.unpack("full", folder / "old")
    before = (folder / "old/pool.img").read_bytes()
    if owner == "volume":
        daemon.export("thin", daemon.add_memory_bdev("memory", 1))
    else:
        daemon.add_memory_bdev("thin", 1)
    daemon.add_file_bdev("base", folder / "old/pool.img")
    with pytest.raises(RpcError, match="already exists"):
        daemon.call("pvfs_pool_import", base_bdev="base")
    assert (folder / "old/pool.img").read_bytes() == before


def test_each_release_can_tell_a_newer_pool(daemon, pool_file):
    """Release 1 asks for an upgrade if the first 128 bytes are intact, with another format."""
    daemon.call("pvfs_pool_remove", name="pool")
    header = bytearray(pool_file.read_bytes()[:4096])

    def seal():
        struct.pack_into("<I", header, 120, crc32c(header[128:]))
        struct.pack_into("<I", header, 12, crc32c(header[:12] + bytes(4) + header[16:128]))
        return bytes(header)

    written = bytes(header)
    assert seal() == written
    assert struct.unpack_from("<8sI", header) == (b"pvfspool", 2)
    for at, value in ((8, 3), (128, 2)):
        header[:] = written
        header[at] = value
        with pool_file.open("r+b") as file:
            for offset in (0, MIB // 2):
                file.seek(offset)
                file.write(seal())
        with pytest.raises(RpcError, match="upgrade pvfs"):
            daemon.call("pvfs_pool_import", base_bdev="base")
