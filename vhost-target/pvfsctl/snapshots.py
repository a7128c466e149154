"""pvfsctl snapshot"""

import contextlib
import re
import sys
from datetime import UTC, datetime

import click

from pvfsctl import exporting, freezing, holders
from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.disk_reading import reading
from pvfsctl.hypervisor import connect_option
from pvfsctl.terms import SNAPSHOTS, VMS, VOLUMES, json_option, of_vm, show, vm_option
from pvfsctl.units import show_size
from pvfsctl.volume_choice import volumes_of

_MOST_CLONES = 1000

_skip_option = click.option(
    "--skip", multiple=True, metavar="VOLUME", shell_complete=VOLUMES, help="Leave it out."
)


@click.group()
def snapshot() -> None:
    """Volumes as they were at one moment.

    A snapshot is named VOLUME@NAME. NAME alone will do where only one snapshot has it.
    """


def _reference(item: Item) -> str:
    return f"{item['pool']}/{item['volume']}@{item['name']}"


def _ways_to_name(item: Item) -> set[str]:
    pools, volumes = ("", f"{item['pool']}/"), ("", f"{item['volume']}@")
    return {pool + volume + item["name"] for pool in pools for volume in volumes}


def _take_of_vm(daemon: Daemon, vm: str, name: str, skip: tuple[str, ...], uri: str | None) -> None:
    volumes = [item["name"] for item in volumes_of(daemon, vm, skip)]
    with freezing.frozen(daemon, volumes, uri):
        daemon.call("pvfs_snapshot_create", volumes=volumes, name=name)


@snapshot.command()
@click.argument("words", metavar="[VOLUME] NAME", nargs=-1, required=True, shell_complete=VOLUMES)
@click.option("--vm", shell_complete=VMS, help="All of this VM's volumes, at one instant.")
@_skip_option
@freezing.options
@pass_daemon
def create(
    daemon: Daemon, words: tuple[str, ...], vm: str | None, skip: tuple[str, ...], uri: str | None
) -> None:
    """Take a snapshot, with every write that has been acknowledged.

    Give VOLUME NAME, VOLUME@NAME, or --vm VM NAME. Only the last freezes file systems.
    """
    match "@".join(words).split("@"), vm:
        case [name], str():
            _take_of_vm(daemon, vm, name, skip, uri)
        case [volume, name], None if not skip:
            daemon.call("pvfs_snapshot_create", volume=volume, name=name)
        case _:
            raise click.UsageError(
                "give VOLUME NAME, VOLUME@NAME, or --vm VM NAME; --skip goes with --vm"
            )


@snapshot.command()
@click.argument("series")
@click.option("--vm", required=True, shell_complete=VMS)
@click.option("--keep", type=click.IntRange(1), required=True, help="How many of the series stay.")
@_skip_option
@freezing.options
@pass_daemon
def rotate(
    daemon: Daemon, series: str, vm: str, keep: int, skip: tuple[str, ...], uri: str | None
) -> None:
    """Snapshot a VM as SERIES-TIME, print that name, and delete the oldest of the series."""
    name = f"{series}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    _take_of_vm(daemon, vm, name, skip, uri)
    click.echo(name)

    # By the order of taking, whatever the clock has done. Those from before a restore are oldest.
    listed = sorted(
        of_vm(daemon.call("pvfs_snapshot_list"), vm), key=lambda item: item["has_volume"]
    )
    for volume in volumes_of(daemon, vm, skip):
        ours = [
            item
            for item in listed
            if item["volume"] == volume["name"]
            and re.fullmatch(re.escape(series) + r"-[0-9]{8}T[0-9]{6}Z", item["name"])
        ]
        for item in ours[:-keep]:
            daemon.call("pvfs_snapshot_delete", name=_reference(item))


def _taken_together(daemon: Daemon, vm: str, name: str, skip: tuple[str, ...]) -> list[str]:
    listed = {
        (item["volume"], item["name"]): item
        for item in daemon.call("pvfs_snapshot_list")
        if item["has_volume"]
    }
    found = []
    for volume in volumes_of(daemon, vm, skip):
        if volume.get("connected") or "job" in volume:
            raise click.ClickException(
                f"volume '{volume['name']}' is attached or being moved: shut its VM down, or wait"
            )
        if not (item := listed.get((volume["name"], name))):
            raise click.ClickException(
                f"there is no snapshot '{volume['name']}@{name}': leave its volume out with "
                f"--skip {volume['name']}"
            )
        found.append(item)
    if len({item["instant"] for item in found}) > 1:
        raise click.ClickException(
            f"the snapshots '{name}' of VM '{vm}' were not taken at one instant: roll each "
            "volume back by itself"
        )
    return [_reference(item) for item in found]


