"""What the playbook makes of clones, and of volumes that an operator has changed."""

import os

import pytest

from harness.process import BUILD
from harness.targets import make_file
from pvfs.commands import Actual
from pvfs.converge import carry_out, converge, plan
from pvfs.declaration import Declaration, RefusalError
from pvfs.pools import pool_steps
from pvfs.volumes import remarks, volume_steps

DISK = {"name": "disk", "vm": "vm", "pool": "a", "size": "4M"}
CLONE = {"name": "clone", "vm": "web", "clone_of": "disk@base"}


@pytest.fixture
def declare(daemon, folder, monkeypatch):
    monkeypatch.setenv("PVFS_RUN_DIR", str(daemon.run_dir))
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    for name in "ab":
        daemon.ctl("pool", "create", name, make_file(folder / name, 64))
    daemon.add_volume("disk", 4, "a")
    daemon.call("pvfs_snapshot_create", volume="disk", name="base")
    pools = [{"name": name, "device": str(folder / name)} for name in "ab"]
    return lambda *volumes: Declaration.of({"pools": pools, "volumes": volumes, "vms": []})


def test_a_clone_that_cannot_be_made_is_refused_beforehand(declare):
    actual = Actual.read()
    for change, cause in (
        ({"clone_of": "base"}, "as VOLUME@NAME"),
        ({"clone_of": "disk@other"}, "there is no snapshot 'disk@other'"),
        ({"image": "/dev/null"}, "a clone has no image"),
        ({"source": "rbd:a/b"}, "has no clone_of"),
        ({"pool": "b"}, "snapshot's pool, which is 'a'"),
        ({"size": "2M"}, "never shrink"),
        ({"snapshots": ["a b"]}, "a name has"),
    ):
        with pytest.raises(RefusalError, match=cause):
            plan(declare(CLONE | change), actual)
    assert plan(declare(CLONE), actual) == ["pvfsctl snapshot clone --vm=web -- a/disk@base clone"]


def test_a_deleted_volumes_snapshot_does_not_stand_for_its_successors(daemon, declare):
    daemon.add_volume("golden", 1, "a")
    daemon.call("pvfs_snapshot_create", volume="golden", name="base")
    daemon.call("bdev_pvfs_delete", name="golden")
    golden = {"name": "golden", "vm": "vm", "pool": "a", "size": "1M", "snapshots": ["base"]}
    with pytest.raises(RefusalError, match="of an earlier volume"):
        plan(declare(golden), Actual.read())


def test_what_an_operator_has_changed(daemon, declare):
    daemon.ctl("volume", "move", "disk", "b")
    daemon.ctl("volume", "set", "disk", "--thin")
    actual, moved, done = Actual.read(), DISK | {"pool": "b"}, []
    with pytest.raises(RefusalError, match=r"has pool b.*volume move disk a"):
        plan(declare(DISK), actual)
    with pytest.raises(RefusalError, match=r"has vm vm.*volume set disk --vm=web"):
        plan(declare(moved | {"vm": "web"}), actual)
    assert plan(declare(moved), actual) == []
    converge(declare(moved | {"thin": "no"}), actual, done, print)
    assert (len(done), daemon.volume("disk")["thin"]) == (1, False)

    cloned = declare(moved | {"clone_of": "golden@base"})
    assert plan(cloned, actual) == []
    (remark,) = remarks(cloned, actual)
    assert "was not cloned from 'golden@base'" in remark

    assert not list(remarks(declare(moved), actual))
    daemon.ctl("volume", "rename", "disk", "new")
    (remark,) = remarks(declare(moved), Actual.read())
    assert "undeclared volume 'new'" in remark


def test_a_volume_on_the_move_is_in_both_pools_and_does_not_change(daemon, declare, folder):
    slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 64), 1)
    daemon.add_pool(slow, "slow")
    (folder / "image").write_bytes(os.urandom(4 << 20))
    daemon.ctl(
        "volume", "import", "big", folder / "image", "--format=raw", "--vm=vm", "--pool=slow"
    )

    def delay_reads(microseconds):
        for kind in ("avg_read", "p99_read")[:: 1 if microseconds == 1 else -1]:
            daemon.call(
                "bdev_delay_update_latency",
                delay_bdev_name=slow,
                latency_type=kind,
                latency_us=microseconds,
            )

    delay_reads(3_000_000)
    daemon.call("bdev_pvfs_move", name="big", pool="a")
    actual, big = Actual(True, {}, {"big": daemon.volume("big")}), DISK | {"name": "big"}
    delay_reads(1)
    assert not list(volume_steps(declare(big), actual))
    for change in ({"size": "8M"}, {"state": "absent"}):
        with pytest.raises(RefusalError, match="until its job has ended"):
            list(volume_steps(declare(big | change), actual))
    daemon.wait_for_jobs()


def test_a_device_that_proves_not_to_be_empty(daemon, declare, folder):
    """As a drive on vfio-pci may. Here, the device changes after the playbook has looked at it."""
    daemon.ctl("pool", "remove", "a")
    (folder / "a").rename(folder / "pool")
    (folder / "data").write_bytes(os.urandom(4096) + bytes(32 << 20))

    def deploy(content):
        make_file(folder / "a", 64)
        steps, done = list(pool_steps(declare(), Actual.read())), []
        (folder / content).replace(folder / "a")
        carry_out(steps, done, print)
        return done

    with pytest.raises(RefusalError, match=r"(?s)pool create.*data.*pool import"):
        deploy("data")
    assert deploy("pool") == [f"pvfsctl pool import -- {folder}/a"]
    assert daemon.volume("disk")["online"]
