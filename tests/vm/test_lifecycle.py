"""Which disks the driver takes, and what happens as disks, vCPUs and the module come and go."""

import re

import pytest

from harness.fio import VerifiedLoad, fio
from harness.guest import GuestError
from harness.process import wait_until
from harness.qemu import vhost_disk
from harness.targets import StorageDaemon, make_file, null_blockdev, qemu_text

DISK = "vdpvfsa"


def test_it_takes_only_pvfs_volumes(daemon, socket_path, folder, boot):
    plain = qemu_text(make_file(folder / "plain", 8))
    with StorageDaemon(folder, null_blockdev(8)) as stranger:
        devices = ["-drive", f"if=none,id=plain,format=raw,file={plain}"]
        devices += ["-device", "virtio-blk-pci,drive=plain,serial=plain"]
        # This one has a pvfs volume's features, so that only its serial tells.
        devices += vhost_disk(stranger.socket, "stranger") + vhost_disk(socket_path)
        guest = boot(devices, driver=None)

        # modprobe.conf is what loads pvfs first.
        guest.sh("modprobe virtio_blk")
        serial = daemon.volume("disk")["serial"]
        assert guest.disks() == {"plain": "vda", "vhost_user_blk": "vdb", serial: DISK}
        assert guest.sh("cat /sys/block/vd*/device/status").split() == ["0x0000000f"] * 3
        for disk in guest.disks().values():
            fio(guest, f"--filename=/dev/{disk} --direct=1 --rw=randrw --number_ios=50")


def test_unload(daemon, socket_path, boot, scale):
    guest = boot(vhost_disk(socket_path), 2)
    serial = daemon.volume("disk")["serial"]
    guest.mount_new(DISK, "ext4")
    guest.sh("echo kept >/mnt/file")
    with pytest.raises(GuestError, match="in use"):
        guest.sh("rmmod pvfs")

    guest.sh("umount /mnt; rmmod pvfs")
    assert guest.disks() == {serial: "vda"}
    assert guest.sh("mount -t ext4 /dev/vda /mnt; cat /mnt/file; umount /mnt") == "kept"

    read = f"dd if=/dev/{DISK} of=/dev/null bs=64k count=8"
    guest.sh("rmmod virtio_blk")
    guest.sh(f"for i in $(seq {scale(4, 15)}); do modprobe pvfs; {read}; rmmod pvfs; done")
    assert guest.sh("pgrep pvfs-poll || echo none") == "none"


def test_unplug_under_load_and_plug_again(daemon, socket_path, boot):
    guest = boot(vhost_disk(socket_path), 2)
    guest.mount_new(DISK, "ext4")
    guest.sh("echo unsynced >/mnt/file")
    guest.sh(
        f"fio --name=r --filename=/dev/{DISK} --direct=1 --rw=randread --ioengine=libaio "
        "--iodepth=32 --time_based --runtime=500 >/dev/null 2>&1 &"
    )
    wait_until(lambda: daemon.volume("disk")["requests"]["read"] > 2000, "the load", 120)

    guest.qmp("device_del", id="disk")
    guest.sh(f"while [ -e /sys/block/{DISK} ]; do sleep 0.1; done; umount /mnt", 120)
    # A request that was never finished would keep fio from dying.
    guest.sh("killall -9 fio || true; while pgrep -r D,R,S fio; do sleep 0.1; done", 120)
    expected = "I/O error|Couldn't clean up the journal"
    assert [line for line in guest.kernel_trouble() if not re.search(expected, line)] == []

    wait_until(lambda: "disk" not in str(guest.qmp("query-pci")), "QEMU to let go")
    guest.qmp("device_add", driver="vhost-user-blk-pci", id="disk", chardev="disk-socket")
    guest.sh(f"until [ -e /dev/{DISK} ]; do sleep 0.1; done", 120)
    assert guest.sh(f"mount -t ext4 /dev/{DISK} /mnt; cat /mnt/file") == "unsynced"


@pytest.mark.parametrize("driver", ["pvfs", pytest.param("strict", marks=pytest.mark.slow)])
def test_vcpu_hotplug_and_suspend_under_load(daemon, boot, driver, scale):
    base = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 16), 5_000)
    guest = boot(vhost_disk(daemon.export("disk", base)), 2, driver)
    guest.sh("dmesg -n 8")
    load = VerifiedLoad(guest, DISK)
    for state in (0, 1) * scale(1, 3):
        guest.sh(f"echo {state} >/sys/devices/system/cpu/cpu1/online")
        guest.sh("for p in $(pidof fio); do taskset -p 2 $p || true; done")
        load.wait_for_requests()

    # Every driver is suspended and resumed; the machine itself stays up.
    guest.sh("echo devices >/sys/power/pm_test; (sleep 1; echo freeze >/sys/power/state) &")
    wait_until(lambda: "suspend exit" in guest.console.read_text(errors="replace"), "resume", 120)
    guest.reconnect()
    load.wait_for_requests()
    load.stop()
