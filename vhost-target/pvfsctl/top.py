"""pvfsctl top"""

import contextlib
import curses
import math
import sys
import time

import click
from tabulate import simple_separated_format, tabulate

from pvfsctl.client import Daemon, pass_daemon
from pvfsctl.readings import Reading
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


def _time(seconds: float) -> str:
    if math.isnan(seconds):
        return "-"
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{seconds * scale:.{0 if unit == 'µs' or seconds * scale >= 9.95 else 1}f}{unit}"


def _count(value: float) -> str:
    scale, unit = (1e6, "M") if value >= 999_500 else (1e3, "k") if value >= 9_999.5 else (1, "")
    return f"{value / scale:.{1 if unit and value / scale < 99.95 else 0}f}{unit}"


def _vm_row(now: Reading, rates: Reading, vm: str) -> list[str]:
    requests = rates.sum("requests_total", vm)
    # Shares wait for neither the scheduler nor its drives.
    scheduled = sum(
        rate
        for labels, rate in rates.each("requests_total", vm)
        if not labels["volume"].startswith("share:")
    )

    def each(metric: str, among: float = scheduled, **labels: str) -> float:
        return (
            rates.sum(metric, vm, **labels) / among
            if among and (metric, vm) in now.series
            else math.nan
        )

    ratios = (each(f"{name}_total", requests) for name in ("vm_exits", "kicks", "interrupts"))
    return [
        vm,
        next(now.each("vm_info", vm))[0]["priority"],
        _count(requests),
        _count(sum(rates.sum("request_bytes_total", vm, op=op) for op in ("read", "write")) / 1e6),
        *(_time(rates.latency(vm, quantile)) for quantile in (0.5, 0.99)),
        _time(each("device_duration_seconds_sum")),
        *(_time(each("throttled_seconds_total", reason=why)) for why in ("neighbour", "cap")),
        *(
            "-" if math.isnan(ratio) else f"{ratio:.2f}" if ratio < 10 else _count(ratio)
            for ratio in ratios
        ),
        _count(now.sum("request_errors_total", vm)),
    ]


def _host_lines(now: Reading, rates: Reading) -> list[str]:
    def load(core: str) -> str:
        whole, busy = (
            rates.sum("reactor_seconds_total", core=core, **mode) for mode in ({}, {"mode": "busy"})
        )
        return f"core {core} " + (f"{busy / whole:.0%} busy" if whole else "STUCK")

    cores = dict.fromkeys(labels["core"] for labels, _ in now.each("reactor_seconds_total"))
    lines = ["Reactors: " + ", ".join(map(load, cores))]
    for labels, online in now.each("pool_online"):
        left, size = (
            show_size(int(now.sum(f"pool_{part}_bytes", pool=labels["pool"])))
            for part in ("available", "size")
        )
        state = (
            "FAILED"
            if now.sum("pool_failed", pool=labels["pool"])
            else f"{left} of {size} available"
        )
        lines.append(f"Pool {labels['pool']}: {state if online else 'OFFLINE'}")
    for labels, wear in now.each("drive_wear_ratio"):
        celsius = now.sum("drive_temperature_celsius", device=labels["device"])
        lines.append(f"Drive {labels['device']}: {wear:.0%} worn, {celsius:.0f} °C")
    if offline := [
        labels["volume"]
        for vm in now.vms
        for labels, online in now.each("volume_online", vm)
        if not online
    ]:
        lines.append("OFFLINE: " + " ".join(offline))
    whys = {
        labels["reason"] for vm in now.vms for labels, _ in now.each("vm_exits_unavailable", vm)
    }
    if whys := whys - {"not_connected"}:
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
    rates = now.rates_since(earlier)
    vms = sorted(now.vms, key=lambda vm: (-rates.sum("requests_total", vm), vm))
    rows = [HEADERS, *(_vm_row(now, rates, vm) for vm in vms)]
    figures_width = len(_table(rows, 1)[0]) - 1
    table = _table(rows, max(width - figures_width, LEAST_NAME_WIDTH))
    return [*_host_lines(now, rates), KEY, "", *table]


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
@pass_daemon
def top(daemon: Daemon, interval: float, once: bool) -> None:
    """Watch each VM's latency, what it waits for, and its exits, busiest first. q quits."""
    address = daemon.call("pvfs_metrics_get_address")
    if once or not sys.stdout.isatty():
        earlier = Reading.take(address)
        time.sleep(interval)
        click.echo("\n".join(frame(earlier, Reading.take(address))))
        return
    try:
        curses.wrapper(_live, address, interval)
    except curses.error as error:
        raise click.ClickException(f"cannot use this terminal ({error}): try --once") from error
    except KeyboardInterrupt:
        pass
