"""Locks, slow operations, sleep, and the ends of a guest and of the server."""

import errno
import fcntl
import os
import random
import signal
import struct
import time
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK
from pathlib import Path

import pytest

from harness.errors import fails_with
from harness.frontend import Feature
from harness.fuse import ROOT, Op, host_can_lock
from harness.process import wait_until


@pytest.fixture
def held(shared):
    """A file that the host has locked in both ways."""
    with (shared / "file").open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def rests(server):
    before = server.cpu_seconds()
    time.sleep(0.1)
    return server.cpu_seconds() == before


def waiter(fuse, owner=1, flock=False):
    handle = fuse.open(fuse.lookup("file").node)
    call = fuse.lock(handle, owner, F_WRLCK, op=Op.SETLKW, flock=flock)
    fuse.getattr(ROOT)
    assert not call.is_done
    return call


@pytest.mark.parametrize("flock", [False, True])
def test_a_waiting_lock_delays_nothing_and_outlasts_a_pause(fuse, held, flock):
    call = waiter(fuse, flock=flock)
    base = fuse.frontend.stop_ring(1)
    fuse.frontend.start_ring(1, base)
    fuse.getattr(ROOT)
    assert not call.is_done
    held.close()
    assert call.result() == b""


def test_waiters_can_be_interrupted_and_never_fill_a_ring(fuse, held):
    calls = [waiter(fuse, owner) for owner in range(3)]

    def interrupted():
        fuse.call(Op.INTERRUPT, 0, struct.pack("<Q", calls[1].unique))
        return calls[1].is_done

    wait_until(interrupted, "the interruption")
    with fails_with(errno.EINTR):
        calls[1].result()
    assert not calls[0].is_done

    ring, handle = fuse.frontend.rings[1], fuse.open(fuse.lookup("file").node)
    post = ring.post
    ring.post = lambda chain, status: post([ring.table(chain)], status)
    calls = [fuse.lock(handle, 9, F_WRLCK, op=Op.SETLKW) for _ in range(100)]
    with fails_with(errno.ENOLCK):
        calls[-1].result()


def test_locks_end_with_their_owner_their_handle_and_the_guest(fuse, shared):
    path, (node, first) = shared / "file", fuse.create("file")
    second = fuse.open(node, os.O_RDONLY)
    fuse.lock(second, 1, F_RDLCK, (0, 9)).result()
    fuse.lock(first, 1, F_WRLCK, (5, 9)).result()
    with fails_with(errno.EAGAIN):
        fuse.lock(first, 2, F_RDLCK, (9, 20)).result()
    found = fuse.lock(first, 2, F_RDLCK, op=Op.GETLK).result()
    assert struct.unpack("<QQII", found) == (5, 9, F_WRLCK, 0)
    fuse.call(Op.FLUSH, node, struct.pack("<Q8xQ", first, 1))
    assert host_can_lock(path)

    fuse.lock(second, 3, F_RDLCK).result()
    fuse.release(second)
    assert host_can_lock(path)

    fuse.lock(first, 4, F_WRLCK).result()
    assert not host_can_lock(path)
    fuse.frontend.stop_ring(1)
    fuse.frontend.rings[1] = fuse.frontend.new_ring()
    fuse.frontend.start_ring(1)
    assert host_can_lock(path)


def test_one_of_two_owners_that_wait_for_each_other_gives_up(fuse):
    _, handle = fuse.create("file")
    for owner in (0, 1):
        fuse.lock(handle, owner, F_WRLCK, (owner, owner)).result()
    calls = [fuse.lock(handle, 1 - byte, F_WRLCK, (byte, byte), Op.SETLKW) for byte in (1, 0)]
    wait_until(lambda: any(call.is_done for call in calls), "the deadlock to be found")
    loser = int(calls[1].is_done)
    with fails_with(errno.EDEADLK):
        calls[loser].result()
    fuse.lock(handle, loser, F_UNLCK).result()
    assert calls[1 - loser].result() == b""


