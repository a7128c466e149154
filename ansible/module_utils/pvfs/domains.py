"""The commands that give declared VMs their volumes and shares in libvirt, and make missing VMs."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .commands import LIBVIRT, Actual, Step, run, virsh, virsh_names
from .declaration import Declaration, RefusalError, Vm, is_nvme
from .networks import start_steps
from .share_file import ALIAS_PREFIX, PREFIX, SERVER
from .units import MIB

_URI = f"--connect={LIBVIRT}"
_SOCKETS = "/run/pvfs/vhost/"
_HOTPLUG_PORTS = 14


def _preallocation() -> Element:
    """An NVMe drive reaches a guest's RAM directly only if all of it is allocated."""
    return Element("allocation", mode="immediate")


def new_domain(vm: Vm, memory: int, on_nvme: bool) -> str:
    """It boots from its first disk, and has a serial console."""
    top = Element("domain", type="kvm")
    SubElement(top, "name").text = vm.name
    SubElement(top, "memory", unit="MiB").text = str(memory // MIB)
    SubElement(top, "vcpu").text = str(vm.vcpus)
    backing = SubElement(top, "memoryBacking")
    SubElement(backing, "source", type="memfd")
    SubElement(backing, "access", mode="shared")
    if on_nvme:
        backing.append(_preallocation())
    SubElement(SubElement(top, "os"), "type", arch="x86_64", machine="q35").text = "hvm"
    SubElement(top, "features").extend([Element("acpi"), Element("apic")])
    SubElement(top, "cpu", mode="host-passthrough")
    # Linux leaves an HPET running unused, and each of its ticks wakes QEMU.
    SubElement(SubElement(top, "clock", offset="utc"), "timer", name="hpet", present="no")

    devices = SubElement(top, "devices")
    SubElement(devices, "console", type="pty")
    # With a balloon's holes in the guest's RAM, pvfsd would have to copy its data.
    SubElement(devices, "memballoon", model="none")
    SubElement(devices, "controller", type="usb", model="none")
    SubElement(devices, "controller", type="pci", model="pcie-root")
    for _ in range(_HOTPLUG_PORTS):
        SubElement(devices, "controller", type="pci", model="pcie-root-port")
    if vm.network:
        interface = SubElement(devices, "interface", type="network")
        SubElement(interface, "source", network=vm.network)
        SubElement(interface, "model", type="virtio")
    return ElementTree.tostring(top, encoding="unicode")


def _definition(name: str, *view: str) -> Element:
    return ElementTree.fromstring(run(*virsh("dumpxml", *view, f"--domain={name}")))


def _sockets(top: Element) -> set[str]:
    return {source.get("path", "") for source in top.findall("devices/disk/source")}


def _directories(top: Element, share: str) -> set[str]:
    sources = f"devices/filesystem/alias[@name='{ALIAS_PREFIX}{share}']/../source"
    return {source.get("dir", "") for source in top.findall(sources)}


def _needs_pvfs(top: Element) -> bool:
    has_share = top.find(f"devices/filesystem/binary[@path='{SERVER}']") is not None
    return has_share or any(path.startswith(_SOCKETS) for path in _sockets(top))


def _preallocation_steps(name: str) -> Iterator[Step]:
    """For a domain like a new one, in which nobody has chosen an allocation or a balloon."""
    top = _definition(name, "--inactive", "--security-info")
    backing = top.find("memoryBacking/source[@type='memfd']/..")
    lacks_balloon = top.find("devices/memballoon[@model='none']") is not None
    if backing is not None and backing.find("allocation") is None and lacks_balloon:
        backing.append(_preallocation())
        yield Step(virsh("define", "/dev/stdin"), ElementTree.tostring(top, encoding="unicode"))


def domain_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    """A domain that exists is given disks, shares and preallocated RAM, and is never started."""
    vms = [vm for vm in declared.vms if vm.libvirt]
    existing = virsh_names("list", "--all") if vms else []
    yield from start_steps({vm.network for vm in vms if vm.name not in existing} - {""})

    drives = {pool.name for pool in declared.pools if is_nvme(pool.device)}
    for vm in vms:
        is_new = vm.name not in existing
        volumes = [volume for volume in declared.volumes if volume.vm == vm.name]
        pools = {actual.volumes.get(each.name, {}).get("pool", each.pool) for each in volumes}
        on_nvme = bool(pools & drives)
        if is_new and not vm.memory:
            raise RefusalError(
                f"libvirt has no domain '{vm.name}': define it, or declare its memory"
            )
        if is_new and vm.memory:
            yield Step(virsh("define", "/dev/stdin"), new_domain(vm, vm.memory, on_nvme))
        elif vm.memory and on_nvme:
            yield from _preallocation_steps(vm.name)

        saved = Element("domain") if is_new else _definition(vm.name, "--inactive")
        sockets = _sockets(saved)
        for volume in volumes:
            found = actual.volumes.get(volume.name, {})
            if found.get("socket") not in sockets or "client_uid" not in found:
                yield Step(["pvfsctl", "attach", _URI, "--", vm.name, volume.name])
        for share in (share for share in declared.shares if share.options["vm"] == vm.name):
            if share.options["path"] not in _directories(saved, share.name):
                yield Step(["pvfsctl", "attach", _URI, "--", vm.name, PREFIX + share.name])
        if is_new:
            yield from (Step(virsh(verb, f"--domain={vm.name}")) for verb in ("autostart", "start"))


def leaving_steps(actual: Actual) -> Iterator[Step]:
    """A running domain counts also if it is only waiting for pvfsd."""

    def dependents(*which: str) -> list[str]:
        return [n for n in virsh_names("list", *which) if _needs_pvfs(_definition(n))]

    if users := [f"VM '{name}'" for name in dependents()] or actual.connected:
        raise RefusalError("shut these down first, or their clients: " + ", ".join(users))
    for name in dependents("--all", "--autostart"):
        yield Step(virsh("autostart", "--disable", f"--domain={name}"))
