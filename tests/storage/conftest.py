import pytest

from harness.targets import make_file


@pytest.fixture
def pool_file(daemon, folder):
    """The file of pool `pool`: 64 MiB, in clusters of 256 KiB."""
    path = make_file(folder / "pool.img", 64)
    daemon.add_pool(daemon.add_file_bdev("base", path), cluster_kib=256)
    return path
