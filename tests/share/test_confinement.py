"""Ways out of the share, and using up the host, as a guest could try them."""

import contextlib
import errno
import os
import re
import stat
import struct
import threading
from fcntl import F_WRLCK
from pathlib import Path

import pytest

from harness.errors import fails_with
from harness.fuse import ROOT, Op, names
from harness.process import wait_until

MODE, UID, SIZE = 1, 2, 8


@pytest.fixture
def outside(folder):
    """A directory beside the share, which must stay as it is."""
    (folder / "outside").mkdir()
    secret = folder / "outside/secret"
    secret.write_text("secret")
    before = secret.stat()
    yield folder / "outside"
    assert list(secret.parent.iterdir()) == [secret]
    assert (secret.read_text(), secret.stat().st_ctime_ns) == ("secret", before.st_ctime_ns)


def descriptors(fuse):
    return list(Path(f"/proc/{fuse.server.server_pid}/fd").iterdir())


def test_it_has_its_own_namespaces_root_filter_and_few_capabilities(fuse, shared):
    process = Path(f"/proc/{fuse.server.server_pid}")
    for kind in ("mnt", "pid", "net", "ipc", "uts"):
        assert (process / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    assert (process / "root").samefile(shared)
    (mount,) = (process / "mountinfo").read_text().splitlines()
    assert {"nodev", "nosuid"} <= set(mount.split()[5].split(","))
    assert (process / "cwd/..").samefile(process / "cwd")

    for thread in (process / "task").iterdir():
        status = dict(re.findall(r"(\w+):\s+(\w+)", (thread / "status").read_text()))
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapBnd"], 16)) == ("2", "1", 0)
        # chown, dac_override, fowner, fsetid, setgid, setuid, mknod and setfcap
        assert int(status["CapPrm"], 16) == 0x880000DB
    directories = [fd for fd in descriptors(fuse) if fd.is_dir()]
    assert all(fd.samefile(shared) or fd.samefile(process / "cwd") for fd in directories)


# Without a sandbox too: the checks on names must do by themselves.
@pytest.mark.parametrize("sandbox", ["namespace", "chroot", "none"])
def test_no_name_or_link_leads_out(serve, shared, outside, sandbox):
    fuse = serve("--xattr", f"--sandbox={sandbox}")
    node, _ = fuse.create("file")
    for name in ("..", ".", "", "../outside/secret", str(outside / "secret"), "file/../.."):
        for op, body in [
            (Op.LOOKUP, names(name)),
            (Op.UNLINK, names(name)),
            (Op.RMDIR, names(name)),
            (Op.MKDIR, bytes(8) + names(name)),
            (Op.MKNOD, bytes(16) + names(name)),
            (Op.CREATE, bytes(16) + names(name)),
            (Op.SYMLINK, names(name, "target")),
            (Op.LINK, struct.pack("<Q", node) + names(name)),
            (Op.RENAME, struct.pack("<Q", ROOT) + names("file", name)),
            (Op.RENAME, struct.pack("<Q", ROOT) + names(name, "file")),
        ]:
            with fails_with(errno.EINVAL):
                fuse.call(op, ROOT, body)

    for name, target in (("a", outside / "secret"), ("b", "../outside/secret"), ("c", outside)):
        link = fuse.make(Op.SYMLINK, ROOT, names(name, str(target))).node
        assert stat.S_ISLNK(fuse.getattr(link).mode)
        for attempt in (
            lambda n=link: fuse.open(n),
            lambda n=link: fuse.open(n, op=Op.OPENDIR),
            lambda n=link: fuse.lookup("secret", n),
            lambda n=link: fuse.create("new", n),
            lambda n=name: fuse.create(n),
            lambda n=link: fuse.setattr(n, MODE, mode=0o777),
            lambda n=link: fuse.setattr(n, SIZE),
            lambda n=link: fuse.call(Op.SETXATTR, n, bytes(16) + names("user.x")),
        ):
            with pytest.raises(OSError, match="Errno"):
                attempt()
        fuse.setattr(link, UID, uid=5)
        fuse.setattr(link, 0x30)
        copy = fuse.make(Op.LINK, ROOT, struct.pack("<Q", link) + names(f"{name}2"))
        assert (stat.S_ISLNK(copy.mode), copy.uid) == (True, 5)

    listing = fuse.read(fuse.open(ROOT, op=Op.OPENDIR), op=Op.READDIRPLUS)
    dots = listing.index(b"..\0") - 152
    assert listing[dots : dots + 8] == bytes(8)


def test_a_directory_that_turns_into_a_link_leads_nowhere(serve, shared, outside):
    fuse = serve("--sandbox=none", "--rlimit-nofile=512")
    (shared / "real").mkdir()
    (shared / "real/secret").write_text("public")
    (shared / "link").symlink_to(outside)
    for number in range(80):
        (shared / str(number)).touch()
    going, found = True, []

    def swap():
        while going:
            for name in ("real", "link"):
                (shared / name).rename(shared / "swapped")
                os.sched_yield()
                (shared / "swapped").rename(shared / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(25):
            with contextlib.suppress(OSError):
                nodes = [fuse.lookup("swapped").node]
                # These take its descriptor, so that it is looked for again by name.
                nodes += [fuse.lookup(str(number)).node for number in range(80)]
                found.append(fuse.read(fuse.open(fuse.lookup("secret", nodes[0]).node)))
    finally:
        going = False
        swapper.join()
    assert set(found) <= {b"public"}

    real = fuse.lookup("real").node
    for number in range(80):
        fuse.lookup(str(number))
    (shared / "link").rename(shared / "aside")
    (shared / "real").rename(shared / "link")
    (shared / "aside").rename(shared / "real")
    with fails_with(errno.ESTALE):
        fuse.lookup("secret", real)
    assert fuse.lookup("link").node == real
    assert fuse.read(fuse.open(fuse.lookup("secret", real).node)) == b"public"


def test_special_files_are_made_but_never_opened(serve):
    fuse = serve("--sandbox=none")
    for name, kind in (("zero", stat.S_IFCHR), ("fifo", stat.S_IFIFO), ("socket", stat.S_IFSOCK)):
        body = struct.pack("<IIII", kind | 0o666, os.makedev(1, 5), 0, 0) + names(name)
        entry = fuse.make(Op.MKNOD, ROOT, body)
        assert stat.S_IFMT(entry.mode) == kind
        with fails_with(errno.EPERM):
            fuse.open(entry.node)
        with fails_with(errno.ENOTDIR):
            fuse.open(entry.node, op=Op.OPENDIR)
        with fails_with(errno.ESTALE):
            fuse.create(name)
    with fails_with(errno.EPERM):
        body = struct.pack("<IIII", stat.S_IFCHR, os.makedev(1, 5), 0, 0) + names("other")
        serve("--modcaps=-mknod").make(Op.MKNOD, ROOT, body)


@pytest.mark.parametrize("sandbox", ["namespace", "none"])
def test_a_read_only_share_refuses_every_change(serve, shared, sandbox):
    (shared / "file").write_text("kept")
    before = (shared / "file").stat().st_ctime_ns
    fuse = serve("--readonly", "--xattr", f"--sandbox={sandbox}")
    node = fuse.lookup("file").node
    handle = fuse.open(node, os.O_RDONLY)
    for attempt in (
        lambda: fuse.open(node),
        lambda: fuse.open(node, os.O_RDONLY | os.O_TRUNC),
        lambda: fuse.write(handle, b"x"),
        lambda: fuse.setattr(node, SIZE),
        lambda: fuse.create("new"),
        lambda: fuse.mkdir("new"),
        lambda: fuse.rename(ROOT, "file", ROOT, "new"),
        lambda: fuse.call(Op.UNLINK, ROOT, names("file")),
        lambda: fuse.call(Op.SETXATTR, node, bytes(16) + names("user.x")),
    ):
        with fails_with(errno.EROFS):
            attempt()
    assert (fuse.read(handle), (shared / "file").stat().st_ctime_ns) == (b"kept", before)


def test_descriptors_are_bounded_and_all_come_back(serve, shared):
    fuse = serve("--rlimit-nofile=512")
    at_first, handles = len(descriptors(fuse)), []
    with fails_with(errno.ENFILE):
        for number in range(512):
            handles.append(fuse.create(str(number))[1])
    assert len(handles) == 160
    with fails_with(errno.ENOLCK):
        fuse.lock(handles[0], 1, F_WRLCK).result()
    assert fuse.lookup("7").size == 0
    fuse.release(handles.pop())
    fuse.lock(handles[0], 1, F_WRLCK).result()

    fuse.call(Op.DESTROY, 0)
    wait_until(lambda: len(descriptors(fuse)) == at_first, "the descriptors to be closed")
    fuse.mount()
    with fails_with(errno.EBADF):
        fuse.read(handles[0])


def test_a_node_outlasts_its_descriptor_but_not_its_file(serve, shared):
    fuse = serve("--rlimit-nofile=512")
    for number in range(80):
        (shared / str(number)).touch()

    def take_descriptors():
        for number in range(80):
            fuse.lookup(str(number))

    directory = fuse.mkdir("b", fuse.mkdir("a").node).node
    (kept, first), (replaced, second) = (fuse.create(name, directory) for name in ("k", "r"))
    fuse.write(first, b"kept")
    fuse.release(first)
    fuse.release(second)
    take_descriptors()
    fuse.rename(ROOT, "a", ROOT, "moved")
    # ext4 gives the new file the old one's inode number.
    (shared / "moved/b/r").unlink()
    (shared / "moved/b/r").touch()
    take_descriptors()

    assert fuse.getattr(kept).size == 4
    with fails_with(errno.ESTALE):
        fuse.getattr(replaced)
    assert fuse.lookup("r", directory).node != replaced
