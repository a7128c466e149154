"""The module on each of Debian's kernels. `make test-kernels` runs all of this folder on each."""

import hashlib

import pytest

from harness.fio import fio
from harness.guest import FILE_SYSTEM_KERNELS, KERNELS
from harness.process import run
from harness.qemu import vhost_disk
from harness.share import Share
from harness.targets import make_file

DISK = "vdpvfsa"
SCHED_IDLE = "5"


@pytest.mark.parametrize("kernel", KERNELS)
def test_verified_data_with_no_kick_and_no_interrupt(daemon, folder, boot, kernel):
    image = make_file(folder / "image", 320)
    path = daemon.export("disk", daemon.add_file_bdev("base", image))
    (folder / "shared").mkdir()
    with Share(folder, folder / "shared") as share:
        guest = boot(vhost_disk(path) + share.device(), driver="strict", kernel=kernel)
        assert kernel == "newest" or guest.sh("uname -r").startswith(f"{kernel}.")
        assert guest.sh("cut -d' ' -f41 /proc/$(pgrep pvfs-poll)/stat") == SCHED_IDLE
        before = daemon.volume("disk")

        raw = f"--filename=/dev/{DISK} --size=1M --direct=1 --rw=randwrite --verify=crc32c"
        assert fio(guest, f"{raw} --ioengine=io_uring --iodepth=8 --hipri").requests == 512

        job = "--filename=/mnt/file --size=2M --bsrange=4k-64k --rw=randwrite --verify=crc32c"
        for kind in ("xfs", "ext4"):
            guest.mount_new(DISK, kind)
            for engine in ("--direct=1", "--direct=1 --ioengine=libaio --iodepth=16", "--fsync=8"):
                assert fio(guest, f"{job} {engine}").requests > 50
            digest = guest.sh("md5sum </mnt/file; umount /mnt").split()[0]
            assert (
                guest.sh(f"mount -t {kind} /dev/{DISK} /mnt; md5sum </mnt/file; umount /mnt")
                == f"{digest}  -"
            )
        run("debugfs", "-R", f"dump /file {folder / 'file'}", image)
        assert hashlib.md5((folder / "file").read_bytes()).hexdigest() == digest

        after = daemon.volume("disk")
        assert (after["kicks"], after["interrupts"]) == (before["kicks"], before["interrupts"])
        assert guest.interrupts(DISK) == 0

        assert ("pvfs" in guest.sh("cat /proc/filesystems")) == (kernel in FILE_SYSTEM_KERNELS)
        if kernel in FILE_SYSTEM_KERNELS:
            guest.sh("mount -t pvfs share /mnt; mkdir /mnt/a; echo one >/mnt/a/b; umount /mnt")
            assert (folder / "shared/a/b").read_text() == "one\n"
        guest.sh("rmmod pvfs")
        assert list(guest.disks().values()) == ["vda"]
