"""pvfsctl export"""

import os
import stat
from pathlib import Path
from typing import Any

import click

from pvfsctl import keys
from pvfsctl.client import Daemon, Item, RefusedError, pass_daemon
from pvfsctl.devices import sync_with_folder
from pvfsctl.terms import VOLUMES, json_option, show, warn

_METHOD_NOT_FOUND = -32601


@click.group()
def export() -> None:
    """The hosts that may use a storage domain's volumes, over NVMe/TCP."""


def _call(daemon: Daemon, method: str, **params: str) -> Any:
    try:
        return daemon.call(method, **params)
    except RefusedError as error:
        if error.code != _METHOD_NOT_FOUND:
            raise
        raise click.ClickException(
            f"the pvfsd at {daemon.run_dir} is no storage domain: name one with --run-dir"
        ) from error


@export.command("new-key")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def new_key(file: Path) -> None:
    """Write a random key to a new file, which only you can read."""
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        stream.write(keys.new_dhchap_key())
    sync_with_folder(file)


@export.command()
@click.argument("volume", shell_complete=VOLUMES)
@click.argument("host_nqn")
@click.option(
    "--key-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    required=True,
    help="Holds the host's DH-HMAC-CHAP key.",
)
@pass_daemon
def allow(daemon: Daemon, volume: str, host_nqn: str, key_file: Path) -> None:
    """Let a host connect to a volume, or change the key for its next connections."""
    key = keys.dhchap_key(key_file)
    if key_file.is_file() and key_file.stat().st_mode & stat.S_IROTH:
        warn(f"every user can read {key_file}")
    _call(daemon, "pvfs_export_allow", volume=volume, host_nqn=host_nqn, key=key)


@export.command()
@click.argument("volume", shell_complete=VOLUMES)
@click.argument("host_nqn")
@pass_daemon
def deny(daemon: Daemon, volume: str, host_nqn: str) -> None:
    """Disconnect a host from a volume, and forget its key. No later write of it lands."""
    _call(daemon, "pvfs_export_deny", volume=volume, host_nqn=host_nqn)


def _show_hosts(item: Item) -> str:
    hosts = (host["nqn"] + " (connected)" * bool(host["connections"]) for host in item["hosts"])
    return item.get("failure") or ", ".join(hosts) or "-"


def _show_state(item: Item) -> str:
    if not item["online"]:
        return "offline"
    return "reserved" if item["reservation"]["type"] else "online"


@export.command("list")
@json_option
@pass_daemon
def list_(daemon: Daemon, as_json: bool) -> None:
    """Show each volume's NVMe name and allowed hosts."""
    columns = {
        "VOLUME": lambda item: item["volume"],
        "NQN": lambda item: item["nqn"],
        "STATE": _show_state,
        "HOSTS": _show_hosts,
    }
    show(_call(daemon, "pvfs_export_list"), columns, as_json)
