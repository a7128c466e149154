"""A share's file of options. The playbook uses this too, so it imports only the standard library.

pvfs-share alone judges the values. What people have added to a file is kept.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SERVER = "/usr/sbin/pvfs-share"
# Before a share's name: where it could be a volume's, and in its libvirt device's alias.
PREFIX, ALIAS_PREFIX = "share:", "ua-pvfs-"
CACHE_MODES = ("never", "none", "auto", "always", "metadata")

# Each of our options, and pvfs-share's flags for it.
TEXTS = {
    "vm": "vm",
    "path": "shared-dir",
    "cache": "cache",
    "xattrmap": "xattrmap",
    "cores": "cores",
    "idle_sleep": "idle-sleep",
}
LISTS = {"translate_uid": "translate-uid", "translate_gid": "translate-gid"}
SWITCHES = {
    "writeback": ("writeback",),
    "read_only": ("readonly",),
    "xattr": ("xattr",),
    "acl": ("posix-acl",),
    "local_locks": ("no-flock", "no-posix-lock"),
    "privileged_files": ("privileged-files",),
}


class ShareError(Exception):
    pass


def folder() -> Path:
    return Path(os.environ.get("PVFS_SHARES_DIR") or "/etc/pvfs/shares")


def _is_name(name: str) -> bool:
    """It is part of a libvirt alias, and so of a socket's path."""
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,30}", name))


def file_of(name: str) -> Path:
    if not _is_name(name):
        raise ShareError(f"share '{name}': a name has 1 to 30 letters, digits, '_' or '-'")
    return folder() / f"{name}.conf"


def names() -> list[str]:
    found = folder().iterdir() if folder().exists() else ()
    return sorted(path.stem for path in found if path.suffix == ".conf" and _is_name(path.stem))


@contextlib.contextmanager
def changing() -> Iterator[None]:
    """Keeps other changes out, and makes this one durable."""
    folder().mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder(), os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _split(line: str) -> tuple[str, str]:
    flag, _, value = line.partition("=")
    flag = flag.strip().lstrip("-").lower()
    return "shared-dir" if flag == "source" else flag, value.strip(" \t\v\f")


def _opposite(flag: str) -> str:
    return flag.removeprefix("no-") if flag.startswith("no-") else f"no-{flag}"


@dataclass(frozen=True)
class Share:
    name: str
    lines: list[str]

    @classmethod
    def new(cls, name: str, options: Mapping[str, Any]) -> "Share":
        file_of(name)
        return cls(name, ["format=1", f"name={name}", "xattr"]).changed(options)

    @classmethod
    def load(cls, name: str) -> "Share":
        try:
            text = file_of(name).read_text("utf-8-sig")
        except FileNotFoundError as error:
            raise ShareError(f"there is no share '{name}'") from error
        except UnicodeError as error:
            raise ShareError(f"{file_of(name)} is not UTF-8 text") from error
        share = cls(name, text.removesuffix("\n").split("\n"))
        if set(share._values("format")) - {"1"}:
            raise ShareError(f"{file_of(name)} is from a newer release")
        return share

    @property
    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)

    def _values(self, flag: str) -> list[str]:
        return [value for found, value in map(_split, self.lines) if found == flag]

    def _is_on(self, flag: str) -> bool:
        said = [found for found, _ in map(_split, self.lines) if found in (flag, _opposite(flag))]
        return said[-1:] == [flag]

    @property
    def options(self) -> dict[str, Any]:
        """Of lines that disagree, the last counts. A text that is not given is empty."""
        options: dict[str, Any] = {k: ["", *self._values(flag)][-1] for k, flag in TEXTS.items()}
        options |= {key: self._values(flag) for key, flag in LISTS.items()}
        options |= {key: all(map(self._is_on, flags)) for key, flags in SWITCHES.items()}
        options["xattr"] |= bool(options["acl"] or options["xattrmap"])
        return options

    def _line(self, key: str, value: str) -> str:
        if value != value.strip() or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value):
            raise ShareError(
                f"share '{self.name}': {key} must be UTF-8 text without line breaks, other control "
                "characters or spaces at its ends"
            )
        return f"{(TEXTS | LISTS)[key]}={value}"

    def changed(self, options: Mapping[str, Any]) -> "Share":
        """None leaves an option as it is, and an empty one returns to its default."""
        lines = self.lines
        for key, value in ((key, value) for key, value in options.items() if value is not None):
            if key in SWITCHES:
                flags = {*SWITCHES[key], *map(_opposite, SWITCHES[key])}
                new = list(SWITCHES[key]) if value else []
            else:
                flags = {(TEXTS | LISTS)[key]}
                new = [self._line(key, v) for v in (value if key in LISTS else [value]) if v]
            old = [i for i, line in enumerate(lines) if _split(line)[0] in flags] or [len(lines)]
            rest = (line for line in lines[old[0] :] if _split(line)[0] not in flags)
            lines = [*lines[: old[0]], *new, *rest]

        share = Share(self.name, lines)
        result = share.options
        if not result["vm"] or not result["path"].startswith("/"):
            raise ShareError(f"share '{self.name}' needs a vm, and an absolute path")
        if options.get("xattr") is False and result["xattr"]:
            raise ShareError(f"share '{self.name}': acl and xattrmap need xattr")
        return share
