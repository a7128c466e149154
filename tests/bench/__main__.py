"""make bench: prints a table for each part, and keeps every sample in build/bench/PART.json."""

import argparse
import json
import platform
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from bench import (
    dax,
    domain,
    filesystem,
    in_guest,
    isolation,
    many,
    models,
    native,
    observing,
    pool,
    shares,
)
from bench.compare import Comparison, Figure, figure_table, table
from harness.process import BUILD, CPUS, scratch_folder
from harness.qemu import acceleration

type Part = Callable[[Path], Iterable[Comparison | Figure]]

PARTS: dict[str, tuple[str, Part]] = {
    "native": ("A native polling client", native.measure),
    "pool": ("A thick volume in a pool, and restarts", pool.measure),
    "isolation": ("Two VMs on this machine's disk", isolation.measure),
    "models": ("A small reader beside bulk work, on simulated drives", models.measure),
    "many": ("Many volumes on one reactor, and idle sleep", many.measure),
    "metrics": ("What metrics cost", observing.measure),
    "guest": (f"ext4 in an idle guest, {acceleration()}", in_guest.measure),
    "busy": (f"ext4 beside a CPU-bound task on its vCPU, {acceleration()}", in_guest.measure_busy),
    "share": ("A share on tmpfs, from a native polling client", shares.measure_native),
    "virtiofs": (f"A share under the stock driver, {acceleration()}", shares.measure_stock_guest),
    "fs": (f"mount -t pvfs, {acceleration()}", filesystem.measure),
    "boot": (f"From QEMU's start to a first program, {acceleration()}", filesystem.measure_boot),
    "dax": (f"A share with DAX, {acceleration()}", dax.measure),
    "domain": (f"The storage domain and a small Debian, {acceleration()}", domain.measure),
}


def describe_machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{len(CPUS)} cores of {model}, Linux {platform.release()}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parts = parser.parse_args().parts or PARTS
    if len(CPUS) < 2:
        sys.exit("the benchmarks need two CPUs: one polls as the target, one as the client")

    (BUILD / "bench").mkdir(exist_ok=True)
    print(describe_machine())
    for part in parts:
        title, measure = PARTS[part]
        results = []
        with scratch_folder() as folder:
            for result in measure(folder):
                print(f"  measured {result.work}", file=sys.stderr)
                results.append(result)
        print(f"\n{title}\n")
        if comparisons := [result for result in results if isinstance(result, Comparison)]:
            print(table(comparisons), end="\n\n", flush=True)
        if figures := [result for result in results if isinstance(result, Figure)]:
            print(figure_table(figures), end="\n\n", flush=True)
        rows = [asdict(result) for result in results]
        record = {"machine": describe_machine(), "title": title, "rows": rows}
        (BUILD / f"bench/{part}.json").write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    main()
