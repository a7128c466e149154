"""The figures of tests/sim for every model of a drive. They are the same on any machine."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from bench.compare import Figure
from harness.simulation import BULK, READER, simulate


def measure(_folder: Path) -> Iterator[Figure]:
    for model, (name, bulk) in product(("nvme", "halting", "gc", "cloud"), BULK.items()):
        (alone,), bulk_alone = simulate(READER, model=model), simulate(*bulk, model=model, ms=5000)
        unscheduled = simulate(READER, *bulk, model=model, fair=False, ms=5000)[0]
        beside, *rest = simulate(READER, *bulk, model=model, warm_up_ms=2000, ms=5000)
        kept = min(a.iops / b.iops for a, b in zip(rest, bulk_alone, strict=True))
        work, held = f"{model}, {name}", model == "nvme"
        yield Figure(
            f"{work}: p99 over p99 alone",
            [beside.p99_us / alone.p99_us],
            at_most=2 if held else None,
        )
        yield Figure(f"{work}: the same, unscheduled", [unscheduled.p99_us / alone.p99_us], ".1f")
        yield Figure(f"{work}: bulk keeps", [kept], ".0%", 0.8 if held else None)
