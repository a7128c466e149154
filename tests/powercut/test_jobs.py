"""Power cuts at each request of a backup's tracking, a move, a rollback, a new name and a wipe."""

import contextlib
import itertools
import random
import select

import pytest

from harness.disks import BLOCK, Disk, reading, same, snapshot_bytes
from harness.frontend import Frontend
from harness.process import wait_until
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type


class Drive:
    def __init__(self, daemon, mib=48):
        self.daemon, self.rng = daemon, random.Random(1)
        assert daemon.call("bdev_powercut_insert", mib=mib, block_size=512)
        daemon.call("bdev_powercut_create", name="drive")

    def arm(self, fuse):
        seed = self.rng.randrange(65536)
        self.cuts = self.daemon.call(
            "bdev_powercut_arm", seed=seed, fuse=fuse, next_fuse=0, ignore_flush=False
        )

    def was_cut(self):
        return self.daemon.call("bdev_powercut_arm") > self.cuts

    def recover(self):
        """Disarms it, and waits until all is online and at rest. Returns whether it was cut."""
        before = self.cuts
        self.arm(0)
        call = self.daemon.call

        def at_rest():
            # A change waits for the reconciler. A drive that is on its way out fails the check.
            try:
                for pool in call("pvfs_pool_list"):
                    call("pvfs_pool_check", name=pool["name"])
            except RpcError as error:
                if "inconsistent" in str(error):
                    raise
                return False
            volumes = call("bdev_pvfs_list")
            return not call("pvfs_job_list") and all(
                v["online"] and "moving_to" not in v for v in volumes
            )

        wait_until(at_rest, "the pools")
        return self.cuts > before


@contextlib.contextmanager
def client_of(daemon, name):
    with contextlib.closing(Frontend(daemon.volume(name)["socket"], 16 * MIB)) as client:
        client.start()
        yield client


def request_or_hang_up(client, kind, offset=0, data=b""):
    """Whether it has succeeded."""
    client.memory.top = MIB
    request = client.ring.submit(
        kind, offset // 512, *[client.memory.readable(data, BLOCK)] * bool(data)
    )
    wait_until(
        lambda: client.ring.done(request) or select.select([client.socket], [], [], 0)[0], "it"
    )
    return client.ring.done(request) and client.ring.wait(request) == Status.OK


