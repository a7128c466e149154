"""pvfsd against a model: several clients on two reactors, snapshots, and kill -9 inside RPCs."""

import threading

import pytest

from harness.disks import reading
from harness.model import Pool
from harness.process import BUILD, CPUS
from harness.targets import make_file


def make_pool(daemon, folder, block_size, delay_us):
    file = daemon.add_file_bdev("file", make_file(folder / "file", 32), block=block_size)
    daemon.add_pool(daemon.add_delay_bdev("base", file, delay_us))


@pytest.mark.parametrize("block_size", [512, 4096])
def test_kills_inside_rpcs(start_daemon, folder, scale, block_size):
    def start():
        return start_daemon(cores=CPUS[-2:], flags=["--idle-sleep", "20ms"])

    daemon = start()
    make_pool(daemon, folder, block_size, 300)
    pool, inside = Pool(daemon, block_size, queues=2), 0
    try:
        for _ in range(scale(6, 60)):
            pool.connect_and_check(after_cut=False)
            for _ in range(10):
                pool.submit()
                pool.manage()
                assert pool.collect()

            # Nothing has flushed the last of those writes, and these are still under way.
            pool.submit()
            killer = threading.Timer(pool.rng.uniform(0, 0.02), pool.daemon.child.kill)
            killer.start()
            with pytest.raises((OSError, ValueError)):  # noqa: PT012
                while True:
                    pool.manage()
            inside += pool.doubtful is not None
            killer.join()
            pool.daemon.child.wait()
            pool.reconnect(start())
            assert pool.collect()
        assert inside
        pool.compare_names()
        pool.check_and_empty()
    finally:
        pool.disconnect()


@pytest.mark.parametrize("block_size", [512, 4096])
def test_two_reactors_have_no_race(start_daemon, folder, scale, block_size):
    daemon = start_daemon(program=BUILD / "tsan/pvfsd", cores=CPUS[-2:])
    make_pool(daemon, folder, block_size, 50)
    pool = Pool(daemon, block_size + 1, queues=2)
    try:
        for step in range(scale(100, 3000)):
            if step % 25 == 0:
                pool.connect_and_check(after_cut=False)
            pool.submit()
            if step % 3 == 0:
                pool.manage()
            assert pool.collect()
        pool.check_and_empty()
    finally:
        pool.disconnect()


def test_moves_and_readings_have_no_race(start_daemon, folder, scale):
    daemon = start_daemon(program=BUILD / "tsan/pvfsd", cores=CPUS[-2:])
    make_pool(daemon, folder, 512, 50)
    daemon.add_pool(daemon.add_file_bdev("second", make_file(folder / "second", 32)), "other")
    pool = Pool(daemon, 7, queues=2)

    def traffic(until):
        for _ in iter(until, True):
            pool.submit()
            assert pool.collect()

    try:
        pool.connect_and_check(after_cut=False)
        for target in ["other", "pool"] * scale(1, 20):
            with reading(daemon, volumes=list(pool.volumes), mark=True):
                traffic(lambda: pool.rng.random() < 0.2)
            daemon.wait_for_jobs()
            for name in pool.volumes:
                daemon.call("bdev_pvfs_move", name=name, pool=target)
            traffic(lambda: not daemon.call("pvfs_job_list"))
            assert {volume["pool"] for volume in daemon.call("bdev_pvfs_list")} == {target}
        pool.disconnect()
        pool.connect_and_check(after_cut=False)
    finally:
        pool.disconnect()
