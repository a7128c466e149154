"""A malformed request fails alone, or stops only its own queue."""

import random
import select
import struct

import pytest

from harness.process import wait_until
from harness.targets import MIB
from harness.vring import INDIRECT, UNTOUCHED, WRITE, Buffer, Status, Type, descriptor

SECTORS = 16 * MIB // 512
CONTENT = b"pvfs" * 1024
NOWHERE = 1 << 50


def data(memory, size=512):
    return memory.readable(b"!" * size)


def extent(memory, sector, count, flags=0):
    return memory.readable(struct.pack("<QII", sector, count, flags))


def request(kind, sector=0, *makers):
    return lambda m: [m.header(kind, sector), *(make(m) for make in makers)]


def at(*buffer):
    return lambda m: Buffer(*buffer)


# Each gives a chain without its status byte.
FAILS_ALONE = {
    "range: at the end": request(Type.WRITE, SECTORS, data),
    "range: across the end": request(Type.WRITE, SECTORS - 1, lambda m: data(m, 1024)),
    "range: wraps as bytes": request(Type.WRITE, 1 << 55, data),
    "range: last sector of all": request(Type.WRITE, 2**64 - 1, data),
    "range: discard": request(Type.DISCARD, 0, lambda m: extent(m, 0, SECTORS + 1)),
    "range: zeroes wrap": request(Type.WRITE_ZEROES, 0, lambda m: extent(m, 1 << 55, 8)),
    "range: most sectors": request(Type.WRITE_ZEROES, 0, lambda m: extent(m, 0, 2**32 - 1)),
    "length: part of a sector": request(Type.WRITE, 0, lambda m: data(m, 511)),
    "length: no data": request(Type.WRITE),
    "length: short header": lambda m: [m.readable(bytes(15))],
    "length: no header": lambda m: [],
    "length: 4 GiB": request(Type.WRITE, 0, at(0, 2**32 - 1)),
    "length: sum wraps 32 bits": request(Type.WRITE, 0, *[at(0, 32 * MIB)] * 128, data),
    "length: too many buffers": request(Type.WRITE, 0, *[data] * 300),
    "length: short extent": request(Type.DISCARD, 0, lambda m: m.readable(bytes(15))),
    "length: two extents": request(Type.DISCARD, 0, *[lambda m: extent(m, 0, 8)] * 2),
    "length: flush with data": request(Type.FLUSH, 0, data),
    "direction: read into readable": request(Type.READ, 0, data),
    "direction: write from writable": request(Type.WRITE, 0, lambda m: m.writable(512)),
    "direction: readable last": request(Type.WRITE, 0, lambda m: m.writable(512), data),
    "direction: writable header": lambda m: [m.header(Type.WRITE)._replace(flags=WRITE), data(m)],
    "direction: id into readable": request(Type.GET_ID, 0, lambda m: data(m, 20)),
    "address: data": request(Type.WRITE, 0, at(NOWHERE, 512)),
    "address: read data": request(Type.READ, 0, at(NOWHERE, 512, WRITE)),
    "address: across RAM's end": request(Type.WRITE, 0, lambda m: Buffer(m.size - 256, 512)),
    "address: wraps": request(Type.WRITE, 0, at(2**64 - 256, 512)),
    "address: header": lambda m: [Buffer(NOWHERE, 16), data(m)],
}

UNSUPPORTED = {
    "type": request(99),
    "discard's unmap flag": request(Type.DISCARD, 0, lambda m: extent(m, 0, 8, 1)),
    "unknown flag": request(Type.WRITE_ZEROES, 0, lambda m: extent(m, 0, 8, 2)),
}


def chain(ring, *buffers):
    for index, buffer in enumerate(buffers):
        ring.set_descriptor(index, buffer, index + 1 if index + 1 < len(buffers) else None)
    ring.offer(0)


def good(memory):
    return [memory.header(Type.WRITE), data(memory), memory.writable(1)]


def linked_to(ring, following, buffer):
    ring.set_descriptor(0, buffer, following)
    ring.offer(0)


def table_linked_to(ring, following):
    entry = descriptor(ring.memory.header(Type.WRITE), following)
    chain(ring, ring.memory.readable(entry)._replace(flags=INDIRECT))


