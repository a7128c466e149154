"""What hundreds of volumes cost one reactor, and what an idle one costs asleep."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bench.compare import Figure, Sample, interleave
from bench.medium import fill_volume
from harness.process import CLIENT_CPUS, Process
from harness.ringload import Load, command, ringload
from harness.targets import MIB, Pvfsd, make_file

VOLUMES = 256
ROUNDS = 9
CAPPED_IOPS = 2000
GROWTH = "Cost of 250 busy volumes over 25"


def add_volumes(daemon: Pvfsd) -> list[Path]:
    for number in range(VOLUMES):
        daemon.call(
            "construct_pvfs_bdev", name=f"v{number}", vm=f"vm{number}", pool="pool", size_mib=16
        )
    return [fill_volume(Path(volume["socket"])) for volume in daemon.call("bdev_pvfs_list")]


def _own_memory(daemon: Pvfsd) -> int:
    """Its private pages and its page tables. Guests' RAM is shared."""
    status = Path(f"/proc/{daemon.child.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmPTE):\s+(\d+)", status)))


def _attach_all(daemon: Pvfsd, loads: Sequence[Load], folder: Path) -> Process:
    client = Process(command(600, *loads), folder / "client.log", CLIENT_CPUS)
    client.wait_for(lambda: sum(daemon.volume(f"v{VOLUMES - 1}")["queues_per_reactor"]), "them")
    time.sleep(1)
    return client


def _ratios(first: Sequence[Load], second: Sequence[Load]) -> list[float]:
    def total(loads: Sequence[Load]) -> Sample:
        return {"iops": sum(result["iops"] for result in ringload(0.5, *loads))}

    samples = interleave({"first": partial(total, first), "second": partial(total, second)}, ROUNDS)
    return [a["iops"] / b["iops"] for a, b in zip(*samples.values(), strict=True)]


def _growth(setting: str, paths: Sequence[Path]) -> Figure:
    few, many = ([Load(path, depth=8) for path in paths[:count]] for count in (25, 250))
    return Figure(f"{GROWTH}, {setting}", [10 * r for r in _ratios(few, many)], ".1f", at_most=10)


def _busy_time(daemon: Pvfsd, paths: Sequence[Path]) -> Sample:
    """For one request to each volume."""
    before = daemon.call("framework_get_reactors")["reactors"][0]["busy"]
    results = ringload(2, *(Load(path, depth=8) for path in paths))
    ticks = daemon.call("framework_get_reactors")["reactors"][0]["busy"] - before
    return {"busy": ticks * len(paths) / sum(result["requests"] for result in results)}


def measure(folder: Path) -> Iterator[Figure]:
    with Pvfsd(folder) as daemon:
        daemon.add_pool(daemon.add_memory_bdev("null", 16384, "null"))
        before = _own_memory(daemon)
        paths = add_volumes(daemon)
        with _attach_all(daemon, [Load(path, depth=128) for path in paths], folder):
            each = (_own_memory(daemon) - before) / VOLUMES / MIB
        yield Figure("Memory for a volume at depth 128, MiB", [each], at_most=1)

        for depth in (1, 128):
            busy = Load(paths[0], depth=depth)
            ratios = _ratios([busy, *(Load(path, depth=0) for path in paths[1:])], [busy])
            yield Figure(
                f"IOPS at depth {depth} that are kept beside 255 idle volumes", ratios, ".0%", 0.8
            )

        yield _growth("at full speed", paths)
        for number in range(VOLUMES):
            daemon.call("pvfs_vm_set", vm=f"vm{number}", max_iops=CAPPED_IOPS)
        samples = interleave({str(n): partial(_busy_time, daemon, paths[:n]) for n in (250, 25)}, 5)
        growth = [a["busy"] / b["busy"] for a, b in zip(*samples.values(), strict=True)]
        yield Figure(f"{GROWTH}, each held to {CAPPED_IOPS:,} IOPS", growth, ".1f", at_most=10)

    (folder / "asleep").mkdir()
    with Pvfsd(folder / "asleep", flags=["--idle-sleep=100ms"]) as daemon:
        daemon.add_pool(daemon.add_file_bdev("file", make_file(folder / "file", 8192)))
        paths = add_volumes(daemon)
        ringload(0.5, Load(paths[0], depth=32))
        with _attach_all(daemon, [Load(path, depth=0) for path in paths], folder):
            shares = []
            for _ in range(5):
                start = daemon.cpu_seconds()
                time.sleep(1)
                shares.append(daemon.cpu_seconds() - start)
        yield Figure(
            "Share of a core, asleep with 256 attached volumes", shares, ".1%", at_most=0.02
        )
