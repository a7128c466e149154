"""The preflight's judgement, on a made-up /sys of two NUMA nodes."""

import random

import pytest

from pvfs.commands import Actual
from pvfs.declaration import Declaration, RefusalError
from pvfs.machine import lay_out
from pvfs.pools import pool_steps
from pvfsctl.nvme import Drive, DriveError
from pvfsctl.units import parse_cpus, show_cpus

ADDRESS = "0000:5e:00.0"
DEVICE = f"sys/bus/pci/devices/{ADDRESS}"
POOL = {"name": "fast", "device": "5E:00.0"}
VOLUME = {"name": "db", "vm": "db", "size": "1G"}
HEADER = b"pvfspool".ljust(40, b"\0")


def put(root, path, content):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def bind(root, address, driver):
    link = root / f"sys/bus/pci/devices/{address}/driver"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(f"../{driver}")


def declare(**lists):
    return Declaration.of({"pools": [POOL], "volumes": [], "vms": []} | lists)


@pytest.fixture
def root(tmp_path):
    """Eight cores of two threads, and a blank drive on node 0."""
    system = "sys/devices/system"
    put(tmp_path, f"{system}/cpu/online", "0-15")
    for cpu in range(16):
        siblings = f"{cpu % 8},{cpu % 8 + 8}"
        put(tmp_path, f"{system}/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    for node, cpus in enumerate(("0-3,8-11", "4-7,12-15")):
        put(tmp_path, f"{system}/node/node{node}/cpulist", cpus)
        put(tmp_path, f"{system}/node/node{node}/meminfo", f"Node {node} MemTotal: {8 << 20} kB")
    for path, content in {
        f"{DEVICE}/class": "0x010802",
        f"{DEVICE}/numa_node": 0,
        f"{DEVICE}/nvme/nvme0/serial": "S1",
        f"{DEVICE}/nvme/nvme0/nvme3c0n1/size": 8192,
        "dev/nvme3n1": bytes(4 << 20),
        "sys/firmware/acpi/tables/DMAR": "",
        "sys/kernel/iommu_groups/0/type": "DMA",
    }.items():
        put(tmp_path, path, content)
    bind(tmp_path, ADDRESS, "nvme")
    return tmp_path


def test_cores_and_hugepages_are_near_the_drive(root):
    layout = lay_out(declare(), "", "1 GiB", root)
    assert (layout.cores, layout.hugepages, layout.needs_reboot) == ("11", "0:1024", True)
    assert "nohz_full=3,11 " in layout.kernel_arguments
    assert "irqaffinity=0-2,4-10,12-15 " in layout.kernel_arguments
    put(root, "proc/cmdline", f"quiet {layout.kernel_arguments}")
    assert not lay_out(declare(), "", "1G", root).needs_reboot

    far = lay_out(declare(), " 6 - 7", "1G", root)
    assert far.hugepages == "1:1024"
    assert "NUMA node 0, where 0000:5e:00.0 is" in far.remarks[0]


@pytest.mark.parametrize(
    ("cores", "hugepages", "cause"),
    [
        ("0-1", "1G", "CPU 0"),
        ("15-16", "1G", "CPU 16 is not available"),
        ("2;3", "1G", "not a list"),
        ("", "1024", "with a unit"),
        ("", "5G", "half a node"),
    ],
)
def test_bad_settings(root, cores, hugepages, cause):
    with pytest.raises(RefusalError, match=cause):
        lay_out(declare(), cores, hugepages, root)


def test_an_iommu_that_cannot_serve(root):
    put(root, "sys/class/iommu/dmar0/intel-iommu/cap", "d2008c40660462")
    with pytest.raises(RefusalError, match="39 address bits"):
        lay_out(declare(), "", "1G", root)
    (root / "sys/firmware/acpi/tables/DMAR").unlink()
    with pytest.raises(RefusalError, match="VT-d"):
        lay_out(declare(), "", "1G", root)


def test_only_a_blank_drive_or_its_own_pool_is_taken(root):
    def verbs():
        return [step.words[2] for step in pool_steps(declare(), Actual(), root)]

    def refused(cause):
        with pytest.raises(RefusalError, match=cause):
            verbs()

    assert verbs() == ["create"]
    with (root / "dev/nvme3n1").open():
        refused("is in use by")
    put(root, "dev/nvme3n1", bytes(4 << 20) + b"RAID")
    refused("holds data")
    put(root, "dev/nvme3n1", HEADER + b"other\0")
    refused("holds the pool 'other'")
    put(root, "dev/nvme3n1", HEADER + b"fast\0")
    assert verbs() == ["import"]

    bind(root, ADDRESS, "vfio-pci")
    refused("may be in use")
    put(root, f"{DEVICE}/iommu_group/devices/0000:5e:00.1/class", "")
    bind(root, "0000:5e:00.1", "ahci")
    refused("shares its IOMMU group with 0000:5e:00.1")


def test_another_drive_at_the_address_is_left_alone_at_boot(root):
    put(root, f"etc/pvfs/drives/{ADDRESS}", '{"format": 1, "serial": "S2"}')
    with pytest.raises(DriveError, match="is now the drive 'S1', not 'S2'"):
        Drive(ADDRESS, root).restore(0, 0)
    put(root, f"etc/pvfs/drives/{ADDRESS}", '{"format": 2, "serial": "S1"}')
    with pytest.raises(DriveError, match="newer release"):
        Drive(ADDRESS, root).restore(0, 0)
    put(root, f"etc/pvfs/drives/{ADDRESS}", '{"format": 1, "serial": "S1"}')
    bind(root, ADDRESS, "vfio-pci")
    with pytest.raises(DriveError, match="may be in use"):
        Drive(ADDRESS, root).restore(0, 0)


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"pools": [POOL | {"device": 10.0}]}, "in quotes"),
        ({"pools": [POOL | {"device": "/dev/sdb"}]}, "another disk after a reboot"),
        ({"pools": [POOL | {"device": '/dev/disk/by-id/a", RUN+="b'}]}, "give its link"),
        ({"pools": [POOL, {"name": "b", "device": ADDRESS}]}, "declared 2 times"),
        ({"volumes": [VOLUME | {"name": "../x"}]}, "a name has"),
        ({"volumes": [VOLUME | {"size": 10}]}, "with a unit"),
        ({"volumes": [VOLUME | {"pool": "slow"}]}, "one of those declared: fast"),
        ({"volumes": [VOLUME | {"image": "/x"}]}, "never guessed"),
        ({"volumes": [VOLUME, {"name": "db", "state": "absent"}]}, "declared 2 times"),
        ({"volumes": [VOLUME] * 10241}, "the limit is 10240"),
        ({"vms": [{"name": "db"}]}, "has no volume"),
        ({"volumes": [VOLUME], "vms": [{"name": "db", "weight": 0}]}, "from 1 to 10000"),
    ],
)
def test_bad_declarations(lists, cause):
    with pytest.raises(RefusalError, match=cause):
        declare(**lists)


def test_lists_of_cpus_come_back_whole():
    rng = random.Random(1)
    for _ in range(300):
        cpus = set(rng.sample(range(40), rng.randrange(30)))
        assert parse_cpus(show_cpus(cpus)) == cpus
