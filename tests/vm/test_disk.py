"""The volume as a disk: what tools and file systems expect of one."""

import hashlib
import json
import os
import random

from harness.fio import fio
from harness.guest import KERNEL
from harness.process import run
from harness.qemu import vhost_disk
from harness.strace import Strace
from harness.targets import MIB, make_file

DISK = "vdpvfsa"


def test_an_image_made_elsewhere(daemon, folder, boot):
    content = random.Random(6).randbytes(5 * MIB + 17)
    (folder / "tree").mkdir()
    (folder / "tree/old").write_bytes(content)
    image = folder / "image"
    run("mke2fs", "-q", "-t", "ext4", "-d", folder / "tree", image, "64M")

    guest = boot(vhost_disk(daemon.export("disk", daemon.add_file_bdev("base", image))))
    for driver, disk in (("pvfs", DISK), ("stock", "vda")):
        guest.use_driver(driver)
        guest.sh(f"mount -t ext4 /dev/{disk} /mnt")
        assert guest.sh("sha256sum </mnt/old").split()[0] == hashlib.sha256(content).hexdigest()
        guest.sh(f"cp /mnt/old /mnt/{driver}; cp -r /usr/sbin /mnt/tree-{driver}; umount /mnt")

    run("e2fsck", "-f", "-n", image)
    for name in ("pvfs", "stock"):
        run("debugfs", "-R", f"dump /{name} {folder / name}", image)
        assert (folder / name).read_bytes() == content


def test_partitions_links_and_iostat(daemon, boot):
    guest = boot(vhost_disk(daemon.export("disk", daemon.add_memory_bdev("memory", 64))))
    guest.sh(f"printf 'label: gpt\\n,16M\\n,\\n' | sfdisk -q /dev/{DISK}")
    guest.mount_new(f"{DISK}2", "ext4")
    guest.sh("echo kept >/mnt/file; umount /mnt")

    guest.sh(f"dd if=/dev/{DISK}1 of=/dev/null bs=64k count=100 iflag=direct")
    report = json.loads(guest.sh(f"iostat -d -k -o JSON -p {DISK}"))
    disks = report["sysstat"]["hosts"][0]["statistics"][0]["disk"]
    read = {disk["disk_device"]: disk["kB_read"] for disk in disks}
    assert read[DISK] > read[f"{DISK}1"] == 6400
    assert guest.sh(f"cat /sys/block/{DISK}/inflight").split() == ["0", "0"]
    scheduler = f"cd /sys/block/{DISK}; [ ! -e mq ]; cat queue/scheduler 2>&- || echo none"
    assert guest.sh(scheduler) == "none"

    guest.sh("/usr/lib/systemd/systemd-udevd --daemon --resolve-names=never")
    name = f"/dev/disk/by-id/virtio-{daemon.volume('disk')['serial']}"
    links = []
    for driver, disk in (("stock", "vda"), ("pvfs", DISK)):
        guest.use_driver(driver)
        guest.sh("udevadm settle")
        assert guest.sh(f"realpath {name} {name}-part2").split() == [
            f"/dev/{disk}",
            f"/dev/{disk}2",
        ]
        assert guest.sh(f"mount -t ext4 {name}-part2 /mnt; cat /mnt/file; umount /mnt") == "kept"
        links.append(guest.sh("cd /dev/disk; ls by-id by-uuid by-partuuid by-path"))
    assert links[0] == links[1]


def entries_in_ring(guest):
    """The available index of the only disk's first ring, as QEMU reads it from the guest's RAM."""
    (disk,) = (each for each in guest.qmp("x-query-virtio") if each["name"] == "virtio-blk")
    ring = guest.qmp("x-query-virtio-vhost-queue-status", path=disk["path"], queue=0)
    command = {"command-line": f"xp /1hu {ring['avail-phys'] + 2}"}
    return int(guest.qmp("human-monitor-command", **command).split()[-1])


def test_flush_fua_discard_and_zeroes(daemon, folder, boot):
    path = make_file(folder / "file", 64)
    guest = boot(vhost_disk(daemon.export("disk", daemon.add_file_bdev("base", path))))

    def requests(script):
        before = daemon.volume("disk")["requests"]
        guest.sh(script)
        after = daemon.volume("disk")["requests"]
        return {op: after[op] - before[op] for op in after if after[op] != before[op]}

    write = f"fio --name=w --filename=/dev/{DISK} --direct=1 --rw=write --bs=4k --size=12k"
    assert requests(write) == {"write": 3}
    assert requests(f"{write} --end_fsync=1") == {"write": 3, "flush": 1}
    assert requests(f"blkdiscard -f -z -l 1M /dev/{DISK}") == {"write_zeroes": 1}
    assert path.read_bytes()[:MIB] == bytes(MIB)

    guest.mount_new(DISK, "ext4")
    guest.sh("dd if=/dev/zero of=/mnt/file bs=1M count=32 conv=fsync")
    full = path.stat().st_blocks
    assert "discard" in requests("rm /mnt/file; sync; fstrim /mnt; umount /mnt")
    assert (full - path.stat().st_blocks) * 512 >= 30 * MIB

    # A journal's commit block is sent with PREFLUSH and FUA. If that flush fails, so must fsync.
    guest.sh(f"mount -t ext4 /dev/{DISK} /mnt; touch /mnt/a; sync")
    before = entries_in_ring(guest)
    commit = requests("touch /mnt/b; sync /mnt/b")
    assert commit["flush"] == 2
    assert entries_in_ring(guest) - before == sum(commit.values()) - 2
    with Strace(daemon, "trace=fdatasync", "inject=fdatasync:error=EIO"):
        assert "failed" in guest.sh("touch /mnt/c; sync /mnt/c || echo failed")
    assert any("I/O error" in line for line in guest.kernel_trouble())


def test_other_shapes_of_device(daemon, folder, boot):
    """Two vCPUs on one small ring without indirect tables; 4096-byte sectors; read-only."""
    content = os.urandom(MIB)
    (folder / "fixed").write_bytes(content)
    paths = {
        "small": daemon.export("small", daemon.add_memory_bdev("a", 64)),
        "large": daemon.export(
            "large", daemon.add_file_bdev("b", make_file(folder / "b", 64), block=4096)
        ),
        "fixed": daemon.export(
            "fixed", daemon.add_file_bdev("c", folder / "fixed"), read_only=True
        ),
    }
    devices = vhost_disk(paths["small"], "small", ",num-queues=1,queue-size=16,indirect_desc=off")
    guest = boot(
        devices + vhost_disk(paths["large"], "large") + vhost_disk(paths["fixed"], "fixed"), 2
    )
    disks = {name: guest.disks()[daemon.volume(name)["serial"]] for name in paths}

    job = "--direct=1 --rw=randwrite --verify=crc32c --size=16M --numjobs=2 --offset_increment=16M"
    for name in ("small", "large"):
        # Before 6.0, Linux itself refuses a buffer that is not aligned to a sector.
        alignment = 0 if KERNEL == "5.10" and name == "large" else 512
        for engine in ("psync", f"libaio --iodepth=32 --iomem_align={alignment}"):
            fio(guest, f"--filename=/dev/{disks[name]} {job} --bsrange=4k-2M --ioengine={engine}")
        assert guest.counters(disks[name])["kicks"] == 0
    assert guest.sh(f"cat /sys/block/{disks['large']}/queue/logical_block_size") == "4096"

    assert guest.sh(f"cat /sys/block/{disks['fixed']}/ro") == "1"
    assert guest.sh(f"md5sum </dev/{disks['fixed']}").split()[0] == hashlib.md5(content).hexdigest()
