"""Mirrors on the test drives of tests/powercut/bdev.c, and their halves as seen from outside."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.disks import Disk
from harness.frontend import Frontend
from harness.process import wait_until
from harness.targets import MIB, Pvfsd

DRIVES = ("drive", "drive2")


def insert(daemon: Pvfsd, name: str, mib: int = 48, block_size: int = 512) -> str:
    """A drive full of rubbish."""
    assert daemon.call("bdev_powercut_insert", name=name, mib=mib, block_size=block_size)
    daemon.call("bdev_powercut_create", name=name)
    return name


def set_faults(daemon: Pvfsd, name: str, **faults: object) -> None:
    assert daemon.call("bdev_powercut_fault", name=name, **faults)


def save(daemon: Pvfsd, name: str, path: Path) -> Path:
    assert daemon.call("bdev_powercut_save", name=name, image=str(path))
    return path


def listing(daemon: Any, pool: str = "pool") -> dict[str, Any]:
    return next(item for item in daemon.call("pvfs_pool_list") if item["name"] == pool)


def drive_states(daemon: Any) -> dict[str, str]:
    return {drive["base_bdev"]: drive["state"] for drive in listing(daemon)["drives"]}


def wait_for_health(daemon: Any, health: str, timeout: float = 60) -> None:
    wait_until(lambda: listing(daemon)["health"] == health, f"the pool to be {health}", timeout)


def job_failure(daemon: Any, job: int) -> str | None:
    """Once it has ended."""
    wait_until(lambda: all(j["id"] != job for j in daemon.call("pvfs_job_list")), "the job", 120)
    (ended,) = (j for j in daemon.call("pvfs_job_list", ended=True) if j["id"] == job)
    return ended.get("failure")  # type: ignore[no-any-return]


def scrub(daemon: Any, **params: str) -> dict[str, Any]:
    failure = job_failure(daemon, daemon.call("pvfs_pool_scrub", name="pool", **params))
    return dict(listing(daemon)["scrub"], failure=failure)


def bytes_moved(daemon: Pvfsd, bdev: str) -> tuple[int, int]:
    """Read and written, by SPDK's count."""
    (counts,) = daemon.call("bdev_get_iostat", name=bdev)["bdevs"]
    return counts["bytes_read"], counts["bytes_written"]


class Label(NamedTuple):
    """By docs/formats.md."""

    mirror: int
    generation: int
    half: int
    current: int
    marked_regions: int

    @classmethod
    def of(cls, image: Path) -> "Label | None":
        with image.open("rb") as file:
            page = file.read(8192)[4096:]
        if not page.startswith(b"pvfsmirr"):
            return None
        marks = b"".join(page[at + 16 : at + 272] for at in range(512, 2560, 512))
        numbers = struct.unpack_from("<32xQQ44xBB", page)
        return cls(*numbers, int.from_bytes(marks).bit_count())  # type: ignore[call-arg]


@contextlib.contextmanager
def imported_alone(other: Pvfsd, image: Path, block: int = 512, **params: Any) -> Iterator[None]:
    """One half, under another daemon. That changes the file."""
    other.add_file_bdev("half", image, block=block)
    try:
        params |= {"force": True, "accept_lost_writes": True}
        name = other.call("pvfs_pool_import", base_bdev="half", **params)
        try:
            yield
        finally:
            wait_until(
                lambda: not any(v.get("connected") for v in other.call("bdev_pvfs_list")), "clients"
            )
            other.call("pvfs_pool_remove", name=name)
    finally:
        other.call("bdev_uring_delete", name="half")


def volume_bytes(daemon: Pvfsd, name: str) -> bytes:
    volume = daemon.volume(name)
    with contextlib.closing(Frontend(volume["socket"], 8 * MIB)) as client:
        client.start()
        return Disk(client, volume["size_bytes"]).read()
