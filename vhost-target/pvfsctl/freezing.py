"""Having a guest's agent freeze its file systems for a moment.

A forked keeper does both the freeze and the thaw of a domain, so that the thaw does not depend on
pvfsctl. It makes libvirt's calls, which may hang, and pvfsctl only waits for its reports.
"""

import contextlib
import fcntl
import functools
import gc
import os
import select
import shlex
import signal
import socket
import syslog
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from pvfsctl import holders
from pvfsctl.client import Daemon
from pvfsctl.holders import Running
from pvfsctl.hypervisor import connect, connect_option
from pvfsctl.terms import warn

# The longest that a guest stays frozen. Half of it is the patience for the freeze, and the thaw.
LIMIT_S = 60
# For so long a keeper waits for a freeze that is stuck, or tries a thaw again.
_KEEPER_LIFE_S = 3600
_AGENT_PATIENCE_S = 10
_RETRY_S = 2
_REPORT_BYTES = 4096

# libvirt's VIR_ERR_NO_DOMAIN and VIR_ERR_AGENT_COMMAND_FAILED.
_NO_DOMAIN, _AGENT_REFUSED = 42, 113


@dataclass
class Freeze:
    held: bool = False  # afterwards: whether they were frozen throughout


class _Report(StrEnum):
    """From a keeper, with a cause where there is one."""

    FREEZING = "freezing"  # from here on, a thaw may be owed
    FROZEN = "frozen"
    NOT_FROZEN = "not-frozen"
    STILL_FROZEN = "still-frozen"
    HELD = "held"  # thawed, and only when we asked
    CLEAR = "clear"  # no thaw is owed


def _code(error: click.ClickException) -> int | None:
    """libvirt's, from an error that connect() has raised."""
    getter = getattr(error.__cause__, "get_error_code", None)
    return int(getter()) if getter else None


def _alarm(domain: Running, uri: str, cause: str) -> str:
    thaw = shlex.join(["virsh", "--connect", uri, "domfsthaw", domain.name])
    return f"domain '{domain.name}' may still be frozen ({cause}): thaw it with {thaw}"


def _take_turn(path: Path) -> int:
    """Waits for the lock on a domain's freezes. Root's runs and those of pvfsd's user share it."""
    try:
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        if os.geteuid() == 0:
            os.fchown(lock, path.parent.stat().st_uid, -1)
    except FileExistsError:
        lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


@dataclass
class _Keeper:
    """The child's side. The end of the line, however it comes about, is the order to thaw."""

    domain: Running
    uri: str
    line: socket.socket
    limit_s: float

    def _report(self, report: _Report, cause: str = "") -> None:
        with contextlib.suppress(OSError):
            self.line.send(f"{report} {cause}".encode(errors="replace")[:_REPORT_BYTES])

    def _released(self, wait_s: float = 0) -> bool:
        return bool(select.select([self.line], [], [], max(wait_s, 0))[0])

    def _ask(self, call: str) -> Any:
        """On a new connection, since libvirt may have restarted. None if that QEMU has ended."""
        try:
            with connect(self.uri) as connection:
                domain = connection.lookupByUUIDString(self.domain.uuid)
                return getattr(domain, call)() if domain.ID() == self.domain.number else None
        except click.ClickException as error:
            if _code(error) == _NO_DOMAIN:
                return None
            raise

    def _thaw(self) -> int:
        """Until it works. Gives the number of file systems that were frozen."""
        told = False
        while True:
            try:
                return int(self._ask("fsThaw") or 0)
            except click.ClickException as error:
                if not told:
                    syslog.syslog(syslog.LOG_ERR, _alarm(self.domain, self.uri, error.message))
                    self._report(_Report.STILL_FROZEN, error.message)
                    told = True
            time.sleep(_RETRY_S)

    def _check_agent(self) -> None:
        """A freeze without an answer needs a thaw, so none goes to an agent that is silent now."""
        try:
            self._ask("getTime")
        except click.ClickException as error:
            if _code(error) != _AGENT_REFUSED:
                raise

    def _freeze_and_thaw(self) -> bool:
        """Whether the freeze held until the release."""
        deadline = time.monotonic() + self.limit_s
        try:
            count = self._ask("fsFreeze")
        except click.ClickException as error:
            # An agent that refuses has undone its own work, or is frozen for somebody else.
            refused = _code(error) == _AGENT_REFUSED
            hint = " (has another program frozen it?)" * refused
            self._report(_Report.NOT_FROZEN, error.message + hint)
            if not refused:
                self._thaw()
            return False
        if not count:
            return False
        self._report(_Report.FROZEN)
        in_time = self._released(deadline - time.monotonic())
        return self._thaw() >= count and in_time

    def run(self, lock_path: Path) -> None:
        held = False
        try:
            lock = _take_turn(lock_path)
            # libvirt waits for a silent agent without limit. The alarm ends us, and frees the lock.
            signal.alarm(_AGENT_PATIENCE_S)
            # The file names the QEMU while a thaw is owed, for the case that a keeper is killed.
            owed = str(self.domain.number).encode()
            if os.pread(lock, 32, 0) == owed:
                self._ask("fsThaw")
            os.ftruncate(lock, 0)
            self._check_agent()
            signal.alarm(_KEEPER_LIFE_S)
            if not self._released():
                os.pwrite(lock, owed, 0)
                self._report(_Report.FREEZING)
                # pvfsctl may have stopped waiting before it could read that.
                held = not self._released() and self._freeze_and_thaw()
                os.ftruncate(lock, 0)
        except (click.ClickException, OSError) as error:
            self._report(_Report.NOT_FROZEN, str(error))
        self._report(_Report.HELD if held else _Report.CLEAR)


