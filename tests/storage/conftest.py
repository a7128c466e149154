import pytest

from harness.targets import make_file


@pytest.fixture
def pool_file(daemon, folder):
    """The file of pool `pool`, of 64 MiB."""
    path = make_file(folder / "pool.img", 64)
    daemon.add_pool(daemon.add_file_bdev("base", path))
    return path
