"""One host's volume on RBD or NVMe/TCP, against a scripted front end."""

import json
import signal
import stat
import time

import pytest

from harness.ceph import POOL
from harness.process import wait_until
from harness.relay import AUTHENTICATION_SEND, Relay
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

DATA = bytes(range(256)) * 16
only_rbd = pytest.mark.parametrize("disk", ["rbd"], indirect=True)
only_nvme = pytest.mark.parametrize("disk", ["nvme"], indirect=True)


def test_requests_counts_growth_and_a_restart(a, disk, connect):
    client = connect(a.socket, log=True)
    ring = client.ring
    assert ring.write(0, DATA * 300) == ring.run(Type.FLUSH) == Status.OK
    assert ring.clear(Type.WRITE_ZEROES, 512, 512) == Status.OK
    assert ring.clear(Type.DISCARD, 8 * MIB, 8 * MIB) == Status.OK
    expected = DATA[:512] + bytes(512) + (DATA * 300)[1024:]
    assert ring.read(0, len(expected)) == expected
    assert (a.volume["flush"], a.volume["lease"]) == ("device", "held")
    page = a.daemon.page
    assert page().value("requests_total", op="flush") == 1
    wait_until(lambda: 'state="held"' in page().text, "the lease's metric")

    disk.grow(40)
    wait_until(lambda: client.config(0, "<Q") == 40 * MIB // 512, "the new size")
    assert ring.write(39 * MIB, DATA) == Status.OK

    a.daemon.ctl("vm", "set", "vm", "--priority=high")
    before = json.loads(a.daemon.ctl("volume", "list", "--json"))[0]
    for how in (signal.SIGKILL, signal.SIGTERM):
        a.restart(how)
        client.reconnect(a.socket)
        assert ring.write(4096, DATA) == Status.OK
    after = json.loads(a.daemon.ctl("volume", "list", "--json"))[0]
    assert after["source"] == disk.source
    assert all(before[key] == after[key] for key in ("serial", "priority", "size_bytes"))
    assert ring.read(39 * MIB, 4096) == DATA


def test_the_key_is_in_one_private_file_until_the_volume_goes(a, disk, connect):
    client = connect(a.socket)
    assert client.ring.write(0, DATA) == Status.OK
    daemon = a.daemon
    shown = [daemon.call(method) for method in ("bdev_pvfs_list", "bdev_get_bdevs")]
    shown += [daemon.rpc_py("save_config"), daemon.page().text, daemon.log]
    assert disk.secret not in str(shown)
    files = (path for path in daemon.state_dir.parent.rglob("*") if path.is_file())
    (kept,) = (path for path in files if disk.secret.encode() in path.read_bytes())
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600

    client.close()
    wait_until(lambda: not a.volume["connected"], "the client to leave")
    daemon.ctl("volume", "delete", "disk")
    assert not kept.exists()
    wait_until(lambda: daemon.call("bdev_get_bdevs") == [], "the bdev to go")
    assert connect(a.connect().socket).ring.read(0, 4096) == DATA


@pytest.mark.parametrize("how", ["frozen", "killed"])
def test_a_lost_link_holds_up_nothing_else(a, disk, folder, connect, how):
    path = a.daemon.export("local", a.daemon.add_file_bdev("file", make_file(folder / "file", 1)))
    remote, local = connect(a.socket, log=True), connect(path)
    assert remote.ring.write(0, DATA) == Status.OK
    disk.server.freeze() if how == "frozen" else disk.server.stop(signal.SIGKILL)
    stuck = remote.ring.submit(Type.WRITE, 8, remote.memory.readable(DATA))

    def others_go_on(seconds):
        """Each of these would time out behind a reactor that waits."""
        for number in range(seconds * 4):
            assert local.ring.wait(local.ring.submit(Type.FLUSH), 5) == Status.OK
            a.daemon.call("pvfs_vm_set", vm="vm", weight=number + 1)
            time.sleep(0.25)
        assert not remote.ring.done(stuck)

    # Longer than NVMe's time-out, or than Ceph keeps a silent client.
    others_go_on(35)
    assert a.daemon.stop() == 0
    a.daemon = a.start()
    local.reconnect(a.daemon.wait_until_online("local"))
    others_go_on(3)
    assert not a.volume["online"]

    disk.server.thaw() if how == "frozen" else disk.start_server()
    remote.reconnect(a.daemon.wait_until_online("disk"))
    assert remote.ring.wait(stuck, 120) == Status.OK
    assert remote.ring.read(0, 8192) == DATA * 2


def test_requests_go_on_when_a_long_lost_link_returns(a, disk, connect):
    client = connect(a.socket)
    assert client.ring.write(0, DATA) == Status.OK
    disk.server.freeze()
    stuck = client.ring.submit(Type.WRITE, 8, client.memory.readable(DATA))
    time.sleep(45)
    disk.server.thaw()
    assert client.ring.wait(stuck, 120) == Status.OK
    time.sleep(5)
    assert client.ring.write(8192, DATA) == Status.OK
    assert client.ring.read(0, 12288) == DATA * 3
    assert a.volume["errors"] == 0


@only_nvme
def test_it_reconnects_after_an_authentication_that_timed_out(new_host, disk, connect):
    with Relay(disk.port) as relay:
        host = new_host("a").connect(
            source=disk.source.replace(f":{disk.port}/", f":{relay.port}/")
        )
        client = connect(host.socket)
        assert client.ring.write(0, DATA) == Status.OK

        relay.lose_next(AUTHENTICATION_SEND)
        stuck = client.ring.submit(Type.WRITE, 8, client.memory.readable(DATA))
        assert client.ring.wait(stuck, 90) == Status.OK
        assert relay.has_lost
        assert client.ring.read(0, 8192) == DATA * 2


def refusal(host, **changes):
    with pytest.raises(RuntimeError) as refused:
        host.connect(**changes)
    wait_until(lambda: host.daemon.call("bdev_get_bdevs") == [], "no bdev")
    assert list(host.daemon.state_dir.glob("keys/*")) == []
    return str(refused.value)


@only_rbd
def test_images_that_cannot_be_used(new_host, disk, ceph, folder):
    host = new_host("a")
    assert "No such file" in refusal(host, source=f"rbd:{POOL}/missing")
    assert "the Ceph pool 'missing'" in refusal(host, source="rbd:missing/image")
    (folder / "wrong").write_text(disk.secret[:20] + disk.secret[20:36].swapcase() + "AA==")
    assert "cannot connect to Ceph as client.pvfs" in refusal(host, key_file=folder / "wrong")
    ceph.rbd("config", "image", "set", disk.image, "rbd_cache", "true")
    assert "sets rbd_cache" in refusal(host)
    ceph.rbd("create", "--size=1M", "--image-feature=layering", f"{disk.image}-bare")
    assert "exclusive-lock" in refusal(host, source=f"{disk.source}-bare")


@only_nvme
def test_targets_that_cannot_be_used(new_host):
    assert "does it allow nqn.2026-12.org.example:c" in refusal(new_host("c"))


def test_a_remote_disk_is_only_a_whole_volume(a):
    base, call = a.volume["base_bdev"], a.daemon.call
    call("bdev_pvfs_delete", name="disk")
    with pytest.raises(RpcError, match="can only be a whole volume"):
        a.daemon.add_pool(base, force=True)
    with pytest.raises(RpcError, match="locked as a whole"):
        a.daemon.export("part", call("bdev_split_create", base_bdev=base, split_count=2)[0])
