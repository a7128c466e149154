import pytest

from harness import mirrors
from harness.disks import Disk, same
from harness.keys import write_key
from harness.process import BUILD
from harness.targets import MIB, Pvfsd

SIZE = 8 * MIB


@pytest.fixture(scope="package")
def other(tmp_path_factory):
    """Another host, which reads a mirror's halves one at a time."""
    with Pvfsd(
        tmp_path_factory.mktemp("t"), BUILD / "bin/pvfsd", flags=["--idle-sleep", "1ms"]
    ) as host:
        yield host


@pytest.fixture
def disk(daemon, connect):
    """A volume with data and a snapshot, in a mirror on the two test drives."""
    first, second = (mirrors.insert(daemon, name) for name in mirrors.DRIVES)
    daemon.add_pool(first, mirror_bdev=second, force=True)
    disk = Disk(connect(daemon.add_volume("disk", SIZE // MIB, thin=True)), SIZE)
    disk.write(0, SIZE // 2)
    daemon.call("pvfs_snapshot_create", volume="disk", name="then")
    disk.churn(30)
    disk.flush()
    return disk


@pytest.fixture
def check_halves(daemon, other, folder):
    """Each of those test drives alone has the disk."""

    def check(disk, *drives):
        disk.flush()
        assert same(disk.read(), disk.model)
        for drive in drives or mirrors.DRIVES:
            with mirrors.imported_alone(other, mirrors.save(daemon, drive, folder / "half")):
                assert same(mirrors.volume_bytes(other, "disk"), disk.model)

    return check


@pytest.fixture
def key_file(folder):
    return write_key(folder / "key")
