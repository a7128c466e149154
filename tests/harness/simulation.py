"""The scheduler before a model of a drive: tests/sim/simulate.c."""

import subprocess
from dataclasses import astuple, dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from harness.process import BUILD

KIB, MIB = 1 << 10, 1 << 20
HIGH, NORMAL, LOW = range(3)


class Op(IntEnum):
    READ = 0
    WRITE = 1
    FLUSH = 2
    DISCARD = 3


@dataclass(frozen=True)
class Load:
    """Loads of one VM have the same policy."""

    vm: int
    priority: int = NORMAL
    weight: int = 100
    max_iops: int = 0
    max_mbps: int = 0
    latency_us: int = 0
    op: Op = Op.READ
    size: int = 128 * KIB
    depth: int = 64
    queues: int = 1
    think_us: int = 0
    stop_ms: int = 0

    def but(self, **changes: int) -> "Load":
        return replace(self, **changes)  # type: ignore[arg-type]


class Result(NamedTuple):
    iops: float
    median_us: float
    p99_us: float
    drain_ms: float


READER = Load(0, HIGH, size=4 * KIB, depth=1)
BULK = {
    "128 KiB reads": [Load(1)],
    "1 MiB writes": [Load(1, op=Op.WRITE, size=MIB, depth=16)],
    "8 MiB discards": [Load(1, op=Op.DISCARD, size=8 * MIB)],
}
BULK["all three"] = [load.but(vm=vm) for vm, (load,) in enumerate(BULK.values(), 1)]


def simulate(
    *loads: Load,
    model: str = "nvme",
    fair: bool = True,
    lanes: int = 2,
    seed: int = 1,
    warm_up_ms: int = 500,
    ms: int = 2000,
) -> list[Result]:
    words = [
        BUILD / "tests/simulate",
        model,
        "fair" if fair else "fcfs",
        lanes,
        seed,
        warm_up_ms,
        ms,
    ]
    lines = "".join(" ".join(str(int(value)) for value in astuple(load)) + "\n" for load in loads)
    output = subprocess.check_output(list(map(str, words)), input=lines, text=True, timeout=300)
    return [Result(*map(float, line.split())) for line in output.splitlines()]
