"""A storage domain under libvirt, with the spare NVMe controller passed through to it.

This file can also be run alone, in a fraction of the time.
"""

import pytest

from harness.domain import DRIVE_ADDRESS, NQN_PREFIX, host_nqn
from harness.playbook import PlaybookError, playbook
from harness.process import TOP

ADDRESS = "192.168.122.2"
CTL = "pvfsctl --run-dir /run/pvfs-domains/pvfs-storage"
QEMU_IO = (
    "qemu-io --image-opts -t none driver=virtio-blk-vhost-user,path=/run/pvfs/vhost/remote.sock"
)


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
    return playbook(lab.folder, TOP / "ansible/deploy.yml", inventory)


def wait_for_console(lab, text, count):
    log = "/var/log/libvirt/qemu/pvfs-storage-console.log"
    lab.host.sh(f"until [ $(grep -c '{text}' {log}) = {count} ]; do sleep 5; done", 900)


def test_a_host_with_no_guest(lab):
    if lab.machine:
        lab.shut_guest_down()
    else:
        lab.boot()
        nothing = {f"pvfs_host_{kind}": [] for kind in ("volumes", "shares", "vms")}
        lab.play("--tags=hosts", pvfs_host_allow_reboot=True, **nothing)
    assert lab.host.sh("virsh list --name; systemctl is-active pvfsd").split() == ["active"]


def test_the_playbook_starts_a_domain_that_serves_the_host(lab):
    host = lab.host
    with pytest.raises(PlaybookError, match="run pvfsctl drive release"):
        play(lab, pvfs_domain_drives=["0000:00:10.0"])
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


def test_new_settings_restart_the_domain_and_its_data_stays(lab):
    assert play(lab, pvfs_domain_idle_sleep="30ms", pvfs_domain_allow_restart=True) > 0
    wait_for_console(lab, "volume disk is online", 1)
    lab.host.sh(f"{QEMU_IO} -c 'read -P 7 0 1M'")
