"""pvfsctl top"""

import contextlib
import curses
import json
import sys
import time

import click
from tabulate import simple_separated_format, tabulate

from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.readings import Reading, figures_between
from pvfsctl.units import show_size

HEADERS = [
    "VM",
    "PRIO",
    "IOPS",
    "MB/S",
    "P50",
    "P99",
    "DRIVE",
    "NEIGHB",
    "CAP",
    "EXIT",
    "KICK",
    "INTR",
    "ERR",
]
KEY = "DRIVE, NEIGHB, CAP: a request's mean wait for each.  EXIT, KICK, INTR: per I/O."
LEAST_NAME_WIDTH = 8


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{seconds * scale:.{0 if unit == 'µs' or seconds * scale >= 9.95 else 1}f}{unit}"


def _count(value: float) -> str:
    scale, unit = (1e6, "M") if value >= 999_500 else (1e3, "k") if value >= 9_999.5 else (1, "")
    return f"{value / scale:.{1 if unit and value / scale < 99.95 else 0}f}{unit}"


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 10 else _count(value)


def _vm_row(vm: Item) -> list[str]:
    times = ("p50", "p99", "drive_wait", "neighbour_wait", "cap_wait")
    return [
        vm["vm"],
        vm["priority"],
        _count(vm["iops"]),
        _count(vm["bytes_per_second"] / 1e6),
        *(_time(vm[f"{name}_seconds"]) for name in times),
        *(_ratio(vm[f"{name}_per_io"]) for name in ("exits", "kicks", "interrupts")),
        _count(vm["errors"]),
    ]


def _pool_state(pool: Item) -> str:
    if not pool["online"]:
        return "OFFLINE"
    if pool["failed"]:
        return "FAILED"
    return f"{show_size(pool['available_bytes'])} of {show_size(pool['size_bytes'])} available"


def _host_lines(figures: Item) -> list[str]:
    loads = (
        f"core {each['core']} "
        + ("STUCK" if each["busy_ratio"] is None else f"{each['busy_ratio']:.0%} busy")
        for each in figures["reactors"]
    )
    lines = ["Reactors: " + ", ".join(loads)]
    lines += [f"Pool {pool['name']}: {_pool_state(pool)}" for pool in figures["pools"]]
    lines += [
        f"Drive {each['device']}: {each['wear_ratio']:.0%} worn, {each['celsius']:.0f} °C"
        for each in figures["drives"]
    ]
    if offline := [name for vm in figures["vms"] for name in vm["offline_volumes"]]:
        lines.append("OFFLINE: " + " ".join(offline))
    if whys := {vm["exits_unavailable"] for vm in figures["vms"]} - {None, "not_connected"}:
        lines.append("Exits are unknown for some VMs: " + ", ".join(sorted(whys)))
    return lines


def _table(rows: list[list[str]], name_width: int) -> list[str]:
    cut = [
        [name if len(name) <= name_width else name[: name_width - 1] + "…", *rest]
        for name, *rest in rows
    ]
    return tabulate(
        cut,
        tablefmt=simple_separated_format(" "),
        disable_numparse=True,
        colalign=["left"] * 2 + ["right"] * 11,
    ).splitlines()


def frame(earlier: Reading, now: Reading, width: int = sys.maxsize) -> list[str]:
    """VMs' names are cut to fit the width."""
    figures = figures_between(earlier, now)
    rows = [HEADERS, *map(_vm_row, figures["vms"])]
    figures_width = len(_table(rows, 1)[0]) - 1
    table = _table(rows, max(width - figures_width, LEAST_NAME_WIDTH))
    return [*_host_lines(figures), KEY, "", *table]


def _live(screen: "curses.window", address: str, interval: float) -> None:
    with contextlib.suppress(curses.error):
        curses.use_default_colors()
        curses.curs_set(0)
    earlier, lines, due = None, ["Reading… q quits."], time.monotonic()
    while True:
        height, width = screen.getmaxyx()
        if time.monotonic() >= due:
            try:
                now = Reading.take(address)
                lines, earlier = frame(earlier, now, width) if earlier else lines, now
            except click.ClickException as error:
                lines, earlier = [error.message], None
            due = time.monotonic() + interval
        screen.erase()
        for row, line in enumerate(lines[:height]):
            style = curses.A_REVERSE if row > 0 and not lines[row - 1] else curses.A_NORMAL
            # Writing the last cell fails, and the terminal may have shrunk since it was measured.
            with contextlib.suppress(curses.error):
                screen.addnstr(row, 0, line.ljust(width), width, style)
        screen.timeout(max(int(1000 * (due - time.monotonic())), 1))
        if screen.getch() in (ord("q"), ord("Q")):
            return


@click.command()
@click.option(
    "--interval", type=click.FloatRange(0.2, 3600), default=2, show_default=True, help="In seconds."
)
@click.option("--once", is_flag=True, help="Print one picture, as it does outside a terminal.")
@click.option("--json", "as_json", is_flag=True, help="Print one picture's numbers as JSON.")
@pass_daemon
def top(daemon: Daemon, interval: float, once: bool, as_json: bool) -> None:
    """Watch each VM's latency, what it waits for, and its exits, busiest first. q quits."""
    address = daemon.call("pvfs_metrics_get_address")
    if once or as_json or not sys.stdout.isatty():
        earlier = Reading.take(address)
        time.sleep(interval)
        now = Reading.take(address)
        if as_json:
            click.echo(json.dumps(figures_between(earlier, now), indent=2))
        else:
            click.echo("\n".join(frame(earlier, now)))
        return
    try:
        curses.wrapper(_live, address, interval)
    except curses.error as error:
        raise click.ClickException(f"cannot use this terminal ({error}): try --once") from error
    except KeyboardInterrupt:
        pass
