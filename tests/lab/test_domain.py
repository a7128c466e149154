"""A storage domain under libvirt, with the spare NVMe controller passed through to it."""

import pytest

from harness.domain import DRIVE_ADDRESS, NQN_PREFIX, host_nqn
from harness.guest import GuestError
from harness.lab import qemu_io
from harness.playbook import PlaybookError

ADDRESS = "192.168.213.2"
CTL = "pvfsctl --run-dir /run/pvfs-domains/pvfs-storage"
QEMU_IO = qemu_io("remote")


def play(lab, **changes):
    variables = {
        "pvfs_domain_drives": ["0000:00:11.0"],
        "pvfs_domain_address": f"{ADDRESS}/24",
        "pvfs_domain_memory_mib": 1024,
        "pvfs_domain_idle_sleep": "20ms",
    }
    inventory = {
        "pvfs_domains": {"hosts": {"lab": lab.host.ansible_variables | variables | changes}}
    }
    return lab.play_on(inventory)


def wait_for_console(lab, text, count):
    log = "/var/log/libvirt/qemu/pvfs-storage-console.log"
    lab.host.sh(f"until [ $(grep -c '{text}' {log}) = {count} ]; do sleep 5; done", 900)


@pytest.fixture(scope="module")
def lab(idle_lab):
    return idle_lab


def test_the_playbook_starts_a_domain_that_serves_the_host(lab):
    host = lab.host
    with pytest.raises(PlaybookError, match="run pvfsctl drive release"):
        play(lab, pvfs_domain_drives=["0000:00:10.0"])
    with pytest.raises(PlaybookError, match="overlaps the network 'default'"):
        play(lab, pvfs_domain_address="192.168.122.2/24")
    assert play(lab) > 0
    wait_for_console(lab, "pvfsd is ready", 1)
    assert play(lab) == 0

    host.sh(f"""
        {CTL} pool create pool {DRIVE_ADDRESS} --force
        {CTL} volume create disk 16M --vm db
        {CTL} export new-key key
        {CTL} export allow disk {host_nqn("lab")} --key-file key
        pvfsctl volume connect remote nvme-tcp://{ADDRESS}/{NQN_PREFIX}disk --vm remote \
            --host-nqn {host_nqn("lab")} --key-file key
        {QEMU_IO} -c 'write -P 7 0 1M' -c flush
    """)


def test_a_guest_on_the_default_network_cannot_reach_it(lab):
    """A network namespace on that bridge stands in for the guest."""
    knock = f"timeout 20 bash -c ': </dev/tcp/{ADDRESS}/4420'"
    lab.host.sh(f"""
        virsh net-list --name | grep -qx default || virsh net-start default
        ip netns add guest; ip link add tap type veth peer eth0 netns guest
        ip link set tap master virbr0 up; ip -n guest link set eth0 up
        ip -n guest address add 192.168.122.77/24 dev eth0
        ip -n guest route add default via 192.168.122.1
        until ip netns exec guest bash -c ': </dev/tcp/192.168.122.1/22'; do sleep 2; done
        {knock}
    """)
    with pytest.raises(GuestError, match="Connection refused"):
        lab.host.sh(f"ip netns exec guest {knock}")


def test_new_settings_restart_the_domain_and_its_data_stays(lab):
    assert play(lab, pvfs_domain_idle_sleep="30ms", pvfs_domain_allow_restart=True) > 0
    wait_for_console(lab, "volume disk is online", 1)
    lab.host.sh(f"{QEMU_IO} -c 'read -P 7 0 1M'")
