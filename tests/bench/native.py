"""The ring's own speed: a polling client on one core, and the target on another."""

import contextlib
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Comparison, Sample, interleave
from harness.process import Process
from harness.ringload import Load, ringload
from harness.targets import Pvfsd, SpdkVhost, StorageDaemon, null_blockdev

DISK_MIB = 256
ROUNDS = 51
SECONDS = 0.015


def load(target: Process, socket: Path, op: str, depth: int, seconds: float = SECONDS) -> Sample:
    with target.thawed():
        return ringload(seconds, Load(socket, op, depth))[0]


def measure(folder: Path) -> Iterator[Comparison]:
    with contextlib.ExitStack() as stack:
        sockets: dict[tuple[str, str], tuple[Process, Path]] = {}
        for name, program in (("pvfs", Pvfsd), ("SPDK vhost", SpdkVhost)):
            target = stack.enter_context(program(folder))
            for base in ("null", "malloc"):
                bdev = target.add_memory_bdev(base, DISK_MIB, base)
                sockets[name, base] = target, target.export(f"on-{base}", bdev)
            # The first touch of each page is a fault.
            load(*sockets[name, "malloc"], "write", 128, 1)
        daemon = stack.enter_context(StorageDaemon(folder, null_blockdev(DISK_MIB)))
        sockets["qemu-storage-daemon", "null"] = daemon, daemon.socket
        daemon.freeze()

        for base, depth, op in product(("null", "malloc"), (1, 128), ("read", "write")):
            targets = {"SPDK vhost": 1.25}
            if base == "null" and depth == 128:
                targets["qemu-storage-daemon"] = 4.0
            order = ["SPDK vhost", "pvfs", *list(targets)[1:]]
            samples = interleave(
                {name: partial(load, *sockets[name, base], op, depth) for name in order}, ROUNDS
            )
            for peer, goal in targets.items():
                work = f"{base}, {op}, depth {depth}"
                yield Comparison(work, peer, goal, samples["pvfs"], samples[peer])
