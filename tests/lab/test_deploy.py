"""From a bare host to a VM on a polled NVMe volume."""

import pytest

from harness.fio import fio
from harness.lab import SPARE
from harness.playbook import PlaybookError

FINGERPRINT = (
    "find /etc /boot /srv/pool.img /var/lib/dpkg/status -type f -printf '%p %T@\\n' | sort"
)


@pytest.fixture(scope="module")
def lab(new_lab):
    new_lab.restore("guest")
    new_lab.boot_bare_host()
    # From the playbook's reboot on, as on a host that is tuned for large guests.
    new_lab.host.sh("""
        echo 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX default_hugepagesz=1G"' \
            >/etc/default/grub.d/lab.cfg
    """)
    return new_lab


def test_the_preflight_and_check_change_nothing(lab):
    host = lab.host
    # libvirtd reports that it is ready while it still rewrites its filters, but answers only after.
    host.sh("virsh nwfilter-list")
    before = host.sh(FINGERPRINT)
    pools = [*lab.variables["pvfs_host_pools"], {"name": "wrong", "device": "0000:00:11.0"}]

    host.sh(f"mke2fs -q -t ext4 {SPARE}; mount {SPARE} /mnt")
    with pytest.raises(PlaybookError, match="is in use: it is mounted"):
        lab.play(pvfs_host_pools=pools)
    host.sh("umount /mnt")
    with pytest.raises(PlaybookError, match="holds data"):
        lab.play(pvfs_host_pools=pools)
    assert lab.play("--check") > 0
    assert host.sh(FINGERPRINT) == before


def test_it_reboots_only_with_leave(lab):
    boot = lab.host.boot_id()
    with pytest.raises(PlaybookError, match="The IOMMU is off until a reboot"):
        lab.play()
    assert lab.host.boot_id() == boot
    lab.play(pvfs_host_allow_reboot=True)
    assert lab.host.boot_id() != boot


def test_the_host_is_set_up(lab):
    host = lab.host
    assert host.sh("cd /sys/devices/system/cpu; cat isolated nohz_full").split() == ["1", "1"]
    assert host.sh("cat /proc/irq/default_smp_affinity") == "1"
    assert host.sh("stat -f -c %S /dev/hugepages") == str(1 << 30)
    assert lab.reserved_hugepages() == 512
    drives = lab.listing("drive")
    assert [drives[f"0000:00:{at}.0"]["driver"] for at in (10, 11)] == ["vfio-pci", "nvme"]
    assert lab.listing("vm")["db"]["priority"] == "high"

    status = host.sh("cat /proc/$(systemctl show -P MainPID pvfsd)/status")
    for line in ("CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in status
    assert "Uid:\t0\t" not in status
    assert "pvfsd.service" in host.sh("systemctl show -P After libvirtd")
    assert "pvfs_pool_list" in host.sh("rpc.py rpc_get_methods")
    assert "pvfs-prometheus" in host.sh("cat /etc/grafana/provisioning/datasources/pvfs.yml")


def test_a_second_run_changes_nothing(lab):
    lab.wait_for_guest()
    assert lab.play(pvfs_host_allow_reboot=True) == 0


def test_a_kvm_guest_boots_from_a_volume_and_verifies_another(lab):
    guest = lab.guest
    assert guest.sh("systemd-detect-virt") in ("kvm", "qemu")
    assert guest.sh("findmnt -no SOURCE /").startswith("/dev/vdpvfs")
    assert guest.sh("cat /sys/module/pvfs/parameters/strict") == "Y"
    guest.sh("echo 0 >/sys/module/pvfs/parameters/strict")

    data = f"/dev/disk/by-id/virtio-{lab.listing('volume')['data']['serial']}"
    guest.sh(f"mke2fs -q -t ext4 -b 4096 -L data -E lazy_itable_init=0 {data}; mount {data} /mnt")
    for folder, engine in (("/mnt", "psync"), ("/root", "libaio --iodepth=16")):
        job = f"--filename={folder}/file --size=8M --direct=1 --ioengine={engine}"
        assert fio(guest, f"{job} --rw=randwrite --verify=crc32c").requests == 4096


def test_the_drive_is_polled_and_flushed(lab):
    traced = lab.nvme_events
    job = "--filename=/mnt/file --size=8M --direct=1 --rw=randwrite"
    quiet = traced(lambda: fio(lab.guest, job))
    assert quiet["rw_cb"] >= 2048
    assert quiet["irq_msix"] == 0
    # The admin queue has no way to turn its pin off, and pvfsd reads the health log there.
    assert quiet["irq_pin"] <= 2
    assert "vfio" not in lab.host.sh("cat /proc/interrupts")

    assert traced(lambda: fio(lab.guest, f"{job} --io_size=400k --fsync=1"))["flush_ns"] >= 99
    assert traced(lambda: lab.host.sh(f"dd if={SPARE} of=/dev/null iflag=direct count=9"))[
        "irq_msix"
    ]


def test_it_shuts_down_for_the_later_stages(lab):
    lab.guest.sh("echo kept >/root/proof; umount /mnt")
    assert lab.guest.kernel_trouble() == []
    # It takes a quarter of a boot, and only one stage needs it.
    lab.host.sh("systemctl disable prometheus")
    lab.save("deploy")
