"""Disk images into and out of volumes. qemu-img does the copying, as the volume's client."""

import contextlib
import json
import os
import re
import secrets
import shlex
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from pvfsctl.client import Daemon
from pvfsctl.devices import sync_with_folder

FORMAT = click.Choice(["raw", "qcow2"], case_sensitive=False)

_QCOW2_HEADER = struct.Struct(">4sIQIIQI36xQ")
_EXTERNAL_DATA_FILE = 1 << 2


def image_size(path: Path, form: str) -> int:
    """The disk's size. An image that would have us read other files of the host is refused."""
    with path.open("rb") as file:
        header = file.read(_QCOW2_HEADER.size)
        if form == "raw":
            return file.seek(0, os.SEEK_END)
    if len(header) < _QCOW2_HEADER.size or not header.startswith(b"QFI\xfb"):
        raise click.ClickException(f"{path} is not a qcow2 image")

    _, version, backing, _, _, size, encryption, features = _QCOW2_HEADER.unpack(header)
    for present, what in (
        (backing, "a backing file"),
        (version >= 3 and features & _EXTERNAL_DATA_FILE, "an external data file"),
        (encryption, "encryption"),
    ):
        if present:
            fix = "if you trust it, make a plain copy with qemu-img convert"
            raise click.ClickException(f"{path} has {what}: {fix}")
    return int(size)


def _volume_node(socket: str, read_only: bool) -> str:
    node = {"driver": "virtio-blk-vhost-user", "path": socket, "read-only": read_only}
    return "json:" + json.dumps({"driver": "raw", "file": node | {"cache": {"direct": True}}})


def _convert(label: str, *arguments: str) -> None:
    command = [*shlex.split(os.environ.get("PVFS_QEMU_IMG", "qemu-img")), "convert", "-p"]
    with (
        tempfile.TemporaryFile("w+") as errors,
        # In a session of its own, so that Ctrl-C leaves the order of stopping to us.
        subprocess.Popen(
            [*command, *arguments],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        ) as child,
        click.progressbar(range(100), label=label, file=sys.stderr) as bar,
    ):
        try:
            for line in child.stdout or ():
                if percent := re.search(r"\((\d+)\.\d+/100%\)", line):
                    bar.update(int(percent[1]) - bar.pos)
        except BaseException:
            child.kill()
            child.wait()
            raise
        if child.wait():
            errors.seek(0)
            raise click.ClickException(f"copying failed: {errors.read().strip()}")


def copy_in(path: Path, form: str, socket: str) -> None:
    """Into a new volume, which reads as zeros. qemu-img flushes it at the end."""
    file = {"driver": "file" if path.is_file() else "host_device", "filename": str(path.absolute())}
    source = {"driver": form, "file": file} | ({"backing": None} if form == "qcow2" else {})
    flags = ["-n", "--target-is-zero", "-t", "none", "-W", "-O", "raw"]
    _convert("Importing", *flags, "json:" + json.dumps(source), _volume_node(socket, False))


def copy_out(socket: str, path: Path, form: str) -> None:
    """The file appears only when it is whole."""
    with tempfile.TemporaryDirectory(prefix=".pvfs-export-", dir=path.absolute().parent) as folder:
        draft = Path(folder, "image")
        _convert("Exporting", "-T", "none", "-O", form, _volume_node(socket, True), str(draft))
        draft.chmod(0o600)
        sync_with_folder(draft)
        refuse_to_replace(path)
        draft.rename(path)
    sync_with_folder(path)


def refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        raise click.ClickException(f"{path} already exists")


def _temporary_name() -> str:
    return f"export-{secrets.token_hex(4)}"


@contextlib.contextmanager
def snapshot_socket(daemon: Daemon, snapshot: str) -> Iterator[str]:
    vm = daemon.find("pvfs_snapshot_list", "snapshot", snapshot)["vm"]
    clone = daemon.call(
        "bdev_pvfs_clone", snapshot=snapshot, name=_temporary_name(), vm=vm, read_only=True
    )
    try:
        yield daemon.volume(clone)["socket"]
    finally:
        daemon.undo("bdev_pvfs_delete", clone)


@contextlib.contextmanager
def volume_socket(daemon: Daemon, name: str) -> Iterator[str]:
    """The volume's own socket if it is free, and otherwise that of a snapshot taken now."""
    volume = daemon.volume(name)
    if not volume["connected"]:
        yield volume["socket"]
        return
    snapshot = daemon.call("pvfs_snapshot_create", volume=name, name=_temporary_name())
    try:
        with snapshot_socket(daemon, snapshot) as socket:
            yield socket
    finally:
        daemon.undo("pvfs_snapshot_delete", snapshot)
