"""What a command means where it names no volume, or no pool."""

from collections.abc import Collection

import click

from pvfsctl.client import Daemon, Item


def only_pool(daemon: Daemon) -> str:
    names = [item["name"] for item in daemon.call("pvfs_pool_list")]
    if len(names) != 1:
        raise click.UsageError(f"give --pool; the pools are: {', '.join(names) or 'none'}")
    return str(names[0])


def volumes_of(daemon: Daemon, vm: str, skip: Collection[str] = ()) -> list[Item]:
    """Those that a snapshot or a backup of the VM has. None is left out without being named."""
    volumes = [
        item
        for item in daemon.call("bdev_pvfs_list")
        if item["vm"] == vm and "draft_of" not in item
    ]
    if not volumes:
        raise click.ClickException(f"no volume belongs to a VM '{vm}'")
    if unknown := set(skip) - {item["name"] for item in volumes}:
        raise click.ClickException(f"VM '{vm}' has no volume '{min(unknown)}'")
    if not (volumes := [item for item in volumes if item["name"] not in skip]):
        raise click.ClickException(f"all volumes of VM '{vm}' are skipped")
    for name in (item["name"] for item in volumes if "pool" not in item):
        raise click.ClickException(
            f"volume '{name}' is in no pool, so has no snapshots: leave it out with --skip {name}"
        )
    return volumes
