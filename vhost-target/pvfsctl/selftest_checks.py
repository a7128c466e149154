"""What selftest does to its scratch volume. Each check returns what it has shown, or raises."""

import contextlib
import itertools
import random
import statistics
import struct
import time
from collections.abc import Callable, Iterator, Sequence

import click

from pvfsctl import selftest_vm
from pvfsctl.client import Call, Item, online_volume
from pvfsctl.selftest_vm import (
    DATA,
    DATA_BYTES,
    MOST_DEPTH,
    MOST_REQUESTS,
    Hardware,
    Kind,
    Request,
    Vm,
)
from pvfsctl.units import MIB

BLOCK = 4096
_SETTLING_S = 60
# Each VM's RAM differs from the last one's, in size or in shape.
_LIVES = (Hardware(32), Hardware(32), Hardware(48, has_display=False), Hardware(64), Hardware(32))
# A drive cannot reach this one's RAM, so its data takes another way than that of the others.
_OUTSIDER = Hardware(is_allocated=False)


class Scratch:
    """The volume, and what it should hold."""

    def __init__(self, call: Call, volume: Item, qemu: str, seed: int) -> None:
        self._call, self._name, self._qemu = call, volume["name"], qemu
        self.sector, self.expected = volume["block_size"], bytearray(volume["size_bytes"])
        self.random = random.Random(seed)
        # How the data of VMs with allocated RAM has reached a PCI drive.
        self.dma: set[str] = set()

    def _listing(self) -> Item:
        return online_volume(self._call, self._name)

    def _settled(self, is_settled: Callable[[Item], bool], failure: str) -> Item:
        deadline = time.monotonic() + _SETTLING_S
        while not is_settled(volume := self._listing()):
            if time.monotonic() > deadline:
                raise click.ClickException(f"{failure} after {_SETTLING_S} s")
            time.sleep(0.1)
        return volume

    @contextlib.contextmanager
    def vm(self, hardware: Hardware = _LIVES[0]) -> Iterator[Vm]:
        volume = self._settled(lambda now: not now["connected"], "pvfsd still has the last VM")
        with selftest_vm.running(self._qemu, hardware, volume["socket"], self._listing) as vm:
            volume = self._settled(
                lambda now: now.get("dma_reason") != "pinning", "the VM's RAM is not pinned"
            )
            if hardware.is_allocated and "dma" in volume:
                cause = volume.get("dma_cause")
                self.dma.add(f"copied, since {cause}" if cause else "direct")
            yield vm

    def write(self, vm: Vm, extents: Sequence[tuple[int, int]]) -> None:
        """New bytes, to extents that do not overlap and that fit in the VM's RAM together."""
        requests, address = [], DATA
        for offset, length in extents:
            data = self.expected[offset : offset + length] = self.random.randbytes(length)
            vm.ram[address : address + length] = data
            requests.append(Request(Kind.WRITE, offset, address, length))
            address += length
        vm.run(requests, MOST_DEPTH)

    def fill(self, vm: Vm) -> None:
        for starts in self._windows():
            self.write(vm, [(start, MIB) for start in starts])

    def scattered(self, unit: int) -> list[tuple[int, int]]:
        """Extents of whole units and of up to 128 KiB, each in a part of the volume of its own."""
        part, extents = 256 << 10, []
        parts = range(0, len(self.expected), part)
        for start in self.random.sample(parts, min(len(parts) // 2, DATA_BYTES // (part // 2))):
            most = max(unit, 1 << self.random.randint(9, 17))
            length = self.random.randrange(unit, most + 1, unit)
            extents.append((start + self.random.randrange(0, part - length + 1, unit), length))
        return extents

    def clear(self, vm: Vm, kind: Kind, extents: Sequence[tuple[int, int]]) -> None:
        requests = []
        for address, (offset, length) in zip(itertools.count(DATA, 16), extents):
            struct.pack_into("<QII", vm.ram, address, offset // 512, length // 512, 0)
            requests.append(Request(kind, 0, address, 16))
            self.expected[offset : offset + length] = bytes(length)
        vm.run(requests, MOST_DEPTH)

    def _windows(self) -> Iterator[tuple[int, ...]]:
        return itertools.batched(range(0, len(self.expected), MIB), DATA_BYTES // MIB, strict=False)

    def verify(self, vm: Vm, when: str) -> None:
        for starts in self._windows():
            first, length = starts[0], len(starts) * MIB
            vm.ram[DATA : DATA + length] = untouched = b"\xa5" * length
            vm.run([Request(Kind.READ, at, DATA + at - first, MIB) for at in starts], MOST_DEPTH)
            found, wanted = vm.ram[DATA : DATA + length], self.expected[first : first + length]
            if found == wanted:
                continue
            sectors = (slice(at, at + 512) for at in range(0, length, 512))
            wrong = [sector for sector in sectors if found[sector] != wanted[sector]]
            known = {bytes(512): "zeros", untouched[:512]: "nothing at all"}
            raise click.ClickException(
                f"{when}, the sector at byte {first + wrong[0].start} brought "
                f"{known.get(found[wrong[0]], 'wrong data')}; {len(wrong)} of the "
                f"{length // 512} from byte {first} are wrong"
            )

    def verify_from_outside(self, when: str) -> None:
        with self.vm(_OUTSIDER) as vm:
            self.verify(vm, when)


def new_space(scratch: Scratch) -> str:
    with scratch.vm() as vm:
        scratch.verify(vm, "in the new volume")
        scratch.write(vm, scratch.scattered(scratch.sector))
        scratch.verify(vm, "after first writes")
    return "reads as zeros, also beside first writes"


def lifetimes(scratch: Scratch) -> str:
    for number, hardware in enumerate(_LIVES, 1):
        with scratch.vm(hardware) as vm:
            scratch.verify(vm, f"as VM {number} started")
            if number % 2:
                scratch.fill(vm)
            scratch.write(vm, scratch.scattered(scratch.sector))
    scratch.verify_from_outside("after the last VM")
    return f"{len(_LIVES)} VMs were killed in turn, and the next read all that each had written"


def flushes(scratch: Scratch) -> str:
    with scratch.vm() as vm:
        for extent in (extents := scratch.scattered(scratch.sector)):
            scratch.write(vm, [extent])
            vm.run([Request(Kind.FLUSH)])
    scratch.verify_from_outside("after flushes")
    return f"{len(extents)} succeeded, and their data is whole. Only a power cut shows more."


def zeroing(scratch: Scratch) -> str:
    with scratch.vm() as vm:
        for kind, unit in ((Kind.ZEROING, scratch.sector), (Kind.DISCARD, BLOCK)):
            cleared = scratch.scattered(unit)
            scratch.clear(vm, kind, cleared)
            scratch.verify(vm, f"after a {kind.name.lower()}")
            scratch.write(vm, [(offset, scratch.sector) for offset, _ in cleared])
    scratch.verify_from_outside("after writes to cleared space")
    return "zeroed and discarded space reads as zeros, and its neighbours are whole"


def _at_random(scratch: Scratch, kinds: Sequence[Kind], count: int) -> list[Request]:
    offsets = (scratch.random.randrange(0, len(scratch.expected), BLOCK) for _ in range(count))
    return [
        Request(kind) if kind == Kind.FLUSH else Request(kind, offset, DATA, BLOCK)
        for offset in offsets
        for kind in kinds
    ]


def _counts(seconds: float, most: int) -> Iterator[int]:
    """They grow, so that a slow drive does not take long, and a fast one is kept busy."""
    count, deadline = 16, time.monotonic() + seconds
    while True:
        yield count
        if time.monotonic() > deadline:
            return
        count = min(2 * count, most)


def latency(scratch: Scratch, seconds: float) -> str:
    """It spoils the volume's data."""
    works = {
        "read": [Kind.READ],
        "write": [Kind.WRITE],
        "write and flush": [Kind.WRITE, Kind.FLUSH],
    }
    lines = ["of 4 KiB at depth 1, as the guest sees it, in µs"]
    with scratch.vm() as vm:
        scratch.fill(vm)
        for title, kinds in works.items():
            ticks: list[int] = []
            for count in _counts(seconds, MOST_REQUESTS // len(kinds)):
                each = vm.run(_at_random(scratch, kinds, count))
                ticks += map(sum, itertools.batched(each, len(kinds), strict=True))
            ranks = statistics.quantiles(ticks, n=100, method="inclusive")
            tick_us = vm.tick_seconds() * 1e6
            lines.append(
                f"{title}: median {ranks[49] * tick_us:.0f}, p99 {ranks[98] * tick_us:.0f}, "
                f"longest {max(ticks) * tick_us:.0f}, of {len(ticks):,}"
            )
    return "\n".join(lines)


def exits(scratch: Scratch, seconds: float) -> str:
    """The host's own timer causes exits too, so an idle guest's are counted as well."""
    with scratch.vm() as vm:
        before, began = vm.exits(), time.monotonic()
        time.sleep(seconds)
        idle_rate = (vm.exits() - before) / (time.monotonic() - began)
        reads, counted, busy_s = 0, 0, 0.0
        for count in _counts(seconds, MOST_REQUESTS):
            vm.give(_at_random(scratch, [Kind.READ], count))
            before, began = vm.exits(), time.monotonic()
            vm.go()
            counted += vm.exits() - before
            busy_s += time.monotonic() - began
            reads += len(vm.ticks())
        return (
            f"{counted:,} exits and {vm.kicks:,} kicks in {reads:,} polled reads, or "
            f"{counted / reads:.4f} exits for each\n"
            f"an idle guest has {idle_rate * busy_s:,.0f} exits in the same time"
        )
