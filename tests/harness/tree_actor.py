"""Changes to a small tree, and all that can be seen of it. The host and guests all run this."""

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

NAMES = ["a", "b", "c"]
HELD = ["a/a", "b"]


class Actor:
    """It keeps two files open, whatever becomes of their names."""

    def __init__(self, top: str) -> None:
        self.top = Path(top)
        self.held = [os.open(self.top / name, os.O_RDONLY) for name in HELD]

    def close(self) -> None:
        for fd in self.held:
            os.close(fd)

    def _write(self, path: Path, flags: int, data: bytes, offset: int) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o644)
        os.pwrite(fd, data, offset)
        os.close(fd)

    def change(self, kind: str, first: str, second: str, number: int) -> int | None:
        """Returns the error's number, or 0."""
        path, other, data = self.top / first, self.top / second, b"%04d" % number
        held = Path(f"/proc/self/fd/{self.held[number % 2]}")
        actions: dict[str, Callable[[], object]] = {
            "create": lambda: self._write(path, os.O_CREAT | os.O_TRUNC, data, 0),
            "overwrite": lambda: self._write(path, 0, data, 0),
            "extend": lambda: self._write(path, 0, data, number),
            "rewrite held": lambda: held.write_bytes(data),
            "truncate": lambda: os.truncate(path, number),
            "chmod": lambda: path.chmod(0o700 | number % 64),
            "mkdir": lambda: path.mkdir(0o755),
            "symlink": lambda: path.symlink_to(f"missing/{number}"),
            "link": lambda: os.link(path, other, follow_symlinks=False),
            "rename": lambda: path.rename(other),
            "unlink": path.unlink,
            "rmdir": path.rmdir,
        }
        try:
            actions[kind]()
        except OSError as error:
            return error.errno
        return 0

    def _look_below(self, folder: Path, seen: dict[str, Any]) -> None:
        name = str(folder.relative_to(self.top))
        seen[f"{name}/"] = sorted(entry.name for entry in folder.iterdir())
        for path in (folder / each for each in NAMES):
            try:
                status = path.lstat()
            except FileNotFoundError:
                continue
            seen[f"{name}/{path.name}"] = status.st_mode, status.st_nlink
            if stat.S_ISDIR(status.st_mode):
                self._look_below(path, seen)
            elif stat.S_ISLNK(status.st_mode):
                seen[f"{name}/{path.name}:"] = str(path.readlink())
            else:
                seen[f"{name}/{path.name}:"] = status.st_size, path.read_bytes().split(b"\0" * 99)

    def look(self) -> dict[str, Any]:
        """What needs no open comes first, since an open asks the server."""
        seen: dict[str, Any] = {}
        for name, fd in zip(HELD, self.held, strict=True):
            seen[f"held {name}"] = os.pread(fd, 9999, 0).split(b"\0" * 99), os.fstat(fd).st_nlink
        self._look_below(self.top, seen)
        return seen
