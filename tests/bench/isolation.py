"""A small reader beside a bulk reader, on the disk."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.compare import Figure, Sample, interleave, median
from bench.medium import add_pool_in_file, add_snapshotted_clone, filled_file
from bench.plot import plot_isolation
from harness.process import BUILD
from harness.ringload import Load, ringload
from harness.targets import Pvfsd, SpdkProgram, SpdkVhost

FILE_MIB = 1024
ROUNDS = 11
SECONDS = 0.6
BULK_KIB = 128
KEEP = 0.7

# SPDK's caps as shares of what bulk gets alone, and our targets as multiples of the reader's p99.
CAPS = (0.5, 0.7, 0.8, 0.9)
TARGETS = (3, 8)
# A neighbour that holds itself to these depths shows the best that any scheduler could do.
DEPTHS = (1, 2, 4)


@dataclass
class Halves:
    target: SpdkProgram
    bdevs: Sequence[str]
    reader: Load
    bulk: Load

    @classmethod
    def of(cls, target: SpdkProgram, file: Path) -> "Halves":
        """Ours are clones in a pool, and the peer's the two halves of a file."""
        bdevs = ["db", "bulk"]
        if isinstance(target, Pvfsd):
            add_pool_in_file(target, file, 3 * FILE_MIB)
            first, second = (
                add_snapshotted_clone(target, vm, FILE_MIB // 2, vm=vm) for vm in bdevs
            )
            target.call("pvfs_vm_set", vm="db", priority="high")
        else:
            base = target.add_file_bdev("file", filled_file(file, FILE_MIB))
            bdevs = target.call("bdev_split_create", base_bdev=base, split_count=2)
            first, second = (target.export(f"on-{bdev}", bdev) for bdev in bdevs)
        target.freeze()
        return cls(target, bdevs, Load(first), Load(second, depth=64, kib=BULK_KIB))

    def alone(self, load: Load) -> Sample:
        with self.target.thawed():
            # Until a higher priority no longer counts as active.
            ringload(0.4, load)
            return ringload(SECONDS, load)[0]

    def together(self, method: str, depth: int = 64, **params: str | int) -> Sample:
        with self.target.thawed():
            self.target.call(method, **params)
            reader, bulk = ringload(SECONDS, self.reader, self.bulk._replace(depth=depth))
        return {"p99_us": reader["p99_us"], "iops": bulk["iops"]}


def _weights(ours: Halves) -> Figure:
    with ours.target.thawed():
        ours.target.call("pvfs_vm_set", vm="db", priority="normal", weight=300, latency_target_us=0)
        heavy = ours.bulk._replace(socket=ours.reader.socket)
        results = [ringload(SECONDS, heavy, ours.bulk) for _ in range(ROUNDS)]
    ratios = [first["iops"] / second["iops"] for first, second in results]
    return Figure("Throughput at weights of 3 to 1", ratios, at_least=2.7, at_most=3.3)


def _contestants(ours: Halves, theirs: Halves) -> dict[str, Callable[[], Sample]]:
    mib_per_second = theirs.alone(theirs.bulk)["iops"] * BULK_KIB / 1024
    p99_us = ours.alone(ours.reader)["p99_us"]
    cap = partial(theirs.together, "bdev_set_qos_limit", name=theirs.bdevs[1])
    aim = partial(ours.together, "pvfs_vm_set", vm="db")
    runs: dict[str, Callable[[], Sample]] = {
        "reader alone": partial(ours.alone, ours.reader),
        "bulk alone": partial(ours.alone, ours.bulk),
        "pvfs": partial(aim, latency_target_us=0),
        "SPDK": partial(cap, rw_mbytes_per_sec=0),
    }
    for target in (round(factor * p99_us) for factor in TARGETS):
        runs[f"pvfs, target {target} µs"] = partial(aim, latency_target_us=target)
    for limit in (round(share * mib_per_second) for share in CAPS):
        runs[f"SPDK, cap {limit} MiB/s"] = partial(cap, rw_mbytes_per_sec=limit)
    for depth in DEPTHS:
        runs[f"Ideal, depth {depth}"] = partial(cap, depth, rw_mbytes_per_sec=0)
    return runs


def _figures(samples: dict[str, list[Sample]]) -> Iterator[Figure]:
    def ratios(key: str, top: str, bottom: str) -> list[float]:
        return [a[key] / b[key] for a, b in zip(samples[top], samples[bottom], strict=True)]

    points = {
        name: (statistics.median(ratios("iops", name, "bulk alone")), median(rounds, "p99_us"))
        for name, rounds in samples.items()
        if "alone" not in name
    }
    plot_isolation(points, median(samples["reader alone"], "p99_us"), BUILD / "bench/isolation.svg")
    stock = [name for name in points if name.startswith("SPDK") and points[name][0] >= KEEP]
    best = min(stock, key=lambda name: points[name][1], default="SPDK")

    yield Figure(
        "Bulk alone, MiB/s", [s["iops"] * BULK_KIB / 1024 for s in samples["bulk alone"]], ",.0f"
    )
    ours, ideal = ([name for name in points if name.startswith(kind)] for kind in ("pvfs", "Ideal"))
    for name in dict.fromkeys(["reader alone", *ours, "SPDK", best, *ideal]):
        yield Figure(f"{name}: the reader's p99, µs", [s["p99_us"] for s in samples[name]], ",.0f")
        if name in points:
            yield Figure(
                f"{name}: bulk keeps",
                ratios("iops", name, "bulk alone"),
                ".0%",
                KEEP if name == "pvfs" else None,
            )
    yield Figure("Uncapped SPDK's p99 over pvfs's", ratios("p99_us", "SPDK", "pvfs"), ".1f", 50)


def measure(folder: Path) -> Iterator[Figure]:
    with Pvfsd(folder, cores=()) as daemon, SpdkVhost(folder) as peer:
        ours, theirs = Halves.of(daemon, folder / "pool"), Halves.of(peer, folder / "file")
        yield from _figures(interleave(_contestants(ours, theirs), ROUNDS))
        yield _weights(ours)
