"""pvfsd has died between a move's last commits, and the two pools come back in any way."""

import signal

import pytest

from harness.disks import BLOCK, Disk, same
from harness.strace import Strace
from harness.targets import MIB, make_file


@pytest.fixture
def decided(daemon, start_daemon, folder, new_disk):
    """The target has its whole copy, and neither the state file nor the source knows it."""
    for name in "ab":
        daemon.add_pool(daemon.add_file_bdev(f"base-{name}", make_file(folder / name, 16)), name)
    disk = new_disk("db", 1, "a", priority="high")
    disk.write(0, MIB)
    disk.client.close()
    daemon.call("pvfs_snapshot_create", volume="db", name="s")

    # Saving the state is the next step. The first time was at the move's start.
    with Strace(daemon, "trace=rename,renameat", "inject=rename,renameat:delay_enter=3s"):
        daemon.call("bdev_pvfs_move", name="db", pool="b")
        daemon.wait_for(lambda: daemon.volume("db")["pool"] == "b", "the move")
        daemon.stop(signal.SIGKILL)
    assert "moving_to" in (daemon.state_dir / "state.json").read_text()
    return disk


def start_without(start_daemon, folder, pool):
    (folder / pool).rename(folder / "away")
    return start_daemon()


def wait_for_volumes(daemon, count):
    def listed():
        return [volume for volume in daemon.call("bdev_pvfs_list") if volume["online"]]

    daemon.wait_for(
        lambda: len(listed()) == count and all(p["online"] for p in daemon.call("pvfs_pool_list")),
        "the volumes",
    )
    return listed()


def test_the_target_alone_serves_it(decided, start_daemon, folder, connect):
    daemon = start_without(start_daemon, folder, "a")
    decided.use(connect(daemon.wait_until_online("db")))
    decided.write(0, BLOCK)
    (folder / "away").rename(folder / "a")
    daemon.wait_for(lambda: daemon.call("pvfs_pool_list")[0].get("used_bytes") == 0, "the source")
    assert (daemon.volume("db")["pool"], daemon.volume("db")["priority"]) == ("b", "high")
    assert same(decided.read(), decided.model)


def test_the_source_alone_waits_and_a_second_copy_is_set_aside(
    decided, start_daemon, folder, connect
):
    daemon = start_without(start_daemon, folder, "b")
    daemon.wait_for(lambda: "may have ended in pool 'b'" in daemon.volume("db")["reason"], "it")
    daemon.ctl("volume", "move", "db", "a", "--force")
    decided.use(connect(daemon.wait_until_online("db")))
    old = bytes(decided.model)
    decided.write(0, BLOCK)
    (folder / "away").rename(folder / "b")
    db, copy = wait_for_volumes(daemon, 2)
    assert (db["pool"], copy["pool"], copy["vm"]) == ("a", "b", "set-aside")
    assert same(Disk(connect(copy["socket"]), MIB).read(), old)
    daemon.ctl("volume", "move", "db", "b")
    assert same(decided.read(), decided.model)


def test_a_volume_that_was_deleted_in_the_target_does_not_return(decided, start_daemon, folder):
    daemon = start_without(start_daemon, folder, "a")
    daemon.wait_until_online("db")
    daemon.call("bdev_pvfs_delete", name="db")
    (folder / "away").rename(folder / "a")
    daemon.wait_for(lambda: daemon.call("bdev_pvfs_list"), "the source")
    daemon.call("pvfs_pool_check", name="a")
    daemon.stop()
    assert "may have ended in pool 'b'" in start_daemon().volume("db")["reason"]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_another_host_imports_both(decided, start_daemon, folder, connect, order):
    daemon = start_daemon(folder / "other")
    for name in order:
        daemon.ctl("pool", "import", folder / name, "--force")
    (volume,) = wait_for_volumes(daemon, 1)
    daemon.wait_for(lambda: len(daemon.call("pvfs_snapshot_list")) == 1, "one snapshot")
    assert (volume["name"], volume["pool"]) == ("db", "b")
    assert same(Disk(connect(volume["socket"]), MIB).read(), decided.model)
