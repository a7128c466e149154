"""VM exits and drive health, in an emulated host that has real KVM and an NVMe controller."""

import re
import struct

from harness.inner import InnerPvfsd
from harness.process import wait_until
from harness.prometheus import Page, Prometheus

# A boot sector that reads itself from the disk for ever, by the firmware's int 13h.
CODE = (
    b"\xb8\x01\x02"
    + b"\xbb\x00\x80"
    + b"\xb9\x01\x00"
    + b"\xba\x80\x00"
    + b"\xcd\x13"
    + b"\xeb\xf0"
)
SECTOR = CODE.ljust(510, b"\0") + struct.pack("<H", 0xAA55)


def start_guest(host, volume, accelerator):
    return host.sh(f"""
        chroot /platform qemu-system-x86_64 -accel {accelerator} -nodefaults -display none -m 32 \
            -object memory-backend-memfd,id=ram,size=32M,share=on -machine memory-backend=ram \
            -chardev socket,id=disk,path=/run/pvfs/vhost/{volume}.sock \
            -device vhost-user-blk-pci,chardev=disk >{volume}.log 2>&1 &
        echo $!
    """)


def test_exits_drive_health_and_every_panel(folder, host, plug):
    address = f"127.0.0.1:{host.ports[9440]}"
    plug()
    daemon = InnerPvfsd(host, "--metrics 0.0.0.0:9440 --exit-reasons --idle-sleep 5ms")
    daemon.attach()
    daemon.call("pvfs_pool_create", name="pool", base_bdev="Nn1")
    daemon.call("construct_pvfs_bdev", name="spare", vm="off", pool="pool", size_mib=1)
    for vm in ("kvm", "tcg"):
        octal = "".join(f"\\{byte:03o}" for byte in SECTOR)
        host.sh(f"printf '{octal}' >{vm}.img; truncate -s 1M {vm}.img")
        daemon.call("bdev_aio_create", name=f"{vm}-base", filename=f"/run/{vm}.img", block_size=512)
        daemon.call("construct_pvfs_bdev", name=vm, vm=vm, base_bdev=f"{vm}-base")

    def whys():
        return {
            s.labels["vm"]: s.labels["reason"] for s in Page(address).find("vm_exits_unavailable")
        }

    emulated = start_guest(host, "tcg", "tcg -S")
    wait_until(lambda: whys()["tcg"] == "no_kvm_in_debugfs", "the first guest", 120)
    assert Page(address).value("exit_reasons_unavailable", reason="no_tracepoint") == 1

    host.sh("mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing")
    host.sh("modprobe kvm_amd")
    assert Page(address).find("exit_reasons_unavailable") == []
    pid = start_guest(host, "kvm", "kvm")
    wait_until(
        lambda: Page(address).value("requests_total", vm="kvm", op="read") > 50, "reads", 180
    )
    assert whys() == {"off": "not_connected", "tcg": "not_a_kvm_guest"}

    with Prometheus(folder, address) as prometheus:
        wait_until(
            lambda: not prometheus.empty_panels("kvm", with_shares=False), "data in every panel", 60
        )

    host.sh(f"kill -STOP {pid}; sleep 1")
    page = Page(address)
    exits = int(host.sh(f"cat /sys/kernel/debug/kvm/{pid}-*/exits"))
    assert page.value("vm_exits_total") == exits > page.value("requests_total", vm="kvm", op="read")
    assert page.value("vm_exit_kinds_total", kind="io") == int(
        host.sh(f"cat /sys/kernel/debug/kvm/{pid}-*/io_exits")
    )
    reasons = {s.labels["reason"]: s.value for s in page.find("vm_exit_reasons_total", vm="kvm")}
    assert sum(reasons.values()) == exits
    assert {"io", "npf"} <= reasons.keys()
    assert not [name for name in reasons if re.match(r"0x", name)]

    assert page.value("drive_info", device="N", serial="drive") == 1
    assert page.value("drive_temperature_celsius") == 50
    host.sh(f"kill -9 {pid} {emulated}; kill {daemon.pid}")
    host.sh("while [ -e /sys/kernel/tracing/instances/pvfs ]; do sleep 0.2; done", 60)
