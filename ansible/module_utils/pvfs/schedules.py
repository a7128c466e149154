"""An inventory's schedules of snapshots and backups, checked against the host."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from .calendars import checked_calendar, longest_gap_s
from .commands import Actual, pvfsctl, run
from .declaration import NAME, Declaration, Item, RefusalError, list_of, refuse_repeats, switch_of
from .units import LONGEST_AGE_S, parse_age

# A snapshot's name has 63 characters, and pvfsctl adds the time to that of the series.
_LONGEST_SERIES = 63 - len("-20270101T000000Z")


@dataclass(frozen=True)
class Schedule:
    unit: str  # the name of its timer and its service
    description: str
    vm: str
    calendar: str
    command: list[str]
    # For backups only.
    folder: Path | None = None
    mount_point: Path | None = None
    max_age_s: int = 0


def _unit_name(kind: str, vm: str, detail: str) -> str:
    """Readable as far as the names allow. The hash tells those apart that would read alike."""
    words = (re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[-48:] for text in (vm, detail))
    digest = hashlib.sha256(f"{vm}\n{detail}".encode()).hexdigest()[:8]
    return "-".join(filter(None, ["pvfs", kind, *words, digest]))


def _options(what: str, item: Item, declared: Declaration, actual: Actual) -> dict[str, object]:
    """Those that both commands have. What they would refuse on every run is refused now."""
    vm, skip = str(item["vm"]), list_of(item.get("skip"))
    is_pooled = {each.name: not each.source for each in declared.volumes if each.vm == vm}
    if not is_pooled:
        raise RefusalError(f"{what}: the VM has no volume among those declared")
    for name, found in actual.volumes.items():
        if found["vm"] == vm and name not in declared.absent and "draft_of" not in found:
            is_pooled.setdefault(name, "pool" in found)

    if unknown := set(skip) - set(is_pooled):
        raise RefusalError(f"{what}: the VM has no volume '{min(unknown)}' to skip")
    if not (taken := is_pooled.keys() - skip):
        raise RefusalError(f"{what}: all of the VM's volumes are skipped")
    if remote := [name for name in taken if not is_pooled[name]]:
        raise RefusalError(f"{what}: volume '{min(remote)}' is in no pool, so list it in skip")
    if (keep := int(item["keep"])) < 1:
        raise RefusalError(f"{what}: keep must be at least 1")
    return {"keep": keep, "skip": skip, "no_freeze": switch_of(item.get("freeze")) is False}


def _snapshots(item: Item, declared: Declaration, actual: Actual) -> Schedule:
    vm, series = str(item["vm"]), str(item["name"])
    what = f"snapshots {series!r} of VM {vm!r}"
    if not re.fullmatch(NAME, series) or len(series) > _LONGEST_SERIES:
        raise RefusalError(
            f"{what}: a name has 1 to {_LONGEST_SERIES} letters, digits, '.', '_' or '-', "
            "and begins with a letter or digit"
        )
    step = pvfsctl("snapshot rotate", series, vm=vm, **_options(what, item, declared, actual))
    calendar = checked_calendar(what, item["calendar"])
    return Schedule(_unit_name("snapshot", vm, series), what, vm, calendar, step.words)


def _folder(what: str, item: Item) -> tuple[Path, Path]:
    """With its mount point, and without links, which systemd would not follow to their mounts."""
    given = Path(str(item["folder"]))
    if not given.is_absolute() or not str(given).isprintable():
        raise RefusalError(f"{what}: folder must be an absolute path, without control characters")
    try:
        folder = given.resolve(strict=True)
    except OSError as error:
        raise RefusalError(f"{what}: {error.strerror}. Is its file system mounted?") from error
    if not folder.is_dir():
        raise RefusalError(f"{what}: that is not a folder")
    # The dot makes an automounter mount it.
    mounts = json.loads(run("findmnt", "--json", "--output=TARGET", f"--target={folder}/."))
    mount_point = Path(mounts["filesystems"][-1]["target"])
    if mount_point == Path("/") and not switch_of(item.get("allow_root_disk")):
        raise RefusalError(
            f"{what}: the folder is on the root file system. Mount its own, or if that is meant, "
            "set allow_root_disk."
        )
    return folder, mount_point


def _max_age_s(what: str, given: object, calendar: str) -> int:
    if given is None:
        # Room for a backup that takes longer than the last, and for summer time.
        return min(longest_gap_s(calendar) * 3 // 2 + 3600, LONGEST_AGE_S)
    try:
        # YAML reads a bare `off` as false.
        return 0 if given is False else parse_age(str(given))
    except ValueError as error:
        raise RefusalError(f"{what}: max_age: {error}") from error


def _backups(item: Item, declared: Declaration, actual: Actual) -> Schedule:
    vm = str(item["vm"])
    what = f"backups of VM {vm!r} into {str(item['folder'])!r}"
    folder, mount_point = _folder(what, item)
    step = pvfsctl("backup create", vm, str(folder), **_options(what, item, declared, actual))
    calendar = checked_calendar(what, item["calendar"])
    max_age_s = _max_age_s(what, item.get("max_age"), calendar)
    unit = _unit_name("backup", vm, str(folder))
    return Schedule(unit, what, vm, calendar, step.words, folder, mount_point, max_age_s)


def schedules_of(variables: Item, declared: Declaration, actual: Actual) -> list[Schedule]:
    schedules = [_snapshots(item, declared, actual) for item in variables.get("snapshots") or []]
    schedules += [_backups(item, declared, actual) for item in variables.get("backups") or []]
    descriptions = {each.unit: each.description for each in schedules}
    refuse_repeats("the schedule", (descriptions[each.unit] for each in schedules))
    return schedules
