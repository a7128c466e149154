"""`virsh migrate` between two libvirts, as the manual has it."""

import contextlib
import socket

import pytest

from harness.fio import VerifiedLoad
from harness.guest import Agent, trouble_in
from harness.libvirtd import Libvirtd

DOMAIN = """
<domain type='qemu'><name>vm</name><memory unit='MiB'>512</memory>
  <memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>
  <os><type machine='pc'>hvm</type>
    <kernel>{here}/libvirt/vmlinuz</kernel><initrd>{here}/libvirt/initramfs</initrd>
    <cmdline>console=ttyS0 quiet tsc=reliable no_timer_check</cmdline></os>
  <features><acpi/><apic/></features>
  <devices><controller type='usb' model='none'/><memballoon model='none'/>
    <serial type='file'><source path='{here}/libvirt/console'/></serial>
    <channel type='unix'><source mode='bind' path='{here}/libvirt/shell'/>
      <target type='virtio' name='shell'/></channel>
    <disk type='vhostuser'><driver name='qemu' type='raw'/><target dev='vda' bus='virtio'/>
      <source type='unix' path='{here}/run/vhost/disk.sock'>
        <reconnect enabled='yes' timeout='1'/></source></disk>
  </devices>
</domain>
"""


@pytest.fixture
def folder(public):
    """libvirt runs as another user."""
    return public


def start_libvirt(host, folder):
    """It has a host name of its own, and finds its host's files in `here`."""
    own = folder / host.name
    (own / "libvirt").mkdir()
    script = 'mount --bind "$0" "$1"; hostname "$2"; shift 2; exec "$@"'
    wrapper = ["unshare", "--mount", "--uts", "sh", "-ec", script, own, folder / "here", host.name]
    libvirt = Libvirtd(own / "libvirt", wrapper)
    host.daemon.ctl("volume", "allow", "disk", "--user", libvirt.user.pw_name)
    return libvirt


def shell_at(libvirt):
    console = libvirt.folder / "console"
    agent = Agent(socket.socket(socket.AF_UNIX), lambda: console.read_text(errors="replace"))
    agent.connection.connect(str(libvirt.folder / "shell"))
    return contextlib.closing(agent)


def test_there_and_back(a, b, folder):
    (folder / "here").mkdir()
    (folder / "vm.xml").write_text(DOMAIN.format(here=folder / "here"))
    assert a.daemon.ctl("vm", "can-migrate", "vm") == b.daemon.ctl("vm", "can-migrate", "vm")

    with start_libvirt(a, folder) as first, start_libvirt(b, folder) as second:
        first.virsh("create", folder / "vm.xml")
        with shell_at(first) as guest:
            guest.wait_for_boot()
            guest.sh("modprobe pvfs")
            load = VerifiedLoad(guest, "vdpvfsa")

        for source, left, destination, reached in ((first, a, second, b), (second, b, first, a)):
            channel = destination.folder / "channel"
            flags = ("--live", f"--migrateuri=unix://{channel}")
            source.virsh("migrate", "vm", destination.uri, *flags)
            assert (source.virsh("list", "--name"), destination.virsh("list", "--name")) == (
                "",
                "vm",
            )
            with shell_at(destination) as load.guest:
                load.wait_for_requests()
            assert reached.volume["lease"] == "held"
            left.wait_for_lease("free")

        with shell_at(first) as load.guest:
            load.stop()
            assert trouble_in(load.guest.sh("dmesg")) == []
    assert a.volume["errors"] == b.volume["errors"] == 0
