"""Well-formed virtio-blk requests, on each kind of base."""

import mmap
import os
import random
import select
import struct

import pytest

from harness.frontend import Feature, Message, region, u64
from harness.process import CPUS, wait_until
from harness.targets import MIB, make_file
from harness.vring import NO_NOTIFY, WRITE, Buffer, Status, Type

BASES = ["malloc", "malloc-4k", "aio", "aio-4k", "uring", "uring-4k", "delay-uring", "split-aio"]
POOL_VOLUMES = ["thin-uring", "thick-aio-4k"]


def make_base(daemon, folder, kind):
    parts = kind.split("-")
    block = 4096 if "4k" in parts else 512
    if "malloc" in parts:
        return daemon.add_memory_bdev("base", 16, block=block)
    module = "aio" if "aio" in parts else "uring"
    base = daemon.add_file_bdev("base", make_file(folder / "file", 32), module, block)
    if "delay" in parts:
        return daemon.add_delay_bdev("slow", base, 100)
    if "split" in parts:
        return daemon.call("bdev_split_create", base_bdev=base, split_count=2)[1]
    return base


@pytest.fixture(params=BASES + POOL_VOLUMES)
def client(request, daemon, folder, connect):
    base = make_base(daemon, folder, request.param)
    if request.param in BASES:
        return connect(daemon.export("disk", base))
    daemon.add_pool(base, cluster_kib=64)
    return connect(daemon.add_volume("disk", 8, thin="thin" in request.param))


def cut(buffer, sizes):
    pieces, addr = [], buffer.addr
    for size in sizes:
        pieces.append(Buffer(addr, size, buffer.flags))
        addr += size
    return pieces


def random_sizes(rng, total, count):
    edges = [0, *sorted(rng.sample(range(1, total), count - 1)), total]
    return [edges[i + 1] - edges[i] for i in range(count)]


def test_one_mib_in_any_shape(client):
    rng, ring, memory = random.Random(1), client.ring, client.memory
    shapes = [
        ([MIB], 0),
        ([4096] * 256, 0),
        ([MIB], 512),
        ([MIB], 1),
        ([512, MIB - 512], 0),
        (random_sizes(rng, MIB, 200), 0),
    ]
    for sizes, shift in shapes:
        data = rng.randbytes(MIB)
        source = memory.readable(bytes(shift) + data, 4096)
        target = memory.writable(shift + MIB, 4096)
        source, target = (Buffer(b.addr + shift, MIB, b.flags) for b in (source, target))
        assert ring.run(Type.WRITE, 8, *cut(source, sizes)) == Status.OK
        assert ring.read(4096, MIB) == data
        request = ring.submit(Type.READ, 8, *cut(target, sizes))
        assert ring.wait(request) == Status.OK
        assert request.written == MIB + 1
        assert memory.read(target) == data


