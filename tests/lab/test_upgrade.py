"""Today's playbook runs on a host of release 0.1.0, with that release's inventory and guest."""

import pytest

from harness.fio import VerifiedLoad
from harness.lab import qemu_io

SETTINGS = {
    "volume": ("serial", "vm", "pool", "size_bytes", "block_size", "thin", "client_profile"),
    "vm": ("priority", "weight", "max_iops"),
    "pool": ("uuid", "online"),
    "share": ("vm", "path", "cache", "cores"),
    "drive": ("driver",),
}
EXPORT = "rm -f out; pvfsctl {} export {} out --format raw >said 2>&1; md5sum <out"


@pytest.fixture(scope="module")
def lab(new_lab):
    new_lab.restore("release1")
    new_lab.boot()
    new_lab.wait_for_guest()
    return new_lab


def settings(lab):
    return {
        (kind, name): [item.get(key) for key in keys]
        for kind, keys in SETTINGS.items()
        for name, item in lab.listing(kind).items()
    }


def test_the_guest_only_pauses_and_all_is_kept(lab):
    host, guest = lab.host, lab.guest
    sums = host.sh(f"""
        for name in old new; do head -c 4M /dev/urandom >$name; md5sum <$name; done
        pvfsctl volume import kept old --format raw --vm other --pool disk >said 2>&1
        pvfsctl snapshot create kept then >said; pvfsctl snapshot clone then copy --vm other >said
        {qemu_io("kept")} -c 'write -s new 0 4M' -c flush >said
    """).splitlines()
    guest.sh("mkdir -p /src; mount -t pvfs src /src; echo before >/src/file")
    before, boot = settings(lab), guest.boot_id()
    link = f"/dev/disk/by-id/virtio-{lab.listing('volume')['data']['serial']}"
    load = VerifiedLoad(guest, guest.sh(f"basename $(realpath {link})"))

    assert lab.play() > 0
    load.wait_for_requests()
    load.stop()
    assert guest.boot_id() == boot
    assert guest.sh("dpkg-query -W -f '${Version}' pvfs-guest-dkms") == "0.1.0"
    assert guest.kernel_trouble() == []
    assert not host.sh("pvfsctl --version").endswith("0.1.0")
    assert settings(lab) == before
    assert [volume["errors"] for volume in lab.listing("volume").values()] == [0] * 6
    assert guest.sh("echo after >>/src/file; cat /src/file").split() == ["before", "after"]
    assert host.sh("cat /srv/src/file").split() == ["before", "after"]

    exports = [("snapshot", "then"), ("volume", "kept"), ("volume", "copy")]
    assert [host.sh(EXPORT.format(*what)) for what in exports] == [*sums, sums[0]]
    host.sh("for pool in fast disk file; do pvfsctl pool check $pool; done")
    assert lab.play("--tags=hosts") == 0


def test_the_old_driver_starts_again_on_the_new_servers(lab):
    lab.shut_guest_down()
    lab.host.sh("virsh start db")
    lab.wait_for_guest()
    assert lab.guest.sh("mount -t pvfs src /src; cat /src/file").split() == ["before", "after"]
    assert lab.listing("volume")["root"]["dma"] == "direct"
    assert lab.guest.kernel_trouble() == []
