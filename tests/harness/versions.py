"""The guest's end of guest/protocol/pvfs_fuse.h, for a scripted client."""

import struct
from typing import NamedTuple

from harness.fuse import ALL_FLAGS, ROOT, Fuse, Op, names
from harness.process import wait_until
from harness.share import Share
from harness.vring import Buffer

VERSIONS = 1 << 63
UNTIL_CHANGED = 365 * 86400
DETACHED = 2**64 - 1
# Without FUSE_ATOMIC_O_TRUNC, as `mount -t pvfs` offers them.
PVFS_FLAGS = ALL_FLAGS & ~(1 << 3) | VERSIONS
_HEADER_WORDS = 16


class Reply(NamedTuple):
    node: int
    unique: int
    name_seconds: int
    attribute_seconds: int


class Event(NamedTuple):
    node: int
    mask: int
    cookie: int
    name: str


def attach(fuse: Fuse, *buffers: Buffer) -> None:
    size = sum(buffer.size for buffer in buffers)
    fuse.start(Op.ATTACH_TABLE, 0, struct.pack("<16xI20x", size), 0, buffers).result()


class Table:
    """Mounts the share anew, and lends its server a table."""

    def __init__(self, fuse: Fuse, server: Share, size: int = 1 << 16) -> None:
        self.fuse, self.server = fuse, server
        fuse.mount(PVFS_FLAGS)
        self.buffer = fuse.memory.writable(size, 4096)
        fuse.memory.write(self.buffer.addr, bytes(size))
        attach(fuse, self.buffer)

    def word(self, index: int) -> int:
        with memoryview(self.fuse.memory.bytes).cast("Q") as words:
            return words[self.buffer.addr // 8 + index]

    def _versions_at(self, node: int) -> int:
        places = (self.buffer.size // 8 - _HEADER_WORDS) // 2
        return _HEADER_WORDS + 2 * ((node & 0xFFFFFFFF) % places)

    def status(self, node: int) -> int:
        return max(self.word(0), self.word(self._versions_at(node)))

    def content(self, node: int) -> int:
        return max(self.word(1), self.word(self._versions_at(node) + 1))

    def stands(self, reply: Reply) -> bool:
        return reply.unique > self.status(reply.node)

    def lookup(self, name: str) -> Reply:
        """The reply that holds once the server has added its watch, or found that it cannot."""
        reply = self.lookup_once(name)
        wait_until(self.server.is_asleep, "the server")
        return reply if self.stands(reply) else self.lookup_once(name)

    def lookup_once(self, name: str, parent: int = ROOT) -> Reply:
        top = self.fuse.memory.top
        call = self.fuse.start(Op.LOOKUP, parent, names(name))
        node, name_seconds, attribute_seconds = struct.unpack_from("<Q8xQQ", call.result())
        self.fuse.memory.top = top
        return Reply(node, call.unique, name_seconds, attribute_seconds)

    def keeps_data(self, node: int) -> bool:
        """What an open for reading says of the cached pages."""
        handle, flags = struct.unpack_from("<QI", self.fuse.call(Op.OPEN, node, bytes(8)))
        self.fuse.release(handle)
        return bool(flags & 2)

    def events(self) -> list[Event]:
        """Empties the server's queue."""
        found = []
        while data := self.fuse.read(0, 1 << 16, op=Op.READ_EVENTS):
            at = 0
            while at < len(data):
                node, mask, cookie, size = struct.unpack_from("<QIII", data, at)
                name = data[at + 24 : at + 24 + size].rstrip(b"\0").decode()
                found.append(Event(node, mask, cookie, name))
                at += 24 + -(-size // 8) * 8
        return found
