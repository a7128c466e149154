"""The table of versions and the queue of events, as a scripted `mount -t pvfs` sees them."""

import contextlib
import ctypes
import errno
import mmap
import os
import signal
import struct
import time
from pathlib import Path

import pytest

from harness.fuse import ALL_FLAGS, ROOT, Op
from harness.process import run, wait_until
from harness.share import answering
from harness.strace import Strace
from harness.versions import DETACHED, UNTIL_CHANGED, VERSIONS, Table, attach

CREATE, OVERFLOW = 0x100, 0x4000
PIDFD_GETFD = 438


@pytest.fixture
def file(shared):
    (shared / "file").write_text("old")
    return shared / "file"


@pytest.fixture
def mount(serve):
    def start(*flags, **options):
        fuse = serve("--idle-sleep=1ms", *flags, **options)
        return Table(fuse, fuse.server)

    return start


@pytest.fixture
def table(mount):
    return mount("--xattr")


def settle(table):
    """Any open makes the server read the host's reports."""
    table.fuse.release(table.fuse.open(ROOT, op=Op.OPENDIR))


def forget(fuse, node):
    fuse.call(Op.FORGET, node, struct.pack("<Q", 1 << 40))


def elsewhere(file):
    return file.parent.parent / "outside"


def write_by_another_link(file):
    os.link(file, elsewhere(file))
    elsewhere(file).write_text("new")


