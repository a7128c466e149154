"""A VM with a display adapter is destroyed and started again, and another starts beside it."""

import concurrent.futures
import secrets
import shlex
from xml.etree import ElementTree

import pytest

from harness.fio import fio
from harness.guest import GuestError
from harness.process import run, wait_until

JOB = "--filename=/root/verified --size=4M --direct=1 --rw=randwrite --verify=crc32c"


def define(host, top):
    host.sh(f"echo {shlex.quote(ElementTree.tostring(top).decode())} | virsh define /dev/stdin")


def pinned_mib(host):
    return (
        int(host.sh("grep VmLck /proc/$(systemctl show -P MainPID pvfsd)/status").split()[1]) >> 10
    )


def define_both(host):
    """`web` is the playbook's `db` again, on a clone of its root and with nothing else."""
    top = ElementTree.fromstring(host.sh("virsh dumpxml --inactive db"))
    devices = top.find("devices")
    devices.append(ElementTree.fromstring("<video><model type='vga'/></video>"))
    define(host, top)

    top.find("name").text = "web"
    top.remove(top.find("uuid"))
    devices.find("interface").remove(devices.find("interface/mac"))
    for device in devices.findall("disk") + devices.findall("filesystem"):
        devices.remove(device)
    define(host, top)
    host.sh("""
        pvfsctl snapshot create root base; pvfsctl snapshot clone base web-root --vm web
        pvfsctl attach web web-root
    """)


@pytest.fixture(scope="module")
def lab(idle_lab):
    return idle_lab


def test_each_has_its_own_data_by_direct_dma_and_with_no_interrupt(lab):
    host = lab.host
    daemon = host.sh("systemctl show -P MainPID pvfsd")
    wait_until(lambda: not lab.listing("volume")["root"]["connected"], "the client to go", 120)
    idle = pinned_mib(host)
    define_both(host)

    host.sh("virsh start db")
    lab.wait_for_guest()
    assert "0x030000" in lab.guest.sh("cat /sys/bus/pci/devices/*/class")
    lab.guest.sh("echo before >/root/survivor; sync")
    lab.guest.disconnect()
    host.sh("virsh destroy db")
    wait_until(lambda: pinned_mib(host) == idle, "the RAM to be unpinned", 120)

    host.sh("virsh start db")
    lab.wait_for_guest()
    assert lab.guest.sh("cat /root/survivor") == "before"
    host.sh("virsh start web")
    guests = {"root": lab.guest, "web-root": lab.remote_for("web")}
    guests["web-root"].wait_for_boot()
    # Once each, though db has two volumes on the drive.
    assert pinned_mib(host) == idle + 2 * 512

    def verify_in_both():
        with concurrent.futures.ThreadPoolExecutor() as threads:
            results = threads.map(lambda guest: fio(guest, JOB).requests, guests.values())
            assert list(results) == [2048, 2048]

    before = lab.listing("volume")
    events = lab.nvme_events(verify_in_both)
    after = lab.listing("volume")
    assert events["rw_cb"] >= 4096
    assert events["irq_msix"] == 0
    for name, guest in guests.items():
        assert guest.sh("findmnt -no SOURCE /").startswith("/dev/vdpvfs")
        assert after[name]["dma"] == "direct"
        for count in ("copied_requests", "interrupts", "errors"):
            assert after[name][count] == before[name][count]
        assert guest.kernel_trouble() == []

        mark = secrets.token_hex()
        guest.sh(f"echo {mark} >/root/mark; sync")
        assert run("grep", "-caF", mark, lab.folder / "fast", timeout=600) == "1\n"
    assert host.sh("systemctl show -P MainPID pvfsd") == daemon


def test_the_disk_of_a_domain_that_is_shut_off(lab):
    host = lab.host
    host.sh("virsh destroy web")
    assert lab.listing("volume")["web-root"]["domains"] == ["web"]
    with pytest.raises(GuestError, match="is a disk of domain 'web'"):
        host.sh("pvfsctl volume delete web-root")
    host.sh("until pvfsctl volume delete --force web-root; do sleep 1; done")
    with pytest.raises(GuestError, match="pvfsctl detach web web-root"):
        host.sh("pvfsctl doctor")
    host.sh("pvfsctl detach web web-root")
    assert "vhostuser" not in host.sh("virsh dumpxml web")
    host.sh("virsh undefine web; pvfsctl snapshot delete base")
