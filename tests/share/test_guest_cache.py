"""What the server does about a guest's cache. tests/vm/test_coherence.py has real guests."""

import errno
import os
import struct
import time
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK

import pytest

from harness.errors import fails_with
from harness.fuse import ALL_FLAGS, ROOT, Op, names

ATOMIC_O_TRUNC, ABORT_ERROR = 1 << 3, 1 << 21
LONG_AGO = (10**18, 10**18)


@pytest.fixture
def file(shared):
    (shared / "dir").mkdir()
    (shared / "dir/file").write_text("old")
    os.utime(shared / "dir/file", ns=LONG_AGO)
    return shared / "dir/file"


def attributes(fuse, node, handle=0):
    """Their lifetime, and the mtime. With a handle, as read() asks for them."""
    reply = fuse.call(Op.GETATTR, node, struct.pack("<I4xQ", bool(handle), handle))
    lifetime, seconds, nanoseconds = struct.unpack_from("<Q40xQ12xI", reply)
    return lifetime, seconds * 10**9 + nanoseconds


@pytest.mark.parametrize("flock", [False, True])
def test_a_lock_is_held_back_until_outdated_attributes_have_expired(fuse, file, flock):
    asked = time.monotonic()
    node = fuse.lookup("dir/file").node
    handle = fuse.open(node)
    file.write_text("longer")
    fuse.lock(handle, 1, F_RDLCK, flock=flock).result()
    assert time.monotonic() - asked > 1


@pytest.mark.parametrize("flock", [False, True])
def test_a_held_back_lock_is_not_refused_for_the_number_of_waiters(fuse, file, flock):
    """The host would find it taken all the same."""
    _, contested = fuse.create("contested")
    fuse.lock(contested, 1, F_WRLCK).result()
    ring = fuse.frontend.rings[1]
    post = ring.post
    ring.post = lambda chain, status: post([ring.table(chain)], status)
    *waiters, last = (fuse.lock(contested, 2, F_WRLCK, op=Op.SETLKW) for _ in range(65))
    with fails_with(errno.ENOLCK):
        last.result()

    handle = fuse.open(fuse.lookup("dir/file").node)
    file.write_text("longer")
    fuse.lock(handle, 1, F_RDLCK, flock=flock).result()
    assert not any(waiter.is_done for waiter in waiters)


def test_a_held_back_lock_is_not_interrupted(fuse, file):
    handle = fuse.open(fuse.lookup("dir/file").node)
    file.write_text("longer")
    call = fuse.lock(handle, 1, F_RDLCK, op=Op.SETLKW)
    interrupts = 0
    while not call.is_done:
        fuse.call(Op.INTERRUPT, 0, struct.pack("<Q", call.unique))
        interrupts += 1
        time.sleep(0.1)
    call.result()
    assert interrupts


def test_writing_back_a_mapped_page_expires_no_attributes(fuse, file):
    asked = time.monotonic()
    handle = fuse.open(fuse.lookup("dir/file").node)
    fuse.write(handle, b"new", how=1)
    file.write_text("longer")
    fuse.lock(handle, 1, F_RDLCK).result()
    assert time.monotonic() - asked > 1


def test_a_lock_is_not_held_back_by_the_guests_own_changes(fuse, file):
    def is_granted_in_its_turn(handle):
        call = fuse.lock(handle, 1, F_WRLCK)
        time.sleep(0.05)
        for _ in range(20):
            fuse.getattr(ROOT)
        return call.is_done

    node = fuse.lookup("dir/file").node
    handle = fuse.open(node)
    fuse.write(handle, b"longer")
    assert is_granted_in_its_turn(handle)
    node, handle = fuse.create("new")
    fuse.setattr(node, 8, size=9)
    fuse.rename(ROOT, "new", ROOT, "moved")
    assert is_granted_in_its_turn(handle)