# Each with whether it changes the data.
CHANGES = {
    "write": (lambda file: file.write_text("new"), True),
    "truncate": (lambda file: os.truncate(file, 1), True),
    "write by another link": (write_by_another_link, True),
    "chmod": (lambda file: file.chmod(0o600), False),
    "utime": (lambda file: os.utime(file, (1, 1)), False),
    "xattr": (lambda file: os.setxattr(file, "user.k", b"v"), False),
    "link": (lambda file: os.link(file, elsewhere(file)), False),
    "rename": (lambda file: file.rename(elsewhere(file)), False),
    "unlink": (lambda file: file.unlink(), False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_moves_only_its_files_versions(table, file, change):
    (file.parent / "other").touch()
    reply, other = table.lookup("file"), table.lookup("other")
    assert (reply.name_seconds, reply.attribute_seconds) == (UNTIL_CHANGED, UNTIL_CHANGED)
    assert table.keeps_data(reply.node)
    assert table.stands(reply)
    content = table.content(reply.node)
    action, changes_data = CHANGES[change]
    action(file)
    wait_until(lambda: not table.stands(reply), "the version")
    settle(table)
    assert (table.content(reply.node) != content) == changes_data
    assert table.stands(other)


@pytest.mark.parametrize("sandbox", ["namespace", "chroot", "none"])
def test_a_missing_name_stands_until_it_is_made(mount, shared, sandbox):
    table = mount(f"--sandbox={sandbox}")
    missing = table.lookup("new")
    assert (missing.node, missing.name_seconds) == (0, UNTIL_CHANGED)
    assert missing.unique > table.content(ROOT)
    (shared / "new").mkdir()
    wait_until(lambda: missing.unique <= table.content(ROOT), "the version")


def test_the_guests_own_writes_leave_its_data_standing(table, file):
    node = table.lookup("file").node
    content, handle = table.content(node), table.fuse.open(node)
    table.fuse.write(handle, b"own")
    table.fuse.release(handle)
    assert table.keeps_data(node)
    assert table.content(node) == content


def test_a_file_that_may_be_mapped_goes_by_time_outs(table, file):
    os.chown(file, 1234, 1234)  # the server takes its leases as the owner
    reply = table.lookup("file")
    assert reply.attribute_seconds == UNTIL_CHANGED
    with file.open("r+b") as stream, mmap.mmap(stream.fileno(), 0, trackfd=False):
        stream.close()
        wait_until(lambda: not table.stands(reply), "the server to find the writer")
        assert table.lookup("file").attribute_seconds == 1
        assert not table.keeps_data(reply.node)
        content = table.content(reply.node)
    assert table.keeps_data(reply.node)
    assert table.content(reply.node) != content
    assert table.lookup("file").attribute_seconds == UNTIL_CHANGED


def test_a_writer_from_before_the_watch_is_found(table, file):
    with file.open("r+b"):
        assert table.lookup("file").attribute_seconds == 1


def test_no_change_is_lost_between_a_reply_and_its_watch(table, shared):
    """A listing is answered first, and its files get their watches afterwards."""
    fuse, paths = table.fuse, [shared / str(number) for number in range(150)]
    for path in paths:
        path.touch()
    body = struct.pack("<QQI20x", fuse.open(ROOT, op=Op.OPENDIR), 0, 1 << 16)
    call = fuse.start(Op.READDIRPLUS, ROOT, body, 1 << 16)
    while not call.is_done:
        pass
    for path in paths:
        path.chmod(0o600)
    nodes = {node for (node,) in struct.iter_unpack("<Q152x", call.result())} - {0}
    assert len(nodes) == len(paths)
    wait_until(lambda: all(table.status(node) >= call.unique for node in nodes), "the versions")


def test_a_file_that_the_host_keeps_opening_gets_no_lease(table, file):
    """A lease would fail the opens of programs like truncate(1), which pass O_NONBLOCK."""
    node = table.lookup("file").node
    for _ in range(20):
        os.close(os.open(file, os.O_WRONLY | os.O_NONBLOCK))
        if not table.keeps_data(node):
            break
    else:
        pytest.fail("the server tested for a writer each time")
    wait_until(lambda: table.keeps_data(node), "a test, once the file is left alone")


def test_a_lock_finds_a_new_writer_of_another_file_at_once(table, file):
    (file.parent / "lock").touch()
    reply, handle = table.lookup("file"), table.fuse.open(table.lookup("lock").node)
    with file.open("r+b"):
        table.fuse.lock(handle, 1, 0).result()
        assert not table.stands(reply)


def test_readers_and_other_shares_leave_versions_standing(mount, file):
    os.utime(file, (time.time() + 99, 1))  # so that relatime leaves it alone
    tables = [mount(), mount()]
    replies = [table.lookup("file") for table in tables]
    file.read_text()
    time.sleep(1.6)
    assert all(table.stands(reply) for table, reply in zip(tables, replies, strict=True))


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs", "tmpfs"])
def test_each_local_file_system_names_its_files_as_we_do(mount, shared, folder, kind):
    image = folder / "image"
    if kind != "tmpfs":
        run("truncate", "-s", "300M", image)
        run(f"mkfs.{kind}", "-q", image)
    run("mount", "-t", kind, image, shared)
    try:
        (shared / "file").touch()
        table = mount()
        reply = table.lookup("file")
        assert reply.attribute_seconds == UNTIL_CHANGED
        (shared / "file").rename(shared / "moved")
        wait_until(lambda: not table.stands(reply), "the file's version")
        wait_until(lambda: table.content(ROOT) >= reply.unique, "the directory's version")
    finally:
        run("umount", "--lazy", shared)
        image.unlink(missing_ok=True)


def test_a_server_in_a_user_namespace_watches_too(mount, shared, file):
    for path in (shared, file):
        os.chown(path, 100000, 100000)
    (shared / "anothers").touch()
    table = mount("--uid-map=:0:100000:65536:", "--gid-map=:0:100000:65536:")
    reply = table.lookup("file")
    assert reply.attribute_seconds == UNTIL_CHANGED
    # It cannot find out whether that one has a writer.
    assert table.lookup("anothers").attribute_seconds == 1
    file.write_text("new")
    wait_until(lambda: not table.stands(reply), "the version")


def test_a_file_system_that_may_change_unseen_goes_by_time_outs(mount, shared, folder):
    """An overlay stands in for NFS here: its lower layer changes with no event."""
    for name in ("lower", "empty"):
        (folder / name).mkdir()
    (folder / "lower/file").touch()
    run("mount", "-t", "overlay", "-o", f"lowerdir={folder}/lower:{folder}/empty", "none", shared)
    try:
        table = mount()
        assert table.lookup("file")[2:] == (1, 1)
        with pytest.raises(FileNotFoundError):
            table.lookup("missing")
    finally:
        run("umount", "--lazy", shared)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [("fanotify_init", errno.EINVAL, "Linux 5.17"), ("fanotify_mark", errno.ENOSPC, "user_marks")],
)
def test_a_host_that_refuses_watches_gives_time_outs(mount, folder, file, call, error, words):
    table = mount(wrapper=answering(folder, call, error))
    reply = table.lookup("file")
    assert reply[2:] == (1, 1)
    assert not table.keeps_data(reply.node)
    assert words in table.server.log


@pytest.mark.parametrize("descriptors", [512, 8192])
def test_watches_are_bounded_and_come_back(mount, shared, descriptors):
    """With few descriptors, the server cannot remove most marks one by one."""
    table = mount("--max-watches=200", f"--rlimit-nofile={descriptors}")
    for number in range(400):
        (shared / str(number)).touch()
    replies = [table.lookup(str(number)) for number in range(300)]
    assert [reply.attribute_seconds for reply in replies] == [UNTIL_CHANGED] * 199 + [1] * 101
    assert table.server.watches() == 200
    assert table.server.log.count("--max-watches") == 1
    (shared / "0").chmod(0o600)
    wait_until(lambda: not table.stands(replies[0]), "the version")

    for reply in replies:
        forget(table.fuse, reply.node)
    assert {table.lookup(str(n)).attribute_seconds for n in range(300, 400)} == {UNTIL_CHANGED}
    assert table.server.watches() <= 101
    table.fuse.call(Op.SUBSCRIBE, ROOT)
    table.fuse.call(Op.DESTROY, 0)
    assert table.server.watches() == 0


def test_marks_that_cannot_be_removed_count_against_the_limit(mount, shared):
    table = mount("--max-watches=20", "--sandbox=none", "--modcaps=-dac_override:-fowner")
    for number in range(60):
        (shared / str(number)).touch()
        node = table.lookup(str(number)).node
        (shared / str(number)).chmod(0)
        forget(table.fuse, node)
    settle(table)
    assert table.server.watches() <= 20


def test_a_new_owner_does_not_leave_a_lease_behind(table, file):
    def is_leased():
        return f":{file.stat().st_ino} " in Path("/proc/locks").read_text()

    pid = table.server.server_pid
    with Strace(table.server, "trace=fcntl", "inject=fcntl:delay_exit=300ms", pid=pid):
        table.lookup_once("file")
        wait_until(is_leased, "the lease")
        os.chown(file, 1234, 1234)
    wait_until(lambda: not is_leased(), "its end", 5)


def test_a_slow_deletion_hides_no_writer_of_another_file(table, file):
    (file.parent / "large").touch()
    table.lookup("large")
    reply, pid = table.lookup("file"), table.server.server_pid
    with Strace(table.server, "trace=close", "inject=close:delay_enter=20s", pid=pid) as trace:
        (file.parent / "large").unlink()
        wait_until(trace.calls, "the server to close it")
        with file.open("r+b"):
            wait_until(lambda: not table.stands(reply), "the version", 5)


def test_an_overflow_ends_every_lifetime(table, shared, file):
    reply = table.lookup("file")
    content, server = table.content(reply.node), table.server.server_pid
    table.fuse.call(Op.SUBSCRIBE, ROOT)
    os.kill(server, signal.SIGSTOP)
    try:
        name = shared / "0"
        name.touch()
        for number in range(int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text())):
            name = name.rename(shared / str(number + 1))
        file.write_text("lost")
    finally:
        os.kill(server, signal.SIGCONT)
    wait_until(lambda: not table.stands(reply) and table.content(reply.node) != content, "both")
    wait_until(lambda: any(event.mask == OVERFLOW for event in table.events()), "the event")
    reply = table.lookup("file")
    assert table.stands(reply)
    file.write_text("seen")
    wait_until(lambda: not table.stands(reply), "the version")


