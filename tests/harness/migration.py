"""Moving a running guest to another QEMU."""

import mmap
from collections.abc import Callable
from pathlib import Path

from harness.qemu import Qemu

PAGE = 4096
_CHUNK = 256 * PAGE


def send(
    source: Qemu, destination: Qemu, channel: Path, meanwhile: Callable[[], None] | None = None
) -> None:
    """The destination was started with `-S -incoming defer`, and stays paused.

    The migration crawls until `meanwhile` has returned.
    """
    destination.qmp("migrate-incoming", uri=f"unix:{channel}")
    fast, slow = ({"max-bandwidth": 1 << bits, "downtime-limit": 100} for bits in (32, 16))
    source.qmp("migrate-set-parameters", **slow if meanwhile else fast)
    source.qmp("migrate", uri=f"unix:{channel}")
    if meanwhile:
        meanwhile()
        source.qmp("migrate-set-parameters", **fast)

    def has_ended(qemu: Qemu) -> bool:
        progress = qemu.qmp("query-migrate")
        if progress.get("status") == "failed":
            raise RuntimeError(f"the migration failed: {progress}")
        return bool(progress.get("status") == "completed")

    source.wait_for(lambda: has_ended(source), "the migration", 300)
    destination.wait_for(lambda: has_ended(destination), "the migration's arrival")


def _ram_of(qemu: Qemu) -> mmap.mmap:
    descriptors = Path(f"/proc/{qemu.child.pid}/fd").iterdir()
    path = next(fd for fd in descriptors if "memory-backend-memfd" in str(fd.readlink()))
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def pages_that_differ(one: Qemu, other: Qemu) -> list[int]:
    """In all the RAM of two paused guests."""
    with _ram_of(one) as ours, _ram_of(other) as theirs:
        return [
            at // PAGE
            for start in range(0, len(ours), _CHUNK)
            if ours[start : start + _CHUNK] != theirs[start : start + _CHUNK]
            for at in range(start, start + _CHUNK, PAGE)
            if ours[at : at + PAGE] != theirs[at : at + PAGE]
        ]
