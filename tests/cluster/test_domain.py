"""The storage domain's image, in QEMU with an emulated NVMe controller."""

import contextlib
import json
import re
import signal
import socket
import subprocess
from xml.etree import ElementTree

import libvirt
import pytest
from elftools.elf.elffile import ELFFile

from harness.domain import (
    DRIVE_ADDRESS,
    IMAGE,
    NQN_PREFIX,
    DomainVm,
    Initiator,
    allow,
    attach_controller,
    connect_volume,
    free_port,
    host_nqn,
    kernel_line,
    make_disks,
    new_key,
    unpack_initramfs,
)
from harness.fio import VerifiedLoad
from harness.guest import Guest, trouble_in
from harness.playbook import PlaybookError, playbook
from harness.process import BUILD, TOP, run, wait_until
from harness.qemu import vhost_disk
from harness.strace import Strace
from harness.targets import RpcError

A, B = host_nqn("a"), host_nqn("b")


@pytest.fixture
def form():
    return "raw"


@pytest.fixture
def start_vm(folder, form):
    """Each on the same disks and port."""
    make_disks(folder / "domain", 128, form)
    port, started = free_port(), []

    def start(**options):
        if started:
            print(started[-1].console)
        started.append(DomainVm(folder / "domain", port, **options))
        return started[-1]

    yield start
    for domain in started:
        domain.stop()
    print(started[-1].console)


@pytest.fixture
def domain(start_vm, key):
    """Volume `disk`, which host A may use."""
    domain = start_vm()
    domain.wait_for_line("pvfsd is ready")
    assert f"NVMe controller at {DRIVE_ADDRESS}" in domain.console
    domain.ctl("pool", "create", "pool", DRIVE_ADDRESS)
    assert domain.ctl("volume", "create", "disk", "32M", "--vm", "vm") == f"{NQN_PREFIX}disk\n"
    allow(domain, "disk", A, key)
    return domain


def test_the_image_holds_no_other_program(folder):
    root = unpack_initramfs(IMAGE / "initramfs", folder / "root")
    files = {str(path.relative_to(root)): path for path in root.rglob("*") if not path.is_dir()}
    names, needed = {}, set()
    for name, path in files.items():
        with path.open("rb") as file:
            elf = ELFFile(file)
            if name.startswith("modules/"):
                assert elf["e_type"] == "ET_REL"
                continue
            tags = list(elf.get_section_by_name(".dynamic").iter_tags())
            assert not {tag["d_tag"] for tag in tags} & {"DT_RPATH", "DT_RUNPATH"}
            needed |= {tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"}
            names[name] = [tag.soname for tag in tags if tag["d_tag"] == "DT_SONAME"]

    assert names.pop("init") == []
    assert {soname for (soname,) in names.values()} == needed
    assert not [name for name in needed if "rbd" in name or "rados" in name]
    runnable = {name for name, path in files.items() if path.stat().st_mode & 0o111}
    assert runnable == {"init", "lib64/ld-linux-x86-64.so.2"}
    symbols = run("nm", IMAGE / "init")
    assert "spdk_nvmf_transport_tcp" in symbols
    assert "vhost" not in symbols

    done = subprocess.run([files["init"]], capture_output=True, text=True, check=False)
    assert (done.returncode, "first process" in done.stderr) == (1, True)


def as_libvirt_reads(text):
    """Its test driver checks the schema, and needs no daemon."""
    with contextlib.closing(libvirt.open("test:///default")) as connection:
        text = text.replace('type="kvm"', 'type="test"')
        domain = connection.defineXMLFlags(text, libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
        defined = ElementTree.fromstring(domain.XMLDesc())
        domain.undefine()
    return defined


def test_libvirt_takes_the_definition():
    text = (IMAGE / "domain.xml").read_text()
    defined = as_libvirt_reads(text)
    assert defined.findtext("on_crash") == defined.findtext("on_reboot") == "restart"
    assert defined.find("devices/hostdev/source/address").get("bus") == "0x5e"
    with pytest.raises(libvirt.libvirtError, match="validate"):
        as_libvirt_reads(text.replace("<on_crash>restart", "<on_crash>again"))


def test_the_role_checks_its_settings_and_fills_the_definition(folder):
    """Not its steps on a host, which need libvirt's daemon."""
    role, xml = TOP / "ansible/roles/pvfs_domain", folder / "domain.xml"
    tasks = [
        {"import_role": {"name": str(role), "tasks_from": "settings"}},
        {"template": {"src": str(role / "templates/domain.xml.j2"), "dest": str(xml)}},
    ]
    book = folder / "book.yml"
    book.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))

    def play(**settings):
        variables = {f"pvfs_domain_{name}": value for name, value in settings.items()}
        playbook(
            folder, book, {"all": {"hosts": {"h": variables | {"ansible_connection": "local"}}}}
        )

    drives = ["0000:5E:00.0", "0001:06:1f.7"]
    network = {"address": "10.1.0.2/16", "gateway": "10.1.0.1", "network": 'a"<&'}
    play(drives=drives, cores=2, cpus=[6, 7], idle_sleep="100ms", **network)
    defined = as_libvirt_reads(xml.read_text())
    line = "pvfs_address=10.1.0.2/16 pvfs_gateway=10.1.0.1 -- --cores=1-2 --idle-sleep=100ms"
    assert defined.findtext("os/cmdline").endswith(line)
    assert defined.find("devices/interface/source").get("network") == 'a"<&'
    assert [at.get("slot") for at in defined.findall("devices/hostdev/address")] == ["0x10", "0x11"]
    assert [pin.get("cpuset") for pin in defined.findall("cputune/vcpupin")] == ["6", "7"]

    with pytest.raises(PlaybookError) as refusal:
        play(
            name="a/b",
            drives=["5e:00.0"],
            address="10.1.0.2/16 init=/x",
            memory_mib=512,
            cpus=[1, 2],
        )
    named = set(re.findall(r'"msg": "pvfs_domain_(\w+)', str(refusal.value)))
    assert named == {"name", "drives", "address", "memory_mib", "cores"}