def test_a_new_mount_ends_the_lifetime_of_what_it_hides(mount, shared):
    (shared / "dir").mkdir()
    run("mount", "--bind", "--make-shared", shared, shared)
    try:
        table = mount()
        reply = table.lookup("dir")
        run("mount", "-t", "tmpfs", "none", shared / "dir")
        wait_until(lambda: not table.stands(reply), "the version")
        assert table.lookup("dir").node != reply.node
    finally:
        run("umount", "--lazy", shared)


@pytest.mark.parametrize("sandbox", ["namespace", "chroot"])
def test_its_list_of_mounts_shows_nothing_outside_the_share(serve, sandbox):
    server = serve(f"--sandbox={sandbox}").server.server_pid
    fds = Path(f"/proc/{server}/fd").iterdir()
    (mounts,) = (fd for fd in fds if fd.readlink().name == "mounts")
    with os.fdopen(os.pidfd_open(server), "rb") as process:
        fd = ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), int(mounts.name), 0)
    with os.fdopen(fd) as listing:
        assert {line.split()[1] for line in listing} <= {"/"}


def test_a_file_that_the_host_deletes_gives_its_space_back(table, file):
    def is_open():
        for fd in Path(f"/proc/{table.server.server_pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if fd.readlink().name.startswith("file"):
                    return True
        return False

    table.lookup("file")
    assert is_open()
    file.unlink()
    wait_until(lambda: not is_open(), "the server to close it")


def test_the_table_is_left_alone_once_a_queue_has_stopped(table, file):
    """After a reboot, the guest uses that memory for something else."""
    fuse, reply = table.fuse, table.lookup("file")
    heartbeat = table.word(8)
    wait_until(lambda: table.word(8) != heartbeat, "a heartbeat")
    fuse.frontend.start_ring(0, fuse.frontend.stop_ring(0))
    assert table.word(0) == DETACHED
    before = fuse.memory.read(table.buffer)
    file.write_text("new")
    assert table.lookup("file").attribute_seconds == 1
    time.sleep(0.3)
    assert fuse.memory.read(table.buffer) == before

    attach(fuse, table.buffer)
    assert not table.stands(reply)
    assert table.content(reply.node) > reply.unique
    assert table.stands(table.lookup("file"))


def test_bad_tables_and_unagreed_requests_are_refused(fuse):
    assert not fuse.mount(ALL_FLAGS | VERSIONS) & VERSIONS  # the stock driver's flags
    with pytest.raises(OSError, match="not implemented"):
        attach(fuse, fuse.memory.writable(4096))
    with pytest.raises(OSError, match="not implemented"):
        fuse.call(Op.SUBSCRIBE, ROOT)
    Table(fuse, fuse.server)
    whole = fuse.memory.writable(2 << 20)
    halves = [fuse.memory.writable(4096), fuse.memory.writable(4096)]
    odd = whole._replace(addr=whole.addr + 1, size=4096)
    for buffers in ([], [whole._replace(size=4088)], [whole], [odd], halves):
        with pytest.raises(OSError, match="Invalid argument"):
            attach(fuse, *buffers)


def test_subscriptions_and_their_queue_are_bounded(mount, shared):
    table = mount("--cache=never", "--max-watches=2")
    fuse = table.fuse
    nodes = [fuse.mkdir(name).node for name in "abc"]
    for node in [*nodes[:2], nodes[0]]:
        fuse.call(Op.SUBSCRIBE, node)
    with pytest.raises(OSError, match="No space"):
        fuse.call(Op.SUBSCRIBE, nodes[2])
    with pytest.raises(OSError, match="Invalid argument"):
        fuse.call(Op.SUBSCRIBE, fuse.mknod("fifo", 0o10644).node)
    fuse.call(Op.UNSUBSCRIBE, nodes[1])
    fuse.call(Op.SUBSCRIBE, nodes[2])

    fuse.mkdir("own", nodes[0])
    (shared / "b/unwatched").touch()
    for number in range(4500):
        os.mknod(shared / f"a/{number:0250}")
    wait_until(fuse.server.is_asleep, "the server")
    time.sleep(0.05)
    *kept, last = table.events()
    assert [(event.node, event.mask, int(event.name)) for event in kept] == [
        (nodes[0], CREATE, number) for number in range((1 << 20) // 280)
    ]
    assert last.mask == OVERFLOW


def test_a_write_by_way_of_a_second_mount_ends_the_first_ones_data(mount, shared):
    for name in "ab":
        (shared / name).mkdir()
    (shared / "a/file").write_text("old")
    run("mount", "--bind", shared / "a", shared / "b")
    try:
        table = mount()
        first, second = (table.lookup_once("file", table.lookup(name).node).node for name in "ab")
        assert table.keeps_data(first)
        content, handle = table.content(first), table.fuse.open(second)
        table.fuse.write(handle, b"new")
        table.fuse.release(handle)
        settle(table)
        assert table.content(first) != content
    finally:
        run("umount", "--lazy", shared / "b")


def test_an_encrypted_directory_goes_by_time_outs(mount, shared, folder):
    """Adding or removing its key changes all its names, with no event."""
    image = folder / "image"
    run("mkfs.ext4", "-q", "-O", "encrypt", image, "8M")
    for command in ("mkdir plain", "mkdir secret", "set_inode_field secret flags 0x80800"):
        run("debugfs", "-w", "-R", command, image)
    run("mount", image, shared)
    try:
        table = mount()
        assert table.lookup("plain").attribute_seconds == UNTIL_CHANGED
        assert table.lookup("secret").attribute_seconds == 1
    finally:
        run("umount", "--lazy", shared)


def test_what_came_before_a_subscription_shows_at_once(table, shared):
    """It gets no event, and a file watcher lists its directory only once."""
    missing, pid = table.lookup("new"), table.server.server_pid
    with Strace(table.server, "trace=poll", "inject=poll:delay_exit=5s", pid=pid) as trace:
        wait_until(lambda: "DELAYED" in "".join(trace.calls()), "the watcher to be held up")
        (shared / "new").mkdir()
        table.fuse.call(Op.SUBSCRIBE, ROOT)
        assert table.content(ROOT) >= missing.unique


def test_a_slow_open_delays_no_watch(table, file):
    """As under a virus scanner."""
    pid = table.server.server_pid
    with Strace(table.server, "trace=dup3", "inject=dup3:delay_enter=20s", pid=pid) as trace:
        reply = table.lookup_once("file")
        wait_until(trace.calls, "the server to open it")
        file.chmod(0o600)
        wait_until(lambda: not table.stands(reply), "the version", 5)


def test_a_guest_cannot_make_the_server_take_lease_after_lease(table, file):
    with Strace(table.server, "trace=fcntl", pid=table.server.server_pid) as trace:
        began = time.monotonic()
        for _ in range(200):
            node = table.lookup_once("file").node
            table.keeps_data(node)
            forget(table.fuse, node)
        seconds = time.monotonic() - began
    leases = [call for call in trace.calls() if "F_SETLEASE, F_RDLCK" in call]
    assert 1 <= len(leases) <= 2 + 10 * seconds
