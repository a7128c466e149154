"""The native polling client: tests/client/ringload.c."""

import json
from pathlib import Path
from typing import NamedTuple

from harness.process import BUILD, CLIENT_CPUS, Word, pinned, run


class Load(NamedTuple):
    socket: Path
    op: str = "read"
    depth: int = 1
    kib: int = 4


def command(seconds: float, *loads: Load) -> list[Word]:
    words = (f"{load.op}:{load.kib}:{load.depth}:{load.socket}" for load in loads)
    return [BUILD / "tests/ringload", seconds, *words]


def ringload(seconds: float, *loads: Load) -> list[dict[str, float]]:
    """A result for each load whose depth is not 0."""
    return list(json.loads(run(*pinned(CLIENT_CPUS[-1:], command(seconds, *loads)))))
