"""A scripted vhost-user front end, written from the specification."""

import fcntl
import mmap
import os
import socket
import struct
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from pathlib import Path

from harness.vring import Memory, Ring

VERSION, REPLY, NEED_REPLY = 1, 4, 8
NO_FD = 0x100

# Where the front end says that it has the guest's RAM. The back end must not mix the two up.
USER_BASE = 0x7F00_0000_0000


class Message(IntEnum):
    GET_FEATURES = 1
    SET_FEATURES = 2
    SET_OWNER = 3
    SET_MEM_TABLE = 5
    SET_LOG_BASE = 6
    SET_VRING_NUM = 8
    SET_VRING_ADDR = 9
    SET_VRING_BASE = 10
    GET_VRING_BASE = 11
    SET_VRING_KICK = 12
    SET_VRING_CALL = 13
    SET_VRING_ERR = 14
    GET_PROTOCOL_FEATURES = 15
    SET_PROTOCOL_FEATURES = 16
    GET_QUEUE_NUM = 17
    SET_VRING_ENABLE = 18
    SET_BACKEND_REQ_FD = 21
    GET_CONFIG = 24
    SET_CONFIG = 25
    GET_INFLIGHT_FD = 31
    SET_INFLIGHT_FD = 32
    RESET_DEVICE = 34
    GET_MAX_MEM_SLOTS = 36
    ADD_MEM_REG = 37
    REM_MEM_REG = 38
    GET_SHMEM_CONFIG = 44


class Feature(IntFlag):
    NONE = 0
    RO = 1 << 5
    FLUSH = 1 << 9
    MQ = 1 << 12
    DISCARD = 1 << 13
    WRITE_ZEROES = 1 << 14
    LOG_ALL = 1 << 26
    INDIRECT_DESC = 1 << 28
    EVENT_IDX = 1 << 29
    PROTOCOL_FEATURES = 1 << 30
    VERSION_1 = 1 << 32


def u64(value: int) -> bytes:
    return struct.pack("<Q", value)


def state(index: int, value: int) -> bytes:
    return struct.pack("<II", index, value)


def region(addr: int, size: int, offset: int | None = None) -> bytes:
    return struct.pack("<QQQQ", addr, size, USER_BASE + addr, addr if offset is None else offset)


class RefusedError(Exception):
    pass


