"""The vhost-user conversation: its states, and a front end that gets it wrong."""

import contextlib
import os
import random
import select
import struct
from pathlib import Path

import pytest

from harness.frontend import NEED_REPLY, NO_FD, Feature, Message, RefusedError, region, state, u64
from harness.process import wait_until
from harness.targets import MIB
from harness.vring import Ring, Status, Type

M = Message
HIGH = 1 << 40

# The message, its payload, how many descriptors of guest memory it carries, and the cause.
REFUSED = {
    "feature": (M.SET_FEATURES, u64(1 << 34), 0, "not offered"),
    "protocol feature": (M.SET_PROTOCOL_FEATURES, u64(1 << 40), 0, "not offered"),
    "short": (M.SET_VRING_NUM, b"\0", 0, "too short"),
    "queue index": (M.SET_VRING_NUM, state(256, 128), 0, "above 255"),
    "ring of 0": (M.SET_VRING_NUM, state(1, 0), 0, "power of two"),
    "ring of 100": (M.SET_VRING_NUM, state(1, 100), 0, "power of two"),
    "ring of 65536": (M.SET_VRING_NUM, state(1, 65536), 0, "power of two"),
    "base": (M.SET_VRING_BASE, state(1, 65536), 0, "above 65535"),
    "kick without fd": (M.SET_VRING_KICK, u64(1), 0, "eventfd"),
    "call on a file": (M.SET_VRING_CALL, u64(0), 1, "eventfd"),
    "config": (M.SET_CONFIG, struct.pack("<IIIB", 32, 1, 0, 0), 0, "read-only"),
    "table without fds": (M.SET_MEM_TABLE, u64(1) + region(0, MIB), 0, "does not match"),
    "table cut short": (M.SET_MEM_TABLE, u64(2) + region(0, MIB), 2, "does not match"),
    "slot without fd": (M.ADD_MEM_REG, u64(0) + region(HIGH, MIB, 0), 0, "one descriptor"),
    "overlap": (M.ADD_MEM_REG, u64(0) + region(MIB, MIB), 1, "overlap"),
    "empty region": (M.ADD_MEM_REG, u64(0) + region(HIGH, 0, 0), 1, "empty"),
    "wrapping": (M.ADD_MEM_REG, struct.pack("<5Q", 0, 2**64 - 1, 4096, 0, 0), 1, "wraps"),
    "past its file": (M.ADD_MEM_REG, u64(0) + region(HIGH, MIB, 64 * MIB), 1, "past the end"),
    "huge region": (M.ADD_MEM_REG, u64(0) + region(HIGH, 1 << 50, 0), 1, "16 TiB"),
    "unknown region": (M.REM_MEM_REG, u64(0) + region(0, MIB), 0, "no such"),
}


def descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.child.pid}/fd").iterdir()))


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_message_is_refused_and_changes_nothing(daemon, socket_path, connect, case):
    kind, payload, fd_count, cause = REFUSED[case]
    client = connect(socket_path)
    with pytest.raises(RefusedError):
        client.tell(kind, payload, [client.memory.fd] * fd_count)
    assert f"refused {kind.name}" in daemon.log
    assert cause in daemon.log
    assert client.ring.write(0, bytes(512)) == Status.OK


@pytest.mark.parametrize(
    "sent",
    [
        struct.pack("<III", 999, 1, 0),
        struct.pack("<III", M.GET_FEATURES, 2, 0),
        struct.pack("<III", M.SET_MEM_TABLE, 1, 2**32 - 1),
        struct.pack("<III", M.SET_VRING_NUM, 1, 8) + state(0, 3),
        b"GET / HTTP/1.1\r\n\r\n",
    ],
    ids=["unknown", "version", "size", "refused without an acknowledgement", "http"],
)
def test_what_cannot_be_answered_closes_the_connection(socket_path, connect, sent):
    client = connect(socket_path)
    client.socket.sendall(sent)
    with pytest.raises(ConnectionResetError):
        client.receive(0)
    assert connect(socket_path).ring.write(0, bytes(512)) == Status.OK


