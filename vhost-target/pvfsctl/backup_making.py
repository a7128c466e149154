"""Making a backup of a VM, in a folder or as a stream."""

import contextlib
import dataclasses
import os
import tarfile
import tempfile
import time
from collections.abc import Buffer, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from pvfsctl import blkio, freezing, qcow2, qemu_img
from pvfsctl.backup_folder import (
    MANIFEST,
    Backup,
    DamageError,
    Description,
    VmFolder,
    Volume,
    backing_name,
    backup_name,
    folder_name,
)
from pvfsctl.client import Daemon, Item
from pvfsctl.devices import sync_with_folder
from pvfsctl.disk_reading import Source, differing, reading
from pvfsctl.output import FileOutput, Output, standard_output
from pvfsctl.ranges import Ranges
from pvfsctl.terms import warn

# qemu-img opens every image of a chain at once.
LONGEST_CHAIN = 250
POLICY = ("priority", "weight", "max_iops", "max_mbps", "latency_target_us")

# Gives a place to write a file of that name and size.
type Opener = Callable[[str, int], contextlib.AbstractContextManager[Output]]


@dataclass(frozen=True)
class Base:
    """A volume in its last backup."""

    backup: Backup
    volume: Volume
    data: Ranges


def _find_base(folder: VmFolder, uuid: str) -> Base | None:
    try:
        for backup in map(folder.backup, reversed(folder.numbers())):
            for volume in (each for each in backup.volumes if each.uuid == uuid):
                if folder.refuse_known_damage(backup, volume) >= LONGEST_CHAIN:
                    return None
                data, description = backup.ranges_of(volume).read_bytes(), Description()
                description.add(data)
                if description.item() != volume.ranges:
                    raise DamageError(f"{backup.ranges_of(volume)} is damaged")
                return Base(backup, volume, Ranges.from_bytes(data))
    except (DamageError, OSError) as error:
        warn(f"{error}. So this backup is a full one.")
    return None


@contextlib.contextmanager
def _served(image: Path, source: Source) -> Iterator[blkio.Disk]:
    with tempfile.TemporaryDirectory(prefix="pvfs-backup-") as folder:
        socket, ready = f"{folder}/socket", Path(folder, "pid")
        address = {"type": "unix", "path": socket}
        export = {"type": "vhost-user-blk", "id": "old", "node-name": "old", "addr": address}
        words = [
            "--pidfile",
            str(ready),
            *qemu_img.blockdev(image, "old"),
            *qemu_img.option("export", export),
        ]
        with qemu_img.server(
            "qemu-storage-daemon", *words, ready=ready, check=source.check
        ) as server:

            def check() -> None:
                source.check()
                if server.poll() is not None:
                    raise click.ClickException(f"{image} cannot be read: make a backup with --full")

            with blkio.opened(socket, check) as disk:
                yield disk


def _changes(source: Source, base: Base) -> Ranges:
    """Where pvfsd knows only what may have changed, that is compared with the last backup."""
    changed = source.ranges(True)
    if source.facts["exact"] or not changed.total:
        return changed
    with _served(base.backup.image_of(base.volume), source) as old:
        pairs = zip(
            source.read(f"Comparing {source.facts['name']}", changed),
            old.read(changed),
            strict=True,
        )
        return Ranges(block for now, then in pairs for block in differing(now, then.data.tobytes()))


def _store(
    open_file: Opener,
    name: str,
    size: int,
    head: Iterable[Buffer],
    batches: Iterable[blkio.Batch] = (),
) -> Item:
    description = Description()
    with open_file(name, size) as output, ThreadPoolExecutor(1) as writer:
        for part in head:
            description.add(part)
            output.write(part)
        for batch in batches:
            # A pipe may stall, and a signal interrupts only this thread.
            if isinstance(output, FileOutput):
                batch.in_use = writer.submit(output.write_pages, batch.data)
            else:
                output.write(batch.data)
            description.add(batch.data)
    return description.item()


