"""Many rings, and several reactors."""

import itertools
import random
import time

from harness.process import BUILD, CPUS, Process, wait_until
from harness.ringload import Load, command, ringload
from harness.targets import MIB, make_file
from harness.vring import Status, Type


def test_256_volumes_on_one_reactor(daemon):
    daemon.add_pool(daemon.add_memory_bdev("null", 8192, "null"))
    for number in range(256):
        daemon.call(
            "construct_pvfs_bdev", name=f"v{number}", vm=f"vm{number}", pool="pool", size_mib=4
        )
    paths = [volume["socket"] for volume in daemon.call("bdev_pvfs_list")]
    results = ringload(1, *(Load(path, depth=2) for path in paths))
    assert all(result["iops"] > 0 for result in results)
    counted = [volume["requests"]["read"] for volume in daemon.call("bdev_pvfs_list")]
    assert counted == [result["requests"] for result in results]


def test_rings_that_have_rested_are_served_beside_a_busy_one(daemon, socket_path, folder, connect):
    client, rng = connect(socket_path, queues=40), random.Random(6)
    busy = daemon.export("busy", daemon.add_memory_bdev("null", 1, "null"))
    with Process(command(60, Load(busy, depth=32)), folder / "load.log"):
        wait_until(lambda: daemon.volume("busy")["requests"]["read"], "the load")
        for _ in range(50):
            for ring in rng.sample(client.rings, 5):
                assert ring.run(Type.FLUSH) == Status.OK
            time.sleep(0.002)


def test_a_volumes_queues_are_spread(start_daemon, connect):
    daemon = start_daemon(cores=CPUS[-2:])
    for name, queues in (("one", 1), ("four", 4), ("three", 3)):
        connect(daemon.export(name, daemon.add_memory_bdev(f"{name}-base", 1)), queues=queues)
    spread = [volume["queues_per_reactor"] for volume in daemon.call("bdev_pvfs_list")]
    assert spread == [[0, 1], [2, 2], [2, 1]]


def test_two_reactors_under_the_thread_sanitizer(start_daemon, folder, connect):
    daemon = start_daemon(program=BUILD / "tsan/pvfsd", cores=CPUS[-2:], flags=["--idle-sleep=2ms"])
    daemon.add_pool(daemon.add_file_bdev("file", make_file(folder / "file", 128)), cluster_kib=256)
    clients = [connect(daemon.add_volume(vm, 8, vm=vm, thin=True), queues=2) for vm in "abc"]
    rng, floor = random.Random(7), clients[0].memory.top

    for number in range(40):
        out = []
        # The sanitizer cannot see a client wait before it reuses RAM, so each ring has its own.
        for client, index in itertools.product(clients, (1, 0)):
            ring, client.memory.top = client.rings[index], floor + index * 16 * MIB
            for _ in range(4):
                size = rng.choice([4096, MIB])
                kind, buffer = rng.choice(
                    [
                        (Type.READ, client.memory.writable(size, 4096)),
                        (Type.WRITE, client.memory.readable(bytes(size), 4096)),
                    ]
                )
                out += [(ring, ring.submit(kind, rng.randrange(14) * 1024, buffer))]
        policy = {
            "priority": rng.choice(["high", "normal", "normal", "low"]),
            "weight": rng.randint(1, 500),
        }
        daemon.call("pvfs_vm_set", vm=rng.choice("abc"), max_iops=rng.choice([0, 2000]), **policy)
        daemon.call("bdev_pvfs_list")
        if number % 10 == 5:
            daemon.call("pvfs_snapshot_create", volume="a", name=f"s{number}")
            clients[1].start_ring(0, clients[1].stop_ring(0))
        assert all(ring.wait(request) == Status.OK for ring, request in out)
        assert (
            clients[2].ring.clear(Type.DISCARD, 0, MIB)
            == clients[0].ring.run(Type.FLUSH)
            == Status.OK
        )
