"""Seeded power cuts under overlapping traffic, snapshots and bit rot, checked sector by sector."""

import random

import pytest

from harness import release1
from harness.model import ModelError, Pool
from harness.process import wait_until
from harness.targets import RpcError
from harness.vring import Status, Type


def cuts_so_far(daemon):
    return daemon.call("bdev_powercut_arm")


def traffic_until_cut(pool, cuts):
    while True:
        pool.submit()
        refusal = None
        try:
            if pool.rng.random() < 0.5:
                pool.manage()
        except RpcError as error:
            refusal = error
        all_succeeded = pool.collect()
        if cuts_so_far(pool.daemon) > cuts:
            return
        assert all_succeeded
        assert not refusal


def cut_power(daemon, seed, wanted, block_size=512, **faults):
    """Returns how many of the cuts came during a recovery."""
    assert daemon.call("bdev_powercut_insert", mib=48, block_size=block_size)
    daemon.call("bdev_powercut_create", name="drive")
    daemon.add_pool("drive", force=True)
    pool = Pool(daemon, seed)
    rng, cuts, in_recovery = pool.rng, 0, 0
    try:
        pool.connect_and_check(after_cut=True)
        while cuts < wanted:
            # Any opening takes this many requests.
            again = rng.choice([0, 0, rng.randint(1, 14)])
            fuses = {"fuse": rng.randint(1, rng.choice([60, 400])), "next_fuse": again}
            options = {"ignore_flush": False} | faults
            daemon.call("bdev_powercut_arm", seed=rng.randrange(65536), **fuses, **options)
            traffic_until_cut(pool, cuts)
            for volume in pool.busy():
                wait_until(volume.hung_up, "the volume to go offline")
            pool.disconnect()
            cuts += 1 + bool(again)
            in_recovery += bool(again)
            wait_until(lambda n=cuts: cuts_so_far(daemon) == n and pool.is_online(), "the pool")
            pool.connect_and_check(after_cut=True)
        pool.check_and_empty()
    finally:
        pool.disconnect()
    return in_recovery


@pytest.mark.parametrize("rots", [False, True])
@pytest.mark.parametrize("block_size", [512, 4096])
def test_power_cuts(daemon, scale, block_size, rots):
    assert cut_power(daemon, block_size + rots, scale(20, 250), block_size, rots=rots) > 0
    assert not rots or "with a bad copy" in daemon.log


def test_a_place_is_not_reused_before_its_discard_is_durable(daemon, connect):
    """In a full pool, one VM's write needs the places that another has just discarded."""
    assert daemon.call("bdev_powercut_insert", mib=8, block_size=512)
    daemon.call("bdev_powercut_create", name="drive")
    daemon.add_pool("drive", force=True)
    room = daemon.call("pvfs_pool_list")[0]["available_bytes"]
    first, second = (connect(daemon.add_volume(name, 8, thin=True)) for name in "ab")

    for seed in range(3):
        assert second.ring.clear(Type.DISCARD, 0, room) == Status.OK
        assert (first.ring.write(0, b"a" * room), first.ring.run(Type.FLUSH)) == (Status.OK,) * 2
        assert first.ring.clear(Type.DISCARD, 0, room) == Status.OK
        assert second.ring.write(0, b"b" * room) == Status.OK
        daemon.call("bdev_powercut_arm", seed=seed, fuse=1, next_fuse=0, ignore_flush=False)
        second.ring.submit(Type.FLUSH)
        for client in (first, second):
            assert client.socket.recv(1) == b""
        first, second = (connect(daemon.wait_until_online(name)) for name in "ab")
        assert first.ring.read(0, room).count(b"b") == 0


def test_the_trial_fails_without_flushes(daemon):
    with pytest.raises(ModelError, match=r"damaged|wrong|inconsistent"):
        cut_power(daemon, 0, 20, ignore_flush=True)


@pytest.mark.parametrize("name", ["sectors-512", "full"])
def test_power_cuts_during_a_conversion(daemon, folder, scale, name):
    """After each of its requests in turn, until one conversion is not cut."""
    expected, rng = release1.unpack(name, folder), random.Random(1)

    def import_pool():
        wait_until(lambda: daemon.call("bdev_powercut_create", name="drive"), "the drive")
        daemon.call("pvfs_pool_import", base_bdev="drive")

    def arm(fuse):
        seed = rng.randrange(65536)
        return daemon.call(
            "bdev_powercut_arm", seed=seed, fuse=fuse, next_fuse=0, ignore_flush=False
        )

    def is_cut(fuse):
        image = str(folder / "pool.img")
        assert daemon.call("bdev_powercut_insert", mib=24, block_size=512, image=image)
        cuts = arm(fuse)
        try:
            import_pool()
        except RpcError:
            assert cuts_so_far(daemon) > cuts
            import_pool()
        was_cut = arm(0) > cuts
        wait_until(lambda: all(v["online"] for v in daemon.call("bdev_pvfs_list")), "the pool")
        release1.verify(daemon, expected)
        daemon.call("pvfs_pool_remove", name="pool")
        return was_cut

    for _ in range(scale(1, 6)):
        # The requests before these only read.
        assert sum(1 for _ in iter(map(is_cut, range(8, 99)).__next__, False)) >= 8
