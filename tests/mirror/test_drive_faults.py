"""A mirror's drive fails, hangs, is pulled or is slow, and its guest sees no error."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import mirrors
from harness.disks import BLOCK, Disk, same
from harness.keys import write_key
from harness.mirrors import DRIVES, bytes_moved, drive_states, listing, set_faults, wait_for_health
from harness.process import BUILD, CPUS, run, wait_until
from harness.ringload import Load, ringload
from harness.strace import Strace
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type


def place_of(daemon, folder, disk, offset):
    """Where that block of the volume lies on the drives."""
    image = mirrors.save(daemon, "drive", folder / "image").read_bytes()
    return image.index(disk.model[offset : offset + BLOCK])


def cut_power(daemon, images):
    """Drives that have an image get its contents."""
    for drive in DRIVES:
        set_faults(daemon, drive, hangs=True)
    for drive in DRIVES:
        set_faults(daemon, drive, is_pulled=True)
    wait_until(lambda: not listing(daemon)["online"], "the pool to close")
    for drive, image in images.items():
        assert daemon.call(
            "bdev_powercut_insert", name=drive, mib=48, block_size=512, image=str(image)
        )


@pytest.mark.parametrize("fault", ["fails_writes", "fails_flushes", "fails_reads", "is_pulled"])
def test_each_drive_in_turn(daemon, disk, check_halves, fault):
    for bad, good in (DRIVES, reversed(DRIVES)):
        set_faults(daemon, bad, **{fault: True})
        disk.churn(20)
        check_halves(disk, good)
        assert drive_states(daemon)[bad] != "current"
        assert listing(daemon)["health"] in ("degraded", "rebuilding")

        set_faults(daemon, bad)
        wait_for_health(daemon, "healthy")
        check_halves(disk)


def test_a_drive_that_hangs(daemon, disk, check_halves):
    ring, memory = disk.client.ring, disk.client.memory
    set_faults(daemon, "drive", hangs=True)
    buffers = [memory.writable(BLOCK, BLOCK) for _ in range(4)]
    reads = [ring.submit(Type.READ, 8 * n, buffer) for n, buffer in enumerate(buffers)]
    disk.use(disk.client)
    disk.write(MIB, 256 << 10)
    assert {ring.wait(read) for read in reads} == {Status.OK}
    assert b"".join(map(memory.read, buffers)) == disk.model[: 4 * BLOCK]
    assert "has not answered" in listing(daemon)["drives"][0]["reason"]

    # Management goes on, and the drive's late requests harm neither the guest's RAM nor new data.
    daemon.call("pvfs_snapshot_create", volume="disk", name="meanwhile")
    disk.write(MIB, 256 << 10)
    check_halves(disk, "drive2")
    for buffer in buffers:
        memory.write(buffer.addr, b"x" * BLOCK)
    set_faults(daemon, "drive")
    wait_for_health(daemon, "healthy")
    assert b"".join(map(memory.read, buffers)) == b"x" * 4 * BLOCK
    check_halves(disk)


def test_a_hung_drive_is_replaced_and_does_not_hold_up_the_end(daemon, disk, check_halves):
    set_faults(daemon, "drive2", hangs=True)
    # Here the first to wait is a label.
    third = mirrors.insert(daemon, "drive3")
    daemon.call("bdev_pvfs_clone", snapshot="then", name="clone", vm="vm")
    daemon.call("pvfs_pool_attach", name="pool", base_bdev=third, force=True)
    wait_for_health(daemon, "healthy")
    check_halves(disk, "drive", third)
    disk.client.close()
    assert daemon.stop() == 0


def test_when_both_are_slow_neither_is_given_up(daemon, disk):
    for drive in DRIVES:
        set_faults(daemon, drive, hangs=True)
    flush = disk.client.ring.submit(Type.FLUSH)
    time.sleep(6)
    for drive in DRIVES:
        set_faults(daemon, drive)
        time.sleep(0.5)
    assert disk.client.ring.wait(flush) == Status.OK
    assert "goes on without" not in daemon.log


def test_the_last_drive_is_never_given_up(daemon, disk, check_halves):
    for drive in DRIVES:
        set_faults(daemon, drive, fails_writes=True)
    assert disk.client.ring.write(0, disk.model[:BLOCK]) == Status.IOERR
    assert list(drive_states(daemon).values()).count("current") == 1
    assert same(disk.read(), disk.model)
    for drive in DRIVES:
        set_faults(daemon, drive)
    wait_for_health(daemon, "healthy")
    disk.churn(5)
    check_halves(disk)


def test_a_read_error_is_repaired(daemon, disk, folder, check_halves):
    disk.write(0, 64 << 10)
    bad = place_of(daemon, folder, disk, 2 * BLOCK)
    for drive in DRIVES:
        set_faults(daemon, drive, bad_offset=bad + 512, bad_length=512)
        before = listing(daemon)["repaired_blocks"]

        def is_repaired(before=before):
            assert disk.client.ring.read(512, 16 * BLOCK) == disk.model[512 : 512 + 16 * BLOCK]
            disk.client.memory.top -= 16 * BLOCK
            return listing(daemon)["repaired_blocks"] == before + 1

        wait_until(is_repaired, "a read of the bad block")
        assert listing(daemon)["health"] == "healthy"
    assert mirrors.scrub(daemon)["repaired_blocks"] == 0
    check_halves(disk)


def test_a_scrub_repairs_and_names(daemon, disk, folder):
    disk.write(6 * MIB, 64 << 10)
    disk.flush()
    bad = place_of(daemon, folder, disk, 6 * MIB + BLOCK)
    set_faults(daemon, "drive2", bad_offset=bad, bad_length=BLOCK)
    report = mirrors.scrub(daemon)
    assert (report["failure"], report["repaired_blocks"]) == (None, 1)
    assert [(v["name"], v["first_offset"]) for v in report["volumes"]] == [
        ("disk", 6 * MIB + BLOCK)
    ]

    daemon.call("pvfs_snapshot_create", volume="disk", name="now")
    for drive in DRIVES:
        set_faults(daemon, drive, bad_offset=bad, bad_length=2 * BLOCK)
    report = mirrors.scrub(daemon)
    assert report["unreadable_blocks"] == 2
    assert report["failure"].endswith("in disk, disk@now")
    buffer = disk.client.memory.writable(BLOCK, BLOCK)
    assert disk.client.ring.run(Type.READ, (6 * MIB + BLOCK) // 512, buffer) == Status.IOERR
    assert listing(daemon)["health"] == "healthy"


def test_a_rebuild_never_makes_rubbish_of_an_unreadable_block(daemon, disk, folder, check_halves):
    disk.write(6 * MIB, BLOCK)
    bad = place_of(daemon, folder, disk, 6 * MIB)
    daemon.call("pvfs_pool_detach", name="pool", base_bdev="drive2")
    set_faults(daemon, "drive", bad_offset=bad, bad_length=BLOCK)
    assert mirrors.scrub(daemon)["failure"].endswith("in disk")

    third = mirrors.insert(daemon, "drive3")
    job = daemon.call("pvfs_pool_attach", name="pool", base_bdev=third, force=True)
    assert "cannot read 1 blocks of disk" in mirrors.job_failure(daemon, job)
    assert drive_states(daemon) == {"drive": "current", third: "behind"}
    assert listing(daemon)["health"] == "degraded"
    with pytest.raises(RpcError, match="only drive of pool 'pool' that has all"):
        daemon.call("pvfs_pool_detach", name="pool", base_bdev="drive")

    disk.write(6 * MIB, BLOCK)
    daemon.call("pvfs_pool_attach", name="pool", base_bdev=third)
    wait_for_health(daemon, "healthy")
    check_halves(disk, "drive", third)


def test_reads_use_both_and_avoid_a_slow_one(daemon, connect):
    drives = [daemon.add_delay_bdev(f"slow{n}", daemon.add_memory_bdev(n, 16), 1) for n in "ab"]
    daemon.add_pool(drives[0], mirror_bdev=drives[1])
    disk = Disk(connect(daemon.add_volume("disk", 1)), MIB)
    disk.write(0, MIB)

    def shares():
        before = [bytes_moved(daemon, drive)[0] for drive in drives]
        for _ in range(200):
            assert disk.client.ring.read(0, BLOCK) == disk.model[:BLOCK]
            disk.client.memory.top -= BLOCK
        return [
            (bytes_moved(daemon, d)[0] - b) / (200 * BLOCK)
            for d, b in zip(drives, before, strict=True)
        ]

    for slow, drive in enumerate(drives):
        wait_until(lambda: min(shares()) > 0.3, "reads of both")
        for microseconds in (50_000, 1):
            for kind in ("p99_read", "avg_read"):
                update = {"latency_type": kind, "latency_us": microseconds}
                daemon.call("bdev_delay_update_latency", delay_bdev_name=drive, **update)
            assert microseconds == 1 or shares()[1 - slow] > 0.95
    assert listing(daemon)["health"] == "healthy"


def test_a_guest_cannot_make_the_halves_differ(start_daemon, folder, connect):
    """It changes a buffer in flight, and has overlapping writes under way on two reactors."""
    daemon = start_daemon(cores=CPUS[-2:])
    files = [folder / name for name in "ab"]
    for file, microseconds in zip(files, (1, 3000), strict=True):
        run("fallocate", "--length", 16 * MIB, file)
        daemon.add_delay_bdev(
            f"slow{file.name}", daemon.add_file_bdev(file.name, file), microseconds
        )
    daemon.add_pool("slowa", mirror_bdev="slowb")
    client = connect(daemon.add_volume("disk", 1), queues=2)
    Disk(client, MIB).write(0, MIB)

    for turn in range(10):
        buffers = [client.memory.readable(bytes([turn + n]) * 3 * BLOCK, BLOCK) for n in range(16)]
        rings = [client.rings[n % 2] for n in range(16)]
        writes = [rings[n].submit(Type.WRITE, 250 + n % 5, buffers[n]) for n in range(16)]
        stamp = 0
        while not all(ring.done(write) for ring, write in zip(rings, writes, strict=True)):
            stamp += 1
            client.memory.write(buffers[stamp % 16].addr, bytes([stamp % 256]) * 3 * BLOCK)
        assert {ring.wait(write) for ring, write in zip(rings, writes, strict=True)} == {Status.OK}
        first, second = (file.read_bytes()[MIB:] for file in files)
        assert same(first, second)


def test_changes_of_drives_under_load_on_two_reactors(start_daemon, folder):
    """Under ThreadSanitizer."""
    daemon = start_daemon(program=BUILD / "tsan/pvfsd", cores=CPUS[-2:])
    for name in "ab":
        daemon.call("bdev_error_create", base_name=daemon.add_memory_bdev(name, 32))
    daemon.add_pool("EE_a")
    loads = [Load(daemon.add_volume(name, 4), "write", 8) for name in "xy"]
    loads += [Load(daemon.add_volume(name, 4), "read", 2) for name in "z"]

    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(ringload, 8, *loads)
        for stays, leaves in (("EE_a", "EE_b"), ("EE_b", "EE_a")):
            daemon.call("pvfs_pool_attach", name="pool", base_bdev="EE_b")
            wait_for_health(daemon, "healthy")
            daemon.call(
                "bdev_error_inject_error", name=stays, io_type="write", error_type="failure", num=1
            )
            wait_until(lambda stays=stays: f"without bdev {stays}" in daemon.log, "the failure")
            wait_for_health(daemon, "healthy")
            assert mirrors.scrub(daemon)["failure"] is None
            daemon.call("pvfs_pool_detach", name="pool", base_bdev=leaves)
        running.result()
    assert not any(volume["errors"] for volume in daemon.call("bdev_pvfs_list"))


def test_a_guest_that_writes_one_range_starves_nobody(daemon, connect):
    """Its writes wait for one another's locks. Each still ends, and they hold no buffers."""
    drives = [daemon.add_delay_bdev(f"slow{n}", daemon.add_memory_bdev(n, 16), 5000) for n in "ab"]
    daemon.add_pool(drives[0], mirror_bdev=drives[1])
    client = connect(daemon.add_volume("disk", 1), size=512)
    ring, data = client.ring, client.memory.readable(bytes(128 << 10), BLOCK)
    assert ring.run(Type.WRITE, 0, data) == Status.OK

    first = [ring.submit(Type.WRITE, 0, data) for _ in range(128)]
    waiting = list(first)
    for _ in range(400):
        wait_until(lambda waiting=waiting: any(map(ring.done, waiting)), "a write")
        ended = [write for write in waiting if ring.done(write)]
        waiting = [write for write in waiting if write not in ended]
        waiting += [ring.submit(Type.WRITE, 0, data) for _ in ended]
        if not set(map(id, first)) & set(map(id, waiting)):
            return
    pytest.fail("some of the first writes were overtaken again and again")


