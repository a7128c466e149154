"""The drive reaches exactly the pages that a guest has now, or else pvfsd copies."""

import contextlib
import random

import pytest

from harness.inner import METRICS_PORT, RPC_PORT, InnerPvfsd
from harness.inner_vms import DATA
from harness.process import BUILD, Process, run, wait_until
from harness.prometheus import Page
from harness.targets import MIB
from harness.vring import Status
from pvfsctl import checks

KIB = 1024


def places_in(ram):
    """64 KiB: below the hole, above it, across pages in the middle, and at the very end."""
    return [
        (0x10000, 16 * KIB),
        (0xC0000, 16 * KIB),
        (DATA - 8 * KIB, 16 * KIB),
        (ram - 16 * KIB, 16 * KIB),
    ]


def check_io(vm, volume, drive, rng, places=()):
    """Writes new data, finds it in the drive's file, and reads it back into the guest."""
    data = rng.randbytes(64 * KIB)
    vm.write(volume, 0, data, places)
    assert drive.file.read_bytes().count(data) == 1
    assert vm.read(volume, 0, len(data), places) == data
    return data


def test_twenty_lifetimes_each_have_their_own_data(host, daemon, drive, vms):
    rng, running, written, excess_kib = random.Random(15), [], {}, []
    for name in (f"vm{life}-{disk}" for life in range(20) for disk in range(3)):
        daemon.add_volume(name, 1)
    before, free_hugepages = daemon.pinned_kib, host.kib("/proc/meminfo", "HugePages_Free")

    def note_what_is_pinned():
        """Each running guest's RAM once, however many volumes it has."""
        excess_kib.append(daemon.pinned_kib - before - sum(ram for *_, ram in running) // KIB)

    def settle():
        def is_settled():
            listing = daemon.call("bdev_pvfs_list")
            return all(volume.get("dma") != "copy" for volume in listing)

        wait_until(is_settled, "direct DMA", 90)

    for life in range(20):
        if life % 3 == 2:
            backing, ram = "hugepages", rng.choice([16, 32, 66]) * MIB
        else:
            backing, ram = "memfd", rng.choice([16, 64, 130]) * MIB + rng.choice([0, 8 * KIB, MIB])
        volumes = [f"vm{life}-{disk}" for disk in range(rng.choice([1, 1, 2, 3]))]
        vm = vms.start(*volumes, ram=ram, backing=backing, hole=life % 4 != 3)
        running.append((vm, volumes, ram))
        settle()
        for vm, volumes, ram in running:
            for volume in volumes:
                written[volume] = check_io(vm, volume, drive, rng, places_in(ram))
        note_what_is_pinned()

        for _ in range(len(running) - (rng.choice([0, 0, 1, 2]) if life < 19 else 0)):
            vm, volumes, _ = running.pop(rng.randrange(len(running)))
            vm.stop()
            # A volume's next client is served only once the last one's RAM has been let go.
            vms.start(*volumes, allocated=False).stop()
        note_what_is_pinned()

    assert excess_kib == [0] * 40
    wait_until(lambda: host.kib("/proc/meminfo", "HugePages_Free") == free_hugepages, "hugepages")
    content = drive.file.read_bytes()
    assert [name for name, data in written.items() if content.count(data) != 1] == []
    assert sum(volume["copied_requests"] for volume in daemon.call("bdev_pvfs_list")) == 0
    assert "stay pinned" not in daemon.log


@pytest.mark.parametrize(("backing", "page"), [("memfd", 4 * KIB), ("hugepages", 2 * MIB)])
def test_pages_that_are_swapped_between_requests(daemon, drive, vms, backing, page):
    rng = random.Random(1)
    for name in ("a", "b"):
        daemon.add_volume(name, 1)
    vm = vms.start("a", "b", backing=backing)
    # The last page of a request, and then again after the RAM was pinned anew.
    places = [(DATA - 60 * KIB, 64 * KIB)]
    for first in ("write", "read"):
        daemon.wait_for("a", dma="direct")
        copied = daemon.volume("a")["copied_requests"]
        data = check_io(vm, "a", drive, rng, places)
        assert daemon.volume("a")["copied_requests"] == copied

        vm.renew(DATA, page)
        if first == "read":
            assert vm.read("a", 0, len(data), places) == data
        for volume in ("a", "b"):
            check_io(vm, volume, drive, rng, places)
        assert daemon.volume("a")["copied_requests"] > copied
        wait_until(lambda: direct_again(daemon, vm), "direct DMA", 60)


def direct_again(daemon, vm):
    copied = daemon.volume("a")["copied_requests"]
    vm.read("a", 0, 4096)
    return daemon.volume("a")["copied_requests"] == copied


def test_ram_is_pinned_only_while_all_of_it_is_allocated(host, daemon, drive, vms, folder):
    rng, before = random.Random(2), daemon.pinned_kib
    daemon.add_volume("disk", 1)
    assert "dma" not in daemon.volume("disk")
    vm = vms.start("disk", ram=64 * MIB, allocated=False)
    daemon.wait_for("disk", dma="copy", dma_reason="unallocated")
    check_io(vm, "disk", drive, rng)
    assert daemon.pinned_kib == before

    (finding,) = checks.dma(daemon.volume("disk"))
    assert (finding.level, "prealloc=on" in finding.fix) == ("warning", True)
    page = Page(f"127.0.0.1:{host.ports[METRICS_PORT]}")
    assert page.value("volume_dma", mode="copy", reason="unallocated", fix=finding.fix) == 1
    assert page.value("copied_requests_total") == 2
    relay = [
        "socat",
        f"UNIX-LISTEN:{folder}/rpc.sock,fork",
        f"TCP:127.0.0.1:{host.ports[RPC_PORT]}",
    ]
    with Process(relay, folder / "relay.log") as process:
        process.wait_for((folder / "rpc.sock").exists, "the relay")
        listing = run(
            "sh", "-c", '"$0" --run-dir "$1" volume list 2>&1', BUILD / "bin/pvfsctl", folder
        )
    assert listing.splitlines()[1].split()[-2:] == ["attached", "copy"]
    assert finding.fix in listing

    vm.allocate()
    daemon.wait_for("disk", dma="direct")
    assert [found.level for found in checks.dma(daemon.volume("disk"))] == ["ok"]
    vm.resend_memory()
    check_io(vm, "disk", drive, rng)
    assert daemon.volume("disk")["copied_requests"] == 2

    # With no request near the hole: the host must get its memory back all the same.
    vm.give_back(32 * MIB, 32 * MIB)
    wait_until(lambda: daemon.pinned_kib == before, "the RAM to be unpinned")
    assert daemon.volume("disk")["dma_reason"] == "unallocated"
    check_io(vm, "disk", drive, rng)
    vm.stop()
    wait_until(lambda: "dma" not in daemon.volume("disk"), "the client to go")


def test_a_client_that_reopens_grows_or_shrinks_its_ram_harms_only_itself(daemon, drive, vms):
    rng, far = random.Random(7), 1 << 30
    for name in ("odd", "other"):
        daemon.add_volume(name, 1)
    odd, other = vms.start("odd"), vms.start("other")
    for name in ("odd", "other"):
        daemon.wait_for(name, dma="direct")
    pinned, data = daemon.pinned_kib, check_io(odd, "odd", drive, rng)
    odd.write("odd", 0, bytes(len(data)), [(DATA + MIB, len(data))])
    assert data not in drive.file.read_bytes()

    for number in range(8):
        odd.add_alias("odd", far + number * MIB, DATA, MIB)
    odd.add_alias("odd", 2 * far, 16 * MIB, MIB)
    assert odd.write_from("odd", far + 7 * MIB, len(data)) == Status.OK
    assert (data in drive.file.read_bytes(), daemon.volume("odd")["copied_requests"]) == (True, 0)
    assert odd.write_from("odd", 2 * far, len(data)) == Status.OK
    assert (data in drive.file.read_bytes(), daemon.volume("odd")["copied_requests"]) == (False, 1)
    assert daemon.pinned_kib == pinned

    odd.shrink(DATA)
    assert odd.write_from("odd", far, len(data)) == Status.IOERR
    wait_until(lambda: daemon.pinned_kib == pinned - 16 * KIB, "its RAM to be unpinned")
    check_io(other, "other", drive, rng)
    assert daemon.volume("other")["copied_requests"] == 0


def test_unpinning_waits_for_requests_that_are_in_the_drive(daemon, drive, vms):
    daemon.add_volume("disk", 1)
    before, vm = daemon.pinned_kib, vms.start("disk")
    daemon.wait_for("disk", dma="direct")
    vm.write("disk", 0, bytes(MIB))
    drive.throttle(100)
    data = random.Random(3).randbytes(MIB)
    vm.begin_write("disk", 0, data)
    daemon.wait_for(
        "disk", requests={"read": 0, "write": 2, "flush": 0, "discard": 0, "write_zeroes": 0}
    )
    vm.give_back(14 * MIB, MIB)
    daemon.wait_for("disk", dma_reason="unallocated")
    assert (vm.unanswered(), daemon.pinned_kib) == (1, before + 16 * KIB)

    drive.throttle(0)
    assert vm.finish() == {0}
    assert data in drive.file.read_bytes()
    wait_until(lambda: daemon.pinned_kib == before, "the RAM to be unpinned")


def test_ram_in_a_file_on_disk_is_copied_many_requests_at_a_time(host, daemon, drive, vms):
    rng = random.Random(4)
    host.sh("modprobe -a virtio_blk ext4; mkdir -p /platform/disk")
    host.mount_new("vda", "ext4", "/platform/disk")
    daemon.add_volume("disk", 1)
    vm = vms.start("disk", backing="/disk")
    check_io(vm, "disk", drive, rng, places_in(16 * MIB))
    daemon.wait_for("disk", dma="copy", dma_reason="on_disk")

    drive.throttle(100)
    blocks = [rng.randbytes(4 * KIB) for _ in range(32)]
    for number, block in enumerate(blocks):
        vm.begin_write("disk", number * 4 * KIB, block, [(DATA + number * 4 * KIB, 4 * KIB)])

    def in_the_drive():
        return daemon.call("bdev_get_iostat", name="Nn1")["bdevs"][0]["queue_depth"]

    daemon.call("bdev_set_qd_sampling_period", name="Nn1", period=10_000)
    wait_until(lambda: in_the_drive() >= 30, "the writes to be in the drive together", 20)
    drive.throttle(0)
    assert vm.finish() == {0}
    assert b"".join(blocks) in drive.file.read_bytes()


def test_a_mapping_that_the_iommu_refuses(host, drive, vms):
    # Enough for SPDK's own memory, the small guest, and one piece of the large one.
    limit = "ulimit -l $((620 << 10)); /setpriv --bounding-set -ipc_lock"
    daemon, rng = InnerPvfsd(host, wrapper=limit), random.Random(5)
    daemon.add_pool()
    for name in ("small", "large"):
        daemon.add_volume(name, 1)
    small = vms.start("small")
    daemon.wait_for("small", dma="direct")
    before = daemon.pinned_kib

    large = vms.start("large", ram=256 * MIB)
    daemon.wait_for("large", dma="copy", dma_reason="refused")
    wait_until(lambda: daemon.pinned_kib == before, "the part that was pinned to be let go")
    check_io(large, "large", drive, rng, places_in(256 * MIB))
    check_io(small, "small", drive, rng)
    assert daemon.volume("small")["copied_requests"] == 0
    assert "limit on locked memory" in daemon.log


@contextlib.contextmanager
def pinning_frozen(host, daemon):
    host.sh(f"""
        mkdir -p groups; grep -q cgroup2 /proc/mounts || mount -t cgroup2 none groups
        mkdir -p groups/pin; cd groups/pin; echo threaded >cgroup.type; echo 1 >cgroup.freeze
        basename $(dirname $(grep -lx pvfs-pin /proc/{daemon.pid}/task/*/comm)) >cgroup.threads
        until grep -qx 'frozen 1' cgroup.events; do sleep 0.1; done
    """)
    yield
    host.sh("echo 0 >groups/pin/cgroup.freeze")


def test_no_request_waits_for_pinning_also_after_a_restart(host, daemon, drive, vms):
    rng, sizes = random.Random(6), {"large": 512 * MIB, "small": 16 * MIB}
    for name in sizes:
        daemon.add_volume(name, 1)
    running = {}
    for restart in (False, True):
        if restart:
            daemon.kill()
            daemon = InnerPvfsd(host)
            daemon.wait_for("small", online=True)
        with pinning_frozen(host, daemon):
            for name, ram in sizes.items():
                if restart:
                    running[name].reconnect()
                else:
                    running[name] = vms.start(name, ram=ram)
                check_io(running[name], name, drive, rng)
                assert daemon.volume(name)["dma_reason"] == "pinning"
        for name, ram in sizes.items():
            daemon.wait_for(name, dma="direct")
            check_io(running[name], name, drive, rng, places_in(ram))
            assert daemon.volume(name)["copied_requests"] == 2
