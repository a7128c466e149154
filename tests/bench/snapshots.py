"""First writes after a snapshot, on the disk: beside qcow2 on qemu-storage-daemon, and an lvol.

On a VM's disk, one file can take writes twice as fast as the next. So each turn makes its files
anew, where the last turn's were.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Figure, Race, Result, Sample, interleave, values_of
from bench.medium import fill_volume, filled_file
from harness.process import BUILD, run, scratch_folder
from harness.ringload import Load, ringload
from harness.targets import MIB, Pvfsd, SpdkVhost, StorageDaemon, qemu_text

VOLUME_MIB = 1024
ROUNDS = 9
# So short that about nine in ten of the writes are to blocks that have not been written yet.
SECONDS = 0.4
DEPTH = 16
# Another build of pvfsd, such as an earlier release's, to compare steady requests with.
EARLIER = os.environ.get("PVFS_EARLIER_PVFSD")


def _writes(socket: Path) -> Load:
    return Load(socket, "write", DEPTH)


def _rate(load: Load) -> float:
    return ringload(SECONDS, load)[0]["iops"]


def _allocated(path: Path, mib: int) -> Path:
    """As pvfsctl makes a pool's file."""
    run("fallocate", "--length", mib * MIB, path)
    return path


@contextlib.contextmanager
def _filled_volume(
    folder: Path, program: Path = BUILD / "bin/pvfsd"
) -> Iterator[tuple[Pvfsd, Path]]:
    with scratch_folder(folder) as own, Pvfsd(own, program) as daemon:
        daemon.add_pool(daemon.add_file_bdev("base", _allocated(own / "pool", 3 * VOLUME_MIB)))
        yield daemon, fill_volume(daemon.add_volume("disk", VOLUME_MIB))


def _on_pvfs(folder: Path) -> Sample:
    with _filled_volume(folder) as (daemon, socket):
        steady = _rate(_writes(socket))
        daemon.call("pvfs_snapshot_create", volume="disk", name="s")
        return {"steady": steady, "iops": _rate(_writes(socket))}


def _on_qcow2(folder: Path, preallocation: str) -> Sample:
    with scratch_folder(folder) as own:
        base, overlay = filled_file(own / "base", VOLUME_MIB), own / "overlay"
        options = f"extended_l2=on,cluster_size=128k,preallocation={preallocation}"
        run("qemu-img", "create", "-f", "qcow2", "-o", options, "-b", base, "-F", "raw", overlay)
        run("sync", overlay)
        blockdev = f"qcow2,l2-cache-size={64 * MIB},cache.direct=on,file.driver=file"
        blockdev += f",file.aio=io_uring,file.filename={qemu_text(overlay)}"
        with StorageDaemon(own, blockdev) as daemon:
            return {"iops": _rate(_writes(daemon.socket))}


def _on_an_lvol(folder: Path) -> Sample:
    with scratch_folder(folder) as own, SpdkVhost(own) as target:
        base = target.add_file_bdev("base", _allocated(own / "lvols", 3 * VOLUME_MIB))
        target.call("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="s", clear_method="none")
        lvol = target.call("bdev_lvol_create", lvs_name="s", lvol_name="v", size_in_mib=VOLUME_MIB)
        socket = fill_volume(target.export("disk", lvol))
        target.call("bdev_lvol_snapshot", lvol_name=lvol, snapshot_name="before")
        return {"iops": _rate(_writes(socket))}


def _first_writes(folder: Path) -> Iterator[Result]:
    peers: dict[str, Callable[[], Sample]] = {
        "qcow2": partial(_on_qcow2, folder, "off"),
        "qcow2, preallocated": partial(_on_qcow2, folder, "falloc"),
        "SPDK lvol": partial(_on_an_lvol, folder),
    }
    samples = interleave({"pvfs": partial(_on_pvfs, folder), **peers}, ROUNDS)
    kept = [sample["iops"] / sample["steady"] for sample in samples["pvfs"]]
    yield Race("First writes a second", values_of(samples, "iops"), {"pvfs": 1.25}, list(peers))
    yield Figure("First writes, as a share of the steady rate", kept, ".0%", at_least=0.5)


def _neighbour(folder: Path) -> float:
    with _filled_volume(folder) as (daemon, socket):
        reader = Load(fill_volume(daemon.add_volume("db", 256, vm="db", priority="high")))
        steady = ringload(SECONDS, reader, _writes(socket))[0]
        daemon.call("pvfs_snapshot_create", volume="disk", name="s")
        return ringload(SECONDS, reader, _writes(socket))[0]["p99_us"] / steady["p99_us"]


def _rates(socket: Path) -> Sample:
    return {op: _rate(Load(socket, op, DEPTH)) for op in ("read", "write")}


def _against_earlier(folder: Path, program: Path) -> Iterator[Figure]:
    """The earlier pvfsd fills a pool. Ours serves that one, and then fills one itself."""
    ratios = defaultdict(list)
    for _round in range(ROUNDS):
        with _filled_volume(folder, program) as (daemon, socket):
            theirs = _rates(socket)
            daemon.stop()
            with Pvfsd(daemon.run_dir.parent) as upgraded:
                ours = {"the same pool": _rates(upgraded.wait_until_online("disk"))}
        with _filled_volume(folder) as (_, socket):
            ours["a new pool"] = _rates(socket)
        for (where, rates), op in product(ours.items(), theirs):
            ratios[op, where].append(rates[op] / theirs[op])
    for (op, where), samples in ratios.items():
        yield Figure(f"Steady {op}s over the earlier pvfsd's, on {where}", samples, at_least=1)


def measure(folder: Path) -> Iterator[Result]:
    yield from _first_writes(folder)
    ratios = [_neighbour(folder) for _ in range(ROUNDS)]
    yield Figure("A high reader's p99 beside first writes, over steady ones", ratios, at_most=2)
    if EARLIER:
        yield from _against_earlier(folder, Path(EARLIER))
