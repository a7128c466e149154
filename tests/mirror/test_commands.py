"""Mirrors and keys as an operator meets them: pvfsctl, rpc.py, the metrics and the inventory."""

import json
import os
import subprocess

import pytest

from harness import mirrors
from harness.disks import same
from harness.keys import write_key
from harness.mirrors import wait_for_health
from harness.process import BUILD, wait_until
from harness.targets import make_file
from pvfs.commands import Actual
from pvfs.converge import converge, plan
from pvfs.declaration import Declaration, RefusalError


def findings(daemon, *checks):
    words = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, "doctor", "--json"]
    found = json.loads(subprocess.run(words, capture_output=True, check=False).stdout)
    return [each for each in found if each["check"] in checks]


def test_the_runbook(start_daemon, folder, key_file):
    first, second, new = (folder / name for name in ("a", "b b", "c"))
    daemon = start_daemon()
    key = ["--key-file", key_file]
    daemon.ctl("pool", "create", "pool", first, "--mirror", second, "--size", "32M", *key)
    daemon.add_volume("disk", 4)
    assert f"{first} + {second}  healthy, encrypted" in daemon.ctl("pool", "list")
    assert [each["level"] for each in findings(daemon, "mirror")] == ["ok"]

    daemon.stop()
    second.unlink()
    daemon = start_daemon()
    daemon.wait_until_online("disk")
    assert "is degraded" in (status := daemon.ctl("pool", "status", "pool"))
    assert f"missing: {second}: No such file" in status
    (finding,) = findings(daemon, "mirror")
    assert finding["level"] == "problem"
    assert finding["fix"].endswith(f"pvfsctl pool replace pool '{second}' NEW")
    wait_until(lambda: daemon.page().find("pool_health", health="degraded"), "the metrics")
    assert (daemon.page().value("pool_drives"), daemon.page().value("pool_current_drives")) == (
        2,
        1,
    )
    with pytest.raises(RuntimeError, match="would keep the old key"):
        daemon.ctl("pool", "set-key", "pool", *key)
    with pytest.raises(RuntimeError, match="and not on"):
        daemon.ctl("pool", "replace", "pool", new, second)
    with pytest.raises(RuntimeError, match="the pool needs 32"):
        daemon.ctl("pool", "replace", "pool", second, new, "--size", "16M")
    assert not new.exists()

    daemon.ctl("pool", "replace", "pool", second, new, "--size", "32M")
    assert "0 repaired, 0 unreadable, 0 differing" in daemon.ctl("pool", "scrub", "pool")
    wait_until(lambda: daemon.page().find("pool_last_scrub_timestamp_seconds"), "the metrics")
    assert daemon.page().value("pool_current_drives") == 2

    daemon.ctl("pool", "detach", "pool", first)
    daemon.ctl("pool", "attach", "pool", first)
    daemon.ctl("pool", "remove", "pool")
    assert daemon.call("bdev_get_bdevs") == []
    with pytest.raises(RuntimeError, match="--accept-lost-writes"):
        daemon.ctl("pool", "import", first, *key)
    daemon.ctl("pool", "import", first, "--mirror", new, *key)
    assert daemon.volume("disk")["online"]


def test_rpc_py(daemon, key_file):
    for name in "abc":
        daemon.add_memory_bdev(name, 16)
    daemon.rpc_py(
        "pvfs_pool_create", "-n", "pool", "-b", "a", "--mirror-bdev", "b", "--key-file", key_file
    )
    daemon.rpc_py("pvfs_pool_attach", "pool", "c", "--replaces", "a")
    wait_for_health(daemon, "healthy")
    assert int(daemon.rpc_py("pvfs_pool_scrub", "pool"))
    daemon.rpc_py("pvfs_pool_set", "pool", "--scrub-interval-s", "60")
    daemon.rpc_py("pvfs_pool_set_key", "pool", "--key-file", key_file)
    daemon.rpc_py("pvfs_pool_detach", "pool", "b")
    (pool,) = json.loads(daemon.rpc_py("pvfs_pool_list"))
    assert (pool["base_bdev"], pool["scrub_interval_s"], pool["encrypted"]) == ("c", 60, True)


