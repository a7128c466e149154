"""pvfsctl volume"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pvfsctl import holders, image_checks, images, remote
from pvfsctl.access import warn_if_out_of_reach
from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.hypervisor import connect_option
from pvfsctl.source import parse_source
from pvfsctl.terms import POOLS, VOLUMES, Size, User, json_option, show, show_state, warn
from pvfsctl.units import show_size, whole_mib


@click.group()
def volume() -> None:
    """The disks of VMs."""


def _sector_size_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--sector-size",
        "block_size",
        type=click.Choice(["512", "4096"]),
        callback=lambda _context, _option, text: text and int(text),
        help=f"[default: {default}]",
    )


def _new_volume_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--vm", required=True, help="The VM that it belongs to."),
        click.option("--pool", shell_complete=POOLS, help="Needed if there are several."),
        click.option("--thin", is_flag=True, help="Take space only as it is written."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _parameters(daemon: Daemon, size: int, pool: str | None, **rest: Any) -> Item:
    """Of the call that makes a volume in a pool."""
    if pool is None:
        names = [item["name"] for item in daemon.call("pvfs_pool_list")]
        if len(names) != 1:
            raise click.UsageError(f"give --pool; the pools are: {', '.join(names) or 'none'}")
        (pool,) = names
    return {"pool": pool, "size_mib": whole_mib(size), **rest}


@volume.command()
@click.argument("name")
@click.argument("size", type=Size())
@_new_volume_options
@_sector_size_option("the drive's")
@pass_daemon
def create(daemon: Daemon, /, **options: Any) -> None:
    """Make a volume of zeros, and print its socket. SIZE is rounded up to whole MiB."""
    name = daemon.call("construct_pvfs_bdev", **_parameters(daemon, **options))
    click.echo(daemon.volume(name)["socket"])


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@volume.command()
@click.argument("name")
@click.argument("source")
@click.option("--vm", required=True, help="The VM that it belongs to.")
@click.option("--key-file", type=_FILE, help="A Ceph keyring or key, or a DH-HMAC-CHAP key.")
@click.option("--ceph-user", help="[default: admin]")
@click.option("--ceph-config", type=_FILE, help="[default: /etc/ceph/ceph.conf]")
@click.option("--host-nqn", help="[default: /etc/nvme/hostnqn, or nqn.2026-12.pvfs.host:HOSTNAME]")
@click.option("--device", help="A name, to schedule it with other volumes of that name.")
@_sector_size_option("the disk's")
@click.option("--read-only", is_flag=True, help="Any number of hosts may then use it at once.")
@pass_daemon
def connect(
    daemon: Daemon,
    /,
    name: str,
    source: str,
    vm: str,
    device: str | None,
    block_size: int | None,
    read_only: bool,
    **access: Any,
) -> None:
    """Serve a remote disk with its data, and print its socket. pvfsd keeps a copy of the key.

    SOURCE is rbd:POOL/[NAMESPACE/]IMAGE or nvme-tcp://ADDRESS[:PORT]/NQN.
    """
    try:
        with remote.bdev_for(daemon, parse_source(source), remote.Access(**access)) as bdev:
            daemon.call(
                "construct_pvfs_bdev",
                name=name,
                vm=vm,
                base_bdev=bdev,
                device=device,
                block_size=block_size,
                read_only=read_only,
            )
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    click.echo(daemon.volume(name)["socket"])


@volume.command("import")
@click.argument("name")
@click.argument("image", type=_FILE)
@click.option(
    "--format",
    "form",
    type=click.Choice(image_checks.FORMATS, case_sensitive=False),
    required=True,
    help="It is never guessed.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Take a raw image that looks like another format or cut short, or a sector size that "
    "does not fit the image.",
)
@_new_volume_options
@_sector_size_option("what the image needs")
@pass_daemon
def import_(daemon: Daemon, /, image: Path, form: str, force: bool, **options: Any) -> None:
    """Make a volume from a disk image, and print its socket. It appears only when it is whole."""
    with image_checks.checked(image, form, force) as source:
        if not source.size:
            raise click.ClickException(f"{image} is empty")
        options["block_size"] = source.sector_size(options["block_size"], force)
        images.copy_in(daemon, source.node, **_parameters(daemon, source.size, **options))
    click.echo(daemon.volume(options["name"])["socket"])


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.argument("image", type=click.Path(path_type=Path))
@click.option("--format", "form", type=images.EXPORT_FORMAT, required=True)
@pass_daemon
def export(daemon: Daemon, name: str, image: Path, form: str) -> None:
    """Copy a volume to a new image file. An attached one is copied as it is at this moment."""
    images.refuse_to_replace(image)
    with images.readable(daemon, name) as source:
        images.copy_out(daemon, source, image, form)


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.argument("size", type=Size())
@pass_daemon
def resize(daemon: Daemon, name: str, size: int) -> None:
    """Grow a volume to SIZE, also while it is attached."""
    daemon.call("bdev_pvfs_resize", name=name, size_mib=whole_mib(size))


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.option("--force", is_flag=True, help="Do not ask libvirt whether a domain has it.")
@connect_option
@pass_daemon
def delete(daemon: Daemon, name: str, force: bool, uri: str) -> None:
    """Delete a volume that no VM has. One in a pool loses its data; its snapshots stay.

    A remote disk keeps its data, and is only disconnected from this host.
    """
    bdev = daemon.find("bdev_pvfs_list", "volume", name).get("base_bdev", "")
    if not force:
        holders.refuse_if_held(daemon, name, uri)
    daemon.call("bdev_pvfs_delete", name=name)
    remote.release(daemon, bdev)


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.option("--user", type=User(), help="[default: nobody else]")
@click.option("--profile", help="The AppArmor profile that the client must also have.")
@pass_daemon
def allow(daemon: Daemon, name: str, user: int | None, profile: str | None) -> None:
    """Say who may use a volume's socket, besides root and pvfsd's user. attach does so itself."""
    daemon.call("bdev_pvfs_allow", name=name, client_uid=user, client_profile=profile)
    if user is not None:
        warn_if_out_of_reach(daemon.run_dir / "vhost", user)


@volume.command("list")
@json_option
@connect_option
@pass_daemon
def list_(daemon: Daemon, as_json: bool, uri: str) -> None:
    """Show volumes. Allocated space leaves out what is shared with snapshots."""
    columns = {
        "NAME": lambda item: item["name"],
        "VM": lambda item: item["vm"],
        "POOL": lambda item: item.get("pool") or item["source"] or f"bdev:{item['base_bdev']}",
        "KIND": lambda item: {True: "thin", False: "thick", None: "whole"}[item.get("thin")],
        "SIZE": lambda item: show_size(item["size_bytes"]),
        "ALLOCATED": lambda item: show_size(item.get("allocated_bytes")),
        "SERIAL": lambda item: item["serial"],
        "STATE": show_state,
    }
    volumes, sources = daemon.call("bdev_pvfs_list"), remote.sources(daemon)
    volumes = [item | {"source": sources.get(item.get("base_bdev"))} for item in volumes]
    held = holders.domains_or_warning(daemon, uri)
    for item in volumes:
        item["domains"] = None if held is None else held.get(item["name"], [])
    if any(item["domains"] for item in volumes):
        columns["DOMAIN"] = lambda item: ", ".join(item["domains"]) or "-"
    if any("dma" in item for item in volumes):
        columns["DMA"] = lambda item: item.get("dma", "-")
    show(volumes, columns, as_json)
    for item in (item for item in volumes if "dma_cause" in item and not as_json):
        warn(
            f"the data of '{item['name']}' is copied, since {item['dma_cause']}: {item['dma_fix']}"
        )