def test_config_out_of_range_gets_an_empty_answer(socket_path, connect):
    client = connect(socket_path)
    assert client.ask(M.GET_CONFIG, struct.pack("<III", 2**32 - 4, 8, 0) + bytes(8)) == b""
    assert client.config(20, "<I") == 512


def test_random_messages_leak_nothing(daemon, socket_path, connect):
    rng = random.Random(5)

    def settle():
        client = connect(socket_path)
        assert client.ring.write(0, bytes(512)) == Status.OK
        count = descriptors(daemon)
        client.close()
        return count

    before = settle()
    words = [0, 0, 1, 2, 128, 255, 256, 4096, MIB, 2**31, 2**32 - 1]
    for _ in range(60):
        client = connect(socket_path)
        fds = [client.memory.fd, client.ring.kick]
        with contextlib.suppress(ConnectionError):
            for _ in range(20):
                count = rng.choice([0, 2, 2, 2, 10, 10, 3, 18])
                payload = struct.pack(f"<{count}I", *rng.choices(words, k=count))
                # That one could turn the acknowledgements off.
                kind = rng.choice([kind for kind in M if kind != M.SET_PROTOCOL_FEATURES])
                client.send(kind, payload, rng.choices(fds, k=rng.choice([0, 1, 1, 3])), NEED_REPLY)
                client.receive(kind)
            client.send(M.SET_OWNER, fds=fds * 10)
        client.close()
    # The RPC server may still have had a connection at the first count.
    assert settle() <= before
    assert Path(f"/proc/{daemon.child.pid}/maps").read_text().count("memfd:guest") <= 1


def test_a_ring_runs_only_while_started_and_enabled(socket_path, connect):
    client = connect(socket_path, queues=2)
    ring, other = client.rings
    client.tell(M.SET_VRING_ENABLE, state(0, 0))
    request = ring.submit(Type.FLUSH)
    other.read(0, 512)
    assert not ring.done(request)
    client.tell(M.SET_VRING_ENABLE, state(0, 1))
    assert ring.wait(request) == Status.OK

    assert client.stop_ring(0) == 1
    request = ring.submit(Type.FLUSH)
    other.read(0, 512)
    assert not ring.done(request)
    client.tell(M.SET_VRING_KICK, u64(NO_FD))
    assert ring.wait(request) == Status.OK


def test_without_protocol_features_rings_start_enabled(socket_path, connect):
    client = connect(socket_path, decline=Feature.PROTOCOL_FEATURES)
    client.tell(M.SET_VRING_ENABLE, state(0, 0))
    assert client.ring.write(0, bytes(512)) == Status.OK


def test_reset_stops_every_ring(socket_path, connect):
    client = connect(socket_path)
    client.ring.write(0, b"k" * 512)
    client.tell(M.RESET_DEVICE)
    request = client.ring.submit(Type.FLUSH)
    assert client.add_ring().read(0, 512) == b"k" * 512
    assert not client.ring.done(request)


def test_a_new_call_descriptor_gets_the_interrupt_that_the_old_may_have_had(socket_path, connect):
    client = connect(socket_path)
    client.ring.want_interrupts(True)
    client.ring.read(0, 512)
    with os.fdopen(os.eventfd(0), "rb") as call:
        client.tell(M.SET_VRING_CALL, u64(0), [call.fileno()])
        assert select.select([call], [], [], 30)[0]


def test_unshared_ram_gets_one_message_with_the_vm_and_the_fix(daemon, socket_path, connect):
    client = connect(socket_path, start=False)
    client.negotiate()
    client.rings.append(Ring(client.memory, 128))
    client.start_ring(0)
    client.tell(M.SET_OWNER)
    (line,) = [line for line in daemon.log.splitlines() if "cannot run" in line]
    assert "VM vm" in line
    assert "share=on" in line


def test_a_second_client_is_refused_until_the_first_has_left(daemon, socket_path, connect):
    first = connect(socket_path)
    with pytest.raises(ConnectionError):
        connect(socket_path)
    assert first.ring.write(0, b"1" * 512) == Status.OK
    first.close()
    assert connect(socket_path).ring.read(0, 512) == b"1" * 512
    wait_until(lambda: "refused a second client" in daemon.log, "the message")
