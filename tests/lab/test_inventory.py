"""What an inventory declares and the host's own systemd takes part in: timers, and keys."""

import json
import shlex

import pytest

from harness.guest import GuestError
from harness.lab import SPARE, qemu_io
from harness.process import wait_until

VM = 'a "copy" at 100%n of $HOME'
FOLDER = "/srv/back ups %n"
CLONE = {"name": "copy", "vm": VM, "clone_of": "extra@base"}
# So that no timer elapses by itself in the middle of this.
SCHEDULE = {"vm": VM, "calendar": "*-02-29 03:17", "keep": 1}
TIMERS = "systemctl list-units --plain --no-legend --state=active 'pvfs-*.timer' | cut -d' ' -f1"


def test_a_clone_and_its_schedules_come_and_go(idle_lab):
    lab = idle_lab
    host, folder, volumes = lab.host, shlex.quote(FOLDER), lab.variables["pvfs_host_volumes"]
    before = set(lab.listing("volume")), set(lab.listing("snapshot"))
    host.sh(f"mkdir {folder}; mount -t tmpfs backups {folder}; pvfsctl snapshot create extra base")
    declared = {
        "pvfs_host_volumes": [*volumes, CLONE],
        "pvfs_host_snapshot_schedules": [SCHEDULE | {"name": "leap"}],
        "pvfs_host_backup_schedules": [SCHEDULE | {"folder": FOLDER, "max_age": "2d"}],
    }
    try:
        lab.play("--tags=hosts", **declared)
        assert lab.play("--tags=hosts", **declared) == 0
        assert lab.listing("volume")["copy"]["origin"] == "extra@base"
        backup, snapshot = sorted(name.removesuffix(".timer") for name in host.sh(TIMERS).split())

        host.sh(f"systemctl start {snapshot}; sleep 1; systemctl start {snapshot}")
        (kept,) = (item for item in lab.listing("snapshot").values() if item["volume"] == "copy")
        assert kept["name"].startswith("leap-")
        host.sh(f"systemctl start {backup}; pvfsctl backup verify {shlex.quote(VM)} {folder}")
        (made,) = json.loads(host.sh(f"pvfsctl backup list {folder} --json"))
        assert (made["vm"], list(made["images"])) == (VM, ["copy"])
        vm = lab.listing("vm")[VM]
        assert vm["backup_max_age_s"] == 2 * 86400
        assert vm["last_backup"] >= made["created"]

        host.sh(f"umount {folder}")
        with pytest.raises(GuestError, match=backup):
            host.sh(f"systemctl start {backup}")
        assert host.sh(f"ls -A {folder}") == ""
    finally:
        host.sh(f"! mountpoint -q {folder} || umount {folder}; rm -r {folder}")
        lab.play("--tags=hosts", pvfs_host_volumes=[*volumes, {"name": "copy", "state": "absent"}])
        for name in set(lab.listing("snapshot")) - before[1]:
            host.sh(f"pvfsctl snapshot delete {name}")

    assert (set(lab.listing("volume")), set(lab.listing("snapshot"))) == before
    units = "'pvfs-backup-*' 'pvfs-snapshot-*'"
    assert host.sh(f"systemctl list-units --all --plain --no-legend {units}") == ""
    assert host.sh("find /etc/systemd -name 'pvfs-backup-*' -o -name 'pvfs-snapshot-*'") == ""


def test_an_encrypted_mirror_has_its_key_from_systemd_and_then_from_a_file(idle_lab):
    lab, host = idle_lab, idle_lab.host
    pool = {"name": "safe", "device": "00:11.0", "mirror": "/srv/half.img", "size": "128 MiB"}
    volume = {"name": "vault", "vm": "other", "pool": "safe", "size": "16M"}

    def deploy(**key):
        pools = [*lab.variables["pvfs_host_pools"], pool | key]
        volumes = [*lab.variables["pvfs_host_volumes"], volume]
        return lab.play("--tags=hosts", pvfs_host_pools=pools, pvfs_host_volumes=volumes)

    def restart_and_read():
        host.sh("systemctl restart pvfsd")
        wait_until(lambda: lab.listing("pool")["safe"]["health"] == "healthy", "the pool", 120)
        host.sh(f"{qemu_io('vault')} -c 'read -P 88 0 1M'")

    host.sh(f"""
        blkdiscard -f -z {SPARE}
        openssl rand -base64 48 >safe.key
        systemd-creds encrypt --name pvfs.safe safe.key /etc/credstore.encrypted/pvfs.safe
        systemctl restart pvfsd
    """)
    assert deploy(key_credential="pvfs.safe") > 0
    host.sh(f"{qemu_io('vault')} -c 'write -P 88 0 1M' -c flush")
    restart_and_read()
    nvme = (lab.folder / "spare").read_bytes()
    assert len(nvme) - nvme.count(0) > 1_000_000
    assert b"X" * 16 not in nvme
    assert host.sh(f"grep -caF {'X' * 16} /srv/half.img || true") == "0"

    host.sh("umask 077; openssl rand -base64 48 >/etc/pvfs/safe.key; chown pvfs /etc/pvfs/safe.key")
    assert deploy(key_file="/etc/pvfs/safe.key") > 0
    host.sh("rm /etc/credstore.encrypted/pvfs.safe")
    restart_and_read()
