"""The state file, and clients that ride through restarts."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

from harness.frontend import Message, region
from harness.process import BUILD, run, wait_until
from harness.targets import MIB, RpcError, make_file
from harness.vring import Buffer, Status, Type

SAME = [
    "name",
    "vm",
    "priority",
    "weight",
    "serial",
    "socket",
    "size_bytes",
    "block_size",
    "read_only",
    "online",
]


def summary(daemon):
    return [[volume.get(key) for key in SAME] for volume in daemon.call("bdev_pvfs_list")]


def test_all_comes_back_after_kill(daemon, start_daemon, folder, pool_file, connect):
    file = daemon.add_file_bdev("file", make_file(folder / 'a "file" é', 8), "aio")
    _, part = daemon.call(
        "bdev_split_create", base_bdev=daemon.add_delay_bdev("slow", file, 5), split_count=2
    )
    paths = [
        daemon.export("stacked", part, vm='a "vm"', block_size=4096),
        daemon.add_volume("thin", 5, thin=True),
    ]
    daemon.export("gone", daemon.add_memory_bdev("memory", 1))
    daemon.call("bdev_pvfs_delete", name="gone")
    daemon.call("bdev_pvfs_resize", name="thin", size_mib=6)
    for path in paths:
        assert connect(path).ring.write(4096, b"k" * 4096) == Status.OK
    before = summary(daemon)
    daemon.call("pvfs_vm_set", vm="vm", priority="high", weight=7)
    daemon.stop(signal.SIGKILL)
    before[1][2:4] = ["high", 7]

    daemon = start_daemon()
    wait_until(lambda: summary(daemon) == before, "the same volumes")
    for path in paths:
        assert connect(path).ring.read(4096, 4096) == b"k" * 4096


def test_a_missing_drive_leaves_only_its_volumes_offline_until_it_returns(
    daemon, start_daemon, folder, pool_file, connect
):
    connect(daemon.add_volume("pooled", 1)).ring.write(0, b"p" * 512)
    daemon.export("other", daemon.add_file_bdev("file", make_file(folder / "file", 1)))
    assert daemon.stop() == 0
    pool_file.rename(folder / "away")

    daemon = start_daemon()
    assert daemon.volume("other")["online"]
    assert daemon.volume("pooled")["reason"] == "its pool 'pool' is offline"
    assert "No such file" in daemon.call("pvfs_pool_list")[0]["reason"]
    with pytest.raises(RpcError, match="is offline"):
        daemon.call("bdev_pvfs_delete", name="pooled")

    # Saving while it is away must not forget it.
    daemon.call("pvfs_vm_set", vm="vm", weight=5)
    assert daemon.stop() == 0
    daemon = start_daemon()
    (folder / "away").rename(pool_file)
    assert connect(daemon.wait_until_online("pooled")).ring.read(0, 512) == b"p" * 512


def test_a_damaged_or_newer_state_file_is_refused_and_left(daemon, pool_file):
    daemon.add_volume("disk", 1)
    assert daemon.stop() == 0
    path = daemon.state_dir / "state.json"
    good = path.read_bytes()
    assert json.loads(good)["format"] == 1

    for content, cause in [
        (b"", "damaged"),
        (good[:-20], "damaged"),
        (bytes(len(good)), "damaged"),
        (b"[1]", "damaged"),
        (good.replace(b'"disk"', b'"dusk"'), "checksum"),
        (good.replace(b'"format": 1', b'"format": 2'), "format 2"),
    ]:
        path.write_bytes(content)
        command = [
            BUILD / "asan/pvfsd",
            "--run-dir",
            daemon.run_dir,
            "--state-dir",
            daemon.state_dir,
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 1
        assert cause in done.stderr
        assert "Sanitizer" not in done.stderr
        assert path.read_bytes() == content


def test_a_change_that_cannot_be_saved_is_undone(daemon, pool_file, socket_path):
    before = summary(daemon)
    (daemon.state_dir / "state.json.new").mkdir()
    for method, params in [
        (
            "construct_pvfs_bdev",
            {"name": "new", "vm": "vm", "pool": "pool", "size_mib": 1, "weight": 2},
        ),
        ("bdev_pvfs_delete", {"name": "disk"}),
        ("pvfs_vm_set", {"vm": "vm", "weight": 3}),
        ("pvfs_pool_remove", {"name": "pool"}),
    ]:
        with pytest.raises(RpcError, match="cannot save"):
            daemon.call(method, **params)
    assert summary(daemon) == before
    assert daemon.call("pvfs_pool_list")[0]["used_bytes"] == 0


def test_restarts_under_verified_writes(start_daemon, folder, connect, scale):
    """KILL and TERM in turn, at depth 128. 1% of writes are slow, so they end out of order."""
    program = BUILD / "bin/pvfsd"
    daemon = start_daemon(program=program)
    daemon.add_file_bdev("file", make_file(folder / "file", 64))
    delays = {
        "avg_write_latency": 3000,
        "p99_write_latency": 60_000,
        "avg_read_latency": 0,
        "p99_read_latency": 0,
    }
    daemon.call("bdev_delay_create", name="slow", base_bdev_name="file", **delays)
    daemon.add_pool("slow", cluster_kib=256)
    client = connect(daemon.add_volume("disk", 16, thin=True), size=512, log=True)
    ring, memory, rng = client.ring, client.memory, random.Random(8)
    model, pending, floor = bytearray(16 * MIB), {}, memory.top
    caught_in_flight = 0

    def reap():
        for block in [block for block, request in pending.items() if ring.done(request)]:
            assert ring.wait(pending.pop(block)) == Status.OK

    def load(count):
        for _ in range(count):
            wait_until(lambda: len(pending) < 128 or reap(), "room")
            block = rng.randrange(4096)
            if block not in pending:
                model[block * 4096 : (block + 1) * 4096] = data = rng.randbytes(4096)
                pending[block] = ring.submit(Type.WRITE, block * 8, memory.readable(data, 4096))

    for number in range(scale(12, 100)):
        load(rng.randint(200, 500))
        daemon.stop(signal.SIGTERM if number % 2 else signal.SIGKILL)
        caught_in_flight += any(os.pread(client.inflight[1][0], 512, 64))
        daemon = start_daemon(program=program)
        client.reconnect(daemon.wait_until_online("disk"))
        load(50)
        wait_until(lambda: reap() or not pending, "every write")
        assert ring.used_index == ring.next_avail & 0xFFFF
        assert ring.read(0, len(model)) == model
        memory.top = floor
    assert caught_in_flight >= scale(3, 25)


@pytest.mark.parametrize("from_available", [False, True])
def test_only_what_was_in_flight_is_replayed(start_daemon, folder, connect, from_available):
    daemon = start_daemon()
    base = daemon.add_delay_bdev(
        "slow", daemon.add_file_bdev("file", make_file(folder / "file", 1)), 1_000_000
    )
    client = connect(daemon.export("disk", base), log=True)
    ring = client.ring
    write = ring.submit(Type.WRITE, 0, client.memory.readable(b"r" * 512, 4096))
    assert ring.run(Type.FLUSH) == Status.OK
    daemon.stop(signal.SIGKILL)
    assert not ring.done(write)
    later = ring.submit(Type.FLUSH)

    daemon = start_daemon()
    client.reconnect(daemon.wait_until_online("disk"), from_available)
    assert ring.wait(write) == ring.wait(later) == Status.OK
    assert ring.used_index == 3
    assert [daemon.volume("disk")["requests"][op] for op in ("write", "flush")] == [1, 1]


def test_requests_from_an_outage_are_served_whatever_the_base(start_daemon, folder, connect):
    daemon = start_daemon()
    file = make_file(folder / "file", 1)
    client = connect(daemon.export("disk", daemon.add_file_bdev("file", file)), log=True)
    for letter in (b"a", b"b"):
        assert client.ring.run(Type.FLUSH) == Status.OK
        daemon.stop(signal.SIGKILL)
        write = client.ring.submit(Type.WRITE, 0, client.memory.readable(letter * 512, 4096))

        daemon = start_daemon()
        client.reconnect(daemon.wait_until_online("disk"), from_available=True)
        assert client.ring.wait(write, 10) == Status.OK
        assert file.read_bytes()[:512] == letter * 512


def test_a_log_of_another_version_is_refused(daemon, socket_path, connect):
    client = connect(socket_path, log=True)
    client.stop_ring(0)
    os.pwrite(client.inflight[1][0], b"\2", 0)
    client.start_ring(0)
    assert "in-flight log is from a newer pvfs" in daemon.log


@pytest.mark.parametrize("lost", ["all", "data"])
def test_a_client_that_shrinks_its_memory_harms_only_itself(daemon, socket_path, connect, lost):
    neighbour = connect(socket_path).ring
    base = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("m", 1), 300_000)
    client = connect(daemon.export("victim", base), start=False)
    client.negotiate()
    client.set_table(region(0, MIB), region(MIB, MIB))
    ring = client.add_ring()
    request = ring.submit(Type.READ, 0, client.memory.writable(512))
    wait_until(lambda: daemon.volume("victim")["requests"]["read"], "the read to start")

    os.ftruncate(client.memory.fd, 0 if lost == "all" else MIB)
    if lost == "data":
        assert ring.run(Type.WRITE, 0, Buffer(MIB, 512)) == Status.IOERR
        assert ring.wait(request) == Status.IOERR
    wait_until(lambda: "RAM has vanished" in daemon.log, "the message")
    assert neighbour.write(0, bytes(512)) == Status.OK
    client.ask(Message.GET_FEATURES)
    client.close()
    time.sleep(0.4)
    assert connect(daemon.volume("victim")["socket"]).ring.write(0, bytes(512)) == Status.OK


def test_a_slow_drive_delays_no_other_at_the_start(daemon, start_daemon, folder, connect):
    for name in ("slow", "quick"):
        file = daemon.add_file_bdev(f"{name}-file", make_file(folder / name, 32))
        daemon.add_pool(daemon.add_delay_bdev(f"{name}-base", file, 0), name)
        daemon.add_volume(f"on-{name}", 1, name, thin=True)
    # Importing it again records its base as it now is.
    daemon.call("pvfs_pool_remove", name="quick")
    daemon.call("pvfs_pool_remove", name="slow")
    for kind in ("p99_read", "avg_read"):
        delay = {"latency_type": kind, "latency_us": 500_000}
        daemon.call("bdev_delay_update_latency", delay_bdev_name="slow-base", **delay)
    for name in ("slow", "quick"):
        daemon.call("pvfs_pool_import", base_bdev=f"{name}-base")
    assert daemon.stop() == 0

    daemon = start_daemon()
    wait_until((daemon.run_dir / "vhost/on-quick.sock").exists, "the quick pool")
    assert not (daemon.run_dir / "vhost/on-slow.sock").exists()
    daemon.wait_until_online("on-slow")


def test_partitions_and_layers_return_with_their_drive(daemon, start_daemon, folder, connect):
    path = make_file(folder / "file", 8)
    subprocess.run(
        ["sfdisk", "-q", path],
        input=b"label: gpt\n,4M,7C5222BD-8F5D-4087-9C00-BF9843C7B58C\n",
        check=True,
    )
    daemon.call("bdev_examine", name=daemon.add_file_bdev("file", path))
    daemon.call("bdev_wait_for_examine")
    daemon.call("bdev_passthru_create", base_bdev_name="filep1", name="layer")
    _, half = daemon.call("bdev_split_create", base_bdev="layer", split_count=2)
    assert connect(daemon.export("disk", half)).ring.write(0, b"l" * 512) == Status.OK

    daemon.call("bdev_uring_delete", name="file")
    assert connect(daemon.wait_until_online("disk")).ring.read(0, 512) == b"l" * 512
    assert daemon.stop() == 0
    assert connect(start_daemon().wait_until_online("disk")).ring.read(0, 512) == b"l" * 512


def test_a_guest_is_told_that_its_disk_was_unplugged(daemon, start_daemon, folder, connect):
    """It made no request while the disk was away, so nothing else would tell it."""
    file = make_file(folder / "file", 1)
    disk = run("losetup", "--find", "--show", file).strip()
    try:
        path = daemon.export("disk", daemon.add_file_bdev("base", disk))
        client = connect(path, log=True)
        for replugged, status in ((False, Status.OK), (True, Status.IOERR), (False, Status.IOERR)):
            assert client.ring.write(0, bytes(512)) == Status.OK
            daemon.stop(signal.SIGKILL)
            if replugged:
                run("losetup", "--detach", disk)
                wait_until(lambda: not run("losetup", "--associated", file), "the disk to go")
                run("losetup", disk, file)
            daemon = start_daemon()
            client.reconnect(daemon.wait_until_online("disk"))
            assert client.ring.run(Type.FLUSH) == status
        client.close()
        assert connect(path, log=True).ring.run(Type.FLUSH) == Status.OK
    finally:
        run("losetup", "--detach", disk)


@pytest.mark.parametrize("in_order", [True, False])
def test_a_vm_that_was_saved_while_pvfsd_was_down(daemon, start_daemon, folder, connect, in_order):
    file = make_file(folder / "file", 1)
    client = connect(daemon.export("disk", daemon.add_file_bdev("base", file)), log=True)
    assert client.ring.write(0, b"1" * 512) == Status.OK
    if in_order:
        client.stop_ring(0)
    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    client.move_to(daemon.wait_until_online("disk"))
    write = client.ring.submit(Type.WRITE, 0, client.memory.readable(b"2" * 512))
    if in_order:
        assert client.ring.wait(write) == Status.OK
        return

    # A pause changes nothing. A reset brings a new ring.
    client.start_ring(0, client.stop_ring(0))
    time.sleep(0.5)
    assert "was saved or moved while pvfsd was down" in daemon.log
    assert (client.ring.done(write), file.read_bytes()[:1]) == (False, b"1")
    client.stop_ring(0)
    client.rings.pop().close()
    assert client.add_ring().read(0, 512) == b"1" * 512
