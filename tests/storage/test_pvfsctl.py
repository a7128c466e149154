"""The operator's command, as an operator types it."""

import json
import os
import random
import shutil
import signal

import click
import pytest

from harness.process import BUILD, run
from harness.strace import Strace
from harness.targets import MIB, make_file
from harness.vring import Status
from pvfsctl.terms import Size
from pvfsctl.units import show_size


def listing(daemon, kind):
    return json.loads(daemon.ctl(kind, "list", "--json"))


def test_a_pools_life(daemon, folder, connect):
    file = folder / 'a "pool", é'
    daemon.ctl("pool", "create", "tank", file, "--size", "0.125 GiB", "--cluster", "1m")
    assert file.stat().st_blocks * 512 >= 128 * MIB

    path = daemon.ctl("volume", "create", "db", "10M", "--vm", "007").strip()
    client = connect(path)
    assert client.ring.write(0, b"1" * 512) == Status.OK
    daemon.ctl("volume", "resize", "db", "12 mib")
    daemon.ctl("snapshot", "create", "db", "monday")
    daemon.ctl("snapshot", "clone", "monday", "copy", "--vm", "two words")
    daemon.ctl("vm", "set", "007", "--priority", "HIGH")

    rows = [line.split() for line in daemon.ctl("volume", "list").splitlines()]
    assert rows[1][:6] == ["db", "007", "tank", "thick", "12", "MiB"]
    assert rows[1][-3:] == [daemon.volume("db")["serial"], "attached", "-"]
    assert daemon.ctl("vm", "list").splitlines()[1].split()[:3] == ["007", "high", "100"]
    assert daemon.ctl("snapshot", "list").splitlines()[1].split()[:3] == ["monday", "db", "tank"]
    assert daemon.ctl("pool", "list").split()[-1] == "online"

    client.close()
    before = [(volume["name"], volume["serial"]) for volume in listing(daemon, "volume")]
    daemon.ctl("pool", "remove", "tank")
    assert listing(daemon, "volume") == daemon.call("bdev_get_bdevs") == []
    assert daemon.ctl("pool", "import", file) == "tank\n"
    assert [(volume["name"], volume["serial"]) for volume in listing(daemon, "volume")] == before
    assert connect(daemon.volume("copy")["socket"]).ring.read(0, 512) == b"1" * 512

    daemon.ctl("volume", "delete", "db")
    daemon.ctl("snapshot", "delete", "monday")
    assert listing(daemon, "snapshot") == []


def test_refusals_name_their_cause_and_leave_nothing(daemon, folder):
    used = folder / "used"
    used.write_bytes(b"x" * 64 * MIB)
    for words, cause in [
        (["pool", "create", "p", used], "holds data"),
        (["pool", "create", "p", used, "--size", "1G"], "File exists"),
        (["pool", "create", "p", folder], "neither a file nor a block device"),
        (["pool", "create", "p", folder / "new"], "No such file"),
        (["pool", "create", "p!", folder / "new", "--size", "64M"], "'name' must be"),
        (["pool", "import", used], "holds no pool"),
        (["volume", "create", "v", "10", "--vm", "a"], "not a size with a unit"),
        (["volume", "create", "v", "1G", "--vm", "a"], "give --pool"),
        (["volume", "delete", "v"], "there is no volume 'v'"),
        (["--run-dir", folder, "vm", "list"], "is it running"),
    ]:
        with pytest.raises(RuntimeError, match=cause) as refusal:
            daemon.ctl(*words)
        assert "Traceback" not in str(refusal.value)
    assert daemon.call("bdev_get_bdevs") == []
    assert not (folder / "new").exists()
    assert used.read_bytes() == b"x" * 64 * MIB


def test_a_pool_grows_with_its_file(daemon, folder):
    file = folder / "file"
    daemon.ctl("pool", "create", "tank", file, "--size=64M")
    assert "The device has not grown" in daemon.ctl("pool", "grow", "tank")
    os.truncate(file, 128 * MIB)
    said = daemon.ctl("pool", "grow", "tank")
    (pool,) = daemon.call("pvfs_pool_list")
    assert pool["size_bytes"] > 120 * MIB
    assert said.endswith(f" to {show_size(pool['size_bytes'])}.\n")
    assert file.stat().st_blocks * 512 >= 128 * MIB


