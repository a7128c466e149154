"""A real guest while pvfsd, its drive or the guest itself goes away and returns."""

import signal
import time

import pytest

from harness.fio import VerifiedLoad
from harness.guest import initramfs_with
from harness.inner import LOADER, GuestPvfsd
from harness.process import BUILD, wait_until
from harness.qemu import vhost_disk
from harness.targets import MIB, make_file
from harness.vring import Status

RELEASE = BUILD / "bin/pvfsd"


def idle_share(guest, seconds):
    start, end = guest.sh(f"cat /proc/uptime; sleep {seconds}; cat /proc/uptime").splitlines()
    elapsed, idle = (float(b) - float(a) for a, b in zip(start.split(), end.split(), strict=True))
    return idle / elapsed


@pytest.mark.parametrize(
    "driver", ["stock", "pvfs", pytest.param("strict", marks=pytest.mark.slow)]
)
def test_restarts_growth_and_an_outage_under_load(start_daemon, folder, boot, scale, driver):
    daemon = start_daemon(program=RELEASE)
    file = daemon.add_file_bdev("file", make_file(folder / "file", 128))
    daemon.add_pool(daemon.add_delay_bdev("slow", file, 3000))
    # An odd size of RAM, too.
    guest = boot(vhost_disk(daemon.add_volume("disk", 17)), driver=driver, memory_mib=769)
    (disk,) = guest.disks().values()
    # It would report the tasks that wait for the disk, which is what they should do.
    guest.sh("echo 0 >/proc/sys/kernel/hung_task_timeout_secs")
    load = VerifiedLoad(guest, disk)

    for number in range(scale(2, 10)):
        daemon.stop(signal.SIGTERM if number % 2 else signal.SIGKILL)
        daemon = start_daemon(program=RELEASE)
        load.wait_for_requests()

    daemon.call("bdev_pvfs_resize", name="disk", size_mib=24)
    guest.sh(f"until [ $(cat /sys/block/{disk}/size) = {24 * MIB // 512} ]; do sleep 0.1; done", 60)
    added = f"dd if=/dev/{disk} bs=1M skip=17 iflag=direct 2>/dev/null"
    assert guest.sh(f"{added} >added; wc -c <added; tr -d '\\0' <added").split() == [str(7 * MIB)]

    daemon.stop(signal.SIGKILL)
    assert idle_share(guest, scale(3, 120)) > 0.5
    start_daemon(program=RELEASE)
    load.wait_for_requests()
    load.stop()


def test_a_killed_daemons_late_write_lands_before_any_replay(daemon, socket_path, folder, boot):
    """The guest plays the host. While our daemon is frozen, its drive holds each write."""
    image = initramfs_with(folder, RELEASE, BUILD / "tests/ringload")
    host = boot(vhost_disk(socket_path), driver="stock", memory_mib=1536, initramfs=image)
    inner = GuestPvfsd(host, "--memory 512M")
    inner.call("bdev_uring_create", name="base", filename="/dev/vda")
    inner.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev="base")

    def held():
        return int(host.sh("cat /sys/block/vda/inflight").split()[1])

    daemon.freeze()
    try:
        host.sh(f"{LOADER} /ringload 1 write:4:1:/run/pvfs/vhost/disk.sock >/dev/null 2>&1 &")
        wait_until(held, "the write")
        inner.kill()
        host.sh("killall -9 ld-linux-x86-64.so.2")
        inner = GuestPvfsd(host, "--memory 512M")
        time.sleep(2)
        assert "writes are still under way" in inner.call("bdev_pvfs_list")[0]["reason"]
        assert host.sh("ls /run/pvfs/vhost") == ""
        assert held()
    finally:
        daemon.thaw()
    wait_until(lambda: inner.call("bdev_pvfs_list")[0]["online"], "the volume")
    assert not held()


def test_a_removed_drive_and_then_a_reset(daemon, socket_path, folder, boot, connect):
    neighbour = connect(socket_path).ring
    file = make_file(folder / "file", 64)
    daemon.add_pool(daemon.add_delay_bdev("drive", daemon.add_file_bdev("file", file), 3000))
    devices = vhost_disk(daemon.add_volume("lost", 16), "lost")
    devices += vhost_disk(daemon.export("kept", daemon.add_memory_bdev("k", 16)), "kept")
    guest = boot(devices)
    lost, kept = (guest.disks()[daemon.volume(name)["serial"]] for name in ("lost", "kept"))
    VerifiedLoad(guest, lost)

    file.rename(folder / "away")
    daemon.call("bdev_uring_delete", name="file")
    wait_until(lambda: not daemon.volume("lost")["online"], "the volume to go")
    guest.sh(f"dd if=/dev/{kept} of=/dev/null count=99")
    guest.qmp("system_reset")
    time.sleep(2)
    assert neighbour.write(0, bytes(512)) == Status.OK

    # The firmware waits for the disk.
    (folder / "away").rename(file)
    guest.wait_for_boot()
    guest.use_driver("pvfs")
    guest.sh(f"for disk in {lost} {kept}; do dd if=/dev/$disk of=/dev/null count=99; done")
    assert daemon.volume("kept")["errors"] == daemon.volume("kept")["queue_faults"] == 0


def test_a_reset_waits_for_slow_writes(daemon, boot, connect, scale):
    base = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 16), 0)
    guest = boot(vhost_disk(daemon.export("disk", base)))
    for kind in ("avg_write", "p99_write"):
        delay = {"latency_type": kind, "latency_us": scale(5, 10) * 1_000_000}
        daemon.call("bdev_delay_update_latency", delay_bdev_name=base, **delay)
    guest.sh("echo last | dd of=/dev/vdpvfsa bs=4k conv=sync oflag=direct >/dev/null 2>&1 &")
    wait_until(lambda: daemon.volume("disk")["requests"]["write"], "the write")

    guest.qmp("system_reset")
    other = connect(daemon.export("other", daemon.add_memory_bdev("other-memory", 1))).ring
    assert other.write(0, bytes(512)) == Status.OK
    guest.wait_for_boot()
    guest.use_driver("pvfs")
    assert guest.sh("head -c 4 /dev/vdpvfsa") == "last"