def test_a_reader_gets_a_new_mtime_after_each_lock_and_stat_the_true_one(fuse, file):
    node = fuse.lookup("dir/file").node
    handle, seen = fuse.open(node), [LONG_AGO[1]]
    assert attributes(fuse, node, handle) == (1, LONG_AGO[1])
    for _ in range(3):
        fuse.lock(handle, 1, F_RDLCK).result()
        assert attributes(fuse, node) == (0, LONG_AGO[1])
        lifetime, mtime = attributes(fuse, node, handle)
        assert (lifetime, mtime in seen) == (0, False)
        seen.append(mtime)
        fuse.lock(handle, 1, F_UNLCK).result()
    time.sleep(1)
    assert attributes(fuse, node, handle) == (1, LONG_AGO[1])


def test_attributes_that_an_overwrite_could_leave_unchanged_are_not_cached(fuse, file):
    node = fuse.lookup("dir/file").node
    os.utime(file, (0, int(time.time()) + 1))
    assert attributes(fuse, node)[0] == 0


CHANGES = {
    "deleted": lambda file: file.unlink(),
    "renamed": lambda file: file.rename(file.with_name("other")),
    "replaced": lambda file: (file.unlink(), file.touch()),
    "resized": lambda file: file.write_text("longer"),
    "directory": lambda file: file.parent.rename(file.parent.with_name("other")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_open_after_the_hosts_change_is_refused_once_for_each_task(fuse, file, change):
    node = fuse.lookup("dir/file").node
    CHANGES[change](file)
    for fuse.task in (7, 8):
        with fails_with(errno.ESTALE):
            fuse.open(node)
    # As by /proc/self/fd, where the retry comes to the same file.
    for fuse.task in (7, 8):
        fuse.open(node)


def test_a_retry_that_found_no_file_excuses_no_later_open(fuse, file):
    directory, node = fuse.lookup("dir").node, fuse.lookup("dir/file").node
    file.unlink()
    with fails_with(errno.ESTALE):
        fuse.open(node)
    with fails_with(errno.ENOENT):
        fuse.lookup("file", directory)
    with fails_with(errno.ESTALE):
        fuse.open(node)


def test_a_file_is_not_made_in_a_directory_that_the_host_has_just_moved(fuse, file):
    directory = fuse.lookup("dir").node
    CHANGES["directory"](file)
    with fails_with(errno.ESTALE):
        fuse.create("new", directory)
    # As in a working directory, which no path leads to.
    fuse.create("new", directory)


def test_the_replacement_of_another_hard_link_is_noticed(fuse, file, shared):
    os.link(file, shared / "link")
    node = fuse.lookup("dir/file").node
    assert fuse.lookup("link").node == node
    CHANGES["replaced"](file)
    with fails_with(errno.ESTALE):
        fuse.open(node)


def test_the_guests_own_changes_cause_no_retry(fuse, file):
    """overlayfs opens files again where no retry is possible."""
    node = fuse.lookup("dir/file").node
    fuse.write(fuse.open(node), b"longer")
    fuse.rename(ROOT, "dir", ROOT, "moved")
    fuse.open(node)
    fuse.make(Op.LINK, ROOT, struct.pack("<Q", node) + names("link"))
    fuse.call(Op.UNLINK, fuse.lookup("moved").node, names("file"))
    fuse.open(node)
    other, _ = fuse.create("other")
    fuse.rename(ROOT, "other", ROOT, "link")
    fuse.open(node)
    fuse.call(Op.UNLINK, ROOT, names("link"))
    fuse.open(other)


def test_a_driver_that_may_not_retry_is_not_asked_to(fuse, file):
    """Such as release 0.1.0's, which offers neither flag."""
    fuse.mount(ALL_FLAGS & ~ATOMIC_O_TRUNC & ~ABORT_ERROR)
    node = fuse.lookup("dir/file").node
    file.unlink()
    assert fuse.read(fuse.open(node)) == b"old"
