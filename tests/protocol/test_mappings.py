"""DAX mappings, asked for by a scripted guest and made by a scripted front end."""

import contextlib
import errno
import os
import select
import socket
import struct

import pytest

from harness.frontend import REPLY, VERSION, Frontend, Message, u64
from harness.process import BUILD, wait_until
from harness.share import Share

CHUNK = 2 << 20
WINDOW = 8 * CHUNK
NO_HANDLE = 2**64 - 1
LOOKUP, OPEN, INIT, DESTROY, SETUPMAPPING, REMOVEMAPPING = 1, 14, 26, 38, 48, 49
BARRIER, MAP, UNMAP = 7, 9, 10
READABLE, WRITABLE = 2, 1


class Client:
    def __init__(self, front, channel):
        self.front, self.channel = front, channel
        assert self.call(INIT, 0, struct.pack("<IIII48x", 7, 40, 0, 0))[0] == 0
        (self.file,) = struct.unpack_from("<Q", self.call(LOOKUP, 1, b"file\0")[1])

    def post(self, opcode, node, body):
        header = struct.pack("<IIQQ16x", 40 + len(body), opcode, 2, node)
        reply = self.front.memory.writable(256)
        return self.front.ring.post([self.front.memory.readable(header + body), reply], reply)

    def finish(self, request):
        wait_until(lambda: self.front.ring.done(request), "a reply")
        reply = self.front.memory.read(request.status)
        return -struct.unpack_from("<i", reply, 4)[0], reply[16:]

    def call(self, opcode, node, body):
        return self.finish(self.post(opcode, node, body))

    def map(self, handle=NO_HANDLE, offset=0, size=CHUNK, flags=READABLE, place=0, node=None):
        body = struct.pack("<5Q", handle, offset, size, flags, place)
        return self.post(SETUPMAPPING, node or self.file, body)

    def answer(self, status=0):
        """Takes the server's next request, and returns its kind and its offsets."""
        kind, _, size = struct.unpack("<III", self._read(12))
        payload = self._read(size)
        self.channel.sendall(struct.pack("<III", kind, VERSION | REPLY, 8) + u64(status))
        return kind, *struct.unpack_from("<QQ", payload.ljust(24, b"\0"), 8)

    def _read(self, size):
        data = b""
        while len(data) < size:
            data += self.channel.recv(size - len(data)) or pytest.fail("the server has gone")
        return data

    def was_asked(self, seconds=0):
        return bool(select.select([self.channel], [], [], seconds)[0])


@pytest.fixture
def client(folder):
    (folder / "file").write_bytes(bytes(2 * CHUNK + 1))
    ours, theirs = socket.socketpair()
    ours.settimeout(30)
    flags = ("--tag=share", "--dax-window=16M", "--no-privileged-files")
    with (
        ours,
        theirs,
        Share(folder, folder, *flags, program=BUILD / "asan/pvfs-share") as share,
        contextlib.closing(Frontend(share.socket)) as front,
    ):
        front.start()
        front.tell(Message.SET_BACKEND_REQ_FD, fds=[theirs.fileno()])
        assert struct.unpack_from("<I4xQ", front.ask(Message.GET_SHMEM_CONFIG)) == (1, WINDOW)
        yield Client(front, ours)
        share.check_alive()


def test_bad_mappings_never_reach_the_front_end(client):
    (read_only,) = struct.unpack_from("<Q", client.call(OPEN, client.file, u64(os.O_RDONLY))[1])
    for error, fields in [
        (errno.EINVAL, {"place": WINDOW}),
        (errno.EINVAL, {"place": 2**64 - CHUNK}),
        (errno.EINVAL, {"place": 4096}),
        (errno.EINVAL, {"offset": 4096}),
        (errno.EINVAL, {"offset": 2**64 - CHUNK}),
        (errno.EINVAL, {"size": 0}),
        (errno.EINVAL, {"size": 2 * CHUNK}),
        (errno.EINVAL, {"flags": 4}),
        (errno.EINVAL, {"node": 1}),
        (errno.EIO, {"offset": 2 * CHUNK}),
        (errno.EBADF, {"handle": 12345}),
        (errno.EACCES, {"handle": read_only, "flags": WRITABLE}),
    ]:
        assert client.finish(client.map(**fields))[0] == error, fields
    for count, place, size in [(2, 0, CHUNK), (1, CHUNK, 2**64 - CHUNK), (1, 0, 4096)]:
        body = struct.pack("<IQQ", count, place, size)
        assert client.call(REMOVEMAPPING, client.file, body)[0] == errno.EINVAL
    assert not client.was_asked()


def test_a_setuid_program_is_not_mapped(client, folder):
    (folder / "file").chmod(0o4755)
    assert client.finish(client.map())[0] == errno.EPERM


def test_a_mapping_is_answered_once_it_is_visible_and_ends_with_the_mount(client):
    request = client.map(offset=CHUNK, place=3 * CHUNK)
    assert client.answer() == (MAP, CHUNK, 3 * CHUNK)
    assert client.was_asked(30)
    assert not client.front.ring.done(request)
    assert client.answer()[0] == BARRIER
    assert client.finish(request)[0] == 0

    request = client.post(DESTROY, 0, b"")
    assert client.was_asked(30)
    assert not client.front.ring.done(request)
    assert client.answer() == (UNMAP, 0, 3 * CHUNK)
    assert client.finish(request)[0] == 0


def test_nothing_is_unmapped_after_a_reset_has_emptied_the_window(client):
    request = client.map()
    assert [client.answer()[0] for _ in range(2)] == [MAP, BARRIER]
    assert client.finish(request)[0] == 0
    client.front.stop_ring(0)
    client.front.rings.pop().close()
    client.front.add_ring()

    Client(client.front, client.channel).map()
    assert client.answer()[0] == MAP


def test_the_front_ends_refusal_reaches_the_guest(client):
    request = client.map()
    assert client.answer(status=1)[0] == MAP
    assert client.finish(request)[0] == errno.EIO


def test_a_stop_that_overtakes_a_mapping_withdraws_it_until_the_next_start(client):
    request = client.map()
    assert client.was_asked(30)
    base = client.front.stop_ring(0)
    assert client.answer(status=1)[0] not in (MAP, UNMAP)
    assert not client.was_asked(0.1)

    client.front.start_ring(0, base)
    assert [client.answer()[0] for _ in range(2)] == [MAP, BARRIER]
    assert client.finish(request)[0] == 0
