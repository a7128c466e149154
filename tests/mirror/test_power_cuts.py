"""Power cuts that hit a mirror's two drives differently, also in rebuilds and recoveries."""

import collections
import contextlib

import pytest

from bench.medium import folder_in_memory
from harness import mirrors
from harness.mirrors import DRIVES, drive_states, listing, set_faults
from harness.model import ModelError, Pool
from harness.process import wait_until
from harness.targets import RpcError


class Trial:
    def __init__(self, daemon, other, memory, block_size, ignores_flush=False, **key):
        self.daemon, self.other, self.memory, self.key = daemon, other, memory, key
        self.block_size, self.ignores_flush = block_size, ignores_flush
        first, second = (mirrors.insert(daemon, name, 32, block_size) for name in DRIVES)
        daemon.add_pool(first, mirror_bdev=second, force=True, **key)
        self.pool = Pool(daemon, block_size + len(key))
        self.rng, self.cuts, self.seen = self.pool.rng, 0, collections.Counter()
        self.pool.connect_and_check(after_cut=True)

    def traffic(self):
        """Returns whether all went well."""
        self.pool.submit()
        try:
            if self.rng.random() < 0.4:
                self.pool.manage()
        except RpcError:
            self.pool.collect()
            return False
        return self.pool.collect()

    def arm(self, fuse, lag=0):
        fuses = {"fuse": fuse, "next_fuse": 0, "lag": lag, "stays_off": True}
        seed = self.rng.randrange(65536)
        self.daemon.call("bdev_powercut_arm", seed=seed, ignore_flush=self.ignores_flush, **fuses)

    def is_cut(self):
        return self.daemon.call("bdev_powercut_arm") > self.cuts

    def current_drives(self):
        return [name for name, state in drive_states(self.daemon).items() if state == "current"]

    def drive_to_attach(self):
        """One that is missing, that has just missed some writes, or that is new. Or None."""
        plan, drive = self.rng.choice(["none", "none", "failure", "new"]), self.rng.choice(DRIVES)
        states = drive_states(self.daemon)
        if absent := [name for name in DRIVES if states.get(name, "missing") == "missing"]:
            return absent[0]
        if plan == "none" or set(states.values()) != {"current"}:
            return None
        if plan == "new":
            self.daemon.call("pvfs_pool_detach", name="pool", base_bdev=drive)
        else:
            set_faults(self.daemon, drive, fails_writes=True)
        for _ in range(3):
            assert self.traffic()
        return drive

    def attach(self, drive):
        set_faults(self.daemon, drive)
        self.daemon.call("bdev_powercut_create", name=drive)
        self.daemon.call("pvfs_pool_attach", name="pool", base_bdev=drive, force=True)

    def cut_in_traffic(self):
        """Gives the drives that must each have all that was flushed."""
        drive, lag = self.drive_to_attach(), self.rng.choice([0, 0, self.rng.randint(1, 40)])
        whole = [] if lag else self.current_drives()
        if drive:
            set_faults(self.daemon, drive)
            self.daemon.call("bdev_powercut_create", name=drive)
        self.arm(self.rng.randint(1, self.rng.choice([30, 150, 400])), lag)
        if drive:
            self.pool.submit()
            with contextlib.suppress(RpcError):
                self.daemon.call("pvfs_pool_attach", name="pool", base_bdev=drive, force=True)
            self.pool.collect()
        while not self.is_cut():
            if not self.traffic():
                wait_until(self.is_cut, "the cut that has failed a request", 5)
        for volume in self.pool.busy():
            wait_until(volume.hung_up, "the volume to go offline")
        self.pool.disconnect()
        return whole

    def read_alone(self, drive):
        image = mirrors.save(self.daemon, drive, self.memory / "half")
        with mirrors.imported_alone(self.other, image, self.block_size, **self.key):
            names = [volume["name"] for volume in self.other.call("bdev_pvfs_list")]
            return {name: mirrors.volume_bytes(self.other, name) for name in names}

    def check_alone(self, drive):
        found = self.read_alone(drive)
        for name, volume in self.pool.volumes.items():
            if name in found or name != self.pool.doubtful:
                volume.check(found[name], volume.after_cut)
        self.seen["halves alone"] += 1

    def count_cut(self):
        self.cuts += 1
        wait_until(lambda: not listing(self.daemon)["online"], "the pool to close")
        labels = [
            mirrors.Label.of(mirrors.save(self.daemon, d, self.memory / "half")) for d in DRIVES
        ]
        self.seen["in a rebuild"] += any(
            each and not each.current >> each.half & 1 for each in labels
        )

    def power_on(self):
        """Sometimes one drive comes first. The pool may then open only if that has everything."""
        first, second = self.rng.sample(DRIVES, 2)
        set_faults(self.daemon, first)
        if self.rng.random() < 0.25 and first in drive_states(self.daemon):

            def is_decided():
                reason = listing(self.daemon).get("reason", "")
                is_refused = any(f"'{first}' {word}" in reason for word in ("lacks", "was being"))
                return is_refused or self.pool.is_online()

            wait_until(is_decided, "a verdict on one drive")
            self.seen["one drive first"] += 1
            if listing(self.daemon)["online"]:
                return
        set_faults(self.daemon, second)

    def recover(self, whole):
        while whole and self.rng.random() < 0.2:
            self.arm(self.rng.randint(1, 25))
            for drive in DRIVES:
                set_faults(self.daemon, drive)
            for drive in DRIVES:
                self.daemon.call("bdev_powercut_create", name=drive)
            wait_until(lambda: self.is_cut() or self.pool.is_online(), "a cut in the recovery")
            # A pool on one drive can open before the fuse has burnt down.
            self.arm(0)
            if not self.is_cut():
                break
            # The cut may have come before the second drive had power.
            for drive in DRIVES:
                set_faults(self.daemon, drive, is_pulled=True)
            self.count_cut()
            self.seen["in a recovery"] += 1
        self.power_on()
        wait_until(self.pool.is_online, "the pool")
        self.pool.connect_and_check(after_cut=True)

    def check_alike(self):
        if absent := [name for name in DRIVES if name not in self.current_drives()]:
            with contextlib.suppress(RpcError):
                self.attach(absent[0])
        mirrors.wait_for_health(self.daemon, "healthy")
        self.daemon.wait_for_jobs()
        assert mirrors.scrub(self.daemon)["failure"] is None
        assert (self.read_alone(DRIVES[0]) == self.read_alone(DRIVES[1])) is True
        self.seen["compared"] += 1

    def run(self, cuts):
        try:
            while self.cuts < cuts:
                whole = self.cut_in_traffic()
                self.count_cut()
                for drive in whole:
                    self.check_alone(drive)
                self.recover(whole)
                if self.rng.random() < 0.25:
                    self.check_alike()
            self.check_alike()
            self.pool.check_and_empty()
        finally:
            self.pool.disconnect()
        print(self.cuts, "cuts:", dict(self.seen))


@pytest.fixture
def memory():
    with folder_in_memory() as folder:
        yield folder


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("block_size", "is_encrypted"), [(512, False), (4096, True)])
def test_power_cuts(daemon, other, memory, key_file, scale, block_size, is_encrypted):
    key = {"key_file": str(key_file)} if is_encrypted else {}
    trial = Trial(daemon, other, memory, block_size, **key)
    trial.run(scale(20, 200 if is_encrypted else 800))
    assert trial.seen["in a rebuild"]
    assert trial.seen["halves alone"]


def test_the_trial_fails_without_flushes(daemon, other, memory):
    with pytest.raises((ModelError, RpcError, KeyError)):
        Trial(daemon, other, memory, 512, ignores_flush=True).run(20)
