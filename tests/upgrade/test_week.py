"""A week in the life of a host with a mirror of two NVMe drives, checked against a model.

It begins on release 0.1.0. On each day VMs start on clones, write, trim and stop, and one
thing happens to the host while their writes are under way.
"""

import base64
import contextlib
import itertools
import json
import os
import random
import tarfile
from io import BytesIO
from pathlib import Path

from harness import mirrors
from harness.inner import VMS_PORT, Drive, InnerHost, InnerPvfsd
from harness.inner_vms import DATA, Vms
from harness.process import run, wait_until
from harness.targets import MIB, make_file
from harness.vring import Status, Type

SIZE = 2 * MIB
DRIVE_MIB = 128
SEED = int(os.environ.get("PVFS_SEED", 1))


class Week:
    def __init__(self, host, vms, folder):
        self.host, self.vms, self.folder = host, vms, folder
        self.rng, self.numbers = random.Random(SEED), itertools.count()
        # Each volume belongs to a VM of its name.
        self.volumes, self.snapshots, self.running = {}, {}, {}
        self.backups = []
        # Release 0.1.0 loses what is in a volatile cache when it is killed.
        self.drives = [self.new_drive(0, is_volatile=False)]
        (package,) = Path(os.environ["PVFS_RELEASE1"], "build/deb").glob("pvfs_*.deb")
        self.daemon = InnerPvfsd(host, program=f"/platform{host.unpack(package)}/usr/sbin/pvfsd")

    def new_drive(self, bay, is_volatile=True):
        file = make_file(self.folder / f"drive{next(self.numbers)}", DRIVE_MIB)
        drive = Drive(self.host, file, {"x-volatile-file": str(file)} if is_volatile else {}, bay)
        drive.plug()
        return drive

    # What guests do.

    def start(self, name, **options):
        self.running[name] = self.vms.start(name, **options)
        self.check(name)

    def stop(self, name):
        self.check(name)
        self.running.pop(name).stop()
        self.daemon.wait_for(name, connected=False)

    def check(self, name):
        assert self.running[name].read(name, 0, SIZE) == self.volumes[name], name

    def some_range(self):
        unit = self.rng.choice([512, 4096, 4096, 65536])
        size = unit * self.rng.randint(1, 5)
        return self.rng.randrange((SIZE - size) // unit) * unit, size

    @contextlib.contextmanager
    def writes_under_way(self):
        for name, vm in self.running.items():
            at, size = self.some_range()
            self.volumes[name][at : at + size] = data = self.rng.randbytes(size)
            vm.begin_write(name, at, data, [(DATA, size)])
        yield
        for vm in self.running.values():
            assert vm.finish() == {Status.OK}

    def work(self, kinds=(Type.DISCARD, Type.WRITE_ZEROES)):
        for _ in range(8):
            with self.writes_under_way():
                pass
        for name, vm in self.running.items():
            at, size = self.some_range()
            self.volumes[name][at : at + size] = bytes(size)
            assert vm.clear(name, self.rng.choice(kinds), at, size) == Status.OK
            if self.rng.random() < 0.5:
                assert vm.flush(name) == Status.OK

    # What the operator does.

    def snapshot(self, volume):
        name = f"s{next(self.numbers)}"
        self.daemon.call("pvfs_snapshot_create", volume=volume, name=name)
        self.snapshots[name] = bytes(self.volumes[volume])
        return name

    def clone(self, snapshot):
        name = f"v{next(self.numbers)}"
        self.daemon.call("bdev_pvfs_clone", snapshot=snapshot, name=name, vm=name)
        self.volumes[name] = bytearray(self.snapshots[snapshot])
        return name

    def delete(self, name):
        self.stop(name)
        self.daemon.call("bdev_pvfs_delete", name=name)
        del self.volumes[name]

    def drop(self, snapshot):
        """After a last look at it."""
        name = self.clone(snapshot)
        self.daemon.call("pvfs_snapshot_delete", name=snapshot)
        del self.snapshots[snapshot]
        self.start(name)
        self.delete(name)

    def back_up(self):
        self.host.pvfsctl("backup create db /run/backups --no-freeze")
        self.backups.append(bytes(self.volumes["db"]))

    def work_during_jobs(self):
        self.work()
        while self.daemon.call("pvfs_job_list"):
            self.work()

    def move(self):
        name = self.rng.choice(sorted(self.running))
        (pool,) = {"pool", "safe"} - {self.daemon.volume(name)["pool"]}
        job = self.daemon.call("bdev_pvfs_move", name=name, pool=pool)
        self.work_during_jobs()
        assert mirrors.job_failure(self.daemon, job) is None
        assert self.daemon.volume(name)["pool"] == pool

    def kill(self):
        with self.writes_under_way():
            self.daemon.kill()
            self.daemon = InnerPvfsd(self.host)
            for name, vm in self.running.items():
                self.daemon.wait_for(name, online=True)
                vm.reconnect()

    def add_mirror(self):
        self.drives.append(self.new_drive(1))
        self.daemon.call("pvfs_pool_attach", name="pool", base_bdev=self.daemon.attach(1))
        self.work_during_jobs()
        mirrors.wait_for_health(self.daemon, "healthy")

    def replace_drive(self, bay):
        with self.writes_under_way():
            self.drives[bay].pull()
        self.work()
        assert mirrors.listing(self.daemon)["health"] == "degraded"
        self.drives[bay] = self.new_drive(bay)
        wait_until(lambda: "no half of a" in str(mirrors.listing(self.daemon)), "the drive", 120)
        self.daemon.call("pvfs_pool_attach", name="pool", base_bdev="NO"[bay] + "n1")
        self.work_during_jobs()
        mirrors.wait_for_health(self.daemon, "healthy")

    # The days.

    def begin_on_release_1(self):
        """It mixes up the data of VMs that follow each other, so none stops yet."""
        self.daemon.add_pool(cluster_kib=256)
        self.daemon.add_volume("db", SIZE // MIB, thin=False, priority="high")
        self.volumes["db"] = bytearray(SIZE)
        self.start("db", hole=False)
        self.work([Type.WRITE_ZEROES])
        self.start(self.clone(self.snapshot("db")), hole=False)
        self.work([Type.WRITE_ZEROES])

    def upgrade(self):
        self.kill()
        self.host.sh("umask 077; head -c 48 /dev/urandom | base64 >/run/key; mkdir /run/backups")
        self.host.sh("modprobe virtio_blk; until [ -b /dev/vda ]; do sleep 0.1; done")
        self.daemon.call("bdev_uring_create", name="disk", filename="/dev/vda", block_size=512)
        self.daemon.call("pvfs_pool_create", name="safe", base_bdev="disk", key_file="/run/key")

    def pass_a_day(self, event):
        rng = self.rng
        event()
        self.work()
        for _ in range(2):
            self.start(self.clone(rng.choice(sorted(self.snapshots))), hole=rng.random() < 0.5)
        self.work()
        self.snapshot(rng.choice(sorted(self.running)))
        self.move()
        self.back_up()
        self.work()
        rebooted = rng.choice(sorted(self.running))
        self.stop(rebooted)
        self.start(rebooted)
        while len(self.running) > 3:
            self.delete(rng.choice(sorted(self.running.keys() - {"db"})))
        if len(self.snapshots) > 3:
            self.drop(rng.choice(sorted(self.snapshots)))
        for name in self.running:
            self.check(name)
            assert self.daemon.volume(name)["errors"] == 0

    def check_backups(self):
        """Outside the host, and without pvfs."""
        listed = json.loads(self.host.pvfsctl("backup list /run/backups --json"))
        archive = base64.b64decode(self.host.sh("tar -c -C /run backups | base64"))
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(self.folder, filter="data")
        for backup, content in zip(listed, self.backups, strict=True):
            image = self.folder / Path(backup["images"]["db"]).relative_to("/run")
            run("qemu-img", "convert", "-O", "raw", image, self.folder / "raw")
            assert (self.folder / "raw").read_bytes() == content

    def what_it_holds(self):
        process = f"/proc/{self.daemon.pid}"
        return {
            "threads": sorted(self.host.sh(f"cat {process}/task/*/comm | grep -v ^iou-").split()),
            "descriptors": int(self.host.sh(f"ls {process}/fd | wc -l")),
            "guests' RAM": self.host.sh(f"grep memfd:guest {process}/maps || true"),
            "pinned": self.daemon.pinned_kib,
        }


def test_a_week(folder):
    (folder / "host").mkdir()
    with (
        InnerHost(folder / "host") as host,
        contextlib.closing(Vms(host.sh, VMS_PORT, host.ports[VMS_PORT])) as vms,
        contextlib.ExitStack() as ending,
    ):
        ending.callback(lambda: print(host.sh("cat log")))
        week = Week(host, vms, folder)
        week.begin_on_release_1()
        for event in (
            week.upgrade,
            week.add_mirror,
            week.kill,
            lambda: week.replace_drive(0),
            lambda: week.replace_drive(1),
            week.work,
        ):
            week.pass_a_day(event)
        week.check_backups()
        found = mirrors.scrub(week.daemon)
        assert not any(found[key] for key in found if key.endswith(("_blocks", "failure")))

        for snapshot in list(week.snapshots):
            week.drop(snapshot)
        for name in list(week.volumes):
            week.delete(name)
        week.work_during_jobs()
        for pool in week.daemon.call("pvfs_pool_list"):
            assert pool["available_bytes"] == pool["size_bytes"]
            assert week.daemon.call("pvfs_pool_check", name=pool["name"])["repaired_pages"] == 0

        # After four days, it holds no more than a new daemon does with the same pools.
        left = week.what_it_holds()
        print(week.daemon.log)
        week.kill()
        for pool in ("pool", "safe"):
            wait_until(lambda p=pool: mirrors.listing(week.daemon, p)["health"] == "healthy", pool)
        assert left == week.what_it_holds()
        assert left["guests' RAM"] == ""
        assert host.sh("dmesg | grep 'DMAR.*fault' || true") == ""
        assert host.kernel_trouble() == []