def test_seeded_traffic_matches_a_model(client):
    rng, ring = random.Random(2), client.ring
    block = client.config(20, "<I")
    model = bytearray(2 * MIB)
    for _ in range(150):
        size = rng.randint(1, 40) * block
        offset = rng.randrange((len(model) - size) // block + 1) * block
        action = rng.choice(["write", "write", "read", "zero", "flush"])
        if action == "write":
            model[offset : offset + size] = data = rng.randbytes(size)
            pieces = random_sizes(rng, size, rng.choice([1, 1, 5]))
            buffers = cut(client.memory.readable(data, 4096), pieces)
            assert ring.run(Type.WRITE, offset // 512, *buffers) == Status.OK
        elif action == "zero":
            model[offset : offset + size] = bytes(size)
            assert ring.clear(Type.WRITE_ZEROES, offset, size, rng.randint(0, 1)) == Status.OK
        elif action == "flush":
            assert ring.run(Type.FLUSH) == Status.OK
        else:
            assert ring.read(offset, size) == model[offset : offset + size]
    assert ring.read(0, len(model)) == model


def test_null_base(daemon, connect):
    client = connect(daemon.export("disk", daemon.add_memory_bdev("null", 16, "null")))
    assert client.ring.write(0, bytes(MIB)) == Status.OK
    assert len(client.ring.read(0, MIB)) == MIB
    assert client.ring.run(Type.FLUSH) == Status.OK
    assert Feature.DISCARD not in client.offered
    assert client.ring.clear(Type.DISCARD, 0, 4096) == Status.UNSUPP


@pytest.mark.parametrize("kind", ["aio", "uring"])
def test_discard_frees_a_files_space(daemon, folder, connect, kind):
    ring = connect(daemon.export("disk", make_base(daemon, folder, kind))).ring
    ring.write(0, b"x" * 4 * MIB)
    ring.run(Type.FLUSH)
    assert ring.clear(Type.DISCARD, MIB, 2 * MIB) == Status.OK
    assert ring.read(0, 4 * MIB) == b"x" * MIB + bytes(2 * MIB) + b"x" * MIB
    assert (folder / "file").stat().st_blocks * 512 < 3 * MIB


def test_zeroing_a_slice_of_a_file_stays_in_the_slice(daemon, folder, connect):
    base = make_base(daemon, folder, "split-aio")
    with (folder / "file").open("r+b") as file:
        file.write(b"x" * 32 * MIB)
    assert connect(daemon.export("disk", base)).ring.clear(Type.WRITE_ZEROES, 0, MIB) == Status.OK
    assert (folder / "file").read_bytes() == b"x" * 16 * MIB + bytes(MIB) + b"x" * 15 * MIB


def test_zeroing_where_the_file_system_has_no_call_for_it(daemon, connect):
    with os.fdopen(os.memfd_create("disk"), "r+b", buffering=0) as file:
        file.write(b"x" * 4 * MIB)
        base = daemon.add_file_bdev("base", f"/proc/{os.getpid()}/fd/{file.fileno()}")
        ring = connect(daemon.export("disk", base)).ring
        assert ring.clear(Type.WRITE_ZEROES, MIB, 2 * MIB) == Status.OK
        assert ring.read(0, 4 * MIB) == b"x" * MIB + bytes(2 * MIB) + b"x" * MIB


@pytest.mark.parametrize("in_pool", [True, False])
def test_the_largest_request_of_ovmf(daemon, folder, connect, in_pool):
    """1 GiB in one buffer, whatever the disk has said of its limits."""
    size, file = 1024 * MIB, make_file(folder / "file", 1100)
    base = daemon.add_file_bdev("base", file)
    if in_pool:
        daemon.add_pool(base, cluster_kib=16384)
    path = daemon.add_volume("disk", 1025, thin=True) if in_pool else daemon.export("disk", base)
    client = connect(path, memory=size + 4 * MIB)
    ring, memory, marks = client.ring, client.memory, os.urandom(1024 * 512)
    places = [2 * MIB + number * (MIB + 512) for number in range(1023)]

    def marked():
        return b"".join(memory.bytes[place : place + 512] for place in places)

    for number, place in enumerate(places):
        memory.write(place, marks[number * 512 :][:512])
    written = marked()
    assert ring.wait(ring.submit(Type.WRITE, 0, Buffer(2 * MIB, size)), 120) == Status.OK
    assert ring.read(1022 * (MIB + 512), 512) == written[-512:]
    memory.bytes.madvise(mmap.MADV_REMOVE, 2 * MIB, size)
    read = ring.submit(Type.READ, 0, Buffer(2 * MIB, size, WRITE))
    assert (ring.wait(read, 120), read.written) == (Status.OK, size + 1)
    assert marked() == written
    assert ring.run(Type.READ, 0, Buffer(2 * MIB, size + 512, WRITE)) == Status.IOERR


def test_a_copied_read_of_a_null_base_shows_no_other_volumes_data(daemon, socket_path, connect):
    writer = connect(socket_path)
    reader = connect(daemon.export("void", daemon.add_memory_bdev("null", 16, "null")))
    # More than SPDK has large buffers for, so that each of them has held the secret.
    secret = writer.memory.readable(b"s" * (16 * MIB + 1))
    for _ in range(9):
        assert writer.ring.run(Type.WRITE, 0, Buffer(secret.addr + 1, 16 * MIB)) == Status.OK
    odd = Buffer(reader.memory.allocate(MIB + 1) + 1, MIB, WRITE)
    assert reader.ring.run(Type.READ, 0, odd) == Status.OK
    assert reader.memory.read(odd) == bytes(MIB)


def test_header_data_and_status_may_share_buffers(socket_path, connect):
    client = connect(socket_path)
    ring, memory, data = client.ring, client.memory, os.urandom(512)
    whole = memory.readable(struct.pack("<IIQ", Type.WRITE, 0, 3) + data)
    status = memory.writable(1)
    assert ring.wait(ring.post([*cut(whole, [5, 20, 503]), status], status)) == Status.OK

    both = memory.writable(513)
    assert ring.wait(ring.post([memory.header(Type.READ, 3), both], both)) == Status.OK
    assert memory.read(both)[:512] == data


def test_direct_descriptors_may_lead_to_an_indirect_table(socket_path, connect):
    client = connect(socket_path)
    ring, memory = client.ring, client.memory
    status = memory.writable(1)
    chain = [memory.header(Type.WRITE), ring.table([memory.readable(b"a" * 512), status])]
    assert ring.wait(ring.post(chain, status)) == Status.OK
    assert ring.read(0, 512) == b"a" * 512


def test_id_and_config(daemon, socket_path, connect):
    client = connect(socket_path)
    volume = daemon.volume("disk")
    serial = client.memory.writable(20)
    assert client.ring.run(Type.GET_ID, 0, serial) == Status.OK
    assert client.memory.read(serial).decode() == volume["serial"]
    assert volume["serial"] == "pvfs-" + volume["uuid"].replace("-", "")[:15]
    assert client.config(0, "<Q") == 16 * MIB // 512
    assert client.config(20, "<I") == 512
    assert client.config(34, "<H") == client.ask_number(Message.GET_QUEUE_NUM) == 256


def test_read_only(daemon, folder, connect):
    (folder / "file").write_bytes(b"x" * MIB)
    base = daemon.add_file_bdev("base", folder / "file")
    for name in ("one", "two"):
        client = connect(daemon.export(name, base, read_only=True))
        assert Feature.RO in client.offered
        assert client.ring.write(0, bytes(512)) == Status.IOERR
        data = client.memory.readable(bytes(512))
        assert client.ring.run(Type.WRITE_BETWEEN_FLUSHES, 0, data) == Status.IOERR
        assert client.ring.clear(Type.DISCARD, 0, 4096) == Status.IOERR
        assert client.ring.clear(Type.WRITE_ZEROES, 0, 4096) == Status.IOERR
        assert client.ring.run(Type.FLUSH) == Status.OK
        assert client.ring.read(0, MIB) == b"x" * MIB


def test_4096_byte_sectors_on_a_512_byte_base(daemon, connect):
    client = connect(daemon.export("disk", daemon.add_memory_bdev("base", 1), block_size=4096))
    assert client.config(20, "<I") == 4096
    assert client.ring.write(4096, b"x" * 4096) == Status.OK
    assert client.ring.write(512, b"y" * 4096) == Status.IOERR
    assert client.ring.write(4096, b"y" * 512) == Status.IOERR
    assert client.ring.read(0, 8192) == bytes(4096) + b"x" * 4096


def test_full_queues_on_two_reactors(start_daemon, connect):
    daemon = start_daemon(cores=CPUS[-2:])
    base = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 16), 20_000)
    client = connect(daemon.export("disk", base), queues=8, size=1024)
    blocks = [os.urandom(512) for _ in range(8 * 340)]
    rings = [client.rings[sector % 8] for sector in range(len(blocks))]
    requests = [
        ring.submit(Type.WRITE, sector, client.memory.readable(block))
        for sector, (ring, block) in enumerate(zip(rings, blocks, strict=True))
    ]
    assert {ring.wait(request) for ring, request in zip(rings, requests, strict=True)} == {0}
    assert client.ring.read(0, 512 * len(blocks)) == b"".join(blocks)
    assert daemon.volume("disk")["requests"]["write"] == len(blocks)


