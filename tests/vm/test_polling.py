"""File I/O in guests of 1 and 2 vCPUs: its data, and its kicks and interrupts."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from harness.fio import fio
from harness.guest import Guest
from harness.qemu import vhost_disk
from harness.targets import Pvfsd

DISK = "vdpvfsa"
ENGINES = {
    "psync": "--ioengine=psync --direct=1",
    "libaio": "--ioengine=libaio --direct=1 --iodepth=200",
    "io_uring": "--ioengine=io_uring --direct=1 --iodepth=16",
    "io_uring polled": "--ioengine=io_uring --direct=1 --iodepth=16 --hipri",
    "buffered": "--ioengine=psync --end_fsync=1",
    "mmap": "--ioengine=mmap --end_fsync=1",
    "fsync": "--ioengine=psync --fsync=4",
}


@pytest.fixture(scope="module", params=[1, 2], ids=["1-vcpu", "2-vcpus"])
def machine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    with Pvfsd(folder) as daemon:
        base = daemon.add_delay_bdev("base", daemon.add_memory_bdev("memory", 320), 0)
        with Guest(folder, vhost_disk(daemon.export("disk", base)), request.param) as guest:
            yield SimpleNamespace(daemon=daemon, guest=guest, vcpus=request.param)


@pytest.fixture
def guest(machine):
    yield machine.guest
    delay_reads(machine, 0)
    machine.guest.sh("killall -q -9 fio || true; umount /mnt 2>/dev/null || true")
    assert machine.guest.kernel_trouble() == []


def delay_reads(machine, microseconds):
    for kind in ("p99_read", "avg_read") if microseconds else ("avg_read", "p99_read"):
        machine.daemon.call(
            "bdev_delay_update_latency",
            delay_bdev_name="base",
            latency_type=kind,
            latency_us=microseconds,
        )


@contextlib.contextmanager
def counting(machine, disk=DISK):
    """Afterwards, the object that it gave has what was added to each counter."""

    def read():
        time.sleep(0.1)  # the host's count of kicks lags a little
        volume = machine.daemon.volume("disk")
        ours = machine.guest.counters(disk) if disk == DISK else {}
        return {
            "requests": sum(volume["requests"].values()),
            "host_kicks": volume["kicks"],
            "host_interrupts": volume["interrupts"],
            "proc_interrupts": machine.guest.interrupts(disk),
            **ours,
        }

    added, before = SimpleNamespace(), read()
    yield added
    vars(added).update({name: count - before[name] for name, count in read().items()})


def on_each_vcpu(machine):
    cpus = f"--cpus_allowed=0-{machine.vcpus - 1} --cpus_allowed_policy=split"
    return f"--numjobs={machine.vcpus} {cpus}"


def raw_reads(guest, options):
    return fio(guest, f"--filename=/dev/{DISK} --direct=1 --rw=randread {options}")


@pytest.mark.parametrize("driver", ["pvfs", pytest.param("strict", marks=pytest.mark.slow)])
def test_fio_verifies_with_each_engine(machine, guest, driver, scale):
    guest.use_driver(driver)
    # Each file system still meets each mode, and each number of vCPUs.
    one = "ext4" if (driver == "pvfs") == (machine.vcpus == 1) else "xfs"
    for kind in scale([one], ["ext4", "xfs"]):
        verify_with_each_engine(machine, guest, kind, driver)
        guest.sh("umount /mnt")


def verify_with_each_engine(machine, guest, kind, driver):
    guest.mount_new(DISK, kind)
    job = f"--directory=/mnt {on_each_vcpu(machine)} --size=4M --bsrange=4k-16k --rw=randwrite"
    with counting(machine) as added:
        for seed, engine in enumerate(ENGINES.values()):
            # A pattern of its own, so that an earlier engine's blocks do not pass. The second run
            # reads from the disk, not from the page cache.
            options = f"{job} {engine} --verify=pattern --verify_pattern='%o'0x{seed + 1:02x}"
            assert fio(guest, f"{options} --do_verify=0").requests > 250
            guest.sh("sync; echo 3 >/proc/sys/vm/drop_caches")
            fio(guest, f"{options} --verify_only")
    assert added.host_kicks == added.kicks == 0
    if driver == "strict":
        assert added.host_interrupts == added.proc_interrupts == 0
    if machine.vcpus == 1:
        # Polling found them, and not the timer or the interrupt.
        assert added.fallbacks_busy + added.fallbacks_late < added.requests / 10


def direct_io(machine, guest, disk, count):
    guest.mount_new(disk, "ext4")
    job = f"--directory=/mnt {on_each_vcpu(machine)} --size=32M --direct=1"
    fio(guest, f"{job} --rw=write --bs=1M")
    job += f" --rw=randrw --io_size={4 * count // 2 // machine.vcpus}k --norandommap"
    with counting(machine, disk) as added:
        done = sum(fio(guest, f"{job} {ENGINES[name]}").requests for name in ("psync", "libaio"))
    assert added.requests >= done >= count
    return added


def test_100000_requests_in_strict_mode_cause_no_kick_and_no_interrupt(machine, guest):
    guest.use_driver("strict")
    added = direct_io(machine, guest, DISK, 100_000)
    assert (added.host_kicks, added.host_interrupts, added.proc_interrupts) == (0, 0, 0)


def test_the_same_count_sees_the_stock_drivers_interrupts(machine, guest):
    guest.use_driver("stock")
    added = direct_io(machine, guest, "vda", 4_000)
    assert added.host_interrupts >= added.proc_interrupts > 1_000


@pytest.mark.parametrize("driver", ["pvfs", "strict"])
def test_a_busy_vcpu_falls_back(machine, guest, driver):
    guest.use_driver(driver)
    delay_reads(machine, 1_000)
    rival = guest.start_busy_task()
    try:
        with counting(machine) as added:
            raw_reads(guest, "--number_ios=200 --cpus_allowed=0")
    finally:
        guest.sh(f"kill {rival}")
    assert added.fallbacks_busy > 100
    assert added.proc_interrupts == 0 if driver == "strict" else added.interrupts > 50


@pytest.mark.parametrize("driver", ["pvfs", "strict"])
def test_a_late_request_falls_back(machine, guest, driver):
    guest.use_driver(driver)
    delay_reads(machine, 100_000)
    with counting(machine) as added:
        raw_reads(guest, "--number_ios=10")
    assert added.fallbacks_late >= 10
    assert added.proc_interrupts == (0 if driver == "strict" else 10)


def test_a_task_that_never_sleeps_gets_interrupts(machine, guest):
    """fio spins on the completion queue, so no poller ever has its vCPU."""
    guest.use_driver("pvfs")
    delay_reads(machine, 300)
    with counting(machine) as added:
        raw_reads(
            guest, "--ioengine=libaio --userspace_reap --iodepth_batch_complete=0 --number_ios=1000"
        )
    assert added.interrupts > 100


def poller_runs(guest):
    """How long the pollers have run, and how often."""
    return guest.sh("for p in $(pgrep pvfs-poll); do cut -d' ' -f1,3 /proc/$p/schedstat; done")


def test_an_idle_disk_costs_no_cpu(machine, guest):
    guest.use_driver("strict")
    raw_reads(guest, "--ioengine=libaio --iodepth=4 --number_ios=500")
    guest.sh("sleep 1")
    before = poller_runs(guest)
    assert len(before.splitlines()) == machine.vcpus
    guest.sh("sleep 2")
    assert poller_runs(guest) == before
    assert "on_backoff" not in guest.sh("cat /proc/timer_list")


@pytest.mark.parametrize("driver", ["pvfs", "strict"])
def test_no_vcpu_spins_while_pvfsd_is_away(machine, guest, driver):
    guest.use_driver(driver)
    machine.daemon.freeze()
    try:
        guest.sh(f"(dd if=/dev/{DISK} of=/dev/null bs=4k count=9 iflag=direct && touch done) &")
        guest.sh("sleep 1")
        before = poller_runs(guest)
        guest.sh("sleep 2; [ ! -e done ]")
        assert poller_runs(guest) == before
    finally:
        machine.daemon.thaw()
    guest.sh("until [ -e done ]; do sleep 0.1; done; rm done", timeout=30)
