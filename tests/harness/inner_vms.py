"""
Scripted VMs in the emulated host. This file runs there as a server, and a test calls the methods
of its `Vm`s through `Vms`.
"""

import functools
import mmap
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from harness.frontend import Frontend, Message, region, u64
from harness.process import wait_until
from harness.vring import UNTOUCHED, WRITE, Buffer, Memory, Request, Ring, Status, Type

MIB = 1 << 20
VGA_HOLE = (0xA0000, 0xC0000)

# Rings and headers lie from 1 MiB up. Data lies here, unless a test says where.
DATA = 8 * MIB

type Places = Sequence[tuple[int, int]]


def _socket(volume: str) -> Path:
    return Path(f"/run/pvfs/vhost/{volume}.sock")


def _open_ram(backing: str) -> int:
    if backing.startswith("/"):
        return os.open(backing, os.O_RDWR | os.O_TMPFILE)
    return os.memfd_create("guest", {"memfd": 0, "hugepages": os.MFD_HUGETLB}[backing])


class Vm:
    """`backing` is memfd, hugepages or a folder. With a display adapter, the RAM has a `hole`."""

    def __init__(
        self,
        volumes: Sequence[str],
        ram: int = 16 * MIB,
        backing: str = "memfd",
        hole: bool = True,
        allocated: bool = True,
        queues: int = 1,
    ) -> None:
        self.memory = Memory(ram, _open_ram(backing))
        self.memory.top = MIB
        if allocated:
            self.allocate()
        self.disks = {volume: Frontend(_socket(volume), self.memory) for volume in volumes}
        self.started: list[tuple[Ring, Request]] = []
        for disk in self.disks.values():
            if hole:
                disk.regions = [region(0, VGA_HOLE[0]), region(VGA_HOLE[1], ram - VGA_HOLE[1])]
            disk.start(queues, log=True)

    def allocate(self) -> None:
        os.posix_fallocate(self.memory.fd, 0, self.memory.size)

    def give_back(self, address: int, size: int) -> None:
        """As QEMU does for a balloon."""
        self.memory.bytes.madvise(mmap.MADV_REMOVE, address, size)

    def renew(self, address: int, size: int) -> None:
        """Swaps the pages for new ones, too quickly for anyone to see a hole."""
        self.give_back(address, size)
        self.allocate()

    def resend_memory(self) -> None:
        for disk in self.disks.values():
            disk.set_table(*disk.regions)

    def add_alias(self, volume: str, address: int, offset: int, size: int) -> None:
        """Shows a part of the RAM's file at another address too, by a descriptor of its own."""
        fd = os.open(f"/proc/self/fd/{self.memory.fd}", os.O_RDWR)
        os.ftruncate(fd, max(offset + size, os.fstat(fd).st_size))
        self.disks[volume].tell(Message.ADD_MEM_REG, u64(0) + region(address, size, offset), [fd])
        os.close(fd)

    def write_from(self, volume: str, address: int, size: int) -> Status:
        return self.disks[volume].ring.run(Type.WRITE, 0, Buffer(address, size))

    def shrink(self, size: int) -> None:
        os.ftruncate(self.memory.fd, size)

    def reconnect(self) -> None:
        for volume, disk in self.disks.items():
            disk.reconnect(_socket(volume))

    def unplug(self, volume: str) -> None:
        self.disks.pop(volume).hang_up()

    def stop(self) -> None:
        for volume in list(self.disks):
            self.unplug(volume)
        if not self.memory.bytes.closed:
            self.memory.close()

    def begin_write(
        self, volume: str, offset: int, data: bytes, places: Places = (), queue: int = 0
    ) -> None:
        buffers, done = [Buffer(*place) for place in places or [(DATA, len(data))]], 0
        for buffer in buffers:
            self.memory.write(buffer.addr, data[done : done + buffer.size])
            done += buffer.size
        ring = self.disks[volume].rings[queue]
        self.started.append((ring, ring.submit(Type.WRITE, offset // 512, *buffers)))

    def unanswered(self) -> int:
        return sum(not ring.done(request) for ring, request in self.started)

    def finish(self) -> set[Status]:
        """Waits for the writes that have begun."""
        started, self.started = self.started, []
        return {ring.wait(request, 150) for ring, request in started}

    def write(
        self, volume: str, offset: int, data: bytes, places: Places = (), queue: int = 0
    ) -> None:
        self.begin_write(volume, offset, data, places, queue)
        if (statuses := self.finish()) != {Status.OK}:
            raise OSError(f"writing at {offset} of {volume}: {statuses}")

    def read(self, volume: str, offset: int, size: int, places: Places = ()) -> bytes:
        buffers = [Buffer(*place, WRITE) for place in places or [(DATA, size)]]
        for buffer in buffers:
            self.memory.write(buffer.addr, bytes([UNTOUCHED]) * buffer.size)
        if status := self.disks[volume].ring.run(Type.READ, offset // 512, *buffers):
            raise OSError(f"reading at {offset} of {volume}: {status.name}")
        return self.memory.read(*buffers)

    def flush(self, volume: str) -> Status:
        return self.disks[volume].ring.run(Type.FLUSH)

    def clear(self, volume: str, kind: Type, offset: int, size: int) -> Status:
        return self.disks[volume].ring.clear(kind, offset, size)


def serve(port: int) -> None:
    vms: list[Vm] = []
    with Listener(("0.0.0.0", port)) as listener:
        print("listening", flush=True)
        connection = listener.accept()
    while True:
        index, method, arguments, options = connection.recv()
        try:
            if index is None:
                vms.append(Vm(*arguments, **options))
                result = len(vms) - 1
            else:
                result = getattr(vms[index], method)(*arguments, **options)
            connection.send((result, None))
        except Exception:
            connection.send((None, traceback.format_exc()))


class VmError(Exception):
    pass


class RemoteVm:
    """It has the methods of `Vm`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)


class Vms:
    """Starts the server by `sh`, a shell in the emulated host, whose `port` is ours `forwarded`."""

    def __init__(self, sh: Callable[[str], str], port: int, forwarded: int) -> None:
        sh(f"""
            PYTHONPATH=/tests chroot /platform python3 -B -m harness.inner_vms {port} >vms 2>&1 &
            until grep -q listening vms; do kill -0 $! || {{ cat vms; exit 1; }}; sleep 0.2; done
        """)
        self._connection = Client(("127.0.0.1", forwarded))
        self._running: list[RemoteVm] = []

    def close(self) -> None:
        self._connection.close()

    def _call(self, index: int | None, method: str, /, *arguments: Any, **options: Any) -> Any:
        self._connection.send((index, method, arguments, options))
        wait_until(self._connection.poll, f"the VM's {method}", 180)
        result, error = self._connection.recv()
        if error:
            raise VmError(error)
        return result

    def start(self, *volumes: str, **options: Any) -> RemoteVm:
        index = self._call(None, "start", volumes, **options)
        self._running.append(RemoteVm(functools.partial(self._call, index)))
        return self._running[-1]

    def stop_all(self) -> None:
        while self._running:
            self._running.pop().stop()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
