"""Disk images into volumes. qemu-img does the copying, as the volume's client."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import click

from pvfsctl import qemu_img
from pvfsctl.client import Call, Daemon, Item, online_volume
from pvfsctl.jobs import Progress


@dataclass
class Drafts:
    """Volumes that get their names when they are whole. pvfsd deletes them if we go before that."""

    call: Call
    unfinished: list[str] = field(default_factory=list)

    def begin(self, **volume: Any) -> Item:
        self.unfinished.append(self.call("bdev_pvfs_import_begin", **volume))
        return online_volume(self.call, self.unfinished[-1])

    def fill(self, draft: Item, image: str, label: str) -> None:
        target = qemu_img.socket_node(draft["socket"], read_only=False)
        flags = ["-n", "--target-is-zero", "-t", "none", "-W", "-O", "raw"]
        qemu_img.convert(
            label, draft["size_bytes"], Progress(self.call, draft["job"]), *flags, image, target
        )
        # qemu-img does not report a failure of its last flush.
        if online_volume(self.call, draft["name"])["errors"]:
            raise click.ClickException("copying failed: the drive reported an error")

    def finish(self, draft: Item, **params: Any) -> None:
        self.call("bdev_pvfs_import_finish", name=draft["name"], **params)
        self.unfinished.remove(draft["name"])


@contextlib.contextmanager
def importing(daemon: Daemon) -> Iterator[Drafts]:
    unfinished: list[str] = []
    try:
        with daemon.connection() as call:
            yield Drafts(call, unfinished)
    finally:
        # So that their names and their space are free by the time that we exit.
        for draft in unfinished:
            with contextlib.suppress(click.ClickException):
                daemon.call("bdev_pvfs_delete", name=draft)