@pytest.mark.parametrize("form", ["qcow2"])
def test_hosts_flushes_fencing_and_a_power_cut(domain, start_vm, key, start_host, folder):
    first, second = start_host("a"), start_host("b")
    for nqn, its_key in [(B, key), (A, new_key(folder / "other")), (A, None)]:
        with pytest.raises(RpcError):
            attach_controller(first, domain.port, "disk", nqn, its_key)
    assert f"does not allow host '{B}'" in domain.console
    allow(domain, "disk", B, key)
    wait_until(lambda: domain.call("bdev_pvfs_list")[0]["allocated_bytes"] == 32 << 20, "clusters")

    old = Initiator(first, domain.port, "disk", A, key)
    new = Initiator(second, domain.port, "disk", B, key)
    assert (old.register(1), old.reserve(1), new.register(2)) == (0, 0, 0)
    assert old.write(0, b"f" * 4096) == old.flush() == 0
    # The drive has a volatile cache, so the domain flushes it unasked.
    with Strace(domain, "trace=fdatasync") as trace:
        assert old.write(4096, b"u" * 4096) == 0
    assert [line for line in trace.calls() if "drive.qcow2" in line]
    assert domain.page().value("requests_total", volume="disk", op="write") == 2
    assert new.reserve(2, preempting=1) == 0

    domain.stop(signal.SIGKILL)
    domain = start_vm()
    domain.wait_for_line("volume disk is online")
    old.wait_for_connection(domain, "disk", A)
    new.wait_for_connection(domain, "disk", B)
    assert new.registrants() == {2: True}
    assert old.write(0, bytes(512)) == Initiator.CONFLICT
    assert new.read(0, 4096) == b"f" * 4096
    assert new.read(4096, 4096) == b"u" * 4096
    assert new.write(0, bytes(512)) == 0
    assert "DHHC-1" not in domain.console


def test_a_guest_only_pauses_while_the_domain_is_killed(
    domain, start_vm, key, start_host, folder, scale
):
    host = start_host()
    with Guest(
        folder / "guest", vhost_disk(connect_volume(host, domain.port, "disk", A, key))
    ) as guest:
        guest.use_driver("pvfs")
        (disk,) = guest.disks().values()
        guest.sh("echo 0 >/proc/sys/kernel/hung_task_timeout_secs")
        load = VerifiedLoad(guest, disk)

        kills = scale(2, 10)
        for number in range(kills):
            guest.sh(f"""
                head -c 65536 /dev/urandom | tee -a flushed >block
                dd if=block of=/dev/{disk} bs=64k seek={256 + number} oflag=direct conv=fsync
            """)
            load.wait_for_requests()
            domain.stop(signal.SIGKILL)
            domain = start_vm()
            domain.wait_for_line("volume disk is online")
        load.wait_for_requests()
        load.stop()
        guest.sh(f"dd if=/dev/{disk} bs=64k skip=256 count={kills} iflag=direct | cmp - flushed")
        assert host.volume("disk")["errors"] == 0
        assert guest.kernel_trouble() == []
    assert trouble_in(domain.console) == []


def test_management_outlasts_its_clients_and_the_button_powers_off(domain):
    for leftover in (b"", b'{"jsonrpc": "2.0", "meth', b"no JSON\n"):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(domain.rpc_socket))
            client.sendall(leftover)
        assert "disk" in domain.ctl("export", "list")
    assert len(run(BUILD / "bin/rpc.py", "-s", domain.rpc_socket, "rpc_get_methods")) > 2000
    (pool,) = json.loads(domain.ctl("pool", "list", "--json"))
    assert pool["source"] == DRIVE_ADDRESS

    domain.qmp("system_powerdown")
    assert domain.child.wait(60) == 0
    assert "powering off" in domain.console
    assert trouble_in(domain.console) == []


def test_several_cores_and_many_volumes(start_vm, key, start_host):
    """They need more hugepages than it reserves at first."""
    line = kernel_line("10.0.2.15/24 pvfs_gateway=10.0.2.2", "--cores=1-2")
    domain, host = start_vm(line=line, devices=["-smp", 3]), start_host()
    domain.wait_for_line("pvfsd is ready")
    assert "plain memory" not in domain.console
    domain.ctl("pool", "create", "pool", DRIVE_ADDRESS, "--cluster", "1M")
    disks = []
    for number in range(12):
        name = f"disk{number}"
        domain.call("construct_pvfs_bdev", name=name, vm=name, pool="pool", size_mib=1, thin=True)
        domain.call("pvfs_export_allow", volume=name, host_nqn=A, key=key.read_text())
        disks.append(Initiator(host, domain.port, name, A, key))
        assert disks[-1].write(0, bytes([number]) * 8192) == 0
    assert [disk.read(0, 8192) for disk in disks] == [bytes([n]) * 8192 for n in range(12)]
    assert len(domain.page().find("reactor_seconds_total", mode="busy")) == 2

    domain.qmp("system_powerdown")
    assert domain.child.wait(60) == 0
    assert trouble_in(domain.console) == []


def test_a_wrong_address_is_named_and_a_failure_reboots(start_vm):
    domain = start_vm(line=kernel_line("10.0.2.15"))
    domain.wait_for_line("needs an IPv4 address", count=2)
