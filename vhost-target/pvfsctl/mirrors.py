"""pvfsctl pool: the commands for a pool's drives."""

import contextlib
import datetime
import json
import operator
from collections.abc import Iterator
from pathlib import Path

import click

from pvfsctl import devices, jobs
from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.nvme import pci_address
from pvfsctl.terms import POOLS, Size, json_option, show

DAY_S = 86400

_pool_argument = click.argument("name", shell_complete=POOLS)
_force_option = click.option("--force", is_flag=True, help="Destroy any data on the new device.")
_size_option = click.option("--size", type=Size(), help="Make it as a new file of this size.")


def drive_name(drive: Item) -> str:
    return str(drive.get("source") or f"bdev:{drive['base_bdev']}")


def _place(device: str) -> str | Path:
    return pci_address(device) or Path(device).resolve()


def _bdev_of(pool: Item, device: str) -> str | None:
    """Also for a drive that is missing."""
    for drive in pool["drives"]:
        if device == f"bdev:{drive['base_bdev']}" or _place(drive_name(drive)) == _place(device):
            return str(drive["base_bdev"])
    return None


def _own_bdev(pool: Item, device: str) -> str:
    if bdev := _bdev_of(pool, device):
        return bdev
    drives = " and ".join(map(drive_name, pool["drives"]))
    raise click.ClickException(f"pool '{pool['name']}' is on {drives}, and not on {device}")


def _pool(daemon: Daemon, name: str) -> Item:
    return daemon.find("pvfs_pool_list", "pool", name)


@contextlib.contextmanager
def _releasing_dropped(daemon: Daemon, pool: Item) -> Iterator[None]:
    """Unlocks the drives that the pool no longer has afterwards."""
    try:
        yield
    finally:
        kept = {drive["base_bdev"] for drive in _pool(daemon, pool["name"])["drives"]}
        for drive in pool["drives"]:
            if drive["base_bdev"] not in kept:
                devices.release(daemon, drive["base_bdev"])


def _attach(
    daemon: Daemon, pool: Item, device: str, size: int | None, wait: bool, **params: object
) -> None:
    known = _bdev_of(pool, device)
    with daemon.connection() as call:
        with (
            _releasing_dropped(daemon, pool),
            devices.maybe_new_file(daemon, device, size, pool.get("sparse", False)),
            devices.bdev_for(daemon, f"bdev:{known}" if known else device) as bdev,
        ):
            job = call("pvfs_pool_attach", name=pool["name"], base_bdev=bdev, **params)
        if job is not True and wait:
            jobs.follow(call, job, f"Rebuilding {device}")
        elif job is not True:
            click.echo(job)


@click.command()
@_pool_argument
@click.argument("device")
@_size_option
@_force_option
@jobs.wait_option
@pass_daemon
def attach(
    daemon: Daemon, name: str, device: str, size: int | None, force: bool, wait: bool
) -> None:
    """Make a pool a mirror, with DEVICE as its second drive, while its volumes are in use.

    If the mirror lacks a drive, DEVICE takes its place. Naming that drive itself tries it again.
    """
    _attach(daemon, _pool(daemon, name), device, size, wait, force=force)


@click.command()
@_pool_argument
@click.argument("old")
@click.argument("new")
@click.option("--no-scrub", is_flag=True, help="Drop OLD at once, though it still works.")
@_size_option
@_force_option
@jobs.wait_option
@pass_daemon
def replace(
    daemon: Daemon,
    name: str,
    old: str,
    new: str,
    no_scrub: bool,
    size: int | None,
    force: bool,
    wait: bool,
) -> None:
    """Put the device NEW in the place of one of a mirror's drives.

    The pool has only one copy of its data until the rebuild has ended. So if both drives work,
    it is scrubbed first, also with --no-wait: OLD may have blocks that the other cannot read.
    """
    pool = _pool(daemon, name)
    replaces = _own_bdev(pool, old)
    if not no_scrub and [drive["state"] for drive in pool["drives"]] == ["current"] * 2:
        jobs.start(daemon, f"Scrubbing {name}", True, "pvfs_pool_scrub", name=name)
    _attach(daemon, pool, new, size, wait, force=force, replaces=replaces)


