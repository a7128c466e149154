"""pvfsd inside a guest, which plays a host with hardware that this machine lacks."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.guest import Guest, initramfs_with
from harness.process import BUILD
from harness.targets import RpcError, qemu_text

# Our programs name the loader of the machine that built them.
LOADER = "/lib64/ld-linux-x86-64.so.2"
NVME_ADDRESS = "0000:00:10.0"


def boot_lab(boot: Callable[..., Guest], folder: Path, drive: Path) -> tuple[Guest, str]:
    """
    A host with an IOMMU, hugepages, an NVMe drive on vfio-pci, a CPU that can run KVM, and this
    machine's programs under /platform. Returns it, and the address here of its port 9440.
    """
    devices = ["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48"]
    devices += ["-drive", f"if=none,id=drive,format=raw,file={qemu_text(drive)}"]
    devices += ["-device", "nvme,drive=drive,serial=drive,addr=10,mdts=5"]
    devices += ["-nic", "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:0-:9440"]
    devices += ["-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on"]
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
        modprobe -a vfio_iommu_type1 vfio_pci virtio_net 9p 9pnet_virtio
        echo vfio-pci >/sys/bus/pci/devices/{NVME_ADDRESS}/driver_override
        echo {NVME_ADDRESS} >/sys/bus/pci/drivers_probe
        ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0

        mkdir /platform; cd /platform; mkdir usr dev proc run; ln -s usr/lib usr/lib64 .
        mount -t 9p -o trans=virtio,cache=loose,msize=512000 usr usr
        for folder in dev proc run; do mount --bind /$folder $folder; done
    """)
    forwards = host.qmp("human-monitor-command", **{"command-line": "info usernet"})
    return host, "127.0.0.1:" + re.findall(r"127\.0\.0\.1 +(\d+)", forwards)[0]


class InnerPvfsd:
    """The guest's image must have /pvfsd."""

    def __init__(self, host: Guest, flags: str = "") -> None:
        self.host = host
        self.pid = host.sh(f"""
            : >log; {LOADER} /pvfsd {flags} >>log 2>&1 & pid=$!
            until grep -q 'is ready' log; do kill -0 $pid || {{ cat log; exit 1; }}; sleep 0.2; done
            echo $pid
        """)

    @property
    def log(self) -> str:
        return self.host.sh("cat log")

    def kill(self) -> None:
        self.host.sh(
            f"kill -9 {self.pid}; while ls /proc/{self.pid}/task/*/fd/0; do sleep 0.1; done", 60
        )

    def call(self, method: str, /, **params: Any) -> Any:
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        script = f"""
            printf %s {shlex.quote(request)} >request
            socat -t 0 UNIX:/run/pvfs/rpc.sock,shut-none SYSTEM:'cat request; head -n 1 >answer'
            cat answer
        """
        answer = json.loads(self.host.sh(script))
        if "error" in answer:
            raise RpcError(answer["error"]["message"])
        return answer["result"]