def test_indices_wrap(socket_path, connect):
    client = connect(socket_path, queues=0)
    ring = client.add_ring(4, first_index=65530)
    for number in range(12):
        assert ring.write(512 * number, bytes([number]) * 512) == Status.OK
    assert ring.read(0, 512 * 12) == b"".join(bytes([number]) * 512 for number in range(12))
    assert client.stop_ring(0) == 7


def test_memory_slots(socket_path, connect):
    """A buffer spans 64 regions, which come and go while the ring runs."""
    client = connect(socket_path, start=False)
    client.negotiate()
    assert client.ask_number(Message.GET_MAX_MEM_SLOTS) == 512
    client.add_region(region(0, 8 * MIB))
    ring = client.add_ring()
    slots = [region(8 * MIB + 4096 * number, 4096) for number in range(64)]
    for slot in random.Random(3).sample(slots, len(slots)):
        client.add_region(slot)

    data = os.urandom(64 * 4096)
    client.memory.write(8 * MIB, data)
    spanning = Buffer(8 * MIB, len(data))
    assert ring.run(Type.WRITE, 0, spanning) == Status.OK
    assert ring.read(0, len(data)) == data

    client.tell(Message.REM_MEM_REG, u64(0) + slots[10])
    assert ring.run(Type.WRITE, 0, spanning) == Status.IOERR
    client.add_region(slots[10])
    assert ring.run(Type.WRITE, 0, spanning) == Status.OK


def test_a_region_of_odd_size_and_offset(socket_path, connect):
    client = connect(socket_path, start=False)
    client.negotiate()
    client.set_table(region(0, MIB), region(1 << 40, 1000, offset=MIB + 123))
    ring = client.add_ring()
    ring.write(0, b"z" * 512)
    assert ring.run(Type.READ, 0, Buffer((1 << 40) + 488, 512, WRITE)) == Status.OK
    assert client.memory.read(Buffer(MIB + 123 + 488, 513)) == b"z" * 512 + b"\0"
    assert ring.run(Type.READ, 0, Buffer((1 << 40) + 489, 512, WRITE)) == Status.IOERR


def test_kicks_and_interrupts_are_counted(start_daemon, connect):
    daemon = start_daemon(flags=["--idle-sleep=off"])
    client = connect(daemon.export("disk", daemon.add_memory_bdev("memory", 16)))
    ring = client.ring
    assert client.memory.load16(ring.used) == NO_NOTIFY
    for _ in range(10):
        ring.read(0, 512)
    assert (daemon.volume("disk")["kicks"], daemon.volume("disk")["interrupts"]) == (0, 0)

    ring.want_interrupts(True)
    for _ in range(300):
        os.eventfd_write(ring.kick, 1)
        ring.read(0, 512)
        assert select.select([ring.call], [], [], 30)[0]
        assert os.eventfd_read(ring.call) == 1
    wait_until(lambda: daemon.volume("disk")["kicks"] == 300, "the count of kicks")
    assert daemon.volume("disk")["interrupts"] == 300