def test_a_drive_that_hangs_unnoticed_does_not_hold_up_the_end(daemon, disk):
    disk.client.close()
    daemon.wait_for_jobs()
    set_faults(daemon, "drive2", hangs=True)
    assert daemon.stop() == 0


def test_a_primary_that_fails_as_the_pool_starts(daemon, disk, folder, connect):
    """The log's last page has reached only that drive, and the other must not get a gap."""

    def cut_and_come_back(**faults):
        cut_power(daemon, images)
        images.clear()
        set_faults(daemon, "drive", **faults)
        set_faults(daemon, "drive2")
        disk.use(connect(daemon.wait_until_online("disk")))

    disk.write(6 * MIB, BLOCK)
    disk.flush()
    assert disk.client.ring.write(7 * MIB, bytes(BLOCK)) == Status.OK
    images = {"drive2": mirrors.save(daemon, "drive2", folder / "second")}
    disk.flush()
    images["drive"] = mirrors.save(daemon, "drive", folder / "first")
    cut_and_come_back(fails_writes=True)
    disk.write(5 * MIB, BLOCK)
    disk.flush()
    cut_and_come_back(fails_writes=True)
    assert same(disk.read(), disk.model)


def test_a_wipe_waits_for_the_drive_that_is_away(daemon, disk, folder):
    """A rebuild would skip the space that the wipe has freed."""
    disk.write(0, 4 * BLOCK)
    disk.flush()
    set_faults(daemon, "drive2", fails_writes=True)
    disk.write(MIB, BLOCK)
    disk.client.close()
    wait_until(lambda: not daemon.volume("disk")["connected"], "the guest to go")
    job = daemon.call("bdev_pvfs_delete", name="disk", wipe=True, with_snapshots=True)
    failure = mirrors.job_failure(daemon, job)

    set_faults(daemon, "drive2")
    wait_for_health(daemon, "healthy")
    wait_until(lambda: not listing(daemon)["used_bytes"], "the wipe")
    for drive in DRIVES:
        image = mirrors.save(daemon, drive, folder / "image").read_bytes()
        assert image.find(disk.model[:BLOCK]) == -1
    assert "lacks one of its drives" in failure


