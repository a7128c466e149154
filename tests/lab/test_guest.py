"""The guest role, on the image that the lab's VM will boot from."""


def test_the_role_installs_the_driver(new_lab):
    lab = new_lab
    with lab.guest_image() as guest:
        assert lab.play_on_guest(guest, "--check") > 0
        guest.sh("[ ! -e /var/cache/pvfs ]")
        lab.play_on_guest(guest)
        assert "installed" in guest.sh("dkms status pvfs-guest")
        assert guest.sh("findmnt -no SOURCE /") == "/dev/vda1"
        assert lab.play_on_guest(guest) == 0

        guest.sh("modprobe pvfs; udevadm control --reload; udevadm trigger --settle /dev/vda")
        described = guest.sh("lsblk -dno ROTA,MODEL /dev/vda").split()
        assert described == ["0", "pvfs_volume"], guest.sh("journalctl -n 40")
        lab.play_on_guest(guest, pvfs_guest_strict=True)
        assert guest.sh("cat /sys/module/pvfs/parameters/strict") == "Y"
    lab.save("guest")
