"""Writing much data to a file or a pipe."""

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Buffer
from typing import BinaryIO

import click

_DROP_EVERY_BYTES = 32 << 20


class Output:
    """It keeps a file from filling the host's page cache, and so from ending in one long sync."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._cached = file, 0
        self._is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)

    def write(self, data: Buffer) -> None:
        self._cached += self._file.write(data)
        if self._is_regular and self._cached >= _DROP_EVERY_BYTES:
            # This starts the writing of new pages, and drops those that have been written.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._cached = 0


class FileOutput(Output):
    """To a file of our own, which gets whole pages without a copy in the page cache."""

    def write_pages(self, data: Buffer) -> None:
        """Its address, its length and all before it are whole pages. Only more such may follow."""
        self._file.flush()
        # Some file systems lack direct writes.
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_DIRECT)
        left = memoryview(data)
        while left:
            left = left[os.write(self._file.fileno(), left) :]


def standard_output() -> BinaryIO:
    if sys.stdout.isatty():
        raise click.UsageError("standard output is a terminal: pipe it, or name a file")
    return sys.stdout.buffer
