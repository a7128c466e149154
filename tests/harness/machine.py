"""The machine itself, which the tests otherwise see only if it is a Debian 13."""

import os
from pathlib import Path

from harness.process import Word

# The Debian 13 that pvfs was built on, as the machine names it.
ROOT = Path(os.environ.get("PVFS_ROOT", "/"))

# What a user's shell would have too. The rest of our environment is the build's.
_USERS_SETTINGS = ("HOME", "TMPDIR", "PVFS_CACHE", "PVFS_MIRROR", "SPDK_SRC", "SPDK_ANY_VERSION")


def on_machine(folder: Path, script: str) -> list[Word]:
    """The command that runs a script under `bash -e` in that folder, outside the build's root."""
    leave_root = []
    if "PVFS_ROOT" in os.environ:
        leave_root = ["nsenter", f"--mount={os.environ['PVFS_MACHINE_MOUNTS']}"]
    settings = [f"{name}={os.environ[name]}" for name in _USERS_SETTINGS if name in os.environ]
    shell = ["env", "-i", f"--chdir={folder}", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", *settings]
    return [*leave_root, *shell, "bash", "-ec", script]
