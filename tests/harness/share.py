"""pvfs-share and virtiofsd, and guests that mount what they serve."""

import ast
import contextlib
import shlex
import socket
import struct
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from harness.guest import Guest
from harness.process import BUILD, CPUS, Process, Word, cpu_seconds
from harness.targets import qemu_text

VIRTIOFSD = Path("/usr/libexec/virtiofsd")
_RECORD_TEXTS = 8 + 256 + 256 + 4096 + 16 + 48


class Share(Process):
    """A server of `directory`. Its socket and log are in `folder`, under its tag."""

    def __init__(
        self,
        folder: Path,
        directory: Path,
        *flags: Word,
        tag: str = "share",
        program: Path = BUILD / "bin/pvfs-share",
        cpus: Collection[int] = CPUS,
        wrapper: Sequence[Word] = (),
    ) -> None:
        self.directory, self.tag, self.socket = directory, tag, folder / f"{tag}.sock"
        command = [*wrapper, program, "--shared-dir", directory, "--socket-path", self.socket]
        if program != VIRTIOFSD:
            command += ["--run-dir", folder / "run", "--name", tag]
        super().__init__([*command, *flags], folder / f"{tag}.log", cpus)
        self.wait_for(lambda: "aiting for" in self.log, "the share's server")

    @property
    def server_pid(self) -> int:
        """The confined process."""
        return int(Path(f"/proc/{self.child.pid}/task/{self.child.pid}/children").read_text())

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.server_pid)

    def is_asleep(self) -> bool:
        """Whether none of its threads is running, or waiting for a CPU or a disk."""
        tasks = Path(f"/proc/{self.server_pid}/task").iterdir()
        return all((task / "stat").read_text().rpartition(") ")[2][0] == "S" for task in tasks)

    def watches(self) -> int:
        """Its fanotify marks, as the kernel counts them."""
        process = Path(f"/proc/{self.server_pid}")
        count = 0
        for fd in (process / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if "fanotify" in fd.readlink().name:
                    count += (process / "fdinfo" / fd.name).read_text().count("fanotify ino:")
        return count

    def counts(self) -> tuple[int, int]:
        """Kicks and requests, from the server's record."""
        record = (self.socket.parent / f"run/shares/{self.child.pid}.stats").read_bytes()
        numbers = memoryview(record[_RECORD_TEXTS:]).cast("Q")
        ops = (numbers[start : start + 27] for start in range(9, 9 + 27 * 10, 27))
        return numbers[1], sum(sum(counts[2:]) for counts in ops)

    def device(self, options: str = "") -> list[str]:
        """QEMU's arguments."""
        name = f"fs-{self.tag}"
        device = f"vhost-user-fs-pci,id={name},chardev={name},tag={self.tag},queue-size=1024"
        return [
            *("-chardev", f"socket,id={name},path={qemu_text(self.socket)}"),
            *("-device", device + options),
        ]


def answering(folder: Path, call: str, error: int) -> list[Word]:
    """A Share's wrapper, under which that system call does nothing and returns the error, or 0."""
    number = {"fanotify_init": 300, "fanotify_mark": 301}[call]
    load_number, jump_if_equal, give, with_errno, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    program = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (give, 0, 0, with_errno | error),
        (give, 0, 0, allow),
    ]
    (folder / f"{call}.bpf").write_bytes(b"".join(struct.pack("<HBBI", *line) for line in program))
    return ["setpriv", "--seccomp-filter", folder / f"{call}.bpf"]


def tools_share(folder: Path, program: Path = BUILD / "bin/pvfs-share") -> Share:
    """This machine's programs, for a Toolbox."""
    return Share(folder, Path("/usr"), "--readonly", "--cache=always", tag="usr", program=program)


class Toolbox:
    """A shell in a guest that has a tools_share(). It sees what was under /mnt when it was made."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        guest.sh("""
            mkdir /tools; cd /tools; mkdir usr etc dev proc sys run mnt tmp
            ln -s usr/bin usr/sbin usr/lib usr/lib64 .; chmod 1777 tmp
            mount -t virtiofs usr usr
            mkdir etc/alternatives; ln -s /usr/bin/which.debianutils etc/alternatives/which
            for folder in dev proc sys run mnt; do mount --rbind /$folder $folder; done
            for user in root:0 nobody:65534 tests:1001 pjdfstest:1002; do
                echo ${user%:*}:x:${user#*:}:${user#*:}::/tmp:/bin/sh >>etc/passwd
                echo ${user%:*}:x:${user#*:}: >>etc/group
            done
        """)

    def sh(self, script: str, timeout: float = 300) -> str:
        inside = shlex.quote(f"cd /mnt\n{script}")
        return self.guest.sh(f"HOME=/tmp chroot /tools /bin/sh -ec {inside}", timeout)


_INTERPRETER = """
port, names = open("/dev/" + __import__("sys").argv[1], "r+b", buffering=0), {}
port.write(b"ready\\n")
for line in open(port.fileno(), closefd=False):
    how, code = eval(line)
    try:
        answer = True, (eval if how == "eval" else exec)(code, names)
    except Exception as error:
        answer = False, repr(error)
    answer = repr(answer).encode() + b"\\n"
    while answer:
        answer = answer[port.write(answer):]
"""


class GuestPython:
    """One Python process in a Toolbox. It keeps its files open, and answers in milliseconds."""

    @staticmethod
    def device(folder: Path) -> list[str]:
        """QEMU's arguments, for a second serial port."""
        path = qemu_text(folder / "python")
        return [
            *("-chardev", f"socket,id=python,path={path},server=on,wait=off"),
            *("-device", "virtserialport,chardev=python,nr=2"),
        ]

    def __init__(self, folder: Path, tools: Toolbox) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(folder / "python"))
        self._socket.settimeout(120)
        self._answers = self._socket.makefile()
        port = tools.sh("cd /dev; echo vport*p2")
        tools.sh(f"python3 -IS -c {shlex.quote(_INTERPRETER)} {port} >/dev/console 2>&1 &")
        self._answers.readline()

    def close(self) -> None:
        self._answers.close()
        self._socket.close()

    def _ask(self, how: str, code: str) -> Any:
        self._socket.sendall(f"{(how, textwrap.dedent(code))!r}\n".encode())
        succeeded, answer = ast.literal_eval(self._answers.readline())
        if not succeeded:
            raise OSError(f"in the guest: {answer}")
        return answer

    def run(self, statements: str) -> None:
        self._ask("exec", statements)

    def value(self, expression: str) -> Any:
        return self._ask("eval", expression)
