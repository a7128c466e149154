"""Leaving, and coming back."""

DRIVE = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_fast"


def test_removal_gives_the_drive_back_with_its_data(idle_lab):
    lab, host = idle_lab, idle_lab.host
    serials = host.sh("pvfsctl volume list | grep -o 'pvfs-[0-9a-f]*' | sort")

    lab.play(book="remove.yml")
    assert host.sh(f"udevadm settle; head -c 8 {DRIVE}") == "pvfspool"
    assert host.sh("virsh list --all --autostart --name") == ""
    assert lab.reserved_hugepages() == 0
    host.sh("! grep pvfs-hugepages /proc/mounts")
    host.sh("! grep isolcpus /boot/grub/grub.cfg && ! pgrep reactor && [ ! -e /usr/sbin/pvfsd ]")

    # As on a host that was installed anew: the pools alone must do.
    host.sh("rm -r /var/lib/pvfs")
    lab.play("--tags=hosts")
    assert host.sh("pvfsctl volume list | grep -o 'pvfs-[0-9a-f]*' | sort") == serials
    host.sh("virsh start db")
    lab.wait_for_guest()
    assert lab.guest.sh("cat /root/proof") == "kept"
