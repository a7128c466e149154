"""Interleaved measurements, and the kinds of result that they give."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

type Sample = Mapping[str, float]


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Holds the true median with 95% confidence. With under 9 values, it is their whole range."""
    ordered, count = sorted(values), len(values)
    tails = accumulate(math.comb(count, below) / 2**count for below in range(count))
    left_out = max(sum(tail <= 0.025 for tail in tails) - 1, 0)
    return ordered[left_out], ordered[-1 - left_out]


@dataclass(frozen=True)
class Ratio:
    """In each round, how many times better than a peer."""

    work: str
    peer: str
    rounds: list[float]
    target: float | None

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Comparison:
    """One workload on pvfs and on one peer. The two samples of a round are adjacent in time."""

    work: str
    peer: str
    target: float
    ours: list[Sample] = field(default_factory=list)
    theirs: list[Sample] = field(default_factory=list)

    def ratio(self) -> Ratio:
        rounds = [a["iops"] / b["iops"] for a, b in zip(self.ours, self.theirs, strict=True)]
        return Ratio(self.work, self.peer, rounds, self.target)


@dataclass
class Race:
    """One measure of a workload, on each contestant in each round."""

    work: str
    values: dict[str, list[float]]
    # Our contestants, each with any ratio to reach.
    targets: Mapping[str, float | None]
    # The best of these is the one to beat. Others are only shown.
    peers: Collection[str]
    lower_wins: bool = False

    def ratio(self, ours: str, peers: Collection[str] = ()) -> Ratio:
        best = min if self.lower_wins else max
        peer = best(peers or self.peers, key=lambda name: statistics.median(self.values[name]))
        pairs = zip(self.values[ours], self.values[peer], strict=True)
        rounds = [b / a if self.lower_wins else a / b for a, b in pairs]
        work = self.work if len(self.targets) == 1 else f"{self.work}: {ours}"
        return Ratio(work, peer, rounds, self.targets[ours])


@dataclass
class Figure:
    """A measurement that is held against a bound, or only reported."""

    work: str
    samples: list[float]
    form: str = ".2f"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_missed(self) -> bool:
        lowest = -math.inf if self.at_least is None else self.at_least
        highest = math.inf if self.at_most is None else self.at_most
        return not lowest <= statistics.median(self.samples) <= highest


type Result = Comparison | Race | Figure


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


def values_of(samples: Mapping[str, Sequence[Sample]], key: str) -> dict[str, list[float]]:
    """For the contestants that have that measure."""
    return {name: [s[key] for s in rounds] for name, rounds in samples.items() if key in rounds[0]}
