"""pvfsd on SPDK's own NVMe driver, with drives that misbehave as real ones do."""

import concurrent.futures
import contextlib
import random
import time

import pytest

from harness.inner import LOADER, InnerPvfsd
from harness.inner_vms import DATA
from harness.process import wait_until
from harness.strace import Strace
from harness.targets import MIB, RpcError
from harness.vring import Status, Type

KIB = 1024
CHECK = f"{LOADER} /ringcheck /run/pvfs/vhost/disk.sock"
WRITTEN = b"".join(bytes([n]) * MIB for n in range(1, 6))
OLD = b"\xa5"


def attach(daemon, **options):
    """SPDK takes options only once the last controller has gone."""

    def options_taken():
        with contextlib.suppress(RpcError):
            return daemon.call("bdev_nvme_set_options", **options)

    wait_until(options_taken, "the options")
    daemon.attach()


def test_a_pool_on_a_drive_that_caches_and_hangs(host, plug):
    drive = plug()
    daemon = InnerPvfsd(host)
    assert "plain memory" not in daemon.log
    calls = daemon.call("framework_get_config", name="bdev")
    (defaults,) = (call["params"] for call in calls if call["method"] == "bdev_nvme_set_options")
    assert (defaults["timeout_us"], defaults["action_on_timeout"]) == (30_000_000, "reset")

    attach(daemon, enable_flush=False)
    with pytest.raises(RpcError, match="would drop flushes"):
        daemon.call("pvfs_pool_create", name="pool", base_bdev="Nn1")
    daemon.call("bdev_nvme_detach_controller", name="N")

    attach(daemon, enable_flush=True, timeout_us=4_000_000)
    daemon.call("pvfs_pool_create", name="pool", base_bdev="Nn1")
    daemon.add_volume("disk", 8, thin=False)
    # The first time, the flushes for the pool's log are among them.
    host.sh(CHECK)
    with Strace(host, "trace=fdatasync") as trace:
        host.sh(CHECK)
    assert len(trace.calls()) == 5
    assert WRITTEN in drive.file.read_bytes()

    daemon.kill()
    daemon = InnerPvfsd(host)
    assert "plain memory" not in daemon.log
    daemon.wait_for("disk", online=True)

    drive.throttle(100)
    host.sh(f"({CHECK} && echo passed || echo failed) >result 2>&1 &")
    wait_until(lambda: "Resetting controller successful" in daemon.log, "the reset", 60)
    drive.throttle(0)
    assert host.sh("until [ -s result ]; do sleep 0.1; done; cat result") == "passed"
    assert "Detected a timeout" in daemon.log


def test_a_reset_of_ten_seconds_is_only_a_pause(host, plug, vms):
    rng, drive = random.Random(1), plug()
    daemon = InnerPvfsd(host, "--cores 0,1")
    daemon.add_pool()
    daemon.add_volume("running", 4)
    daemon.add_volume("starting", 4)
    daemon.call("bdev_malloc_create", name="memory", num_blocks=2048, block_size=512)
    daemon.call("construct_pvfs_bdev", name="bystander", vm="other", base_bdev="memory")
    bystander = vms.start("bystander", queues=2)
    data = [rng.randbytes(64 * KIB) for _ in range(3)]

    def reset():
        with contextlib.suppress(RpcError):
            daemon.call("bdev_nvme_reset_controller", name="N")

    with concurrent.futures.ThreadPoolExecutor() as threads:
        # First a VM starts during the reset. Then one is running.
        for running in (None, "running"):
            if running:
                vm = vms.start(running)
                vm.write(running, 0, bytes(4096))
            failures = daemon.log.count("Resetting controller failed")
            drive["x-reset-ms"] = 10_000
            threads.submit(reset)
            wait_until(lambda: drive["x-reset-ms"] == 0, "the reset to begin")
            begun = time.monotonic()
            commit = threads.submit(daemon.add_volume, f"new-{running}", 1)
            if running:
                # To space that it has, and to new space.
                vm.begin_write(running, 0, data[0])
                vm.begin_write(running, MIB, data[1], [(DATA + MIB, 64 * KIB)])
            else:
                vm = vms.start("starting")
                vm.begin_write("starting", 0, data[2])
            for queue in range(2):
                bystander.write("bystander", 0, data[0], queue=queue)
            # The bystander did not wait for the first attempt, which SPDK gives up after 7.5 s.
            assert daemon.log.count("Resetting controller failed") == failures
            assert vm.finish() == {Status.OK}
            assert time.monotonic() - begun > 9
            commit.result()

    assert "failure" not in daemon.call("pvfs_pool_list")[0]
    assert [drive.file.read_bytes().count(each) for each in data] == [1, 1, 1]
    assert vm.read("running", MIB, 64 * KIB) == data[1]


