"""pvfsctl attach and detach"""

import pwd
from pathlib import Path
from typing import Any

import click

from pvfsctl import access, share_file
from pvfsctl.client import Daemon, NoAnswerError, pass_daemon
from pvfsctl.domain import Definition, Identity, new_share, with_source
from pvfsctl.hypervisor import (
    CONFIG,
    LIVE,
    check_ram,
    connect,
    connect_option,
    definitions_of,
    holder,
    remove,
    session_user,
    within,
)
from pvfsctl.terms import volume_and_share_names, warn

# More than a guest gets for letting go of a device.
_PATIENCE_S = 120
_IF_STUCK = (
    ". A QEMU stands still while it cannot open a volume's socket: its log, in libvirt's folder of "
    "logs, says why, and `pvfsctl volume allow` lets its user in"
)


def _uid(user: str) -> int | None:
    try:
        return int(user) if user.lstrip("+").isdigit() else pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def _identity(connection: Any, definition: Definition) -> Identity:
    capabilities = connection.getCapabilities()
    own, usual = definition.users(capabilities)
    # A session cannot change users, so it names none: each of its QEMUs runs as its owner.
    owner = None if usual else session_user(connection.getURI())
    user = owner or own
    uid = _uid(user)
    if user and uid is None:
        raise click.ClickException(f"the domain's QEMU runs as '{user}', who is no user here")
    if owner:
        return Identity(uid, None, has_own_user=False, in_session=True)
    return Identity(uid, definition.profile(capabilities), uid != _uid(usual))


def _admit(daemon: Daemon, volume: dict[str, Any], identity: Identity) -> None:
    """QEMU waits for ever for a socket that it cannot open, and its guest and libvirt with it."""
    name, uid = volume["name"], identity.uid
    if uid is not None and (cause := access.obstacle(Path(volume["socket"]).parent, uid)):
        raise click.ClickException(
            f"the domain's QEMU runs as user {uid}, and cannot reach '{name}', because {cause}"
        )
    if identity.in_session:
        warn(f"every program of user {uid} can open '{name}', the session's other VMs too")
    elif not identity.is_isolated:
        warn(
            f"other VMs' QEMUs can open '{name}': run QEMU as an unprivileged user, and "
            "either under AppArmor or with a static dac <seclabel> of its own"
        )
    # If libvirt does not tell the user, the one that `volume allow` has named stays.
    if uid is not None:
        daemon.call("bdev_pvfs_allow", name=name, client_uid=uid, client_profile=identity.profile)


def _check_free(connection: Any, domain: Any, volume: dict[str, Any]) -> None:
    if other := holder(connection, lambda each: each.disk(volume["socket"]), domain):
        raise click.ClickException(
            f"volume '{volume['name']}' is a disk of domain '{other}': detach it first"
        )
    running = definitions_of(domain).get(LIVE)
    if volume["connected"] and not (running and running.disk(volume["socket"])):
        raise click.ClickException(f"volume '{volume['name']}' has another client")


def _attach_volume(daemon: Daemon, name: str, volume_name: str, only_xml: bool, uri: str) -> None:
    volume = daemon.volume(volume_name)
    socket = volume["socket"]
    with connect(uri) as connection:
        domain = connection.lookupByName(name)
        definitions = definitions_of(domain)
        current = next(iter(definitions.values()))
        taken = set().union(*(each.targets for each in definitions.values()))
        present = (each.disk(socket) for each in definitions.values())
        disk = next(filter(None, present), None) or current.new_disk(socket, taken)
        check_ram(name, definitions)
        if only_xml:
            click.echo(disk)
            return

        _check_free(connection, domain, volume)
        if volume["vm"] != name:
            warn(f"volume '{volume_name}' is scheduled and counted as VM '{volume['vm']}'")
        _admit(daemon, volume, _identity(connection, current))
        try:
            if lacking := sum(flag for flag, each in definitions.items() if not each.disk(socket)):
                domain.attachDeviceFlags(disk, lacking)
        except Exception:
            before = {key: volume.get(key) for key in ("client_uid", "client_profile")}
            daemon.call("bdev_pvfs_allow", name=volume_name, **before)
            raise
    click.echo(f"/dev/disk/by-id/virtio-{volume['serial']}")


