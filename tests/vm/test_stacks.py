"""What is built on a disk, and the tools that look at one: all as under virtio_blk."""

import re
from types import SimpleNamespace

import pytest

from harness.guest import Guest, GuestError, boot_files
from harness.qemu import vhost_disk
from harness.share import Share
from harness.targets import Pvfsd, make_file

pytestmark = pytest.mark.slow

DISKS = {"stock": ("vda", "vdb"), "pvfs": ("vdpvfsa", "vdpvfsb")}
ONE, TWO = (f"/dev/{disk}" for disk in DISKS["pvfs"])
LVM = "--config 'activation { udev_sync=0 udev_rules=0 monitoring=0 }'"
WRITE = "dd if=/dev/urandom of=data bs=1M count=6; cp data /mnt/file; umount /mnt"
CHECK = "cmp data /mnt/file; umount /mnt"

# Under virtio_blk alone, or different there, and why no tool depends on it.
OF_BLK_MQ = r"mq/.*|queue/(iosched/.*|scheduler|nr_requests|rq_affinity|wbt_lat_usec|io_timeout)"
OF_BLK_MQ += r"|queue/(async_depth|add_random|io_poll_delay)"
OF_THE_DRIVER = r"pvfs/.*|queue/(fua|io_poll|rotational|max_(hw_)?sectors_kb|max_segment_size)"
OF_THE_MOMENT = r"(\d+/)?(dev|uevent|stat|diskseq|power/.*)"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    (folder / "boot").mkdir()
    images = [make_file(folder / name, 160) for name in ("one", "two")]
    with Pvfsd(folder) as daemon, Share(folder, folder / "boot") as share:
        devices = share.device()
        for image in images:
            base = daemon.add_file_bdev(f"{image.name}-base", image)
            devices += vhost_disk(daemon.export(image.name, base), image.name)
        with Guest(folder, devices, 2, initramfs=boot_files() / "initramfs-stacks") as guest:
            yield SimpleNamespace(daemon=daemon, guest=guest, images=images, boot=folder / "boot")


@pytest.fixture
def guest(machine):
    machine.guest.use_driver("pvfs")
    machine.guest.sh(f"for disk in {ONE} {TWO}; do blkdiscard -f -z $disk; done")
    yield machine.guest
    assert machine.guest.kernel_trouble() == []


def holds_the_data(guest, image):
    start = bytes.fromhex(guest.sh("od -An -tx1 -N16 data"))
    return start in image.read_bytes()


def test_sysfs_and_udev_show_what_they_do_under_virtio_blk(guest):
    guest.sh(f"printf 'label: gpt\\n,16M\\n' | sfdisk -q {ONE}")
    guest.sh("/usr/lib/systemd/systemd-udevd --daemon --resolve-names=never")
    files, properties = {}, {}
    for driver, (disk, _) in DISKS.items():
        guest.use_driver(driver)
        lines = guest.sh(f"""
            udevadm settle; cd /sys/block/{disk}
            for file in $(find * -type f); do
                echo "${{file#{disk}}}=$(cat $file 2>/dev/null | head -n 1)"
            done
        """).splitlines()
        files[driver] = {line for line in lines if not is_excused(line.partition("=")[0])}
        text = guest.sh(f"udevadm info --query=property /dev/{disk} /dev/{disk}1")
        properties[driver] = {
            re.sub(r"^DEVLINKS=.*", sorted_links, line.replace(disk, "DISK"))
            for line in text.splitlines()
            if not re.match("(MAJOR|DISKSEQ|USEC_INITIALIZED)=", line)
        }
    guest.sh("udevadm control --exit")
    # Newer kernels read further ahead on what they take for a rotating disk, as virtio_blk's.
    assert files["pvfs"] - files["stock"] <= {"queue/read_ahead_kb=128"}
    assert files["stock"] - files["pvfs"] <= {"queue/read_ahead_kb=8192"}
    assert "cache_type=write back" in files["pvfs"]
    assert properties["pvfs"] == properties["stock"]


def is_excused(file):
    return re.fullmatch(f"{OF_BLK_MQ}|{OF_THE_DRIVER}|{OF_THE_MOMENT}", file)


def sorted_links(match):
    links = match[0].removeprefix("DEVLINKS=").split()
    return " ".join(sorted(link for link in links if "by-diskseq" not in link))


@pytest.mark.parametrize("driver", DISKS)
def test_pvcreate_refuses_a_partitioned_disk(machine, guest, driver):
    guest.sh(f"printf 'label: gpt\\n,16M\\n' | sfdisk -q {ONE}")
    guest.use_driver(driver)
    before = machine.images[0].read_bytes()
    with pytest.raises(GuestError, match="is partitioned"):
        guest.sh(f"lvm pvcreate -y /dev/{DISKS[driver][0]}")
    assert machine.images[0].read_bytes() == before