def _back_up(source: Source, listed: Item, base: Base | None, open_file: Opener) -> Volume:
    name, size, data = listed["name"], source.size, source.ranges(False)
    if source.facts["uuid"] != listed["uuid"]:
        raise click.ClickException(f"volume '{name}' was replaced as its backup began")
    parent = None
    if base:
        parent = {"backup": base.backup.number, "name": base.volume.name, "mark": base.volume.mark}
        emptied = base.data - data - Ranges([(size, 1 << 63)])
        layout = qcow2.Layout(
            size, qcow2.least_cluster(size), _changes(source, base), emptied, backing_name(parent)
        )
    else:
        layout = qcow2.Layout(size, qcow2.least_cluster(size, qcow2.USUAL_CLUSTER), data, Ranges())

    batches = source.read(f"Backing up {name}", layout.data)
    return Volume(
        **{
            key: listed[key]
            for key in ("name", "uuid", "serial", "pool", "block_size", "thin", "read_only")
        },
        size_bytes=size,
        mark=source.facts.get("mark", ""),
        image=_store(open_file, f"{name}.qcow2", layout.file_size, layout.head(), batches),
        ranges=_store(open_file, f"{name}.ranges", len(bytes(data)), [bytes(data)]),
        parent=parent,
    )


@dataclass(frozen=True)
class Order:
    daemon: Daemon
    vm: str
    volumes: list[Item]
    uri: str | None  # libvirt's, if the guest is to be frozen

    def carry_out(
        self, path: Path, bases: dict[str, Base], open_file: Opener, **marks: object
    ) -> Backup:
        with contextlib.ExitStack() as stack:
            names = [volume["name"] for volume in self.volumes]
            with freezing.frozen(self.daemon, names, self.uri) as freeze:
                sources = stack.enter_context(
                    reading(self.daemon, "backup", volumes=names, **marks)
                )
                created = int(time.time())
            volumes = [
                _back_up(source, listed, bases.get(listed["uuid"]), open_file)
                for source, listed in zip(sources, self.volumes, strict=True)
            ]
        policy = {key: self.volumes[0][key] for key in POLICY}
        return Backup(path, self.vm, created, freeze.held, policy, volumes)

    def note_success(self) -> None:
        try:
            self.daemon.call("pvfs_backup_note", vm=self.vm)
        except click.ClickException as error:
            warn(f"the backup is whole, but pvfsd's metrics do not show it: {error.message}")


def into_folder(order: Order, top: Path, full: bool) -> Backup:
    folder = VmFolder(top / folder_name(order.vm))
    top.mkdir(0o700, exist_ok=True)
    folder.path.mkdir(0o700, exist_ok=True)
    with folder.writing() as work:

        @contextlib.contextmanager
        def open_file(name: str, _size: int) -> Iterator[Output]:
            with (work / name).open("xb") as file:
                yield FileOutput(file)
                file.flush()
                os.fsync(file.fileno())

        found = ((each["uuid"], _find_base(folder, each["uuid"])) for each in order.volumes)
        bases = {uuid: base for uuid, base in found if base}
        since = [base.volume.mark for base in bases.values()] or None
        backup = order.carry_out(work, {} if full else bases, open_file, mark=True, since=since)
        backup.save()
        path = work.rename(folder.path / backup_name(max(folder.numbers(), default=0) + 1))
        for each in (path, folder.path, top):
            sync_with_folder(each)
    return dataclasses.replace(backup, path=path)


def as_stream(order: Order) -> None:
    """A tar archive of a folder with one full backup. Without its last file, it is not whole."""
    stream, path = standard_output(), Path(folder_name(order.vm), backup_name(1))

    @contextlib.contextmanager
    def open_file(name: str, size: int) -> Iterator[Output]:
        member = tarfile.TarInfo(str(path / name))
        member.size, member.mode, member.mtime = size, 0o600, int(time.time())
        stream.write(member.tobuf())
        yield Output(stream)
        stream.write(bytes(-size % tarfile.BLOCKSIZE))

    manifest = order.carry_out(path, {}, open_file).manifest()
    _store(open_file, MANIFEST, len(manifest), [manifest])
    stream.write(bytes(2 * tarfile.BLOCKSIZE))
    stream.flush()
