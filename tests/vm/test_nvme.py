"""pvfsd on SPDK's own NVMe driver, in an emulated host with an IOMMU and hugepages."""

import contextlib

import pytest

from harness.inner import LOADER, NVME_ADDRESS, InnerPvfsd, boot_lab
from harness.process import wait_until
from harness.strace import Strace
from harness.targets import MIB, RpcError, make_file

CHECK = f"{LOADER} /ringcheck /run/pvfs/vhost/disk.sock"
WRITTEN = b"".join(bytes([n]) * MIB for n in range(1, 6))


def attach(daemon, **options):
    """SPDK takes options only once the last controller has gone."""

    def options_taken():
        with contextlib.suppress(RpcError):
            return daemon.call("bdev_nvme_set_options", **options)

    wait_until(options_taken, "the options")
    daemon.call("bdev_nvme_attach_controller", name="N", trtype="pcie", traddr=NVME_ADDRESS)


def throttle(host, bytes_per_second):
    others = dict.fromkeys(["bps", "bps_rd", "iops", "iops_rd", "iops_wr"], 0)
    host.qmp("block_set_io_throttle", device="drive", bps_wr=bytes_per_second, **others)


def test_a_pool_on_a_drive_that_caches_and_hangs(folder, boot):
    drive = make_file(folder / "drive", 64)
    host, _ = boot_lab(boot, folder, drive)
    daemon = InnerPvfsd(host)
    assert "plain memory" not in daemon.log
    calls = daemon.call("framework_get_config", name="bdev")
    (defaults,) = (call["params"] for call in calls if call["method"] == "bdev_nvme_set_options")
    assert (defaults["timeout_us"], defaults["action_on_timeout"]) == (30_000_000, "reset")

    attach(daemon, enable_flush=False)
    with pytest.raises(RpcError, match="would drop flushes"):
        daemon.call("pvfs_pool_create", name="pool", base_bdev="Nn1")
    daemon.call("bdev_nvme_detach_controller", name="N")

    attach(daemon, enable_flush=True, timeout_us=4_000_000)
    daemon.call("pvfs_pool_create", name="pool", base_bdev="Nn1", cluster_kib=8192)
    daemon.call("construct_pvfs_bdev", name="disk", vm="vm", pool="pool", size_mib=8)
    wait_until(lambda: daemon.call("bdev_pvfs_list")[0]["allocated_bytes"], "the cluster")
    with Strace(host, "trace=fdatasync") as trace:
        host.sh(CHECK)
    assert len(trace.calls()) == 5
    assert WRITTEN in drive.read_bytes()

    daemon.kill()
    daemon = InnerPvfsd(host)
    assert "plain memory" not in daemon.log
    wait_until(lambda: daemon.call("bdev_pvfs_list")[0]["online"], "the volume", 60)

    throttle(host, 100)
    host.sh(f"({CHECK} && echo passed || echo failed) >result 2>&1 &")
    wait_until(lambda: "Resetting controller successful" in daemon.log, "the reset", 60)
    throttle(host, 0)
    assert host.sh("until [ -s result ]; do sleep 0.1; done; cat result") == "passed"
    assert "Detected a timeout" in daemon.log
