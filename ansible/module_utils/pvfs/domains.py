"""The commands that give declared VMs their volumes in libvirt, and make those that are missing."""

import shutil
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .commands import Actual, run
from .declaration import Declaration, RefusalError, Vm
from .storage import Step
from .units import MIB

_URI = "--connect=qemu:///system"
_SOCKETS = "/run/pvfs/vhost/"
_HOTPLUG_PORTS = 14


def _virsh(*words: str) -> list[str]:
    return ["virsh", _URI, *words]


def _names(*words: str) -> list[str]:
    return run(*_virsh(*words, "--name")).splitlines() if shutil.which("virsh") else []


def new_domain(vm: Vm, memory: int) -> str:
    """It boots from its first disk, and has a serial console."""
    top = Element("domain", type="kvm")
    SubElement(top, "name").text = vm.name
    SubElement(top, "memory", unit="MiB").text = str(memory // MIB)
    SubElement(top, "vcpu").text = str(vm.vcpus)
    backing = SubElement(top, "memoryBacking")
    SubElement(backing, "source", type="memfd")
    SubElement(backing, "access", mode="shared")
    SubElement(SubElement(top, "os"), "type", arch="x86_64", machine="q35").text = "hvm"
    SubElement(top, "features").extend([Element("acpi"), Element("apic")])
    SubElement(top, "cpu", mode="host-passthrough")

    devices = SubElement(top, "devices")
    SubElement(devices, "console", type="pty")
    # The drive needs all of the guest's RAM to stay where it is.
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


def _sockets(name: str, *view: str) -> set[str]:
    top = ElementTree.fromstring(run(*_virsh("dumpxml", *view, f"--domain={name}")))
    return {source.get("path", "") for source in top.findall("devices/disk/source")}


def _network_steps(networks: set[str]) -> Iterator[Step]:
    """Debian defines the network `default`, and does not start it."""
    for command, wanted in (("net-autostart", ["--all", "--autostart"]), ("net-start", [])):
        for network in sorted(networks and networks - set(_names("net-list", *wanted))):
            yield Step(_virsh(command, f"--network={network}"))


def domain_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    """A domain that exists is only given disks, and is never started."""
    vms = [vm for vm in declared.vms if vm.libvirt]
    existing = _names("list", "--all") if vms else []
    yield from _network_steps({vm.network for vm in vms if vm.name not in existing} - {""})

    for vm in vms:
        is_new = vm.name not in existing
        if is_new and not vm.memory:
            raise RefusalError(
                f"libvirt has no domain '{vm.name}': define it, or declare its memory"
            )
        if is_new and vm.memory:
            yield Step(_virsh("define", "/dev/stdin"), new_domain(vm, vm.memory))

        sockets = set() if is_new else _sockets(vm.name, "--inactive")
        for volume in (volume for volume in declared.volumes if volume.vm == vm.name):
            found = actual.volumes.get(volume.name, {})
            if found.get("socket") not in sockets or "client_uid" not in found:
                yield Step(["pvfsctl", "attach", _URI, "--", vm.name, volume.name])
        if is_new:
            yield from (
                Step(_virsh(verb, f"--domain={vm.name}")) for verb in ("autostart", "start")
            )


def leaving_steps(actual: Actual) -> Iterator[Step]:
    """A running domain counts also if it is only waiting for pvfsd."""

    def with_volumes(*which: str) -> list[str]:
        names = filter(None, _names("list", *which))
        return [n for n in names if any(path.startswith(_SOCKETS) for path in _sockets(n))]

    if users := [f"VM '{name}'" for name in with_volumes()] or actual.connected:
        raise RefusalError("shut these down first, or their clients: " + ", ".join(users))
    for name in with_volumes("--all", "--autostart"):
        yield Step(_virsh("autostart", "--disable", f"--domain={name}"))
