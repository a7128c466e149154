"""What a database waits for and what an idle host pays, with pvfsd's defaults and on a clone."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.compare import Figure, Race, Result, Sample, interleave, values_of
from bench.medium import add_pool_in_file, add_snapshotted_clone, fill_volume, filled_file
from harness.process import Process
from harness.ringload import Load, ringload
from harness.targets import Pvfsd, SpdkVhost, StorageDaemon, qemu_text

DISK_MIB = 256
OURS, POLLING, DAEMON, SPDK = "pvfs", "pvfs, always polling", "storage daemon", "SPDK"
PACED_SECONDS = 0.8

type Disk = tuple[Process, Path]


def _load(disk: Disk, op: str, depth: int, seconds: float) -> Sample:
    server, socket = disk
    with server.thawed():
        began, used = time.monotonic(), server.cpu_seconds()
        sample = ringload(seconds, Load(socket, op, depth))[0]
        return sample | {"core": (server.cpu_seconds() - used) / (time.monotonic() - began)}


def _race(
    disks: dict[str, Disk], op: str, depth: int, seconds: float, rounds: int
) -> dict[str, list[Sample]]:
    runs = {name: partial(_load, disk, op, depth, seconds) for name, disk in disks.items()}
    return interleave(runs, rounds)


def _start_ours(stack: contextlib.ExitStack, folder: Path, *flags: str) -> Pvfsd:
    folder.mkdir()
    daemon = stack.enter_context(Pvfsd(folder, cores=(), flags=flags))
    add_pool_in_file(daemon, folder / "pool.img", 4 * DISK_MIB)
    daemon.add_pool(daemon.add_memory_bdev("memory", 4 * DISK_MIB), "memory")
    return daemon


def _ranks(daemon: Pvfsd, socket: Path) -> Iterator[Result]:
    """Two volumes of one VM stand in for two of its processes."""
    other = fill_volume(daemon.add_volume("other", DISK_MIB))

    def beside(op: str) -> Sample:
        reader, bulk = ringload(0.3, Load(socket), Load(other, op, 64, 128))
        return {"p99_us": reader["p99_us"], "iops": bulk["iops"]}

    idle, normal = "idle class", "the same class"
    runs = {idle: partial(beside, "read+idle"), normal: partial(beside, "read")}
    samples = interleave(runs, 9)
    work = "A reader's p99 beside its own VM's bulk reads, µs"
    yield Race(work, values_of(samples, "p99_us"), {idle: 10}, [normal], lower_wins=True)
    yield Race("Those bulk reads, IOPS", values_of(samples, "iops"), {idle: None}, [normal])


def measure(folder: Path) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        disks: dict[str, Disk] = {}
        in_memory: dict[str, Disk] = {}
        for name, flags in ((POLLING, ["--idle-sleep=off"]), (OURS, [])):
            ours = _start_ours(stack, folder / name[-4:], *flags)
            # Written once since its snapshot. The part `snapshots` has the first writes.
            disks[name] = ours, fill_volume(add_snapshotted_clone(ours, "disk", DISK_MIB))
            in_memory[name] = ours, add_snapshotted_clone(ours, "fast", DISK_MIB, "memory")
            ours.freeze()

        raw = qemu_text(filled_file(folder / "daemon.img", DISK_MIB))
        blockdev = f"file,filename={raw},aio=io_uring,cache.direct=on"
        daemon = stack.enter_context(StorageDaemon(folder, blockdev))
        daemon.freeze()
        disks[DAEMON] = daemon, daemon.socket
        # SPDK's vhost would drop the flushes for a uring bdev.
        spdk = stack.enter_context(SpdkVhost(folder))
        base = spdk.add_file_bdev("file", filled_file(folder / "spdk.img", DISK_MIB), "aio")
        disks[SPDK] = spdk, spdk.export("disk", base)
        spdk.freeze()

        rates = values_of(_race(disks, "write+flush", 1, 0.03, 201), "iops")
        work = "A write and a flush in turn, requests a second"
        yield Race(work, rates, {OURS: 1.1, POLLING: None}, [DAEMON, SPDK])

        paced = _race(
            {name: disks[name] for name in (OURS, DAEMON)}, "read+paced", 1, PACED_SECONDS, 9
        )
        work = "200 reads a second: median latency, µs"
        yield Race(work, values_of(paced, "median_us"), {OURS: 1}, [DAEMON], lower_wins=True)
        for name, shares in values_of(paced, "core").items():
            most = 0.05 if name == OURS else None
            yield Figure(
                f"200 reads a second: {name}'s share of a core", shares, ".1%", at_most=most
            )

        for depth in (1, 128):
            samples = _race(in_memory, "read", depth, 0.02, 201)
            work = f"Full load in memory, depth {depth}"
            yield Race(f"{work}, IOPS", values_of(samples, "iops"), {OURS: 0.98}, [POLLING])
            kicks = [1000 * s["kicks"] / s["requests"] for s in samples[OURS]]
            yield Figure(f"{work}: kicks in 1,000 requests", kicks, ".3f", at_most=1)

        with ours.thawed():
            yield from _ranks(ours, disks[OURS][1])
