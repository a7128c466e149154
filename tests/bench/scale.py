"""What a large pool with many snapshots and clones costs to open, to manage and in memory."""

import contextlib
import json
import signal
from collections.abc import Iterator
from pathlib import Path

from bench.compare import Figure
from harness.frontend import Frontend
from harness.process import BUILD, run, wait_until
from harness.targets import MIB, Pvfsd, make_file
from harness.vring import Ring, Status, Type

RESTARTS = 5
WRITES_PER_SNAPSHOT = 50


def _write(ring: Ring, offset: int) -> None:
    top = ring.memory.top
    if ring.write(offset, bytes(4096)) != Status.OK:
        raise OSError("a write failed")
    ring.memory.top = top


def _moved(daemon: Pvfsd) -> int:
    counts = daemon.call("bdev_get_iostat", name="base")["bdevs"][0]
    return int(counts["bytes_read"] + counts["bytes_written"])


def _build(daemon: Pvfsd, folder: Path, gib: int, count: int) -> dict[str, list[float]]:
    """Returns the longest step of each call."""
    steps: dict[str, list[float]] = {}

    def timed(kind: str, method: str, **params: str) -> None:
        daemon.call("pvfs_take_longest_step_us")
        daemon.call(method, **params)
        steps.setdefault(kind, []).append(daemon.call("pvfs_take_longest_step_us") / 1000)

    daemon.add_pool(
        daemon.add_file_bdev("base", make_file(folder / "file", gib << 10)), sparse=True
    )
    with contextlib.closing(Frontend(daemon.add_volume("disk", gib << 10, thin=True))) as client:
        client.start()
        for number in range(count):
            for write in range(number * WRITES_PER_SNAPSHOT, (number + 1) * WRITES_PER_SNAPSHOT):
                _write(client.ring, write * 2654435761 % (gib << 18) * 4096)
            timed("snapshot", "pvfs_snapshot_create", volume="disk", name=f"s{number}")
            timed("clone", "bdev_pvfs_clone", snapshot=f"s{number}", name=f"c{number}", vm="ci")
    for number in range(10):
        daemon.call("pvfs_snapshot_create", volume="disk", name="spare")
        timed("deletion", "pvfs_snapshot_delete", name="spare")
        timed("listing", "pvfs_snapshot_list" if number % 2 else "bdev_pvfs_list")
    timed("check", "pvfs_pool_check", name="pool")
    return steps


def _restart(folder: Path, last_clone: str, offset: int) -> tuple[float, float]:
    """The CPU time until all serve, from the program's start, and the bytes of a first write."""
    with Pvfsd(folder) as daemon:
        wait_until((daemon.run_dir / f"vhost/{last_clone}.sock").exists, "the last clone")
        seconds = daemon.cpu_seconds()
        with contextlib.closing(Frontend(daemon.wait_until_online(last_clone))) as client:
            client.start()
            daemon.wait_for_jobs()
            before = _moved(daemon)
            _write(client.ring, offset)
            client.ring.run(Type.FLUSH)
            moved = _moved(daemon) - before
        daemon.stop(signal.SIGKILL)
    return seconds, moved / MIB


def measure(folder: Path) -> Iterator[Figure]:
    seconds = []
    for gib, count in ((1536, 20), (15360, 200)):
        own = folder / str(count)
        own.mkdir()
        with Pvfsd(own) as daemon:
            steps = _build(daemon, own, gib, count)
            daemon.stop(signal.SIGKILL)
        samples = [_restart(own, f"c{count - 1}", number << 30) for number in range(RESTARTS)]
        seconds.append([sample[0] for sample in samples])

    yield Figure("CPU until it serves again, s", seconds[1], at_most=1)
    growth = [large / small for small, large in zip(*seconds, strict=True)]
    yield Figure("That, over a pool of a tenth of the size and count", growth, ".1f", at_most=10)
    yield Figure("Its first write and flush, MiB", [s[1] for s in samples], ".3f", at_most=1)
    for kind, milliseconds in steps.items():
        yield Figure(f"The longest step of any {kind}, ms", [max(milliseconds)], at_most=1)
    for way, mib in json.loads(run(BUILD / "tests/map_memory", 256, timeout=600)).items():
        limit = 32 if way == "in order" else 300
        yield Figure(f"The map for each TiB written {way}, MiB", [mib], ".0f", at_most=limit)
