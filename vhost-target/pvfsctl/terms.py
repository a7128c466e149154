"""What people type, and what they are shown."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from pvfsctl.client import Daemon, Item

MIB = 1 << 20
_UNITS = "KMGT"


class Size(click.ParamType):
    """10G, 10 GiB, 10gb or 1.5T: all powers of 1024. The value is in bytes."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(
            r"([0-9]{1,15}(?:\.[0-9]{1,6})?)\s*([KMGT])(?:I?B)?", str(value).strip().upper()
        )
        if not found or not Fraction(found[1]):
            self.fail(f"'{value}' is not a size with a unit, like 512M, 10G or 1.5 TiB", param, ctx)
        return math.ceil(Fraction(found[1]) * (1024 << 10 * _UNITS.index(found[2])))


def whole_mib(size: int) -> int:
    return -(-size // MIB)


def show_size(size: int | None) -> str:
    if size is None:
        return ""
    power = min(max((size.bit_length() - 1) // 10, 1), len(_UNITS))
    return f"{size / 1024**power:.4g} {_UNITS[power - 1]}iB" if size else "0"


def show_state(item: Item) -> str:
    if not item["online"]:
        return f"offline: {item['reason']}"
    if "failure" in item:
        return f"failed: {item['failure']}"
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
    listing: str, key: str = "name"
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion from the daemon's own names."""

    def complete(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
        try:
            items = Daemon(Path(context.find_root().params["run_dir"])).call(listing)
        except click.ClickException:
            return []
        return [item[key] for item in items if item[key].startswith(start)]

    return complete


POOLS = names_from("pvfs_pool_list")
VOLUMES = names_from("bdev_pvfs_list")
SNAPSHOTS = names_from("pvfs_snapshot_list")
PRIORITY = click.Choice(["high", "normal", "low"], case_sensitive=False)
