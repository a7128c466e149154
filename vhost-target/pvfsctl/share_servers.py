"""pvfs-share: its judgement of a file of options, and which of its servers run."""

import contextlib
import fcntl
import os
import shutil
import stat
import struct
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from pvfsctl.share_file import SERVER, ShareError

# The start of struct share_record: version, vm and name.
_RECORD = struct.Struct("<Q256s256s")
_FLOCK = struct.Struct("hhqqi4x")
_PATIENCE_S = 60


def check(file: Path) -> None:
    places = [Path(sys.argv[0]).parent, *os.get_exec_path(), Path(SERVER).parent]
    program = shutil.which("pvfs-share", path=os.pathsep.join(map(str, places)))
    if not program:
        raise ShareError(f"there is no {SERVER}")
    try:
        done = subprocess.run(
            [program, "--check", "--config", file],
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_S,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise ShareError(f"the directory has not answered in {_PATIENCE_S} s") from error
    if done.returncode:
        raise ShareError(done.stderr.strip() or f"{program} ended with {done.returncode}")


def _served(record: Path) -> str | None:
    """The share's name, if the server still holds its lock."""
    descriptor = os.open(record, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return None
        holder = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        start = os.pread(descriptor, _RECORD.size, 0).ljust(_RECORD.size, b"\0")
    finally:
        os.close(descriptor)
    version, _, name = _RECORD.unpack(start)
    if _FLOCK.unpack(holder)[0] != fcntl.F_WRLCK or version != 1:
        return None
    return str(name.partition(b"\0")[0].decode(errors="replace"))


def running(run_dir: Path) -> dict[str, list[int]]:
    """The process ids of each share's servers."""
    servers = defaultdict[str, list[int]](list)
    for record in sorted(run_dir.glob("shares/*.stats")):
        # A server may leave at any moment.
        with contextlib.suppress(OSError):
            if record.stem.isdecimal() and (name := _served(record)):
                servers[name].append(int(record.stem))
    return dict(servers)