def test_a_drive_that_works_is_read_before_it_is_replaced(daemon, disk, folder):
    """It has a block that the other cannot read."""
    bad = mirrors.save(daemon, "drive", folder / "image").read_bytes().index(disk.model[:512])
    mirrors.set_faults(daemon, "drive", bad_offset=bad, bad_length=512)
    new = daemon.add_memory_bdev("new", 48)
    daemon.ctl("pool", "replace", "pool", "bdev:drive2", f"bdev:{new}")
    assert same(disk.read(), disk.model)


@pytest.fixture
def on_path(daemon, monkeypatch):
    monkeypatch.setenv("PVFS_RUN_DIR", str(daemon.run_dir))
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")


@pytest.mark.usefixtures("on_path")
def test_the_inventory_chooses_no_side_of_two_that_went_on_alone(daemon, folder, monkeypatch):
    a, b = (str(folder / name) for name in "ab")
    daemon.ctl("pool", "create", "pool", a, "--mirror", b, "--size", "32M")
    for drive in (None, a, b):
        if drive:
            daemon.ctl("pool", "import", drive, "--accept-lost-writes", "--force")
        daemon.ctl("pool", "remove", "pool")
    # As for drives on vfio-pci, which only pvfsd can read.
    monkeypatch.setattr("pvfs.pools._holds", lambda *_: False)

    def deploy(first, second):
        pools = [{"name": "pool", "device": first, "mirror": second}]
        converge(
            Declaration.of({"pools": pools, "volumes": [], "vms": []}), Actual.read(), [], print
        )

    with pytest.raises(RefusalError, match="gone on alone"):
        deploy(a, b)
    assert daemon.call("pvfs_pool_list") == []

    # A pool that was never a mirror gains the blank drive.
    c, d = (str(make_file(folder / name, 32)) for name in "cd")
    daemon.ctl("pool", "create", "pool", c)
    daemon.ctl("pool", "remove", "pool")
    deploy(c, d)
    assert len(mirrors.listing(daemon)["drives"]) == 2


@pytest.mark.usefixtures("on_path")
def test_the_inventory(daemon, folder, key_file):
    a, b, c = (str(folder / name) for name in "abc")

    def declared(**pool):
        pools = [{"name": "pool", "device": a, "size": "32M", "key_file": str(key_file)} | pool]
        return Declaration.of({"pools": pools, "volumes": [], "vms": []})

    def deploy(**pool):
        done = []
        converge(declared(**pool), Actual.read(), done, print)
        wait_for_health(daemon, "healthy")
        assert plan(declared(**pool), Actual.read()) == []
        return [command.split()[2] for command in done]

    assert deploy() == ["create"]
    assert deploy(mirror=b, scrub_days=7) == ["set", "attach"]
    assert deploy() == []
    key_file = write_key(folder / "new")
    assert deploy(device=c, mirror=b) == ["set-key", "replace"]
    daemon.ctl("pool", "remove", "pool")

    for change, cause in (
        ({"device": b, "key_file": None}, "holds an encrypted pool"),
        ({"key_file": None, "key_credential": "0f" * 32}, "and not the key"),
        ({"key_credential": "pvfs.main"}, "either key_file or"),
        ({"mirror": a}, "declared 2 times"),
    ):
        with pytest.raises(RefusalError, match=cause):
            plan(declared(**change), Actual.read())
    with pytest.raises(RefusalError, match="holds the pool 'pool'"):
        deploy(name="other", device=b, mirror=c)
    assert deploy(device=b, mirror=c) == ["import"]
    with pytest.raises(RefusalError, match="is on"):
        deploy()

    daemon.ctl("pool", "remove", "pool")
    blank = [str(make_file(folder / name, 32)) for name in "de"]
    assert deploy(device=blank[0], mirror=blank[1], key_file=None) == ["create"]
    with pytest.raises(RefusalError, match="is not encrypted"):
        deploy(device=blank[0])
