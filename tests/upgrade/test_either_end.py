"""A guest's module of one release, on the servers of the other."""

import os
from pathlib import Path

import pytest

from harness.fio import fio
from harness.guest import Guest, boot_files
from harness.process import BUILD, TOP, run
from harness.qemu import vhost_disk
from harness.share import Share
from harness.targets import make_file

COMMITS = "--filename=/mnt/file --size=1M --rw=randwrite --fsync=1 --verify=crc32c"


@pytest.fixture
def old():
    return Path(os.environ["PVFS_RELEASE1"], "build")


def initramfs_of(build, folder):
    kernel = (boot_files() / "vmlinuz").readlink().parent
    run(TOP / "tests/harness/guest-image", kernel, build / "guest/pvfs.ko", folder / "initramfs")
    return folder / "initramfs"


@pytest.mark.parametrize("old_end", ["guest", "host"])
def test_a_volume_and_a_share_work(start_daemon, folder, old, old_end):
    module, servers = (old, BUILD) if old_end == "guest" else (BUILD, old)
    daemon = start_daemon(program=servers / "bin/pvfsd", flags=["--idle-sleep=1ms"])
    disk = daemon.export("disk", daemon.add_file_bdev("file", make_file(folder / "file", 64)))
    (shared := folder / "shared").mkdir()
    (shared / "hosts").write_text("old")
    with (
        Share(folder, shared, program=servers / "bin/pvfs-share") as share,
        Guest(
            folder, [*vhost_disk(disk), *share.device()], initramfs=initramfs_of(module, folder)
        ) as guest,
    ):
        guest.use_driver("pvfs")
        guest.mount_new("vdpvfsa", "ext4")
        fio(guest, COMMITS)
        guest.sh("echo kept >/mnt/proof; umount /mnt")
        assert daemon.volume("disk")["requests"]["flush"] >= 256
        run("e2fsck", "-fn", folder / "file")
        assert run("debugfs", "-R", "cat proof", folder / "file") == "kept\n"

        guest.sh("mount -t pvfs share /mnt")
        fio(guest, COMMITS)
        assert (
            guest.sh("cat /mnt/hosts; ln -s one /mnt/link; ls /mnt/new 2>/dev/null || :") == "old"
        )
        (shared / "hosts").write_text("newer")
        (shared / "new").touch()
        (shared / "link").unlink()
        (shared / "link").symlink_to("two")
        seen = guest.sh("sleep 1.1; cd /mnt; ls; readlink link; cat hosts; echo guest >guests")
        assert seen.split() == ["file", "hosts", "link", "new", "two", "newer"]
        assert (shared / "guests").read_text() == "guest\n"
        assert guest.kernel_trouble() == []


def test_the_driver_goes_back_to_separate_flushes_on_the_old_daemon(start_daemon, folder, old):
    """As after a downgrade. It has seen the new daemon's config, and does not read that again."""
    flags = ["--idle-sleep=1ms"]
    daemon = start_daemon(program=old / "bin/pvfsd", flags=flags)
    disk = daemon.export("disk", daemon.add_file_bdev("file", make_file(folder / "file", 64)))
    assert daemon.stop() == 0
    state = daemon.state_dir.with_name("old-state")
    run("cp", "-a", daemon.state_dir, state)
    daemon = start_daemon(flags=flags)
    daemon.wait_until_online("disk")
    with Guest(folder, vhost_disk(disk)) as guest:
        guest.use_driver("pvfs")
        guest.mount_new("vdpvfsa", "ext4")
        fio(guest, COMMITS)
        assert daemon.stop() == 0
        run("cp", "-aT", state, daemon.state_dir)
        daemon = start_daemon(program=old / "bin/pvfsd", flags=flags)
        fio(guest, COMMITS.replace("file ", "more "))
        guest.sh("umount /mnt")
        assert daemon.volume("disk")["requests"]["flush"] >= 256
        assert guest.kernel_trouble() == []
    run("e2fsck", "-fn", folder / "file")
