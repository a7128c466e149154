"""pvfsctl backup"""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

import click

from pvfsctl import backup_making, backup_pruning, freezing, images, qemu_img
from pvfsctl.backup_folder import Backup, DamageError, VmFolder, Volume
from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.terms import POOLS, VMS, VOLUMES, json_option, show, vm_option
from pvfsctl.units import show_size, whole_mib
from pvfsctl.volume_choice import only_pool, volumes_of

_vm_argument = click.argument("vm", shell_complete=VMS)
_folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
_KEEP = click.IntRange(1)


@click.group()
def backup() -> None:
    """Copies of a VM's volumes in a folder, as chains of qcow2 images."""
    os.umask(0o077)


@backup.command()
@_vm_argument
@click.argument("folder", type=click.Path(file_okay=False, allow_dash=True))
@click.option("--full", is_flag=True, help="Begin a new chain, which needs no earlier backup.")
@click.option(
    "--skip", multiple=True, metavar="VOLUME", shell_complete=VOLUMES, help="Leave it out."
)
@click.option("--keep", type=_KEEP, help="Afterwards, prune all but so many.")
@freezing.options
@pass_daemon
def create(
    daemon: Daemon,
    vm: str,
    folder: str,
    full: bool,
    skip: tuple[str, ...],
    keep: int | None,
    uri: str | None,
) -> None:
    """Back up a VM's volumes as they are at one instant, and print the backup's number.

    The first backup in a FOLDER is full, and later ones hold what has changed. With - as the
    FOLDER, a full one goes to standard output as a tar archive.
    """
    order = backup_making.Order(daemon, vm, volumes_of(daemon, vm, skip), uri)
    if folder == "-":
        if keep:
            raise click.UsageError("--keep needs a folder")
        backup_making.as_stream(order)
        order.note_success()
        return
    made = backup_making.into_folder(order, Path(folder), full)
    click.echo(made.number)
    found = VmFolder(made.path.parent)
    # A prune reads these anyway, and a backup on a damaged chain is no success.
    with found.reading():
        for volume in made.volumes if keep else ():
            found.verify_volume(made, volume)
    order.note_success()
    if keep:
        backup_pruning.prune(VmFolder(found.path, found.verified), keep)


def _folders(folder: Path, vm: str | None) -> list[VmFolder]:
    if vm:
        return [VmFolder.existing(folder, vm)]
    found = (
        VmFolder(path)
        for path in sorted(folder.iterdir())
        if path.is_dir() and os.access(path, os.R_OK)
    )
    return [each for each in found if each.numbers()]


def _listed(folder: VmFolder) -> Iterator[Item]:
    for number in folder.numbers():
        item = {"vm": unquote(folder.path.name), "backup": number}
        try:
            made = folder.backup(number)
            for volume in made.volumes:
                folder.refuse_known_damage(made, volume)
        except DamageError as error:
            yield item | {"damage": error.message}
            continue
        yield item | {
            "vm": made.vm,
            "created": made.created,
            "full": not any(volume.parent for volume in made.volumes),
            "frozen": made.frozen,
            "stored_bytes": sum(volume.image["bytes"] for volume in made.volumes),
            "images": {volume.name: str(made.image_of(volume)) for volume in made.volumes},
        }


@backup.command("list")
@_folder_argument
@vm_option
@json_option
def list_(folder: Path, vm: str | None, as_json: bool) -> None:
    """Show the backups in a folder. Only verify reads their data."""
    items: list[Item] = []
    for each in _folders(folder, vm):
        with each.reading():
            items += _listed(each)
    columns = {
        "VM": lambda item: item["vm"],
        "BACKUP": lambda item: item["backup"],
        "CREATED": lambda item: (
            datetime.fromtimestamp(item["created"]).isoformat(" ") if "created" in item else ""
        ),
        "KIND": lambda item: {True: "full", False: "changes", None: "damaged"}[item.get("full")],
        "FROZEN": lambda item: {True: "yes", False: "no", None: ""}[item.get("frozen")],
        "STORED": lambda item: show_size(item.get("stored_bytes")),
        "VOLUMES": lambda item: item.get("damage") or " ".join(item["images"]),
    }
    show(items, columns, as_json)


