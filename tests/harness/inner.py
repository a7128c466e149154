"""pvfsd inside a guest, which plays a host with hardware that this machine lacks."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.guest import Agent, Guest, boot_files, initramfs_with
from harness.process import BUILD, CPUS, TOP, Word, run, wait_until
from harness.targets import RpcError, make_file, qemu_text

# Our programs name the loader of the machine that built them.
LOADER = "/lib64/ld-linux-x86-64.so.2"
NVME_ADDRESS = "0000:81:00.0"
# By the number of a drive's bay.
NVME_ADDRESSES = (NVME_ADDRESS, "0000:82:00.0")
METRICS_PORT, RPC_PORT, VMS_PORT, GUEST_PORT = PORTS = range(9440, 9444)
GUEST_RAM_MIB = 384

_DEVICES = "/machine/peripheral"
_NUMBERS = itertools.count()


def _shared(tag: str, path: Path) -> list[Word]:
    options = f"path={qemu_text(path)},mount_tag={tag},security_model=none,readonly=on"
    return ["-virtfs", f"local,{options},multidevs=remap"]


class InnerHost(Guest):
    """
    It has an IOMMU, hugepages, a CPU that can run KVM, and two NUMA nodes, with bays for two NVMe
    drives on the second. /dev/vda is a blank disk. /platform has this machine's programs, /tests,
    and the test guest's kernel and image in /boot. `ports` has our number for each of its PORTS.
    """

    def __init__(self, folder: Path) -> None:
        boot = self._boot = folder / "boot"
        boot.mkdir()
        for name in ("vmlinuz", "initramfs"):
            shutil.copy(boot_files() / name, boot)
        disk = qemu_text(make_file(folder / "disk", 128))
        forwards = "".join(f",hostfwd=tcp:127.0.0.1:0-:{port}" for port in PORTS)

        devices: list[Word] = ["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48"]
        devices += ["-drive", f"if=none,id=disk,format=raw,cache=unsafe,file={disk}"]
        devices += ["-device", "virtio-blk-pci,drive=disk"]
        devices += ["-nic", f"user,model=virtio-net-pci,restrict=on{forwards}"]
        for tag, path in (("usr", Path("/usr")), ("tests", TOP / "tests"), ("boot", boot)):
            devices += _shared(tag, path)
        # Last, or QEMU would put the devices above on this bus.
        devices += ["-device", "pxb-pcie,id=far,bus_nr=128,numa_node=1"]
        for bay in range(len(NVME_ADDRESSES)):
            devices += ["-device", f"pcie-root-port,id=bay{bay},bus=far,chassis=1,slot={bay}"]
        programs = (BUILD / "bin/pvfsd", BUILD / "tests/ringcheck", BUILD / "tests/ringload")
        super().__init__(
            folder,
            devices,
            2,
            nodes=2,
            cpus=CPUS,
            machine="q35,kernel-irqchip=split",
            memory_mib=3072,
            # With a tick that can stop, an idle CPU once never ran its timers again.
            kernel_arguments="intel_iommu=on hugepages=440 mitigations=off nohz=off highres=off",
            initramfs=initramfs_with(folder, *programs, Path("/usr/bin/setpriv")),
            emulate=True,
            program=os.environ["PVFS_LAB_QEMU"],
        )
        table = self.qmp("human-monitor-command", **{"command-line": "info usernet"})
        pairs = re.findall(r"127\.0\.0\.1 +(\d+) +\S+ +(\d+)", table)
        self.ports = {int(theirs): int(ours) for ours, theirs in pairs}
        self.sh(f"""
            mkdir /dev/hugepages; mount -t hugetlbfs none /dev/hugepages
            modprobe -a vfio_iommu_type1 vfio_pci virtio_net 9p 9pnet_virtio
            ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0

            mkdir /platform; cd /platform; ln -s usr/lib usr/lib64 .
            for folder in usr tests boot; do
                mkdir $folder; mount -t 9p -o trans=virtio,cache=loose,msize=512000 $folder $folder
            done
            for folder in dev proc run sys; do mkdir $folder; mount --bind /$folder $folder; done
            socat TCP-LISTEN:{RPC_PORT},fork UNIX:/run/pvfs/rpc.sock >/dev/null 2>&1 &
        """)

    def unpack(self, package: Path) -> str:
        """Returns the folder with its files, as seen under /platform."""
        if not (self._boot / package.name).exists():
            run("dpkg-deb", "--extract", package, self._boot / package.name)
        return f"/boot/{package.name}"

    def pvfsctl(self, words: str) -> str:
        """The package's, on the first CPU."""
        (package,) = (BUILD / "deb").glob("pvfs_*.deb")
        root = self.unpack(package)
        launcher = f"sed 's,/usr/lib/pvfs,{root}&,g' /platform{root}/usr/bin/pvfsctl"
        return self.sh(f'taskset 1 chroot /platform sh -c "$({launcher})" pvfsctl {words}', 600)

    def kib(self, file: str, name: str) -> int:
        """A number from a file like /proc/meminfo."""
        return int(self.sh(f"grep ^{name}: {file}").split()[1])


