"""A pool's snapshots and clones on a drive of 4096-byte sectors, whose cache can be lost."""

import random

import pytest

from harness.inner import InnerPvfsd
from harness.inner_vms import DATA
from harness.process import wait_until
from harness.targets import MIB
from harness.vring import Status, Type

KIB = 1024
SIZE = 2 * MIB


@pytest.fixture
def drive(plug, folder):
    sectors = {"logical_block_size": 4096, "physical_block_size": 4096}
    return plug(64, **sectors, **{"x-volatile-file": str(folder / "drive")})


class Disk:
    """A VM's volume, and the bytes that it should have."""

    def __init__(self, vm, name, content=bytes(SIZE)):
        self.vm, self.name, self.model = vm, name, bytearray(content)
        self.rng = random.Random(name)

    def begin_write(self, at, size, address=DATA):
        self.model[at : at + size] = data = self.rng.randbytes(size)
        self.vm.begin_write(self.name, at, data, [(address, size)])

    def write(self, at, size):
        self.begin_write(at, size)
        assert self.vm.finish() == {Status.OK}

    def clear(self, kind, at, size):
        self.model[at : at + size] = bytes(size)
        assert self.vm.clear(self.name, kind, at, size) == Status.OK

    def check(self):
        assert self.vm.read(self.name, 0, SIZE) == self.model


def used_bytes(daemon):
    return daemon.call("pvfs_pool_list")[0]["used_bytes"]


def test_snapshots_clones_and_small_sectors(daemon, drive, vms):
    assert daemon.call("pvfs_pool_list")[0]["block_size"] == 4096
    daemon.add_volume("origin", SIZE // MIB, block_size=512)
    origin = Disk(vms.start("origin"), "origin")
    origin.write(0, SIZE)
    daemon.call("pvfs_snapshot_create", volume="origin", name="then")
    for name in ("a", "b"):
        daemon.call("bdev_pvfs_clone", snapshot="then", name=name, vm="clones")
    vm = vms.start("a", "b")
    a, b = (Disk(vm, name, origin.model) for name in ("a", "b"))

    # A first write to each cluster reads nothing, and writes little but itself.
    read, written = drive.bytes_moved()
    clusters = range(0, SIZE, 64 * KIB)
    for at in clusters:
        origin.write(at + origin.rng.randrange(16) * 4096, 4096)
    assert origin.vm.flush("origin") == Status.OK
    now_read, now_written = drive.bytes_moved()
    assert now_read == read
    assert 1 <= (now_written - written) / (len(clusters) * 4096) <= 2

    # A discard in a clone takes no space, and frees what the clone alone has.
    before = used_bytes(daemon)
    a.write(0, MIB // 2)
    assert used_bytes(daemon) == before + MIB // 2
    a.clear(Type.DISCARD, 0, MIB)
    assert used_bytes(daemon) == before

    # The sectors of one of the drive's blocks, all at once, and then parts of several.
    for sector in range(8):
        b.begin_write(MIB + sector * 512, 512, DATA + sector * 4096)
    assert vm.finish() == {Status.OK}
    b.write(64 * KIB - 512, 9 * KIB)
    b.clear(Type.WRITE_ZEROES, 128 * KIB + 512, 8 * KIB)
    assert vm.read("b", 64 * KIB - 1024, 1536) == b.model[64 * KIB - 1024 : 64 * KIB + 512]

    daemon.call("pvfs_snapshot_delete", name="then")
    for disk in (origin, a, b):
        disk.check()
    report = daemon.call("pvfs_pool_check", name="pool")
    assert (report["repaired_pages"], report["volumes_and_snapshots"]) == (0, 3)


def test_first_writes_outlive_the_daemon_and_the_cache(host, daemon, drive, vms):
    daemon.add_volume("disk", SIZE // MIB)
    disk = Disk(vms.start("disk"), "disk")
    disk.write(0, MIB)

    for turn, event in enumerate(["kill", "replug", "reset"]):
        daemon.call("pvfs_snapshot_create", volume="disk", name=event)
        # No flush follows these: over the snapshot's data, and where there is none.
        at = turn * 128 * KIB
        disk.write(at + 4 * KIB, 8 * KIB)
        disk.write(MIB + at, 68 * KIB)
        # From here on the log cannot be written, and one more write stays half done.
        drive.throttle(100)
        disk.begin_write(MIB // 2, 512 * KIB, DATA + MIB)
        disk.clear(Type.DISCARD, at + 16 * KIB, 48 * KIB)
        disk.clear(Type.WRITE_ZEROES, at + 64 * KIB, 64 * KIB)
        assert disk.vm.unanswered() == 1

        if event == "kill":
            daemon.kill()
            drive.throttle(0)
            daemon = InnerPvfsd(host)
        elif event == "replug":
            drive.pull()
            daemon.wait_for("disk", online=False)
            drive.plug()
        else:
            daemon.call("bdev_nvme_reset_controller", name="N")
            drive.throttle(0)
        if event != "reset":
            daemon.wait_for("disk", online=True)
            disk.vm.reconnect()
        assert disk.vm.finish() == {Status.OK}
        disk.check()

    assert daemon.call("pvfs_pool_check", name="pool")["volumes_and_snapshots"] == 4


def test_a_move_to_the_drive_and_back_with_the_guests_ram_pinned_only_there(
    host, daemon, drive, vms
):
    daemon.call("bdev_malloc_create", name="plain", num_blocks=32768, block_size=512)
    daemon.call("pvfs_pool_create", name="plain", base_bdev="plain")
    daemon.add_volume("disk", SIZE // MIB, pool="plain")
    disk, unpinned = Disk(vms.start("disk"), "disk"), daemon.pinned_kib
    disk.write(0, MIB)
    daemon.call("pvfs_snapshot_create", volume="disk", name="then")

    for _ in range(2):
        for pool, dma in (("pool", "direct"), ("plain", None)):
            daemon.call("bdev_pvfs_move", name="disk", pool=pool)
            while daemon.call("pvfs_job_list"):
                disk.write(disk.rng.randrange(SIZE // 512 - 16) * 512, 8 * KIB)
            wait_until(lambda dma=dma: daemon.volume("disk").get("dma") == dma, "its DMA", 90)
            wait_until(lambda dma=dma: (daemon.pinned_kib > unpinned) == bool(dma), "its RAM", 90)
            copied = daemon.volume("disk").get("copied_requests")
            disk.write(MIB, 64 * KIB)
            assert disk.vm.flush("disk") == Status.OK
            assert (disk.model[MIB : MIB + 64 * KIB] in drive.file.read_bytes()) == bool(dma)
            assert (
                daemon.volume("disk")["pool"],
                daemon.volume("disk").get("copied_requests"),
            ) == (pool, copied)
            disk.check()
