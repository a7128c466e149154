"""A whole Debian 12 guest, whose root disk is a volume."""

import os
from pathlib import Path

import pytest

from harness.lab import System, prebuild
from harness.playbook import PlaybookError, playbook
from harness.process import BUILD, TOP, run
from harness.qemu import vhost_disk
from harness.targets import Pvfsd

OURS, STOCK = "/dev/vdpvfsa1", "/dev/vda1"
ROOT = "findmnt -no SOURCE /"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -y --no-install-recommends"
UPGRADE = f"{APT} install linux-image-cloud-amd64 linux-headers-cloud-amd64"
BREAK_THE_SOURCE = """
    kernel=$(basename "$(realpath /vmlinuz)" | cut -d- -f2-)
    dkms remove "pvfs-guest/$(ls /var/lib/dkms/pvfs-guest | head -n 1)" -k "$kernel"
    dkms add /usr/src/pvfs-guest-* || true
    sed -i '1i #include <linux/gone.h>' /usr/src/pvfs-guest-*/module.c
    dpkg-reconfigure "linux-image-$kernel"
"""
DRACUT = 'dracut "/boot/initrd.img-$(uname -r)" --force --hostonly --no-compress'
# Debian has no kernel with virtio_blk built in. So it is loaded first, and without modprobe.conf.
LOAD_STOCK = '#!/bin/sh\\n[ "$1" = prereqs ] || modprobe -C /dev/null -a virtio_pci virtio_blk\\n'


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    image = folder / "root.img"
    run("cp", "--sparse=always", Path(os.environ["PVFS_LAB_IMAGES"], "debian12.img"), image)
    with Pvfsd(folder, flags=["--idle-sleep", "1ms"]) as daemon:
        disk = vhost_disk(daemon.export("root", daemon.add_file_bdev("base", image)))
        with System(folder, "guest", disk, 1536, has_volumes=True) as system:
            prebuild(system.remote, "debian12.img", TOP, f"{UPGRADE}; {BREAK_THE_SOURCE}")
            yield system.remote


def stock_had_it_first(guest):
    log = guest.sh("dmesg")
    return "[vda]" in log and log.index("[vda]") < log.index("vdpvfsa is volume")


def test_the_role_moves_the_root_to_our_driver(guest):
    def play():
        variables = guest.ansible_variables | {"pvfs_guest_allow_reboot": True}
        inventory = {"pvfs_guests": {"hosts": {"guest": variables}}}
        return playbook(guest.folder, TOP / "ansible/deploy.yml", inventory)

    assert guest.sh(f"uname -r | cut -d. -f1,2; {ROOT}").split() == ["6.1", STOCK]
    guest.sh("echo '/dev/vda1 /mnt ext4 noauto' >>/etc/fstab")
    with pytest.raises(PlaybookError, match="its driver changes those names"):
        play()
    guest.sh("sed -i '$d' /etc/fstab")
    assert play() > 0
    guest.wait_for_boot()
    assert guest.sh(ROOT) == OURS
    assert not stock_had_it_first(guest)
    assert play() == 0
    guest.sh("head -c 8M /dev/urandom >/root/data; md5sum /root/data >/root/sum")


def test_a_kernel_upgrade(guest):
    old = guest.sh("uname -r")
    guest.sh(UPGRADE, 1500)
    assert guest.kernel_trouble() == []
    guest.reboot()
    assert guest.sh("uname -r") != old
    assert guest.sh(ROOT) == OURS
    guest.sh(f"md5sum -c /root/sum; {APT} purge linux-image-{old} linux-headers-{old}")


def test_the_initramfs_takes_the_root_from_a_virtio_blk_that_came_first(guest):
    script = "/etc/initramfs-tools/scripts/init-top/0stock"
    guest.sh(f"printf '{LOAD_STOCK}' >{script}; chmod +x {script}; update-initramfs -u")
    guest.reboot()
    assert guest.sh(f"rm {script}; {ROOT}") == OURS
    assert stock_had_it_first(guest)


def test_a_kernel_that_it_does_not_build_for_installs_and_boots(guest):
    guest.sh(BREAK_THE_SOURCE, 1500)
    guest.reboot()
    assert guest.sh(ROOT) == STOCK
    assert "does not build for this kernel" in guest.sh("dmesg")


def test_the_rpm_and_dracut(guest):
    (package,) = (BUILD / "rpm").glob("*.rpm")
    guest.put(package, "/root/driver.rpm")
    guest.sh(
        f"""
        {APT} install dkms dracut-core rpm; {APT} purge pvfs-guest-dkms
        rpm --install --nodeps --force-debian /root/driver.rpm
        {DRACUT}
        """,
        1500,
    )
    guest.reboot()
    assert "dracut" in guest.sh("journalctl -b")
    assert guest.sh(ROOT) == OURS
    assert not stock_had_it_first(guest)


def test_dracut_takes_the_root_from_a_virtio_blk_that_came_first(guest):
    guest.sh(f"""
        printf '{LOAD_STOCK}' >/root/stock.sh
        {DRACUT} --include /root/stock.sh /usr/lib/dracut/hooks/pre-udev/00-stock.sh
    """)
    guest.reboot()
    assert guest.sh(ROOT) == OURS
    assert stock_had_it_first(guest)
    guest.sh("md5sum -c /root/sum")
    assert guest.kernel_trouble() == []