def test_a_ring_that_starts_late_after_a_reboot_undoes_no_mount(serve):
    fuse = serve(queues=3)
    for fuse.queue in (1, 2):
        fuse.getattr(ROOT)
        fuse.frontend.stop_ring(fuse.queue)
        fuse.frontend.rings[fuse.queue] = fuse.frontend.new_ring()
    fuse.queue = 1
    fuse.frontend.start_ring(1)
    fuse.mount()
    fuse.frontend.start_ring(2)
    assert fuse.getattr(ROOT).node == ROOT


def test_random_ranges_are_those_of_a_model(fuse, shared):
    chance, model, (_, handle) = random.Random(7), set(), fuse.create("file")
    for _ in range(300):
        start = chance.randrange(40)
        end, kind = start + chance.randrange(8), chance.choice([F_RDLCK, F_WRLCK, F_UNLCK])
        fuse.lock(handle, 1, kind, (start, end)).result()
        (model.difference_update if kind == F_UNLCK else model.update)(range(start, end + 1))
        byte = chance.randrange(48)
        assert host_can_lock(shared / "file", byte, 1) == (byte not in model)


def test_slow_operations_delay_no_other_on_any_queue(serve, shared):
    """An open waits while the host has a lease on the file."""
    fuse, before = serve(queues=4), signal.signal(signal.SIGIO, signal.SIG_IGN)
    leases, calls = [(shared / str(number)).open("w") for number in range(8)], []
    for number, file in enumerate(leases):
        fcntl.fcntl(file, fcntl.F_SETLEASE, F_WRLCK)
        fuse.queue = 1 + number % 3
        calls.append(fuse.start(Op.OPEN, fuse.lookup(str(number)).node, bytes(8)))
        assert fuse.write(fuse.create("quick")[1], b"data") == 4
    assert not any(call.is_done for call in calls)
    for file in leases:
        file.close()
    assert all(len(call.result()) == 16 for call in calls)
    signal.signal(signal.SIGIO, before)


@pytest.mark.parametrize("threads", [0, 2])
def test_a_probe_is_answered_when_every_thread_is_in_a_slow_operation(serve, shared, threads):
    fuse, before = (
        serve(f"--thread-pool-size={threads}"),
        signal.signal(signal.SIGIO, signal.SIG_IGN),
    )
    leases = [(shared / str(number)).open("w") for number in range(threads + 3)]
    nodes, forgotten = (
        [fuse.lookup(str(n)).node for n in range(len(leases))],
        fuse.mkdir("dir").node,
    )
    for file in leases:
        fcntl.fcntl(file, fcntl.F_SETLEASE, F_WRLCK)
    for_writing = struct.pack("<II", os.O_RDWR, 0)
    calls = [fuse.start(Op.OPEN, node, for_writing) for node in nodes]

    def opens_under_way():
        return sum(fcntl.fcntl(file, fcntl.F_GETLEASE) != F_WRLCK for file in leases)

    wait_until(lambda: opens_under_way() == threads + 1, "the threads to block")
    fuse.queue = 0
    calls.append(fuse.start(Op.OPEN, nodes[-1], for_writing))
    fuse.call(Op.FORGET, forgotten, struct.pack("<Q", 1))
    fuse.call(Op.INTERRUPT, 0, bytes(8))
    wait_until(lambda: rests(fuse.server), "every thread to rest")
    assert (opens_under_way(), any(call.is_done for call in calls)) == (threads + 1, False)
    for file in leases:
        file.close()
    assert all(len(call.result()) == 16 for call in calls)
    with fails_with(errno.ESTALE):
        fuse.getattr(forgotten)
    signal.signal(signal.SIGIO, before)


