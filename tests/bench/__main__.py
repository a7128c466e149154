"""make bench: prints a table for each part, and keeps every sample in build/bench/PART.json."""

import argparse
import json
import platform
import re
import sys
from dataclasses import asdict
from pathlib import Path

from bench import in_guest, native
from bench.compare import table
from harness.guest import acceleration
from harness.process import BUILD, CPUS, scratch_folder

PARTS = {
    "native": ("A native polling client", native.measure, native.COLUMNS),
    "guest": (f"ext4 in an idle guest, {acceleration()}", in_guest.measure, in_guest.COLUMNS),
    "busy": (
        f"ext4 beside a CPU-bound task on the same vCPU, {acceleration()}",
        in_guest.measure_busy,
        in_guest.COLUMNS,
    ),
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
        title, measure, columns = PARTS[part]
        comparisons = []
        with scratch_folder() as folder:
            for comparison in measure(folder):
                print(f"  measured {comparison.work}", file=sys.stderr)
                comparisons.append(comparison)
        print(f"\n{title}; 4 KiB random I/O\n\n{table(comparisons, columns)}\n", flush=True)
        rows = [asdict(comparison) for comparison in comparisons]
        record = {"machine": describe_machine(), "title": title, "rows": rows}
        (BUILD / f"bench/{part}.json").write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    main()
