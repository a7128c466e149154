"""What went wrong for users of other pools: trimming in clones, and images on large sectors."""

import random

from harness.process import run
from harness.qemu import Qemu, vhost_disk
from harness.targets import MIB, make_file, qemu_text

# It has the BIOS read the disk's second sector, sends its first 8 bytes to port 0xe9, and halts.
BOOT_CODE = bytes.fromhex(
    "31c0 8ed8 8ec0 b80102 b90200 b600 bb0080 cd13 89de b90800 bae900 fc f36e f4 ebfd"
)


def used_bytes(daemon):
    return daemon.call("pvfs_pool_list")[0]["used_bytes"]


def disk_of(guest, daemon, volume):
    return guest.disks()[daemon.volume(volume)["serial"]]


def test_trimming_never_takes_space(daemon, folder, boot):
    """The pool has no room for two more copies of what is trimmed."""
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "drive", 64)))
    origin, empty = (daemon.add_volume(name, 48, thin=True) for name in ("origin", "empty"))
    daemon.call("pvfs_snapshot_create", volume="empty", name="nothing")
    guest = boot(vhost_disk(origin, "origin") + vhost_disk(empty, "empty"))

    disk = disk_of(guest, daemon, "empty")
    guest.sh(f"dd if=/dev/zero of=/dev/{disk} bs=1M count=16 oflag=direct")
    assert used_bytes(daemon) == 16 * MIB
    guest.sh(f"blkdiscard -f /dev/{disk}")
    assert used_bytes(daemon) == 0

    disk = disk_of(guest, daemon, "origin")
    guest.mount_new(disk, "ext4")
    guest.sh("echo kept >/mnt/kept; dd if=/dev/zero of=/mnt/big bs=1M count=25 conv=fsync")
    guest.sh("rm /mnt/big; umount /mnt")
    daemon.call("pvfs_snapshot_create", volume="origin", name="then")
    assert used_bytes(daemon) > 25 * MIB

    for name in ("a", "b"):
        daemon.call("bdev_pvfs_clone", snapshot="then", name=name, vm="vm")
        address = {"type": "unix", "data": {"path": daemon.volume(name)["socket"]}}
        backend = {"type": "socket", "data": {"addr": address, "server": False}}
        guest.qmp("chardev-add", id=name, backend=backend)
        guest.qmp("device_add", driver="vhost-user-blk-pci", id=name, chardev=name)
    guest.wait_for(lambda: len(guest.disks()) == 4, "the clones", 60)

    for name in ("a", "b"):
        guest.sh(f"mount -t ext4 /dev/{disk_of(guest, daemon, name)} /mnt; sync")
        before = used_bytes(daemon)
        assert int(guest.sh("fstrim -v /mnt").split("(")[1].split()[0]) > 25 * MIB
        assert used_bytes(daemon) <= before
        assert guest.sh("cat /mnt/kept; umount /mnt") == "kept"
        assert daemon.volume(name)["allocated_bytes"] < MIB

    assert guest.sh(f"mount -t ext4 /dev/{disk} /mnt; cat /mnt/kept") == "kept"
    guest.sh("fstrim /mnt; umount /mnt")
    # Only the snapshot still has the deleted file.
    before = used_bytes(daemon)
    daemon.call("pvfs_snapshot_delete", name="then")
    assert before - used_bytes(daemon) >= 24 * MIB


def test_an_ordinary_image_on_a_drive_of_large_sectors(daemon, folder, boot):
    content = random.Random(1).randbytes(MIB + 17)
    (folder / "tree").mkdir()
    (folder / "tree/old").write_bytes(content)
    # Neither the partition nor its file system's blocks are aligned to the drive's sectors.
    image, start = make_file(folder / "image", 16), 2049
    run("sh", "-c", 'echo "$0,24576" | sfdisk --label gpt "$1"', start, image)
    options = ["-t", "ext4", "-b", 1024, "-E", f"offset={start * 512}", "-d", folder / "tree"]
    run("mke2fs", "-q", "-F", *options, image, "12M")
    with image.open("r+b") as file:
        file.write(BOOT_CODE)
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", image, folder / "qcow2")

    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "drive", 64), block=4096))
    daemon.ctl("volume", "import", "disk", folder / "qcow2", "--format=qcow2", "--vm=vm")
    path, port = daemon.wait_until_online("disk"), make_file(folder / "port", 0)

    devices = [*vhost_disk(path, options=",bootindex=0"), "-debugcon", f"file:{qemu_text(port)}"]
    with Qemu(folder / "bios", devices, memory_mib=128) as qemu:
        qemu.wait_for(lambda: port.read_bytes() == b"EFI PART", "the image to boot", 60)
    daemon.wait_for(lambda: not daemon.volume("disk")["connected"], "QEMU to go")

    guest = boot(vhost_disk(path))
    partition = f"/dev/{disk_of(guest, daemon, 'disk')}1"
    guest.sh(f"mount -t ext4 {partition} /mnt; cp /mnt/old /mnt/new; umount /mnt")

    daemon.ctl("volume", "export", "disk", folder / "out", "--format=raw")
    file_system = f"{folder / 'out'}?offset={start * 512}"
    run("e2fsck", "-f", "-n", file_system)
    run("debugfs", "-R", f"dump /new {folder / 'new'}", file_system)
    assert (folder / "new").read_bytes() == content
