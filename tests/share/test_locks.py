"""What a lock needs of the host's file, and cycles among the waits for locks."""

import errno
import os
import shutil
import struct
import time
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK

import pytest

from harness.errors import fails_with
from harness.fuse import Op, host_can_lock
from harness.process import run, wait_until


def test_the_host_can_run_a_program_that_has_a_read_lock(fuse, shared):
    shutil.copy("/usr/bin/echo", shared / "echo")
    handle = fuse.open(fuse.lookup("echo").node, os.O_RDONLY)
    fuse.lock(handle, 1, F_RDLCK).result()
    assert run(shared / "echo", "runs") == "runs\n"
    assert not host_can_lock(shared / "echo")


def test_read_locks_stay_when_their_owner_goes_on_to_write(fuse, shared):
    node, writer = fuse.create("file")
    reader = fuse.open(node, os.O_RDONLY)
    for byte in (0, 2):
        fuse.lock(reader, 1, F_RDLCK, (byte, byte)).result()
    with fails_with(errno.EBADF):
        fuse.lock(reader, 1, F_WRLCK, (2, 3)).result()
    fuse.lock(writer, 1, F_WRLCK, (2, 3)).result()
    free = [host_can_lock(shared / "file", byte, 1) for byte in range(5)]
    assert free == [False, True, False, False, True]
    fuse.lock(reader, 1, F_UNLCK).result()
    assert host_can_lock(shared / "file")


@pytest.mark.parametrize(("mode", "kind"), [(0o444, F_WRLCK), (0, F_WRLCK), (0o200, F_RDLCK)])
def test_a_server_without_privileges_locks_a_new_file_of_any_mode(unprivileged, shared, mode, kind):
    fuse, (node, handle) = unprivileged, unprivileged.create("file", mode=mode)
    fuse.lock(handle, 1, kind).result()
    assert not host_can_lock(shared / "file")
    with fails_with(errno.EAGAIN):
        fuse.lock(handle, 2, F_WRLCK).result()
    assert fuse.lock(handle, 2, F_WRLCK, op=Op.GETLK).result()[16] == kind
    waiter = fuse.lock(handle, 2, F_WRLCK, op=Op.SETLKW)
    fuse.lock(handle, 1, F_UNLCK).result()
    waiter.result()
    assert not host_can_lock(shared / "file")
    fuse.call(Op.FLUSH, node, struct.pack("<Q8xQ", handle, 2))
    assert host_can_lock(shared / "file")


class Tasks:
    """Requests as the stock driver sends them for each of a guest's threads."""

    def __init__(self, fuse):
        self.fuse = fuse

    def open(self, task, name):
        self.fuse.task = task
        (self.fuse.server.directory / name).open("a").close()
        return self.fuse.open(self.fuse.lookup(name).node)

    def lock(self, task, handle, kind=F_WRLCK, flock=True):
        self.fuse.task = task
        return self.fuse.lock(handle, task, kind, op=Op.SETLKW, flock=flock)

    def take(self, task, name, kind=F_WRLCK, flock=True):
        handle = self.open(task, name)
        self.lock(task, handle, kind, flock).result()
        return handle

    def ask(self, task, name, flock=True):
        return self.lock(task, self.open(task, name), flock=flock)

    def close(self, task, handle):
        self.fuse.task = task
        self.fuse.call(Op.FLUSH, 0, struct.pack("<Q8xQ", handle, task))


@pytest.fixture
def tasks(fuse):
    return Tasks(fuse)


def test_one_wait_of_each_cycle_gives_up_and_no_other(tasks):
    cycles, others = {}, []

    held = [tasks.take(10 + n, f"ring{n}") for n in range(20)]
    cycles["long"] = [tasks.ask(10 + n, f"ring{(n + 1) % 20}") for n in range(20)]
    others.append(tasks.ask(30, "ring0"))

    for task in (40, 41, 42):
        tasks.take(task, "readers", F_RDLCK)
    tasks.take(43, "writers")
    cycles["shared"] = [tasks.ask(43, "readers"), tasks.ask(41, "writers")]

    tasks.take(50, "by-flock")
    tasks.take(51, "by-fcntl", flock=False)
    cycles["mixed"] = [tasks.ask(50, "by-fcntl", flock=False), tasks.ask(51, "by-flock")]

    # exec 4>a 5>b; flock 4; flock 5
    for shell, name in ((60, "a"), (70, "b")):
        handle = tasks.open(shell, name)
        tasks.lock(shell + 1, handle).result()
        tasks.close(shell + 1, handle)
    cycles["shells"] = [tasks.lock(62, tasks.open(60, "b")), tasks.lock(72, tasks.open(70, "a"))]

    # One thread has opened a file for each of its workers.
    handles = [tasks.open(80, "workers") for _ in range(3)]
    tasks.lock(81, handles[0]).result()
    others += [tasks.lock(82, handles[1]), tasks.lock(83, handles[2])]

    # A task has left its lock to a child, and then waits for one whose holder waits for that.
    tasks.close(90, tasks.take(90, "left"))
    tasks.take(91, "kept")
    others += [tasks.ask(90, "kept"), tasks.ask(91, "left")]

    for name, calls in cycles.items():
        wait_until(lambda calls=calls: any(call.is_done for call in calls), f"the {name} cycle")
    time.sleep(1.5)
    assert not any(call.is_done for call in others)
    for calls in cycles.values():
        (loser,) = (call for call in calls if call.is_done)
        with fails_with(errno.EDEADLK):
            loser.result()

    lost = [call.is_done for call in cycles["long"]].index(True)
    tasks.fuse.release(held[lost])
    wait_until(lambda: cycles["long"][lost - 1].is_done or others[0].is_done, "the next in line")


def test_a_thread_that_waits_for_its_own_lock_is_given_a_minute(tasks, scale):
    """A thread of a pool may have taken the lock for another job."""
    tasks.take(5, "file")
    call, other = tasks.ask(5, "file"), tasks.ask(6, "file")
    # exec 9>jobs; (flock 9; work) &
    jobs = [tasks.open(7, "jobs") for _ in range(2)]
    tasks.lock(8, jobs[0]).result()
    tasks.close(8, jobs[0])
    next_job = tasks.lock(9, jobs[1])
    time.sleep(scale(3, 55))
    assert not call.is_done
    if scale(False, True):
        with fails_with(errno.EDEADLK):
            call.result()
        time.sleep(2)
    assert not other.is_done
    assert not next_job.is_done


def test_an_interrupted_wait_is_part_of_no_cycle(tasks):
    tasks.take(1, "a", flock=False)
    held = tasks.take(2, "b", flock=False)
    call = tasks.ask(2, "a", flock=False)

    def interrupted():
        tasks.fuse.call(Op.INTERRUPT, 0, struct.pack("<Q", call.unique))
        return call.is_done

    wait_until(interrupted, "the interruption")
    other = tasks.ask(1, "b", flock=False)
    time.sleep(0.1)
    tasks.close(2, held)
    assert other.result() == b""
