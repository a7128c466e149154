"""Interleaved measurements, and the table that they make."""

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


def table(
    comparisons: Sequence[Comparison], columns: Mapping[str, Callable[[Comparison], str]]
) -> str:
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
