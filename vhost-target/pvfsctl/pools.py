"""pvfsctl pool"""

import contextlib
import errno
import json
from collections.abc import Callable
from pathlib import Path

import click

from pvfsctl import devices, holders, mirrors
from pvfsctl.client import NO_MIRROR_STATUS, UNLIMITED_S, Daemon, Item, RefusedError, pass_daemon
from pvfsctl.hypervisor import connect_option
from pvfsctl.terms import POOLS, Size, json_option, show, show_state, warn
from pvfsctl.units import show_size


@click.group()
def pool() -> None:
    """Drives that hold volumes.

    A DEVICE is a file, a block device, the PCI address of an NVMe drive, or bdev:NAME.
    """


for command in mirrors.COMMANDS:
    pool.add_command(command)


def _key_options(command: Callable[..., None]) -> Callable[..., None]:
    """The key itself is never on a command line: pvfsd reads it."""
    file = click.option(
        "--key-file",
        metavar="FILE",
        callback=lambda _context, _option, path: path and str(Path(path).absolute()),
        help="The pool's key is in this file, which pvfsd's user can read.",
    )
    credential = click.option(
        "--key-credential", metavar="NAME", help="Or in this systemd credential, as in pvfs.main."
    )
    return file(credential(command))


@pool.command()
@click.argument("name")
@click.argument("device")
@click.option("--mirror", metavar="DEVICE", help="A second drive, which gets a copy of everything.")
@_key_options
@click.option("--size", type=Size(), help="Make each DEVICE as a new file of this size.")
@click.option(
    "--sparse",
    is_flag=True,
    help="Do not allocate a file's space. If its file system fills, even thick volumes fail.",
)
@click.option(
    "--cluster",
    type=Size(),
    expose_value=False,
    help="The largest unit of allocation that will do. Every pool's is 64K, the smallest.",
)
@click.option("--force", is_flag=True, help="Destroy any data on the device.")
@pass_daemon
def create(
    daemon: Daemon,
    /,
    name: str,
    device: str,
    mirror: str | None,
    size: int | None,
    sparse: bool,
    **params: object,
) -> None:
    """Make a pool on an empty device, or a mirror on two. With a key, it is encrypted."""
    with contextlib.ExitStack() as stack:
        for parameter, each in (("base_bdev", device), ("mirror_bdev", mirror)):
            if each is not None:
                stack.enter_context(devices.maybe_new_file(daemon, each, size, sparse))
                params[parameter] = stack.enter_context(devices.bdev_for(daemon, each))
        daemon.call("pvfs_pool_create", name=name, sparse=sparse, **params)


@pool.command("import")
@click.argument("device")
@click.option("--mirror", metavar="DEVICE", help="The other drive, if it is a mirror.")
@click.option(
    "--accept-lost-writes",
    is_flag=True,
    help="Use one drive of a mirror alone, and lose all that only the other has.",
)
@_key_options
@click.option("--name", help="Instead of the name that the pool was made with.")
@click.option(
    "--force",
    is_flag=True,
    help="Take it from a host that is down for good. If that host still runs, the pool is ruined.",
)
@pass_daemon
def import_(daemon: Daemon, /, device: str, mirror: str | None, **params: object) -> None:
    """Take in a pool, with its volumes and snapshots, from its devices alone."""
    with (
        devices.bdev_for(daemon, device) as bdev,
        devices.bdev_for(daemon, mirror) if mirror else contextlib.nullcontext() as second,
    ):
        try:
            click.echo(
                daemon.call("pvfs_pool_import", base_bdev=bdev, mirror_bdev=second, **params)
            )
        except RefusedError as error:
            if mirror and error.code == -errno.ENOENT:
                error.exit_code = NO_MIRROR_STATUS
            raise


@pool.command("set-key")
@click.argument("name", shell_complete=POOLS)
@_key_options
@pass_daemon
def set_key(daemon: Daemon, /, name: str, **key: object) -> None:
    """Give an encrypted pool a new key. No data is rewritten, and the old key no longer opens it.

    For a pool that is offline, this says where its present key is.
    """
    daemon.call("pvfs_pool_set_key", name=name, **key)


@pool.command()
@click.argument("name", shell_complete=POOLS)
@pass_daemon
def grow(daemon: Daemon, name: str) -> None:
    """Take in the space that a pool's device has gained, while its volumes are in use."""
    before = daemon.find("pvfs_pool_list", "pool", name).get("size_bytes")
    daemon.call("pvfs_pool_grow", name=name)
    after = daemon.find("pvfs_pool_list", "pool", name).get("size_bytes")
    if after == before:
        click.echo(f"The device has not grown: pool '{name}' still has {show_size(after)}.")
    else:
        click.echo(f"Pool '{name}' has grown from {show_size(before)} to {show_size(after)}.")


@pool.command()
@click.argument("name", shell_complete=POOLS)
@json_option
@pass_daemon
def check(daemon: Daemon, name: str, as_json: bool) -> None:
    """Verify a pool's metadata and repair it, while its volumes are in use.

    The exit status is 1 if a fault remains. The volumes' own data is not read.
    """
    with daemon.connection(UNLIMITED_S) as call:
        report = call("pvfs_pool_check", name=name)
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"Pages of metadata: {report['pages']}")
    click.echo(f"Volumes and snapshots: {report['volumes_and_snapshots']}")
    click.echo(f"Pages repaired: {report['repaired_pages']}")
    if report["repaired_pages"]:
        click.echo(f"Pool '{name}' is sound again. Its drive may be failing: look at its health.")
    else:
        click.echo(f"Pool '{name}' is sound.")


@pool.command()
@click.argument("name", shell_complete=POOLS)
@connect_option
@pass_daemon
def remove(daemon: Daemon, name: str, uri: str) -> None:
    """Stop serving a pool. Its device keeps all the data, and can be imported again."""
    drives = daemon.find("pvfs_pool_list", "pool", name)["drives"]
    volumes = [item["name"] for item in daemon.call("bdev_pvfs_list") if item.get("pool") == name]
    daemon.call("pvfs_pool_remove", name=name)
    for drive in drives:
        devices.release(daemon, drive["base_bdev"])
    held = holders.domains_or_warning(daemon, uri) or {}
    for volume in volumes:
        for domain in held.get(volume, []):
            warn(f"domain '{domain}' has volume '{volume}', and cannot start until that is back")


def _show_health(item: Item) -> str:
    return str(item["health"]) + ", encrypted" * bool(item["encrypted"])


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
        "DEVICE": lambda item: " + ".join(map(mirrors.drive_name, item["drives"])),
        "HEALTH": _show_health,
        "STATE": show_state,
    }
    pools = daemon.call("pvfs_pool_list")
    show([item | {"source": item["drives"][0].get("source")} for item in pools], columns, as_json)