def test_more_partitions_than_a_disk_has_minors(guest):
    guest.sh(f"(echo label: gpt; for i in $(seq 20); do echo ,4M; done) | sfdisk -q {ONE}")
    assert guest.sh(f"echo last >{ONE}20; head -n 1 {ONE}20; head -c 4 {TWO} | od -An -tx4") == (
        "last\n 00000000"
    )


def test_lvm_striped_over_a_disk_and_a_partition(machine, guest):
    guest.sh(f"""
        modprobe dm_mod; printf 'label: gpt\\n,\\n' | sfdisk -q {TWO}
        lvm vgcreate group {ONE} {TWO}1; lvm lvcreate {LVM} -i 2 -L 64M -n volume group
    """)
    guest.mount_new("group/volume", "ext4")
    guest.sh(f"{WRITE}; lvm vgchange {LVM} -an group")
    assert any(holds_the_data(guest, image) for image in machine.images)
    guest.use_driver("stock")
    guest.sh(f"lvm vgchange {LVM} -ay group; mount -t ext4 /dev/group/volume /mnt; {CHECK}")
    guest.sh(f"lvm vgchange {LVM} -an group")


def test_luks(machine, guest):
    unlock = "DM_DISABLE_UDEV=1 cryptsetup open --key-file key {} plain"
    lock = "DM_DISABLE_UDEV=1 cryptsetup close plain"
    guest.sh(f"""
        modprobe dm_crypt; echo secret >key; mkdir -p /run/cryptsetup
        cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 {ONE} key
        {unlock.format(ONE)}
    """)
    guest.mount_new("mapper/plain", "ext4")
    guest.sh(f"{WRITE}; {lock}")
    assert not holds_the_data(guest, machine.images[0])
    guest.use_driver("stock")
    guest.sh(f"{unlock.format('/dev/vda')}; mount -t ext4 /dev/mapper/plain /mnt; {CHECK}; {lock}")


def test_md_mirror(machine, guest):
    guest.sh(f"""
        modprobe raid1; export MDADM_NO_UDEV=1
        mdadm --create /dev/md0 --run --level=1 --size=48M --bitmap=internal -n 2 {ONE} {TWO}
    """)
    guest.mount_new("md0", "ext4")
    guest.sh(f"{WRITE}; mdadm --wait /dev/md0 || true; mdadm --stop /dev/md0")
    assert all(holds_the_data(guest, image) for image in machine.images)
    guest.use_driver("stock")
    guest.sh(f"""
        export MDADM_NO_UDEV=1; mdadm --assemble --run /dev/md0 /dev/vdb
        mount -t ext4 /dev/md0 /mnt; {CHECK}; mdadm --stop /dev/md0
    """)


def test_btrfs_mirror(machine, guest):
    guest.sh(f"""
        modprobe btrfs; mkfs.btrfs -q -d raid1 -m raid1 {ONE} {TWO}
        mount -t btrfs -o device={TWO},discard {ONE} /mnt; {WRITE}
    """)
    assert all(holds_the_data(guest, image) for image in machine.images)
    guest.use_driver("stock")
    # Linux remembers the devices' names from before the change of driver.
    guest.sh("btrfs device scan --forget; btrfs check --check-data-csum /dev/vda")
    guest.sh(f"mount -t btrfs -o device=/dev/vdb /dev/vda /mnt; {CHECK}")


def test_swap(machine, guest):
    before = machine.daemon.volume("one")["requests"]
    digests = guest.sh(f"""
        mkswap {ONE} >/dev/null; swapon {ONE}
        mkdir groups; mount -t cgroup2 none groups; echo +memory >groups/cgroup.subtree_control
        mkdir groups/small; echo 8M >groups/small/memory.high; mount -t tmpfs none /mnt
        sh -c 'echo $$ >groups/small/cgroup.procs
            head -c 24000000 /dev/urandom | tee /mnt/file | md5sum'
        md5sum </mnt/file; umount /mnt; swapoff {ONE}
    """).splitlines()
    after = machine.daemon.volume("one")
    assert digests[0] == digests[1]
    assert all(after["requests"][op] > before[op] + 10 for op in ("read", "write"))


def test_kexec_under_load(machine, guest):
    for name in ("vmlinuz", "initramfs-stacks"):
        (machine.boot / name).write_bytes((boot_files() / name).read_bytes())
    guest.mount_new("vdpvfsa", "ext4")
    guest.sh(f"""
        echo kept >/mnt/file; sync; mkdir boot; mount -t virtiofs share boot
        kexec --load -c boot/vmlinuz --initrd=boot/initramfs-stacks --reuse-cmdline; umount boot
        while :; do dd if={TWO} of=/dev/null bs=64k iflag=direct; done >/dev/null 2>&1 &
        (sleep 1; kexec --exec) &
    """)
    guest.wait_for_boot()
    guest.use_driver("pvfs")
    assert guest.sh(f"mount -t ext4 {ONE} /mnt; cat /mnt/file; umount /mnt") == "kept"
