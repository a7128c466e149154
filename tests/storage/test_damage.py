"""A pool's metadata when it is damaged, and when the drive fails."""

import os
import signal
import struct

import pytest

from harness.process import wait_until
from harness.targets import MIB, RpcError
from harness.vring import Status, Type

PAGE = 4096
HEADERS = [0, MIB // 2]
# Where a header has the ids of the checkpoint and of the log.
STREAM_IDS = [160, 200]


def pool(daemon):
    return daemon.call("pvfs_pool_list")[0]


def metadata_pages(path):
    """The offsets of both copies of each page: of the checkpoint, and of the log."""
    whole, streams = path.read_bytes(), []
    for at in STREAM_IDS:
        stream, first = struct.unpack_from("<8sQ", whole, at)
        pages = {}
        for offset in range(0, len(whole), PAGE):
            found, number = struct.unpack_from("<8sQ", whole, offset + 8)
            if found == stream and number >= first:
                pages.setdefault(number, []).append(offset)
        streams.append([pages[number] for number in sorted(pages)])
    return streams


def flip(path, *offsets):
    with path.open("r+b") as file:
        for offset in offsets:
            (byte,) = os.pread(file.fileno(), 1, offset + 300)
            os.pwrite(file.fileno(), bytes([byte ^ 1]), offset + 300)
        os.fsync(file.fileno())


@pytest.fixture
def filled(daemon, pool_file, connect):
    """The volume's data, each block of which was a commit. It has a checkpoint and a log."""
    client, data = connect(daemon.add_volume("disk", 1, thin=True)), os.urandom(100 * PAGE)
    for offset in range(0, len(data), PAGE):
        assert client.ring.write(offset, data[offset : offset + PAGE]) == Status.OK
        assert client.ring.run(Type.FLUSH) == Status.OK
    client.close()
    wait_until(lambda: not daemon.volume("disk")["connected"], "the client to go")
    checkpoint, log = metadata_pages(pool_file)
    assert checkpoint
    assert len(log) > 2
    assert {len(copies) for copies in checkpoint + log} == {2}
    return data


def test_either_copy_is_enough_and_is_repaired(daemon, pool_file, connect, filled):
    for copy in (0, 1, 0):
        daemon.call("pvfs_pool_remove", name="pool")
        checkpoint, log = metadata_pages(pool_file)
        flip(pool_file, *(copies[copy] for copies in [HEADERS, *checkpoint, *log]))
        daemon.call("pvfs_pool_import", base_bdev="base")
        assert daemon.call("pvfs_pool_check", name="pool")["repaired_pages"] == 0
    assert connect(daemon.volume("disk")["socket"]).ring.read(0, len(filled)) == filled


@pytest.mark.parametrize("copies", [1, 2])
def test_a_check_repairs_a_pool_that_is_open(
    daemon, start_daemon, pool_file, connect, filled, copies
):
    checkpoint, log = metadata_pages(pool_file)
    flip(pool_file, *HEADERS[:copies], *checkpoint[0][:copies], *log[1][-copies:])
    assert daemon.call("pvfs_pool_check", name="pool")["repaired_pages"] >= 3
    assert daemon.call("pvfs_pool_check", name="pool")["repaired_pages"] == 0
    daemon.stop(signal.SIGKILL)
    assert connect(start_daemon().wait_until_online("disk")).ring.read(0, len(filled)) == filled


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_loss_of_both_copies_is_named_and_not_written_over(
    daemon, start_daemon, pool_file, filled, how
):
    """After a crash, only later pages can show that the log did not simply end there."""
    daemon.stop(how)
    for journal in daemon.run_dir.glob("*.journal"):
        journal.unlink()
    (daemon.state_dir / "state.json").unlink()
    daemon = start_daemon()
    daemon.add_file_bdev("base", pool_file)
    checkpoint, log = metadata_pages(pool_file)
    lost = [checkpoint[0], log[0], log[-2], *log[-1:] * (how == signal.SIGTERM)]

    for copies, cause in [(HEADERS, "damaged headers")] + [(c, "damaged metadata") for c in lost]:
        flip(pool_file, *copies)
        damaged = hash(pool_file.read_bytes())
        with pytest.raises(RpcError, match=cause):
            daemon.call("pvfs_pool_import", base_bdev="base", force=True)
        assert hash(pool_file.read_bytes()) == damaged
        flip(pool_file, *copies)
    daemon.call("pvfs_pool_import", base_bdev="base", force=True)


@pytest.fixture
def fail(daemon):
    """Makes so many requests of a kind fail, under pool `pool`."""
    daemon.call("bdev_error_create", base_name=daemon.add_memory_bdev("memory", 32))
    daemon.add_pool("EE_memory")

    def inject(io_type, count=1):
        daemon.call(
            "bdev_error_inject_error",
            name="EE_memory",
            io_type=io_type,
            error_type="failure",
            num=count,
        )

    return inject


def test_a_failed_read_or_write_fails_only_its_own_request(daemon, connect, fail):
    ring = connect(daemon.add_volume("disk", 4, thin=True)).ring
    assert ring.write(0, b"s" * PAGE) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="disk", name="s")
    used = pool(daemon)["used_bytes"]

    for io_type, size in (("read", 512), ("write", 512), ("write", PAGE)):
        fail(io_type)
        assert ring.write(0, bytes(size)) == Status.IOERR
        assert ring.read(0, PAGE) == b"s" * PAGE
        assert pool(daemon)["used_bytes"] == used
    assert (ring.write(0, bytes(512)), ring.run(Type.FLUSH)) == (Status.OK, Status.OK)
    assert ring.read(0, 1024) == bytes(512) + b"s" * 512
    assert "failure" not in pool(daemon)


