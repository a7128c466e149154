"""A real Linux guest in QEMU, and a shell in it."""

import base64
import os
import re
import shutil
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from harness.process import BUILD, Word, run
from harness.qemu import Qemu
from harness.targets import qemu_text

type Driver = Literal["stock", "pvfs", "strict"]

KERNELS = ("5.10", "6.1", "6.12", "newest")
FILE_SYSTEM_KERNELS = KERNELS[2:]
# The kernel of each guest that names none.
KERNEL = os.environ.get("PVFS_KERNEL", "6.12")

_TROUBLE = re.compile(
    r"WARNING:|BUG:|Oops|Call Trace|lockup|\bstall|blocked for more|nobody cared|I/O error"
    r"|EXT4-fs (error|warning)|XFS .*(orrupt|rror)|probe with driver .* failed"
)


def boot_files(kernel: str = KERNEL) -> Path:
    """The folder with that kernel's vmlinuz, initramfs and pvfs.ko."""
    return BUILD / ("guest" if kernel == "6.12" else f"guest-{kernel}")


def trouble_in(kernel_log: str) -> list[str]:
    """The lines that a healthy guest never has."""
    return [line for line in kernel_log.splitlines() if _TROUBLE.search(line)]


def initramfs_with(folder: Path, *programs: Path) -> Path:
    """The usual image, with more programs at its top, and their libraries."""
    image, added = folder / "initramfs", folder / "added"
    libraries = added / "usr/lib/x86_64-linux-gnu"
    libraries.mkdir(parents=True, exist_ok=True)
    for program in programs:
        shutil.copy(program, added)
        for name, path in re.findall(r"\s(lib\S+) => (.+) \(0x", run("ldd", program)):
            shutil.copy(path, libraries / name)
    shutil.copy(boot_files() / "initramfs", image)
    run("sh", "-c", 'cd "$0" && find . | cpio --quiet --create --format=newc >>"$1"', added, image)
    shutil.rmtree(added)
    return image


class GuestError(Exception):
    pass


class Shell(Protocol):
    def sh(self, script: str, timeout: float = ...) -> str: ...


class Agent:
    """Our end of guest-init. `logs` gives what to show if the guest does not answer."""

    def __init__(self, connection: socket.socket, logs: Callable[[], str]) -> None:
        self.connection, self._logs = connection, logs
        self._answers = connection.makefile("rb")

    def close(self) -> None:
        self._answers.close()
        self.connection.close()

    def _answer(self, timeout: float) -> tuple[int, str]:
        self.connection.settimeout(timeout)
        try:
            status, size = map(int, self._answers.readline().split())
            return status, self._answers.read(size).decode(errors="replace")
        except (OSError, ValueError) as error:
            raise GuestError(f"the guest does not answer:\n{self._logs()}") from error

    def wait_for_boot(self, timeout: float = 180) -> None:
        self._answer(timeout)

    def sh(self, script: str, timeout: float = 300) -> str:
        """Runs a script under `sh -e`, and returns its output."""
        self.connection.sendall(base64.b64encode(script.encode()) + b"\n")
        status, output = self._answer(timeout)
        if status:
            raise GuestError(f"status {status} from:\n{script}\n{output}")
        return output.strip()


class Guest(Qemu):
    def __init__(
        self,
        folder: Path,
        devices: Sequence[Word],
        vcpus: int = 1,
        *,
        kernel: str = KERNEL,
        kernel_arguments: str = "",
        initramfs: Path | None = None,
        incoming: bool = False,
        **options: Any,
    ) -> None:
        self.console = folder / "console.log"
        agent = folder / "agent"
        # Emulated vCPUs that share a core look like a broken clock and timer to the kernel.
        line = f"console=ttyS0 quiet tsc=reliable no_timer_check {kernel_arguments}"
        command: list[Word] = ["-smp", vcpus, "-kernel", boot_files(kernel) / "vmlinuz"]
        command += ["-initrd", initramfs or boot_files(kernel) / "initramfs", "-append", line]
        command += ["-serial", f"file:{self.console}", "-device", "virtio-serial", *devices]
        command += ["-chardev", f"socket,id=agent,path={qemu_text(agent)},server=on,wait=on"]
        command += ["-device", "virtserialport,chardev=agent"]
        command += ["-S", "-incoming", "defer"] if incoming else []
        super().__init__(folder, command, **options)
        self._agent = Agent(socket.socket(socket.AF_UNIX), self._logs)
        try:
            self.wait_for(lambda: self._agent.connection.connect_ex(str(agent)) == 0, "QEMU")
            if incoming:
                self.wait_for(self._monitor_answers, "QEMU's monitor")
            else:
                self.wait_for_boot()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._agent.close()

    def _logs(self) -> str:
        return self.log + (
            self.console.read_text(errors="replace") if self.console.exists() else ""
        )

    def reconnect(self) -> None:
        """After a resume, the serial port of some kernels has forgotten that we are there."""
        path = self._agent.connection.getpeername()
        self._agent.close()
        self._agent = Agent(socket.socket(socket.AF_UNIX), self._logs)
        self._agent.connection.connect(path)

    def wait_for_boot(self) -> None:
        self._agent.wait_for_boot()

    def sh(self, script: str, timeout: float = 300) -> str:
        return self._agent.sh(script, timeout)

    def use_driver(self, driver: Driver) -> None:
        """Loads the drivers afresh. No disk may be in use."""
        self.sh("for m in virtio_blk pvfs; do [ ! -d /sys/module/$m ] || rmmod $m; done")
        if driver == "stock":
            self.sh("modprobe --config /dev/null virtio_blk")
        else:
            self.sh(f"modprobe pvfs strict={int(driver == 'strict')}; modprobe virtio_blk")

    def disks(self) -> dict[str, str]:
        """Each disk's name, by its serial."""
        lines = self.sh(
            'for d in /sys/block/vd*; do [ ! -d $d ] || echo "$(cat $d/serial) $d"; done'
        )
        pairs = (line.rpartition(" ") for line in lines.splitlines())
        return {serial: Path(path).name for serial, _, path in pairs}

    def mount_new(self, disk: str, kind: Literal["ext4", "xfs"], where: str = "/mnt") -> None:
        """Makes and mounts a file system, with no work left for the background."""
        make = {
            "ext4": "mke2fs -q -F -t ext4 -b 4096 -E lazy_itable_init=0,lazy_journal_init=0",
            "xfs": "mkfs.xfs -q -f -i nrext64=0",  # as Linux 5.10 can mount it
        }[kind]
        self.sh(f"{make} /dev/{disk}; mkdir -p {where}; mount -t {kind} /dev/{disk} {where}")

    def start_busy_task(self) -> str:
        """Starts a task that only computes, on vCPU 0, and returns its process id."""
        return self.sh("taskset 1 dash -c 'while :; do :; done' >/dev/null 2>&1 & echo $!")

    def interrupts(self, disk: str) -> int:
        """What /proc/interrupts has for a disk's queues, over all vCPUs."""
        device = self.sh(f"basename $(readlink /sys/block/{disk}/device)")
        lines = self.sh(f"grep ' {device}-req' /proc/interrupts").splitlines()
        return sum(int(word) for line in lines for word in line.split() if word.isdigit())

    def counters(self, disk: str) -> dict[str, int]:
        """The pvfs driver's own."""
        lines = self.sh(f"cd /sys/block/{disk}/pvfs; grep . *").splitlines()
        return {name: int(count) for name, count in (line.split(":") for line in lines)}

    def kernel_trouble(self) -> list[str]:
        """Since the last call."""
        return trouble_in(self.sh("dmesg -c"))
