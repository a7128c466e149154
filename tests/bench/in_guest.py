"""Direct file I/O in one guest with two disks: pvfs's, and SPDK vhost's under virtio_blk."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Comparison, Sample, interleave
from harness.fio import fio
from harness.guest import KERNEL, KERNELS, Guest
from harness.qemu import vhost_disk
from harness.targets import Pvfsd, SpdkProgram, SpdkVhost

DISK_MIB = 256
FILE = "--filename=file --size=128M --direct=1"
ENGINES = {"psync": "--ioengine=psync", "libaio, depth 16": "--ioengine=libaio --iodepth=16"}
SLOW_US = 500
ROUNDS = 3
SECONDS = 1


@dataclass
class Disk:
    guest: Guest
    target: SpdkProgram
    name: str

    def prepare(self) -> None:
        with self.target.thawed():
            self.guest.mount_new(self.name, "ext4", f"/mnt/{self.name}")
            fio(self.guest, f"--directory=/mnt/{self.name} {FILE} --rw=write --bs=1M")
            self.guest.sh(f"sync -f /mnt/{self.name}")

    def load(self, options: str, rival: str | None) -> Sample:
        options = f"--directory=/mnt/{self.name} {FILE} {options} --time_based --runtime={SECONDS}"
        if rival:
            # fio runs these just around its I/O, and keeps what they print in /run.
            clocks = f"'cat /proc/uptime /proc/{rival}/schedstat'"
            options += f" --exec_prerun={clocks} --exec_postrun={clocks}"

        with self.target.thawed():
            before = self.guest.interrupts(self.name)
            sample = asdict(fio(self.guest, options))
            sample["interrupts"] = self.guest.interrupts(self.name) - before
            self.guest.sh(f"sync -f /mnt/{self.name}")

        if rival:
            start, end = (self.guest.sh(f"cat job.{at}run.txt").split() for at in ("pre", "post"))
            seconds = float(end[0]) - float(start[0])
            sample["share"] = (int(end[2]) - int(start[2])) / 1e9 / seconds
        return sample


@contextlib.contextmanager
def two_disks(folder: Path, delay_us: int, kernel: str = KERNEL) -> Iterator[dict[str, Disk]]:
    folder.mkdir()
    with Pvfsd(folder) as ours, SpdkVhost(folder) as theirs:
        devices = []
        for name, target in (("ours", ours), ("theirs", theirs)):
            base = target.add_memory_bdev("memory", DISK_MIB)
            if delay_us:
                base = target.add_delay_bdev("slow", base, delay_us)
            devices += vhost_disk(target.export("disk", base), name)

        with Guest(folder, devices, kernel=kernel) as guest:
            guest.use_driver("pvfs")
            disks = {"ours": Disk(guest, ours, "vdpvfsa"), "theirs": Disk(guest, theirs, "vda")}
            ours.freeze()
            theirs.freeze()
            try:
                for disk in disks.values():
                    disk.prepare()
                yield disks
            finally:
                # QEMU asks both to stop their rings as it exits.
                ours.thaw()
                theirs.thaw()


def _compare(
    disks: dict[str, Disk],
    setting: str,
    target: float,
    rival: str | None = None,
    engines: Iterable[str] = ENGINES,
) -> Iterator[Comparison]:
    for engine, op in product(engines, ("read", "write")):
        job = f"{ENGINES[engine]} --rw=rand{op}"
        samples = interleave(
            {name: partial(disk.load, job, rival) for name, disk in disks.items()}, ROUNDS
        )
        work = f"{engine}, {op}{setting}"
        yield Comparison(work, "virtio_blk, SPDK vhost", target, samples["ours"], samples["theirs"])


def measure(folder: Path) -> Iterator[Comparison]:
    with two_disks(folder / "idle", 0) as disks:
        yield from _compare(disks, "", 2.5)


def measure_kernels(folder: Path) -> Iterator[Comparison]:
    for kernel in KERNELS:
        with two_disks(folder / kernel, 0, kernel) as disks:
            release = disks["ours"].guest.sh("uname -r | cut -d. -f1,2")
            yield from _compare(disks, f", Linux {release}", 2.5, engines=["psync"])


def measure_busy(folder: Path) -> Iterator[Comparison]:
    for delay_us in (0, SLOW_US):
        with two_disks(folder / f"busy-{delay_us}", delay_us) as disks:
            rival = disks["ours"].guest.start_busy_task()
            setting = f", {delay_us} µs base" if delay_us else ""
            yield from _compare(disks, setting, 1.0, rival)
