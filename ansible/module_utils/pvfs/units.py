"""Sizes, times and lists of CPUs, as people type them. The playbook uses this too, so it imports
only the standard library."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction

MIB = 1 << 20
_UNITS = "KMGT"
_MAX_TIB = 1024
_SECONDS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
LONGEST_AGE_S = 1000 * _SECONDS["d"]


def parse_size(text: str) -> int:
    """10G, 10 GiB, 10gb or 1.5T: all powers of 1024. The result is in bytes."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,6})?)\s*([KMGT])(?:I?B)?", text.strip().upper())
    if not found or not Fraction(found[1]):
        raise ValueError(f"'{text}' is not a size with a unit, like 512M, 10G or 1.5 TiB")
    size = math.ceil(Fraction(found[1]) * (1024 << 10 * _UNITS.index(found[2])))
    if size > _MAX_TIB << 40:
        raise ValueError(f"'{text}' is above the largest size, which is {_MAX_TIB} TiB")
    return size


def whole_mib(size: int) -> int:
    return -(-size // MIB)


def show_size(size: int | None) -> str:
    if size is None:
        return ""
    power = min(max((size.bit_length() - 1) // 10, 1), len(_UNITS))
    return f"{size / 1024**power:.4g} {_UNITS[power - 1]}iB" if size else "0"


def parse_age(text: str) -> int:
    """90m, 36h, 1d 12h or 2w, in seconds. 0 and off give 0."""
    words = text.strip().lower()
    if words in ("0", "off"):
        return 0
    part = r"([0-9]{1,9}) *([wdhms]) *"
    if not re.fullmatch(f"(?:{part})+", words):
        raise ValueError(f"'{text}' is not off, or a time with a unit, like 90m, 36h or 2d")
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(part, words))
    if seconds > LONGEST_AGE_S:
        raise ValueError(f"'{text}' is above the longest time, which is {show_age(LONGEST_AGE_S)}")
    return seconds


def show_age(seconds: int) -> str:
    parts = []
    for unit in "dhms":
        count, seconds = divmod(seconds, _SECONDS[unit])
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "off"


def parse_cpus(text: str) -> set[int]:
    cpus: set[int] = set()
    for span in text.split(",") if text.strip() else ():
        found = re.fullmatch(r"\s*([0-9]{1,4})\s*(?:-\s*([0-9]{1,4})\s*)?", span)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError(f"'{text}' is not a list of CPUs like 2,4-5")
        cpus.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return cpus


def show_cpus(cpus: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][-1] == cpu - 1:
            spans[-1][1:] = [cpu]
        else:
            spans.append([cpu])
    return ",".join("-".join(map(str, span)) for span in spans)
