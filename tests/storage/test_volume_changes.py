"""Rollbacks, new names, owners and kinds, wipes, and many clones."""

import contextlib
import json
import shutil
import signal
import time

import pytest

from harness.disks import same, snapshot_bytes
from harness.targets import MIB, RpcError, make_file


def snapshot_names(daemon):
    return [f"{item['volume']}@{item['name']}" for item in daemon.call("pvfs_snapshot_list")]


def available(daemon):
    daemon.wait_for_jobs()
    return daemon.call("pvfs_pool_list")[0]["available_bytes"]


@pytest.mark.parametrize("thin", [True, False])
def test_a_rollback_keeps_all_but_the_data(
    daemon, start_daemon, pool_file, new_disk, connect, thin
):
    room = available(daemon)
    disk, then = new_disk("db", 8, thin=thin, priority="high"), {}
    daemon.call("bdev_pvfs_allow", name="db", client_uid=1234)
    for name in ("monday", "tuesday"):
        disk.churn(60)
        daemon.ctl("snapshot", "create", "db", name)
        then[name] = bytes(disk.model)
    daemon.ctl("volume", "resize", "db", "+2 MiB")
    disk.model += bytes(2 * MIB)
    disk.churn(60)
    with pytest.raises(RpcError, match="is attached"):
        daemon.call("pvfs_snapshot_rollback", name="monday")
    keys = ("serial", "thin", "priority", "client_uid", "size_bytes")
    before = [daemon.volume("db")[key] for key in keys]

    for name in ("monday", "tuesday", "monday"):
        disk.client.close()
        daemon.rpc_py("pvfs_snapshot_rollback", f"db@{name}")
        if name == "tuesday":
            daemon.stop(signal.SIGKILL)
            daemon = start_daemon()
        disk.use(connect(daemon.wait_until_online("db")))
        disk.model[:] = then[name] + bytes(2 * MIB)
        assert same(disk.read(), disk.model)
        disk.churn(60)
        assert [daemon.volume("db")[key] for key in keys] == before
    assert all(same(snapshot_bytes(daemon, name), content) for name, content in then.items())
    daemon.call("pvfs_pool_check", name="pool")

    for name in then:
        daemon.call("pvfs_snapshot_delete", name=name)
    assert same(disk.read(), disk.model)
    assert available(daemon) == room - daemon.volume("db")["allocated_bytes"]


def test_a_vm_goes_back_as_a_whole_or_not_at_all(daemon, pool_file, new_disk, connect):
    disks = {name: new_disk(name, 2) for name in ("data", "log")}
    daemon.add_volume("other", 1, vm="other")
    for name in disks:
        daemon.ctl("snapshot", "create", name, "apart")
    daemon.ctl("snapshot", "create", "other@daily")
    daemon.ctl("snapshot", "create", "--vm=vm", "daily")
    with pytest.raises(RuntimeError, match="'data@daily' already exists"):
        daemon.ctl("snapshot", "create", "--vm=vm", "daily")
    for disk in disks.values():
        disk.write(0, MIB)
    disks["data"].client.close()
    with pytest.raises(RuntimeError, match="'log' is attached"):
        daemon.ctl("snapshot", "rollback", "--vm=vm", "daily")
    disks["log"].client.close()
    with pytest.raises(RuntimeError, match="not taken at one instant"):
        daemon.ctl("snapshot", "rollback", "--vm=vm", "apart")
    assert [daemon.volume(name)["allocated_bytes"] for name in disks] == [MIB, MIB]
    daemon.ctl("snapshot", "rollback", "--vm=vm", "daily")
    assert all(
        connect(daemon.volume(name)["socket"]).ring.read(0, 512) == bytes(512) for name in disks
    )
    daemon.ctl("snapshot", "delete", "--vm=vm", "daily")
    assert snapshot_names(daemon) == ["data@apart", "log@apart", "other@daily"]


