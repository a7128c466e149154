"""Pools, their volumes and their snapshots."""

import os
import random
import signal
import socket
import struct

import pytest

from harness.frontend import Message
from harness.process import run, wait_until
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

CLUSTER = 64 * 1024


def pool(daemon):
    return daemon.call("pvfs_pool_list")[0]


@pytest.mark.parametrize("mark", ["ext4", "last sector"])
def test_a_device_that_holds_data_is_refused_unless_forced(daemon, folder, mark):
    path = make_file(folder / "file", 64)
    if mark == "ext4":
        run("mke2fs", "-q", "-t", "ext4", path)
    else:
        path.write_bytes(bytes(64 * MIB - 1) + b"x")
    before = path.read_bytes()
    daemon.add_file_bdev("base", path)
    with pytest.raises(RpcError, match="holds data"):
        daemon.add_pool("base")
    with pytest.raises(RpcError, match="holds no pool"):
        daemon.call("pvfs_pool_import", base_bdev="base")
    assert path.read_bytes() == before
    daemon.add_pool("base", force=True)
    assert pool(daemon)["available_bytes"] == 61.5 * MIB


def test_refusals_name_their_cause(daemon, pool_file, connect):
    assert connect(daemon.add_volume("thick", 40)).ring.write(0, bytes(30 * MIB)) == Status.OK
    daemon.export("whole", daemon.add_memory_bdev("small", 3))
    volume = {"name": "new", "vm": "vm", "pool": "pool"}
    for method, params, cause in [
        ("pvfs_pool_create", {"name": "pool", "base_bdev": "x"}, "already exists"),
        ("pvfs_pool_create", {"name": "p", "base_bdev": "base"}, "in use"),
        (
            "pvfs_pool_create",
            {"name": "p", "base_bdev": daemon.add_memory_bdev("m", 3)},
            "too small",
        ),
        ("pvfs_pool_create", {"name": "p", "base_bdev": "m", "cluster_kib": 100}, "power of two"),
        ("construct_pvfs_bdev", volume | {"size_mib": 30}, "MiB available"),
        ("construct_pvfs_bdev", volume | {"size_mib": 1 << 31, "thin": True}, r"to 2\^30"),
        ("construct_pvfs_bdev", volume | {"size_mib": 1, "name": "base"}, "already exists"),
        ("bdev_pvfs_resize", {"name": "thick", "size_mib": 39}, "never shrink"),
        ("bdev_pvfs_resize", {"name": "thick", "size_mib": 70}, "MiB available"),
        ("bdev_pvfs_resize", {"name": "whole", "size_mib": 9}, "needs one in a pool"),
        ("pvfs_snapshot_create", {"name": "s", "volume": "absent"}, "no volume"),
        ("pvfs_snapshot_create", {"name": "s", "volume": "thick"}, "MiB available"),
        ("pvfs_snapshot_delete", {"name": "s"}, "no snapshot"),
        ("pvfs_pool_grow", {"name": "absent"}, "no pool"),
        ("pvfs_pool_check", {"name": "absent"}, "no pool"),
        ("pvfs_job_cancel", {"id": 1 << 40}, "no job"),
        ("pvfs_vm_set", {"vm": "absent", "weight": 3}, "no volume belongs"),
    ]:
        with pytest.raises(RpcError, match=cause):
            daemon.call(method, **params)
    assert [found["name"] for found in daemon.call("bdev_pvfs_list")] == ["thick", "whole"]
    assert pool(daemon)["used_bytes"] + pool(daemon)["reserved_bytes"] == 40 * MIB


