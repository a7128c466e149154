"""Direct file I/O on each contestant's disk: its rate, its latency and its cost in CPU time."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Race, Sample, values_of
from bench.disks import QEMU, on_disks
from bench.places import OURS, ROUNDS, Place, race
from harness.fio import FIO, fio, fio_in_turn, fio_results

SIZES = {"128 KiB": "128k", "32 MiB": "32m"}
PATTERNS = {
    "sequential reads": "--rw=read",
    "sequential writes": "--rw=write",
    "random reads": "--rw=randread",
    "random writes": "--rw=randwrite",
    "backward reads": "--rw=read:-8k",
}
JOBS = {
    f"{pattern}, {title}": f"--filename={size} --size={size} {options}"
    for (pattern, options), (title, size) in product(PATTERNS.items(), SIZES.items())
}
DEEP = {
    f"random {op}s, depth 16": f"--filename=32m --rw=rand{op} --iodepth=16"
    for op in ("read", "write")
}
URING = "random reads, depth 16, io_uring"
LIGHT_IOPS = 200
STEADY = {
    "sequential reads": "--rw=read",
    "sequential writes": "--rw=write",
    f"{LIGHT_IOPS} reads a second": f"--rw=read --rate_iops={LIGHT_IOPS}",
}
# Else fio drops the file's cache each time that it reaches the end.
COMMON = "--direct=1 --time_based --invalidate=0 --norandommap"
TARGET = 2.5


def _engine(place: Place, otherwise: str = "psync") -> str:
    return "--ioengine=" + ("io_uring --hipri" if place.has_poll_queue else otherwise)


def _lay_out(place: Place) -> None:
    for size in SIZES.values():
        fio(place, f"--filename={size} --size={size} --rw=write --bs=128k --end_fsync=1")


def _rates(place: Place) -> Sample:
    jobs = {name: f"{job} {_engine(place)}" for name, job in JOBS.items()}
    jobs |= {name: f"{job} {_engine(place, 'libaio')}" for name, job in DEEP.items()}
    jobs[URING] = "--filename=32m --rw=randread --iodepth=16 --ioengine=io_uring"
    jobs[URING] += " --hipri" * place.can_be_polled
    results = fio_in_turn(place, f"{COMMON} --runtime=250ms", jobs)
    return {name: result.iops for name, result in results.items()}


def _steady(job: str, place: Place) -> Sample:
    """CPU time is taken in the middle of the run, from outside."""
    place.sh(f"""
        rm -f going ended
        ({FIO} --name=job --filename=32m {COMMON} {job} {_engine(place)} --runtime=1500ms \\
            --exec_prerun='touch going' >result || true; touch ended) &
        until [ -e going -o -e ended ]; do sleep 0.05; done
    """)
    cores = []
    if place.cpu_seconds:
        time.sleep(0.2)
        start, before = time.monotonic(), place.cpu_seconds()
        time.sleep(0.8)
        after, seconds = place.cpu_seconds(), time.monotonic() - start
        cores = [(b - a) / seconds for a, b in zip(before, after, strict=True)]
        time.sleep(0.5)
    (result,) = fio_results(place.sh("until [ -e ended ]; do sleep 0.2; done; cat result"))
    sample = {"median": result.median_us, "p99": result.p99_us, "p99.9": result.p999_us}
    sides = zip(("host", "guest"), cores, strict=False)
    return sample | {side: 1e6 * used / result.iops for side, used in sides}


def _latency_and_cost(places: Mapping[str, Place], target: float | None) -> Iterator[Race]:
    for work, job in STEADY.items():
        is_light = "--rate_iops" in job
        samples = race(places, partial(_steady, job), 1 if is_light else ROUNDS)
        if not is_light:
            for rank, goal in (("median", target), ("p99", None), ("p99.9", None)):
                values = values_of(samples, rank)
                yield Race(f"{work}, {rank} µs", values, {OURS: goal}, [QEMU], lower_wins=True)
        for side in ("host", "guest"):
            values = values_of(samples, side)
            work_and_unit = f"{work}, the {side}'s CPU µs for each"
            yield Race(work_and_unit, values, {OURS: None}, [QEMU], lower_wins=True)


def measure(in_memory: bool, folder: Path) -> Iterator[Race]:
    target = TARGET if in_memory else None
    with on_disks(folder, in_memory) as places:
        for place in places.values():
            place.run(_lay_out)
        samples = race(places, _rates)
        for work in [*JOBS, *DEEP, URING]:
            yield Race(f"{work}, IOPS", values_of(samples, work), {OURS: target}, [QEMU])
        yield from _latency_and_cost(places, target)
