"""pvfsctl attach, against libvirt's parser in its test driver. tests/lab has real domains."""

import pytest

from harness.targets import RpcError
from pvfs.declaration import Vm
from pvfs.domains import new_domain
from pvfsctl.domain import SHARE_RAM, Definition

HOST = """<capabilities><host>{}
    <secmodel><model>dac</model><baselabel type='kvm'>+64055:+64055</baselabel></secmodel>
</host></capabilities>"""
APPARMOR = HOST.format("<secmodel><model>apparmor</model></secmodel>")


def domain(inside="", disks=""):
    return f"""<domain type='test'><name>vm</name><memory>65536</memory><vcpu current='1'>6</vcpu>
        <uuid>00000000-0000-0000-0000-000000000001</uuid><os><type>hvm</type></os>{inside}
        <devices>{disks}</devices></domain>"""


@pytest.fixture
def attach(daemon, folder, socket_path):
    def attach(xml, *words, name="vm"):
        (folder / "node.xml").write_text(f"<node>{xml}</node>")
        return daemon.ctl("attach", f"--connect=test://{folder}/node.xml", name, "disk", *words)

    return attach


def test_the_xml_has_queues_reconnect_and_a_free_name(attach, daemon, socket_path):
    first = "<disk type='file'><source file='/a'/><target dev='vda' bus='virtio'/></disk>"
    disk = attach(domain(SHARE_RAM, first), "--xml")
    for part in ('queues="6"', '<reconnect enabled="yes"', 'dev="vdb"', f'path="{socket_path}"'):
        assert part in disk
    assert attach(domain(SHARE_RAM, first + disk)).strip().endswith(daemon.volume("disk")["serial"])


def test_refusals_name_their_fix(attach, connect, socket_path):
    with pytest.raises(RuntimeError, match="add <memoryBacking>"):
        attach(domain())
    with pytest.raises(RuntimeError, match="libvirt: Domain not found"):
        attach(domain(SHARE_RAM), name="nobody")
    connect(socket_path)
    with pytest.raises(RuntimeError, match="has another client"):
        attach(domain(SHARE_RAM))


def test_a_new_domain_keeps_its_odd_name(attach):
    name = "<a> & 'é'"
    xml = new_domain(Vm(name, {}, True, None, 3, ""), 64 << 20, on_nvme=True)
    xml = xml.replace('"kvm"', '"test"').replace(' arch="x86_64" machine="q35"', "")
    assert 'queues="3"' in attach(xml, "--xml", name=name)


@pytest.mark.parametrize(
    ("inside", "shared"),
    [
        ("<cpu><numa><cell memAccess='shared'/></numa></cpu>", True),
        (SHARE_RAM + "<cpu><numa><cell/><cell memAccess='private'/></numa></cpu>", False),
        ("<memoryBacking><hugepages/></memoryBacking>", False),
    ],
)
def test_shared_ram(inside, shared):
    assert Definition(domain(inside)).shares_ram == shared


def test_what_a_qemu_runs_as():
    usual = Definition(domain())
    assert usual.users(APPARMOR) == ("+64055", "+64055")
    assert usual.profile(APPARMOR) == "libvirt-00000000-0000-0000-0000-000000000001"
    assert usual.profile(HOST.format("")) is None
    assert Definition(domain("<seclabel type='none'/>")).profile(APPARMOR) is None
    own = "<seclabel type='static' model='dac'><label>db:kvm</label></seclabel>"
    assert Definition(domain(own)).users(APPARMOR) == ("db", "+64055")


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ({"client_profile": "libvirt-1"}, "needs 'client_uid'"),
        ({"client_uid": -1}, "a user's number"),
        ({"client_uid": 1, "client_profile": "a (enforce)"}, "1 to 127 letters"),
        ({"client_uid": 1, "client_profile": "a" * 128}, "1 to 127 letters"),
    ],
)
def test_bad_grants(shared_daemon, grant, cause):
    shared_daemon.export("disk", shared_daemon.add_memory_bdev("memory", 1))
    with pytest.raises(RpcError, match=cause):
        shared_daemon.call("bdev_pvfs_allow", name="disk", **grant)
    assert "client_uid" not in shared_daemon.volume("disk")
