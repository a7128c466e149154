"""pvfsctl snapshot"""

from datetime import datetime
from pathlib import Path

import click

from pvfsctl import images
from pvfsctl.client import Daemon, pass_daemon
from pvfsctl.terms import SNAPSHOTS, VOLUMES, json_option, show
from pvfsctl.units import show_size


@click.group()
def snapshot() -> None:
    """Volumes as they were at one moment.

    Where a snapshot's name alone could mean several, write POOL/NAME.
    """


@snapshot.command()
@click.argument("volume", shell_complete=VOLUMES)
@click.argument("name")
@pass_daemon
def create(daemon: Daemon, volume: str, name: str) -> None:
    """Take a snapshot, with every write that has been acknowledged."""
    daemon.call("pvfs_snapshot_create", volume=volume, name=name)


@snapshot.command()
@click.argument("snapshot", shell_complete=SNAPSHOTS)
@click.argument("name")
@click.option("--vm", required=True, help="The VM that the new volume belongs to.")
@click.option("--read-only", is_flag=True)
@pass_daemon
def clone(daemon: Daemon, snapshot: str, name: str, vm: str, read_only: bool) -> None:
    """Make a thin volume that starts as the snapshot, and print its socket."""
    daemon.call("bdev_pvfs_clone", snapshot=snapshot, name=name, vm=vm, read_only=read_only)
    click.echo(daemon.volume(name)["socket"])


@snapshot.command()
@click.argument("name", shell_complete=SNAPSHOTS)
@click.argument("image", type=click.Path(path_type=Path))
@click.option("--format", "form", type=images.EXPORT_FORMAT, required=True)
@pass_daemon
def export(daemon: Daemon, name: str, image: Path, form: str) -> None:
    """Copy a snapshot to a new image file."""
    images.refuse_to_replace(image)
    with images.clone_of(daemon, name) as clone:
        images.copy_out(daemon, clone, image, form)


@snapshot.command()
@click.argument("name", shell_complete=SNAPSHOTS)
@pass_daemon
def delete(daemon: Daemon, name: str) -> None:
    """Delete a snapshot. Its clones keep their data."""
    daemon.call("pvfs_snapshot_delete", name=name)


@snapshot.command("list")
@json_option
@pass_daemon
def list_(daemon: Daemon, as_json: bool) -> None:
    """Show snapshots."""
    columns = {
        "NAME": lambda item: item["name"],
        "VOLUME": lambda item: item["volume"],
        "POOL": lambda item: item["pool"],
        "SIZE": lambda item: show_size(item["size_bytes"]),
        "ALLOCATED": lambda item: show_size(item["allocated_bytes"]),
        "CREATED": lambda item: datetime.fromtimestamp(item["created"]).isoformat(" "),
    }
    show(daemon.call("pvfs_snapshot_list"), columns, as_json)