def test_no_change_escapes_the_next_backup(daemon, scale):
    """A copy that takes only what pvfsd names is the volume, whatever each cut has let land."""
    drive, rng = Drive(daemon), random.Random(2)
    daemon.add_pool("drive", force=True)
    daemon.add_volume("disk", 64, thin=True)
    spots = [leaf * 16 * MIB + block * BLOCK for leaf in range(4) for block in range(40)]
    with client_of(daemon, "disk") as client:
        for leaf in range(4):
            assert request_or_hang_up(
                client, Type.WRITE, leaf * 16 * MIB, rng.randbytes(40 * BLOCK)
            )
    copy, since, leaves_read = {}, {}, []
    # A write may reach into the next block.
    starts = [spot for spot in spots if spot + BLOCK in spots]

    def write_at(client, spot):
        data = rng.randbytes(512 * rng.choice([1, 8]))
        return request_or_hang_up(client, Type.WRITE, spot + rng.choice([0, 512]), data)

    for _ in range(scale(30, 400)):
        with reading(daemon, volumes=["disk"], mark=True, **since) as backup:
            since = {"since": [backup.sources[0]["mark"]]}
            with contextlib.closing(Frontend(backup.sources[0]["socket"], 4 * MIB)) as client:
                client.start()
                now = {spot: client.ring.read(spot, BLOCK) for spot in spots}
            changed = backup.ranges(changed=True)
            daemon.call("pvfs_read_end", job=backup.job)
        copy |= {at: now[at] for start, size in changed for at in range(start, start + size, BLOCK)}
        assert [spot for spot in spots if copy[spot] != now[spot]] == []
        leaves_read.append(len({start // (16 * MIB) for start, _ in changed}))

        drive.arm(rng.randint(1, 30))
        with client_of(daemon, "disk") as client:
            spot = rng.choice(starts)
            while write_at(client, spot) and not drive.was_cut():
                spot = rng.choice([s for s in starts if rng.random() < 0.02 or abs(s - spot) < MIB])
        assert drive.recover()
    # The cut has cost only the leaves that were written to.
    assert min(leaves_read) <= 1


@pytest.mark.parametrize("on_the_drive", ["source", "target", "both"])
def test_a_move(daemon, folder, scale, on_the_drive):
    drive = Drive(daemon)
    if on_the_drive == "both":
        bases = daemon.call("bdev_split_create", base_bdev="drive", split_count=2)
    else:
        bases = ["drive", daemon.add_file_bdev("file", make_file(folder / "file", 24))]
    for base, name in zip(bases, ["b", "a"] if on_the_drive == "target" else "ab", strict=True):
        daemon.add_pool(base, name, force=True)
    daemon.add_volume("disk", 1, "a", priority="high", thin=True)
    serial, ends = daemon.volume("disk")["serial"], set()
    with client_of(daemon, "disk") as client:
        disk = Disk(client, MIB)
        disk.churn(6)
        daemon.call("pvfs_snapshot_create", volume="disk", name="s")
        then = bytes(disk.model)
        disk.flush()

    for fuse in itertools.count(1, scale(2, 1)):
        with client_of(daemon, "disk") as client:
            disk.use(client)
            disk.write(fuse % 8 * BLOCK, BLOCK)
            disk.flush()
        drive.arm(fuse)
        with contextlib.suppress(RpcError):
            daemon.call("bdev_pvfs_move", name="disk", pool="b")
        daemon.wait_for_jobs()
        was_cut = drive.recover()

        volume = daemon.volume("disk")
        # The target's drive may have the commit that it failed. That copy is left to the operator.
        for copy in [each for each in daemon.call("bdev_pvfs_list") if each["name"] != "disk"]:
            assert (copy["vm"], copy["pool"], volume["pool"]) == ("set-aside", "b", "a")
            assert same(snapshot_bytes(daemon, f"{copy['name']}@s"), then)
            daemon.call("pvfs_snapshot_delete", name=f"{copy['name']}@s")
            daemon.call("bdev_pvfs_delete", name=copy["name"])
        wait_until(lambda: len(daemon.call("pvfs_snapshot_list")) == 1, "one snapshot")
        assert (volume["serial"], volume["priority"]) == (serial, "high")
        assert daemon.call("pvfs_snapshot_list")[0]["pool"] == volume["pool"]
        assert same(snapshot_bytes(daemon, "disk@s"), then)
        with client_of(daemon, "disk") as client:
            disk.use(client)
            assert same(disk.read(), disk.model)
        daemon.wait_for(
            lambda home=volume["pool"]: (
                [pool["name"] for pool in daemon.call("pvfs_pool_list") if pool["used_bytes"]]
                == [home]
            ),
            "the other pool to be empty",
        )
        if not was_cut:
            break
        ends.add(volume["pool"])
        daemon.call("bdev_pvfs_move", name="disk", pool="a")
        daemon.wait_for_jobs()
    assert ends == {"a", "b"}


def test_a_rollback_and_a_new_name(daemon):
    drive, ends = Drive(daemon), set()
    daemon.add_pool("drive", force=True)
    for fuse in itertools.count(1):
        daemon.add_volume("old", 1)
        with client_of(daemon, "old") as client:
            disk = Disk(client, MIB, fuse)
            disk.write(0, 3 * BLOCK)
            daemon.call("pvfs_snapshot_create", volume="old", name="s")
            then = bytes(disk.model)
            disk.write(BLOCK, 20 * BLOCK)
            disk.flush()
        drive.arm(fuse)
        done = 0
        with contextlib.suppress(RpcError):
            for method, params in [
                ("pvfs_snapshot_rollback", {"name": "s"}),
                ("bdev_pvfs_set", {"name": "old", "new_name": "new"}),
            ]:
                daemon.call(method, **params)
                done += 1
        daemon.wait_for_jobs()
        was_cut = drive.recover()

        (volume,), snapshots = daemon.call("bdev_pvfs_list"), daemon.call("pvfs_snapshot_list")
        with client_of(daemon, volume["name"]) as client:
            content = Disk(client, MIB).read()
        assert same(content, then) or same(content, disk.model)
        assert all(
            each["volume"] == volume["name"] and same(snapshot_bytes(daemon, "s"), then)
            for each in snapshots
        )
        steps = [same(content, then), volume["name"] == "new"]
        assert steps in ([True] * n + [False] * (2 - n) for n in (done, min(done + 1, 2)))
        ends.add(sum(steps))
        daemon.call("pvfs_snapshot_delete", name="s")
        daemon.call("bdev_pvfs_delete", name=volume["name"])
        daemon.wait_for(lambda: not daemon.call("pvfs_pool_list")[0]["used_bytes"], "the space")
        if not was_cut:
            break
    assert ends == {0, 1, 2}


def test_a_wipe(daemon):
    drive, ends = Drive(daemon, mib=8), set()
    for fuse in itertools.count(1):
        daemon.add_pool("drive", force=True)
        daemon.add_volume("disk", 1, thin=True)
        with client_of(daemon, "disk") as client:
            assert request_or_hang_up(client, Type.WRITE, 0, b"secret.." * 20480)
            assert request_or_hang_up(client, Type.FLUSH)
        drive.arm(fuse)
        with contextlib.suppress(RpcError):
            daemon.call("bdev_pvfs_delete", name="disk", wipe=True)
        daemon.wait_for_jobs()
        was_cut = drive.recover()
        is_there = bool(daemon.call("bdev_pvfs_list"))
        if is_there:
            with client_of(daemon, "disk") as client:
                assert client.ring.read(0, 163840).count(b"secret..") == 20480
        daemon.call("pvfs_pool_remove", name="pool")

        daemon.export("medium", "drive")
        with client_of(daemon, "medium") as client:
            assert Disk(client, 8 * MIB).read().count(b"secret..") == (20480 if is_there else 0)
            assert client.ring.clear(Type.DISCARD, 0, 8 * MIB) == Status.OK
        daemon.call("bdev_pvfs_delete", name="medium")
        ends.add(is_there)
        if not was_cut:
            break
    assert ends == {True, False}
