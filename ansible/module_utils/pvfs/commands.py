"""The host's own commands, and what they say that pvfsd has."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

from .declaration import Item, RefusalError

_PATIENCE_S = 600
_IMPORT_PATIENCE_S = 6 * 3600

LIBVIRT = "qemu:///system"


@dataclass(frozen=True)
class Step:
    words: list[str]
    given: str = ""


def run(*words: str, given: str = "", warn: Callable[[str], None] | None = None) -> str:
    patience = _IMPORT_PATIENCE_S if words[1:3] == ("volume", "import") else _PATIENCE_S
    try:
        done = subprocess.run(
            words, input=given, capture_output=True, text=True, timeout=patience, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RefusalError(f"{words[0]}: {error}") from error
    if done.returncode:
        raise RefusalError(f"{' '.join(words)}: {done.stderr.strip()}")
    for line in done.stderr.splitlines():
        if warn and line.startswith("Warning: "):
            warn(line.removeprefix("Warning: "))
    return done.stdout


def virsh(*words: str) -> list[str]:
    return ["virsh", f"--connect={LIBVIRT}", *words]


def virsh_names(*words: str) -> list[str]:
    lines = run(*virsh(*words, "--name")).splitlines() if shutil.which("virsh") else []
    return list(filter(None, lines))


def listing(kind: str) -> dict[str, Item]:
    return {item["name"]: item for item in json.loads(run("pvfsctl", kind, "list", "--json"))}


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
        except RefusalError as error:
            if "no answer from pvfsd" not in str(error):
                raise
            return cls()

    @property
    def connected(self) -> list[str]:
        return [name for name, volume in self.volumes.items() if volume.get("connected")]