def test_a_check_repairs_or_fails(daemon, pool_file):
    def damage_a_header():
        with pool_file.open("r+b") as file:
            file.write(bytes(4096))

    daemon.add_volume("disk", 1)
    assert daemon.ctl("pool", "check", "pool").endswith("repaired: 0\nPool 'pool' is sound.\n")
    damage_a_header()
    assert "repaired: 1\nPool 'pool' is sound again" in daemon.ctl("pool", "check", "pool")
    report = json.loads(daemon.ctl("pool", "check", "pool", "--json"))
    assert (report["repaired_pages"], report["volumes_and_snapshots"]) == (0, 1)
    assert json.loads(daemon.rpc_py("pvfs_pool_check", "pool")) == report
    assert json.loads(daemon.rpc_py("pvfs_job_list")) == []
    with pytest.raises(RuntimeError, match="there is no job 99"):
        daemon.rpc_py("pvfs_job_cancel", 99)

    damage_a_header()
    with (
        Strace(daemon, "trace=fdatasync", "inject=fdatasync:error=EIO"),
        pytest.raises(RuntimeError, match="has damaged metadata, and cannot rewrite it"),
    ):
        daemon.ctl("pool", "check", "pool")


def test_a_file_that_cannot_be_allocated_needs_sparse(daemon, folder):
    small = folder / "small"
    small.mkdir()
    run("truncate", "--size=32M", folder / "image")
    run("mkfs.ext4", "-q", folder / "image")
    run("mount", folder / "image", small)
    try:
        for words in ([make_file(small / "old", 256)], [small / "new", "--size=256M"]):
            with pytest.raises(RuntimeError, match="free; --sparse"):
                daemon.ctl("pool", "create", "p", *words)
            daemon.ctl("pool", "create", "p", *words, "--sparse")
            assert daemon.call("pvfs_pool_list")[0]["size_bytes"] > 240 * MIB
            daemon.ctl("pool", "remove", "p")
        assert shutil.disk_usage(small).free > 16 * MIB
    finally:
        run("umount", "--lazy", small)


def test_a_dead_hosts_pool_is_imported_only_by_force(daemon, pool_file, folder, start_daemon):
    daemon.add_volume("disk", 1)
    daemon.stop(signal.SIGKILL)
    other = start_daemon(folder / "other")
    with pytest.raises(RuntimeError, match=r"is open on another host.*with --force"):
        other.ctl("pool", "import", pool_file)
    assert other.ctl("pool", "import", pool_file, "--force") == "pool\n"
    assert other.volume("disk")["online"]


def test_sizes():
    rng = random.Random(3)
    for _ in range(500):
        number, power = rng.randrange(1, 1000), rng.randrange(4)
        unit = rng.choice([str.lower, str.upper, str])("KMGT"[power] + rng.choice(["", "B", "iB"]))
        size = Size()(f"{number}{rng.choice(['', ' '])}{unit}{rng.choice(['', ' ', '\r'])}")
        assert size == number * 1024 ** (power + 1) == Size()(show_size(size))
    for bad in ["", "10", "0G", "-1G", "1e3M", "1,5G", "G", "1 GiBs", "9" * 40 + "M"]:
        with pytest.raises(click.BadParameter):
            Size()(bad)


def test_completion_in_bash(daemon, pool_file):
    daemon.add_volume("database", 1)
    script = """
        eval "$(pvfsctl completion bash)"
        compopt() { :; }
        COMP_WORDS=(pvfsctl volume resize da) COMP_CWORD=3
        _pvfsctl_completion pvfsctl
        echo "${COMPREPLY[@]}"
    """
    settings = [f"PATH={BUILD / 'bin'}:{os.environ['PATH']}", f"PVFS_RUN_DIR={daemon.run_dir}"]
    assert run("env", *settings, "bash", "-c", script) == "database\n"
