"""A real QEMU and Linux guest that give pages back between verified writes."""

import hashlib
import socket

import pytest

from harness.guest import Agent
from harness.inner import GUEST_PORT
from harness.process import wait_until
from harness.targets import MIB

RAM_MIB, DATA_MIB = 384, 8


@pytest.fixture
def guest(host, daemon):
    """Under KVM, with a display adapter, a balloon, and volume `disk` under our driver."""
    daemon.add_volume("disk", DATA_MIB, thin=False)
    pid = host.sh(f"""
        modprobe kvm_amd
        chroot /platform qemu-system-x86_64 -accel kvm -cpu host -nodefaults -display none \
            -m {RAM_MIB} -machine memory-backend=ram -device VGA -device virtio-balloon \
            -object memory-backend-memfd,id=ram,size={RAM_MIB}M,share=on,prealloc=on \
            -chardev socket,id=disk,path=/run/pvfs/vhost/disk.sock \
            -device vhost-user-blk-pci,chardev=disk -kernel /boot/vmlinuz -initrd /boot/initramfs \
            -append 'console=ttyS0 quiet mitigations=off' -serial file:/run/console \
            -monitor unix:/run/monitor,server=on,wait=off -device virtio-serial \
            -chardev socket,id=agent,host=0.0.0.0,port={GUEST_PORT},server=on,wait=on \
            -device virtserialport,chardev=agent >qemu.log 2>&1 &
        until grep -q waiting qemu.log; do kill -0 $!; sleep 0.2; done
        echo $!
    """)
    connection = socket.create_connection(("127.0.0.1", host.ports[GUEST_PORT]))
    agent = Agent(connection, lambda: host.sh("cat qemu.log console"))
    try:
        agent.wait_for_boot(300)
        agent.sh("modprobe -a pvfs virtio_balloon")
        yield agent
    finally:
        agent.close()
        host.sh(f"kill -9 {pid}")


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
        balloon(RAM_MIB - 64)
        daemon.wait_for("disk", dma="copy", dma_reason="unallocated")
        wait_until(lambda: daemon.pinned_kib == pinned - RAM_MIB * 1024, "the RAM to be unpinned")
        verify()
        balloon(RAM_MIB)
        verify()
    assert daemon.volume("disk")["errors"] == 0
