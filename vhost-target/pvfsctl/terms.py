"""What people type, and what they are shown."""

import json
import pwd
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from pvfsctl import share_file
from pvfsctl.client import Daemon, Item
from pvfsctl.units import parse_size

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


class Size(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_size(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class User(click.ParamType):
    """A name or a number."""

    name = "user"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return int(value) if str(value).isdecimal() else pwd.getpwnam(value).pw_uid
        except KeyError:
            self.fail(f"there is no user '{value}'", param, ctx)


def warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


def show_state(item: Item) -> str:
    if not item["online"]:
        return f"offline: {item['reason']}"
    if "draft_of" in item:
        return f"importing as {item['draft_of']}"
    if "moving_to" in item:
        return f"moving to {item['moving_to']}"
    if "failure" in item:
        return f"failed: {item['failure']}"
    if "lease_reason" in item:
        return f"{'fenced' if item['lease'] == 'denied' else 'waiting'}: {item['lease_reason']}"
    return "attached" if item.get("connected") else "online"


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")


def show(
    items: Sequence[Item], columns: Mapping[str, Callable[[Item], object]], as_json: bool
) -> None:
    if as_json:
        click.echo(json.dumps(items, indent=2))
    else:
        rows = [[column(item) for column in columns.values()] for item in items]
        click.echo(tabulate(rows, list(columns), tablefmt="plain", disable_numparse=True))


def names_from(
    listing: str, form: str = "{name}"
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion from the daemon's own names."""

    def complete(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
        try:
            items = Daemon(Path(context.find_root().params["run_dir"])).call(listing)
        except click.ClickException:
            return []
        return [name for name in map(form.format_map, items) if name.startswith(start)]

    return complete


def share_names(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in share_file.names() if name.startswith(start)]


def volume_and_share_names(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[str]:
    return [*VOLUMES(context, parameter, start), *share_names(context, parameter, start)]


POOLS = names_from("pvfs_pool_list")
VOLUMES = names_from("bdev_pvfs_list")
SNAPSHOTS = names_from("pvfs_snapshot_list", "{volume}@{name}")
VMS = names_from("pvfs_vm_list", "{vm}")
PRIORITY = click.Choice(["high", "normal", "low"], case_sensitive=False)

vm_option = click.option("--vm", shell_complete=VMS, help="Only this VM's.")


def of_vm(items: Sequence[Item], vm: str | None) -> list[Item]:
    return [item for item in items if vm in (None, item["vm"])]
