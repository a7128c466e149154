"""A volume goes to another pool, and its client stays."""

import contextlib
import itertools
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ringload
from harness.disks import BLOCK, image_bytes, reading, same, snapshot_bytes
from harness.process import wait_until
from harness.targets import MIB, RpcError, make_file


@pytest.fixture
def pools(daemon, folder):
    """`pool`, and `other`, which has larger blocks and can be slowed down."""
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "pool.img", 128)))
    base = daemon.add_file_bdev("second", make_file(folder / "other.img", 96), block=4096)
    daemon.add_pool(daemon.add_delay_bdev("slow", base, 1), "other")


def slow_down(daemon, microseconds):
    kinds = ["avg_write", "p99_write"]
    for kind in kinds if microseconds == 1 else reversed(kinds):
        daemon.call(
            "bdev_delay_update_latency",
            delay_bdev_name="slow",
            latency_type=kind,
            latency_us=microseconds,
        )


def used(daemon):
    daemon.wait_for_jobs()
    return {
        pool["name"]: pool["size_bytes"] - pool["available_bytes"]
        for pool in daemon.call("pvfs_pool_list")
    }


def last_failure(daemon):
    daemon.wait_for_jobs()
    return daemon.call("pvfs_job_list", ended=True)[0].get("failure")


@pytest.mark.parametrize("thin", [True, False])
def test_there_and_back_with_snapshots_and_a_busy_client(
    daemon, start_daemon, pools, new_disk, folder, thin
):
    disk, snapshots = new_disk("disk", 34, thin=thin, priority="high"), {}
    disk.write(0, 10 * MIB)
    for name in "abc":
        disk.churn(60)
        daemon.call("pvfs_snapshot_create", volume="disk", name=name)
        snapshots[name] = bytes(disk.model)
    daemon.add_clone("a", "clone", vm="another")
    daemon.ctl("backup", "create", "vm", folder / "store")
    before, listed = daemon.volume("disk"), daemon.call("pvfs_snapshot_list")

    for target in ("other", "pool", "other"):
        job = daemon.call("bdev_pvfs_move", name="disk", pool=target)
        while any(each["id"] == job for each in daemon.call("pvfs_job_list")):
            disk.churn(10)
        assert last_failure(daemon) is None
        assert same(disk.read(), disk.model)
        assert daemon.call("pvfs_snapshot_list") == [each | {"pool": target} for each in listed]
        assert all(same(snapshot_bytes(daemon, name), then) for name, then in snapshots.items())
        after = daemon.volume("disk")
        assert (after["pool"], after["errors"]) == (target, 0)
        assert all(after[key] == before[key] for key in ("serial", "thin", "priority", "socket"))

    daemon.ctl("backup", "create", "vm", folder / "store")
    assert same(image_bytes(folder / "store/vm/000002/disk.qcow2"), disk.model)
    daemon.call("bdev_pvfs_delete", name="clone")
    assert used(daemon)["pool"] == 0

    # Its flushes would fail if the move looked like a disk that was plugged in anew.
    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    disk.client.reconnect(daemon.wait_until_online("disk"))
    disk.flush()
    assert same(disk.read(), disk.model)
    daemon.call("pvfs_pool_check", name="other")


def test_a_guest_that_writes_faster_than_the_target_is_slowed(daemon, pools):
    """A high neighbour keeps the guest's priority bounded, which its copy needs too."""
    neighbour = ringload.Load(daemon.add_volume("high", 1, vm="high", priority="high"), "write")
    load = ringload.Load(daemon.add_volume("disk", 64, thin=True), "write", 32, 64)
    slow_down(daemon, 20_000)
    with subprocess.Popen(
        map(str, ringload.command(600, load, neighbour)), stdout=subprocess.DEVNULL
    ) as guest:
        try:
            wait_until(lambda: daemon.volume("disk")["allocated_bytes"] > 32 * MIB, "writes")
            daemon.ctl("volume", "move", "disk", "other")
            writes = daemon.volume("disk")["requests"]["write"]
            wait_until(lambda: daemon.volume("disk")["requests"]["write"] > writes + 99, "more")
            assert guest.poll() is None
        finally:
            guest.kill()
    assert (daemon.volume("disk")["pool"], daemon.volume("disk")["errors"]) == ("other", 0)


@pytest.fixture
def moving(daemon, pools, new_disk):
    """Volume `disk` with snapshot `s`, in a move that lasts until the target is sped up."""
    disk = new_disk("disk", 48)
    disk.write(0, 8 * MIB)
    daemon.call("pvfs_snapshot_create", volume="disk", name="s")
    disk.write(8 * MIB, 40 * MIB)
    slow_down(daemon, 400_000)
    daemon.ctl("volume", "move", "disk", "other", "--no-wait")
    return disk


