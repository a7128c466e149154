"""Pools, their volumes and their snapshots."""

import os
import random
import socket
import struct

import pytest

from harness.frontend import Message
from harness.process import CPUS, run, wait_until
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

CLUSTER = 256 * 1024


def pool(daemon):
    return daemon.call("pvfs_pool_list")[0]


def clone(daemon, snapshot, name):
    daemon.call("bdev_pvfs_clone", snapshot=snapshot, name=name, vm="vm")
    return daemon.volume(name)["socket"]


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
    assert pool(daemon)["available_bytes"] == 56 * MIB


def test_refusals_name_their_cause(daemon, pool_file):
    daemon.add_volume("thick", 40)
    daemon.export("whole", daemon.add_memory_bdev("small", 3))
    volume = {"name": "new", "vm": "vm", "pool": "pool"}
    for method, params, cause in [
        ("pvfs_pool_create", {"name": "pool", "base_bdev": "x"}, "already exists"),
        ("pvfs_pool_create", {"name": "p", "base_bdev": "base"}, "in use"),
        (
            "pvfs_pool_create",
            {"name": "p", "base_bdev": daemon.add_memory_bdev("m", 5)},
            "too small",
        ),
        ("pvfs_pool_create", {"name": "p", "base_bdev": "m", "cluster_kib": 100}, "power of two"),
        ("construct_pvfs_bdev", volume | {"size_mib": 30}, "MiB available"),
        ("construct_pvfs_bdev", volume | {"size_mib": 1 << 20, "thin": True}, "no room to record"),
        ("construct_pvfs_bdev", volume | {"size_mib": 1 << 30, "thin": True}, "at most"),
        ("construct_pvfs_bdev", volume | {"size_mib": 1, "name": "base"}, "already exists"),
        ("bdev_pvfs_resize", {"name": "thick", "size_mib": 39}, "never shrink"),
        ("bdev_pvfs_resize", {"name": "thick", "size_mib": 70}, "MiB available"),
        ("bdev_pvfs_resize", {"name": "whole", "size_mib": 9}, "needs one in a pool"),
        ("pvfs_snapshot_create", {"name": "s", "volume": "absent"}, "no volume"),
        ("pvfs_snapshot_delete", {"name": "s"}, "no snapshot"),
        ("pvfs_vm_set", {"vm": "absent", "weight": 3}, "no volume belongs"),
    ]:
        with pytest.raises(RpcError, match=cause):
            daemon.call(method, **params)
    assert [found["name"] for found in daemon.call("bdev_pvfs_list")] == ["thick", "whole"]
    assert pool(daemon)["used_bytes"] + pool(daemon)["reserved_bytes"] == 40 * MIB


def test_the_table_fills_and_empties(daemon, pool_file):
    daemon.add_volume("disk", 1, thin=True)
    for number in range(63):
        daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{number}")
    with pytest.raises(RpcError, match="limit of 64"):
        daemon.add_volume("more", 1)
    daemon.call("pvfs_snapshot_delete", name="s30")
    assert daemon.add_volume("more", 1).exists()


@pytest.mark.parametrize("thin", [False, True])
def test_new_and_discarded_space_reads_as_zeros(daemon, folder, connect, thin):
    """The base has no discard, so an earlier tenant's data is still on it."""
    base = daemon.add_file_bdev("file", make_file(folder / "file", 12))
    daemon.add_pool(daemon.add_delay_bdev("base", base, 0), cluster_kib=256)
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
    thick = connect(daemon.add_volume("thick", 26)).ring
    daemon.wait_until_allocated("thick")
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


def test_snapshots_and_clones(daemon, pool_file, connect):
    first, second = os.urandom(2 * MIB), os.urandom(4096)
    origin = connect(daemon.add_volume("origin", 2, block_size=4096))
    origin.ring.write(0, first)
    daemon.call("pvfs_snapshot_create", volume="origin", name="s")
    origin.ring.write(4096, second)

    copy = connect(clone(daemon, "s", "copy"))
    assert copy.config(20, "<I") == 4096
    assert daemon.volume("copy")["serial"] != daemon.volume("origin")["serial"]
    assert copy.ring.clear(Type.DISCARD, MIB, CLUSTER) == Status.OK
    assert origin.ring.read(0, 2 * MIB) == first[:4096] + second + first[8192:]
    with pytest.raises(RpcError, match="depend on snapshot"):
        daemon.call("pvfs_snapshot_delete", name="s")

    origin.close()
    daemon.call("bdev_pvfs_delete", name="origin")
    daemon.call("pvfs_snapshot_delete", name="s")
    assert copy.ring.read(0, 2 * MIB) == first[:MIB] + bytes(CLUSTER) + first[MIB + CLUSTER :]
    assert pool(daemon)["used_bytes"] == 2 * MIB


