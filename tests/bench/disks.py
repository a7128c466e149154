"""One guest with an ext4 disk from each contestant. The pollers take turns on one core."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.medium import add_pool_in_file, add_snapshotted_clone, filled_file, folder_in_memory
from bench.places import (
    HOST,
    OURS,
    VCPUS,
    HostShell,
    Place,
    copy_programs,
    equipped_guest,
    host_is_comparable,
)
from harness.guest import Guest
from harness.process import REACTOR_CPU, Process
from harness.qemu import vhost_disk
from harness.ringload import Load, ringload
from harness.share import Toolbox
from harness.targets import IOTHREAD, Pvfsd, SpdkProgram, SpdkVhost, StorageDaemon, qemu_text

QEMU, DAEMON, SPDK, POLLED = "QEMU", "storage daemon", "SPDK", "SPDK, polled"
DISK_MIB, POLLED_MIB = 1024, 128
FIRST_SLOT = 0x10
# A contestant that honours discards or zeroing would get holes, and pay for filling them again.
FORMAT = "nodiscard,lazy_journal_init=1,lazy_itable_init=0"


@dataclass
class Disk:
    arguments: list[str]
    slot: int
    server: Process | None

    @property
    def virtio(self) -> str:
        return f"/sys/bus/pci/devices/0000:00:{self.slot:x}.0/virtio[0-9]*"

    def name_in(self, guest: Guest) -> str:
        return guest.sh(f"ls {self.virtio}/block")

    def served(self) -> contextlib.AbstractContextManager[None]:
        return self.server.thawed() if self.server else contextlib.nullcontext()


def _export(target: SpdkProgram, name: str, mib: int, files: Path | None) -> Path:
    if files and isinstance(target, Pvfsd):
        add_pool_in_file(target, files / f"{name}.img", 2 * mib + 256)
        return add_snapshotted_clone(target, name, mib)
    if files:
        # SPDK's vhost would drop the flushes for a uring bdev.
        bdev = target.add_file_bdev(f"{name}-base", filled_file(files / f"{name}.img", mib), "aio")
        return target.export(name, bdev)
    socket = target.export(name, target.add_memory_bdev(f"{name}-base", mib))
    # The first touch of each page is a fault.
    ringload(mib / 256, Load(socket, "write", 4, 1024))
    return socket


def _start_servers(
    stack: contextlib.ExitStack, folder: Path, files: Path, in_memory: bool
) -> dict[str, Disk]:
    def blockdev(name: str) -> str:
        path = qemu_text(filled_file(files / f"{name}.img", DISK_MIB))
        return f"file,filename={path},aio=io_uring,cache.direct={'off' if in_memory else 'on'}"

    disks: dict[str, Disk] = {}

    def add(name: str, server: Process, socket: Path, queues: int = VCPUS) -> None:
        slot = FIRST_SLOT + 1 + len(disks)
        options = f",addr={slot:x},num-queues={queues}"
        disks[name] = Disk(vhost_disk(socket, f"disk{slot}", options), slot, server)

    base = None if in_memory else files
    ours = stack.enter_context(Pvfsd(folder) if in_memory else Pvfsd(folder, cores=()))
    with ours.thawed():
        add(OURS, ours, _export(ours, "ours", DISK_MIB, base))

    own = ["-object", IOTHREAD, "-blockdev", f"{blockdev('qemu')},node-name=own"]
    own += ["-device", f"virtio-blk-pci,drive=own,iothread=io,addr={FIRST_SLOT:x}"]
    disks[QEMU] = Disk(own, FIRST_SLOT, None)
    daemon = stack.enter_context(StorageDaemon(folder, blockdev("daemon")))
    add(DAEMON, daemon, daemon.socket)

    spdk = stack.enter_context(SpdkVhost(folder))
    add(SPDK, spdk, _export(spdk, "plain", DISK_MIB, base))
    add(POLLED, spdk, _export(spdk, "polled", POLLED_MIB, base), VCPUS + 1)
    return disks


def _give_poll_queue(guest: Guest, disk: Disk) -> None:
    guest.sh(f"""
        device=$(basename {disk.virtio}); cd /sys/bus/virtio/drivers/virtio_blk
        echo 1 >/sys/module/virtio_blk/parameters/poll_queues
        echo $device >unbind; echo $device >bind
        [ $(cat {disk.virtio}/block/*/queue/io_poll) = 1 ]
    """)


def _cpu_seconds(guest: Guest, vcpus: list[int], disk: Disk) -> tuple[float, float]:
    """QEMU's other threads count for the host: they carry its own disk, and emulated interrupts."""
    statistics = (Path(f"/proc/{guest.child.pid}/task/{vcpu}/schedstat") for vcpu in vcpus)
    inside = sum(int(path.read_text().split()[0]) for path in statistics) / 1e9
    return guest.cpu_seconds() - inside + (disk.server.cpu_seconds() if disk.server else 0), inside


@contextlib.contextmanager
def _mounted(guest: Guest, disk: Disk, name: str) -> Iterator[None]:
    """So each turn starts with a cold cache, and leaves no writes for a frozen server."""
    with disk.served():
        guest.sh(f"mount -t ext4 -o noatime /dev/{name} /tools/mnt/disk")
        yield
        guest.sh("umount /tools/mnt/disk")


def _place(tools: Toolbox, disk: Disk, is_polled: bool, stays_mounted: bool) -> Place:
    guest = tools.guest
    name = disk.name_in(guest)
    vcpus = [cpu["thread-id"] for cpu in guest.qmp("query-cpus-fast")]
    with disk.served():
        guest.sh(f"mkdir -p /mnt/disk; mke2fs -qF -t ext4 -b 4096 -E {FORMAT} /dev/{name}")
    turn, seconds = partial(_mounted, guest, disk, name), partial(_cpu_seconds, guest, vcpus, disk)
    can_be_polled = guest.sh(f"cat /sys/block/{name}/queue/io_poll") == "1"
    if stays_mounted:
        with disk.served():
            tools.sh(f"mkdir {name}; mount -t ext4 -o noatime /dev/{name} {name}")
        return Place(tools, f"/mnt/{name}", "/mnt/programs", disk.served, seconds, is_polled)
    return Place(tools, "/mnt/disk", "/mnt/programs", turn, seconds, is_polled, can_be_polled)


@contextlib.contextmanager
def on_disks(
    folder: Path,
    in_memory: bool,
    add_to_programs: Callable[[Place], None] | None = None,
    stays_mounted: bool = False,
) -> Iterator[dict[str, Place]]:
    with contextlib.ExitStack() as stack:
        files = stack.enter_context(folder_in_memory()) if in_memory else folder
        programs = copy_programs(folder)
        if add_to_programs:
            add_to_programs(Place(HostShell(), str(programs), str(programs)))
        disks = _start_servers(stack, folder, files, in_memory)
        servers = {disk.server for disk in disks.values() if disk.server}
        for server in servers:
            server.thaw()

        devices = [word for disk in disks.values() for word in disk.arguments]
        # virtio_blk takes no more queues than there are vCPUs, a polled one included.
        tools = stack.enter_context(equipped_guest(folder, programs, devices, offline_vcpus=1))
        os.sched_setaffinity(tools.guest.qmp("query-iothreads")[0]["thread-id"], [REACTOR_CPU])
        tools.guest.sh("modprobe virtio_blk")
        _give_poll_queue(tools.guest, disks[POLLED])
        for server in servers:
            server.freeze()
            # QEMU asks each to stop its rings as it exits.
            stack.callback(server.thaw)

        places = {
            name: _place(tools, disk, name == POLLED, stays_mounted) for name, disk in disks.items()
        }
        if host_is_comparable():
            (files / "host").mkdir()
            files.chmod(0o711)
            places[HOST] = Place(HostShell(), str(files / "host"), str(programs))
        yield places
