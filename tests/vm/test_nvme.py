"""pvfsd on SPDK's own NVMe driver, in an emulated host with an IOMMU and hugepages."""

import json
import shlex

from harness.guest import initramfs_with
from harness.process import BUILD
from harness.strace import Strace
from harness.targets import MIB, make_file, qemu_text

ADDRESS = "0000:00:10.0"
LOADER = "/lib64/ld-linux-x86-64.so.2"


def call(host, method, **params):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    script = f"""
        printf %s {shlex.quote(request)} >request
        socat -t 0 UNIX:/run/pvfs/rpc.sock,shut-none SYSTEM:'cat request; head -n 1 >answer'
        cat answer
    """
    return json.loads(host.sh(script))


def test_flushes_and_large_requests_reach_the_drive(folder, boot):
    drive = make_file(folder / "drive", 16)
    devices = ["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48"]
    devices += ["-drive", f"if=none,id=drive,format=raw,file={qemu_text(drive)}"]
    devices += ["-device", "nvme,drive=drive,serial=drive,addr=10,mdts=5"]
    host = boot(
        devices,
        driver=None,
        machine="q35,kernel-irqchip=split",
        memory_mib=2048,
        kernel_arguments="intel_iommu=on hugepages=400",
        initramfs=initramfs_with(folder, BUILD / "bin/pvfsd", BUILD / "tests/ringcheck"),
        emulate=True,
    )
    host.sh(f"""
        mkdir /dev/hugepages; mount -t hugetlbfs none /dev/hugepages
        modprobe -a vfio_iommu_type1 vfio_pci
        echo vfio-pci >/sys/bus/pci/devices/{ADDRESS}/driver_override
        echo {ADDRESS} >/sys/bus/pci/drivers_probe
        {LOADER} /pvfsd >log 2>&1 & pid=$!
        until grep -q 'is ready' log; do kill -0 $pid || {{ cat log; exit 1; }}; sleep 0.2; done
    """)
    assert "plain memory" not in host.sh("cat log")

    def attach_and_create():
        attached = call(
            host, "bdev_nvme_attach_controller", name="N", trtype="pcie", traddr=ADDRESS
        )
        assert attached.get("result") == ["Nn1"], host.sh("cat log")
        return call(host, "construct_pvfs_bdev", name="disk", vm="vm", base_bdev="Nn1")

    assert attach_and_create()["result"] == "disk"
    with Strace(host, "trace=fdatasync") as trace:
        host.sh(f"{LOADER} /ringcheck /run/pvfs/vhost/disk.sock || {{ cat log; exit 1; }}")
    assert len(trace.calls()) == 5
    assert drive.read_bytes()[: 5 * MIB] == b"".join(bytes([n]) * MIB for n in range(1, 6))

    assert call(host, "bdev_pvfs_delete", name="disk")["result"]
    call(host, "bdev_nvme_detach_controller", name="N")
    while "error" in call(host, "bdev_nvme_set_options", enable_flush=False):
        host.sh("sleep 0.2")
    assert "would drop flushes" in attach_and_create()["error"]["message"]
