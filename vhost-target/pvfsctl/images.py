"""Disk images into and out of volumes. qemu-img does the copying, as the volume's client."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pvfsctl import qemu_img
from pvfsctl.client import Daemon, online_volume
from pvfsctl.devices import sync_with_folder
from pvfsctl.image_checks import Node

EXPORT_FORMAT = click.Choice(["raw", "qcow2"], case_sensitive=False)


def _volume_node(socket: str, read_only: bool) -> str:
    file = {"driver": "virtio-blk-vhost-user", "path": socket, "read-only": read_only}
    return qemu_img.node({"driver": "raw", "file": file | {"cache": {"direct": True}}})


def copy_in(daemon: Daemon, source: Node, **volume: Any) -> None:
    """Into a draft, which pvfsd deletes if our connection ends before it has got its name."""
    draft = None
    try:
        with daemon.connection() as call:
            draft = call("bdev_pvfs_import_begin", **volume)
            target = _volume_node(online_volume(call, draft)["socket"], False)
            flags = ["-n", "--target-is-zero", "-t", "none", "-W", "-O", "raw"]
            words = [*flags, source.name, target]
            with source.unchanging():
                qemu_img.convert("Importing", *words, check=lambda: online_volume(call, draft))
            # qemu-img does not report a failure of its last flush.
            if online_volume(call, draft)["errors"]:
                raise click.ClickException("copying failed: the drive reported an error")
            call("bdev_pvfs_import_finish", name=draft)
    except BaseException:
        # So that its name and its space are free by the time that we exit.
        if draft:
            with contextlib.suppress(click.ClickException):
                daemon.call("bdev_pvfs_delete", name=draft)
        raise


def copy_out(daemon: Daemon, name: str, path: Path, form: str) -> None:
    """The file appears only when it is whole."""
    with (
        tempfile.TemporaryDirectory(prefix=".pvfs-export-", dir=path.absolute().parent) as folder,
        daemon.connection() as call,
    ):
        draft = Path(folder, "image")
        source = _volume_node(online_volume(call, name)["socket"], True)
        words = ["-T", "none", "-O", form, source, str(draft)]
        qemu_img.convert("Exporting", *words, check=lambda: online_volume(call, name))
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
def clone_of(daemon: Daemon, snapshot: str) -> Iterator[str]:
    """A read-only volume. pvfsd refuses a name that could mean several snapshots."""
    owners = (
        item["vm"]
        for item in daemon.call("pvfs_snapshot_list")
        if snapshot in (item["name"], f"{item['pool']}/{item['name']}")
    )
    clone = daemon.call(
        "bdev_pvfs_clone",
        snapshot=snapshot,
        name=_temporary_name(),
        vm=next(owners, "export"),
        read_only=True,
    )
    try:
        yield clone
    finally:
        daemon.undo("bdev_pvfs_delete", clone)


@contextlib.contextmanager
def readable(daemon: Daemon, name: str) -> Iterator[str]:
    """The volume itself if its socket is free, and otherwise a clone of it as it is now."""
    volume = daemon.volume(name)
    if "draft_of" in volume:
        raise click.ClickException(f"volume '{name}' is an import that has not finished")
    if not volume["connected"]:
        yield name
        return
    made = daemon.call("pvfs_snapshot_create", volume=name, name=_temporary_name())
    snapshot = f"{volume['pool']}/{made}"
    try:
        with clone_of(daemon, snapshot) as clone:
            yield clone
    finally:
        daemon.undo("pvfs_snapshot_delete", snapshot)
