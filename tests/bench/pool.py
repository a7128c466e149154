"""What a pool costs beside SPDK's lvols, and how long a restart holds a client up."""

import contextlib
import signal
import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Comparison, Figure, interleave
from bench.medium import fill_volume
from bench.native import DISK_MIB, ROUNDS, load
from harness.frontend import Frontend
from harness.targets import Pvfsd, SpdkVhost, make_file
from harness.vring import Status, Type

BASE_MIB = DISK_MIB + 32
RESTARTS = 20


def _speed(folder: Path) -> Iterator[Comparison]:
    """On malloc bdevs. SPDK's lvol store reads its metadata back, so it cannot use a null one."""
    with Pvfsd(folder) as ours, SpdkVhost(folder) as theirs:
        ours.add_pool(ours.add_memory_bdev("base", BASE_MIB))
        volume = fill_volume(ours.add_volume("disk", DISK_MIB))
        base = theirs.add_memory_bdev("base", BASE_MIB)
        theirs.call("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="store")
        lvol = theirs.call(
            "bdev_lvol_create", lvs_name="store", lvol_name="v", size_in_mib=DISK_MIB
        )
        disks = {"ours": (ours, volume), "theirs": (theirs, theirs.export("disk", lvol))}
        for disk in disks.values():
            load(*disk, "write", 128, 3)

        for depth, op in product((1, 128), ("read", "write")):
            runs = {name: partial(load, *disk, op, depth) for name, disk in disks.items()}
            samples = interleave(runs, ROUNDS)
            work = f"{op}, depth {depth}"
            yield Comparison(work, "SPDK vhost, lvol", 0.95, samples["ours"], samples["theirs"])


def _restarts(folder: Path) -> Figure:
    """From the signal until the writes that were out, and one sent since, are all complete."""
    folder.mkdir()
    pauses = []
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Pvfsd(folder))
        daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "file", BASE_MIB)))
        client = stack.enter_context(
            contextlib.closing(Frontend(daemon.add_volume("disk", DISK_MIB)))
        )
        client.start(size=512, log=True)
        ring, block = client.ring, client.memory.readable(bytes(4096), 4096)

        for number in range(RESTARTS):
            requests = [ring.submit(Type.WRITE, 8 * i, block) for i in range(127)]
            start = time.monotonic()
            daemon.stop(signal.SIGTERM if number % 2 else signal.SIGKILL)
            requests.append(ring.submit(Type.WRITE, 1024, block))
            daemon = stack.enter_context(Pvfsd(folder))
            client.reconnect(daemon.wait_until_online("disk"))
            if any(ring.wait(request) != Status.OK for request in requests):
                raise OSError("a write failed across a restart")
            pauses.append(time.monotonic() - start)
    return Figure("A restart's pause, KILL and TERM in turn, s", pauses, at_most=1)


def measure(folder: Path) -> Iterator[Comparison | Figure]:
    yield from _speed(folder)
    yield _restarts(folder / "restarts")
