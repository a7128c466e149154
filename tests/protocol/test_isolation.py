"""A slow or silent client holds up nobody else, and loses nothing itself."""

import contextlib
import os
import select
import socket
import struct

import pytest

from harness.frontend import Message, state
from harness.process import wait_until
from harness.targets import make_file
from harness.vring import Status, Type


@pytest.fixture
def neighbour_works(daemon, connect):
    """Another VM gets a volume, attaches, and does I/O on the same reactor."""

    def check():
        ring = connect(daemon.export("new", daemon.add_memory_bdev("new-memory", 1), vm="new")).ring
        assert ring.write(0, b"n" * 512) == Status.OK
        assert ring.read(0, 512) == b"n" * 512

    return check


@pytest.fixture
def slow(daemon, folder, connect):
    """A client whose write is under way, and takes 5 s."""
    base = daemon.add_file_bdev("file", make_file(folder / "file", 1))
    client = connect(daemon.export("slow", daemon.add_delay_bdev("delay", base, 5_000_000)))
    request = client.ring.submit(Type.WRITE, 0, client.memory.readable(b"s" * 512, 4096))
    wait_until(lambda: daemon.volume("slow")["requests"]["write"] == 1, "the write to start")
    return client, request


@pytest.mark.parametrize(
    "sent",
    [b"", b"\1\0\0", struct.pack("<III", Message.SET_FEATURES, 1, 8) + b"\0"],
    ids=["nothing", "half a header", "half a payload"],
)
def test_a_silent_client(daemon, socket_path, connect, neighbour_works, sent):
    connect(socket_path, start=False).socket.sendall(sent)
    neighbour_works()
    assert daemon.stop() == 0


def test_a_client_that_reads_no_answers(socket_path, connect, neighbour_works):
    client = connect(socket_path)
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(100_000):
            client.send(Message.GET_FEATURES)
    neighbour_works()


def test_a_silent_rpc_client(daemon, neighbour_works):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(str(daemon.rpc_socket))
        silent.sendall(b'{"jsonrpc": "2.0", "meth')
        neighbour_works()


def test_an_interrupt_descriptor_that_would_block(socket_path, connect, neighbour_works):
    ring = connect(socket_path).ring
    os.eventfd_write(ring.call, 2**64 - 2)
    ring.want_interrupts(True)
    for _ in range(3):
        assert ring.write(0, bytes(512)) == Status.OK
    neighbour_works()


def test_stopping_a_ring_waits_for_slow_io(slow, neighbour_works):
    client, request = slow
    client.send(Message.GET_VRING_BASE, state(0, 0))
    neighbour_works()
    assert not select.select([client.socket], [], [], 0)[0]
    assert client.receive(Message.GET_VRING_BASE) == state(0, 1)
    assert client.ring.done(request)
    assert client.ring.wait(request) == Status.OK


def test_the_next_client_waits_for_a_dead_ones_io(daemon, slow, connect, neighbour_works):
    client, request = slow
    client.socket.close()
    neighbour_works()
    connect(daemon.volume("slow")["socket"])
    assert client.ring.done(request)


def test_sigterm_finishes_what_was_started(daemon, folder, slow):
    client, request = slow
    assert daemon.stop() == 0
    assert client.ring.done(request)
    assert client.ring.wait(request) == Status.OK
    assert (folder / "file").read_bytes()[:512] == b"s" * 512
    assert not list((daemon.run_dir / "vhost").iterdir())


def test_a_base_that_is_removed_takes_only_its_volume(
    daemon, socket_path, connect, neighbour_works
):
    client = connect(socket_path)
    for _ in range(30):
        client.ring.submit(Type.WRITE, 0, client.memory.readable(bytes(4096)))
    daemon.call("bdev_malloc_delete", name="memory")
    with contextlib.suppress(ConnectionResetError):
        assert client.socket.recv(1) == b""
    assert not daemon.volume("disk")["online"]
    assert not socket_path.exists()
    neighbour_works()


def test_a_failing_base_fails_only_its_requests(daemon, connect, neighbour_works):
    daemon.call("bdev_error_create", base_name=daemon.add_memory_bdev("memory", 1))
    ring = connect(daemon.export("disk", "EE_memory")).ring
    for io_type in ("write", "flush"):
        daemon.call(
            "bdev_error_inject_error", name="EE_memory", io_type=io_type, error_type="failure"
        )
    assert ring.write(0, bytes(512)) == ring.run(Type.FLUSH) == Status.IOERR
    assert ring.write(0, bytes(512)) == ring.run(Type.FLUSH) == Status.OK
    neighbour_works()