def _attach_share(name: str, share: str, only_xml: bool, uri: str) -> None:
    options = share_file.Share.load(share).options
    path = options["path"]
    if not Path(path).is_absolute() or not Path(path).is_dir():
        raise click.ClickException(f"share '{share}': there is no directory '{path}'")
    with connect(uri) as connection:
        domain = connection.lookupByName(name)
        definitions = definitions_of(domain)
        present = {flag: each.share(share) for flag, each in definitions.items()}
        device = with_source(present.get(CONFIG) or present.get(LIVE) or new_share(share), path)
        check_ram(name, definitions)
        if only_xml:
            click.echo(device)
            return

        if other := holder(connection, lambda each: each.share(share), domain):
            raise click.ClickException(
                f"domain '{other}' has share '{share}': detach it first, or make another share of "
                "the same directory"
            )
        if options["vm"] != name:
            warn(f"share '{share}' is counted as VM '{options['vm']}'")
        if lacking := sum(flag for flag, found in present.items() if not found):
            domain.attachDeviceFlags(device, lacking)
        if (saved := present.get(CONFIG)) and saved != device:
            # libvirt cannot update a file system.
            domain.detachDeviceFlags(saved, CONFIG)
            domain.attachDeviceFlags(device, CONFIG)
    click.echo(f"mount -t virtiofs {share} /mnt")


def _share_meant(daemon: Daemon, word: str) -> str | None:
    """A volume wins over a share of its name."""
    if word.startswith(share_file.PREFIX):
        return word.removeprefix(share_file.PREFIX)
    if word not in share_file.names():
        return None
    try:
        return None if daemon.has_volume(word) else word
    except NoAnswerError:
        warn(f"pvfsd cannot be asked for a volume '{word}', so this is about the share")
        return word


_device_argument = click.argument(
    "device", metavar="VOLUME|SHARE", shell_complete=volume_and_share_names
)


@click.command()
@click.argument("name", metavar="DOMAIN")
@_device_argument
@click.option("--xml", "only_xml", is_flag=True, help="Print the device's XML, and change nothing.")
@connect_option
@pass_daemon
def attach(daemon: Daemon, name: str, device: str, only_xml: bool, uri: str) -> None:
    """Give a volume or a share to a libvirt domain, at once and for good.

    Only the domain's QEMU may then use a volume. If the domain has the disk already, as after
    --xml, this only lets its QEMU in. share:NAME picks a share that has a volume's name.
    """
    if (share := _share_meant(daemon, device)) is None:
        within(_PATIENCE_S, lambda: _attach_volume(daemon, name, device, only_xml, uri), _IF_STUCK)
    else:
        within(_PATIENCE_S, lambda: _attach_share(name, share, only_xml, uri), _IF_STUCK)


def _detach_volume(daemon: Daemon, name: str, volume_name: str, uri: str) -> None:
    """The volume need not exist."""
    exists = daemon.has_volume(volume_name)
    socket = str(daemon.socket_of(volume_name))
    with connect(uri) as connection:
        domain = connection.lookupByName(name)
        remove(domain, lambda each: each.disk(socket), f"volume '{volume_name}'")
        # If this domain was a copy of another, the grant may be that one's.
        if exists and not holder(connection, lambda each: each.disk(socket), domain):
            daemon.call("bdev_pvfs_allow", name=volume_name)


def _detach_share(name: str, share: str, uri: str) -> None:
    with connect(uri) as connection:
        remove(connection.lookupByName(name), lambda each: each.share(share), f"share '{share}'")


@click.command()
@click.argument("name", metavar="DOMAIN")
@_device_argument
@connect_option
@pass_daemon
def detach(daemon: Daemon, name: str, device: str, uri: str) -> None:
    """Take a volume or a share from a libvirt domain, at once and for good.

    Unmount it there first. share:NAME picks a share that has a volume's name.
    """
    if (share := _share_meant(daemon, device)) is None:
        within(_PATIENCE_S, lambda: _detach_volume(daemon, name, device, uri), _IF_STUCK)
    else:
        within(_PATIENCE_S, lambda: _detach_share(name, share, uri), _IF_STUCK)
