"""First writes after a snapshot, on the disk: beside qcow2 on qemu-storage-daemon, and an lvol."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.compare import Figure, Race, Result, Sample, interleave, values_of
from bench.medium import fill_volume, filled_file
from harness.process import Process, run, wait_until
from harness.ringload import Load, ringload
from harness.targets import Pvfsd, SpdkVhost, StorageDaemon, qemu_text

VOLUME_MIB = 1024
ROUNDS = 9
# So short that about nine in ten of the writes are to blocks that have not been written yet.
SECONDS = 0.4
DEPTH = 16
# Another build of pvfsd, such as an earlier release's, to compare steady requests with.
EARLIER = os.environ.get("PVFS_EARLIER_PVFSD")


def _measure(target: Process, *loads: Load) -> Sample:
    """The first load's result."""
    with target.thawed():
        return ringload(SECONDS, *loads)[0]


def _writes(socket: Path) -> Load:
    return Load(socket, "write", DEPTH)


def _on_a_clone(daemon: Pvfsd, *beside: Load) -> Sample:
    """A new clone shares all its data with a snapshot, as a volume does just after one."""
    with daemon.thawed():
        socket = daemon.add_clone("golden", "clone", vm="bulk")
        sample = ringload(SECONDS, *beside, _writes(socket))[0]
        wait_until(lambda: not daemon.volume("clone")["connected"], "the client to go")
        daemon.call("bdev_pvfs_delete", name="clone")
    return sample


def _on_qcow2(folder: Path, base: Path, preallocation: str) -> Sample:
    overlay = folder / "overlay.qcow2"
    options = f"extended_l2=on,cluster_size=128k,preallocation={preallocation}"
    run("qemu-img", "create", "-f", "qcow2", "-o", options, "-b", base, "-F", "raw", overlay)
    os.sync()
    blockdev = "qcow2,l2-cache-size=64M,refcount-cache-size=16M,cache.direct=on,file.driver=file"
    blockdev += f",file.aio=io_uring,file.filename={qemu_text(overlay)}"
    (folder / "qsd.pid").unlink(missing_ok=True)
    with StorageDaemon(folder, blockdev) as daemon:
        sample = ringload(SECONDS, _writes(daemon.socket))[0]
    overlay.unlink()
    os.sync()
    return sample


def _on_an_lvol(target: SpdkVhost, snapshot: str) -> Sample:
    with target.thawed():
        clone = target.call("bdev_lvol_clone", snapshot_name=snapshot, clone_name="clone")
        sample = ringload(SECONDS, _writes(target.export("clone", clone)))[0]
        time.sleep(0.3)
        target.call("vhost_delete_controller", ctrlr="clone")
        target.call("bdev_lvol_delete", name=clone)
    return sample


def _lvol_snapshot(target: SpdkVhost, folder: Path) -> str:
    base = target.add_file_bdev("base", filled_file(folder / "lvols", 2 * VOLUME_MIB + 64))
    target.call("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="store", clear_method="none")
    params = {"lvs_name": "store", "size_in_mib": VOLUME_MIB, "clear_method": "none"}
    origin = target.call("bdev_lvol_create", lvol_name="origin", **params)
    snapshot = target.call("bdev_lvol_snapshot", lvol_name=origin, snapshot_name="golden")
    target.freeze()
    return str(snapshot)


def _steady_volume(daemon: Pvfsd, file: Path, mib: int) -> Path:
    daemon.add_pool(daemon.add_file_bdev("base", filled_file(file, mib)), force=True)
    return fill_volume(daemon.add_volume("steady", VOLUME_MIB, vm="bulk"))


def _first_writes(ours: Pvfsd, steady: Path, folder: Path) -> Iterator[Result]:
    base = filled_file(folder / "base.raw", VOLUME_MIB)
    with SpdkVhost(folder) as spdk:
        peers: dict[str, Callable[[], Sample]] = {
            "qcow2": partial(_on_qcow2, folder, base, "off"),
            "qcow2, preallocated": partial(_on_qcow2, folder, base, "full"),
            "SPDK lvol": partial(_on_an_lvol, spdk, _lvol_snapshot(spdk, folder)),
        }
        contestants = {"steady": partial(_measure, ours, _writes(steady))}
        samples = interleave(contestants | {"pvfs": partial(_on_a_clone, ours)} | peers, ROUNDS)
    rates = values_of(samples, "iops")
    kept = [a / b for a, b in zip(rates["pvfs"], rates.pop("steady"), strict=True)]
    yield Race("First writes a second", rates, {"pvfs": 1.25}, list(peers))
    yield Figure("First writes, as a share of the steady rate", kept, ".0%", at_least=0.5)


def _neighbour(ours: Pvfsd, steady: Path) -> Figure:
    with ours.thawed():
        reader = Load(fill_volume(ours.add_volume("db", 256, vm="db", priority="high")))
    contestants = {
        "first": partial(_on_a_clone, ours, reader),
        "steady": partial(_measure, ours, reader, _writes(steady)),
    }
    p99 = values_of(interleave(contestants, 2 * ROUNDS - 1), "p99_us")
    ratios = [a / b for a, b in zip(p99["first"], p99["steady"], strict=True)]
    return Figure("A high reader's p99 beside first writes, over steady ones", ratios, at_most=2)


def _against_earlier(ours: Pvfsd, steady: Path, folder: Path, program: Path) -> Iterator[Figure]:
    folder.mkdir()
    with Pvfsd(folder, program) as earlier:
        theirs = _steady_volume(earlier, folder / "pool", VOLUME_MIB + 64)
        earlier.freeze()
        for op in ("read", "write"):
            contestants = {
                "ours": partial(_measure, ours, Load(steady, op, DEPTH)),
                "theirs": partial(_measure, earlier, Load(theirs, op, DEPTH)),
            }
            rates = values_of(interleave(contestants, 2 * ROUNDS - 1), "iops")
            ratios = [a / b for a, b in zip(rates["ours"], rates["theirs"], strict=True)]
            yield Figure(f"Steady {op}s, over the earlier pvfsd's", ratios, at_least=1)


def measure(folder: Path) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Pvfsd(folder))
        steady = _steady_volume(ours, folder / "pool", 3 * VOLUME_MIB + 384)
        fill_volume(ours.add_volume("origin", VOLUME_MIB, thin=True))
        ours.call("pvfs_snapshot_create", volume="origin", name="golden")
        ours.freeze()
        yield from _first_writes(ours, steady, folder)
        yield _neighbour(ours, steady)
        if EARLIER:
            yield from _against_earlier(ours, steady, folder / "earlier", Path(EARLIER))