@pytest.mark.parametrize("thin", [False, True])
def test_new_and_discarded_space_reads_as_zeros(daemon, folder, connect, thin):
    """The base has no discard, so an earlier tenant's data is still on it."""
    base = daemon.add_file_bdev("file", make_file(folder / "file", 12))
    daemon.add_pool(daemon.add_delay_bdev("base", base, 0))
    size = pool(daemon)["available_bytes"] // MIB
    tenant = connect(daemon.add_volume("tenant", size))
    assert tenant.ring.write(0, b"secret!!" * (size * MIB // 8)) == Status.OK
    tenant.close()
    daemon.call("bdev_pvfs_delete", name="tenant")

    ring = connect(daemon.add_volume("disk", size, thin=thin)).ring
    expected = bytearray(size * MIB)
    for offset in range(512, size * MIB, CLUSTER):
        assert ring.write(offset, b"x" * 1024) == Status.OK
        expected[offset : offset + 1024] = b"x" * 1024
    assert ring.clear(Type.DISCARD, 1024, 3 * CLUSTER) == Status.OK
    expected[1024 : 1024 + 3 * CLUSTER] = bytes(3 * CLUSTER)
    assert ring.read(0, size * MIB) == expected
    assert daemon.volume("disk")["allocated_bytes"] == size * MIB - (2 * CLUSTER if thin else 0)


def test_a_full_pool_fails_only_new_thin_clusters(daemon, pool_file, connect):
    thick = connect(daemon.add_volume("thick", 26), memory=128 * MIB).ring
    assert thick.write(0, b"s" * 26 * MIB) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="thick", name="s")
    thin = connect(daemon.add_volume("thin", 100, thin=True)).ring
    room = pool(daemon)["available_bytes"]
    data = os.urandom(room)

    assert thin.write(0, data) == Status.OK
    assert "is nearly full" in daemon.log
    assert thin.write(room, bytes(512)) == Status.IOERR
    assert "is full" in daemon.log
    assert thin.read(0, room + 512) == data + bytes(512)
    assert thin.write(0, b"x" * 512) == Status.OK
    assert thick.write(0, b"t" * 26 * MIB) == Status.OK

    assert thin.clear(Type.DISCARD, 0, CLUSTER) == Status.OK
    assert thin.write(room, bytes(512)) == Status.OK
    assert pool(daemon)["available_bytes"] == 0

    # It gives its places up and needs others at once, with none to spare.
    assert thick.clear(Type.DISCARD, 0, 26 * MIB) == Status.OK
    assert thin.write(room + CLUSTER, bytes(512)) == Status.IOERR
    assert thick.write(0, b"u" * 26 * MIB) == Status.OK
    daemon.call("pvfs_snapshot_delete", name="s")
    assert pool(daemon)["available_bytes"] == 26 * MIB


def test_growth_is_announced(daemon, pool_file, connect):
    client = connect(daemon.add_volume("disk", 1))
    client.ring.write(0, b"g" * MIB)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(30)
        client.tell(Message.SET_BACKEND_REQ_FD, b"", [theirs.fileno()])
        daemon.call("bdev_pvfs_resize", name="disk", size_mib=3)
        assert struct.unpack("<III", ours.recv(12)) == (2, 1, 0)
    assert client.config(0, "<Q") == 3 * MIB // 512
    assert client.ring.read(0, 3 * MIB) == b"g" * MIB + bytes(2 * MIB)
    assert client.ring.write(3 * MIB - 512, bytes(512)) == Status.OK


def test_a_pool_moves_to_another_daemon_by_its_drive_alone(
    daemon, start_daemon, folder, pool_file, connect
):
    client = connect(daemon.add_volume("disk", 3, thin=True, block_size=4096))
    client.ring.write(MIB, b"m" * 4096)
    daemon.call("pvfs_snapshot_create", volume="disk", name="s")
    before = daemon.volume("disk")

    other = start_daemon(folder / "other")
    other.add_file_bdev("moved", pool_file)
    for method, params in (
        ("pvfs_pool_import", {}),
        ("pvfs_pool_create", {"name": "p", "force": True}),
    ):
        with pytest.raises(RpcError, match="is locked"):
            other.call(method, base_bdev="moved", **params)
    with pytest.raises(RpcError, match="is attached"):
        daemon.call("pvfs_pool_remove", name="pool")

    client.close()
    daemon.call("pvfs_pool_remove", name="pool")
    daemon.call("bdev_uring_delete", name="base")
    assert daemon.call("bdev_pvfs_list") == []
    with pytest.raises(RpcError, match="holds a pool"):
        other.add_pool("moved")
    assert other.call("pvfs_pool_import", base_bdev="moved") == "pool"

    after = other.volume("disk")
    for key in ("vm", "serial", "uuid", "size_bytes", "thin", "block_size"):
        assert after[key] == before[key]
    assert connect(other.add_clone("s", "copy")).ring.read(MIB, 4096) == b"m" * 4096


def test_a_second_host_is_refused(daemon, start_daemon, folder, pool_file, connect):
    """A copy of the file stands for the same device on another host, where no lock reaches."""
    ring = connect(daemon.add_volume("disk", 1)).ring
    assert (ring.write(0, b"h" * 512), ring.run(Type.FLUSH)) == (Status.OK, Status.OK)
    shared = folder / "shared"
    shared.write_bytes(before := pool_file.read_bytes())
    other = start_daemon(folder / "other")
    other.add_file_bdev("base", shared)
    with pytest.raises(RpcError, match=f"open on another host, '{socket.gethostname()}'"):
        other.call("pvfs_pool_import", base_bdev="base")
    assert shared.read_bytes() == before

    daemon.stop(signal.SIGKILL)
    other.call("pvfs_pool_import", base_bdev="base", force=True)
    assert connect(other.volume("disk")["socket"]).ring.read(0, 512) == b"h" * 512
    pool_file.write_bytes(shared.read_bytes())
    returned = start_daemon()
    wait_until(lambda: "open on another host" in pool(returned)["reason"], "the refusal")

    # It does not take the pool back while the other host is only restarting.
    assert other.stop() == 0
    pool_file.write_bytes(shared.read_bytes())
    wait_until(lambda: "belongs to another host" in pool(returned)["reason"], "the refusal")
    returned.call("pvfs_pool_remove", name="pool")
    assert returned.call("pvfs_pool_import", base_bdev="base") == "pool"


def test_a_host_that_lost_its_state_file_keeps_its_writes(daemon, start_daemon, pool_file, connect):
    assert connect(daemon.add_volume("disk", 1)).ring.write(0, b"k" * 4096) == Status.OK
    daemon.stop(signal.SIGKILL)
    (daemon.state_dir / "state.json").unlink()
    daemon = start_daemon()
    daemon.ctl("pool", "import", pool_file)
    assert connect(daemon.volume("disk")["socket"]).ring.read(0, 4096) == b"k" * 4096


def test_a_guest_is_told_that_the_journal_was_lost(daemon, start_daemon, pool_file, connect):
    client = connect(daemon.add_volume("disk", 1), log=True)
    assert (client.ring.write(0, b"f" * 512), client.ring.run(Type.FLUSH)) == (Status.OK,) * 2
    for is_lost in (False, True):
        daemon.stop(signal.SIGKILL)
        (journal,) = daemon.run_dir.glob("*.journal")
        if is_lost:
            journal.unlink()
        daemon = start_daemon()
        client.reconnect(daemon.wait_until_online("disk"))
        assert client.ring.run(Type.FLUSH) == (Status.IOERR if is_lost else Status.OK)
        assert client.ring.read(0, 512) == b"f" * 512
    assert daemon.stop() == 0
    assert not journal.exists()


def test_a_pool_grows_under_a_client(daemon, start_daemon, pool_file, connect):
    ring = connect(daemon.add_volume("disk", 100, thin=True), memory=256 * MIB).ring
    data = os.urandom(100 * MIB)
    assert ring.write(0, data[: 50 * MIB]) == Status.OK
    daemon.call("pvfs_pool_grow", name="pool")
    assert pool(daemon)["size_bytes"] == 61.5 * MIB

    os.truncate(pool_file, 128 * MIB)
    daemon.call("pvfs_pool_grow", name="pool")
    assert pool(daemon)["size_bytes"] == 125 * MIB
    assert pool_file.stat().st_blocks * 512 >= 128 * MIB
    assert ring.write(50 * MIB, data[50 * MIB :]) == Status.OK
    daemon.stop(signal.SIGKILL)

    daemon = start_daemon()
    ring = connect(daemon.wait_until_online("disk"), memory=128 * MIB).ring
    assert ring.read(0, 100 * MIB) == data
    assert pool(daemon)["size_bytes"] == 125 * MIB


@pytest.fixture
def small_file_system(folder):
    path = folder / "small"
    path.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=24M", "small", path)
    yield path
    run("umount", "--lazy", path)


def test_a_sparse_file_is_allocated_or_refused(daemon, small_file_system, connect):
    large, small = (
        make_file(small_file_system / "large", 64),
        make_file(small_file_system / "s", 16),
    )
    with pytest.raises(RpcError, match="is sparse: it lacks 64 MiB, and its file system has 24"):
        daemon.add_pool(daemon.add_file_bdev("large", large), "risky")
    assert not any(large.read_bytes())
    assert daemon.call("pvfs_pool_list") == []
    daemon.add_pool("large", "risky", sparse=True)
    daemon.add_pool(daemon.add_file_bdev("small", small), "safe")

    risky = connect(daemon.add_volume("risky", 32, "risky")).ring
    assert risky.write(0, b"r" * 16 * MIB) == Status.IOERR
    assert "its file system is full" in daemon.log
    assert pool(daemon)["failure"] == "the file system that holds the pool is full"
    assert (
        connect(daemon.add_volume("safe", 13, "safe")).ring.write(0, b"s" * 13 * MIB) == Status.OK
    )

    run("mount", "-o", "remount,size=64M", small_file_system)
    assert (risky.write(0, b"r" * 16 * MIB), risky.run(Type.FLUSH)) == (Status.OK, Status.OK)
    assert "failure" not in pool(daemon)


@pytest.mark.parametrize("drive", [512, 4096])
@pytest.mark.parametrize("sector", [512, 4096])
def test_each_pairing_of_sector_sizes(daemon, folder, connect, drive, sector):
    """All of a block's sectors at once, each by a request of its own: new, and then shared."""
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "file", 64), block=drive))
    client = connect(daemon.add_volume("disk", 8, block_size=sector, thin=True), size=512)
    assert client.config(20, "<I") == sector
    ring, start = client.ring, 4 * MIB - 4096 - sector

    for name in ("new", "written", "shared"):
        if name == "shared":
            daemon.call("pvfs_snapshot_create", volume="disk", name="s")
        data = os.urandom(20 * sector)
        requests = [
            ring.submit(Type.WRITE, (start + at) // 512, ring.memory.readable(data[at:][:sector]))
            for at in range(0, len(data), sector)
        ]
        assert {ring.wait(request) for request in requests} == {Status.OK}
        assert ring.read(start - sector, 22 * sector) == bytes(sector) + data + bytes(sector)


def test_a_volume_that_outgrew_its_deleted_snapshot_loads(daemon, start_daemon, pool_file, connect):
    assert connect(daemon.add_volume("disk", 2, thin=True)).ring.write(0, b"g" * 512) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="disk", name="small")
    daemon.call("bdev_pvfs_resize", name="disk", size_mib=5)
    daemon.call("pvfs_snapshot_delete", name="small")
    assert daemon.stop() == 0

    ring = connect(start_daemon().volume("disk")["socket"]).ring
    assert ring.read(0, 5 * MIB) == b"g" * 512 + bytes(5 * MIB - 512)


