"""pvfsctl pool"""

import contextlib
from pathlib import Path

import click

from pvfsctl import devices, holders
from pvfsctl.client import Daemon, pass_daemon
from pvfsctl.hypervisor import connect_option
from pvfsctl.terms import POOLS, Size, json_option, show, show_state, warn
from pvfsctl.units import MIB, show_size, whole_mib


@click.group()
def pool() -> None:
    """Drives that hold volumes.

    A DEVICE is a file, a block device, the PCI address of an NVMe drive, or bdev:NAME.
    """


@pool.command()
@click.argument("name")
@click.argument("device")
@click.option("--size", type=Size(), help="Make DEVICE as a new file of this size.")
@click.option("--cluster", type=Size(), help="The unit of allocation.  [default: 4M]")
@click.option("--force", is_flag=True, help="Destroy any data on the device.")
@pass_daemon
def create(
    daemon: Daemon, name: str, device: str, size: int | None, cluster: int | None, force: bool
) -> None:
    """Make a pool on an empty device."""
    making = (
        devices.new_file(daemon, Path(device), whole_mib(size) * MIB)
        if size
        else contextlib.nullcontext()
    )
    with making, devices.bdev_for(daemon, device) as bdev:
        cluster_kib = cluster and -(-cluster // 1024)
        daemon.call(
            "pvfs_pool_create", name=name, base_bdev=bdev, cluster_kib=cluster_kib, force=force
        )


@pool.command("import")
@click.argument("device")
@click.option("--name", help="Instead of the name that the pool was made with.")
@pass_daemon
def import_(daemon: Daemon, device: str, name: str | None) -> None:
    """Take in a pool, with its volumes and snapshots, from its device alone."""
    with devices.bdev_for(daemon, device) as bdev:
        click.echo(daemon.call("pvfs_pool_import", base_bdev=bdev, name=name))


@pool.command()
@click.argument("name", shell_complete=POOLS)
@connect_option
@pass_daemon
def remove(daemon: Daemon, name: str, uri: str) -> None:
    """Stop serving a pool. Its device keeps all the data, and can be imported again."""
    bdev = daemon.find("pvfs_pool_list", "pool", name)["base_bdev"]
    volumes = [item["name"] for item in daemon.call("bdev_pvfs_list") if item.get("pool") == name]
    daemon.call("pvfs_pool_remove", name=name)
    devices.release(daemon, bdev)
    held = holders.domains_or_warning(daemon, uri) or {}
    for volume in volumes:
        for domain in held.get(volume, []):
            warn(f"domain '{domain}' has volume '{volume}', and cannot start until that is back")


@pool.command("list")
@json_option
@pass_daemon
def list_(daemon: Daemon, as_json: bool) -> None:
    """Show pools and their space. Reserved space is free, but promised to thick volumes."""
    columns = {
        "NAME": lambda item: item["name"],
        "SIZE": lambda item: show_size(item.get("size_bytes")),
        "USED": lambda item: show_size(item.get("used_bytes")),
        "RESERVED": lambda item: show_size(item.get("reserved_bytes")),
        "AVAILABLE": lambda item: show_size(item.get("available_bytes")),
        "DEVICE": lambda item: item["source"] or f"bdev:{item['base_bdev']}",
        "STATE": show_state,
    }
    sources = devices.sources(daemon)
    pools = daemon.call("pvfs_pool_list")
    show([item | {"source": sources.get(item["base_bdev"])} for item in pools], columns, as_json)