def test_requests_behind_a_slow_discard_have_its_time(daemon, folder, connect):
    loop = run("losetup", "--find", "--show", make_file(folder / "file", 96)).strip()
    try:
        first, second = daemon.add_memory_bdev("a", 96), daemon.add_file_bdev("b", Path(loop))
        daemon.add_pool(first, mirror_bdev=second)
        disk = Disk(connect(daemon.add_volume("disk", 16, thin=True)), 16 * MIB)
        disk.write(0, 16 * MIB)
        # The flush that has waited behind it still needs some time of its own.
        delays = ("inject=fallocate:delay_enter=7s:when=1", "inject=fdatasync:delay_enter=400ms")
        with Strace(daemon, "trace=fallocate,fdatasync", *delays) as trace:
            assert disk.client.ring.clear(Type.DISCARD, 0, 16 * MIB) == Status.OK
            wait_until(lambda: trace.calls("fallocate"), "the pool's discard")
            disk.write(0, BLOCK)
            disk.flush()
        assert "goes on without" not in daemon.log
    finally:
        run("losetup", "--detach", loop)


def test_a_new_key_that_misses_a_drive_is_an_error(daemon, key_file, folder):
    first, second = (mirrors.insert(daemon, name) for name in DRIVES)
    daemon.add_pool(first, mirror_bdev=second, force=True, key_file=str(key_file))
    set_faults(daemon, second, fails_writes=True)
    new = str(write_key(folder / "new"))
    with pytest.raises(RpcError, match="the old key still opens"):
        daemon.call("pvfs_pool_set_key", name="pool", key_file=new)
    assert listing(daemon)["key_file"] == new


