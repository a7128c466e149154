"""File systems that the host has mounted within a share."""

import os
import stat
import subprocess
import time

import pytest

from harness.fuse import ROOT, Op, names
from harness.process import run, wait_until


@pytest.fixture
def nested(shared):
    """As on a host with systemd, an unmount reaches the server's copy of the mount too."""
    run("mount", "--bind", "--make-shared", shared, shared)
    for name in ("visited", "used"):
        (shared / name).mkdir()
        run("mount", "-t", "tmpfs", "none", shared / name)
        (shared / name / "dir").mkdir()
        (shared / name / "dir/file").write_text(name)
    yield
    run("umount", "--lazy", shared)


def unmounts(path):
    return subprocess.run(["umount", path], capture_output=True, check=False).returncode == 0


@pytest.mark.usefixtures("nested")
@pytest.mark.parametrize("flags", [[], ["--sandbox=none", "--no-announce-submounts"]])
def test_the_host_can_unmount_what_the_guest_has_stopped_using(serve, shared, flags):
    fuse = serve(*flags)
    directory, used = fuse.lookup("used/dir").node, fuse.lookup("used/dir/file").node
    handle = fuse.open(used)
    fuse.release(fuse.open(fuse.lookup("visited/dir/file").node))
    wait_until(lambda: unmounts(shared / "visited"), "the unmount", 10)
    assert fuse.call(Op.SYNCFS, ROOT, bytes(8)) == b""

    # While a file is open, the guest's working directory on that mount outlasts a move.
    assert not unmounts(shared / "used")
    (shared / "used/dir").rename(shared / "used/moved")
    assert fuse.lookup("file", directory).node == used
    assert fuse.lookup("used/moved").node == directory

    # And what has lost its descriptor is found again.
    fuse.release(handle)
    device = (shared / "used").stat().st_dev
    wait_until(lambda: device not in devices_of(fuse.server), "the descriptors to be closed", 10)
    assert fuse.read(fuse.open(used, os.O_RDONLY)) == b"used"


@pytest.mark.usefixtures("nested")
def test_a_fifo_that_the_guest_has_removed_lasts_until_it_is_forgotten(serve, shared):
    """The guest opens it without telling the server."""
    os.mkfifo(shared / "used/fifo")
    fuse = serve()
    directory, fifo = fuse.lookup("used").node, fuse.lookup("used/fifo").node
    fuse.call(Op.UNLINK, directory, names("fifo"))
    time.sleep(4)
    assert stat.S_ISFIFO(fuse.getattr(fifo).mode)


def devices_of(server):
    time.sleep(0.05)
    found = run("sh", "-c", f"stat -Lc %d /proc/{server.server_pid}/fd/* || true")
    return set(map(int, found.split()))
