"""The pools that release 1 made: see tests/storage/release1/make.py."""

import contextlib
import hashlib
import json
import tarfile
from pathlib import Path
from typing import Any

from harness.frontend import Frontend
from harness.process import TOP, wait_until
from harness.targets import MIB, Pvfsd

NAMES = ["sectors-512", "sectors-4096", "full", "wide"]


def unpack(name: str, folder: Path) -> dict[str, Any]:
    """Leaves pool.img and state/ there, and returns what the pool should hold."""
    with tarfile.open(TOP / f"tests/storage/release1/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return dict(json.loads((folder / "expected.json").read_text()))


def _verify_volume(daemon: Pvfsd, name: str, hashes: dict[str, str]) -> None:
    """Of a large one, the MiBs that have data and some that have none."""
    volume = daemon.volume(name)
    mibs = volume["size_bytes"] // MIB
    with contextlib.closing(Frontend(volume["socket"], 4 * MIB)) as client:
        client.start()
        floor = client.memory.top
        for mib in sorted({*map(int, hashes), *range(min(mibs, 40)), mibs - 1}):
            client.memory.top = floor
            data = client.ring.read(mib * MIB, MIB)
            found = None if data == bytes(MIB) else hashlib.sha256(data).hexdigest()
            if found != hashes.get(str(mib)):
                raise AssertionError(f"{name} has wrong data in MiB {mib}")
    wait_until(lambda: not daemon.volume(name)["connected"], "the client to go")


def verify(daemon: Pvfsd, expected: dict[str, Any]) -> None:
    for volume in expected["volumes"]:
        _verify_volume(daemon, volume["name"], expected["hashes"][volume["name"]])
    for snapshot in expected["snapshots"]:
        daemon.call("bdev_pvfs_clone", snapshot=snapshot["name"], name="reader", vm="reader")
        _verify_volume(daemon, "reader", expected["hashes"][snapshot["name"]])
        daemon.call("bdev_pvfs_delete", name="reader")
    daemon.call("pvfs_pool_check", name="pool")