def test_a_second_bdev_on_a_pools_file_is_refused(daemon, pool_file):
    daemon.add_file_bdev("twin", pool_file)
    with pytest.raises(RpcError, match="more than one bdev"):
        daemon.add_pool("twin", "other", force=True)
    with pytest.raises(RpcError, match="more than one bdev"):
        daemon.export("window", "twin", read_only=True)


def test_a_pools_file_keeps_its_space(daemon, pool_file, connect):
    client = connect(daemon.add_volume("disk", 32))
    assert client.ring.write(0, b"d" * 16 * MIB) == Status.OK
    assert client.ring.clear(Type.DISCARD, 0, 8 * MIB) == Status.OK
    client.close()
    wait_until(lambda: not daemon.volume("disk")["connected"], "the client to go")
    daemon.call("bdev_pvfs_delete", name="disk")
    daemon.wait_for_jobs()
    assert pool_file.stat().st_blocks * 512 >= 64 * MIB


def test_a_small_full_pool_takes_many_commits_at_once(daemon, connect):
    """Its log has the least room that any has, so that writes keep waiting for checkpoints."""
    daemon.add_pool(daemon.add_delay_bdev("base", daemon.add_memory_bdev("memory", 6), 50))
    ring = connect(daemon.add_volume("thick", 3), size=256).ring
    thin = connect(daemon.add_volume("thin", 4, thin=True)).ring
    assert thin.write(0, bytes(4 * MIB)) == Status.IOERR
    rng, block = random.Random(2), ring.memory.readable(b"t" * 4096, 4096)

    for _ in range(150):
        offsets = rng.sample(range(0, 3 * MIB, 4096), 30)
        requests = [ring.submit(Type.WRITE, offset // 512, block) for offset in offsets]
        requests += [ring.submit(Type.FLUSH) for _ in range(4)]
        assert {ring.wait(request) for request in requests} == {Status.OK}
        assert ring.read(offsets[0], 4096) == b"t" * 4096
        assert ring.clear(Type.DISCARD, rng.randrange(0, 2 * MIB, 4096), MIB) == Status.OK
        thin.write(rng.randrange(0, 4 * MIB, 4096), bytes(4096))
    daemon.call("pvfs_pool_check", name="pool")
