"""The file of an image that is being imported, which others may write to meanwhile."""

import contextlib
import errno
import os
import struct
import sys
import zlib
from pathlib import Path

import click

from pvfsctl.client import Item

SECTOR = 512

# In these bytes lies all that can make qemu-img open another file.
_HEAD = 64 << 10
_CHUNK = 1 << 20
_ZEROS = bytes(_CHUNK)


def _path_of(fd: int) -> str:
    return f"/proc/{os.getpid()}/fd/{fd}"


class ImageFile:
    """Its head is read once, so that qemu-img gets the very header that was checked."""

    def __init__(self, path: Path, fd: int, closing: contextlib.ExitStack) -> None:
        self.path, self._fd, self._closing = path, fd, closing
        self._stamp = self._read_stamp()
        self.size, _, self._head = self._stamp

    def refusal(self, text: str) -> click.ClickException:
        return click.ClickException(f"{self.path} {text}")

    def must_reach(self, end: int, what: str, fix: str = "") -> None:
        if end > self.size:
            raise self.refusal(
                f"was cut short: it has {self.size} bytes, and {what} ends at {end}{fix}"
            )

    def read(self, offset: int, length: int) -> bytes:
        """With zeros past the end."""
        head = self._head[offset : offset + length]
        rest = os.pread(self._fd, length - len(head), min(offset + len(head), self.size))
        return (head + rest).ljust(length, b"\0")

    def unpack(self, layout: str, offset: int = 0) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def _read_stamp(self) -> tuple[int, int, bytes]:
        size = os.lseek(self._fd, 0, os.SEEK_END)
        return size, os.fstat(self._fd).st_mtime_ns, os.pread(self._fd, _HEAD, 0)

    def _in_memory(self, data: bytes) -> str:
        fd = os.memfd_create("image")
        self._closing.callback(os.close, fd)
        os.write(fd, data)
        return _path_of(fd)

    def options(self) -> Item:
        """For qemu-img. By our descriptor, since the path may come to name another file."""
        opened = _path_of(self._fd)
        return {"driver": "file" if Path(opened).is_file() else "host_device", "filename": opened}

    def options_with_fixed_head(self) -> Item:
        """A vmdk descriptor is qemu-img's way to join parts of files."""
        sectors, head = -(-self.size // SECTOR), _HEAD // SECTOR
        lines = ["version=1", "CID=1", "parentCID=ffffffff", 'createType="monolithicFlat"']
        lines.append(f'RW {min(sectors, head)} FLAT "{self._in_memory(self._head)}" 0')
        if sectors > head:
            lines.append(f'RW {sectors - head} FLAT "{_path_of(self._fd)}" {head}')
        descriptor = self._in_memory("".join(f"{line}\n" for line in lines).encode())
        return {"driver": "vmdk", "file": {"driver": "file", "filename": descriptor}}

    def _next_data(self, offset: int) -> int:
        try:
            return os.lseek(self._fd, offset, os.SEEK_DATA) // _CHUNK * _CHUNK
        except OSError as error:
            # A block device cannot tell where its holes are.
            return self.size if error.errno == errno.ENXIO else offset

    def checksum(self, label: str) -> int:
        """Zeros count as holes, since reading can turn a hole into data."""
        total = offset = 0
        with click.progressbar(range(self.size), label=label, file=sys.stderr) as bar:
            while (offset := self._next_data(offset)) < self.size:
                data = os.pread(self._fd, _CHUNK, offset)
                if not _ZEROS.startswith(data):
                    total = zlib.crc32(data, zlib.crc32(offset.to_bytes(8), total))
                offset += _CHUNK
                bar.update(min(offset, self.size) - bar.pos)
            bar.update(self.size - bar.pos)
        return total

    def change(self) -> click.ClickException:
        return self.refusal("has changed meanwhile: stop what writes to it, and import it again")

    def refuse_evident_change(self) -> None:
        """A block device or a mapped file can change with no such sign."""
        if self._read_stamp() != self._stamp:
            raise self.change()
