"""systemd's calendar expressions, as the host's own systemd reads them."""

import functools
import itertools
import re
from datetime import datetime, timedelta

from .commands import CommandError, run
from .declaration import RefusalError

# Over a year of days and, if those do not span a week, over a week of minutes.
_SAMPLES = (400, 10100)
# Fixed, so that each run finds the same gap.
_START = "2024-01-01 00:00:00 UTC"


@functools.cache
def _elapses(calendar: str, *options: str) -> list[datetime]:
    text = run("env", "TZ=UTC", "LC_ALL=C", "systemd-analyze", "calendar", *options, "--", calendar)
    times = re.findall(r"^ *(?:Next elapse|Iter[^:]*): \w+ (\S+ \S+) UTC$", text, re.MULTILINE)
    return list(map(datetime.fromisoformat, times))


def checked_calendar(what: str, calendar: object) -> str:
    advice = "Give one of systemd.time(7) in quotes, like 'hourly' or 'Mon..Fri 22:30'."
    # YAML reads a bare 22:30 as the number 1350.
    if not isinstance(calendar, str) or not calendar.strip().isprintable():
        raise RefusalError(f"{what}: {calendar!r} is not a calendar expression. {advice}")
    try:
        coming = _elapses(calendar.strip(), "--iterations=2")
    except CommandError as error:
        raise RefusalError(
            f"{what}: {calendar!r} is not a calendar expression. {advice}"
        ) from error
    if len(coming) < 2:
        raise RefusalError(f"{what}: the calendar {calendar!r} does not recur. {advice}")
    return calendar.strip()


def longest_gap_s(calendar: str) -> int:
    """Between two of its times, as from Friday to Monday."""
    for count in _SAMPLES:
        times = _elapses(calendar, f"--iterations={count}", f"--base-time={_START}")
        if times[-1] - times[0] >= timedelta(weeks=1):
            break
    return int(max(later - earlier for earlier, later in itertools.pairwise(times)).total_seconds())