def test_seeded_traffic_on_two_reactors_beside_snapshots(start_daemon, connect):
    daemon = start_daemon(cores=CPUS[-2:])
    daemon.add_pool(
        daemon.add_delay_bdev("base", daemon.add_memory_bdev("m", 32), 200), cluster_kib=64
    )
    client = connect(daemon.add_volume("disk", 2, thin=True), queues=2)
    rng, model, step = random.Random(7), bytearray(2 * MIB), 48 * 1024

    for round_number in range(25):
        requests = []
        for offset in rng.sample(range(0, 2 * MIB - step, step), 20):
            ring = rng.choice(client.rings)
            model[offset : offset + step] = data = rng.randbytes(step)
            requests.append(
                (ring, ring.submit(Type.WRITE, offset // 512, client.memory.readable(data)))
            )
        daemon.call(
            "pvfs_snapshot_delete" if round_number % 2 else "pvfs_snapshot_create",
            **({} if round_number % 2 else {"volume": "disk"}),
            name="s",
        )
        assert {ring.wait(request) for ring, request in requests} == {Status.OK}
        start = rng.randrange(0, MIB, 512)
        assert client.ring.clear(Type.DISCARD, start, 200 * 1024) == Status.OK
        model[start : start + 200 * 1024] = bytes(200 * 1024)
        client.memory.top = 16 * MIB
        assert client.rings[1].read(0, 2 * MIB) == model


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
    assert connect(clone(other, "s", "copy")).ring.read(MIB, 4096) == b"m" * 4096


def test_damage_is_survived_or_named_and_never_written_over(daemon, pool_file):
    daemon.add_volume("disk", 1, thin=True)
    daemon.call("pvfs_pool_remove", name="pool")
    whole = pool_file.read_bytes()

    def import_with(*flips):
        damaged = bytearray(whole)
        for offset in flips:
            damaged[offset] ^= 1
        with pool_file.open("r+b") as file:
            file.write(damaged)
        try:
            daemon.call("pvfs_pool_import", base_bdev="base")
        finally:
            assert pool_file.read_bytes() == damaged

    with pytest.raises(RpcError, match="damaged headers"):
        import_with(20, MIB // 2 + 20)
    with pytest.raises(RpcError, match="damaged metadata"):
        import_with(whole.index(b"disk\0"))
    import_with(20)
    assert daemon.volume("disk")["online"]


def test_a_failing_drive_fails_only_its_own_pool(daemon, pool_file, connect):
    daemon.call("bdev_error_create", base_name=daemon.add_memory_bdev("memory", 32))
    daemon.add_pool("EE_memory", "failing", cluster_kib=256)
    ring = connect(daemon.add_volume("victim", 4, "failing", thin=True)).ring
    assert ring.write(0, b"v" * 512) == Status.OK

    daemon.call("bdev_error_inject_error", name="EE_memory", io_type="flush", error_type="failure")
    assert ring.write(MIB, bytes(512)) == Status.IOERR
    assert ring.read(0, 512) == b"v" * 512
    with pytest.raises(RpcError, match="cannot write its metadata"):
        daemon.add_volume("more", 1, "failing")
    assert connect(daemon.add_volume("other", 1)).ring.write(0, bytes(512)) == Status.OK

    daemon.call("bdev_malloc_delete", name="memory")
    wait_until(lambda: not daemon.volume("victim")["online"], "the volume to go offline")
    assert daemon.volume("other")["connected"]


@pytest.mark.parametrize("drive", [512, 4096])
def test_each_pairing_of_sector_sizes_works_or_is_refused(daemon, folder, connect, drive):
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "file", 64), block=drive))
    for sector in (512, 4096):
        if sector < drive:
            with pytest.raises(RpcError, match="below the 4096-byte blocks"):
                daemon.add_volume("small", 8, block_size=sector)
            continue
        ring = connect(daemon.add_volume(f"v{sector}", 8, block_size=sector, thin=True)).ring
        data = os.urandom(2 * sector)
        assert ring.write(4 * MIB - sector, data) == Status.OK
        assert ring.read(4 * MIB - sector, len(data)) == data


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


def test_a_pools_file_keeps_its_space(daemon, pool_file):
    daemon.add_volume("disk", 32)
    daemon.wait_until_allocated("disk")
    daemon.call("bdev_pvfs_delete", name="disk")
    assert pool_file.stat().st_blocks * 512 >= 32 * MIB


def test_an_unreadable_snapshot_fails_only_the_write_that_copies_it(daemon, connect):
    daemon.call("bdev_error_create", base_name=daemon.add_memory_bdev("memory", 32))
    daemon.add_pool("EE_memory")
    ring = connect(daemon.add_volume("disk", 4, thin=True)).ring
    assert ring.write(0, b"s" * 1024) == Status.OK
    daemon.call("pvfs_snapshot_create", volume="disk", name="s")

    daemon.call("bdev_error_inject_error", name="EE_memory", io_type="read", error_type="failure")
    assert [ring.write(0, bytes(512)) for _ in range(2)] == [Status.IOERR, Status.OK]
    assert ring.read(0, 1024) == bytes(512) + b"s" * 512


def test_a_guests_discards_take_turns_with_other_volumes(daemon, connect):
    base = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 64), 5000)
    daemon.add_pool(base, cluster_kib=256)
    hog = connect(daemon.add_volume("hog", 16, thin=True), size=512)
    other = connect(daemon.add_volume("other", 1, thin=True)).ring
    for offset in range(0, 16 * MIB, MIB):
        assert hog.ring.write(offset, bytes(MIB)) == Status.OK

    extents = [struct.pack("<QII", i * CLUSTER // 512, CLUSTER // 512, 0) for i in range(64)]
    discards = [hog.ring.submit(Type.DISCARD, 0, hog.memory.readable(e)) for e in extents]
    assert other.write(0, bytes(512)) == Status.OK
    assert not hog.ring.done(discards[-1])
    assert all(hog.ring.wait(discard) == Status.OK for discard in discards)
