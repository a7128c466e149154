"""A real QEMU and Linux guest that give pages back between verified writes."""

import hashlib

import pytest

from harness.inner import GUEST_RAM_MIB, kvm_guest
from harness.process import wait_until
from harness.targets import MIB

DATA_MIB = 8


@pytest.fixture
def guest(host, daemon):
    """Under KVM, with a display adapter, a balloon, and volume `disk` under our driver."""
    daemon.add_volume("disk", DATA_MIB, thin=False)
    with kvm_guest(host, "disk", "-device VGA -device virtio-balloon") as agent:
        agent.sh("modprobe -a pvfs virtio_balloon")
        yield agent


def test_a_balloon_between_verified_writes(host, daemon, drive, guest):
    def balloon(mib):
        def monitor(command):
            return host.sh(f"echo {command} | socat -t 1 - UNIX:monitor")

        monitor(f"balloon {mib}")
        wait_until(lambda: f"actual={mib}" in monitor("info balloon"), "the balloon", 200)

    def verify():
        """From new pages, which after a balloon are the ones that it has just had."""
        sums = guest.sh(f"""
            head -c {DATA_MIB * MIB} /dev/urandom >data
            dd if=data of=/dev/vdpvfsa bs={DATA_MIB}M oflag=direct 2>/dev/null
            md5sum <data; dd if=/dev/vdpvfsa bs={DATA_MIB}M iflag=direct 2>/dev/null | md5sum
            od -An -tx1 -N16 data; rm data
        """).splitlines()
        content = drive.file.read_bytes()
        start = content.index(bytes.fromhex(sums[2]))
        on_drive = hashlib.md5(content[start : start + DATA_MIB * MIB]).hexdigest()
        assert sums[:2] == [f"{on_drive}  -"] * 2

    daemon.wait_for("disk", dma="direct")
    pinned, copied = daemon.pinned_kib, daemon.volume("disk")["copied_requests"]
    verify()
    assert daemon.volume("disk")["copied_requests"] == copied

    for _ in range(2):
        balloon(GUEST_RAM_MIB - 64)
        daemon.wait_for("disk", dma="copy", dma_reason="unallocated")
        wait_until(
            lambda: daemon.pinned_kib == pinned - GUEST_RAM_MIB * 1024, "the RAM to be unpinned"
        )
        verify()
        balloon(GUEST_RAM_MIB)
        verify()
    assert daemon.volume("disk")["errors"] == 0