def test_a_failed_commit_leaves_the_pool_usable_and_passes(daemon, folder, connect, fail):
    client = connect(daemon.add_volume("disk", 4, thin=True))
    ring = client.ring
    daemon.add_volume("kept", 1)
    assert (ring.write(0, b"a" * PAGE), ring.run(Type.FLUSH)) == (Status.OK, Status.OK)

    fail("flush", 1 << 30)
    assert ring.write(MIB, b"b" * PAGE) == Status.OK
    assert ring.run(Type.FLUSH) == Status.IOERR
    assert "failure" in pool(daemon)
    assert ring.write(0, b"c" * PAGE) == Status.OK
    for method, params in (
        ("pvfs_snapshot_create", {"volume": "disk", "name": "s"}),
        ("bdev_pvfs_delete", {"name": "kept"}),
    ):
        with pytest.raises(RpcError, match="cannot write its metadata"):
            daemon.call(method, **params)

    fail("clear")
    wait_until(lambda: "failure" not in pool(daemon), "the recovery")
    assert ring.run(Type.FLUSH) == Status.OK

    # Each of these is in doubt on the drive when it fails.
    for method, params in (
        ("pvfs_snapshot_create", {"volume": "disk", "name": "s"}),
        ("bdev_pvfs_delete", {"name": "kept"}),
        ("bdev_pvfs_resize", {"name": "disk", "size_mib": 9}),
    ):
        fail("write")
        with pytest.raises(RpcError, match="cannot write its metadata"):
            daemon.call(method, **params)
        daemon.call("pvfs_pool_check", name="pool")

    client.close()
    wait_until(lambda: not daemon.volume("disk")["connected"], "the client to go")
    daemon.call("pvfs_pool_remove", name="pool")
    daemon.call("pvfs_pool_import", base_bdev="EE_memory")
    assert daemon.call("pvfs_snapshot_list") == []
    assert [v["size_bytes"] for v in daemon.call("bdev_pvfs_list")] == [4 * MIB, MIB]
    ring = connect(daemon.volume("disk")["socket"]).ring
    assert (ring.read(0, PAGE), ring.read(MIB, PAGE)) == (b"c" * PAGE, b"b" * PAGE)


def test_a_full_pool_recovers_from_what_a_guest_did_while_it_failed(daemon, connect, fail):
    mib = pool(daemon)["available_bytes"] // MIB
    ring = connect(daemon.add_volume("thick", mib), memory=128 * MIB).ring
    assert ring.write(0, b"1" * mib * MIB) == Status.OK
    fail("flush", 1 << 30)
    assert ring.clear(Type.DISCARD, 0, mib * MIB) == Status.OK
    assert ring.run(Type.FLUSH) == Status.IOERR
    assert ring.write(0, b"2" * mib * MIB) == Status.IOERR

    fail("clear")
    assert ring.run(Type.FLUSH) == Status.OK
    assert ring.write(0, b"3" * mib * MIB) == Status.OK
    daemon.call("pvfs_pool_check", name="pool")


def test_a_drive_that_goes_takes_only_its_own_pool(daemon, folder, connect, fail):
    daemon.add_pool(daemon.add_memory_bdev("good", 16), "other")
    other = connect(daemon.add_volume("other", 1, "other")).ring
    assert connect(daemon.add_volume("victim", 1)).ring.write(0, b"v" * 512) == Status.OK
    fail("all", 1 << 30)
    daemon.call("bdev_malloc_delete", name="memory")
    wait_until(lambda: not daemon.volume("victim")["online"], "the volume to go offline")
    assert (other.write(0, bytes(512)), other.run(Type.FLUSH)) == (Status.OK, Status.OK)
