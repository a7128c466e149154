"""Who may connect to a volume. It takes root to be another user, so pvfsd runs in a guest."""

import pytest

from harness.guest import initramfs_with
from harness.inner import GuestPvfsd
from harness.process import BUILD

# VHOST_USER_GET_FEATURES, whose answer has 20 bytes.
ASK = r"printf '\1\0\0\0\1\0\0\0\0\0\0\0'"


@pytest.mark.linux("6.12", "the guest plays the host, which needs SO_PEERPIDFD for profiles")
def test_a_grant_admits_one_user_and_outlasts_a_restart(folder, boot):
    host = boot(
        [], driver=None, memory_mib=1536, initramfs=initramfs_with(folder, BUILD / "bin/pvfsd")
    )
    host.sh("chmod 755 /; mkdir -m 755 pvfs; truncate -s 1M file")
    daemon = GuestPvfsd(host, "--memory 512M --metrics off --idle-sleep 1ms")
    daemon.call("bdev_aio_create", name="base", filename="/run/file", block_size=512)
    daemon.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev="base")

    def outcome(user, socket="vhost/disk.sock"):
        address = f"UNIX:/run/pvfs/{socket},setgid-early={user},setuid-early={user}"
        size = host.sh(f"{ASK} | socat -t 20 - {address} 2>error | wc -c")
        denied = "Permission denied" in host.sh("cat error")
        return "served" if size == "20" else "denied" if denied else "refused"

    assert outcome(1000) == "denied"
    daemon.call("bdev_pvfs_allow", name="disk", client_uid=1000)
    daemon.kill()
    daemon = GuestPvfsd(host, "--memory 512M --metrics off --idle-sleep 1ms")
    assert daemon.call("bdev_pvfs_list")[0]["client_uid"] == 1000
    assert [outcome(user) for user in (0, 1000, 1001)] == ["served", "served", "denied"]
    assert outcome(1000, "rpc.sock") == "denied"

    host.sh("chmod 777 pvfs/vhost/disk.sock")
    assert outcome(1001) == "refused"
    daemon.call("bdev_pvfs_allow", name="disk", client_uid=1000, client_profile="libvirt-1")
    assert outcome(1000) == "refused"
    assert "profile is 'unconfined', not 'libvirt-1 (enforce)'" in daemon.log
    daemon.call("bdev_pvfs_allow", name="disk")
    assert outcome(1000) == "denied"
