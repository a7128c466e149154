"""From what an operator calls a drive to a bdev."""

import contextlib
import errno
import mmap
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

import click

from pvfsctl.client import Daemon
from pvfsctl.nvme import pci_address
from pvfsctl.units import MIB, show_size, whole_mib

SPARSE_HINT = "--sparse does without that space, and writes then fail if the file system fills"

_PREFIX = "pvfs-base"


def new_name(prefix: str = _PREFIX) -> str:
    """Random, so that commands which run at the same time do not pick the same one."""
    return f"{prefix}{secrets.randbelow(10**10):010}"


def _sector_size(path: Path) -> int:
    """The smallest read that the file's drive takes without a cache."""
    try:
        # For a block device, O_EXCL fails if it is mounted or otherwise held.
        fd = os.open(path, os.O_RDONLY | os.O_DIRECT | os.O_EXCL)
    except OSError as error:
        if error.errno == errno.EINVAL:
            return 512
        raise
    try:
        with mmap.mmap(-1, 4096) as page, memoryview(page)[:512] as sector:
            os.preadv(fd, [sector], 512)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 4096
    finally:
        os.close(fd)
    return 512


def _add_path(daemon: Daemon, path: Path) -> str:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISBLK(mode):
        raise click.ClickException(f"{path} is neither a file nor a block device")
    name, sector = new_name(), _sector_size(path)
    if stat.S_ISREG(mode) and (not path.stat().st_size or path.stat().st_size % sector):
        raise click.ClickException(f"the size of {path} is 0, or not a multiple of {sector}")
    # Not resolved: a link under /dev/disk/by-id outlasts the name that it points to.
    try:
        daemon.call(
            "bdev_uring_create", name=name, filename=str(path.absolute()), block_size=sector
        )
    except click.ClickException as error:
        hint = (
            "its user must be able to read and write it; the service has its own /tmp, and no /home"
        )
        raise click.ClickException(f"pvfsd cannot open {path} ({error.message}): {hint}") from error
    return name


def _add_nvme(daemon: Daemon, address: str) -> str:
    name = new_name()
    try:
        made = daemon.call("bdev_nvme_attach_controller", name=name, trtype="pcie", traddr=address)
    except click.ClickException as error:
        hint = "take it with pvfsctl drive take, and give pvfsd hugepages"
        raise click.ClickException(f"cannot attach {address} ({error.message}): {hint}") from error
    if made != [f"{name}n1"]:
        raise click.ClickException(f"{address} has the namespaces {made}: name one as bdev:NAME")
    return str(made[0])


def sources(daemon: Daemon) -> dict[str, str]:
    """The path or PCI address under each bdev that has one."""
    details = {bdev["name"]: bdev["driver_specific"] for bdev in daemon.call("bdev_get_bdevs")}

    def source(name: str) -> str | None:
        for detail in details.get(name, {}).values():
            # NVMe has a list of its paths.
            first = detail[0] if isinstance(detail, list) and detail else detail
            if isinstance(first, dict):
                below = first.get("base_bdev_name") or first.get("base_bdev")
                return source(below) if below else first.get("filename") or first.get("pci_address")
        return None

    return {name: found for name in details if (found := source(name))}


def release(daemon: Daemon, bdev: str) -> None:
    """Removes a bdev if we made it, which unlocks its drive."""
    found = re.fullmatch(rf"({_PREFIX}\d+)(n1)?", bdev)
    if found and any(other["name"] == bdev for other in daemon.call("bdev_get_bdevs")):
        daemon.undo("bdev_nvme_detach_controller" if found[2] else "bdev_uring_delete", found[1])


@contextlib.contextmanager
def bdev_for(daemon: Daemon, device: str) -> Iterator[str]:
    """A path, a PCI address or bdev:NAME. The bdev stays, unless the block fails."""
    if device.startswith("bdev:"):
        yield device.removeprefix("bdev:")
        return
    address = pci_address(device)
    bdev = _add_nvme(daemon, address) if address else _add_path(daemon, Path(device))
    try:
        yield bdev
    except BaseException:
        release(daemon, bdev)
        raise


@contextlib.contextmanager
def _new_file(daemon: Daemon, path: Path, size: int, sparse: bool) -> Iterator[None]:
    """Unless `sparse`, with all its space, so that a full file system cannot fail a volume."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        # Finding out by trying would leave the file system full for a while.
        if not sparse and size > (free := shutil.disk_usage(path).free):
            raise click.ClickException(
                f"{path} needs {show_size(size)}, and its file system has {show_size(free)} free"
                f"; {SPARSE_HINT}"
            )
        if os.geteuid() == 0 and daemon.rpc_socket.exists():
            os.fchown(fd, daemon.rpc_socket.stat().st_uid, -1)
        if sparse:
            os.ftruncate(fd, size)
        else:
            os.posix_fallocate(fd, 0, size)
        sync_with_folder(path)
        yield
    except BaseException:
        path.unlink()
        raise
    finally:
        os.close(fd)


def maybe_new_file(
    daemon: Daemon, device: str, size: int | None, sparse: bool
) -> contextlib.AbstractContextManager[None]:
    if not size:
        return contextlib.nullcontext()
    return _new_file(daemon, Path(device), whole_mib(size) * MIB, sparse)


def sync_with_folder(path: Path) -> None:
    for each in (path, path.absolute().parent):
        fd = os.open(each, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
