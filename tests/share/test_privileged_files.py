"""Setuid programs, file capabilities and device nodes, as the host finds them afterwards."""

import errno
import os
import stat
import struct

import pytest

from harness.errors import fails_with
from harness.fuse import ROOT, Op, names

MODE, UID, SIZE = 1, 2, 8
CAPABILITY, ACL = "security.capability", "system.posix_acl_access"
# Revision 2, effective, with CAP_SETUID.
MAY_SETUID = struct.pack("<5I", 0x02000001, 1 << 7, 0, 0, 0)
# Everything for the owner, user 5, the group, the mask and others.
OPEN_TO_ALL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHI", tag, 7, 5) for tag in (1, 2, 4, 16, 32)
)
RENAME_WHITEOUT = 4
ZERO = os.makedev(1, 5)


@pytest.fixture
def options_file(folder):
    """As release 0.1.0's pvfsctl wrote it."""
    text = f"format=1\nname=src\nxattr\nvm=web\nshared-dir={folder}/shared\nposix-acl\n"
    (folder / "src.conf").write_text(text)
    return folder / "src.conf"


@pytest.fixture
def fuse(serve, options_file):
    return serve("--config", options_file)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_guest_cannot_make_any(fuse, shared):
    node, _ = fuse.create("file", mode=0o755)
    for mode in (0o4755, 0o2755, 0o4600):
        unnamed = struct.pack("<IIII", os.O_RDWR, mode, 0, 0) + names("/")
        with fails_with(errno.EPERM):
            fuse.create("new", mode=mode)
        with fails_with(errno.EPERM):
            fuse.call(Op.TMPFILE, ROOT, unnamed)
        with fails_with(errno.EPERM):
            fuse.setattr(node, MODE, mode=stat.S_IFDIR | mode)
        for kind in (stat.S_IFREG, 0):
            with fails_with(errno.EPERM):
                fuse.mknod("new", kind | mode)
    for kind, device in ((stat.S_IFCHR, ZERO), (stat.S_IFBLK, ZERO), (stat.S_IFBLK, 0)):
        with fails_with(errno.EPERM):
            fuse.mknod("new", kind | 0o666, device)
    with fails_with(errno.EPERM):
        fuse.set_xattr(node, CAPABILITY, MAY_SETUID)
    assert [path.name for path in shared.iterdir()] == ["file"]
    assert (mode_of(shared / "file"), os.listxattr(shared / "file")) == (0o755, [])


def test_a_program_of_the_hosts_loses_its_bits_when_the_guest_changes_it(fuse, shared):
    _, source = fuse.create("source")
    fuse.write(source, b"guest")

    def copy(node):
        body = struct.pack("<7Q", source, 0, node, fuse.open(node), 0, 5, 0)
        fuse.call(Op.COPY_FILE_RANGE, node, body)

    changes = {
        "write": lambda node: fuse.write(fuse.open(node), b"guest"),
        "synced": lambda node: fuse.write(fuse.open(node), b"guest", flags=os.O_SYNC),
        "page": lambda node: fuse.write(fuse.open(node), b"guest", how=1),
        "open": lambda node: fuse.open(node, os.O_RDWR | os.O_TRUNC),
        "truncate": lambda node: fuse.setattr(node, SIZE, size=1),
        "punch": lambda node: fuse.call(
            Op.FALLOCATE, node, struct.pack("<QQQI4x", fuse.open(node), 0, 2, 3)
        ),
        "copy": copy,
        "chown": lambda node: fuse.setattr(node, UID, uid=5),
        "acl": lambda node: fuse.set_xattr(node, ACL, OPEN_TO_ALL),
    }
    for name, change in changes.items():
        (shared / name).write_text("the host's")
        (shared / name).chmod(0o6750)
        node = fuse.lookup(name).node
        assert fuse.read(fuse.open(node)) == b"the host's"
        fuse.setattr(node, MODE, mode=0o6750)
        with fails_with(errno.EPERM):
            fuse.setattr(node, MODE, mode=0o6755)
        assert mode_of(shared / name) == 0o6750
        change(node)
        assert (name, mode_of(shared / name) & 0o6000) == (name, 0)


