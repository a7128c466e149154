import zlib

import pytest

from harness.disks import Disk
from harness.targets import MIB, make_file


@pytest.fixture
def pool_file(daemon, folder):
    """The file of pool `pool`, of 64 MiB."""
    path = make_file(folder / "pool.img", 64)
    daemon.add_pool(daemon.add_file_bdev("base", path))
    return path


@pytest.fixture
def new_disk(daemon, connect):
    """Makes a volume, and a client of it with a model."""

    def make(name, mib, pool="pool", **params):
        path = daemon.add_volume(name, mib, pool, **{"thin": True} | params)
        return Disk(connect(path, log=True), mib * MIB, seed=zlib.crc32(name.encode()))

    return make