def test_what_was_read_after_a_cut_stays_through_the_next(daemon, folder, connect):
    """The halves differ. The guest reads one's blocks, and the other comes back alone."""
    delays = {"avg_read_latency": 50_000, "p99_read_latency": 50_000}
    delays |= {"avg_write_latency": 1, "p99_write_latency": 1}
    for drive in DRIVES:
        base = mirrors.insert(daemon, drive)
        daemon.call("bdev_delay_create", name=f"slow-{drive}", base_bdev_name=base, **delays)
    daemon.add_pool("slow-drive", mirror_bdev="slow-drive2", force=True)
    disk = Disk(connect(daemon.add_volume("disk", 32)), 32 * MIB)
    disk.write(0, 32 * MIB)
    disk.flush()
    images = {"drive2": mirrors.save(daemon, "drive2", folder / "second")}
    disk.write(30 * MIB, 2 * MIB)
    disk.flush()
    images["drive"] = mirrors.save(daemon, "drive", folder / "first")

    cut_power(daemon, images)
    for drive in DRIVES:
        set_faults(daemon, drive)
    ring = connect(daemon.wait_until_online("disk")).ring
    (resync,) = daemon.call("pvfs_job_list")
    daemon.call("pvfs_job_cancel", id=resync["id"])
    assert "cancelled" in mirrors.job_failure(daemon, resync["id"])
    seen = ring.read(30 * MIB, 2 * MIB)

    cut_power(daemon, {})
    set_faults(daemon, "drive2")
    assert same(connect(daemon.wait_until_online("disk")).ring.read(30 * MIB, 2 * MIB), seen)