ZEROING = {
    "limited": {"x-zeroes-limit": 128 * KIB},
    "limited to a page": {"x-zeroes-limit": 4 * KIB},
    "refused": {"x-write-zeroes": 1},
    "ignored": {"x-write-zeroes": 2, "x-deallocate-noop": 1},
}


@pytest.mark.parametrize("fault", ZEROING)
def test_new_and_cleared_space_reads_as_zeros(host, plug, vms, fault):
    drive = plug(32, OLD, **ZEROING[fault])
    daemon = InnerPvfsd(host)
    data = random.Random(2).randbytes(MIB)
    expected = data[:512] + bytes(MIB - 1024) + data[-512:]

    def check_clearing(vm, volume, kind):
        vm.write(volume, MIB, data)
        assert vm.clear(volume, kind, MIB + 512, MIB - 1024) == Status.OK
        assert vm.read(volume, MIB, MIB) == expected

    # Only a whole drive's volume and a pool's making have the drive zero anything.
    daemon.call("construct_pvfs_bdev", name="whole", vm="vm", base_bdev=daemon.attach())
    check_clearing(vms.start("whole"), "whole", Type.WRITE_ZEROES)
    assert drive.file.read_bytes() == OLD * MIB + expected + OLD * 30 * MIB
    vms.stop_all()
    daemon.wait_for("whole", connected=False)
    daemon.call("bdev_pvfs_delete", name="whole")

    daemon.call("pvfs_pool_create", name="pool", base_bdev="Nn1", force=True)
    content = drive.file.read_bytes()
    assert OLD * 512 not in content[:MIB] + content[-MIB:]

    daemon.add_volume("thin", 2)
    daemon.add_volume("thick", 2, thin=False)
    vm = vms.start("thin", "thick")
    for volume in ("thin", "thick"):
        vm.write(volume, MIB, data[:512])
        assert vm.read(volume, 0, 2 * MIB) == bytes(MIB) + data[:512] + bytes(MIB - 512)
        for kind in (Type.WRITE_ZEROES, Type.DISCARD):
            check_clearing(vm, volume, kind)


def test_what_a_discard_frees_is_deallocated_later(host, plug, vms):
    # So that only deallocating frees the file's blocks. A pool needs no promise of zeros.
    drive = plug(**{"x-write-zeroes": 1, "x-dlfeat": 0})
    daemon = InnerPvfsd(host)
    daemon.add_pool()
    daemon.add_volume("disk", 4, thin=False)
    vm = vms.start("disk")
    vm.write("disk", 0, OLD * 4 * MIB)
    before = drive.file.stat().st_blocks

    def freed_mib():
        return round((before - drive.file.stat().st_blocks) * 512 / MIB)

    assert vm.clear("disk", Type.DISCARD, MIB, 2 * MIB) == Status.OK
    wait_until(lambda: freed_mib() and not daemon.call("pvfs_job_list"), "the trimming", 60)
    assert freed_mib() == 2
    assert drive.file.read_bytes().count(OLD * 4096) == 2 * MIB // 4096
    assert vm.read("disk", 0, 4 * MIB) == OLD * MIB + bytes(2 * MIB) + OLD * MIB