def test_a_snapshot_of_a_vm_is_whole_or_absent(daemon, pool_file, new_disk):
    names = [f"v{number}" for number in range(127)]
    for name in names:
        daemon.add_volume(name, 1, thin=True)
    new_disk("thick", 40, thin=False).write(0, 40 * MIB)
    with pytest.raises(RpcError, match="for a thick volume"):
        daemon.call("pvfs_snapshot_create", volumes=[*names, "thick"], name="s")
    for volumes, cause in [(["v0", "v0"], "twice"), ([], "1 to 128"), (["v0"] * 129, "1 to 128")]:
        with pytest.raises(RpcError, match=cause):
            daemon.call("pvfs_snapshot_create", volumes=volumes, name="s")
    assert snapshot_names(daemon) == []
    daemon.call("pvfs_snapshot_create", volumes=names, name="s")
    assert len(snapshot_names(daemon)) == 127


def test_a_deleted_volumes_snapshots_are_no_way_back_and_age_out(daemon, pool_file):
    daemon.add_volume("db", 1)
    daemon.ctl("snapshot", "rotate", "daily", "--vm=vm", "--keep=1")
    (old,) = snapshot_names(daemon)
    daemon.call("bdev_pvfs_delete", name="db")
    daemon.add_volume("db", 1)
    with pytest.raises(RpcError, match="has been deleted: clone the snapshot instead"):
        daemon.call("pvfs_snapshot_rollback", name=old)

    daemon.ctl("snapshot", "create", "db", "daily-by-hand")
    made = []
    for _ in range(3):
        time.sleep(1)
        made.append(
            "db@" + daemon.ctl("snapshot", "rotate", "daily", "--vm=vm", "--keep=2").strip()
        )
    assert snapshot_names(daemon) == ["db@daily-by-hand", *made[1:]]


def test_a_new_name_owner_and_kind(daemon, start_daemon, pool_file, new_disk, connect, folder):
    disk = new_disk("old", 40)
    disk.write(0, MIB)
    daemon.call("pvfs_snapshot_create", volume="old", name="s")
    daemon.add_clone("s", "clone", vm="ci")
    daemon.call("bdev_pvfs_allow", name="old", client_uid=1234)
    serial, room = daemon.volume("old")["serial"], available(daemon)
    daemon.ctl("volume", "set", "old", "--thick")
    assert available(daemon) == room - 40 * MIB
    with pytest.raises(RpcError, match="needs 40 MiB"):
        daemon.call("bdev_pvfs_set", name="clone", thin=False, new_name="another")
    assert daemon.volume("clone")["online"]
    with pytest.raises(RuntimeError, match="is attached"):
        daemon.ctl("volume", "rename", "old", "new")
    disk.client.close()
    for name in ("clone", "base"):
        with pytest.raises(RpcError, match="already exists"):
            daemon.call("bdev_pvfs_set", name="old", new_name=name)

    shutil.copy(daemon.state_dir / "state.json", folder / "earlier")
    daemon.ctl("volume", "rename", "old", "new")
    daemon.ctl("volume", "set", "new", "--vm=heir", "--thin")
    for _ in range(2):
        volume = daemon.volume("new")
        assert (volume["serial"], volume["vm"], volume["thin"]) == (serial, "heir", True)
        assert "client_uid" not in volume
        assert available(daemon) == room
        assert (
            json.loads(daemon.ctl("snapshot", "list", "--vm=heir", "--json"))[0]["volume"] == "new"
        )
        assert "new@s" in daemon.ctl("volume", "list", "--vm=ci")
        assert sorted(path.name for path in daemon.run_dir.glob("vhost/*")) == [
            "clone.sock",
            "new.sock",
        ]
        # As if it had died before it saved its state.
        daemon.stop(signal.SIGKILL)
        shutil.copy(folder / "earlier", daemon.state_dir / "state.json")
        daemon = start_daemon()
        daemon.wait_until_online("clone")
    daemon.call("pvfs_snapshot_rollback", name="new@s")
    assert connect(volume["socket"]).ring.read(0, MIB) == disk.model[:MIB]


