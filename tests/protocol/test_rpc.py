"""The JSON-RPC methods, and rpc.py."""

import json
import stat
import subprocess

import pytest

from harness.process import BUILD, run
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status

GOOD = {"name": "disk", "vm": "vm", "base_bdev": "memory"}
UUID = "0123abcd-4567-49ef-8123-456789abcdef"

BAD = [
    ({"name": None}, "'name' is missing"),
    ({"vm": None}, "'vm' is missing"),
    ({"base_bdev": None}, "give either 'pool'"),
    ({"pool": "p", "size_mib": 1}, "give either 'pool'"),
    ({"size_mib": 1}, "go with 'pool'"),
    ({"base_bdev": None, "pool": "p"}, "'size_mib' is missing"),
    ({"base_bdev": None, "pool": "p", "size_mib": 0}, "'size_mib' must be"),
    ({"base_bdev": None, "pool": "p", "size_mib": 1}, "no pool 'p'"),
    ({"name": 7}, "'name' must be 1 to 63"),
    ({"name": "a\0b"}, "'name' must be 1 to 63"),
    *[({"name": name}, "'name' must be 1 to 63") for name in ["", "../x", ".x", "-x", "a b", "é"]],
    ({"name": "x" * 64}, "'name' must be 1 to 63"),
    ({"name": "memory"}, "'memory' already exists"),
    *[({"vm": vm}, "'vm' must be 1 to 255") for vm in ["", "a\nb", "x" * 256]],
    ({"base_bdev": "absent"}, "no bdev 'absent'"),
    ({"base_bdev": "é" * 1000}, "no bdev 'é"),
    ({"base_bdev": "x" + "é" * 1000}, "no bdev 'xé"),
    ({"base_bdev": "large-blocks", "block_size": 512}, "'block_size' 512 is below"),
    ({"base_bdev": "with-metadata"}, "has metadata"),
    ({"priority": "urgent"}, "'priority' must be high, normal or low"),
    *[({"weight": weight}, "'weight' must be") for weight in [0, 10001, -1, 1.5, "9", 2**32 + 1]],
    *[({key: -1}, f"'{key}' must be") for key in ["max_iops", "max_mbps", "latency_target_us"]],
    ({"device": "a b"}, "'device' must be"),
    ({"base_bdev": None, "pool": "p", "size_mib": 1, "device": "d"}, "a pool has its own"),
    ({"block_size": 1024}, "'block_size' must be 512 or 4096"),
    ({"read_only": "yes"}, "'read_only' must be true or false"),
    ({"uuid": "nonsense"}, "'uuid' must be a UUID"),
    ({"colour": "red"}, "unknown parameter 'colour'"),
]


def test_bad_parameters_are_named_and_leave_nothing(daemon):
    daemon.add_memory_bdev("memory", 1)
    daemon.add_memory_bdev("large-blocks", 1, block=4096)
    daemon.call("bdev_null_create", name="with-metadata", num_blocks=8, block_size=512, md_size=8)
    for change, cause in BAD:
        params = {key: value for key, value in (GOOD | change).items() if value is not None}
        with pytest.raises(RpcError) as refusal:
            daemon.call("construct_pvfs_bdev", **params)
        assert cause in str(refusal.value), change

    assert daemon.call("bdev_pvfs_list") == []
    assert not list((daemon.run_dir / "vhost").iterdir())
    assert daemon.call("construct_pvfs_bdev", **GOOD) == "disk"


@pytest.mark.parametrize(
    ("method", "params", "cause"),
    [
        ("construct_pvfs_bdev", "[1]", "must be an object"),
        ("bdev_pvfs_delete", '{"name": "a", "name": "b"}', "'name' is given twice"),
        ("bdev_pvfs_delete", '{"name": "absent"}', "no volume 'absent'"),
        ("bdev_pvfs_delete", "{}", "'name' is missing"),
        ("bdev_pvfs_list", '{"x": {"y": []}}', "unknown parameter 'x'"),
    ],
)
def test_bad_calls(daemon, method, params, cause):
    request = f'{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}'
    with pytest.raises(RpcError, match=cause):
        daemon.exchange(request.encode())


def test_nothing_else_may_write_to_a_volume_or_its_base(daemon, socket_path):
    for bdev in ("memory", "disk"):
        with pytest.raises(RpcError, match=f"'{bdev}' is in use"):
            daemon.export("second", bdev)
        with pytest.raises(RpcError, match="not permitted"):
            daemon.call("bdev_passthru_create", base_bdev_name=bdev, name=f"over-{bdev}")
    assert not stat.S_IMODE(socket_path.stat().st_mode) & 0o022
    assert not stat.S_IMODE(daemon.rpc_socket.stat().st_mode) & 0o022


