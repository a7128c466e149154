"""What holds the data: memory, this machine's disk, or a drive that may be overwritten."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.frontend import Frontend
from harness.process import run
from harness.targets import MIB, Pvfsd
from harness.vring import Status, Type

# Debian 13 keeps /tmp in memory.
DISK = Path("/var/tmp")
MEMORY = Path("/dev/shm")


class DriveError(Exception):
    pass


@contextlib.contextmanager
def folder_in_memory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pvfs-", dir=MEMORY) as folder:
        yield Path(folder)


@contextlib.contextmanager
def folder_on_drive(drive: Path) -> Iterator[Path]:
    """Destroys what the drive holds."""
    if not drive.is_block_device():
        raise DriveError(f"{drive} is no block device: name one like /dev/nvme1n1")
    try:
        os.close(os.open(drive, os.O_RDWR | os.O_EXCL))
    except OSError as error:
        raise DriveError(f"{drive} cannot be had alone: {error.strerror}") from None

    eagerly = "lazy_itable_init=0,lazy_journal_init=0"
    run("mke2fs", "-qF", "-t", "ext4", "-E", eagerly, drive, timeout=900)
    with tempfile.TemporaryDirectory(prefix="pvfs-") as name:
        folder = Path(name)
        run("mount", "-o", "noatime", drive, folder)
        try:
            yield folder
        finally:
            run("umount", folder)


def filled_file(path: Path, mib: int) -> Path:
    """With no holes, which are quick to read and slow to write."""
    block = os.urandom(MIB)
    with path.open("wb") as stream:
        for _ in range(mib):
            stream.write(block)
        stream.flush()
        os.fsync(stream.fileno())
    return path


def fill_volume(socket: Path) -> Path:
    """A pool answers reads of what was never written without its drive."""
    with contextlib.closing(Frontend(socket, 4 * MIB)) as client:
        client.start()
        block = client.memory.readable(os.urandom(MIB), 4096)
        for sector in range(0, client.config(0, "<Q"), MIB // 512):
            if client.ring.run(Type.WRITE, sector, block) != Status.OK:
                raise OSError(f"a write to {socket} failed")
        client.ring.run(Type.FLUSH)
    return socket


def add_pool_in_file(daemon: Pvfsd, path: Path, mib: int) -> None:
    daemon.add_pool(daemon.add_file_bdev("pool-file", filled_file(path, mib)), force=True)


def add_snapshotted_clone(
    daemon: Pvfsd, name: str, mib: int, pool: str = "pool", vm: str = "vm"
) -> Path:
    """A clone of a full volume. Each of its blocks' next write is a first write."""
    fill_volume(daemon.add_volume(f"{name}-image", mib, pool, thin=True))
    daemon.call("pvfs_snapshot_create", volume=f"{name}-image", name="base")
    socket = daemon.add_clone(f"{name}-image@base", name, vm=vm)
    daemon.call("pvfs_snapshot_create", volume=name, name="daily")
    return socket
