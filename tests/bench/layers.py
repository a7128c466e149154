"""What a mirror and encryption cost, in memory; and a rebuild on the disk, beside a high VM."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.compare import Figure, Race, Result, Sample, interleave, values_of
from bench.medium import fill_volume
from bench.native import load
from harness.keys import write_key
from harness.mirrors import job_failure
from harness.process import run
from harness.ringload import Load, ringload
from harness.targets import MIB, Pvfsd, SpdkProgram, SpdkVhost

VOLUME_MIB = 128
REBUILT_MIB = 2048
ROUNDS = 51
DEPTH = 128
PLAIN, MIRROR, COPYING, RAID = "one drive", "mirror", "mirror that copies reads", "SPDK's raid1"
LOW_VM = "a low VM's bulk writes"


def _volume_in(daemon: Pvfsd, name: str, drives: int, stacked: bool = False, **key: str) -> Path:
    """Each spreads its reads over as much memory, so that the CPU's caches favour none."""
    mib = 2 * VOLUME_MIB // drives
    bdevs = [daemon.add_memory_bdev(f"{name}{number}", mib + 32) for number in range(drives)]
    # Only plain memory cannot hang, and so this is copied as any real drive's reads are.
    for number, base in enumerate(bdevs if stacked else []):
        bdevs[number] = daemon.call("bdev_split_create", base_bdev=base, split_count=1)[0]
    second = {"mirror_bdev": bdevs[1]} if drives > 1 else {}
    daemon.add_pool(bdevs[0], name, **second, **key)
    return fill_volume(daemon.add_volume(name, mib, name))


def _in_memory(folder: Path) -> Iterator[Result]:
    with Pvfsd(folder) as ours, SpdkVhost(folder) as theirs:
        halves = [theirs.add_memory_bdev(name, VOLUME_MIB) for name in "ab"]
        theirs.call("bdev_raid_create", name="raid", raid_level="raid1", base_bdevs=halves)
        key = str(write_key(folder / "key"))
        disks: dict[str, tuple[SpdkProgram, Path]] = {
            PLAIN: (ours, _volume_in(ours, "plain", 1)),
            MIRROR: (ours, _volume_in(ours, "mirror", 2)),
            COPYING: (ours, _volume_in(ours, "copying", 2, stacked=True)),
            "encrypted": (ours, _volume_in(ours, "sealed", 1, key_file=key)),
            RAID: (theirs, fill_volume(theirs.export("disk", "raid"))),
        }
        ours.freeze()
        theirs.freeze()

        for op in ("read", "write"):
            runs = {name: partial(load, *disk, op, DEPTH, 0.02) for name, disk in disks.items()}
            rates = values_of(interleave(runs, ROUNDS), "iops")
            pairs = zip(rates.pop("encrypted"), rates[PLAIN], strict=True)
            extra = [1e6 / encrypted - 1e6 / plain for encrypted, plain in pairs]
            if op == "read":
                yield Race("4 KiB reads, IOPS", rates, {MIRROR: 0.95, COPYING: None}, [PLAIN])
            else:
                del rates[COPYING]
                yield Race("4 KiB writes, IOPS", rates, {MIRROR: 0.9}, [RAID])
            yield Figure(f"Encryption's extra µs for a {op} of 4 KiB", extra, at_most=3)


def _rebuild(daemon: Pvfsd, meanwhile: Callable[[int], Sample]) -> Sample:
    job = daemon.call("pvfs_pool_attach", name="pool", base_bdev="b", force=True)
    sample = meanwhile(job)
    daemon.call("pvfs_pool_detach", name="pool", base_bdev="b")
    return sample


def _rebuilds(folder: Path) -> Iterator[Result]:
    """Both files are on the one disk."""
    folder.mkdir()
    with Pvfsd(folder) as daemon:
        for name in "ab":
            run("fallocate", "--length", (REBUILT_MIB + 512) * MIB, folder / name)
            daemon.add_file_bdev(name, folder / name)
        daemon.add_pool("a")
        bulk = fill_volume(daemon.add_volume("bulk", REBUILT_MIB, priority="low"))
        reader = Load(fill_volume(daemon.add_volume("db", 256, vm="db", priority="high")))

        def rate(job: int) -> Sample:
            start = time.monotonic()
            if failure := job_failure(daemon, job):
                raise OSError(failure)
            return {"rate": (REBUILT_MIB + 256) / (time.monotonic() - start)}

        def latency(job: int) -> Sample:
            sample = ringload(0.2, reader)[0]
            daemon.call("pvfs_job_cancel", id=job)
            return sample

        rates = [_rebuild(daemon, rate)["rate"] for _ in range(5)]
        yield Figure("A rebuild alone, MiB/s", rates, ".0f")
        beside: dict[str, Callable[[], Sample]] = {
            "a rebuild": partial(_rebuild, daemon, latency),
            LOW_VM: lambda: ringload(0.2, reader, Load(bulk, "write", 64, 128))[0],
        }
        p99 = values_of(interleave(beside, 21), "p99_us")
        yield Race("A high reader's p99 beside each, µs", p99, {"a rebuild": 1}, [LOW_VM], True)


def measure(folder: Path) -> Iterator[Result]:
    yield from _in_memory(folder)
    yield from _rebuilds(folder / "rebuilds")
