"""Child processes that log to a file, and never outlive us."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

TOP = Path(__file__).resolve().parents[2]
BUILD = TOP / "build"

CPUS = sorted(os.sched_getaffinity(0))
# Pollers on one core would wait for each other, so pytest-xdist's workers take different ones.
_WORKER = int(os.getenv("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
IS_PARALLEL = "PYTEST_XDIST_WORKER" in os.environ
REACTOR_CPU = CPUS[-1 - _WORKER % len(CPUS)]
CLIENT_CPUS = [cpu for cpu in CPUS if cpu != REACTOR_CPU] or CPUS

type Word = str | int | float | Path


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    pause = 0.0001
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.02)


def pinned(cpus: Collection[int], command: Sequence[Word]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cpus)), *map(str, command)]


def run(*command: Word, timeout: float = 120) -> str:
    """The command's standard output. A failure raises, with all that it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=timeout, check=False)
    if done.returncode:
        raise RuntimeError(f"{words} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def cpu_seconds(pid: int) -> float:
    """Also of threads that have ended. The clock is the one that clock_getcpuclockid(3) gives."""
    return time.clock_gettime(~pid << 3 | 2)


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder for a program's run. A signal ends the program quietly, by way of its clean-ups."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def end(number: int, _frame: object) -> None:
        # make and sudo may each pass the same Ctrl-C on.
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for ending in endings:
        signal.signal(ending, end)
    with tempfile.TemporaryDirectory(prefix="pvfs-", dir=parent) as folder:
        yield Path(folder)


class Process:
    def __init__(
        self,
        command: Sequence[Word],
        log_path: Path,
        cpus: Collection[int] = CPUS,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.log_path = log_path
        with log_path.open("ab") as log:
            # In a session of its own, so that Ctrl-C leaves the order of stopping to us.
            self.child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *pinned(cpus, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise RuntimeError(f"{self.child.args!r} ended, {self.child.returncode}:\n{self.log}")

    def wait_for(self, condition: Callable[[], object], what: str, timeout: float = 60) -> None:
        def met() -> object:
            self.check_alive()
            return condition()

        wait_until(met, what, timeout)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.child.pid)

    def freeze(self) -> None:
        self.child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def thawed(self) -> Iterator[None]:
        """Lets a frozen process run for a while. Pollers that take turns can share a core."""
        self.thaw()
        try:
            yield
        finally:
            self.freeze()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status, which is that of SIGKILL if asking did not work."""
        self.child.send_signal(how)
        self.thaw()
        try:
            return self.child.wait(30)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return self.child.wait()
