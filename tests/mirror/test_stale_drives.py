"""Mirrors in files, across restarts: which drive is believed, and what it takes to catch up."""

import contextlib
import os
import shutil
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.medium import folder_in_memory
from harness import mirrors
from harness.disks import BLOCK, Disk, same
from harness.mirrors import Label, bytes_moved, drive_states, listing, wait_for_health
from harness.process import BUILD, run, wait_until
from harness.strace import Strace
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

SIZE = 32 * MIB


class Host:
    """With volume `disk`, in a mirror on the files `a` and `b`."""

    def __init__(self, start_daemon, connect, folder):
        self._start, self._connect, self.folder = start_daemon, connect, folder
        self.daemon = daemon = start_daemon()
        first, second = (daemon.add_file_bdev(n, make_file(folder / n, 128)) for n in "ab")
        daemon.add_pool(first, mirror_bdev=second)
        self.disk = Disk(connect(daemon.add_volume("disk", SIZE // MIB), log=True), SIZE)
        self.disk.write(0, SIZE)
        self.disk.flush()

    def stop(self, how=signal.SIGTERM):
        self.daemon.stop(how)

    def start(self, without=""):
        for name in "ab":
            here, away = self.folder / name, self.folder / f"{name}.away"
            source, target = (here, away) if name in without else (away, here)
            if source.exists():
                source.rename(target)
        self.daemon = self._start()
        wait_until(lambda: listing(self.daemon).get("reason") != "it is being opened", "a try")

    def resume(self):
        self.disk.client.reconnect(self.daemon.wait_until_online("disk"))

    def restart(self, without="", how=signal.SIGTERM):
        self.stop(how)
        self.start(without)
        self.resume()

    def check(self):
        assert same(self.disk.read(), self.disk.model)

    def check_alone(self, other, *names):
        self.disk.flush()
        for name in names:
            with mirrors.imported_alone(
                other, shutil.copy(self.folder / name, self.folder / "copy")
            ):
                assert same(mirrors.volume_bytes(other, "disk"), self.disk.model)

    def contents(self):
        return [path.read_bytes() for path in sorted(self.folder.glob("[ab]*"))]


@pytest.fixture
def host(start_daemon, connect, folder):
    return Host(start_daemon, connect, folder)


@pytest.mark.parametrize(("stale", "current"), ["ab", "ba"])
def test_a_stale_drive_waits_and_catches_up(host, other, stale, current):
    host.restart(without=stale)
    assert listing(host.daemon)["health"] == "degraded"
    assert drive_states(host.daemon) == {stale: "missing", current: "current"}
    host.disk.write(MIB, BLOCK)
    host.disk.flush()

    host.stop()
    before = (host.folder / f"{stale}.away").read_bytes()
    host.start(without=current)
    pool = listing(host.daemon)
    assert (pool["online"], pool["health"]) == (False, "failed")
    assert f"bdev '{stale}' lacks what its mirror has written since 20" in pool["reason"]
    with pytest.raises(RpcError, match="--accept-lost-writes"):
        host.daemon.call("pvfs_pool_detach", name="pool", base_bdev=current)
    assert same((host.folder / stale).read_bytes(), before)

    (host.folder / f"{current}.away").rename(host.folder / current)
    host.resume()
    host.check()
    wait_for_health(host.daemon, "healthy")
    # The region of that write, and those of the pool's metadata.
    assert bytes_moved(host.daemon, stale)[1] < 9 * MIB
    host.check_alone(other, "a", "b")


def test_without_the_hosts_note_a_lone_drive_is_not_believed(host):
    host.stop()
    (note,) = host.daemon.state_dir.glob("mirror-*")
    note.unlink()
    host.start(without="b")
    assert "bdev 'a' may lack" in listing(host.daemon)["reason"]
    host.restart()
    assert listing(host.daemon)["health"] == "healthy"
    host.restart(without="b")
    host.check()


def test_two_halves_that_went_on_alone_are_never_merged(host, other, connect):
    old = bytes(host.disk.model)
    host.restart(without="b")
    host.disk.write(0, BLOCK)
    host.stop()
    host.start(without="a")
    host.daemon.call("pvfs_pool_detach", name="pool", base_bdev="a", accept_lost_writes=True)
    host.resume()
    # The guest that saw those writes is told.
    assert host.disk.client.ring.run(Type.FLUSH) == Status.IOERR
    host.disk.client.close()
    wait_until(lambda: not host.daemon.volume("disk")["connected"], "the guest to go")
    host.disk.use(connect(host.daemon.volume("disk")["socket"], log=True))
    host.disk.model[:] = old
    host.disk.write(MIB, BLOCK)
    host.restart()
    host.check()
    assert drive_states(host.daemon) == {"b": "current"}

    for name in "ab":
        other.add_file_bdev(name, shutil.copy(host.folder / name, host.folder / f"copy-{name}"))
    with pytest.raises(RpcError, match="each gone on alone"):
        other.call("pvfs_pool_import", base_bdev="a", mirror_bdev="b", force=True)
    for name in "ab":
        other.call("bdev_uring_delete", name=name)

    host.daemon.add_file_bdev("a", host.folder / "a")
    with pytest.raises(RpcError, match="gone on alone: use force"):
        host.daemon.call("pvfs_pool_attach", name="pool", base_bdev="a")
    host.daemon.call("pvfs_pool_attach", name="pool", base_bdev="a", force=True)
    wait_for_health(host.daemon, "healthy")
    host.check_alone(other, "a", "b")


def test_a_half_that_was_used_elsewhere_does_not_come_back(host, other):
    host.restart(without="b")
    host.disk.write(0, BLOCK)
    with mirrors.imported_alone(other, host.folder / "b.away"):
        pass
    before = (host.folder / "b.away").read_bytes()
    host.restart()
    wait_until(lambda: "gone on alone" in listing(host.daemon)["drives"][1]["reason"], "a try")
    host.check()
    assert same((host.folder / "b").read_bytes(), before)


def test_an_older_copy_of_a_drive_is_stale(host, other):
    host.stop()
    shutil.copy(host.folder / "a", host.folder / "old")
    host.start()
    host.resume()
    host.disk.write(0, SIZE)
    host.stop()
    (host.folder / "old").rename(host.folder / "a")
    host.start(without="b")
    assert not listing(host.daemon)["online"]
    host.restart()
    host.check()
    wait_for_health(host.daemon, "healthy")
    host.check_alone(other, "a")


def test_an_import_needs_both_halves_or_consent(host, start_daemon):
    host.disk.client.close()
    wait_until(lambda: not host.daemon.volume("disk")["connected"], "the guest to go")
    host.daemon.call("pvfs_pool_remove", name="pool")
    assert not list(host.daemon.state_dir.glob("mirror-*"))
    before = host.contents()
    with pytest.raises(RpcError, match=r"'b' may lack .*--accept-lost-writes"):
        host.daemon.call("pvfs_pool_import", base_bdev="b", force=True)
    assert same(host.contents(), before)
    host.daemon.call("pvfs_pool_import", base_bdev="b", mirror_bdev="a")
    assert listing(host.daemon)["health"] == "healthy"

    config = host.daemon.call("framework_get_config", name="pvfs")
    (call,) = (each for each in config if each["method"] == "pvfs_pool_import")
    assert (call["params"]["base_bdev"], call["params"]["mirror_bdev"]) == ("b", "a")


def ended_jobs(daemon):
    """A pool is healthy before its job has ended."""
    wait_until(lambda: daemon.call("pvfs_job_list", ended=True), "the end of a job")
    return daemon.call("pvfs_job_list", ended=True)


def test_after_a_kill_only_marked_regions_are_compared(host, other):
    host.restart()
    assert not host.daemon.call("pvfs_job_list", ended=True)
    host.disk.write(9 * MIB, BLOCK)
    host.stop(signal.SIGKILL)
    assert 1 <= Label.of(host.folder / "b").marked_regions <= 3

    # As if that write had reached only one drive.
    with (host.folder / "b").open("r+b") as file:
        file.seek(file.read().index(host.disk.model[9 * MIB : 9 * MIB + BLOCK]))
        file.write(bytes(BLOCK))
    host.start()
    wait_for_health(host.daemon, "healthy")
    (job,) = ended_jobs(host.daemon)
    assert job["kind"] == "resync"
    assert job["done_bytes"] < 9 * MIB
    assert bytes_moved(host.daemon, "b")[1] < MIB
    host.resume()
    host.check_alone(other, "a", "b")


def test_marks_go_when_writes_have_ceased(host):
    assert Label.of(host.folder / "a").marked_regions >= 8
    wait_until(
        lambda: not any(Label.of(host.folder / n).marked_regions for n in "ab"), "a sweep", 40
    )


def test_a_pool_gains_and_changes_drives_under_its_guest(host, other):
    """The guest's unflushed first writes outlive a kill at each stage, and its flushes succeed."""

    def kill_and_check():
        host.daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{next(numbers)}")
        host.disk.churn(10)
        host.restart(how=signal.SIGKILL)
        host.check()
        host.disk.flush()

    numbers = iter(range(9))
    host.daemon.call("bdev_pvfs_set", name="disk", thin=True)
    host.daemon.call("pvfs_pool_detach", name="pool", base_bdev="a")
    kill_and_check()
    # On another file system, whose disk sequence differs.
    with folder_in_memory() as memory:
        host.daemon.add_file_bdev("c", make_file(memory / "c", 200))
        job = host.daemon.call("pvfs_pool_attach", name="pool", base_bdev="c")
        assert mirrors.job_failure(host.daemon, job) is None
        assert SIZE <= bytes_moved(host.daemon, "c")[1] < SIZE + 4 * MIB
        kill_and_check()
        host.daemon.call("pvfs_pool_detach", name="pool", base_bdev="b")
        kill_and_check()
        host.daemon.add_file_bdev("a", host.folder / "a")
        host.daemon.call("pvfs_pool_attach", name="pool", base_bdev="a", force=True)
        kill_and_check()
        wait_for_health(host.daemon, "healthy")
        host.daemon.add_file_bdev("b", host.folder / "b")
        host.daemon.call("pvfs_pool_attach", name="pool", base_bdev="b", replaces="c", force=True)
        wait_for_health(host.daemon, "healthy")
    kill_and_check()
    host.check_alone(other, "a", "b")


def test_a_scrub_on_the_timer_finds_what_differs(host, other):
    host.restart()
    with (host.folder / "b").open("r+b") as file:
        content = file.read()
        # A volume's block, the pool's header, and space that is nobody's.
        for offset in (content.index(host.disk.model[MIB : MIB + BLOCK]) + 9, 30, 100 * MIB):
            file.seek(offset)
            file.write(b"rot")
    host.daemon.call("pvfs_pool_set", name="pool", scrub_interval_s=1)
    wait_until(lambda: "scrub" in listing(host.daemon), "a scrub")
    host.daemon.call("pvfs_pool_set", name="pool", scrub_interval_s=0)
    host.daemon.wait_for_jobs()
    report = listing(host.daemon)["scrub"]
    assert report["differing_blocks"] == 1
    assert [(each["name"], each["first_offset"]) for each in report["volumes"]] == [("disk", MIB)]

    # Until the operator has chosen, both versions stay, and reads give only one of them.
    host.restart()
    assert listing(host.daemon)["scrub"]["differing_blocks"] == 1
    assert listing(host.daemon)["health"] == "degraded"
    assert {host.disk.client.ring.read(MIB, BLOCK) for _ in range(9)} == {
        bytes(host.disk.model[MIB : MIB + BLOCK])
    }
    assert mirrors.scrub(host.daemon, trust="a")["differing_blocks"] == 0
    host.check_alone(other, "b")


def test_a_mirror_grows(host, other):
    size = listing(host.daemon)["size_bytes"]
    for name, mib, expected in (("a", 256, size), ("b", 192, size + 63 * MIB)):
        with (host.folder / name).open("r+b") as file:
            file.truncate(mib * MIB)
        host.daemon.call("pvfs_pool_grow", name="pool")
        assert expected <= listing(host.daemon)["size_bytes"] < expected + MIB
    host.restart(without="a")
    with pytest.raises(RpcError, match="lacks one of its drives"):
        host.daemon.call("pvfs_pool_grow", name="pool")


def test_refusals_change_nothing(daemon, folder):
    first = daemon.add_memory_bdev("first", 32)
    used = make_file(folder / "used", 32)
    with used.open("r+b") as file:
        file.write(b"data")
    unfit = {
        daemon.add_memory_bdev("coarse", 32, block=4096): "sectors of 4096",
        daemon.add_file_bdev("used", used): "holds data",
        "nothing": "there is no bdev",
        first: "two different drives|of pool 'pool' already",
    }
    for bdev, cause in unfit.items():
        with pytest.raises(RpcError, match=cause):
            daemon.add_pool(first, mirror_bdev=bdev)
    daemon.add_pool(first)
    for bdev, cause in (unfit | {daemon.add_memory_bdev("small", 31): "needs 32"}).items():
        with pytest.raises(RpcError, match=cause):
            daemon.call("pvfs_pool_attach", name="pool", base_bdev=bdev)
    for bdev, cause in ((first, "only drive"), ("small", "not a drive")):
        with pytest.raises(RpcError, match=cause):
            daemon.call("pvfs_pool_detach", name="pool", base_bdev=bdev)
    assert (listing(daemon)["health"], drive_states(daemon)) == ("healthy", {first: "current"})
    assert used.read_bytes() == b"data".ljust(32 * MIB, b"\0")

    daemon.call("pvfs_pool_attach", name="pool", base_bdev=daemon.add_memory_bdev("second", 32))
    with pytest.raises(RpcError, match="two drives already"):
        daemon.call("pvfs_pool_attach", name="pool", base_bdev="used", force=True)


def test_a_rebuild_is_cancelled_and_survives_a_restart(start_daemon, connect, folder, other):
    daemon = start_daemon()
    first, second = (daemon.add_file_bdev(n, make_file(folder / n, 64)) for n in "ab")
    daemon.add_pool(first)
    disk = Disk(connect(daemon.add_volume("disk", 32)), 32 * MIB)
    disk.write(0, 32 * MIB)
    slow = daemon.add_delay_bdev("slow", second, 100_000)
    job = daemon.call("pvfs_pool_attach", name="pool", base_bdev=slow)
    assert listing(daemon)["health"] == "rebuilding"
    daemon.call("pvfs_job_cancel", id=job)
    assert "cancelled" in mirrors.job_failure(daemon, job)
    assert listing(daemon)["health"] == "degraded"
    with (
        pytest.raises(RpcError, match="was being rebuilt"),
        mirrors.imported_alone(other, shutil.copy(folder / "b", folder / "copy")),
    ):
        pass

    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    wait_for_health(daemon, "healthy")
    with mirrors.imported_alone(other, shutil.copy(folder / "b", folder / "copy")):
        assert same(mirrors.volume_bytes(other, "disk"), disk.model)


def test_a_drive_that_was_plugged_in_anew_is_not_current(host, other):
    """It may have lost its cache while pvfsd was down. Here it is on another file system."""
    host.disk.write(9 * MIB, BLOCK)
    host.stop(signal.SIGKILL)
    with folder_in_memory() as memory:
        content = (host.folder / "a").read_bytes()
        (memory / "a").write_bytes(
            content.replace(host.disk.model[9 * MIB :][:BLOCK], bytes(BLOCK))
        )
        (host.folder / "a").unlink()
        (host.folder / "a").symlink_to(memory / "a")
        host.start()
        host.resume()
        wait_for_health(host.daemon, "healthy")
        assert [job["kind"] for job in ended_jobs(host.daemon)] == ["rebuild"]
        host.check_alone(other, "a", "b")


def test_a_half_that_has_found_another_partner_is_not_overwritten(host, other):
    host.daemon.call("pvfs_pool_detach", name="pool", base_bdev="b")
    host.daemon.call("bdev_uring_delete", name="b")
    with mirrors.imported_alone(other, host.folder / "b"):
        other.call("pvfs_pool_attach", name="pool", base_bdev=other.add_memory_bdev("partner", 128))
        wait_for_health(other, "healthy")
    other.call("bdev_malloc_delete", name="partner")
    with pytest.raises(RpcError, match="use force"):
        host.daemon.call(
            "pvfs_pool_attach",
            name="pool",
            base_bdev=host.daemon.add_file_bdev("b", host.folder / "b"),
        )


@contextlib.contextmanager
def unwritable(folder):
    before, after = (
        (("chmod", "-w"), ("chmod", "u+w"))
        if os.geteuid()
        else (("chattr", "+i"), ("chattr", "-i"))
    )
    run(*before, folder)
    try:
        yield
    finally:
        run(*after, folder)


def test_a_state_folder_that_cannot_be_written(host):
    with unwritable(host.daemon.state_dir):
        with pytest.raises(RpcError, match="cannot save"):
            host.daemon.call("pvfs_pool_detach", name="pool", base_bdev="b")
        host.disk.churn(5)
        assert listing(host.daemon)["health"] == "healthy"

    # The note names one drive already, so neither a start nor a failed return waits for it.
    host.restart(without="b")
    with unwritable(host.daemon.state_dir):
        host.restart()
        wait_until(lambda: "could not be recorded" in host.daemon.log, "the drive's return")
        host.disk.churn(5)
        host.check()
    wait_for_health(host.daemon, "healthy")


def test_after_a_boot_a_drive_with_another_number_is_as_good_as_the_other(host, start_daemon):
    """Neither has its cache any more. The first may have a block that only the second can read."""
    host.disk.write(9 * MIB, BLOCK)
    host.disk.flush()
    host.stop(signal.SIGKILL)
    (host.folder / "id").write_text(f"{uuid.uuid4()}\n")
    program = host.folder / "rebooted"
    mount = f"mount --bind {host.folder}/id /proc/sys/kernel/random/boot_id"
    start = f'{mount}; exec {BUILD}/asan/pvfsd "$@"'
    program.write_text(f"#!/bin/sh\nexec unshare --mount sh -ec '{start}' - \"$@\"\n")
    program.chmod(0o755)
    with folder_in_memory() as memory:
        shutil.move(host.folder / "b", memory)
        (host.folder / "b").symlink_to(memory / "b")
        daemon = start_daemon(program=program)
        wait_for_health(daemon, "healthy")
        assert [job["kind"] for job in ended_jobs(daemon)] == ["resync"]


def test_writes_that_wait_for_the_state_folder_say_so(host):
    """Without the record, the drive that has left could be believed at the next start."""
    ring = host.disk.client.ring
    with unwritable(host.daemon.state_dir):
        host.daemon.call("bdev_uring_delete", name="b")
        flush = ring.submit(Type.FLUSH)
        wait_for_health(host.daemon, "failed", 10)
        assert "state folder" in listing(host.daemon)["failure"]
        assert not ring.done(flush)
    assert ring.wait(flush) == Status.OK
    assert "failure" not in listing(host.daemon)


def test_a_slow_growth_holds_up_no_write(host):
    host.restart()
    for name in "ab":
        os.truncate(host.folder / name, 256 * MIB)
    with (
        ThreadPoolExecutor(1) as threads,
        Strace(host.daemon, "trace=fallocate", "inject=fallocate:delay_enter=50s") as trace,
    ):
        growth = threads.submit(host.daemon.call, "pvfs_pool_grow", name="pool")
        wait_until(trace.calls, "the allocation")
        host.disk.write(20 * MIB, BLOCK)
        assert not growth.done()
    assert growth.result()