def test_a_move_keeps_other_changes_away_and_can_be_cancelled(daemon, moving):
    for method, params in [
        ("pvfs_snapshot_create", {"volume": "disk", "name": "t"}),
        ("pvfs_snapshot_delete", {"name": "s"}),
        ("pvfs_snapshot_rollback", {"name": "s"}),
        ("bdev_pvfs_resize", {"name": "disk", "size_mib": 50}),
        ("bdev_pvfs_set", {"name": "disk", "thin": False}),
        ("bdev_pvfs_move", {"name": "disk", "pool": "other"}),
        ("pvfs_read_begin", {"kind": "export", "volumes": ["disk"]}),
    ]:
        with pytest.raises(RpcError, match="is being moved"):
            daemon.call(method, **params)
    daemon.call("pvfs_job_cancel", id=daemon.volume("disk")["job"])
    moving.churn(20)
    assert last_failure(daemon) == "the job was cancelled"
    assert used(daemon)["other"] == 0
    assert "moving_to" not in daemon.volume("disk")
    assert same(moving.read(), moving.model)
    assert [each["pool"] for each in daemon.call("pvfs_snapshot_list")] == ["pool"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_move_begins_anew_after_a_restart(daemon, start_daemon, moving, how):
    daemon.stop(how)
    daemon = start_daemon()
    moving.client.reconnect(daemon.wait_until_online("disk"))
    wait_until(lambda: not daemon.call("pvfs_pool_list")[1].get("reason"), "the target")
    slow_down(daemon, 1)
    while daemon.volume("disk")["pool"] != "other":
        moving.churn(5)
    assert same(moving.read(), moving.model)
    assert used(daemon)["pool"] == 0


@pytest.mark.parametrize("trouble", ["removed", "full"])
def test_a_target_that_fails_costs_the_guests_nothing(daemon, moving, new_disk, trouble):
    if trouble == "removed":
        daemon.call("pvfs_pool_remove", name="other")
    else:
        neighbour = new_disk("neighbour", 90, "other", vm="another")
        slow_down(daemon, 100_000)
        with contextlib.ExitStack() as stack:
            stack.callback(slow_down, daemon, 1)
            neighbour.write(0, 60 * MIB)
        neighbour.write(60 * MIB, 30 * MIB)
    assert (
        last_failure(daemon)
        == {"removed": "pool 'other' has gone offline", "full": "pool 'other' has become full"}[
            trouble
        ]
    )
    moving.churn(20)
    assert same(moving.read(), moving.model)
    daemon.call("pvfs_snapshot_create", volume="disk", name="t")


def test_refusals_come_beforehand(daemon, pools, new_disk):
    disk = new_disk("disk", 40)
    for name in "ab":
        disk.write(0, 40 * MIB)
        daemon.call("pvfs_snapshot_create", volume="disk", name=name)
    disk.write(0, 20 * MIB)
    daemon.export("whole", daemon.add_memory_bdev("memory", 1))
    for name, pool, cause in [
        ("disk", "other", "needs 100 MiB, of which 80 MiB are for its snapshots"),
        ("disk", "none", "no pool 'none'"),
        ("whole", "other", "whole bdev"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            daemon.ctl("volume", "move", name, pool)
    for source in ({"snapshot": "a"}, {"volumes": ["disk"]}):
        with reading(daemon, **source), pytest.raises(RpcError, match="is being read"):
            daemon.call("bdev_pvfs_move", name="disk", pool="other")
    assert daemon.call("bdev_pvfs_move", name="disk", pool="pool") is True
    assert used(daemon)["other"] == 0


def test_a_vms_volumes_are_snapshotted_at_one_instant(daemon, pools, new_disk):
    """Each write to the log begins when the one to the data has ended, and the other way round."""
    disks = [new_disk("log", 1, "other"), new_disk("data", 1)]
    slow_down(daemon, 300)
    words = ["snapshot", "create", "--vm=vm"]

    def take():
        daemon.ctl(*words, "s0")
        for number in range(1, 40):
            daemon.call("pvfs_snapshot_create", volumes=["data", "log"], name=f"s{number}")

    with ThreadPoolExecutor(1) as executor:
        taking = executor.submit(take)
        for count in itertools.takewhile(lambda _: not taking.done(), itertools.count(1)):
            for disk in disks:
                disk.client.memory.top = 8 * MIB
                disk.client.ring.write(0, count.to_bytes(8) * (BLOCK // 8))
        taking.result()
    seen = set()
    for number in range(40):
        log, data = (
            int.from_bytes(snapshot_bytes(daemon, f"{name}@s{number}")[:8])
            for name in ("log", "data")
        )
        assert log - 1 <= data <= log
        seen.add(log)
    assert len(seen) > 10


def test_a_snapshot_that_is_larger_than_its_volume(daemon, pools, new_disk):
    disk = new_disk("db", 1)
    daemon.call("pvfs_snapshot_create", volume="db", name="small")
    daemon.call("bdev_pvfs_resize", name="db", size_mib=20)
    disk.model += bytes(19 * MIB)
    disk.write(19 * MIB, BLOCK)
    daemon.call("pvfs_snapshot_create", volume="db", name="large")
    disk.client.close()
    daemon.call("bdev_pvfs_delete", name="db")
    daemon.add_clone("small", "db")
    for words in (["volume", "move", "db", "other"], ["snapshot", "rollback", "large"]):
        with pytest.raises(RuntimeError, match="first resize that to 20 MiB"):
            daemon.ctl(*words)
    daemon.call("bdev_pvfs_resize", name="db", size_mib=20)
    daemon.ctl("volume", "move", "db", "other")
    assert same(snapshot_bytes(daemon, "other/db@large"), disk.model)