@pytest.mark.parametrize(("decline", "interrupts"), [(Feature.NONE, 1), (Feature.EVENT_IDX, 8)])
def test_with_event_indices_answers_that_wait_share_an_interrupt(serve, decline, interrupts):
    fuse = serve(decline=decline)
    ring = fuse.frontend.rings[1]
    fuse.frontend.stop_ring(1)
    ring.want_interrupts(True)
    fuse.frontend.start_ring(1)
    for _ in range(8):
        fuse.getattr(ROOT)
    fuse.frontend.stop_ring(1)
    assert os.eventfd_read(ring.call) == interrupts


@pytest.mark.parametrize(
    ("flags", "tasks", "interrupts"), [(os.O_DIRECT, 1, 3), (os.O_DIRECT, 35, 34), (0, 1, 35)]
)
def test_a_tasks_direct_reads_are_answered_in_batches(serve, flags, tasks, interrupts):
    """Two full batches, and the rest once no more come. Of many tasks, one waits for a trial."""
    fuse = serve(decline=Feature.EVENT_IDX)
    ring, (_, handle) = fuse.frontend.rings[1], fuse.create("file")
    fuse.write(handle, b"data")
    server, calls = fuse.server.server_pid, []
    threads = [task / "stat" for task in Path(f"/proc/{server}/task").iterdir()]
    os.kill(server, signal.SIGSTOP)
    try:
        wait_until(lambda: all(") T " in thread.read_text() for thread in threads), "the stop")
        ring.want_interrupts(True)
        for number in range(35):
            fuse.task = 1 + number % tasks
            calls.append(fuse.start(Op.READ, 0, struct.pack("<QQI12xI4x", handle, 0, 4, flags), 4))
    finally:
        os.kill(server, signal.SIGCONT)
    assert {call.result() for call in calls} == {b"data"}
    fuse.frontend.stop_ring(1)
    assert os.eventfd_read(ring.call) == interrupts


@pytest.mark.parametrize(("flags", "gap"), [(["--idle-sleep=1ms"], 0.001), ([], 0.0001)])
@pytest.mark.parametrize("decline", [Feature.NONE, Feature.EVENT_IDX])
def test_it_sleeps_when_idle_and_loses_no_wake_up(serve, decline, flags, gap):
    fuse, chance = serve(*flags, decline=decline), random.Random(1)
    ring = fuse.frontend.rings[1]
    for _ in range(400):
        time.sleep(chance.uniform(0.7, 1.3) * gap)
        fuse.getattr(ROOT)
    wait_until(lambda: ring.wants_kicks, "sleep")
    wait_until(lambda: rests(fuse.server), "every thread to rest")

    polling = serve("--idle-sleep=off" if flags else "--cores=0", decline=decline)
    time.sleep(0.1)
    assert not polling.frontend.rings[1].wants_kicks


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_is_ended_fails_its_waiters_and_breaks_the_ring(fuse, held, how):
    call, ring = waiter(fuse), fuse.frontend.rings[1]
    used = ring.used_index
    assert fuse.server.stop(how) == (0 if how == signal.SIGTERM else -how)
    wait_until(lambda: ring.used_index == used + 2, "the last two entries")
    entries = struct.unpack_from("<IIII", fuse.memory.bytes, ring.used + 4 + 8 * used)
    assert entries == (call.request.head, 16, 0xFFFF, 0)
    assert struct.unpack_from("<4xi", fuse.memory.read(call.reply)) == (-errno.ENOTCONN,)


def test_the_ring_for_forgets_breaks_first(fuse, held):
    """A task that gets its error may forget a file, and umount waits until that is answered."""
    waiter(fuse)
    forgets, requests = fuse.frontend.rings[:2]
    before = forgets.used_index, requests.used_index
    fuse.server.child.terminate()
    deadline = time.monotonic() + 30
    while forgets.used_index == before[0]:
        assert time.monotonic() < deadline
    time.sleep(0.01)
    assert requests.used_index == before[1]
    wait_until(lambda: requests.used_index == before[1] + 2, "the other ring")