@backup.command()
@_vm_argument
@_folder_argument
@click.option("--backup", "number", type=_KEEP, help="Only this one, and those that it needs.")
def verify(vm: str, folder: Path, number: int | None) -> None:
    """Check a VM's backups against their checksums. It needs no pvfsd."""
    found, damaged = VmFolder.existing(folder, vm), 0
    with found.reading():
        for each in [number] if number else found.numbers():
            try:
                made = found.backup(each)
                for volume in made.volumes:
                    found.verify_volume(made, volume)
                    found.verify_file(made.ranges_of(volume), volume.ranges)
                click.echo(f"Backup {each} is sound.")
            except DamageError as error:
                click.echo(f"Backup {each} is not sound: {error.message}")
                damaged += 1
    if damaged:
        raise click.ClickException(f"not sound: {damaged} of the backups")


def _chosen(made: Backup, names: tuple[str, ...]) -> list[Volume]:
    if missing := set(names) - {volume.name for volume in made.volumes}:
        raise click.ClickException(f"backup {made.number} has no volume '{min(missing)}'")
    return [volume for volume in made.volumes if volume.name in names or not names]


@backup.command()
@_vm_argument
@_folder_argument
@click.option("--backup", "number", type=_KEEP, help="[default: the latest]")
@click.option("--volume", "names", multiple=True, help="Only this one. It may be repeated.")
@click.option(
    "--pool", shell_complete=POOLS, help="[default: the pool of that name, or the only one]"
)
@click.option(
    "--as",
    "copy",
    metavar="NEW_VM",
    help="Beside the original: each volume is named NEW_VM-NAME, and has a new serial.",
)
@pass_daemon
def restore(
    daemon: Daemon,
    vm: str,
    folder: Path,
    number: int | None,
    names: tuple[str, ...],
    pool: str | None,
    copy: str | None,
) -> None:
    """Make a VM's volumes again, with their names, serials and policy, and print their sockets.

    They appear only when all are whole. No volume is ever overwritten.
    """
    found = VmFolder.existing(folder, vm)
    pools = [item["name"] for item in daemon.call("pvfs_pool_list")]
    with found.reading(), images.importing(daemon) as drafts:
        made = found.backup(number or found.numbers()[-1])
        volumes = _chosen(made, names)
        begun = [
            drafts.begin(
                name=f"{copy}-{volume.name}" if copy else volume.name,
                uuid=None if copy else volume.uuid,
                vm=copy or made.vm,
                pool=pool or (volume.pool if volume.pool in pools else only_pool(daemon)),
                size_mib=whole_mib(volume.size_bytes),
                thin=volume.thin,
                block_size=volume.block_size,
            )
            for volume in volumes
        ]
        for volume, draft in zip(volumes, begun, strict=True):
            found.verify_volume(made, volume)
            drafts.fill(
                draft, qemu_img.qcow2_node(made.image_of(volume)), f"Restoring {volume.name}"
            )
        for volume, draft in zip(volumes, begun, strict=True):
            drafts.finish(draft, read_only=volume.read_only, **made.policy)
    for draft in begun:
        click.echo(daemon.socket_of(draft["draft_of"]))


@backup.command()
@_vm_argument
@_folder_argument
@click.option("--keep", type=_KEEP, required=True, help="How many of the latest stay.")
def prune(vm: str, folder: Path, keep: int) -> None:
    """Remove a VM's older backups. The oldest that stays becomes a full one. It needs no pvfsd."""
    for number in backup_pruning.prune(VmFolder.existing(folder, vm), keep):
        click.echo(f"Backup {number} is removed.")
