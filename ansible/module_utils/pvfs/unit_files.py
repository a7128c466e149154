"""A schedule as the text of a systemd service and timer."""

import re
import shutil
from pathlib import Path
from urllib.parse import quote, unquote

from .schedules import Schedule

HEADER = "# Written by pvfs's playbook, which removes it with its schedule.\n"
# systemd ignores a key that begins with X-.
_VM_KEY = "X-PvfsBackupOf"


def _text(text: str) -> str:
    return text.replace("%", "%%")


def _word(word: str) -> str:
    """One argument or path. systemd refuses a line with some of Unicode's unprintable ones."""
    escaped = "".join(
        each if each.isprintable() else "".join(f"\\x{byte:02x}" for byte in each.encode())
        for each in re.sub(r'["\\]', r"\\\g<0>", word)
    )
    return word if re.fullmatch(r"[A-Za-z0-9/=._-]+", word) else f'"{_text(escaped)}"'


def _command(program: str, *arguments: str) -> str:
    """With the colon, systemd leaves each $ alone."""
    path = Path(shutil.which(program) or f"/usr/bin/{program}").resolve()
    return " ".join([":" + _word(str(path)), *map(_word, arguments)])


def _file(schedule: Schedule, *lines: str) -> str:
    start = ["[Unit]", f"Description=pvfs {_text(schedule.description)}"]
    return HEADER + "\n".join([*start, *lines]) + "\n"


def service_text(schedule: Schedule) -> str:
    # Only ordered after pvfsd, so that a timer does not start one that was stopped on purpose.
    unit = ["After=pvfsd.service libvirtd.service virtqemud.service"]
    service = ["Type=oneshot"]
    if schedule.folder:
        unit.append(f"RequiresMountsFor={_word(str(schedule.folder))}")
        unit.append(f"{_VM_KEY}={quote(schedule.vm)}")
    if schedule.mount_point not in (None, Path("/")):
        # RequiresMountsFor knows nothing of a file system that was mounted by hand, and is gone.
        service.append(f"ExecStartPre={_command('mountpoint', str(schedule.mount_point))}")
    service.append(f"ExecStart={_command(*schedule.command)}")
    return _file(schedule, *unit, "", "[Service]", *service)


def timer_text(schedule: Schedule) -> str:
    timer = ["[Timer]", f"OnCalendar={schedule.calendar}", "Persistent=true"]
    return _file(schedule, "", *timer, "", "[Install]", "WantedBy=timers.target")


def backed_up_vms(service: str) -> list[str]:
    return list(map(unquote, re.findall(f"^{_VM_KEY}=(.*)$", service, re.MULTILINE)))
