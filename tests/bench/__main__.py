"""make bench: prints each part's tables, and leaves them in build/bench with samples and plots."""

import argparse
import contextlib
import json
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench import (
    applications,
    boot,
    commits,
    copying,
    databases,
    dax,
    domain,
    files,
    in_guest,
    isolation,
    jobs,
    layers,
    many,
    models,
    mounts,
    native,
    observing,
    pool,
    report,
    scale,
    shares,
    snapshots,
    trees,
)
from bench.compare import Result
from bench.medium import DISK, DriveError, folder_on_drive
from bench.places import HOST
from bench.plot import plot_ratios
from harness.process import BUILD, CPUS, run, scratch_folder
from harness.qemu import acceleration

type Part = Callable[[Path], Iterable[Result]]

RESULTS = BUILD / "bench"
GUEST = acceleration()
PARTS: dict[str, tuple[str, Part]] = {
    "native": ("A native polling client", native.measure),
    "commits": ("Commits, idle cores and I/O classes, on the disk", commits.measure),
    "pool": ("A thick volume in a pool, and restarts", pool.measure),
    "snapshots": ("First writes after a snapshot, on the disk", snapshots.measure),
    "jobs": ("Backups and moves", jobs.measure),
    "layers": ("Mirrors and encryption", layers.measure),
    "scale": ("A pool of 15 TiB with 200 snapshots and 200 clones", scale.measure),
    "copying": ("Copying through pvfsd's own buffers", copying.measure),
    "isolation": ("Two VMs on the disk", isolation.measure),
    "models": ("A small reader beside bulk work, on simulated drives", models.measure),
    "many": ("Many volumes on one reactor, and idle sleep", many.measure),
    "metrics": ("What metrics cost", observing.measure),
    "guest": (f"ext4 in an idle guest, {GUEST}", in_guest.measure),
    "kernels": (f"The same on each kernel, {GUEST}", in_guest.measure_kernels),
    "busy": (f"ext4 beside a CPU-bound task on its vCPU, {GUEST}", in_guest.measure_busy),
    "databases": (f"Databases on the disk, {GUEST}", databases.measure),
    "share": ("A share on tmpfs, from a native polling client", shares.measure),
    **{
        f"{name}{suffix}": (f"{title} {where}, {GUEST}", partial(module, in_memory))
        for suffix, where, in_memory in (("", "in memory", True), ("-disk", "on the disk", False))
        for name, title, module in (
            ("files", "Direct file I/O", files.measure),
            ("applications", "Applications", applications.measure),
            ("mounts", "Shares", mounts.measure),
        )
    },
    "trees": (f"A source tree of 20,000 files on the disk, {GUEST}", trees.measure),
    "boot": (f"From QEMU's start to a first program, {GUEST}", boot.measure),
    "dax": (f"A share with DAX, {GUEST}", dax.measure),
    "domain": (f"The storage domain and a small Debian, {GUEST}", domain.measure),
}


def describe_machine(disk: Path) -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    kib = int(re.findall(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[0])
    kind, source = run("df", "--output=fstype,source", disk).split()[-2:]
    return (
        f"{len(CPUS)} cores of {model}, {kib / (1 << 20):.0f} GiB, Linux {platform.release()}, "
        f"{run('qemu-system-x86_64', '--version').split(' (')[0]}; the disk is {kind} on {source}"
    )


def run_part(part: str, disk: Path) -> None:
    title, measure = PARTS[part]
    results, start = [], time.monotonic()
    with scratch_folder(disk) as folder:
        for result in measure(folder):
            print(f"  measured {result.work}", file=sys.stderr)
            results.append(result)

    seconds, machine = round(time.monotonic() - start), describe_machine(disk)
    rows = [asdict(result) for result in results]
    record = {"machine": machine, "title": title, "seconds": seconds, "rows": rows}
    (RESULTS / f"{part}.json").write_text(json.dumps(record, indent=1))
    blocks = [f"## {title}", f"`{part}` took {seconds} s on {machine}.", *report.tables(results)]
    text = "\n\n".join([*blocks, "\n".join(report.losses(results, HOST))]).strip() + "\n"
    (RESULTS / f"{part}.md").write_text(text)
    print(f"\n{text}", flush=True)
    if ratios := list(report.ratios_in(results)):
        plot_ratios(title, ratios, RESULTS / f"{part}.svg")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parser.add_argument(
        "--overwrite",
        type=Path,
        metavar="DRIVE",
        help=f"a block device to use as the disk, in place of {DISK}; its data is destroyed",
    )
    arguments = parser.parse_args()
    if len(CPUS) < 2:
        sys.exit("the benchmarks need two CPUs: one polls as the target, one as the client")

    RESULTS.mkdir(exist_ok=True)
    drive, start = arguments.overwrite, time.monotonic()
    try:
        with folder_on_drive(drive) if drive else contextlib.nullcontext(DISK) as disk:
            for part in arguments.parts or PARTS:
                run_part(part, disk)
    except DriveError as error:
        sys.exit(str(error))
    print(f"That took {(time.monotonic() - start) / 60:.0f} minutes. The results are in {RESULTS}.")


if __name__ == "__main__":
    main()