STOPS_ITS_QUEUE = {
    "loop": lambda r, m: linked_to(r, 0, m.header(Type.WRITE)),
    "loop: empty buffers": lambda r, m: linked_to(r, 0, Buffer(0, 0)),
    "loop: in a table": lambda r, m: table_linked_to(r, 0),
    "index: head": lambda r, m: r.offer(r.size),
    "index: next": lambda r, m: linked_to(r, r.size, m.header(Type.WRITE)),
    "index: next in a table": lambda r, m: table_linked_to(r, 1),
    "index: runs ahead": lambda r, m: m.store16(r.avail + 2, r.size + 1),
    "index: runs back": lambda r, m: m.store16(r.avail + 2, -1),
    "table: nested": lambda r, m: chain(r, r.table([r.table(good(m))])),
    "table: with a next": lambda r, m: chain(r, r.table(good(m)), m.writable(1)),
    "table: empty": lambda r, m: chain(r, r.table(good(m))._replace(size=0)),
    "table: ragged": lambda r, m: chain(r, r.table(good(m))._replace(size=49)),
    "table: address": lambda r, m: chain(r, Buffer(NOWHERE, 48, INDIRECT)),
    "table: across RAM's end": lambda r, m: chain(r, Buffer(m.size - 16, 48, INDIRECT)),
    "table: too long": lambda r, m: chain(r, r.table([Buffer(0, 0)] * 2000 + good(m))),
    "status: missing": lambda r, m: chain(r, *good(m)[:2]),
    "status: empty": lambda r, m: chain(r, *good(m)[:2], Buffer(4096, 0, WRITE)),
    "status: address": lambda r, m: chain(r, *good(m)[:2], Buffer(NOWHERE, 1, WRITE)),
}


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


@pytest.fixture
def client(socket_path, connect):
    client = connect(socket_path, queues=2)
    assert client.rings[1].write(0, CONTENT) == Status.OK
    return client


@pytest.mark.parametrize("case", [*FAILS_ALONE, *UNSUPPORTED])
def test_fails_alone(daemon, client, case):
    ring, memory = client.ring, client.memory
    status = memory.writable(1)
    buffers = [*(FAILS_ALONE | UNSUPPORTED)[case](memory), status]
    before = ring.submit(Type.FLUSH)
    bad = ring.post([ring.table(buffers)], status)
    after = ring.submit(Type.FLUSH)

    assert ring.wait(bad) == (Status.UNSUPP if case in UNSUPPORTED else Status.IOERR)
    assert ring.wait(before) == ring.wait(after) == Status.OK
    assert ring.read(0, len(CONTENT)) == CONTENT
    assert ring.read(16 * MIB - 512, 512) == bytes(512)
    volume = daemon.volume("disk")
    assert (volume["errors"], volume["queue_faults"]) == (1, 0)


@pytest.mark.parametrize("case", STOPS_ITS_QUEUE)
def test_stops_only_its_queue(daemon, client, case):
    ring, other = client.rings
    STOPS_ITS_QUEUE[case](ring, client.memory)
    assert select.select([ring.error], [], [], 30)[0]
    assert "volume disk of VM vm: queue 0 is stopped" in daemon.log

    assert other.read(0, len(CONTENT)) == CONTENT
    assert ring.used_index == 0
    assert daemon.volume("disk")["queue_faults"] == 1

    # As after the guest's reset.
    assert client.stop_ring(0) == 0
    ring.next_avail = 0
    client.memory.store16(ring.avail + 2, 0)
    client.start_ring(0)
    assert ring.read(0, len(CONTENT)) == CONTENT


def test_requests_under_way_survive_their_queues_fault(daemon, connect):
    base = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 1), 200_000)
    client = connect(daemon.export("disk", base))
    ring = client.ring
    earlier = ring.submit(Type.WRITE, 0, data(client.memory))
    ring.offer(ring.size)
    later = ring.submit(Type.FLUSH)
    assert ring.wait(earlier) == Status.OK
    assert client.stop_ring(0) == 1
    assert client.memory.read(later.status)[0] == UNTOUCHED


def test_a_guest_that_rewrites_requests_as_they_are_read(daemon, client, connect):
    """Seeded noise over live descriptors. The sanitizers and the neighbour are the judges."""
    neighbour = connect(daemon.export("other", daemon.add_memory_bdev("other-memory", 1))).ring
    neighbour.write(0, CONTENT)
    rng, ring, memory = random.Random(4), client.ring, client.memory
    buffers = [memory.header(Type.WRITE, 64), data(memory, 4096), memory.writable(1)]
    header = memory.read(buffers[0])

    def make_noise():
        memory.write(buffers[0].addr, header)
        for index, buffer in enumerate(buffers):
            ring.set_descriptor(index, buffer, index + 1 if index < 2 else None)
        for _ in range(40):
            ring.offer(0)
            place = rng.choice([ring.desc + rng.randrange(48), buffers[0].addr + rng.randrange(16)])
            old = memory.bytes[place]
            memory.bytes[place] = rng.choice([0, 1, 2, 4, 0xFF, rng.randrange(256)])
            memory.bytes[place] = old if rng.random() < 0.9 else memory.bytes[place]
        ring.next_avail = client.stop_ring(0)
        memory.store16(ring.avail + 2, ring.next_avail)
        client.start_ring(0, ring.next_avail)

    for _ in range(150):
        make_noise()
    # On a busy machine pvfsd may run only after each round, when its damage has added up.
    wait_until(
        lambda: make_noise() or daemon.volume("disk")["requests"]["write"] > 1, "some to pass"
    )
    assert neighbour.read(0, len(CONTENT)) == CONTENT
    assert daemon.log.count("is stopped") <= 40, "a guest floods the log"