def test_a_whole_bdev_is_renamed(daemon, start_daemon, folder):
    daemon.export("old", daemon.add_file_bdev("base", make_file(folder / "file", 1)))
    daemon.rpc_py("bdev_pvfs_set", "old", "--new-name=new", "--vm=heir")
    for words in (["set", "new", "--thin"], ["delete", "new", "--wipe"]):
        with pytest.raises(RuntimeError, match="is a whole bdev"):
            daemon.ctl("volume", *words)
    daemon.stop(signal.SIGKILL)
    assert start_daemon().volume("new")["vm"] == "heir"


def test_a_wipe_leaves_nothing_on_the_drive_and_spares_clones(daemon, pool_file, connect):
    earlier = connect(daemon.add_volume("disk", 1))
    earlier.ring.write(0, b"secret.." * 512)
    earlier.close()
    daemon.call("pvfs_snapshot_create", volume="disk", name="before-a-restore")
    daemon.call("bdev_pvfs_delete", name="disk")
    client = connect(daemon.add_volume("disk", 20, thin=True))
    client.ring.write(0, b"shared.." * (MIB // 8))
    daemon.call("pvfs_snapshot_create", volume="disk", name="first")
    clone = connect(daemon.add_clone("first", "clone"))
    for name in ("second", "third"):
        client.ring.write(4096, b"secret.." * (17 * MIB // 8))
        daemon.call("pvfs_snapshot_create", volume="disk", name=name)
    client.ring.write(0, b"secret.." * 512)
    client.close()
    with pytest.raises(RuntimeError, match="'disk@before-a-restore' has its data too"):
        daemon.ctl("volume", "delete", "disk", "--wipe")
    assert b"secret.." in pool_file.read_bytes()
    daemon.ctl("volume", "delete", "disk", "--wipe", "--with-snapshots")
    assert snapshot_names(daemon) == []
    assert pool_file.read_bytes().count(b"secret..") == 0
    assert clone.ring.read(0, MIB) == b"shared.." * (MIB // 8)
    assert daemon.call("pvfs_pool_list")[0]["used_bytes"] == MIB


def test_cancelling_one_wipe_leaves_another(daemon, folder, connect):
    base = daemon.add_file_bdev("base", make_file(folder / "file", 64))
    daemon.add_pool(daemon.add_delay_bdev("slow", base, 50_000))
    daemon.add_volume("golden", 16, thin=True)
    daemon.call("pvfs_snapshot_create", volume="golden", name="base")
    for name in "ab":
        client = connect(daemon.add_clone("base", name, vm=name))
        client.ring.write(0, f"secret {name}".encode() * (MIB // 8))
        client.close()
    first, second = (daemon.call("bdev_pvfs_delete", name=name, wipe=True) for name in "ab")
    assert first != second
    with contextlib.suppress(RpcError):
        daemon.call("pvfs_job_cancel", id=first)
    daemon.wait_for_jobs()
    assert (folder / "file").read_bytes().count(b"secret b") == 0


def test_many_clones_or_none(daemon, pool_file):
    daemon.add_volume("golden", 1)
    daemon.ctl("snapshot", "create", "golden@base")
    clone = ["snapshot", "clone", "golden@base"]
    assert len(daemon.ctl(*clone, "job{}", "--vm=ci{}", "--count=12").split()) == 12
    assert (daemon.volume("job12")["vm"], daemon.volume("job12")["origin"]) == (
        "ci12",
        "golden@base",
    )
    with pytest.raises(RuntimeError, match="'job3' already exists"):
        daemon.ctl(*clone, "a", "b", "job3", "--vm=ci")
    assert len(daemon.call("bdev_pvfs_list")) == 13
