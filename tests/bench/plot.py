"""The plots, as SVG."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from bench.compare import Ratio, interval


def _save(figure: Figure, path: Path) -> None:
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})


def plot_ratios(title: str, ratios: Sequence[Ratio], path: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.22 * len(ratios)), layout="constrained")
    figure.suptitle(title, size=10)
    axes = figure.subplots()
    for row, ratio in enumerate(ratios):
        colour = "tab:blue" if ratio.median >= (ratio.target or 1) else "tab:red"
        axes.hlines(row, *interval(ratio.rounds), color=colour)
        axes.plot(ratio.median, row, "o", color=colour)
        if ratio.target:
            axes.plot(ratio.target, row, "|", color="black")
    axes.axvline(1, color="grey", linestyle=":")
    axes.set_yticks(range(len(ratios)), [f"{r.work} / {r.peer}" for r in ratios], size=8)
    axes.set(
        xscale="log", ylim=(len(ratios), -1), xlabel="Times better: median, interval and target"
    )
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _save(figure, path)


def plot_isolation(points: Mapping[str, tuple[float, float]], alone_us: float, path: Path) -> None:
    """A point's name is its program, and after a comma its setting, if it is not the default."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for program, colour in (("pvfs", "tab:blue"), ("SPDK", "tab:red"), ("Ideal", "grey")):
        own = {name: point for name, point in points.items() if name.startswith(program)}
        axes.plot(*zip(*own.values(), strict=True), "o", color=colour, label=program)
        for name, point in own.items():
            label = name.partition(", ")[2] or "default"
            axes.annotate(label, point, (-5, 4), textcoords="offset points", size=8, ha="right")
    axes.axhline(alone_us, color="grey", linestyle=":", label="the reader alone")
    axes.set(xlabel="Bulk's throughput, of its own alone", ylabel="The reader's p99, µs")
    axes.set(yscale="log", xlim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.legend(loc="upper left")
    _save(figure, path)
