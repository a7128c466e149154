"""A place is a directory on one contestant's storage, with a shell that reaches it."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.compare import Sample, interleave
from harness.guest import Guest, Shell
from harness.process import BUILD, CLIENT_CPUS, TOP, pinned, run
from harness.qemu import has_kvm
from harness.share import VIRTIOFSD, Share, Toolbox, tools_share

OURS, HOST = "pvfs", "the host"
ROUNDS = 3
VCPUS = min(len(CLIENT_CPUS), 4) if has_kvm() else 1

# For a script that is given where the programs are. Their servers do not run as root.
_PROGRAMS = """
export LC_ALL=C LD_LIBRARY_PATH=$programs/usr/lib/x86_64-linux-gnu
PATH=$programs:$programs/usr/sbin:$programs/usr/lib/postgresql/17/bin:$PATH
as_user=; [ $(id -u) != 0 ] || as_user='setpriv --reuid=65534 --regid=65534 --clear-groups'
"""


@dataclass
class Place:
    shell: Shell
    directory: str
    programs: str
    turn: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    # Seconds so far: of the host's threads that serve the guest, and of its vCPUs.
    cpu_seconds: Callable[[], tuple[float, float]] | None = None
    # Only io_uring's polled mode uses such a disk's own queue.
    has_poll_queue: bool = False
    can_be_polled: bool = False

    def sh(self, script: str, timeout: float = 600) -> str:
        start = f"programs={self.programs}{_PROGRAMS}cd {self.directory}"
        return self.shell.sh(f"{start}\n{script}", timeout)

    def run[T](self, work: Callable[["Place"], T]) -> T:
        with self.turn():
            return work(self)


def race(
    places: Mapping[str, Place],
    work: Callable[[Place], Sample],
    rounds: int = ROUNDS,
    warm_up: bool = False,
) -> dict[str, list[Sample]]:
    """Without a warm-up, the first contestant pays for loading and translating the program."""
    if warm_up:
        places[OURS].run(work)
    return interleave({name: partial(place.run, work) for name, place in places.items()}, rounds)


class HostShell:
    def sh(self, script: str, timeout: float = 600) -> str:
        """As in a guest, jobs in the background go on."""
        quietly = (
            'out=$(mktemp); sh -ec "$0" >$out 2>&1; status=$?; cat $out; rm $out; exit $status'
        )
        return run(*pinned(CLIENT_CPUS, ["sh", "-c", quietly, script]), timeout=timeout).strip()


def host_is_comparable() -> bool:
    """It is the limit for a guest under KVM, but says nothing about an emulated one."""
    return has_kvm() or "PVFS_BENCH_HOST" in os.environ


def copy_programs(folder: Path) -> Path:
    """Those that the platform lacks, where any user can run them."""
    programs = folder / "programs"
    shutil.copytree(run(TOP / "mk/workloads", timeout=900).strip(), programs, symlinks=True)
    shutil.copy(BUILD / "tests/smallfiles", programs)
    folder.chmod(0o711)
    return programs


@contextlib.contextmanager
def equipped_guest(
    folder: Path, programs: Path, devices: list[str], offline_vcpus: int = 0
) -> Iterator[Toolbox]:
    """
    With the platform's programs, and the others in /mnt/programs. Their servers do not poll: beside
    a contestant that does, they would do so on the vCPU's core.
    """
    flags = ("--readonly", "--cache=always")
    # Emulation makes both so dear that they would hide the storage.
    softer = "" if has_kvm() else "mitigations=off init_on_alloc=0"
    with (
        tools_share(folder, VIRTIOFSD) as tools,
        Share(folder, programs, *flags, tag="programs", program=VIRTIOFSD) as more,
        Guest(
            folder,
            [*devices, *tools.device(), *more.device()],
            VCPUS + offline_vcpus,
            kernel_arguments=f"maxcpus={VCPUS} {softer}",
            memory_mib=1024,
        ) as guest,
    ):
        guest.sh("""
            mkdir /mnt/programs; mount -t virtiofs programs /mnt/programs
            chmod 1777 /dev/shm; ip link set lo up; modprobe pvfs
        """)
        yield Toolbox(guest)
