"""Reading a disk from a vhost-user-blk socket, with libblkio."""

import collections
import contextlib
import ctypes
import errno
import os
from collections.abc import Callable, Iterator
from concurrent import futures
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

import click

from pvfsctl.ranges import Range, Ranges

_REQUEST_BYTES = 1 << 20
_BATCH_BYTES, _BATCH_REQUESTS = 8 << 20, 64
_BATCHES = 4
# A request takes three descriptors.
_QUEUE_SIZE = 1024


class _Region(ctypes.Structure):
    _fields_ = (
        ("addr", c_void_p),
        ("len", c_size_t),
        ("iova", c_uint64),
        ("fd_offset", ctypes.c_int64),
        ("fd", c_int),
        ("flags", c_uint32),
    )


class _Completion(ctypes.Structure):
    _fields_ = (
        ("user_data", c_size_t),
        ("error_msg", c_char_p),
        ("ret", c_int),
        ("reserved", ctypes.c_uint8 * 12),
    )


@dataclass
class Batch:
    """Some ranges, and their bytes one after another."""

    ranges: list[Range]
    data: memoryview
    # The bytes last until the next batch is taken, and this has ended. Its error ends the reading.
    in_use: futures.Future[None] | None = None

    def parts(self) -> Iterator[tuple[int, memoryview]]:
        at = 0
        for start, end in self.ranges:
            yield start, self.data[at : at + end - start]
            at += end - start


def _batched(ranges: Ranges) -> Iterator[list[Range]]:
    batch: list[Range] = []
    size = 0
    for start, end in ranges.pieces(_REQUEST_BYTES):
        if size + end - start > _BATCH_BYTES or len(batch) == _BATCH_REQUESTS:
            yield batch
            batch, size = [], 0
        batch.append((start, end))
        size += end - start
    if batch:
        yield batch


class Disk:
    """`check` is called while no answer comes, since a server that has died sends no error."""

    def __init__(self, socket: str, check: Callable[[], object]) -> None:
        self._check = check
        self._library = library = ctypes.CDLL("libblkio.so.1")
        library.blkio_get_error_msg.restype = c_char_p
        library.blkio_get_queue.restype = c_void_p
        library.blkioq_read.argtypes = (c_void_p, c_uint64, c_void_p, c_size_t, c_size_t, c_uint32)
        self._handle, self._region, capacity = c_void_p(), _Region(), c_uint64()
        self._waiting = [0] * _BATCHES
        self._try(library.blkio_create(b"virtio-blk-vhost-user", byref(self._handle)))
        try:
            self._call("set_str", b"path", os.fsencode(socket))
            self._call("set_bool", b"read-only", True)
            self._call("connect")
            self._call("set_int", b"queue-size", _QUEUE_SIZE)
            self._call("start")
            self._call("get_uint64", b"capacity", byref(capacity))
            self._call("alloc_mem_region", byref(self._region), c_size_t(_BATCHES * _BATCH_BYTES))
            self._call("map_mem_region", byref(self._region))
        except BaseException:
            self.close()
            raise
        self._queue = c_void_p(library.blkio_get_queue(self._handle, 0))
        self.size = capacity.value

    def close(self) -> None:
        self._library.blkio_destroy(byref(self._handle))

    def _fail(self, cause: str) -> click.ClickException:
        # It may know better why.
        self._check()
        return click.ClickException(f"reading failed: {cause}")

    def _try(self, result: int) -> int:
        if result < 0:
            raise self._fail(self._library.blkio_get_error_msg().decode(errors="replace"))
        return result

    def _call(self, name: str, *arguments: object) -> None:
        self._try(self._library[f"blkio_{name}"](self._handle, *arguments))

    def _start(self, slot: int, ranges: list[Range]) -> Batch:
        address = first = self._region.addr + slot * _BATCH_BYTES
        for start, end in ranges:
            if (length := max(min(end, self.size) - start, 0)) < end - start:
                ctypes.memset(address, 0, end - start)
            if length:
                self._library.blkioq_read(self._queue, start, address, length, slot, 0)
                self._waiting[slot] += 1
            address += end - start
        self._collect(0)
        return Batch(
            ranges, memoryview((ctypes.c_ubyte * (address - first)).from_address(first)).cast("B")
        )

    def _collect(self, least: int) -> None:
        ended, second = (_Completion * _BATCH_REQUESTS)(), (ctypes.c_long * 2)(1, 0)
        count = self._library.blkioq_do_io(self._queue, ended, least, len(ended), second)
        if count in (-errno.ETIME, -errno.EINTR):
            self._check()
            return
        for completion in ended[: self._try(count)]:
            if completion.ret:
                raise self._fail("the drive reported an error")
            self._waiting[completion.user_data] -= 1

    def read(self, ranges: Ranges) -> Iterator[Batch]:
        """In order, with later ones under way meanwhile. Past the disk's end it gives zeros."""
        started: collections.deque[tuple[int, Batch]] = collections.deque()
        uses: collections.deque[futures.Future[None] | None] = collections.deque()

        def end_uses(but: int) -> None:
            while len(uses) > but:
                if use := uses.popleft():
                    use.result()

        def give_oldest() -> Iterator[Batch]:
            slot, batch = started.popleft()
            while self._waiting[slot]:
                self._collect(1)
            try:
                yield batch
            finally:
                uses.append(batch.in_use)
            end_uses(but=1)

        try:
            for number, batch in enumerate(_batched(ranges)):
                if len(started) == _BATCHES - 1:
                    yield from give_oldest()
                started.append((number % _BATCHES, self._start(number % _BATCHES, batch)))
            while started:
                yield from give_oldest()
            end_uses(but=0)
        finally:
            futures.wait(filter(None, uses))


def opened(socket: str, check: Callable[[], object]) -> contextlib.closing[Disk]:
    return contextlib.closing(Disk(socket, check))