@click.command()
@_pool_argument
@click.argument("device")
@click.option(
    "--accept-lost-writes",
    is_flag=True,
    help="If the pool is offline: go on with the other drive, and lose all that only DEVICE has.",
)
@pass_daemon
def detach(daemon: Daemon, name: str, device: str, accept_lost_writes: bool) -> None:
    """Take a drive out of a mirror, working or not. The pool goes on with the other alone."""
    pool = _pool(daemon, name)
    with _releasing_dropped(daemon, pool):
        bdev = _own_bdev(pool, device)
        daemon.call(
            "pvfs_pool_detach", name=name, base_bdev=bdev, accept_lost_writes=accept_lost_writes
        )


def _show_scrub(report: Item) -> None:
    ended = datetime.datetime.fromtimestamp(report["ended"]).astimezone()
    kinds = ("repaired", "unreadable", "differing")
    counts = ", ".join(f"{report[f'{kind}_blocks']} {kind}" for kind in kinds)
    when = f"ended at {ended:%F %T}" if report["ended"] else "has not ended"
    click.echo(f"The last scrub {when}. Blocks of 4 KiB: {counts}.")
    columns = {"VOLUME": lambda item: item["name"], "FIRST BYTE": lambda item: item["first_offset"]}
    columns |= {kind.upper(): operator.itemgetter(f"{kind}_blocks") for kind in kinds}
    if report["volumes"]:
        show(report["volumes"], columns, False)
    if report["has_more_volumes"]:
        click.echo("More volumes or snapshots are affected than are listed.")


@click.command()
@_pool_argument
@click.option(
    "--trust",
    metavar="DEVICE",
    help="Where the drives differ, copy this one's blocks to the other.",
)
@jobs.wait_option
@pass_daemon
def scrub(daemon: Daemon, name: str, trust: str | None, wait: bool) -> None:
    """Read all of a pool's data from each drive, and repair what only one can read.

    The exit status is 1 if blocks are left that cannot be read, or that differ.
    """
    trusted = _own_bdev(_pool(daemon, name), trust) if trust else None
    jobs.start(daemon, f"Scrubbing {name}", wait, "pvfs_pool_scrub", name=name, trust=trusted)
    if wait:
        _show_scrub(_pool(daemon, name)["scrub"])


@click.command("set")
@_pool_argument
@click.option(
    "--scrub-days",
    type=click.IntRange(0, 36500),
    required=True,
    help="How often a mirror is scrubbed. 0 is never, and a new one has 30.",
)
@pass_daemon
def set_(daemon: Daemon, name: str, scrub_days: int) -> None:
    """Change a pool's settings."""
    daemon.call("pvfs_pool_set", name=name, scrub_interval_s=scrub_days * DAY_S)


@click.command()
@_pool_argument
@json_option
@pass_daemon
def status(daemon: Daemon, name: str, as_json: bool) -> None:
    """Show a pool's health, each of its drives, and what its last scrub has found."""
    pool = _pool(daemon, name)
    if as_json:
        click.echo(json.dumps(pool, indent=2))
        return
    cause = pool.get("reason") or pool.get("failure")
    click.echo(f"Pool '{name}' is {pool['health']}" + (f": {cause}" if cause else "."))
    columns = {
        "DRIVE": drive_name,
        "REPAIRED BLOCKS": lambda drive: drive.get("repaired_blocks", "-"),
        "STATE": lambda drive: ": ".join(filter(None, [drive["state"], drive.get("reason")])),
    }
    show(pool["drives"], columns, False)
    if "scrub" in pool:
        _show_scrub(pool["scrub"])


COMMANDS = (attach, replace, detach, scrub, set_, status)
