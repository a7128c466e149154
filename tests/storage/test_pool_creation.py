"""A `pool create` makes its pool, or changes nothing."""

import concurrent.futures

import pytest

from harness.targets import MIB, RpcError


def test_a_refusal_leaves_the_device_as_it_was(daemon, folder):
    content = b"precious" * MIB
    (folder / "drive").write_bytes(content)
    base = daemon.add_file_bdev("base", folder / "drive")

    (daemon.state_dir / "state.json.new").mkdir()
    with pytest.raises(RpcError, match="cannot save"):
        daemon.add_pool(base, force=True)
    (daemon.state_dir / "state.json.new").rmdir()
    assert (folder / "drive").read_bytes() == content
    assert daemon.call("pvfs_pool_list") == []


def test_several_at_once(daemon, folder):
    def create(name, file):
        try:
            daemon.ctl("pool", "create", name, folder / file, "--size=32M", "--cluster=256K")
        except RuntimeError as error:
            return str(error)
        return ""

    names = ["a", "b", "c", "d", "e", "same", "same"]
    with concurrent.futures.ThreadPoolExecutor(len(names)) as threads:
        refusals = list(threads.map(create, names, (f"file{n}" for n in range(len(names)))))
    assert refusals[:5] == [""] * 5
    assert "a pool named 'same' already exists" in "".join(refusals)
    pools = daemon.call("pvfs_pool_list")
    assert sorted(pool["name"] for pool in pools if pool["online"]) == names[:-1]
    assert len(list(folder.glob("file*"))) == len(daemon.call("bdev_get_bdevs")) == 6


def test_sizes_that_cannot_be_had(daemon, folder):
    for size, cause in (("99999999T", "largest size, which is 1024 TiB"), ("1000T", "has .* free")):
        with pytest.raises(RuntimeError, match=cause):
            daemon.ctl("pool", "create", "p", folder / "new", "--size", size)
        assert not (folder / "new").exists()
