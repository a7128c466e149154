"""A flush reaches the medium, or the volume is refused. NVMe is in tests/nvme."""

import ctypes
import os
import signal
import time
from pathlib import Path

import pytest

from harness.frontend import Feature
from harness.process import run, wait_until
from harness.strace import Strace
from harness.targets import RpcError, make_file
from harness.vring import Status, Type

SYNCS = "trace=fsync,fdatasync"
SCHED_GETATTR = 315


@pytest.fixture
def file_base(daemon, folder):
    return daemon.add_file_bdev("base", make_file(folder / "file", 16))


@pytest.mark.parametrize("layer", [None, "passthru", "split", "delay"])
@pytest.mark.parametrize("kind", ["aio", "uring"])
def test_a_flush_syncs_the_file(daemon, folder, connect, kind, layer):
    base = daemon.add_file_bdev("base", make_file(folder / "file", 16), kind)
    if layer == "passthru":
        base = daemon.call("bdev_passthru_create", base_bdev_name=base, name="layer")
    elif layer == "split":
        base = daemon.call("bdev_split_create", base_bdev=base, split_count=2)[1]
    elif layer == "delay":
        base = daemon.add_delay_bdev("layer", base, 10)
    ring = connect(daemon.export("disk", base)).ring

    with Strace(daemon, SYNCS) as trace:
        assert ring.write(0, b"x" * 4096) == Status.OK
        assert trace.calls() == []
        assert ring.run(Type.FLUSH) == Status.OK
    (call,) = trace.calls()
    assert f"<{folder / 'file'}>" in call
    assert int(call.split()[0]) != daemon.child.pid, "the reactor itself waited"


def test_a_slow_flush_is_awaited_and_later_ones_get_their_own(daemon, file_base, connect):
    ring = connect(daemon.export("disk", file_base)).ring
    with Strace(daemon, SYNCS, "inject=fdatasync:delay_enter=3s:when=1") as trace:
        first = ring.submit(Type.FLUSH)
        wait_until(trace.calls, "the first sync")
        assert ring.write(0, b"x" * 512) == Status.OK
        later = [ring.submit(Type.FLUSH) for _ in range(20)]
        wait_until(lambda: daemon.volume("disk")["requests"]["flush"] == 21, "the flushes")
        assert not any(ring.done(request) for request in [first, *later])
        assert {ring.wait(request) for request in [first, *later]} == {Status.OK}
    assert len(trace.calls()) == 2


def test_only_a_change_makes_a_flush_sync(daemon, file_base, connect):
    """The first one does too, for what an earlier daemon may have written."""
    ring = connect(daemon.export("disk", file_base)).ring
    steps = [
        (lambda: None, 1),
        (lambda: ring.read(0, 512), 0),
        (lambda: ring.write(0, b"x" * 512), 1),
        (lambda: ring.clear(Type.DISCARD, 0, 4096), 1),
        (lambda: ring.clear(Type.WRITE_ZEROES, 0, 4096), 1),
    ]
    for step, syncs in steps:
        with Strace(daemon, SYNCS) as trace:
            step()
            assert ring.run(Type.FLUSH) == ring.run(Type.FLUSH) == Status.OK
        assert len(trace.calls()) == syncs


def test_a_flush_does_not_overtake_the_sync_that_covers_it(daemon, file_base, connect):
    ring = connect(daemon.export("disk", file_base)).ring
    with Strace(daemon, SYNCS, "inject=fdatasync:delay_enter=2s:when=1") as trace:
        first = ring.submit(Type.FLUSH)
        wait_until(trace.calls, "the first sync")
        assert ring.run(Type.FLUSH) == Status.OK
        assert ring.done(first)


def test_a_disk_needs_no_other_thread_while_it_has_no_cache(daemon, folder, connect):
    disk = Path(run("losetup", "--find", "--show", make_file(folder / "file", 16)).strip())
    setting = Path("/sys/block") / disk.name / "queue/write_cache"
    try:
        setting.write_text("write through")
        ring = connect(daemon.export("disk", daemon.add_file_bdev("base", disk))).ring

        def syncs_on_the_reactor():
            with Strace(daemon, SYNCS) as trace:
                for _ in range(3):
                    assert ring.write(0, b"x" * 512) == ring.run(Type.FLUSH) == Status.OK
            assert len(trace.calls()) == 3
            return sum(int(call.split()[0]) == daemon.child.pid for call in trace.calls())

        assert syncs_on_the_reactor()
        setting.write_text("write back")
        time.sleep(1.1)
        assert not syncs_on_the_reactor()
    finally:
        setting.write_text("write back")
        run("losetup", "--detach", disk)


def test_no_reactor_yields_to_a_discard(daemon, file_base, connect):
    """That is not made on their cores, and a yield may cost a vCPU's whole slice."""
    ring = connect(daemon.export("disk", file_base)).ring
    with Strace(
        daemon, "trace=fallocate,sched_yield", "inject=fallocate:delay_enter=100ms"
    ) as trace:
        assert ring.clear(Type.DISCARD, 0, 4096) == Status.OK
    assert (len(trace.calls("fallocate")), len(trace.calls("sched_yield"))) == (1, 0)


