"""The scheduler in the daemon. tests/sim has its shares and latencies."""

import json
import random
import signal
import time
from itertools import pairwise

import pytest

from harness.process import wait_until
from harness.ringload import Load, ringload
from harness.targets import MIB, make_file
from harness.vring import Status, Type


def reads(daemon, bdev):
    return daemon.call("bdev_get_iostat", name=bdev)["bdevs"][0]["num_read_ops"]


def submit_reads(client, count):
    return [client.ring.submit(Type.READ, 0, client.memory.writable(512)) for _ in range(count)]


def test_policy_changes_while_running_and_persists(daemon, start_daemon, socket_path, connect):
    daemon.rpc_py("pvfs_vm_set", "vm", "--max-iops", 1, "--latency-target-us", 300)
    client = connect(socket_path)
    requests = submit_reads(client, 40)
    wait_until(lambda: daemon.volume("disk")["requests"]["read"] == 40, "the ring to be read")
    assert not client.ring.done(requests[-1])

    daemon.ctl("vm", "set", "vm", "--max-iops", 0, "--max-mbps", 500, "--priority", "low")
    assert client.ring.wait(requests[-1], 10) == Status.OK

    daemon.stop(signal.SIGKILL)
    (vm,) = json.loads(start_daemon().ctl("vm", "list", "--json"))
    policy = [vm[key] for key in ("priority", "max_iops", "max_mbps", "latency_target_us")]
    assert policy == ["low", 0, 500, 300]


@pytest.mark.parametrize(("cap", "iops"), [({"max_iops": 400}, 400), ({"max_mbps": 2}, 2e6 / 4096)])
def test_a_cap_is_over_all_of_a_vms_drives(daemon, cap, iops):
    paths = [daemon.export(f"on-{name}", daemon.add_memory_bdev(name, 4), **cap) for name in "ab"]
    start = time.monotonic()
    results = ringload(1, *(Load(path, depth=4) for path in paths))
    assert sum(result["requests"] for result in results) <= iops * (time.monotonic() - start + 0.05)
    assert all(result["iops"] > 0 for result in results)


def test_a_ring_that_stops_drains_at_once_and_pays_afterwards(daemon, socket_path, connect):
    daemon.call("pvfs_vm_set", vm="vm", max_iops=1)
    client = connect(socket_path, size=512)
    requests = submit_reads(client, 100)
    wait_until(lambda: daemon.volume("disk")["requests"]["read"] == 100, "the ring to be read")
    assert client.stop_ring(0) == 100
    assert all(client.ring.wait(request) == Status.OK for request in requests)

    client.start_ring(0)
    (later,) = submit_reads(client, 1)
    time.sleep(0.2)
    assert client.stop_ring(0) == 100
    client.start_ring(0)
    daemon.call("pvfs_vm_set", vm="vm", max_iops=0)
    assert client.ring.wait(later, 10) == Status.OK


def test_which_volumes_are_scheduled_together(daemon, start_daemon, folder):
    for part in daemon.call(
        "bdev_split_create", base_bdev=daemon.add_memory_bdev("m", 2), split_count=2
    ):
        daemon.export(f"on-{part}", part)
    daemon.add_pool(daemon.add_file_bdev("p", make_file(folder / "p", 32)), device="ssd")
    daemon.add_volume("pooled", 1)
    daemon.export("declared", daemon.add_file_bdev("d", make_file(folder / "d", 1)), device="ssd")
    daemon.export("apart", daemon.add_file_bdev("a", make_file(folder / "a", 1)))
    assert daemon.stop() == 0
    volumes = start_daemon().call("bdev_pvfs_list")
    assert [volume["scheduled_on"] for volume in volumes] == ["m", "m", "ssd", "ssd", "a"]


def test_a_lower_vm_is_bounded_only_while_a_higher_is_active(daemon, connect):
    slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 8), 20_000)
    bulk = connect(daemon.export("bulk", slow, vm="bulk", device="d"))
    high = connect(daemon.export("db", daemon.add_memory_bdev("m", 1), priority="high", device="d"))

    def commands_for_a_large_read():
        before = reads(daemon, "slow")
        bulk.ring.read(0, MIB)
        return reads(daemon, "slow") - before

    assert commands_for_a_large_read() == 1
    high.ring.read(0, 512)
    assert commands_for_a_large_read() == 8
    assert daemon.volume("bulk")["bound"] > 0
    wait_until(lambda: commands_for_a_large_read() == 1, "the bound to lift")


def test_a_stuck_request_starves_nobody(daemon, connect):
    stuck = daemon.add_delay_bdev("stuck", daemon.add_memory_bdev("a", 1), 3_000_000)
    first = connect(daemon.export("first", stuck, vm="first", device="d"))
    second = connect(
        daemon.export("second", daemon.add_memory_bdev("b", 1), vm="second", device="d")
    )
    high = connect(daemon.export("db", daemon.add_memory_bdev("c", 1), priority="high", device="d"))
    high.ring.read(0, 512)
    request = first.ring.submit(Type.READ, 0, first.memory.writable(128 << 10))
    for _ in range(3):
        high.ring.read(0, 512)
        second.ring.read(0, 512)
    assert not first.ring.done(request)


def test_requests_that_are_cut_match_a_model(daemon, folder, connect):
    daemon.call(
        "bdev_error_create", base_name=daemon.add_file_bdev("file", make_file(folder / "f", 96))
    )
    daemon.add_pool("EE_file", cluster_kib=256)
    # A target that cannot be met brings the pieces to their smallest.
    high = connect(daemon.add_volume("db", 1, vm="db", priority="high", latency_target_us=1))
    client = connect(daemon.add_volume("bulk", 24, thin=True))
    rng, model, memory = random.Random(5), bytearray(24 * MIB), client.memory
    floor = memory.top

    for _ in range(60):
        memory.top = floor
        high.ring.read(0, 512)
        size = rng.randrange(512, rng.choice([MIB, MIB, 20 * MIB]), 512)
        offset = rng.randrange(0, len(model) - size, 512)
        if size > MIB:
            model[offset : offset + size] = bytes(size)
            assert (
                client.ring.clear(rng.choice([Type.DISCARD, Type.WRITE_ZEROES]), offset, size)
                == Status.OK
            )
            continue
        model[offset : offset + size] = data = rng.randbytes(size)
        cuts = sorted({0, size, *(rng.randrange(0, size, rng.choice([1, 512])) for _ in range(9))})
        buffers = [memory.readable(data[a:b], 512) for a, b in pairwise(cuts)]
        assert client.ring.run(Type.WRITE, offset // 512, *buffers) == Status.OK
    high.ring.read(0, 512)
    assert client.ring.read(0, len(model)) == model

    assert client.ring.write(0, bytes(MIB)) == Status.OK
    # Or the pool's own commit may get the error.
    assert client.ring.run(Type.FLUSH) == Status.OK
    high.ring.read(0, 512)
    daemon.call("bdev_error_inject_error", name="EE_file", io_type="write", error_type="failure")
    assert client.ring.write(0, bytes(MIB)) == Status.IOERR
