"""SPDK's own RPCs work on pools and volumes, or are refused with the call to use instead."""

import subprocess

import pytest

from harness.process import BUILD, wait_until
from harness.targets import RpcError, make_file
from harness.vring import Status


@pytest.mark.parametrize(
    ("method", "params", "instead"),
    [
        ("bdev_set_qos_limit", {"rw_ios_per_sec": 1000}, "pvfs_vm_set with max_iops"),
        ("bdev_get_iostat", {}, "bdev_pvfs_list"),
        ("bdev_reset_iostat", {}, "bdev_pvfs_list"),
        ("bdev_set_qd_sampling_period", {"period": 1000}, "the metrics"),
        ("bdev_enable_histogram", {"enable": False}, "the metrics"),
    ],
)
def test_calls_that_would_miss_a_guests_requests(shared_daemon, method, params, instead):
    daemon = shared_daemon
    daemon.export("disk", daemon.add_memory_bdev("memory", 1))
    for name in ("disk", daemon.call("bdev_get_bdevs", name="disk")[0]["uuid"]):
        with pytest.raises(RpcError, match=f"volume 'disk': use {instead}"):
            daemon.call(method, name=name, **params)
    with pytest.raises(RpcError, match="volume 'disk'"):
        daemon.call("bdev_get_iostat", names=["memory", "disk"])
    assert daemon.call(method, name=daemon.add_memory_bdev("other", 1), **params)


@pytest.mark.parametrize("away", [False, True])
def test_a_saved_config_brings_all_back_on_another_daemon(
    daemon, start_daemon, folder, connect, away
):
    daemon.add_pool(daemon.add_file_bdev("drive", make_file(folder / "drive", 64)), device="ssd")
    paths = [
        daemon.add_volume("pooled", 4, vm="é", thin=True, priority="high", max_iops=7000),
        daemon.export("whole", daemon.add_file_bdev("file", make_file(folder / "file", 1))),
    ]
    for path in paths:
        client = connect(path)
        assert client.ring.write(0, path.stem.encode().ljust(512)) == Status.OK
        client.close()
    daemon.call("bdev_pvfs_allow", name="pooled", client_uid=1234, client_profile="libvirt-1")
    daemon.call("pvfs_snapshot_create", volume="pooled", name="then")

    def facts(daemon):
        keys = ("name", "vm", "serial", "priority", "max_iops", "client_uid", "client_profile")
        volumes = [[volume.get(key) for key in keys] for volume in daemon.call("bdev_pvfs_list")]
        return volumes, daemon.call("pvfs_pool_list"), daemon.call("pvfs_snapshot_list")

    before = facts(daemon)
    if away:
        (folder / "drive").rename(folder / "away")
        daemon.call("bdev_uring_delete", name="drive")
        wait_until(lambda: not daemon.volume("pooled")["online"], "the pool to go")
    config = daemon.rpc_py("save_config")
    daemon.stop()
    if away:
        (folder / "away").rename(folder / "drive")

    other = start_daemon(folder / "other")
    command = [BUILD / "bin/rpc.py", "-s", other.rpc_socket, "load_config"]
    subprocess.run(command, input=config, text=True, timeout=60, check=True)
    assert facts(other) == before
    for name in ("pooled", "whole"):
        assert connect(other.volume(name)["socket"]).ring.read(0, 512).strip() == name.encode()
