"""One emulated host for all these tests. Each gets a new drive and a new pvfsd."""

import contextlib

import pytest

from harness.inner import VMS_PORT, Drive, InnerHost, InnerPvfsd, kill_pvfsd
from harness.inner_vms import Vms
from harness.targets import make_file


@pytest.fixture(scope="package")
def running_host(tmp_path_factory):
    with InnerHost(tmp_path_factory.mktemp("host")) as host:
        yield host


@pytest.fixture(scope="package")
def running_vms(running_host):
    with contextlib.closing(Vms(running_host.sh, VMS_PORT, running_host.ports[VMS_PORT])) as vms:
        yield vms


@pytest.fixture
def host(running_host):
    """Its kernel's log must be clean at the end, which rules out faults in the IOMMU."""
    yield running_host
    kill_pvfsd(running_host)
    print(running_host.sh("touch log; cat log; rm -rf log /var/lib/pvfs"))
    assert running_host.sh("dmesg | grep 'DMAR.*fault' || true") == ""
    assert running_host.kernel_trouble() == []


@pytest.fixture
def plug(host, folder):
    """Plugs in a drive, with properties of QEMU's nvme device."""
    drives = []

    def plug(mib=64, fill=b"", bay=0, **options):
        file = make_file(folder / ("drive" + "2" * bay), mib)
        if fill:
            file.write_bytes(fill * (mib << 20))
        drives.append(Drive(host, file, options, bay))
        drives[-1].plug()
        return drives[-1]

    yield plug
    kill_pvfsd(host)
    for drive in drives:
        if drive.is_plugged:
            drive.pull()


@pytest.fixture
def vms(running_vms, plug):
    yield running_vms
    running_vms.stop_all()


@pytest.fixture
def drive(plug):
    return plug(256)


@pytest.fixture
def daemon(host, drive):
    """With a pool on the drive."""
    daemon = InnerPvfsd(host, "--metrics 0.0.0.0:9440")
    daemon.add_pool()
    return daemon
