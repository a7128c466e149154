"""A scripted FUSE client on a virtio-fs queue, written from linux/fuse.h."""

import fcntl
import itertools
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from harness.frontend import Feature, Frontend
from harness.process import wait_until
from harness.vring import Buffer, Request, Ring

ROOT = 1
WHOLE_FILE = (0, 2**63 - 1)
# INIT's flags: all that there are, so that the server chooses.
ALL_FLAGS = 2**41 - 1


class Op(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    RELEASE = 18
    FSYNC = 20
    SETXATTR = 21
    GETXATTR = 22
    LISTXATTR = 23
    REMOVEXATTR = 24
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    GETLK = 31
    SETLK = 32
    SETLKW = 33
    CREATE = 35
    INTERRUPT = 36
    DESTROY = 38
    FALLOCATE = 43
    READDIRPLUS = 44
    RENAME2 = 45
    COPY_FILE_RANGE = 47
    SYNCFS = 50
    TMPFILE = 51
    ATTACH_TABLE = 252
    SUBSCRIBE = 253
    UNSUBSCRIBE = 254
    READ_EVENTS = 255


class Entry(NamedTuple):
    node: int
    inode: int
    size: int
    mode: int
    uid: int
    gid: int


def _entry(node: int, attributes: bytes) -> Entry:
    return Entry(node, *struct.unpack_from("<QQ44xI4xII", attributes))


def names(*words: str) -> bytes:
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def host_can_lock(path: Path, start: int = 0, length: int = 0) -> bool:
    with path.open("r+") as file:
        wanted = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, start, length, 0)
        return fcntl.fcntl(file, fcntl.F_OFD_GETLK, wanted)[0] == fcntl.F_UNLCK


@dataclass
class Call:
    ring: Ring
    request: Request
    reply: Buffer
    unique: int

    @property
    def is_done(self) -> bool:
        return self.ring.done(self.request)

    def result(self) -> bytes:
        """Waits. An error raises OSError."""
        wait_until(lambda: self.is_done, "a FUSE reply")
        if not self.request.written:
            return b""
        reply = self.ring.memory.read(self.reply._replace(size=self.request.written))
        length, error, unique = struct.unpack_from("<IiQ", reply)
        if (length, unique) != (len(reply), self.unique):
            raise ValueError(f"request {self.unique} got a wrong header: {reply[:16]!r}")
        if error:
            raise OSError(-error, os.strerror(-error))
        return reply[16:]


class Fuse:
    def __init__(
        self, frontend: Frontend, queues: int = 2, decline: Feature = Feature.NONE
    ) -> None:
        self.frontend, self.memory = frontend, frontend.memory
        self.uid = self.gid = 0
        self.task = 1  # the calling thread's id in the guest
        self.queue = 1
        self._uniques = itertools.count(1)
        frontend.start(queues, decline=decline)
        self.mount()

    def mount(self, flags: int = ALL_FLAGS) -> int:
        """Returns the flags that the server has chosen."""
        given = struct.pack("<IIIQ44x", 7, 41, 1 << 17, flags)
        low, high = struct.unpack_from("<12xI16xI", self.call(Op.INIT, 0, given))
        return int(high << 32 | low)

    def start(
        self, op: int, node: int, body: bytes = b"", room: int = 4096, data: Sequence[Buffer] = ()
    ) -> Call:
        ring, unique = self.frontend.rings[self.queue], next(self._uniques)
        header = struct.pack(
            "<IIQQIIII", 40 + len(body), op, unique, node, self.uid, self.gid, self.task, 0
        )
        reply = self.memory.writable(16 + room)
        chain = [self.memory.readable(header + body), reply, *data]
        return Call(ring, ring.post(chain, reply), reply, unique)

    def call(self, op: int, node: int, body: bytes = b"", room: int = 4096) -> bytes:
        top = self.memory.top
        try:
            return self.start(op, node, body, room).result()
        finally:
            self.memory.top = top

    def make(self, op: Op, parent: int, body: bytes) -> Entry:
        reply = self.call(op, parent, body)
        return _entry(int.from_bytes(reply[:8], "little"), reply[40:])

    def lookup(self, path: str, parent: int = ROOT) -> Entry:
        first, _, rest = path.partition("/")
        entry = self.make(Op.LOOKUP, parent, names(first))
        return self.lookup(rest, entry.node) if rest else entry

    def getattr(self, node: int) -> Entry:
        return _entry(node, self.call(Op.GETATTR, node, bytes(16))[16:])

    def setattr(self, node: int, valid: int, size: int = 0, mode: int = 0, uid: int = 0) -> None:
        self.call(Op.SETATTR, node, struct.pack("<I12xQ44xI4xI8x", valid, size, mode, uid))

    def mkdir(self, name: str, parent: int = ROOT) -> Entry:
        return self.make(Op.MKDIR, parent, struct.pack("<II", 0o755, 0) + names(name))

    def mknod(self, name: str, mode: int, device: int = 0) -> Entry:
        return self.make(Op.MKNOD, ROOT, struct.pack("<IIII", mode, device, 0, 0) + names(name))

    def set_xattr(self, node: int, name: str, value: bytes = b"value") -> None:
        self.call(Op.SETXATTR, node, struct.pack("<I12x", len(value)) + names(name) + value)

    def rename(self, parent: int, name: str, new_parent: int, new_name: str) -> None:
        self.call(Op.RENAME, parent, struct.pack("<Q", new_parent) + names(name, new_name))

    def create(self, name: str, parent: int = ROOT, mode: int = 0o644) -> tuple[int, int]:
        """Returns the node and the handle."""
        body = struct.pack("<IIII", os.O_RDWR | os.O_TRUNC, mode, 0, 0) + names(name)
        node, handle = struct.unpack_from("<Q120xQ", self.call(Op.CREATE, parent, body))
        return node, handle

    def open(self, node: int, flags: int = os.O_RDWR, op: Op = Op.OPEN) -> int:
        return int.from_bytes(self.call(op, node, struct.pack("<II", flags, 0))[:8], "little")

    def release(self, handle: int) -> None:
        self.call(Op.RELEASE, 0, struct.pack("<Q16x", handle))

    def read(self, handle: int, size: int = 4096, offset: int = 0, op: Op = Op.READ) -> bytes:
        return self.call(op, 0, struct.pack("<QQI20x", handle, offset, size), size)

    def write(self, handle: int, data: bytes, offset: int = 0, how: int = 0, flags: int = 0) -> int:
        body = struct.pack("<QQIIQII", handle, offset, len(data), how, 0, flags, 0) + data
        return int.from_bytes(self.call(Op.WRITE, 0, body)[:4], "little")

    def lock(
        self,
        handle: int,
        owner: int,
        kind: int,
        extent: tuple[int, int] = WHOLE_FILE,
        op: Op = Op.SETLK,
        flock: bool = False,
    ) -> Call:
        return self.start(
            op, 0, struct.pack("<QQQQIIII", handle, owner, *extent, kind, 0, flock, 0), 24
        )
