"""The driver's side of a split ring and of virtio-blk, with every byte under a test's control."""

import mmap
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from harness.process import wait_until

NEXT, WRITE, INDIRECT = 1, 2, 4
NO_INTERRUPT = NO_NOTIFY = 1
UNTOUCHED = 0xEE


class Type(IntEnum):
    READ = 0
    WRITE = 1
    FLUSH = 4
    GET_ID = 8
    DISCARD = 11
    WRITE_ZEROES = 13
    FLUSH_THEN_WRITE = 0x70760001
    WRITE_THEN_FLUSH = 0x70760002
    WRITE_BETWEEN_FLUSHES = 0x70760003


class IoClass(IntEnum):
    NONE = 0
    REAL_TIME = 1
    BEST_EFFORT = 2
    IDLE = 3


class Status(IntEnum):
    OK = 0
    IOERR = 1
    UNSUPP = 2


class Buffer(NamedTuple):
    addr: int
    size: int
    flags: int = 0


class Memory:
    """A guest's RAM from address 0, handed out and never taken back."""

    def __init__(self, size: int, fd: int | None = None) -> None:
        """It takes over `fd`, an empty file."""
        self.size = size
        self.fd = os.memfd_create("guest") if fd is None else fd
        os.ftruncate(self.fd, size)
        self.bytes = mmap.mmap(self.fd, size)
        self.top = 4096

    def close(self) -> None:
        self.bytes.close()
        os.close(self.fd)

    def allocate(self, size: int, align: int = 16) -> int:
        addr = -(-self.top // align) * align
        self.top = addr + size
        if self.top > self.size:
            raise MemoryError("the test's guest is out of RAM")
        return addr

    def write(self, addr: int, data: bytes) -> None:
        self.bytes[addr : addr + len(data)] = data

    def read(self, *buffers: Buffer) -> bytes:
        return b"".join(self.bytes[addr : addr + size] for addr, size, _ in buffers)

    def readable(self, data: bytes, align: int = 16) -> Buffer:
        addr = self.allocate(len(data), align)
        self.write(addr, data)
        return Buffer(addr, len(data))

    def writable(self, size: int, align: int = 16) -> Buffer:
        return self.readable(bytes([UNTOUCHED]) * size, align)._replace(flags=WRITE)

    def header(self, kind: int, sector: int = 0, io_class: int = 0) -> Buffer:
        return self.readable(struct.pack("<IIQ", kind, io_class << 13, sector))

    def load16(self, addr: int) -> int:
        with memoryview(self.bytes).cast("H") as words:
            return words[addr // 2]

    def store16(self, addr: int, value: int) -> None:
        """In one piece. struct.pack_into() would first clear it, for the device to see."""
        with memoryview(self.bytes).cast("H") as words:
            words[addr // 2] = value & 0xFFFF


def descriptor(buffer: Buffer, following: int | None = None) -> bytes:
    flags = buffer.flags | (0 if following is None else NEXT)
    return struct.pack("<QIHH", buffer.addr, buffer.size, flags, following or 0)


@dataclass
class Request:
    head: int
    status: Buffer
    written: int | None = None  # from its used entry, once it has one


class Ring:
    def __init__(
        self, memory: Memory, size: int, first_index: int = 0, event_indices: bool = False
    ) -> None:
        self.memory, self.event_indices = memory, event_indices
        self.size = size
        self.desc = memory.allocate(16 * size, 4096)
        self.avail = memory.allocate(6 + 2 * size, 4096)
        self.used = memory.allocate(6 + 8 * size, 4096)
        self.kick, self.call, self.error = (os.eventfd(0) for _ in range(3))
        self.next_avail = self.next_used = first_index
        memory.store16(self.avail + 2, first_index)
        memory.store16(self.used + 2, first_index)
        self.want_interrupts(False)
        self._free = list(reversed(range(size)))
        self._pending: dict[int, tuple[Request, list[int]]] = {}

    def close(self) -> None:
        for fd in (self.kick, self.call, self.error):
            os.close(fd)

    def want_interrupts(self, wanted: bool) -> None:
        """With event indices, one: for the next answer."""
        if self.event_indices:
            self.memory.store16(self.avail + 4 + 2 * self.size, self.next_used - (not wanted))
        else:
            self.memory.store16(self.avail, 0 if wanted else NO_INTERRUPT)

    def _wants_kick_for(self, index: int) -> bool:
        if self.event_indices:
            return self.memory.load16(self.used + 4 + 8 * self.size) == index & 0xFFFF
        return not self.memory.load16(self.used) & NO_NOTIFY

    @property
    def wants_kicks(self) -> bool:
        return self._wants_kick_for(self.next_avail)

    @property
    def used_index(self) -> int:
        return self.memory.load16(self.used + 2)

    def set_descriptor(self, index: int, buffer: Buffer, following: int | None = None) -> None:
        self.memory.write(self.desc + 16 * index, descriptor(buffer, following))

    def table(self, buffers: Sequence[Buffer]) -> Buffer:
        """An indirect table that chains the buffers."""
        following = [*range(1, len(buffers)), None]
        entries = b"".join(map(descriptor, buffers, following))
        return self.memory.readable(entries)._replace(flags=INDIRECT)

    def offer(self, head: int) -> None:
        self.memory.store16(self.avail + 4 + 2 * (self.next_avail % self.size), head)
        self.next_avail += 1
        self.memory.store16(self.avail + 2, self.next_avail)
        # A system call is the nearest that Python has to a full barrier.
        os.sched_yield()
        if self._wants_kick_for(self.next_avail - 1):
            os.eventfd_write(self.kick, 1)

    def post(self, chain: Sequence[Buffer], status: Buffer) -> Request:
        """Offers exactly this chain. Its status is the last byte of `status`."""
        indices = [self._free.pop() for _ in chain]
        for index, buffer, following in zip(indices, chain, [*indices[1:], None], strict=True):
            self.set_descriptor(index, buffer, following)
        request = Request(indices[0], status)
        self._pending[request.head] = request, indices
        self.offer(request.head)
        return request

    def submit(self, kind: int, sector: int = 0, *data: Buffer, io_class: int = 0) -> Request:
        status = self.memory.writable(1)
        chain = [self.memory.header(kind, sector, io_class), *data, status]
        return self.post([self.table(chain)] if len(chain) > 3 else chain, status)

    def done(self, request: Request) -> bool:
        """An entry for a head that is not pending raises, so a second completion cannot hide."""
        while self.next_used & 0xFFFF != self.used_index:
            entry = self.used + 4 + 8 * (self.next_used % self.size)
            head, written = struct.unpack_from("<II", self.memory.bytes, entry)
            finished, indices = self._pending.pop(head)
            finished.written = written
            self._free += indices
            self.next_used += 1
        return request.written is not None

    def wait(self, request: Request, timeout: float = 30) -> Status:
        wait_until(lambda: self.done(request), "a request", timeout)
        return Status(self.memory.read(request.status)[-1])

    def run(self, kind: int, sector: int = 0, *data: Buffer) -> Status:
        return self.wait(self.submit(kind, sector, *data))

    def write(self, offset: int, data: bytes) -> Status:
        return self.run(Type.WRITE, offset // 512, self.memory.readable(data, 4096))

    def read(self, offset: int, size: int) -> bytes:
        buffer = self.memory.writable(size, 4096)
        if status := self.run(Type.READ, offset // 512, buffer):
            raise OSError(f"reading {size} bytes at {offset}: {status.name}")
        return self.memory.read(buffer)

    def clear(self, kind: Type, offset: int, size: int, flags: int = 0) -> Status:
        extent = struct.pack("<QII", offset // 512, size // 512, flags)
        return self.run(kind, 0, self.memory.readable(extent))
