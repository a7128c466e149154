"""A volume that is the disk of a domain which is shut off, in libvirt's test driver."""

import json

import pytest

from harness.targets import make_file
from pvfs.commands import Actual
from pvfs.declaration import Declaration, RefusalError
from pvfs.volumes import volume_steps

SHUT_OFF = """<node><domain type='test' xmlns:test='http://libvirt.org/schemas/domain/test/1.0'>
    <name>my db</name><memory>65536</memory><os><type>hvm</type></os>
    <test:runstate>5</test:runstate>
    <devices><disk type='vhostuser'>
        <source type='unix' path='{}'/><target dev='vda' bus='virtio'/>
    </disk></devices></domain></node>"""


@pytest.fixture(autouse=True)
def domain(daemon, folder, monkeypatch):
    """It has volume `disk`, by way of a link to the run folder."""
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "pool", 64)))
    for name in ("disk", "free"):
        daemon.add_volume(name, 1, thin=True)
    (folder / "link").symlink_to(daemon.run_dir)
    (folder / "node.xml").write_text(SHUT_OFF.format(folder / "link/vhost/disk.sock"))
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", f"test://{folder}/node.xml")


def names(daemon):
    return [volume["name"] for volume in daemon.call("bdev_pvfs_list")]


def test_nothing_deletes_it(daemon):
    cause = "'disk' is a disk of domain 'my db'"
    with pytest.raises(RuntimeError, match=f"{cause}.*pvfsctl detach 'my db' disk"):
        daemon.ctl("volume", "delete", "disk")
    with pytest.raises(RuntimeError, match=cause):
        daemon.rpc_py("bdev_pvfs_delete", "disk")

    listed = {item["name"]: item for item in json.loads(daemon.ctl("volume", "list", "--json"))}
    declared = Declaration.of(
        {"pools": [], "shares": [], "vms": [], "volumes": [{"name": "disk", "state": "absent"}]}
    )
    with pytest.raises(RefusalError, match=cause):
        list(volume_steps(declared, Actual(True, {}, listed)))

    header, held, free = daemon.ctl("volume", "list").splitlines()
    assert (header[-6:], held[-5:], free[-1]) == ("DOMAIN", "my db", "-")
    daemon.rpc_py("bdev_pvfs_delete", "free")
    assert names(daemon) == ["disk"]


def test_while_libvirt_cannot_be_asked(daemon, folder):
    (folder / "node.xml").unlink()
    with pytest.raises(RuntimeError, match="cannot tell whether a domain has volume 'free'"):
        daemon.ctl("volume", "delete", "free")
    assert json.loads(daemon.ctl("volume", "list", "--json"))[0]["domains"] is None
    daemon.ctl("volume", "delete", "free", "--force")
    assert names(daemon) == ["disk"]


def test_a_domain_whose_volume_is_gone(daemon):
    assert "my db" not in daemon.ctl("doctor")
    daemon.ctl("pool", "remove", "pool")
    with pytest.raises(RuntimeError, match=r"(?s)'disk', which is gone.*detach 'my db' disk"):
        daemon.ctl("doctor")
    with pytest.raises(RuntimeError, match="has no volume 'free'"):
        daemon.ctl("detach", "my db", "free")
    # This driver cannot take a disk away. tests/lab has a real one do it.
    with pytest.raises(RuntimeError, match=r"not supported .* virDomainDetachDeviceFlags"):
        daemon.ctl("detach", "my db", "disk")
