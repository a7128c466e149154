"""pvfsctl attach and detach"""

import contextlib
import importlib
import pwd
import time
from collections.abc import Iterator
from typing import Any

import click

from pvfsctl.client import Daemon, pass_daemon
from pvfsctl.domain import SHARE_RAM, Definition, Identity
from pvfsctl.terms import VOLUMES

# libvirt's VIR_DOMAIN_AFFECT_LIVE and _CONFIG, and VIR_DOMAIN_XML_INACTIVE.
_LIVE, _CONFIG, _INACTIVE = 1, 2, 2
_UNPLUG_PATIENCE_S = 60

_connect_option = click.option(
    "--connect",
    "uri",
    default="qemu:///system",
    envvar="LIBVIRT_DEFAULT_URI",
    show_default=True,
    help="libvirt's address.",
)


@contextlib.contextmanager
def _libvirt(uri: str) -> Iterator[Any]:
    try:
        libvirt = importlib.import_module("libvirt")
    except ImportError as error:
        raise click.ClickException("this needs the package python3-libvirt") from error
    # Or it would print each error too.
    libvirt.registerErrorHandler(lambda _context, _error: None, None)
    try:
        with contextlib.closing(libvirt.open(uri)) as connection:
            yield connection
    except libvirt.libvirtError as error:
        raise click.ClickException(f"libvirt: {error}") from error


def _definitions(domain: Any) -> dict[int, Definition]:
    """The running one and the saved one, by the flag that changes each."""
    kinds = ((_LIVE, 0, domain.isActive()), (_CONFIG, _INACTIVE, domain.isPersistent()))
    return {flag: Definition(domain.XMLDesc(view)) for flag, view, exists in kinds if exists}


def _uid(user: str) -> int | None:
    try:
        return int(user) if user.lstrip("+").isdigit() else pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def _identity(connection: Any, definition: Definition) -> Identity:
    capabilities = connection.getCapabilities()
    own, usual = map(_uid, definition.users(capabilities))
    return Identity(own, definition.profile(capabilities), own != usual)


def _warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


def _check_ram(name: str, definitions: dict[int, Definition]) -> None:
    if _CONFIG in definitions and not definitions[_CONFIG].shares_ram:
        raise click.ClickException(
            f"domain '{name}' does not share its RAM: add {SHARE_RAM} with virsh edit, and let no "
            "NUMA cell be private; if it runs, shut it down and start it"
        )
    if _LIVE in definitions and not definitions[_LIVE].shares_ram:
        raise click.ClickException(
            f"domain '{name}' was started without shared RAM: shut it down, and start it with "
            + SHARE_RAM
        )
    if any(definition.ram_is_a_file for definition in definitions.values()):
        _warn(f"the RAM of '{name}' is a file, whose page faults stall other VMs: use {SHARE_RAM}")


def _other_holder(connection: Any, domain: Any, socket: str) -> str | None:
    for other in connection.listAllDomains():
        has_it = any(each.disk(socket) for each in _definitions(other).values())
        if has_it and other.UUID() != domain.UUID():
            return str(other.name())
    return None


def _check_free(connection: Any, domain: Any, volume: dict[str, Any]) -> None:
    if other := _other_holder(connection, domain, volume["socket"]):
        raise click.ClickException(
            f"volume '{volume['name']}' is a disk of domain '{other}': detach it first"
        )
    running = _definitions(domain).get(_LIVE)
    if volume["connected"] and not (running and running.disk(volume["socket"])):
        raise click.ClickException(f"volume '{volume['name']}' has another client")


@click.command()
@click.argument("name", metavar="DOMAIN")
@click.argument("volume_name", metavar="VOLUME", shell_complete=VOLUMES)
@click.option("--xml", "only_xml", is_flag=True, help="Print the disk's XML, and change nothing.")
@_connect_option
@pass_daemon
def attach(daemon: Daemon, name: str, volume_name: str, only_xml: bool, uri: str) -> None:
    """Give a volume to a libvirt domain, at once and for good, and let only its QEMU use it.

    If the domain has the disk already, as after --xml, this only lets its QEMU in.
    """
    volume = daemon.volume(volume_name)
    socket = volume["socket"]
    with _libvirt(uri) as connection:
        domain = connection.lookupByName(name)
        definitions = _definitions(domain)
        current = next(iter(definitions.values()))
        taken = set().union(*(each.targets for each in definitions.values()))
        present = (each.disk(socket) for each in definitions.values())
        disk = next(filter(None, present), None) or current.new_disk(socket, taken)
        _check_ram(name, definitions)
        if only_xml:
            click.echo(disk)
            return

        _check_free(connection, domain, volume)
        if volume["vm"] != name:
            _warn(f"volume '{volume_name}' is scheduled and counted as VM '{volume['vm']}'")
        identity = _identity(connection, current)
        if not identity.is_isolated:
            _warn(
                f"other VMs' QEMUs can open '{volume_name}': run QEMU as an unprivileged user, and "
                "either under AppArmor or with a static dac <seclabel> of its own"
            )
        profile = identity.profile if identity.uid is not None else None
        daemon.call(
            "bdev_pvfs_allow", name=volume_name, client_uid=identity.uid, client_profile=profile
        )
        try:
            if lacking := sum(flag for flag, each in definitions.items() if not each.disk(socket)):
                domain.attachDeviceFlags(disk, lacking)
        except Exception:
            before = {key: volume.get(key) for key in ("client_uid", "client_profile")}
            daemon.call("bdev_pvfs_allow", name=volume_name, **before)
            raise
    click.echo(f"/dev/disk/by-id/virtio-{volume['serial']}")


def _unplug(domain: Any, disk: str, socket: str) -> None:
    """libvirt only asks the guest, which may take its time."""
    domain.detachDeviceFlags(disk, _LIVE)
    deadline = time.monotonic() + _UNPLUG_PATIENCE_S
    while (running := _definitions(domain).get(_LIVE)) and running.disk(socket):
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"the guest has not let go of the disk in {_UNPLUG_PATIENCE_S} s, and keeps it: "
                "run this again when it has, or when it is shut down"
            )
        time.sleep(0.2)


@click.command()
@click.argument("name", metavar="DOMAIN")
@click.argument("volume_name", metavar="VOLUME", shell_complete=VOLUMES)
@_connect_option
@pass_daemon
def detach(daemon: Daemon, name: str, volume_name: str, uri: str) -> None:
    """Take a volume from a libvirt domain, at once and for good. Unmount it there first."""
    volume = daemon.find("bdev_pvfs_list", "volume", volume_name)
    # One that is offline lists no socket.
    socket = volume.get("socket") or str(daemon.run_dir.resolve() / f"vhost/{volume_name}.sock")
    with _libvirt(uri) as connection:
        domain = connection.lookupByName(name)
        disks = {flag: each.disk(socket) for flag, each in _definitions(domain).items()}
        if not any(disks.values()):
            raise click.ClickException(f"domain '{name}' has no volume '{volume_name}'")
        if live := disks.get(_LIVE):
            _unplug(domain, live, socket)
        if saved := disks.get(_CONFIG):
            domain.detachDeviceFlags(saved, _CONFIG)
        # If this domain was a copy of another, the grant may be that one's.
        if not _other_holder(connection, domain, socket):
            daemon.call("bdev_pvfs_allow", name=volume_name)