@pytest.mark.parametrize("in_pool", [True, False])
@pytest.mark.parametrize(("queues", "rings"), [(64, [0, 2]), (1, [2, 0])])
def test_rings_go_to_the_drives_node_if_it_has_the_queues(host, plug, vms, queues, rings, in_pool):
    rng, drive = random.Random(3), plug(max_ioqpairs=queues)
    daemon = InnerPvfsd(host, "--cores 0,1")
    if in_pool:
        daemon.add_pool()
        daemon.add_volume("disk", 1)
    else:
        daemon.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev=daemon.attach())
    vm = vms.start("disk", queues=2)
    for queue in range(2):
        vm.write("disk", 0, data := rng.randbytes(4096), queue=queue)
        assert data in drive.file.read_bytes()
    assert daemon.volume("disk")["queues_per_reactor"] == rings


@pytest.mark.parametrize("event", ["kill", "replug", "reset"])
def test_what_was_acknowledged_outlives_the_cache(host, plug, folder, vms, event):
    rng, drive = random.Random(4), plug(32, OLD, **{"x-volatile-file": str(folder / "drive")})
    daemon = InnerPvfsd(host)
    # A pool's log would flush the cache at a time of its own. test_pools.py has a pool, and
    # discards, which are only hints to a whole drive.
    daemon.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev=daemon.attach())
    vm, model = vms.start("disk"), bytearray(rng.randbytes(2 * MIB))
    vm.write("disk", 0, bytes(model))
    assert vm.flush("disk") == Status.OK

    for turn in range(2):
        # No flush follows these.
        at = turn * MIB
        model[at : at + 64 * KIB] = data = rng.randbytes(64 * KIB)
        vm.write("disk", at, data)
        assert vm.clear("disk", Type.WRITE_ZEROES, at + 64 * KIB, 64 * KIB) == Status.OK
        model[at + 64 * KIB : at + 128 * KIB] = bytes(64 * KIB)

        # This one is half done: its first pieces are in the cache, and the rest are held back.
        lost = drive["x-lost-bytes"]
        model[at + 512 * KIB : at + MIB] = data = rng.randbytes(512 * KIB)
        drive.throttle(100)
        vm.begin_write("disk", at + 512 * KIB, data, [(DATA + 1, 512 * KIB)])
        wait_until(lambda data=data: data[:4096] in drive.file.read_bytes(), "the first piece")
        assert vm.unanswered() == 1

        if event == "kill":
            daemon.kill()
            drive.throttle(0)
            daemon = InnerPvfsd(host)
        elif event == "replug":
            drive.pull()
            daemon.wait_for("disk", online=False)
            assert data[:4096] not in drive.file.read_bytes()
            drive.plug()
        else:
            daemon.call("bdev_nvme_reset_controller", name="N")
            drive.throttle(0)
        assert event == "replug" or drive["x-lost-bytes"] > lost
        if event != "reset":
            daemon.wait_for("disk", online=True)
            vm.reconnect()

        assert vm.finish() == {Status.OK}
        assert vm.read("disk", 0, len(model)) == model
        assert drive.file.read_bytes().startswith(model)
        assert drive["x-cache-bytes"] == 0
        daemon.wait_for("disk", dma="direct")


def test_a_flush_covers_what_an_earlier_daemon_left_in_the_cache(host, plug, vms):
    plug()
    daemon = InnerPvfsd(host)
    daemon.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev=daemon.attach())
    vm = vms.start("disk")
    host.qmp("trace-event-set-state", name="pci_nvme_flush_ns", enable=True)
    before = host.log.count("pci_nvme_flush_ns")
    assert [vm.flush("disk") for _ in range(3)] == [Status.OK] * 3
    host.qmp("trace-event-set-state", name="pci_nvme_flush_ns", enable=False)
    assert host.log.count("pci_nvme_flush_ns") == before + 1


def test_a_request_too_long_for_direct_dma(host, plug, vms):
    drive, size = plug(160), 129 * MIB
    daemon = InnerPvfsd(host)
    daemon.call("construct_pvfs_bdev", name="disk", vm="vm", base_bdev=daemon.attach())
    vm, mark = vms.start("disk", ram=DATA + size), random.Random(5).randbytes(4096)
    daemon.wait_for("disk", dma="direct")
    # The last page of its buffer, twice.
    vm.write("disk", 0, mark, [(DATA + size - 4096, 4096)])
    vm.write("disk", 4096, b"", [(DATA, size)])
    assert drive.file.read_bytes()[: size + 4096] == mark + bytes(size - 4096) + mark
