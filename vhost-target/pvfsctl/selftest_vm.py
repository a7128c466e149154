"""A small VM in the host's own QEMU, which does the requests that we put in its RAM.

Its program is vhost-target/selftest/guest.c, which has the same layout.
"""

import contextlib
import enum
import json
import mmap
import os
import re
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click

from pvfsctl.units import MIB

# The part of its RAM that is for requests' data.
DATA, DATA_BYTES = 4 * MIB, 8 * MIB
MOST_REQUESTS = 16384
MOST_DEPTH = 32

_GIVEN, _DONE, _COUNT, _DEPTH, _CLOCK, _KICKS = range(6)
_MAILBOX = 2 * MIB
_REQUESTS = _MAILBOX + 24
_REQUEST = struct.Struct("<I4xQIIIB3x")
_UNANSWERED = 0xFF
# Longer than pvfsd waits for a drive that resets.
_PATIENCE_S = 180
_LOOK_EVERY_S = 0.002
_CHECK_EVERY_S = 0.5


class Kind(enum.IntEnum):
    """As virtio-blk numbers them."""

    READ = 0
    WRITE = 1
    FLUSH = 4
    DISCARD = 11
    ZEROING = 13


class Request(NamedTuple):
    kind: Kind
    offset: int = 0
    address: int = 0
    length: int = 0


@dataclass(frozen=True)
class Hardware:
    """With a display adapter, the RAM has a hole. RAM that is not allocated cannot be pinned."""

    ram_mib: int = 32
    has_display: bool = True
    is_allocated: bool = True


def has_kvm() -> bool:
    can_virtualize = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(can_virtualize) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _command(qemu: str, hardware: Hardware, ram_fd: int, socket: str) -> list[str]:
    ram = f"memory-backend-file,id=ram,share=on,mem-path=/proc/self/fd/{ram_fd}"
    return [
        *("setpriv", "--pdeathsig=KILL", qemu, "-accel", "kvm" if has_kvm() else "tcg"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-qmp", "stdio"),
        *("-machine", "pc,memory-backend=ram", "-object", f"{ram},size={hardware.ram_mib}M"),
        *("-m", str(hardware.ram_mib), "-vga", "std" if hardware.has_display else "none"),
        *("-chardev", f"socket,id=disk,path={socket.replace(',', ',,')}"),
        *("-device", "vhost-user-blk-pci,chardev=disk,addr=4"),
        *("-kernel", os.environ["PVFS_SELFTEST_GUEST"]),
    ]


class Vm:
    def __init__(
        self, qemu: subprocess.Popen[bytes], ram: mmap.mmap, check: Callable[[], object]
    ) -> None:
        self.ram, self._qemu, self._check = ram, qemu, check
        self._wait(lambda: self._get(_CLOCK) != 0, "the VM has not started")
        self._first_clock = self._get(_CLOCK), time.monotonic()
        self._ask("qmp_capabilities")

    def _get(self, field: int) -> int:
        with memoryview(self.ram).cast("I") as words:
            return words[_MAILBOX // 4 + field]

    def _set(self, field: int, value: int) -> None:
        with memoryview(self.ram).cast("I") as words:
            words[_MAILBOX // 4 + field] = value

    def _wait(self, condition: Callable[[], bool], failure: str) -> None:
        began = checked = time.monotonic()
        while not condition():
            time.sleep(_LOOK_EVERY_S)
            if (now := time.monotonic()) > checked + _CHECK_EVERY_S:
                self._check()
                checked = now
            if now > began + _PATIENCE_S:
                raise click.ClickException(f"{failure} within {_PATIENCE_S} s")

    def _ask(self, command: str, **arguments: Any) -> Any:
        assert self._qemu.stdin
        assert self._qemu.stdout
        self._qemu.stdin.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        self._qemu.stdin.flush()
        for answer in map(json.loads, self._qemu.stdout):
            if "return" in answer:
                return answer["return"]
            if "error" in answer:
                raise click.ClickException(f"QEMU refuses {command}: {answer['error']['desc']}")
        raise click.ClickException("QEMU has ended")

    @property
    def kicks(self) -> int:
        return self._get(_KICKS)

    def exits(self) -> int:
        """By KVM's own count."""
        wanted = [{"provider": "kvm", "names": ["exits"]}]
        (vcpu,) = self._ask("query-stats", target="vcpu", providers=wanted)
        return int(vcpu["stats"][0]["value"])

    def tick_seconds(self) -> float:
        """It gets more exact as the VM ages, until the clock wraps after some 20 minutes."""
        ticks, then = self._first_clock
        return (time.monotonic() - then) / ((self._get(_CLOCK) - ticks) % (1 << 32))

    def give(self, requests: Sequence[Request], depth: int = 1) -> None:
        for index, (kind, offset, *buffer) in enumerate(requests):
            at = _REQUESTS + index * _REQUEST.size
            _REQUEST.pack_into(self.ram, at, kind, offset // 512, *buffer, 0, _UNANSWERED)
        self._set(_COUNT, len(requests))
        self._set(_DEPTH, depth)

    def go(self) -> None:
        self._set(_GIVEN, given := self._get(_GIVEN) + 1)
        self._wait(lambda: self._get(_DONE) == given, "requests have not been answered")

    def ticks(self) -> list[int]:
        """That each request took. One that failed raises."""
        end, taken = _REQUESTS + self._get(_COUNT) * _REQUEST.size, []
        for kind, sector, _, _, ticks, status in _REQUEST.iter_unpack(self.ram[_REQUESTS:end]):
            if status:
                what = f"a {Kind(kind).name.lower()} at byte {sector * 512}"
                raise click.ClickException(f"{what} failed, with status {status}")
            taken.append(ticks)
        return taken

    def run(self, requests: Sequence[Request], depth: int = 1) -> list[int]:
        self.give(requests, depth)
        self.go()
        return self.ticks()


@contextlib.contextmanager
def running(
    qemu: str, hardware: Hardware, socket: str, check: Callable[[], object]
) -> Iterator[Vm]:
    """It ends as in a crash. `check` is called while we wait, since a dead pvfsd sends nothing."""
    with (
        os.fdopen(os.memfd_create("selftest"), "r+b") as file,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        size = file.truncate(hardware.ram_mib * MIB)
        if hardware.is_allocated:
            os.posix_fallocate(file.fileno(), 0, size)
        with (
            mmap.mmap(file.fileno(), size) as ram,
            subprocess.Popen(
                _command(qemu, hardware, file.fileno(), socket),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[file.fileno()],
                start_new_session=True,
            ) as child,
        ):

            def check_both() -> None:
                check()
                if child.poll() is not None:
                    errors.seek(0)
                    raise click.ClickException(f"QEMU has ended: {errors.read().strip()}")

            try:
                yield Vm(child, ram, check_both)
            finally:
                child.kill()