class Frontend:
    def __init__(self, path: Path, memory: int | Memory = 64 << 20) -> None:
        self.memory = Memory(memory) if isinstance(memory, int) else memory
        self.regions = [region(0, self.memory.size)]
        self.rings: list[Ring] = []
        self.inflight: tuple[bytes, list[int]] | None = None
        self.connect(path)

    def connect(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(str(path))

    def close(self) -> None:
        if not self.memory.bytes.closed:
            self.hang_up()
            self.memory.close()

    def hang_up(self) -> None:
        """Closes all but the RAM, which other devices may share."""
        self.socket.close()
        for ring in self.rings:
            ring.close()
        if self.inflight:
            os.close(self.inflight[1][0])

    @property
    def ring(self) -> Ring:
        return self.rings[0]

    def send(
        self, kind: int, payload: bytes = b"", fds: Sequence[int] = (), flags: int = 0
    ) -> None:
        header = struct.pack("<III", kind, VERSION | flags, len(payload))
        socket.send_fds(self.socket, [header + payload], fds)

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionResetError("the back end closed the connection")
            data += more
        return data

    def receive(self, kind: int) -> bytes:
        answered, flags, size = struct.unpack("<III", self._exactly(12))
        if (answered, flags) != (kind, VERSION | REPLY):
            raise ValueError(f"request {kind} got reply {answered}, with flags {flags}")
        return self._exactly(size)

    def ask(self, kind: int, payload: bytes = b"") -> bytes:
        self.send(kind, payload)
        return self.receive(kind)

    def ask_number(self, kind: int) -> int:
        return int.from_bytes(self.ask(kind), "little")

    def tell(self, kind: int, payload: bytes = b"", fds: Sequence[int] = ()) -> None:
        """Sends a request, and waits for its acknowledgement."""
        self.send(kind, payload, fds, NEED_REPLY)
        if self.receive(kind) != u64(0):
            raise RefusedError(kind)

    def negotiate(self, decline: Feature = Feature.NONE) -> None:
        self.offered = Feature(self.ask_number(Message.GET_FEATURES))
        self.send(Message.SET_PROTOCOL_FEATURES, self.ask(Message.GET_PROTOCOL_FEATURES))
        self.tell(Message.SET_OWNER)
        self.features = int(self.offered) & ~int(decline | Feature.LOG_ALL)
        self.tell(Message.SET_FEATURES, u64(self.features))

    def start_logging(self) -> mmap.mmap:
        """As a migration begins. Returns the bitmap of pages that the back end writes."""
        size, fd = self.memory.size >> 15, os.memfd_create("dirty", os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(fd, size)
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            self.send(Message.SET_LOG_BASE, u64(size) + u64(0), [fd])
            self.receive(Message.SET_LOG_BASE)
            self.tell(Message.SET_FEATURES, u64(self.features | int(Feature.LOG_ALL)))
            return mmap.mmap(fd, size)
        finally:
            os.close(fd)

    def config(self, offset: int, form: str) -> int:
        size = struct.calcsize(form)
        answer = self.ask(Message.GET_CONFIG, struct.pack("<III", offset, size, 0) + bytes(size))
        return int(struct.unpack_from(form, answer, 12)[0])

    def set_table(self, *regions: bytes) -> None:
        fds = [self.memory.fd] * len(regions)
        self.tell(Message.SET_MEM_TABLE, u64(len(regions)) + b"".join(regions), fds)

    def add_region(self, described: bytes) -> None:
        self.tell(Message.ADD_MEM_REG, u64(0) + described, [self.memory.fd])

    def start_ring(self, index: int, base: int | None = None) -> None:
        ring = self.rings[index]
        places = [USER_BASE + addr for addr in (ring.desc, ring.used, ring.avail)]
        self.tell(Message.SET_VRING_NUM, state(index, ring.size))
        self.tell(Message.SET_VRING_BASE, state(index, ring.used_index if base is None else base))
        self.tell(Message.SET_VRING_ADDR, struct.pack("<IIQQQQ", index, 0, *places, 0))
        self.tell(Message.SET_VRING_CALL, u64(index), [ring.call])
        self.tell(Message.SET_VRING_ERR, u64(index), [ring.error])
        self.tell(Message.SET_VRING_KICK, u64(index), [ring.kick])
        self.tell(Message.SET_VRING_ENABLE, state(index, 1))

    def stop_ring(self, index: int) -> int:
        """Returns the next available index that the back end would have taken."""
        return int(struct.unpack("<II", self.ask(Message.GET_VRING_BASE, state(index, 0)))[1])

    def new_ring(self, size: int = 128, first_index: int = 0) -> Ring:
        return Ring(self.memory, size, first_index, bool(self.features & Feature.EVENT_IDX))

    def add_ring(self, size: int = 128, first_index: int = 0) -> Ring:
        self.rings.append(self.new_ring(size, first_index))
        self.start_ring(len(self.rings) - 1)
        return self.rings[-1]

    def share_inflight_log(self, queues: int, size: int) -> None:
        if not self.inflight:
            self.send(Message.GET_INFLIGHT_FD, struct.pack("<QQHH4x", 0, 0, queues, size))
            answer, fds, _, _ = socket.recv_fds(self.socket, 64, 1)
            self.inflight = answer[12:], fds
        self.tell(Message.SET_INFLIGHT_FD, *self.inflight)

    def start(
        self, queues: int = 1, size: int = 128, decline: Feature = Feature.NONE, log: bool = False
    ) -> None:
        self.negotiate(decline)
        if log:
            self.share_inflight_log(queues, size)
        self.set_table(*self.regions)
        for _ in range(queues):
            self.add_ring(size)

    def reconnect(self, path: Path, from_available: bool = False) -> None:
        """
        It has kept the log. As each ring's base, QEMU gives the used index, and Cloud Hypervisor
        the available one.
        """
        self.socket.close()
        self.connect(path)
        self.negotiate()
        if self.inflight:
            self.tell(Message.SET_INFLIGHT_FD, *self.inflight)
        self.set_table(*self.regions)
        for index, ring in enumerate(self.rings):
            self.start_ring(index, ring.next_avail & 0xFFFF if from_available else None)

    def move_to(self, path: Path) -> None:
        """As a QEMU that has taken in or restored the VM: with its RAM, and a new in-flight log."""
        self.socket.close()
        if self.inflight:
            os.close(self.inflight[1][0])
        self.inflight = None
        self.connect(path)
        self.negotiate()
        self.share_inflight_log(len(self.rings), self.ring.size)
        self.set_table(*self.regions)
        for index in range(len(self.rings)):
            self.start_ring(index)
