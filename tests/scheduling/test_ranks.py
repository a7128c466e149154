"""A VM's own requests, ordered by the I/O classes of its processes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.fio import fio_in_turn
from harness.guest import Guest
from harness.process import BUILD, CPUS, wait_until
from harness.qemu import vhost_disk
from harness.ringload import Load, ringload
from harness.targets import MIB, make_file
from harness.vring import IoClass, Status, Type

BULK = 128 << 10


def slow_disk(daemon, microseconds=50_000, **params):
    slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 8), microseconds)
    return daemon.export("disk", slow, **params)


def reached_the_drive(daemon):
    return daemon.volume("disk")["requests"]["read"]


def read(ring, io_class, size=512):
    return ring.submit(Type.READ, 0, ring.memory.writable(size), io_class=io_class)


@pytest.mark.parametrize(
    ("first", "second", "overtakes"),
    [
        (IoClass.IDLE, IoClass.NONE, True),
        (IoClass.IDLE, IoClass.BEST_EFFORT, True),
        (IoClass.BEST_EFFORT, IoClass.REAL_TIME, True),
        (IoClass.NONE, IoClass.BEST_EFFORT, False),
        (IoClass.NONE, IoClass.IDLE, False),
        (7, 4, False),
    ],
)
def test_which_class_overtakes_which(daemon, connect, first, second, overtakes):
    ring = connect(slow_disk(daemon), size=256).ring
    for io_class in (first, second, first, second):
        assert ring.wait(read(ring, io_class)) == Status.OK
    earlier = [read(ring, first, BULK) for _ in range(24)]
    assert ring.wait(read(ring, second)) == Status.OK
    assert (sum(map(ring.done, earlier)) < 12) == overtakes
    assert {ring.wait(request) for request in earlier} == {Status.OK}


def test_idle_requests_alone_are_not_held(daemon, connect):
    ring = connect(slow_disk(daemon, 2_000_000), size=256).ring
    requests = [read(ring, IoClass.IDLE, BULK) for _ in range(24)]
    wait_until(lambda: reached_the_drive(daemon) == 24, "all of them")
    assert not any(map(ring.done, requests))


def test_no_class_gets_past_a_cap(daemon):
    path = daemon.export("disk", daemon.add_memory_bdev("a", 8), max_iops=2000)
    other = daemon.export("other", daemon.add_memory_bdev("b", 8))
    results = ringload(1, Load(path, "read", 8), Load(other, "read+idle", 8))
    assert 0 < sum(result["iops"] for result in results) < 2200


def test_no_class_gets_past_a_higher_vm(daemon, connect):
    ring = connect(slow_disk(daemon, device="d"), size=256).ring
    base = daemon.add_memory_bdev("m", 1)
    high = connect(daemon.export("db", base, vm="db", priority="high", device="d")).ring
    high.read(0, 512)
    requests = [read(ring, IoClass.REAL_TIME, BULK) for _ in range(24)]
    assert ring.wait(requests[1]) == Status.OK
    assert sum(map(ring.done, requests)) < 12


def test_a_ring_that_stops_takes_its_waiting_requests_past_the_cap(daemon, connect):
    client = connect(slow_disk(daemon, 1000), size=256)
    for io_class in (IoClass.IDLE, IoClass.NONE):
        client.ring.wait(read(client.ring, io_class))
    daemon.call("pvfs_vm_set", vm="vm", max_iops=1)
    requests = [read(client.ring, IoClass.IDLE, BULK) for _ in range(60)]
    wait_until(lambda: reached_the_drive(daemon) > 3, "the ring to be read")
    assert client.stop_ring(0) == 62
    assert {client.ring.wait(request) for request in requests} == {Status.OK}


def test_a_ring_that_stops_does_not_wait_for_another_reactors_requests(start_daemon, connect):
    daemon = start_daemon(cores=CPUS[-2:])
    client = connect(slow_disk(daemon, 1000), queues=2, size=256)
    stopping, other = client.rings
    other.wait(read(other, IoClass.IDLE))
    daemon.call("pvfs_vm_set", vm="vm", max_iops=1)
    for io_class in [IoClass.NONE] * 30 + [IoClass.IDLE]:
        read(other, io_class, BULK)
    wait_until(lambda: reached_the_drive(daemon) >= 31, "the other ring to be read")
    requests = [read(stopping, IoClass.IDLE, BULK) for _ in range(60)]
    time.sleep(0.05)
    assert client.stop_ring(0) == 60
    assert {stopping.wait(request) for request in requests} == {Status.OK}


def test_classes_on_two_reactors_under_the_thread_sanitizer(start_daemon, folder, connect):
    daemon = start_daemon(
        program=BUILD / "tsan/pvfsd", cores=CPUS[-2:], flags=["--idle-sleep=auto"]
    )
    file = make_file(folder / "file", 8)
    client = connect(daemon.export("disk", daemon.add_file_bdev("file", file)), queues=2, size=256)
    rng, floor, expected = random.Random(4), client.memory.top, bytearray(8 * MIB)
    for _ in range(30):
        out, places = [], iter(rng.sample(range(0, 8 * MIB, BULK), 32))
        for index in (1, 0):
            ring, client.memory.top = client.rings[index], floor + index * 16 * MIB
            for _ in range(16):
                at, data = next(places), rng.randbytes(rng.choice([4096, BULK]))
                expected[at : at + len(data)] = data
                buffer, io_class = client.memory.readable(data, 4096), rng.choice(list(IoClass))
                out += [(ring, ring.submit(Type.WRITE, at // 512, buffer, io_class=io_class))]
        assert all(ring.wait(request) == Status.OK for ring, request in out)
    assert file.read_bytes() == expected


def test_a_guests_process_gives_its_class_to_the_drive(daemon, folder, connect):
    """Beside a higher class, its reads take turns, and so wait many of the drive's delays."""
    path = slow_disk(daemon, device="drive")
    # Not in the guest, which a busy host may hold up until that class counts as inactive.
    slow = daemon.add_delay_bdev("also-slow", daemon.add_memory_bdev("more", 8), 50_000)
    higher = connect(daemon.export("other", slow, device="drive")).ring

    with Guest(folder, vhost_disk(path)) as guest, ThreadPoolExecutor(1) as threads:
        guest.use_driver("pvfs")
        (disk,) = guest.disks().values()
        common = f"--filename=/dev/{disk} --direct=1 --rw=randread --bs=128k --ioengine=libaio"
        # pvfsd notices the other class only once it has seen a second one.
        jobs = {"first": "--number_ios=4", "bulk": "--number_ios=48 --iodepth=32"}
        fio = threads.submit(fio_in_turn, guest, f"{common} --prioclass={IoClass.IDLE}", jobs)
        while not fio.done():
            assert higher.wait(read(higher, IoClass.NONE)) == Status.OK
        assert fio.result()["bulk"].median_us > 5 * 50_000
        assert guest.kernel_trouble() == []
