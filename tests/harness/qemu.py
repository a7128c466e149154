"""QEMU, and its monitor."""

import functools
import json
import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.process import CLIENT_CPUS, Process, Word
from harness.targets import qemu_text


@functools.cache
def has_kvm() -> bool:
    """/dev/kvm also opens under some hypervisors that cannot run a guest on it."""
    extensions = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(extensions) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def acceleration() -> str:
    return "KVM" if has_kvm() else "emulated (QEMU TCG)"


def vhost_disk(path: Path, name: str = "disk", options: str = "") -> list[str]:
    """QEMU's arguments for a vhost-user-blk disk."""
    return [
        *("-chardev", f"socket,id={name}-socket,path={qemu_text(path)},reconnect-ms=100"),
        *("-device", f"vhost-user-blk-pci,id={name},chardev={name}-socket{options}"),
    ]


class QmpError(Exception):
    pass


def qmp(monitor: Path, command: str, /, **arguments: Any) -> Any:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as stream:
        connection.settimeout(60)
        connection.connect(str(monitor))
        for name, given in (("qmp_capabilities", {}), (command, arguments)):
            stream.write(json.dumps({"execute": name, "arguments": given}) + "\n")
            stream.flush()
            answers = (json.loads(line) for line in stream)
            answer = next(found for found in answers if {"return", "error"} & found.keys())
    if "error" in answer:
        raise QmpError(answer["error"]["desc"])
    return answer["return"]


class Qemu(Process):
    """Without a kernel among the arguments, only the firmware runs. Each NUMA node has a vCPU."""

    def __init__(
        self,
        folder: Path,
        arguments: Sequence[Word],
        *,
        machine: str = "pc",
        memory_mib: int = 768,
        shared: bool = True,
        emulate: bool = False,
        cpus: Sequence[int] = CLIENT_CPUS,
        program: Word = "qemu-system-x86_64",
        nodes: int = 1,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._monitor = folder / "qmp"
        backend = "memory-backend-memfd,share=on" if shared else "memory-backend-ram"
        command: list[Word] = [program, "-nodefaults", "-display", "none"]
        use_kvm = has_kvm() and not emulate
        command += ["-accel", "kvm" if use_kvm else "tcg"]
        # Five levels of page tables make an emulated nested guest much slower. And Linux would use
        # the "fast" string instructions, which are emulated a byte at a time.
        command += ["-cpu", "max,la57=off" + ",erms=off,fsrm=off" * (not use_kvm)]
        command += ["-machine", machine, "-m", memory_mib]
        if nodes == 1:
            command += ["-object", f"{backend},id=ram,size={memory_mib}M"]
            command += ["-machine", "memory-backend=ram"]
        for node in range(nodes if nodes > 1 else 0):
            command += ["-object", f"{backend},id=ram{node},size={memory_mib // nodes}M"]
            command += ["-numa", f"node,memdev=ram{node},cpus={node}"]
        command += [*arguments, *(["-smp", f"{nodes},sockets={nodes}"] if nodes > 1 else [])]
        command += ["-qmp", f"unix:{qemu_text(self._monitor)},server=on,wait=off"]
        super().__init__(command, folder / "qemu.log", cpus)

    def _monitor_answers(self) -> bool:
        try:
            self.qmp("query-status")
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True

    def qmp(self, command: str, **arguments: Any) -> Any:
        return qmp(self._monitor, command, **arguments)
