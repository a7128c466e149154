"""A mirror on two NVMe drives whose caches can be lost."""

import random

import pytest

from harness import mirrors
from harness.fio import VerifiedLoad
from harness.inner import InnerPvfsd, kvm_guest
from harness.mirrors import drive_states, listing, wait_for_health
from harness.process import wait_until
from harness.targets import MIB, make_file


@pytest.mark.slow
def test_each_drive_hangs_is_pulled_and_is_replaced_under_a_real_guest(host, plug, folder):
    drives = [
        plug(bay=bay, **{"x-volatile-file": str(folder / name)})
        for bay, name in enumerate(["drive", "drive2"])
    ]
    daemon = InnerPvfsd(host)
    daemon.add_pool(mirror_bdev=daemon.attach(1))
    daemon.add_volume("disk", 16)

    with kvm_guest(host, "disk") as guest:
        guest.sh("modprobe pvfs")
        load = VerifiedLoad(guest, "vdpvfsa")
        for drive, bdev in zip(drives, ("Nn1", "On1"), strict=True):
            drive.throttle(1)
            wait_until(
                lambda b=bdev: f"without bdev {b}: it has not answered" in daemon.log, "that", 90
            )
            drive.throttle(0)
            load.wait_for_requests()
            wait_for_health(daemon, "healthy", 120)

            drive.pull()
            load.wait_for_requests()
            assert drive_states(daemon)[bdev] == "missing"
            drive.file.unlink()
            make_file(drive.file, 64)
            drive.plug()
            wait_until(lambda: "no half of a mirror" in str(listing(daemon)), "the new drive", 120)
            daemon.call("pvfs_pool_attach", name="pool", base_bdev=bdev)
            wait_for_health(daemon, "healthy", 120)
        load.stop()
    assert daemon.volume("disk")["errors"] == 0
    assert mirrors.scrub(daemon)["failure"] is None


def test_a_pool_moves_from_memory_to_a_drive_by_way_of_a_mirror(host, plug, vms):
    """Its guest's RAM is not pinned, and so must never be named to the drive."""
    drive, daemon = plug(), InnerPvfsd(host)
    daemon.call("bdev_malloc_create", name="memory", num_blocks=32768, block_size=512)
    daemon.call("pvfs_pool_create", name="pool", base_bdev="memory")
    daemon.add_volume("disk", 2)
    vm, rng = vms.start("disk"), random.Random(1)

    def write_and_check():
        data = rng.randbytes(MIB)
        vm.write("disk", 0, data)
        assert vm.read("disk", 0, MIB) == data
        return data

    before = write_and_check()
    daemon.call("pvfs_pool_attach", name="pool", base_bdev=daemon.attach())
    wait_for_health(daemon, "healthy")
    assert before[:65536] in drive.file.read_bytes()
    write_and_check()
    daemon.call("pvfs_pool_detach", name="pool", base_bdev="memory")
    assert write_and_check()[:65536] in drive.file.read_bytes()
