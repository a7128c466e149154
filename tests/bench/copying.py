"""What it costs when pvfsd copies a guest's data: in this machine's CPU, and on emulated NVMe."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Figure, Race, Result, Sample, interleave, values_of
from harness.inner import LOADER, Drive, InnerHost, InnerPvfsd
from harness.ringload import Load, ringload
from harness.targets import Pvfsd, make_file

WORKS = list(product(("read", "write"), (4, 128)))
DEPTH = 32


def _in_memory(folder: Path) -> Iterator[Result]:
    """Buffers at odd addresses are copied on any base."""
    with Pvfsd(folder) as daemon:
        socket = daemon.export("disk", daemon.add_memory_bdev("memory", 256))
        ringload(2, Load(socket, "write", DEPTH, 128))

        def load(op: str, kib: int) -> Sample:
            return ringload(0.15, Load(socket, op, DEPTH, kib))[0]

        for op, kib in WORKS:
            ways = {"direct": partial(load, op, kib), "copied": partial(load, f"{op}+odd", kib)}
            rates = values_of(interleave(ways, 15), "iops")
            yield Race(f"malloc, {op}, {kib} KiB, IOPS", rates, {"copied": None}, ["direct"])
            pairs = zip(rates["copied"], rates["direct"], strict=True)
            extra = [1e6 / copied - 1e6 / direct for copied, direct in pairs]
            yield Figure(f"The reactor's extra µs for a {op} of {kib} KiB", extra)


def _on_emulated_nvme(folder: Path) -> Iterator[Result]:
    """RAM that is not all allocated is never pinned."""
    with InnerHost(folder) as host:
        Drive(host, make_file(folder / "drive", 64), {}).plug()
        daemon = InnerPvfsd(host)
        daemon.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev=daemon.attach())

        def load(op: str, kib: int, is_direct: bool) -> Sample:
            words = f"{op}{'+whole' * is_direct}:{kib}:{DEPTH}:/run/pvfs/vhost/disk.sock"
            before = daemon.volume("disk")["copied_requests"]
            (sample,) = json.loads(host.sh(f"taskset 1 {LOADER} /ringload 1.5 {words}"))
            copied = daemon.volume("disk")["copied_requests"] - before
            if is_direct != (copied < sample["requests"] / 2):
                raise RuntimeError(f"{copied} of {sample['requests']} requests were copied")
            return dict(sample)

        for op, kib in WORKS:
            ways = {way: partial(load, op, kib, way == "direct") for way in ("direct", "copied")}
            rates = values_of(interleave(ways, 5), "iops")
            yield Race(f"emulated NVMe, {op}, {kib} KiB, IOPS", rates, {"copied": None}, ["direct"])


def measure(folder: Path) -> Iterator[Result]:
    yield from _in_memory(folder)
    (folder / "host").mkdir()
    yield from _on_emulated_nvme(folder / "host")