def _leave_pvfsctl(line: socket.socket) -> None:
    """Its locks and pipes must close when it ends, and its terminal's signals are not for us."""
    os.setsid()
    # Or an inherited file object might close a number that is ours by then.
    gc.disable()
    null = os.open(os.devnull, os.O_RDWR)
    for standard in {0, 1, 2} - {line.fileno()}:
        os.dup2(null, standard)
    os.closerange(3, line.fileno())
    os.closerange(max(3, line.fileno() + 1), os.sysconf("SC_OPEN_MAX"))
    syslog.openlog("pvfsctl", syslog.LOG_PID)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_KEEPER_LIFE_S)


class _Hold:
    """pvfsctl's side of a keeper."""

    def __init__(self, daemon: Daemon, domain: Running, uri: str, limit_s: float) -> None:
        self._domain, self._uri, self._limit_s = domain, uri, limit_s
        self._reports: dict[_Report, str] = {}
        self._ended = False
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # They stay blocked in the keeper: systemd sends SIGTERM to all of a unit's processes.
        endings = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, endings)
        try:
            self._pid = os.fork()
            if not self._pid:
                try:
                    _leave_pvfsctl(theirs)
                    lock_path = daemon.run_dir / f"freeze-{domain.uuid}.lock"
                    _Keeper(domain, uri, theirs, limit_s).run(lock_path)
                finally:
                    os._exit(0)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _wait(self, patience_s: float, *wanted: _Report) -> None:
        """For one of those reports, or for the keeper's end."""
        deadline = time.monotonic() + patience_s
        while not self._ended and not self._reports.keys() & wanted:
            if not select.select([self._line], [], [], max(deadline - time.monotonic(), 0))[0]:
                return
            if message := self._line.recv(_REPORT_BYTES).decode(errors="replace"):
                report, _, cause = message.partition(" ")
                self._reports[_Report(report)] = cause
            else:
                self._ended = True
                os.waitpid(self._pid, 0)

    def _warn(self, text: str) -> None:
        warn(f"domain '{self._domain.name}' {text}, so its volumes are taken as after a power cut")

    def wait_until_frozen(self) -> None:
        # Another run may have its turn first, for as long as the limit.
        self._wait(self._limit_s * 1.5, _Report.FREEZING, _Report.NOT_FROZEN)
        if _Report.FREEZING in self._reports:
            self._wait(self._limit_s / 2, _Report.FROZEN, _Report.NOT_FROZEN)
        if _Report.FROZEN not in self._reports:
            self.release()
            if _Report.CLEAR not in self._reports:
                cause = self._reports.get(_Report.NOT_FROZEN, "no answer came in time")
                self._warn(f"is not frozen ({cause})")

    def release(self) -> None:
        self._line.shutdown(socket.SHUT_WR)

    def finish(self) -> bool:
        """Whether it was frozen from `wait_until_frozen` to `release`."""
        was_frozen = _Report.FROZEN in self._reports
        with self._line:
            self._wait(0)
            if _Report.FREEZING not in self._reports:
                return False
            self._wait(self._limit_s / 2)
        if not self._reports.keys() & {_Report.HELD, _Report.CLEAR}:
            silence = (
                "the process that was to thaw it has died" if self._ended else "no answer came"
            )
            cause = self._reports.get(_Report.STILL_FROZEN, silence)
            raise click.ClickException(_alarm(self._domain, self._uri, cause))
        if was_frozen and _Report.HELD not in self._reports:
            self._warn(f"was thawed early, by the limit of {self._limit_s:g} s or another program")
        return was_frozen and _Report.HELD in self._reports


@contextlib.contextmanager
def frozen(
    daemon: Daemon, volumes: list[str], uri: str | None, limit_s: float = LIMIT_S
) -> Iterator[Freeze]:
    """The running domains that have those volumes. With a `uri` of None, none.

    Only a thaw that fails is an error.
    """
    freeze = Freeze()
    try:
        domains = holders.running_with(daemon, volumes, uri) if uri else []
    except click.ClickException as error:
        warn(f"no guest is frozen, so the volumes are taken as after a power cut: {error.message}")
        domains = []

    holds: list[_Hold] = []
    try:
        # In the order of their UUIDs, so that two runs never wait for each other.
        for domain in domains:
            if uri and domain.has_agent:
                holds.append(_Hold(daemon, domain, uri, limit_s))
                holds[-1].wait_until_frozen()
        yield freeze
    finally:
        for hold in holds:
            hold.release()
        held, alarms = 0, []
        for hold in holds:
            try:
                held += hold.finish()
            except click.ClickException as error:
                alarms.append(error.message)
        if alarms:
            raise click.ClickException("; ".join(alarms))
        freeze.held = 0 < held == len(domains)


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `uri`, which is None if it is not to freeze."""

    @click.option(
        "--freeze/--no-freeze",
        default=True,
        help="Ask the guest's agent, if it has one, to freeze its file systems.",
    )
    @connect_option
    @functools.wraps(command)
    def with_options(freeze: bool, uri: str, **others: Any) -> None:
        command(uri=uri if freeze else None, **others)

    return with_options
