"""A snapshot's name never comes to mean another VM's snapshot."""

import json
import signal

import pytest

from harness.checksum import crc32c
from harness.process import wait_until
from harness.targets import RpcError, make_file
from harness.vring import Status


@pytest.fixture
def two_pools(daemon, folder, connect):
    """Pool p has volume vp, which begins with p's, and likewise q."""
    for name in "pq":
        base = daemon.add_file_bdev(f"base-{name}", make_file(folder / name, 32))
        daemon.add_pool(base, name, cluster_kib=256)
        client = connect(daemon.add_volume(f"v{name}", 1, name, vm=name, thin=True))
        assert client.ring.write(0, name.encode() * 512) == Status.OK
        client.close()
    daemon.call("pvfs_snapshot_create", volume="vp", name="daily")


def drop_names_from_state(daemon):
    """As release 0.1.0 wrote the file."""
    path = daemon.state_dir / "state.json"
    state = json.loads(path.read_text())
    members = json.dumps({key: state[key] for key in ("host_id", "pools", "volumes")})[1:]
    path.write_text(f'{{"format": 1, "crc32c": {crc32c(members.encode())},\n{members}')


def first_byte_of_clone(daemon, connect, snapshot, name):
    path = daemon.ctl("snapshot", "clone", snapshot, name, "--vm=clone").strip()
    return connect(path).ring.read(0, 512)[:1]


@pytest.mark.parametrize("restart", [False, True])
def test_a_pool_that_is_away_keeps_its_names(daemon, two_pools, start_daemon, folder, restart):
    (folder / "p").rename(folder / "away")
    if restart:
        daemon.stop(signal.SIGKILL)
        daemon = start_daemon()
    else:
        daemon.call("bdev_uring_delete", name="base-p")
    wait_until(lambda: not daemon.call("pvfs_pool_list")[0]["online"], "the pool to go")
    daemon.wait_until_online("vq")

    with pytest.raises(RpcError, match="pool 'p' is offline"):
        daemon.call("pvfs_snapshot_delete", name="daily")
    with pytest.raises(RpcError, match="exists"):
        daemon.call("bdev_pvfs_set", name="vq", new_name="vp")
    daemon.call("pvfs_snapshot_create", volume="vq", name="daily")
    with pytest.raises(RpcError, match="say vp@daily or vq@daily"):
        daemon.call("pvfs_snapshot_delete", name="daily")
    daemon.call("pvfs_snapshot_delete", name="vq@daily")
    daemon.call("pvfs_snapshot_create", volume="vq", name="other")
    daemon.call("pvfs_snapshot_delete", name="other")


def test_a_name_that_two_pools_have(daemon, two_pools, start_daemon, folder, connect):
    daemon.stop()
    drop_names_from_state(daemon)
    (folder / "p").rename(folder / "away")
    daemon = start_daemon()
    daemon.wait_until_online("vq")
    daemon.call("pvfs_snapshot_create", volume="vq", name="daily")
    with pytest.raises(RpcError, match=r"'p' is offline, and may have .*: say q/daily"):
        daemon.call("pvfs_snapshot_delete", name="daily")

    (folder / "away").rename(folder / "p")
    daemon.wait_until_online("vp")
    for words in (
        ["clone", "daily", "c", "--vm=c"],
        ["export", "daily", folder / "out", "--format=raw"],
        ["delete", "daily"],
    ):
        with pytest.raises(RuntimeError, match="say vp@daily or vq@daily"):
            daemon.ctl("snapshot", *words)
    for reference, cause in [
        ("r/daily", "no pool 'r'"),
        ("p/x", "no snapshot 'x' in pool 'p'"),
        ("p" * 99 + "/", "no pool"),
        ("p" * 999 + "/", "no snapshot"),
        ("/", "no pool"),
        ("vp@" + "x" * 999, "no snapshot"),
        ("@daily", "no snapshot"),
        ("q/vp@daily", "no snapshot 'vp@daily' in pool 'q'"),
    ]:
        with pytest.raises(RpcError, match=cause):
            daemon.call("pvfs_snapshot_delete", name=reference)

    daemon.ctl("snapshot", "export", "q/daily", folder / "out", "--format=raw")
    assert (folder / "out").read_bytes()[:1] == b"q"
    assert first_byte_of_clone(daemon, connect, "p/daily", "c1") == b"p"
    daemon.rpc_py("pvfs_snapshot_delete", "q/daily")
    assert first_byte_of_clone(daemon, connect, "daily", "c2") == b"p"
