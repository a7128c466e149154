"""The package's pvfsctl selftest, on an NVMe drive and under KVM."""

import re

import pytest

from harness.inner import InnerPvfsd


@pytest.mark.slow
def test_it_uses_direct_dma_and_counts_exits(host, drive):
    daemon = InnerPvfsd(host, "--cores 1")
    daemon.add_pool()
    host.sh("modprobe kvm_amd")
    idle_kib = daemon.pinned_kib
    report = host.pvfsctl("selftest --size 8M --seconds 2")
    print(report)
    assert re.search(r"^Drive +NVMe QEMU NVMe Ctrl, firmware ", report, re.M)
    assert re.search(r"^DMA +direct\nResult +passed$", report, re.M)
    counts = re.search(r"([\d,]+) exits and (\d+) kicks in ([\d,]+) polled reads", report)
    exits, kicks, reads = (int(count.replace(",", "")) for count in counts.groups())
    assert exits > 0
    assert kicks == 0 < reads
    assert daemon.call("bdev_pvfs_list") == []
    assert daemon.pinned_kib == idle_kib
