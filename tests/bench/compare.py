"""Interleaved measurements, and the table that they make."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tabulate import tabulate

type Sample = Mapping[str, float]


@dataclass
class Comparison:
    """One workload on pvfs and on one peer. The two samples of a round are adjacent in time."""

    work: str
    peer: str
    target: float
    ours: list[Sample] = field(default_factory=list)
    theirs: list[Sample] = field(default_factory=list)

    def ratios(self) -> list[float]:
        return [a["iops"] / b["iops"] for a, b in zip(self.ours, self.theirs, strict=True)]


@dataclass
class Figure:
    """A measurement that is held against a bound, or only reported."""

    work: str
    samples: list[float]
    form: str = ".2f"
    at_least: float | None = None
    at_most: float | None = None

    def row(self) -> list[str]:
        middle, form = statistics.median(self.samples), self.form
        spread = f" ({min(self.samples):{form}} to {max(self.samples):{form}})"
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = [f"{word} {bound:{form}}" for word, bound in bounds.items() if bound is not None]
        if not (self.at_least or -math.inf) <= middle <= (self.at_most or math.inf):
            target.append("missed")
        return [self.work, f"{middle:{form}}" + spread * (len(self.samples) > 1), ", ".join(target)]


def figure_table(figures: Sequence[Figure]) -> str:
    rows = [figure.row() for figure in figures]
    return tabulate(rows, ["Figure", "Median (range)", "Target"], "github", disable_numparse=True)


def interleave(
    contestants: Mapping[str, Callable[[], Sample]], rounds: int
) -> dict[str, list[Sample]]:
    """Runs each in turn, in reverse on every other round so that drift favours none."""
    samples = defaultdict(list)
    for number in range(rounds):
        for name in reversed(list(contestants)) if number % 2 else contestants:
            samples[name].append(contestants[name]())
    return samples


def median(samples: Sequence[Sample], key: str) -> float:
    return statistics.median(sample[key] for sample in samples)


def both(comparison: Comparison, key: str, form: str) -> str:
    return f"{median(comparison.ours, key):{form}} / {median(comparison.theirs, key):{form}}"


def _interrupts_per_thousand(comparison: Comparison) -> str:
    return " / ".join(
        f"{1000 * sum(s['interrupts'] for s in side) / sum(s['requests'] for s in side):.2f}"
        for side in (comparison.ours, comparison.theirs)
    )


# For the samples that have these keys.
COLUMNS: dict[str, tuple[str, Callable[[Comparison], str]]] = {
    "median_us": ("Median µs", lambda comparison: both(comparison, "median_us", ",.4g")),
    "interrupts": ("Interrupts per 1,000", _interrupts_per_thousand),
    "share": ("The task's share", lambda comparison: both(comparison, "share", ".0%")),
}


def table(comparisons: Sequence[Comparison]) -> str:
    columns = dict(
        column for key, column in COLUMNS.items() if all(key in c.ours[0] for c in comparisons)
    )
    rows = []
    for comparison in comparisons:
        ratios = comparison.ratios()
        ratio = statistics.median(ratios)
        rows.append(
            [
                comparison.work,
                comparison.peer,
                both(comparison, "iops", ",.0f"),
                f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                f"{comparison.target:g}" + ("" if ratio >= comparison.target else ", missed"),
                *(column(comparison) for column in columns.values()),
            ]
        )
    headers = ["Work", "Peer", "IOPS, pvfs / peer", "Ratio (range)", "Target", *columns]
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)
