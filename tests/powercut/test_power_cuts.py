"""Seeded power cuts under thick, thin and snapshot traffic, checked sector by sector."""

import itertools
import random
import select
import struct

import pytest

from harness.frontend import Frontend
from harness.process import wait_until
from harness.targets import MIB, RpcError
from harness.vring import Status, Type

CLUSTER = 64 * 1024 // 512
ZEROS = 0


def sector_bytes(stamp):
    return struct.pack("<Q", stamp) * 64


class Volume:
    """`now` is each sector's newest completed stamp. `after_cut` is all that it may become."""

    def __init__(self, after_cut):
        self.after_cut = after_cut
        self.promised_size = 0
        self.now = None
        self.client = None
        self.batch = []

    def connect_and_check(self, listing):
        # A growth that was not acknowledged may have happened.
        sectors = listing["size_bytes"] // 512
        assert sectors >= len(self.after_cut)
        self.after_cut += [{ZEROS} for _ in range(sectors - len(self.after_cut))]

        self.client = Frontend(listing["socket"])
        self.client.start()
        data = self.client.ring.read(0, sectors * 512)
        self.now = [stamp for (stamp,) in struct.iter_unpack("<Q504x", data)]
        assert data == b"".join(map(sector_bytes, self.now)), "a sector that nobody wrote"
        lost = [n for n, stamp in enumerate(self.now) if stamp not in self.after_cut[n]]
        assert not lost, f"{listing['name']} has wrong data in sectors {lost[:10]}"

    def submit(self, rng, stamps):
        """A few requests at once that do not overlap. A flush covers the batches before."""
        ring, memory = self.client.ring, self.client.memory
        self.batch = []
        if rng.random() < 0.4:
            self.batch.append((ring.submit(Type.FLUSH), None, None))
        for start in rng.sample(range(0, len(self.now), 4 * CLUSTER), rng.randint(0, 3)):
            kind = rng.choice([Type.WRITE] * 3 + [Type.DISCARD] * 2 + [Type.WRITE_ZEROES])
            first = start + rng.choice([0, CLUSTER, rng.randrange(2 * CLUSTER)])
            count = rng.choice([CLUSTER, 2 * CLUSTER, rng.randint(1, CLUSTER), 8])
            sectors = range(first, first + count)
            if kind == Type.WRITE:
                values = list(itertools.islice(stamps, count))
                data = memory.readable(b"".join(map(sector_bytes, values)), 4096)
            else:
                values = [ZEROS] * count
                data = memory.readable(struct.pack("<QII", first, count, 0))
            for sector, value in zip(sectors, values, strict=True):
                self.after_cut[sector].add(value)
            self.batch.append((ring.submit(kind, first, data), sectors, values))

    def under_way(self):
        return {
            s: v
            for _, sectors, values in self.batch
            if sectors
            for s, v in zip(sectors, values, strict=True)
        }

    def snapshot(self):
        """What a snapshot taken during the batch may hold."""
        newer = self.under_way()
        known = [{stamp, newer.get(sector, stamp)} for sector, stamp in enumerate(self.now)]
        return known + [{ZEROS} for _ in range(self.promised_size // 512 - len(known))]

    def collect(self):
        """Returns whether all succeeded."""
        ring, fine = self.client.ring, True

        for request, sectors, values in self.batch:
            wait_until(lambda r=request: ring.done(r) or self.hung_up(), "a request")
            if not ring.done(request) or ring.wait(request) != Status.OK:
                fine = False
            elif sectors is None:
                self.after_cut = self.snapshot()
            else:
                self.now[sectors.start : sectors.stop] = values
        return fine

    def hung_up(self):
        return select.select([self.client.socket], [], [], 0)[0]


class Trial:
    def __init__(self, daemon, seed, ignore_flush=False):
        self.daemon, self.rng, self.ignore_flush = daemon, random.Random(seed), ignore_flush
        self.stamps, self.names = itertools.count(1), (f"n{n}" for n in itertools.count())
        self.volumes, self.snapshots = {}, {}
        self.doubtful = None  # the name whose making or deleting was not acknowledged
        daemon.call("bdev_powercut_create", name="drive")
        daemon.call("pvfs_pool_create", name="pool", base_bdev="drive", force=True, cluster_kib=64)
        for thin in (False, True, True, True):
            self.create(thin)

    def change(self, table, name, model, method, **params):
        self.doubtful = name
        if model is not None:
            table[name] = model
        self.daemon.call(method, name=name, **params)
        if model is None:
            del table[name]
        self.doubtful = None

    def create(self, thin):
        model = Volume([{ZEROS} for _ in range(MIB // 512)])
        self.change(
            self.volumes,
            next(self.names),
            model,
            "construct_pvfs_bdev",
            vm="vm",
            pool="pool",
            size_mib=1,
            thin=thin,
        )

    def manage(self, busy):
        """One change, while the volumes in `busy` have requests under way."""
        rng = self.rng
        idle = [name for name, volume in self.volumes.items() if not volume.client]
        action = rng.choice(
            ["snapshot", "snapshot", "drop snapshot", "clone", "create", "grow", "delete"]
        )
        name = rng.choice(sorted(busy))

        if action == "snapshot" and len(self.snapshots) < 3:
            self.change(
                self.snapshots,
                next(self.names),
                busy[name].snapshot(),
                "pvfs_snapshot_create",
                volume=name,
            )
        elif action == "drop snapshot" and self.snapshots:
            self.change(
                self.snapshots, rng.choice(sorted(self.snapshots)), None, "pvfs_snapshot_delete"
            )
        elif action == "clone" and self.snapshots and len(self.volumes) < 6:
            snapshot = rng.choice(sorted(self.snapshots))
            model = Volume([set(stamps) for stamps in self.snapshots[snapshot]])
            self.change(
                self.volumes, next(self.names), model, "bdev_pvfs_clone", vm="vm", snapshot=snapshot
            )
        elif action == "create" and len(self.volumes) < 6:
            self.create(thin=rng.random() < 0.6)
        elif action == "grow" and len(busy[name].after_cut) == MIB // 512 and rng.random() < 0.3:
            self.daemon.call("bdev_pvfs_resize", name=name, size_mib=2)
            busy[name].promised_size = 2 * MIB
        elif action == "delete" and idle:
            self.change(self.volumes, rng.choice(idle), None, "bdev_pvfs_delete")

    def traffic(self, cuts):
        """Until the power has been cut."""
        busy = {name: volume for name, volume in self.volumes.items() if volume.client}
        while True:
            for volume in busy.values():
                volume.submit(self.rng, self.stamps)
            refusal = None
            try:
                if self.rng.random() < 0.7:
                    self.manage(busy)
            except RpcError as error:
                refusal = str(error)
            fine = all([volume.collect() for volume in busy.values()])  # noqa: C419
            if self.daemon.call("bdev_powercut_arm") > cuts:
                return
            assert fine
            if refusal:
                assert "depend on snapshot" in refusal or "available" in refusal
                self.settle()

    def settle(self):
        """Compares the names. What was acknowledged holds; the doubtful may go either way."""
        for table, method in (
            (self.volumes, "bdev_pvfs_list"),
            (self.snapshots, "pvfs_snapshot_list"),
        ):
            found = {item["name"] for item in self.daemon.call(method)}
            if self.doubtful in table and self.doubtful not in found:
                del table[self.doubtful]
            assert found == set(table)
        self.doubtful = None

    def arm(self, fuse, next_fuse):
        return self.daemon.call(
            "bdev_powercut_arm",
            seed=self.rng.randrange(65536),
            fuse=fuse,
            next_fuse=next_fuse,
            ignore_flush=self.ignore_flush,
        )

    def online(self):
        (pool,) = self.daemon.call("pvfs_pool_list")
        assert "damaged" not in pool.get("reason", ""), pool
        return (
            pool["online"]
            and "failure" not in pool
            and all(v["online"] for v in self.daemon.call("bdev_pvfs_list"))
        )

    def check(self):
        self.settle()
        for listing in self.daemon.call("bdev_pvfs_list"):
            volume = self.volumes[listing["name"]]
            assert listing["size_bytes"] >= volume.promised_size
            volume.connect_and_check(listing)
            # All that survived is on the medium now.
            volume.after_cut = [{stamp} for stamp in volume.now]

    def disconnect(self, volumes):
        for volume in volumes:
            if volume.client:
                volume.client.close()
                volume.client = None

    def run(self, wanted):
        """Returns the number of cuts, and how many of them were during recovery."""
        cuts = in_recovery = 0
        try:
            self.check()
            while cuts < wanted:
                if len(self.volumes) > 4:
                    self.disconnect([self.volumes[self.rng.choice(sorted(self.volumes))]])
                again = self.rng.choice([0, 0, self.rng.randint(1, 4)])
                self.arm(self.rng.randint(1, 150), again)
                self.traffic(cuts)
                for volume in self.volumes.values():
                    if volume.client:
                        wait_until(volume.hung_up, "the volume to go offline")
                self.disconnect(self.volumes.values())
                cuts += 1 + bool(again)
                in_recovery += bool(again)
                wait_until(
                    lambda n=cuts: self.daemon.call("bdev_powercut_arm") == n and self.online(),
                    "the pool",
                )
                self.check()
        finally:
            self.disconnect(self.volumes.values())
        return cuts, in_recovery


@pytest.mark.parametrize("seed", range(4))
def test_power_cuts(daemon, scale, seed):
    cuts, in_recovery = Trial(daemon, seed).run(scale(20, 250))
    assert cuts > in_recovery > 0


def test_the_trial_fails_without_flushes(daemon):
    with pytest.raises(AssertionError, match=r"damaged|wrong data|nobody wrote|=="):
        Trial(daemon, 0, ignore_flush=True).run(20)
