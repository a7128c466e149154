"""pvfsctl volume"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pvfsctl import exporting, holders, image_checks, images, jobs, remote
from pvfsctl.access import warn_if_out_of_reach
from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.disk_reading import volume_now
from pvfsctl.hypervisor import connect_option
from pvfsctl.source import parse_source
from pvfsctl.terms import (
    POOLS,
    VMS,
    VOLUMES,
    Size,
    User,
    json_option,
    of_vm,
    show,
    show_state,
    vm_option,
    warn,
)
from pvfsctl.units import show_size, whole_mib
from pvfsctl.volume_choice import only_pool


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
    return {"pool": pool or only_pool(daemon), "size_mib": whole_mib(size), **rest}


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
        with images.importing(daemon) as drafts:
            draft = drafts.begin(**_parameters(daemon, source.size, **options))
            with source.node.unchanging():
                drafts.fill(draft, source.node.name, "Importing")
            drafts.finish(draft)
    click.echo(daemon.volume(options["name"])["socket"])


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@exporting.image_argument
@exporting.format_option
@pass_daemon
def export(daemon: Daemon, name: str, image: str, form: str) -> None:
    """Copy a volume as it is at this moment to a new image file, or with - to standard output."""
    with exporting.destination(image) as file, volume_now(daemon, name) as source:
        exporting.write_image(source, file, form)


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.argument("size")
@pass_daemon
def resize(daemon: Daemon, name: str, size: str) -> None:
    """Grow a volume to SIZE, or with +SIZE by so much, also while it is attached."""
    before, plus, amount = size.strip().rpartition("+")
    wanted = Size().convert(size if before else amount, None, None)
    if plus:
        wanted += daemon.volume(name)["size_bytes"]
    daemon.call("bdev_pvfs_resize", name=name, size_mib=whole_mib(wanted))


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.argument("new_name")
@holders.force_option
@connect_option
@pass_daemon
def rename(daemon: Daemon, name: str, new_name: str, force: bool, uri: str) -> None:
    """Rename a volume that no VM has, and print its new socket. Its snapshots follow."""
    if not force:
        holders.refuse_if_held(daemon, name, uri)
    daemon.call("bdev_pvfs_set", name=name, new_name=new_name)
    click.echo(daemon.volume(new_name).get("socket", ""))


@volume.command("set")
@click.argument("name", shell_complete=VOLUMES)
@click.option(
    "--vm",
    shell_complete=VMS,
    help="Give it, with its snapshots, to this VM. No VM may have it now.",
)
@click.option(
    "--thin/--thick", default=None, help="Give up its reservation, or reserve its whole size."
)
@holders.force_option
@connect_option
@pass_daemon
def set_(
    daemon: Daemon, name: str, vm: str | None, thin: bool | None, force: bool, uri: str
) -> None:
    """Change a volume's VM or its kind. Its data and its serial stay."""
    if vm is None and thin is None:
        raise click.UsageError("give --vm, --thin or --thick")
    if vm not in (None, daemon.find("bdev_pvfs_list", "volume", name)["vm"]) and not force:
        holders.refuse_if_held(daemon, name, uri)
    daemon.call("bdev_pvfs_set", name=name, vm=vm, thin=thin)


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.argument("pool", shell_complete=POOLS)
@jobs.wait_option
@click.option(
    "--force",
    is_flag=True,
    help="With its own POOL: keep this copy, though the target of its move may have a newer one.",
)
@pass_daemon
def move(daemon: Daemon, name: str, pool: str, wait: bool, force: bool) -> None:
    """Move a volume with its snapshots to another pool, also while its guest runs."""
    jobs.start(daemon, "Moving", wait, "bdev_pvfs_move", name=name, pool=pool, force=force)


@volume.command()
@click.argument("name", shell_complete=VOLUMES)
@click.option("--wipe", is_flag=True, help="First write zeros over the space that only it has.")
@click.option("--with-snapshots", is_flag=True, help="Wipe and delete its snapshots too.")
@holders.force_option
@connect_option
@pass_daemon
def delete(daemon: Daemon, /, name: str, force: bool, uri: str, **how: bool) -> None:
    """Delete a volume that no VM has. One in a pool loses its data; its snapshots stay.

    A remote disk keeps its data, and is only disconnected from this host.
    """
    found = daemon.find("bdev_pvfs_list", "volume", name)
    if not force:
        holders.refuse_if_held(daemon, name, uri)
    jobs.start(daemon, "Wiping", True, "bdev_pvfs_delete", name=name, **how)
    remote.release(daemon, found.get("base_bdev", ""))
    for item in of_vm(daemon.call("pvfs_snapshot_list"), found["vm"]) if how["wipe"] else ():
        if not item["has_volume"]:
            warn(
                f"snapshot {item['volume']}@{item['name']} of that VM's deleted volume is not wiped"
            )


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
@vm_option
@json_option
@connect_option
@pass_daemon
def list_(daemon: Daemon, vm: str | None, as_json: bool, uri: str) -> None:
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
    volumes, sources = of_vm(daemon.call("bdev_pvfs_list"), vm), remote.sources(daemon)
    volumes = [item | {"source": sources.get(item.get("base_bdev", ""))} for item in volumes]
    held = holders.domains_or_warning(daemon, uri)
    for item in volumes:
        item["domains"] = None if held is None else held.get(item["name"], [])
    if any("origin" in item for item in volumes):
        columns["ORIGIN"] = lambda item: item.get("origin", "-")
    if any(item["domains"] for item in volumes):
        columns["DOMAIN"] = lambda item: ", ".join(item["domains"]) or "-"
    if any("dma" in item for item in volumes):
        columns["DMA"] = lambda item: item.get("dma", "-")
    show(volumes, columns, as_json)
    for item in (item for item in volumes if "dma_cause" in item and not as_json):
        warn(
            f"the data of '{item['name']}' is copied, since {item['dma_cause']}: {item['dma_fix']}"
        )
