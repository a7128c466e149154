"""When a reactor sleeps, and that all its work wakes it."""

import contextlib
import os
import random
import re
import time
from pathlib import Path

import pytest

from harness.guest import Guest
from harness.process import BUILD, CPUS, wait_until
from harness.qemu import vhost_disk
from harness.ringload import Load, ringload
from harness.strace import Strace
from harness.targets import MIB, make_file
from harness.vring import Status, Type


def test_named_cores_always_poll(socket_path, connect):
    ring = connect(socket_path).ring
    time.sleep(0.3)
    assert not ring.wants_kicks


def test_without_named_cores_it_sleeps_but_polls_under_load(start_daemon, connect):
    daemon = start_daemon(cores=())
    idle = connect(daemon.export("idle", daemon.add_memory_bdev("memory", 1))).ring
    wait_until(lambda: idle.wants_kicks, "sleep")
    path = daemon.export("disk", daemon.add_memory_bdev("null", 1, "null"))
    (loaded,) = ringload(0.5, Load(path, depth=32))
    assert loaded["kicks"] < loaded["requests"] / 100
    (paced,) = ringload(0.5, Load(path, "read+paced"))
    assert paced["kicks"] > paced["requests"] / 2


def spin(seconds):
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


@pytest.fixture
def without_timers(folder, monkeypatch):
    """Gives a context in which only a wake-up ends a reactor's sleep. RPCs bring none."""
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/long_naps.so"))
    monkeypatch.setenv("PVFS_LONG_NAPS", str(folder / "long-naps"))

    @contextlib.contextmanager
    def context():
        (folder / "long-naps").touch()
        try:
            yield
        finally:
            (folder / "long-naps").unlink()

    return context


def test_without_timers_a_lost_kick_would_show(start_daemon, connect, without_timers):
    daemon = start_daemon(program=BUILD / "bin/pvfsd", cores=())
    ring = connect(daemon.export("disk", daemon.add_memory_bdev("memory", 1))).ring
    with without_timers():
        wait_until(lambda: ring.wants_kicks, "sleep")
        time.sleep(0.5)
        kick, ring.kick = ring.kick, os.eventfd(0)
        request = ring.submit(Type.FLUSH)
        time.sleep(0.3)
        assert not ring.done(request)
        os.close(ring.kick)
        ring.kick = kick
        os.eventfd_write(kick, 1)
        assert ring.wait(request) == Status.OK


@pytest.mark.parametrize("build", ["bin", "tsan"])
def test_no_kick_answer_or_message_is_slept_through(
    start_daemon, folder, connect, without_timers, build
):
    """Gaps lie on both sides of the reactor's patience, and of the time until a ring rests."""
    cores, flags = CPUS[-2:], ["--idle-sleep=auto"]
    daemon = start_daemon(program=BUILD / build / "pvfsd", cores=cores, flags=flags)
    daemon.add_pool(daemon.add_file_bdev("file", make_file(folder / "file", 64)))
    client = connect(daemon.add_volume("disk", 32, thin=True), queues=4)
    rng, floor, written = random.Random(11), client.memory.top, {}
    with without_timers():
        for _ in range(2000):
            index, at = rng.randrange(4), rng.randrange(2048) * 4096
            ring, client.memory.top = client.rings[index], floor + index * MIB
            # The sanitizer cannot see a client wait, so each ring has its own RAM and blocks.
            at += index * 8 * MIB
            spin(rng.choice([0, rng.uniform(0, 0.0004), rng.uniform(0.0008, 0.0014)]))
            if rng.random() < 0.3:
                request = ring.submit(Type.FLUSH)
            else:
                written[index, at] = rng.randbytes(4096)
                request = ring.submit(
                    Type.WRITE, at // 512, client.memory.readable(written[index, at], 4096)
                )
            deadline = time.perf_counter() + 20
            while not ring.done(request):
                assert time.perf_counter() < deadline
                os.sched_yield()
    assert daemon.volume("disk")["kicks"] > 0
    for (index, at), data in rng.sample(sorted(written.items()), 100):
        client.memory.top = floor + index * MIB
        assert client.rings[index].read(at, 4096) == data


def test_a_files_answer_and_a_threads_each_wake_the_reactor(start_daemon, folder, connect):
    """Its timers would find them too, so this looks at why its sleeps end."""
    daemon = start_daemon(cores=())
    ring = connect(
        daemon.export("disk", daemon.add_file_bdev("f", make_file(folder / "f", 1)))
    ).ring
    watched = [path.read_text() for path in Path(f"/proc/{daemon.child.pid}/fdinfo").iterdir()]
    links = {
        path.name: str(path.readlink()) for path in Path(f"/proc/{daemon.child.pid}/fd").iterdir()
    }
    assert any("io_uring" in links[fd] for fd in re.findall(r"tfd: +(\d+)", "".join(watched)))

    with Strace(daemon, "trace=fdatasync,write", "inject=fdatasync:delay_exit=50ms") as trace:
        for _ in range(10):
            assert ring.write(0, bytes(512)) == ring.run(Type.FLUSH) == Status.OK
    assert sum("write(" in call and "eventfd" in call for call in trace.calls()) >= 5


def test_no_wake_up_is_lost(start_daemon, connect, without_timers):
    """Requests come just as the reactor falls asleep, after which only a kick has them seen."""
    daemon = start_daemon(program=BUILD / "bin/pvfsd", flags=["--idle-sleep=1ms"])
    client = connect(daemon.export("disk", daemon.add_memory_bdev("memory", 1)), queues=3)
    rng = random.Random(9)
    with without_timers():
        for _ in range(1500):
            spin(rng.uniform(0.0005, 0.0015))
            ring = rng.choice(client.rings)
            request = ring.submit(Type.FLUSH)
            deadline = time.perf_counter() + 20
            while not ring.done(request):
                assert time.perf_counter() < deadline
    assert 0 < daemon.volume("disk")["kicks"] < 1500

    # A ring that starts while the others' guests are told to kick.
    wait_until(lambda: client.ring.wants_kicks, "sleep")
    late = client.add_ring()
    wait_until(lambda: late.wants_kicks, "sleep")
    assert late.run(Type.FLUSH) == Status.OK


def test_load_ends_the_sleep_and_quiet_renews_it(start_daemon, connect):
    daemon = start_daemon(flags=["--idle-sleep", "200 ms"])
    idle = connect(daemon.export("idle", daemon.add_memory_bdev("memory", 1))).ring
    path = daemon.export("disk", daemon.add_memory_bdev("null", 1, "null"))
    (result,) = ringload(0.5, Load(path))
    assert result["kicks"] < result["requests"] / 100

    wait_until(lambda: idle.wants_kicks, "sleep")
    before = daemon.cpu_seconds()
    time.sleep(1)
    assert daemon.cpu_seconds() - before < 0.3
    os.eventfd_write(idle.kick, 1)
    assert idle.run(Type.FLUSH) == Status.OK


def test_a_guests_drivers_wake_the_reactor(start_daemon, folder):
    daemon = start_daemon(cores=())
    with Guest(folder, vhost_disk(daemon.export("disk", daemon.add_memory_bdev("m", 1)))) as guest:
        for driver in ("stock", "pvfs", "strict"):
            guest.use_driver(driver)
            (disk,) = guest.disks().values()
            kicks = daemon.volume("disk")["kicks"]
            read = f"dd if=/dev/{disk} of=/dev/null iflag=direct count=20"
            guest.sh(f"for i in 1 2 3 4 5; do sleep 0.1; {read}; done", 60)
            assert daemon.volume("disk")["kicks"] >= kicks + 3
        assert guest.kernel_trouble() == []
