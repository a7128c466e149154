"""A part's results as Markdown tables."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from bench.compare import Comparison, Figure, Race, Ratio, Result, interval, median


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def _spread(values: Sequence[float], form: str) -> str:
    low, high = interval(values)
    limits = f" ({low:{form}} to {high:{form}})"
    return f"{statistics.median(values):{form}}" + limits * (len(values) > 1)


def _target(ratio: Ratio) -> str:
    if ratio.target is None:
        return ""
    return f"{ratio.target:.3g}" + ", missed" * (ratio.median < ratio.target)


def _figures(figures: Sequence[Figure]) -> str:
    def row(figure: Figure) -> list[str]:
        bounds = {"at least": figure.at_least, "at most": figure.at_most}
        words = [f"{word} {n:{figure.form}}" for word, n in bounds.items() if n is not None]
        words += ["missed"] * figure.is_missed
        return [figure.work, _spread(figure.samples, figure.form), ", ".join(words)]

    return _table([row(figure) for figure in figures], ["Figure", "Median (interval)", "Target"])


def _both(comparison: Comparison, key: str, form: str) -> str:
    return f"{median(comparison.ours, key):{form}} / {median(comparison.theirs, key):{form}}"


def _median_latencies(comparison: Comparison) -> str:
    sides = (comparison.ours, comparison.theirs)
    return " / ".join(_number([sample["median_us"] for sample in side]) for side in sides)


def _interrupts_per_thousand(comparison: Comparison) -> str:
    return " / ".join(
        f"{1000 * sum(s['interrupts'] for s in side) / sum(s['requests'] for s in side):.2f}"
        for side in (comparison.ours, comparison.theirs)
    )


# For the samples that have these keys.
COLUMNS: dict[str, tuple[str, Callable[[Comparison], str]]] = {
    "median_us": ("Median µs", _median_latencies),
    "interrupts": ("Interrupts per 1,000", _interrupts_per_thousand),
    "share": ("The task's share", lambda comparison: _both(comparison, "share", ".0%")),
}


def _comparisons(comparisons: Sequence[Comparison]) -> str:
    columns = dict(
        column for key, column in COLUMNS.items() if all(key in c.ours[0] for c in comparisons)
    )
    rows = [
        [
            *(each.work, each.peer, _both(each, "iops", ",.0f")),
            *(_spread(each.ratio().rounds, ".2f"), _target(each.ratio())),
            *(column(each) for column in columns.values()),
        ]
        for each in comparisons
    ]
    return _table(
        rows, ["Work", "Peer", "IOPS, pvfs / peer", "Ratio (interval)", "Target", *columns]
    )


def _number(values: Sequence[float] | None) -> str:
    if not values:
        return ""
    middle = statistics.median(values)
    return f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"


def _races(races: Sequence[Race]) -> str:
    """The peer that a ratio is taken against is in bold."""
    names = list(dict.fromkeys(name for race in races for name in race.values))
    rows = []
    for race in races:
        ratios = [race.ratio(ours) for ours in race.targets]
        row = [race.work]
        for name in names:
            mark = "**" * any(ratio.peer == name for ratio in ratios)
            row.append(f"{mark}{_number(race.values.get(name))}{mark}")
        rows.append(row + [text for r in ratios for text in (_spread(r.rounds, ".2f"), _target(r))])
    ours = next((race.targets for race in races if race.targets), {})
    headers = [text for name in ours for text in (f"Ratio (interval), {name}", "Target")]
    width = 1 + len(names) + len(headers)
    return _table([row + [""] * (width - len(row)) for row in rows], ["Work", *names, *headers])


def tables(results: Sequence[Result]) -> Iterator[str]:
    if comparisons := [result for result in results if isinstance(result, Comparison)]:
        yield _comparisons(comparisons)
    if races := [result for result in results if isinstance(result, Race)]:
        yield _races(races)
    if figures := [result for result in results if isinstance(result, Figure)]:
        yield _figures(figures)


def ratios_in(results: Sequence[Result]) -> Iterator[Ratio]:
    for result in results:
        if isinstance(result, Comparison):
            yield result.ratio()
        elif isinstance(result, Race):
            yield from map(result.ratio, result.targets)


def losses(results: Sequence[Result], limit: str) -> Iterator[str]:
    """Each case that any contestant wins, except the one that is the limit."""
    ratios = [result.ratio() for result in results if isinstance(result, Comparison)]
    for race in (result for result in results if isinstance(result, Race)):
        peers = race.values.keys() - race.targets.keys() - {limit}
        ratios += [race.ratio(ours, peers) for ours in race.targets]
    for ratio in ratios:
        if ratio.median < 1:
            yield f"- {ratio.peer} wins {ratio.work}: {_spread(ratio.rounds, '.2f')}"