@contextlib.contextmanager
def kvm_guest(host: InnerHost, volume: str, devices: str = "") -> Iterator[Agent]:
    """A real QEMU and Linux guest on the host's first CPU. Its monitor is /run/monitor there."""
    pid = host.sh(f"""
        modprobe kvm_amd
        taskset 1 chroot /platform qemu-system-x86_64 -accel kvm -cpu host -nodefaults \
            -display none -m {GUEST_RAM_MIB} -machine memory-backend=ram {devices} \
            -object memory-backend-memfd,id=ram,size={GUEST_RAM_MIB}M,share=on,prealloc=on \
            -chardev socket,id=disk,path=/run/pvfs/vhost/{volume}.sock \
            -device vhost-user-blk-pci,chardev=disk -kernel /boot/vmlinuz -initrd /boot/initramfs \
            -append 'console=ttyS0 quiet mitigations=off tsc=reliable' -serial file:/run/console \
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
        yield agent
    finally:
        agent.close()
        host.sh(f"kill -9 {pid}; while [ -e /proc/{pid}/fd/0 ]; do sleep 0.1; done; rm qemu.log")


class Drive:
    """QEMU's NVMe controller on a file, with the faults of tests/drive/faults.inc as x-NAME."""

    def __init__(self, host: InnerHost, file: Path, options: dict[str, Any], bay: int = 0) -> None:
        self.host, self.file, self.options = host, file, options
        self.bay, self.address, self._id = bay, NVME_ADDRESSES[bay], f"ssd{bay}"
        self.is_plugged = False

    def plug(self) -> None:
        # A new name, since QEMU does not always let go of a removed controller's image.
        node = self._node = f"image{next(_NUMBERS)}"
        image = {"driver": "file", "filename": str(self.file), "node-name": node}
        self.host.qmp("blockdev-add", discard="unmap", locking="off", **image)
        options = {"mdts": 5, "serial": "drive" + "2" * self.bay} | self.options
        self.host.qmp(
            "device_add", driver="nvme", id=self._id, bus=f"bay{self.bay}", drive=node, **options
        )
        self.is_plugged = True
        self.host.sh(
            f"""
            device=/sys/bus/pci/devices/{self.address}
            until [ -e $device/iommu_group ]; do sleep 0.1; done
            echo vfio-pci >$device/driver_override
            until [ -e $device/driver ]; do echo {self.address} >/sys/bus/pci/drivers_probe; done
            """,
            60,
        )

    def pull(self) -> None:
        """Linux takes it from its user and cuts its power, whereupon QEMU removes it."""
        self.host.sh(f"echo 0 >/sys/bus/pci/slots/{self.bay}/power", 60)
        self.is_plugged = False

        def is_gone() -> bool:
            return all(
                item["name"] != self._id for item in self.host.qmp("qom-list", path=_DEVICES)
            )

        wait_until(is_gone, "the drive to go", 60)

    def __getitem__(self, name: str) -> Any:
        return self.host.qmp("qom-get", path=f"{_DEVICES}/{self._id}", property=name)

    def __setitem__(self, name: str, value: int) -> None:
        self.host.qmp("qom-set", path=f"{_DEVICES}/{self._id}", property=name, value=value)

    def bytes_moved(self) -> tuple[int, int]:
        """Read and written, by the drive's own count. Zeroing counts as writing."""
        disks = self.host.qmp("query-blockstats")
        (counts,) = (disk["stats"] for disk in disks if disk.get("node-name") == self._node)
        return counts["rd_bytes"], counts["wr_bytes"]

    def throttle(self, bytes_per_second: int) -> None:
        """Of writes; 0 is no limit."""
        others = dict.fromkeys(["bps", "bps_rd", "iops", "iops_rd", "iops_wr"], 0)
        self.host.qmp("block_set_io_throttle", id=self._id, bps_wr=bytes_per_second, **others)


def kill_pvfsd(host: Guest) -> None:
    """If one is running. Returns when its last thread has closed its files."""
    host.sh(
        """
        pid=$(cat pid) && rm pid && kill -9 $pid || exit 0
        while ls /proc/$pid/task/*/fd/0; do sleep 0.1; done
        """,
        60,
    )


class GuestPvfsd[Host: Guest]:
    """In any guest whose image has /pvfsd. `wrapper` is a command that runs it."""

    def __init__(
        self, host: Host, flags: str = "", wrapper: str = "", program: str = "/pvfsd"
    ) -> None:
        self.host = host
        self.pid = host.sh(f"""
            : >log; {wrapper} {LOADER} {program} {flags} >>log 2>&1 & pid=$!; echo $pid >pid
            until grep -q 'is ready' log; do kill -0 $pid || {{ cat log; exit 1; }}; sleep 0.2; done
            echo $pid
        """)

    @property
    def log(self) -> str:
        return self.host.sh("cat log")

    def kill(self) -> None:
        kill_pvfsd(self.host)

    def _exchange(self, request: str) -> str:
        return self.host.sh(f"""
            printf %s {shlex.quote(request)} >request
            socat -t 0 UNIX:/run/pvfs/rpc.sock,shut-none SYSTEM:'cat request; head -n 1 >answer'
            cat answer
        """)

    def call(self, method: str, /, **params: Any) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = json.loads(self._exchange(json.dumps(request)))
        if "error" in answer:
            raise RpcError(answer["error"]["message"])
        return answer["result"]


class InnerPvfsd(GuestPvfsd[InnerHost]):
    """Its calls go over the network, which starts no program under emulation."""

    @property
    def pinned_kib(self) -> int:
        return self.host.kib(f"/proc/{self.pid}/status", "VmLck")

    def _exchange(self, request: str) -> str:
        with socket.create_connection(("127.0.0.1", self.host.ports[RPC_PORT]), 180) as connection:
            connection.sendall(request.encode())
            with connection.makefile() as answers:
                return answers.readline()

    def attach(self, bay: int = 0) -> str:
        """Returns the drive's bdev."""
        name = "NO"[bay]
        self.call(
            "bdev_nvme_attach_controller", name=name, trtype="pcie", traddr=NVME_ADDRESSES[bay]
        )
        return f"{name}n1"

    def add_pool(self, **params: Any) -> None:
        self.call("pvfs_pool_create", name="pool", base_bdev=self.attach(), **params)

    def add_volume(self, name: str, mib: int, **params: Any) -> None:
        defaults = {"vm": name, "pool": "pool", "thin": True}
        self.call("construct_pvfs_bdev", name=name, size_mib=mib, **defaults | params)

    def volume(self, name: str) -> dict[str, Any]:
        return next(volume for volume in self.call("bdev_pvfs_list") if volume["name"] == name)

    def wait_for(self, name: str, **members: object) -> None:
        """Until the volume's listing has these."""
        wait_until(
            lambda: members.items() <= self.volume(name).items(), f"{name} to have {members}", 90
        )
