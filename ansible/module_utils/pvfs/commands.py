"""The host's own commands, and what they say that pvfsd has."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

from .declaration import Item, RefusalError

_PATIENCE_S = 600
# For the commands that read a whole image or drive.
_LONG_PATIENCE_S: dict[tuple[str, ...], int] = {
    ("volume", "import"): 6 * 3600,
    ("pool", "replace"): 48 * 3600,
}

LIBVIRT = "qemu:///system"

# pvfsctl's exit statuses.
NO_ANSWER_STATUS = 3
EXISTS_STATUS = 4
NO_MIRROR_STATUS = 5


class CommandError(RefusalError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Step:
    words: list[str]
    given: str = ""
    prints: str | None = None  # the name of the pool that it is to import
    # If what it would make is there already: the first of these, or else the next if the
    # devices are no mirror.
    if_it_exists: tuple["Step", ...] = ()


def run(*words: str, given: str = "", warn: Callable[[str], None] | None = None) -> str:
    patience = _LONG_PATIENCE_S.get(words[1:3], _PATIENCE_S)
    try:
        done = subprocess.run(
            words, input=given, capture_output=True, text=True, timeout=patience, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RefusalError(f"{words[0]}: {error}") from error
    if done.returncode:
        raise CommandError(f"{' '.join(words)}: {done.stderr.strip()}", done.returncode)
    for line in done.stderr.splitlines():
        if warn and line.startswith("Warning: "):
            warn(line.removeprefix("Warning: "))
    return done.stdout


def pvfsctl(command: str, *arguments: str, **options: object) -> Step:
    """Names come after --, so that none is read as an option. A list repeats its option."""
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None and value is not False
    ]
    return Step(["pvfsctl", *command.split(), *flags, "--", *arguments])


def virsh(*words: str) -> list[str]:
    return ["virsh", f"--connect={LIBVIRT}", *words]


def virsh_names(*words: str) -> list[str]:
    lines = run(*virsh(*words, "--name")).splitlines() if shutil.which("virsh") else []
    return list(filter(None, lines))


def items(kind: str) -> list[Item]:
    return list(json.loads(run("pvfsctl", kind, "list", "--json")))


def listing(kind: str) -> dict[str, Item]:
    return {item["name"]: item for item in items(kind)}


def _has_exit_statuses() -> bool:
    """Before an upgrade, pvfsctl may be that of release 0.1, whose every failure ends with 1."""
    try:
        run("pvfsctl", "--version")
    except CommandError:
        return False
    return True


@dataclass(frozen=True)
class Actual:
    """A volume's listing has its VM's policy too."""

    running: bool = False
    pools: dict[str, Item] = field(default_factory=dict)
    volumes: dict[str, Item] = field(default_factory=dict)

    @classmethod
    def read(cls) -> "Actual":
        try:
            return (
                cls(True, listing("pool"), listing("volume")) if shutil.which("pvfsctl") else cls()
            )
        except CommandError as error:
            if error.status != NO_ANSWER_STATUS and _has_exit_statuses():
                raise
            return cls()

    @property
    def connected(self) -> list[str]:
        return [name for name, volume in self.volumes.items() if volume.get("connected")]
