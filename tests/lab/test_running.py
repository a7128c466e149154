"""What operators do to a host whose VM keeps running."""

import json

import pytest

from harness.fio import VerifiedLoad
from harness.guest import GuestError
from harness.playbook import PlaybookError
from harness.process import BUILD, run, wait_until

MAIN_PID = "systemctl show -P MainPID pvfsd"


def next_release(folder):
    """The same files, under a higher version."""
    (package,) = (BUILD / "deb").glob("pvfs_*.deb")
    run("dpkg-deb", "--raw-extract", package, folder / "next")
    run("sed", "-i", "s/^Version: .*/&+next/", folder / "next/DEBIAN/control")
    run("dpkg-deb", "--root-owner-group", "--build", folder / "next", folder / "next.deb")
    return str(folder / "next.deb")


def test_all_comes_back_after_a_reboot(lab):
    assert lab.guest.sh("cat /root/proof") == "kept"
    assert lab.host.sh("systemctl is-system-running") == "running"
    findings = json.loads(lab.host.sh("pvfsctl doctor --json"))
    assert [found for found in findings if found["level"] != "ok"] == []
    assert [found["check"] for found in findings].count("DMA") == 2


def test_a_qemu_opens_only_its_own_volumes(lab):
    host = lab.host
    identity = host.sh("ps -o user:20=,label= -p $(cat /run/libvirt/qemu/db.pid)")
    assert identity.split() == [
        "libvirt-qemu",
        f"libvirt-{host.sh('virsh domuuid db')}",
        "(enforce)",
    ]

    def connect(name, path):
        command = f"chardev-add socket,id={name},path=/run/pvfs/{path}"
        return host.sh(f"virsh qemu-monitor-command db --hmp '{command}'")

    host.sh("""
        echo "<domain type='kvm'><name>other</name><memory unit='MiB'>32</memory>
            <memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>
            <os><type>hvm</type></os></domain>" | virsh define /dev/stdin
        pvfsctl attach other secret
    """)
    assert "Permission denied" in connect("rpc", "rpc.sock")
    assert "Permission denied" in connect("nobodys", "vhost/extra.sock")
    connect("others", "vhost/secret.sock")
    refusal = "volume secret of VM other: refused a client: its AppArmor profile is 'libvirt-"
    wait_until(lambda: refusal in host.sh("journalctl -b -u pvfsd"), "the refusal", 60)
    assert not lab.listing("volume")["secret"]["connected"]

    host.sh("virsh start other --paused")
    assert lab.listing("volume")["secret"]["connected"]
    with pytest.raises(GuestError, match="is a disk of domain 'other'"):
        host.sh("pvfsctl attach db secret")
    host.sh("virsh destroy other; pvfsctl detach other secret")
    assert "client_uid" not in lab.listing("volume")["secret"]


def test_libvirt_starts_a_shares_server(lab):
    host = lab.host
    lab.guest.sh("mkdir -p /src; mount -t virtiofs src /src; echo from the guest >/src/file")
    assert host.sh("cat /srv/src/file") == "from the guest"
    status = host.sh("cat /proc/$(pgrep -n pvfs-share)/status")
    for line in ("CapBnd:\t0000000000000000", "Seccomp:\t2", "Cpus_allowed_list:\t1\n"):
        assert line in status


def test_restarts_and_an_upgrade_under_load(lab):
    host, guest = lab.host, lab.guest
    data = guest.sh("basename $(findfs LABEL=data)")
    load, servers = VerifiedLoad(guest, data), host.sh("pgrep pvfs-share")
    for restart in ("systemctl restart pvfsd", "systemctl kill --signal=KILL pvfsd", None):
        before = host.sh(MAIN_PID)
        if restart:
            host.sh(restart)
        else:
            lab.variables["pvfs_host_package"] = next_release(lab.folder)
            lab.variables["pvfs_host_volumes"][1]["size"] = "160M"
            # As the playbook of release 0.1 defined it.
            host.sh("virsh dumpxml --inactive db | grep -v '<allocation' | virsh define /dev/stdin")
            lab.play("--tags=hosts")
        wait_until(lambda old=before: host.sh(MAIN_PID) not in (old, "0"), "a new pvfsd", 120)
        load.wait_for_requests()
    load.stop()

    assert host.sh("dpkg-query -W pvfs").endswith("+next")
    assert "<allocation mode='immediate'/>" in host.sh("virsh dumpxml --inactive db")
    assert lab.listing("volume")["data"]["dma"] == "direct"
    assert guest.sh(f"blockdev --getsize64 /dev/{data}") == str(160 << 20)
    assert host.sh("pgrep pvfs-share") == servers
    assert guest.sh("cat /src/file; umount /src") == "from the guest"
    assert guest.kernel_trouble() == []


def test_attaching_and_detaching_live(lab):
    host, guest = lab.host, lab.guest
    link = host.sh("pvfsctl attach db extra").splitlines()[-1]
    guest.sh(f"until [ -e {link} ]; do sleep 1; done; echo new | dd of={link} conv=fsync")
    assert guest.sh(f"realpath {link}").startswith("/dev/vdpvfs")
    assert "extra.sock" in host.sh("virsh dumpxml --inactive db")

    host.sh("pvfsctl detach db extra")
    assert "extra.sock" not in host.sh("virsh dumpxml db; virsh dumpxml --inactive db")
    guest.sh(f"udevadm settle; [ ! -e {link} ]")
    assert (
        host.sh("pvfsctl volume export extra extra.img --format raw >out 2>&1; head -1 extra.img")
        == "new"
    )


def test_a_filesystem_of_ones_own_needs_only_the_binarys_path(lab):
    host, guest = lab.host, lab.guest
    host.sh("""
        mkdir /srv/own; echo mine >/srv/own/file
        echo "<filesystem type='mount'><driver type='virtiofs'/>
            <binary path='/usr/sbin/pvfs-share'/>
            <source dir='/srv/own'/><target dir='own'/></filesystem>" >own.xml
        virsh attach-device db own.xml
    """)
    mount = (
        "until grep -qs own /sys/fs/virtiofs/*/tag; do sleep 1; done; mount -t virtiofs own /mnt"
    )
    assert guest.sh(f"{mount}; cat /mnt/file; umount /mnt") == "mine"
    host.sh("virsh detach-device db own.xml; pvfsctl detach db src")
    host.sh("while pgrep pvfs-share; do sleep 1; done; pvfsctl attach db src")
    assert (
        guest.sh(f"{mount.replace('own', 'src')}; cat /mnt/file; umount /mnt") == "from the guest"
    )


def test_it_neither_shrinks_a_volume_nor_leaves_under_a_guest(lab):
    smaller = [lab.variables["pvfs_host_volumes"][1] | {"size": "64M"}]
    with pytest.raises(PlaybookError, match="volumes never shrink"):
        lab.play(pvfs_host_volumes=smaller, pvfs_host_vms=[], pvfs_host_shares=[])
    with pytest.raises(PlaybookError, match=r"shut these down first.*VM 'db'"):
        lab.play(book="remove.yml")
    assert lab.guest.kernel_trouble() == []