def test_a_program_of_the_hosts_is_not_opened_up_with_its_capabilities(fuse, shared):
    changes = {
        "write": lambda node: fuse.write(fuse.open(node), b"guest"),
        "chmod": lambda node: fuse.setattr(node, MODE, mode=0o777),
        "acl": lambda node: fuse.set_xattr(node, ACL, OPEN_TO_ALL),
    }
    for name, change in changes.items():
        (shared / name).touch(0o700)
        os.setxattr(shared / name, CAPABILITY, MAY_SETUID)
        change(fuse.lookup(name).node)
        assert (name, CAPABILITY in os.listxattr(shared / name)) == (name, False)


def test_none_of_the_hosts_gets_another_name(fuse, shared):
    for name, mode in (("setuid", 0o4755), ("capable", 0o755), ("plain", 0o755)):
        (shared / name).touch()
        (shared / name).chmod(mode)
    os.setxattr(shared / "capable", CAPABILITY, MAY_SETUID)
    os.mknod(shared / "zero", stat.S_IFCHR | 0o600, ZERO)

    def link(name):
        fuse.call(Op.LINK, ROOT, struct.pack("<Q", fuse.lookup(name).node) + names("link"))

    for name in ("setuid", "capable", "zero"):
        with fails_with(errno.EPERM):
            link(name)
    link("plain")
    assert (shared / "link").samefile(shared / "plain")


def test_a_device_of_the_hosts_stays_closed(fuse, shared):
    os.mknod(shared / "zero", stat.S_IFCHR | 0o600, ZERO)
    node = fuse.lookup("zero").node
    for attempt in (
        lambda: fuse.setattr(node, MODE, mode=0o666),
        lambda: fuse.setattr(node, UID, uid=5),
        lambda: fuse.set_xattr(node, ACL, OPEN_TO_ALL),
        lambda: fuse.call(Op.REMOVEXATTR, node, names(ACL)),
    ):
        with fails_with(errno.EPERM):
            attempt()
    assert (mode_of(shared / "zero"), (shared / "zero").stat().st_uid) == (0o600, 0)


def test_what_gives_no_rights_still_works(serve, options_file, shared):
    fuse = serve("--config", options_file, "--xattrmap=:map:security.:user.virtiofs.:")
    fuse.setattr(fuse.mknod("whiteout", stat.S_IFCHR).node, UID, uid=5)
    fuse.mknod("left", stat.S_IFIFO | 0o600)
    fuse.call(Op.RENAME2, ROOT, struct.pack("<QI4x", ROOT, RENAME_WHITEOUT) + names("left", "fifo"))
    fuse.set_xattr(fuse.create("file")[0], CAPABILITY, MAY_SETUID)
    (shared / "team").mkdir()
    os.chown(shared / "team", 0, 77)
    fuse.setattr(fuse.lookup("team").node, MODE, mode=0o2775)
    assert (shared / "whiteout").is_char_device()
    assert (shared / "left").is_char_device()
    assert (shared / "fifo").is_fifo()
    assert os.listxattr(shared / "file") == [f"user.virtiofs.{CAPABILITY}"]
    assert mode_of(shared / "team") == 0o2775


@pytest.mark.parametrize("asked", [False, True])
def test_they_are_allowed_when_asked_and_in_virtiofsds_place(serve, options_file, shared, asked):
    fuse = serve("--privileged-files", "--config", options_file) if asked else serve("--xattr")
    node, handle = fuse.create("file", mode=0o4755)
    fuse.write(handle, b"guest")
    fuse.set_xattr(node, CAPABILITY, MAY_SETUID)
    fuse.mknod("zero", stat.S_IFCHR | 0o600, ZERO)
    assert (mode_of(shared / "file"), os.listxattr(shared / "file")) == (0o4755, [CAPABILITY])
    assert (shared / "zero").stat().st_rdev == ZERO