@snapshot.command()
@click.argument("name", shell_complete=SNAPSHOTS)
@click.option(
    "--vm", shell_complete=VMS, help="All of this VM's volumes, to their snapshots of that name."
)
@_skip_option
@holders.force_option
@connect_option
@pass_daemon
def rollback(
    daemon: Daemon, name: str, vm: str | None, skip: tuple[str, ...], force: bool, uri: str
) -> None:
    """Give a volume a snapshot's data again. What it has written since is lost.

    It must not be attached. It keeps its serial, its size, its kind and all its snapshots.
    """
    if skip and not vm:
        raise click.UsageError("--skip goes with --vm")
    references = _taken_together(daemon, vm, name, skip) if vm else [name]
    volumes = [
        item["volume"]
        for item in daemon.call("pvfs_snapshot_list")
        if set(references) & _ways_to_name(item)
    ]
    # Just after a restart, pvfsd does not know of a QEMU that has yet to reconnect.
    if (
        not force
        and len(volumes) == len(references)
        and (running := holders.running_with(daemon, volumes, uri))
    ):
        raise click.ClickException(
            f"domain '{running[0].name}' is running with that volume: shut it down first"
        )
    for index, reference in enumerate(references):
        try:
            daemon.call("pvfs_snapshot_rollback", name=reference)
        except click.ClickException as error:
            error.message += (
                ". Other volumes have gone back already: run this again before the VM starts."
                * bool(index)
            )
            raise


@snapshot.command()
@click.argument("snapshot", shell_complete=SNAPSHOTS)
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--vm", required=True, help="The VM that the new volumes belong to.")
@click.option(
    "--count",
    type=click.IntRange(1, _MOST_CLONES),
    help="Make so many, with 1, 2 and so on for each {} in NAME and in --vm.",
)
@click.option("--read-only", is_flag=True)
@pass_daemon
def clone(
    daemon: Daemon,
    snapshot: str,
    names: tuple[str, ...],
    vm: str,
    count: int | None,
    read_only: bool,
) -> None:
    """Make thin volumes that start as the snapshot, and print their sockets. All, or none."""
    wanted = [(name, vm) for name in names]
    if count:
        if not all("{}" in name for name in names):
            raise click.UsageError("with --count, NAME needs a {} for the number")
        numbers = map(str, range(1, count + 1))
        wanted = [(name.replace("{}", n), vm.replace("{}", n)) for n in numbers for name in names]
    with contextlib.ExitStack() as undoing, daemon.connection() as call:
        for name, owner in wanted:
            call("bdev_pvfs_clone", snapshot=snapshot, name=name, vm=owner, read_only=read_only)
            undoing.callback(daemon.undo, "bdev_pvfs_delete", name)
        undoing.pop_all()
    sockets = {item["name"]: item.get("socket", "") for item in daemon.call("bdev_pvfs_list")}
    click.echo("\n".join(sockets[name] for name, _ in wanted))


@snapshot.command()
@click.argument("name", shell_complete=SNAPSHOTS)
@exporting.image_argument
@exporting.format_option
@pass_daemon
def export(daemon: Daemon, name: str, image: str, form: str) -> None:
    """Copy a snapshot to a new image file, or with - to standard output."""
    with (
        exporting.destination(image) as file,
        reading(daemon, "export", snapshot=name) as (source,),
    ):
        exporting.write_image(source, file, form)


@snapshot.command()
@click.argument("name", shell_complete=SNAPSHOTS)
@click.argument("command", nargs=-1)
@pass_daemon
def serve(daemon: Daemon, name: str, command: tuple[str, ...]) -> None:
    """Serve a snapshot read-only over NBD, on a socket that only you can open.

    It prints the address, and serves until Ctrl-C. Or it runs the COMMAND after --, with the
    socket's path for each {}, and ends with it.
    """
    with reading(daemon, "serve", snapshot=name) as (source,):
        status = exporting.serve(source, command)
    sys.exit(status)


@snapshot.command()
@click.argument("name", shell_complete=SNAPSHOTS)
@click.option(
    "--vm", shell_complete=VMS, help="This VM's snapshots of that name, of all its volumes."
)
@pass_daemon
def delete(daemon: Daemon, name: str, vm: str | None) -> None:
    """Delete a snapshot. Its clones keep their data."""
    references = [name]
    if vm:
        references = [
            _reference(item)
            for item in of_vm(daemon.call("pvfs_snapshot_list"), vm)
            if item["name"] == name
        ]
    if not references:
        raise click.ClickException(f"VM '{vm}' has no snapshot '{name}'")
    for reference in references:
        daemon.call("pvfs_snapshot_delete", name=reference)


@snapshot.command("list")
@vm_option
@json_option
@pass_daemon
def list_(daemon: Daemon, vm: str | None, as_json: bool) -> None:
    """Show snapshots."""
    columns = {
        "NAME": lambda item: item["name"],
        "VOLUME": lambda item: item["volume"] + " (deleted)" * (not item["has_volume"]),
        "POOL": lambda item: item["pool"],
        "SIZE": lambda item: show_size(item["size_bytes"]),
        "ALLOCATED": lambda item: show_size(item["allocated_bytes"]),
        "CREATED": lambda item: datetime.fromtimestamp(item["created"]).isoformat(" "),
    }
    show(of_vm(daemon.call("pvfs_snapshot_list"), vm), columns, as_json)
