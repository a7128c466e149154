"""The reader's latency against what bulk keeps."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter


def plot(points: Mapping[str, tuple[float, float]], alone_us: float, path: Path) -> None:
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
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})
