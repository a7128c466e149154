"""The guest role, on the image that the lab's VM will boot from."""

from harness.lab import System, drive, overlay
from harness.playbook import playbook
from harness.process import TOP


def test_the_role_installs_the_driver(lab):
    devices = drive("root", overlay("guest.img", lab.folder / "guest.qcow2"))
    # To the guest, this is a volume.
    devices += ["-device", "virtio-blk-pci,drive=root,serial=pvfs-image"]
    with System(lab.folder, "image", devices, 1024) as system:
        guest = system.remote

        def play(*flags, **variables):
            inventory = {"pvfs_guests": {"hosts": {"image": guest.ansible_variables | variables}}}
            return playbook(lab.folder, TOP / "ansible/deploy.yml", inventory, *flags)

        assert play("--check") > 0
        guest.sh("[ ! -e /var/cache/pvfs ]")
        play()
        assert "installed" in guest.sh("dkms status pvfs-guest")
        assert guest.sh("findmnt -no SOURCE /") == "/dev/vda1"
        assert play() == 0

        guest.sh("modprobe pvfs; udevadm trigger --settle /dev/vda")
        assert guest.sh("lsblk -dno VENDOR,ROTA,MODEL /dev/vda").split()[-2:] == [
            "0",
            "pvfs_volume",
        ]
        play(pvfs_guest_strict=True)
        assert guest.sh("cat /sys/module/pvfs/parameters/strict") == "Y"

        guest.put(TOP / "tests/lab/init", "/root/init")
        guest.sh("mv /root/init /usr/sbin/init; systemd-run --on-active=1 systemctl poweroff")
        assert system.child.wait(300) == 0
