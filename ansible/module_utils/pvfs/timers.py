"""The commands that make a host's timers, and the backups that pvfsd expects, those declared."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from .commands import Actual, Step, items, pvfsctl, run
from .schedules import Schedule
from .unit_files import HEADER, backed_up_vms, service_text, timer_text
from .units import show_age


@dataclass(frozen=True)
class Systemd:
    root: Path

    @property
    def folder(self) -> Path:
        return self.root / "etc/systemd/system"

    @property
    def is_running(self) -> bool:
        return (self.root / "run/systemd/system").is_dir()

    def our_files(self) -> dict[str, str]:
        paths = (path for path in self.folder.glob("pvfs-*") if path.is_file())
        texts = {path.name: path.read_text("utf-8", "replace") for path in paths}
        return {name: text for name, text in texts.items() if text.startswith(HEADER)}

    def link_of(self, timer: str) -> Path:
        return self.folder / "timers.target.wants" / timer

    def those_with(self, state: str, value: str, units: Collection[str]) -> set[str]:
        if not units:
            return set()
        shown = run("systemctl", "show", f"--property=Id,{state}", *units).strip().split("\n\n")
        found = (dict(line.split("=", 1) for line in each.splitlines()) for each in shown)
        return {unit["Id"] for unit in found if unit[state] == value}


def _expectation_steps(schedules: list[Schedule], old_files: Collection[str]) -> Iterator[Step]:
    """pvfsd knows only a VM's latest backup, so of several schedules the strictest counts.

    A VM that has never had a schedule keeps what `pvfsctl vm set` gave it.
    """
    wanted = {vm: 0 for text in old_files for vm in backed_up_vms(text)}
    backups = (schedule for schedule in schedules if schedule.folder)
    for schedule in backups:
        ages = (wanted.get(schedule.vm, 0), schedule.max_age_s)
        wanted[schedule.vm] = min(filter(None, ages), default=0)
    listed = items("vm") if wanted else []
    found = {item["vm"]: item.get("backup_max_age_s", 0) for item in listed}
    for vm, seconds in wanted.items():
        if found.get(vm, 0) != seconds:
            yield pvfsctl("vm set", vm, backup_max_age=show_age(seconds))


def _removal_steps(unit: str, systemd: Systemd) -> Iterator[Step]:
    timer = f"{unit}.timer"
    if systemd.is_running:
        # A pattern is no error if nothing of that name is loaded.
        yield from (Step(["systemctl", verb, f"{unit}.*"]) for verb in ("stop", "reset-failed"))
    stamp = systemd.root / f"var/lib/systemd/timers/stamp-{timer}"
    files = (systemd.folder / name for name in (timer, f"{unit}.service"))
    yield Step(["rm", "-f", *map(str, [systemd.link_of(timer), stamp, *files])])


def timer_steps(schedules: list[Schedule], actual: Actual, systemd: Systemd) -> Iterator[Step]:
    """Each goes by what the host has, so that the next run finishes one that was cut short."""
    old = systemd.our_files()
    new = {f"{each.unit}.service": service_text(each) for each in schedules}
    timers = {f"{each.unit}.timer": timer_text(each) for each in schedules}
    new |= timers

    # First, while the files still tell whose backups were expected.
    if actual.running:
        yield from _expectation_steps(schedules, old.values())
    for unit in sorted({Path(name).stem for name in old.keys() - new.keys()}):
        yield from _removal_steps(unit, systemd)
    for name, text in new.items():
        if old.get(name) != text:
            path = systemd.folder / name
            yield Step(["install", "-D", "--mode=644", "/dev/stdin", str(path)], text)
    if disabled := [timer for timer in timers if not systemd.link_of(timer).is_symlink()]:
        yield Step(["systemctl", f"--root={systemd.root}", "enable", *disabled])

    if systemd.is_running:
        if old != new or systemd.those_with("NeedDaemonReload", "yes", new):
            yield Step(["systemctl", "daemon-reload"])
        if stopped := timers.keys() - systemd.those_with("ActiveState", "active", timers):
            yield Step(["systemctl", "start", *sorted(stopped)])