@pytest.mark.parametrize(
    ("kind", "is_written_at_each_sync"),
    [
        (Type.FLUSH_THEN_WRITE, [False]),
        (Type.WRITE_THEN_FLUSH, [True]),
        (Type.WRITE_BETWEEN_FLUSHES, [False, True]),
    ],
)
def test_one_request_has_a_write_and_its_flushes_in_order(
    daemon, folder, file_base, connect, kind, is_written_at_each_sync
):
    client = connect(daemon.export("disk", file_base))
    assert client.config(33, "B") == 1
    seen = []
    with Strace(daemon, SYNCS, "inject=fdatasync:delay_enter=1s") as trace:
        request = client.ring.submit(kind, 8, client.memory.readable(b"x" * 4096, 4096))
        for _ in is_written_at_each_sync:
            wait_until(lambda: len(trace.calls()) > len(seen), "a sync")
            seen.append((folder / "file").read_bytes()[4096:8192] == b"x" * 4096)
            assert not client.ring.done(request)
        assert client.ring.wait(request) == Status.OK
    assert seen == is_written_at_each_sync
    assert len(trace.calls()) == len(seen)
    assert (folder / "file").read_bytes()[:8192] == bytes(4096) + b"x" * 4096


@pytest.mark.parametrize(("failing", "first_byte"), [(1, b"\0"), (2, b"x")])
def test_such_a_request_ends_at_a_failed_flush(
    daemon, folder, file_base, connect, failing, first_byte
):
    client = connect(daemon.export("disk", file_base))
    data = client.memory.readable(b"x" * 4096, 4096)
    with Strace(daemon, SYNCS, f"inject=fdatasync:error=EIO:when={failing}"):
        assert client.ring.run(Type.WRITE_BETWEEN_FLUSHES, 0, data) == Status.IOERR
    assert (folder / "file").read_bytes()[:1] == first_byte


def test_such_a_request_is_carried_out_whole_after_a_restart(start_daemon, folder, connect):
    daemon = start_daemon()
    base = daemon.add_file_bdev("base", make_file(folder / "file", 16))
    client = connect(daemon.export("disk", base), log=True)
    data = client.memory.readable(b"x" * 4096, 4096)
    with Strace(daemon, SYNCS, "inject=fdatasync:delay_enter=2s") as trace:
        request = client.ring.submit(Type.WRITE_BETWEEN_FLUSHES, 0, data)
        wait_until(trace.calls, "the first sync")
        daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    path = daemon.wait_until_online("disk")
    with Strace(daemon, SYNCS) as trace:
        client.reconnect(path)
        assert client.ring.wait(request) == Status.OK
    assert len(trace.calls()) == 2
    assert (folder / "file").read_bytes()[:4096] == b"x" * 4096


def slice_ns(thread):
    attributes = (ctypes.c_uint64 * 6)()
    assert ctypes.CDLL(None).syscall(SCHED_GETATTR, thread, attributes, 48, 0) == 0
    return attributes[3]


def test_the_flushing_thread_has_short_slices_where_linux_has_them(daemon, file_base, connect):
    assert connect(daemon.export("disk", file_base)).ring.run(Type.FLUSH) == Status.OK
    threads = Path(f"/proc/{daemon.child.pid}/task").iterdir()
    (worker,) = (int(t.name) for t in threads if (t / "comm").read_text() == "pvfs-file\n")
    assert slice_ns(worker) == min(slice_ns(os.getpid()), 100_000)


def test_after_a_failed_flush_none_succeeds(daemon, file_base, connect):
    ring = connect(daemon.export("disk", file_base)).ring
    with Strace(daemon, SYNCS, "inject=fdatasync:error=EIO:when=1"):
        assert ring.run(Type.FLUSH) == Status.IOERR
    assert ring.run(Type.FLUSH) == Status.IOERR
    assert "every later flush" in daemon.log


def test_a_driver_without_flushes_gets_durable_writes(daemon, file_base, connect):
    ring = connect(daemon.export("disk", file_base), decline=Feature.FLUSH).ring
    with Strace(daemon, SYNCS) as trace:
        assert ring.write(0, b"x" * 512) == Status.OK
        assert ring.clear(Type.WRITE_ZEROES, 4096, 4096) == Status.OK
        assert ring.read(0, 512) == b"x" * 512
    assert len(trace.calls()) == 2


def test_a_file_that_was_replaced_is_refused(daemon, folder, file_base):
    make_file(folder / "other", 16).replace(folder / "file")
    with pytest.raises(RpcError, match="no longer the file"):
        daemon.export("disk", file_base)


def test_a_raid_is_refused(daemon, file_base):
    raid = {"raid_level": "raid0", "strip_size_kb": 64, "base_bdevs": [file_base]}
    daemon.call("bdev_raid_create", name="raid", **raid)
    with pytest.raises(RpcError, match="flush is not known to reach the medium through raid"):
        daemon.export("disk", daemon.add_delay_bdev("layer", "raid", 10))
    assert daemon.call("bdev_pvfs_list") == []
