"""ansible-playbook on this machine, as far as needs no host of its own. tests/lab does the rest."""

import json
import os

import pytest
import yaml

from harness.playbook import PlaybookError, playbook
from harness.process import BUILD, TOP, run
from harness.targets import MIB, make_file
from pvfs.declaration import Declaration

LOCAL = {"all": {"hosts": {"here": {"ansible_connection": "local"}}}}
ODD = "--vm 'é' $(reboot) <a>"


def run_tasks(folder, tasks, *flags, variables=None, **environment):
    play = {"hosts": "all", "gather_facts": False, "vars": variables or {}, "tasks": tasks}
    (folder / "book.yml").write_text(json.dumps([play]))
    return playbook(folder, folder / "book.yml", LOCAL, *flags, **environment)


@pytest.fixture
def declare(daemon, folder):
    def declare(volumes, *flags, vms=()):
        pools = [{"name": "pool", "device": str(folder / "a pool"), "size": "64 mib"}]
        shares = [{"name": "src", "vm": ODD, "path": str(folder)}] if vms else []
        lists = {"pools": pools, "volumes": volumes, "shares": shares, "vms": list(vms)}
        path = f"{BUILD}/bin:{os.environ['PATH']}"
        places = {"PVFS_RUN_DIR": str(daemon.run_dir), "PVFS_SHARES_DIR": str(folder / "shares")}
        return run_tasks(folder, [{"pvfs_storage": lists}], *flags, PATH=path, **places)

    return declare


def test_storage_follows_the_inventory_and_loses_nothing(daemon, declare, folder, connect):
    make_file(folder / "image", 4)
    run("sh", "-c", "echo , | sfdisk --sector-size 4096 --label gpt $0", folder / "image")
    image = {"image": str(folder / "image"), "image_format": "RAW"}
    volumes = [
        {"name": "a", "vm": ODD, "size": "8M"} | image,
        {"name": "b", "vm": "b", "size": "4M"},
    ]
    vms = [{"name": ODD, "priority": "HIGH", "max_iops": 5000}]

    assert declare(volumes, "--check", vms=vms) == 1
    assert not (folder / "a pool").exists()
    assert not (folder / "shares").exists()
    assert declare(volumes, vms=vms) == 1
    assert declare(volumes, vms=vms) == 0
    first = daemon.volume("a")
    assert (first["vm"], first["priority"], first["size_bytes"]) == (ODD, "high", 8 * MIB)
    assert first["block_size"] == 4096

    with pytest.raises(PlaybookError, match="volumes never shrink"):
        declare([{"name": "b", "state": "absent"}, volumes[0] | {"size": "4M"}])
    daemon.ctl("pool", "remove", "pool")
    # The pool is still known by its second header.
    with (folder / "a pool").open("r+b") as file:
        file.write(bytes(4096))
    declare([], vms=[])
    assert daemon.volume("a")["serial"] == first["serial"]
    assert connect(first["socket"]).ring.read(0, 8192) == (folder / "image").read_bytes()[:8192]

    with pytest.raises(PlaybookError, match="detach it first"):
        declare([{"name": "a", "state": "absent"}])
    declare([{"name": "b", "state": "absent"}])
    assert [volume["name"] for volume in daemon.call("bdev_pvfs_list")] == ["a"]
    assert f"vm={ODD}\n" in (folder / "shares/src.conf").read_text()


def test_clones_follow_the_inventory(daemon, declare, folder, connect):
    (folder / "image").write_bytes(data := os.urandom(MIB))
    volumes = [
        {
            "name": "web",
            "vm": ODD,
            "clone_of": "golden@base",
            "size": "2M",
            "snapshots": ["set-up"],
        },
        {"name": "web2", "vm": "web2", "clone_of": "web@set-up", "thin": False},
        {"name": "golden", "vm": "images", "snapshots": ["base"]}
        | {"image": str(folder / "image"), "image_format": "raw"},
    ]
    assert declare(volumes, "--check") == 1
    assert not daemon.call("pvfs_pool_list")
    assert (declare(volumes), declare(volumes)) == (1, 0)

    shown = [
        [daemon.volume(name)[key] for key in ("vm", "origin", "size_bytes", "thin")]
        for name in ("web", "web2")
    ]
    assert shown == [[ODD, "golden@base", 2 * MIB, True], ["web2", "web@set-up", 2 * MIB, False]]
    assert connect(daemon.volume("web2")["socket"]).ring.read(0, 8192) == data[:8192]


def test_the_example_inventory_fits_the_argument_spec(folder):
    inventory = yaml.safe_load((TOP / "ansible/inventory.example.yml").read_text())
    (variables,) = inventory["pvfs_hosts"]["hosts"].values()
    specs = yaml.safe_load((TOP / "ansible/roles/pvfs_host/meta/argument_specs.yml").read_text())
    options = specs["argument_specs"]["main"]["options"]
    tasks = [{"ansible.builtin.validate_argument_spec": {"argument_spec": options}}]

    assert run_tasks(folder, tasks, variables=variables) == 0
    declared = Declaration.of({k.removeprefix("pvfs_host_"): v for k, v in variables.items()})
    assert declared.volumes[1].size == 500 << 30

    variables["pvfs_host_volumes"][0]["sise"] = "1G"
    with pytest.raises(PlaybookError, match="sise"):
        run_tasks(folder, tasks, variables=variables)