def test_delete_is_refused_while_attached_and_keeps_the_data(daemon, socket_path, connect):
    client = connect(socket_path)
    assert client.ring.write(0, b"d" * 512) == Status.OK
    with pytest.raises(RpcError, match="is attached"):
        daemon.call("bdev_pvfs_delete", name="disk")
    for _ in range(20):
        client.close()
        assert daemon.call("bdev_pvfs_delete", name="disk") is True
        assert not socket_path.exists()
        client = connect(daemon.export("disk", "memory"))
        assert client.ring.read(0, 512) == b"d" * 512


def test_a_socket_that_cannot_be_made_leaves_no_volume(start_daemon, folder):
    daemon = start_daemon(folder / ("d" * 25))
    daemon.add_memory_bdev("memory", 1)
    obstacle = daemon.run_dir / "vhost/disk.sock"
    obstacle.write_text("mine")
    with pytest.raises(RpcError, match="cannot listen at"):
        daemon.export("disk", "memory")
    assert obstacle.read_text() == "mine"
    with pytest.raises(RpcError, match="at most 107 bytes"):
        daemon.export("x" * 63, "memory")
    daemon.export("other", "memory")


def test_a_read_only_base_needs_a_read_only_volume(daemon, folder):
    path = str(make_file(folder / "file", 1))
    daemon.call("bdev_aio_create", name="base", filename=path, block_size=512, readonly=True)
    with pytest.raises(RpcError, match="set read_only"):
        daemon.export("disk", "base")
    assert daemon.export("disk", "base", read_only=True).exists()


def test_serials_are_unique(daemon):
    daemon.export("one", daemon.add_memory_bdev("a", 1), uuid=UUID.upper())
    assert daemon.volume("one")["serial"] == "pvfs-0123abcd456749e"
    daemon.add_memory_bdev("b", 1)
    for uuid, cause in (
        (UUID, "serial of volume 'one'"),
        (UUID[:-1] + "0", "serial of volume 'one'"),
    ):
        with pytest.raises(RpcError, match=cause):
            daemon.export("two", "b", uuid=uuid)


def test_policy_belongs_to_the_vm(daemon):
    vm = 'a "b" <c> $(d) é%s'
    daemon.export("one", daemon.add_memory_bdev("a", 1), vm=vm, priority="HIGH")
    daemon.export("two", daemon.add_memory_bdev("b", 1), vm=vm, weight=300)
    listed = [(v["vm"], v["priority"], v["weight"]) for v in daemon.call("bdev_pvfs_list")]
    assert listed == [(vm, "high", 300)] * 2


def test_what_a_guest_wrote_is_not_examined(daemon, folder):
    path = make_file(folder / "file", 8)
    subprocess.run(
        ["sfdisk", "-q", path],
        input=b"label: gpt\n,,7C5222BD-8F5D-4087-9C00-BF9843C7B58C",
        check=True,
    )
    daemon.export("disk", daemon.add_file_bdev("base", path))
    daemon.call("bdev_wait_for_examine")
    assert [bdev["name"] for bdev in daemon.call("bdev_get_bdevs")] == ["base", "disk"]


@pytest.mark.parametrize("method", ["construct_pvfs_bdev", "bdev_pvfs_create"])
def test_rpc_py(daemon, method):
    assert daemon.rpc_py("bdev_malloc_create", "-b", "memory", 2, 512) == "memory\n"
    flags = ["--priority", "low", "--weight", 7, "--block-size", 4096, "--read-only"]
    assert (
        daemon.rpc_py(method, "--name", "disk", "--vm", "a b", "-b", "memory", *flags) == "disk\n"
    )
    (volume,) = json.loads(daemon.rpc_py("bdev_pvfs_list"))
    expected = {"vm": "a b", "priority": "low", "weight": 7, "block_size": 4096, "read_only": True}
    assert volume.items() >= (expected | {"size_bytes": 2 * MIB}).items()

    daemon.rpc_py("bdev_pvfs_delete", "disk")
    with pytest.raises(RuntimeError, match=r"(?s)ended with 1.*no volume 'disk'"):
        daemon.rpc_py("bdev_pvfs_delete", "disk")
    assert "--base-bdev" in run(BUILD / "bin/rpc.py", method, "--help")
    assert method in run(BUILD / "bin/rpc.py", "--help")
