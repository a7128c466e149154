"""A VM's backups in a folder: see docs/formats.md."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Buffer, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import click
import xxhash

from pvfsctl import qcow2
from pvfsctl.client import Item
from pvfsctl.devices import sync_with_folder
from pvfsctl.terms import NAME

MANIFEST = "backup.json"
_FORMAT = 1
_MOST_MANIFEST_BYTES = 1 << 20
_LONGEST_FOLDER_NAME = 200


class DamageError(click.ClickException):
    pass


@dataclass(frozen=True)
class Volume:
    name: str
    uuid: str
    serial: str
    pool: str
    size_bytes: int
    block_size: int
    thin: bool
    read_only: bool
    mark: str
    # These two have the `bytes` and the `xxh128` of a file.
    image: Item
    ranges: Item
    # The `backup` and the `name` of the volume whose image is the backing file, and its `mark`.
    parent: Item | None = None
    # What `image` becomes when a prune has replaced it by one without a backing file.
    merged: Item | None = None


@dataclass(frozen=True)
class Backup:
    path: Path
    vm: str
    created: int
    frozen: bool
    policy: Item
    volumes: list[Volume]

    @property
    def number(self) -> int:
        return int(self.path.name)

    def image_of(self, volume: Volume) -> Path:
        return self.path / f"{volume.name}.qcow2"

    def ranges_of(self, volume: Volume) -> Path:
        return self.path / f"{volume.name}.ranges"

    def manifest(self) -> bytes:
        content = dataclasses.asdict(self) | {"format": _FORMAT}
        del content["path"]
        return json.dumps(content | {"sha256": _checksum(content)}, indent=2).encode() + b"\n"

    def save(self) -> None:
        draft = self.path / f".{MANIFEST}"
        draft.write_bytes(self.manifest())
        sync_with_folder(draft)
        sync_with_folder(draft.replace(self.path / MANIFEST))


# One image of a chain.
type Link = tuple[Backup, Volume]


def _checksum(content: Item) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def backup_name(number: int) -> str:
    return f"{number:06}"


def backing_name(parent: Item | None) -> str:
    return f"../{backup_name(parent['backup'])}/{parent['name']}.qcow2" if parent else ""


def folder_name(vm: str) -> str:
    """Any name gives one that is safe, and its own."""
    name = re.sub(r"^\.", "%2E", quote(os.fsencode(vm), safe=""))
    if len(name) <= _LONGEST_FOLDER_NAME:
        return name
    return f"{name[: _LONGEST_FOLDER_NAME - 17]}+{hashlib.sha256(os.fsencode(vm)).hexdigest()[:16]}"


class Description:
    """Of a file, from its parts. SHA-256 would be slower than a drive."""

    def __init__(self) -> None:
        self._digest, self._size = xxhash.xxh3_128(), 0

    def add(self, part: Buffer) -> None:
        self._digest.update(view := memoryview(part))
        self._size += view.nbytes

    def item(self) -> Item:
        return {"bytes": self._size, "xxh128": self._digest.hexdigest()}


def describe_file(path: Path, label: str) -> Item:
    description, size = Description(), path.stat().st_size
    with (
        path.open("rb") as file,
        click.progressbar(range(size), label=label, file=sys.stderr) as bar,
    ):
        while data := file.read(1 << 20):
            description.add(data)
            bar.update(len(data))
    return description.item()


def _damage_note(path: Path) -> Path:
    return path.with_name(f".{path.name}.damaged")


def _read_backup(path: Path) -> Backup:
    with (path / MANIFEST).open("rb") as file:
        content = json.loads(file.read(_MOST_MANIFEST_BYTES))
    if content["format"] > _FORMAT:
        raise click.ClickException(f"backup {path} is of a newer format: upgrade pvfs")
    if content.pop("sha256") != _checksum(content):
        raise ValueError("its checksum is wrong")
    del content["format"]
    backup = Backup(path, **content | {"volumes": [Volume(**each) for each in content["volumes"]]})
    for index, volume in enumerate(backup.volumes):
        if not NAME.fullmatch(volume.name) or (
            volume.parent and volume.parent["backup"] >= backup.number
        ):
            raise ValueError("a volume's name or parent is not allowed")
        if volume.merged and not qcow2.backing_name(backup.image_of(volume)):
            backup.volumes[index] = dataclasses.replace(
                volume, image=volume.merged, parent=None, merged=None
            )
    return backup


class VmFolder:
    """It reads each manifest once, and verifies each image once."""

    def __init__(self, path: Path, verified: set[Path] | None = None) -> None:
        self.path = path
        self._backups: dict[int, Backup] = {}
        self.verified = verified or set()

    @classmethod
    def existing(cls, folder: Path, vm: str) -> "VmFolder":
        found = cls(folder / folder_name(vm))
        if not found.path.is_dir() or not found.numbers():
            raise click.ClickException(f"{folder} has no backup of VM '{vm}'")
        return found

    def numbers(self) -> list[int]:
        names = (path.name for path in self.path.iterdir())
        return sorted(int(name) for name in names if re.fullmatch("[0-9]{6,18}", name))

    @contextlib.contextmanager
    def lock(self, name: str, kind: int) -> Iterator[None]:
        """`.reading` is shared by all but a prune. `.writing` is for one at a time."""
        # Nothing changes the backups on a medium that is read-only.
        if kind == fcntl.LOCK_SH and not os.access(self.path, os.W_OK):
            yield
            return
        with (self.path / name).open("a+b") as file:
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                click.echo(f"Waiting for another command that uses {self.path}", err=True)
                fcntl.flock(file, kind)
            yield

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return self.lock(".reading", fcntl.LOCK_SH)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Gives an empty folder for what is not whole. It goes at the end, or with the next run."""
        work = self.path / ".unfinished"
        with self.lock(".writing", fcntl.LOCK_EX):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir(0o700)
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def backup(self, number: int) -> Backup:
        path = self.path / backup_name(number)
        if number not in self._backups:
            if not path.is_dir():
                raise DamageError(f"there is no backup {number} in {self.path}")
            try:
                self._backups[number] = _read_backup(path)
            except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
                raise DamageError(f"{path / MANIFEST} is damaged: {error}") from error
        return self._backups[number]

    def _parent(self, parent: Item) -> Link:
        backup = self.backup(parent["backup"])
        for volume in backup.volumes:
            if (volume.name, volume.mark) == (parent["name"], parent["mark"]):
                return backup, volume
        raise DamageError(f"{backup.path} is not the backup that later ones were made from")

    def chain(self, backup: Backup, volume: Volume) -> list[Link]:
        """From that image to the full one. Each is there, has its size, and names the next."""
        links = [(backup, volume)]
        while parent := links[-1][1].parent:
            links.append(self._parent(parent))
        for holder, link in links:
            path = holder.image_of(link)
            try:
                if path.stat().st_size != link.image["bytes"]:
                    raise ValueError("its size has changed")
                if qcow2.backing_name(path) != backing_name(link.parent):
                    raise ValueError("it names another backing file")
            except (OSError, ValueError) as error:
                raise DamageError(
                    f"{path} is damaged: {getattr(error, 'strerror', error)}"
                ) from error
        return links

    def refuse_known_damage(self, backup: Backup, volume: Volume) -> int:
        """As chain(), and no verification has found fault with it. Returns its length."""
        links = self.chain(backup, volume)
        for path in (holder.image_of(link) for holder, link in links):
            if _damage_note(path).exists():
                raise DamageError(f"{path} is damaged, as a verification has found")
        return len(links)

    def verify_file(self, path: Path, expected: Item) -> None:
        """It leaves a note of damage, so that no later backup builds on it."""
        if path in self.verified:
            return
        try:
            found = describe_file(path, f"Verifying {path.parent.name}/{path.name}")
            cause = None if found == expected else "its checksum is wrong"
        except OSError as error:
            cause = error.strerror
        # The medium may be read-only.
        with contextlib.suppress(OSError):
            if cause:
                _damage_note(path).touch()
            else:
                _damage_note(path).unlink()
        if cause:
            raise DamageError(f"{path} is damaged: {cause}")
        self.verified.add(path)

    def verify_volume(self, backup: Backup, volume: Volume) -> None:
        """All that restoring it reads."""
        for holder, link in self.chain(backup, volume):
            self.verify_file(holder.image_of(link), link.image)
