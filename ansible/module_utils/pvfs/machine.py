"""Whether a host will do, and which cores, hugepages and boot arguments it should give pvfsd."""

import errno
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from .declaration import Declaration, RefusalError, is_nvme, size_of
from .nvme import Drive, read
from .units import MIB, parse_cpus, show_cpus, show_size

_X86_64_V2 = {"cx16", "popcnt", "sse4_2", "ssse3"}
_LEAST_HUGEPAGES = 512 * MIB
_MAX_CORE = 511
_ADDRESS_BITS = 48


@dataclass(frozen=True)
class Layout:
    cores: str
    hugepages: str
    kernel_arguments: str
    boot_loader_is_stale: bool
    needs_reboot: bool
    lacks_iommu: bool
    remarks: list[str]


def check_system(root: Path) -> None:
    if "VERSION_CODENAME=trixie" not in read(root / "etc/os-release").splitlines():
        raise RefusalError("the host must run Debian 13")
    flags = re.search(r"^flags\s*:(.*)", read(root / "proc/cpuinfo"), re.MULTILINE)
    if not flags or not set(flags[1].split()) >= _X86_64_V2:
        raise RefusalError("the host's CPU must be x86-64, with SSE 4.2")
    if not (root / "boot/grub/grub.cfg").exists():
        raise RefusalError("the host must boot with GRUB: there is no /boot/grub/grub.cfg")


def check_metrics(where: str, *, may_be_ours: bool) -> None:
    """pvfsd does not start if it cannot listen there, and the guests would wait for it."""
    address, _, port = where.rpartition(":")
    family = socket.AF_INET6 if address.startswith("[") else socket.AF_INET
    try:
        if address:
            socket.create_server((address.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        if not (may_be_ours and error.errno == errno.EADDRINUSE):
            raise RefusalError(f"pvfs_host_metrics: cannot listen at {where}: {error}") from error


def _has_iommu(root: Path) -> bool:
    """One that can be turned on counts as none yet. One that cannot serve is refused."""
    if not any((root / "sys/firmware/acpi/tables" / name).exists() for name in ("DMAR", "IVRS")):
        raise RefusalError("NVMe drives need an IOMMU: turn on VT-d or AMD-Vi in the firmware")
    for capabilities in (root / "sys/class/iommu").glob("*/intel-iommu/cap"):
        # Without root, SPDK gives the drive virtual addresses.
        if (bits := (int(read(capabilities), 16) >> 16 & 0x3F) + 1) < _ADDRESS_BITS:
            raise RefusalError(
                f"the IOMMU has {bits} address bits, and NVMe drives need {_ADDRESS_BITS}: "
                "declare the drive by its link under /dev/disk/by-id instead"
            )
    return any((root / "sys/kernel/iommu_groups").glob("*"))


class _Topology:
    def __init__(self, root: Path) -> None:
        self._system = root / "sys/devices/system"
        self.online = parse_cpus(read(self._system / "cpu/online"))
        folders = (self._system / "node").glob("node[0-9]*")
        self.nodes = {int(node.name[4:]): parse_cpus(read(node / "cpulist")) for node in folders}

    def with_siblings(self, cpus: set[int]) -> set[int]:
        lists = (self._system / f"cpu/cpu{cpu}/topology/thread_siblings_list" for cpu in cpus)
        return cpus.union(*(parse_cpus(read(path)) for path in lists))

    def memory(self, node: int) -> int:
        found = re.search(r"MemTotal:\s*(\d+)", read(self._system / f"node/node{node}/meminfo"))
        return int(found[1]) * 1024 if found else 0

    def choose(self, nodes: set[int]) -> set[int]:
        """The last core of each node. CPU 0 has duties that cannot be moved."""
        free = {cpu for cpu in self.online - self.with_siblings({0}) if cpu <= _MAX_CORE}
        if not free:
            raise RefusalError("the host needs a core for pvfsd, besides that of CPU 0")
        near = (free & self.nodes.get(node, set()) for node in nodes)
        return {max(cpus) for cpus in near if cpus} or {max(free)}

    def accept(self, text: str) -> set[int]:
        try:
            cores = parse_cpus(text)
        except ValueError as error:
            raise RefusalError(f"pvfs_host_cores: {error}") from error
        if missing := {cpu for cpu in cores if cpu not in self.online or cpu > _MAX_CORE}:
            raise RefusalError(f"pvfs_host_cores: CPU {show_cpus(missing)} is not available")
        if 0 in cores:
            raise RefusalError("pvfs_host_cores: CPU 0 cannot be kept free of the tick")
        return cores


def _hugepages(topology: _Topology, nodes: set[int], text: str) -> str:
    size = size_of("pvfs_host_hugepages", text) or 0
    most = min(map(topology.memory, nodes)) // 2
    if not _LEAST_HUGEPAGES <= size <= most:
        raise RefusalError(
            f"pvfs_host_hugepages: {text} is not between 512M and {show_size(most)}, half a node"
        )
    return " ".join(f"{node}:{size // MIB}" for node in sorted(nodes))


def lay_out(declared: Declaration, cores: str, hugepages: str, root: Path = Path("/")) -> Layout:
    topology = _Topology(root)
    drives = [Drive(device, root) for device in declared.devices if is_nvme(device)]
    drive_nodes = {drive.node for drive in drives}
    reactors = topology.accept(cores) if cores.strip() else topology.choose(drive_nodes)
    nodes = {node for node, cpus in topology.nodes.items() if cpus & reactors}
    remarks = [
        f"no core of pvfs_host_cores is on NUMA node {drive.node}, where {drive.address} is"
        for drive in drives
        if drive.node not in nodes
    ]

    # A busy sibling would slow the reactor, so it stays idle.
    reserved = topology.with_siblings(reactors) - {0}
    listed = show_cpus(reserved)
    arguments = [f"isolcpus=managed_irq,domain,{listed}", f"nohz_full={listed}"]
    arguments += [f"rcu_nocbs={listed}", f"irqaffinity={show_cpus(topology.online - reserved)}"]
    arguments += ["intel_iommu=on", "iommu=pt"] if drives else []
    line = " ".join(arguments)
    lacks_iommu = bool(drives) and not _has_iommu(root)
    needs_reboot = not set(arguments) <= set(read(root / "proc/cmdline").split())
    if lacks_iommu and not needs_reboot:
        raise RefusalError("the IOMMU is off despite intel_iommu=on: see the kernel's log")

    return Layout(
        cores=show_cpus(reactors),
        hugepages=_hugepages(topology, nodes, hugepages),
        kernel_arguments=line,
        boot_loader_is_stale=line not in read(root / "boot/grub/grub.cfg"),
        needs_reboot=needs_reboot,
        lacks_iommu=lacks_iommu,
        remarks=remarks,
    )
