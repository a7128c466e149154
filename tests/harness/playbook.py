"""The real ansible-playbook."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.process import TOP, Word


class PlaybookError(Exception):
    pass


def playbook(
    folder: Path, book: Path | str, inventory: Mapping[str, Any], *flags: Word, **environment: Word
) -> int:
    """Returns how many tasks changed something. The output is added to ansible.log."""
    (folder / "inventory.json").write_text(json.dumps(inventory))
    settings = {
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_HOME": str(folder / "ansible"),
        "ANSIBLE_LIBRARY": str(TOP / "ansible/library"),
        "ANSIBLE_MODULE_UTILS": str(TOP / "ansible/module_utils"),
        "ANSIBLE_LOG_PATH": str(folder / "ansible.log"),
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_TIMEOUT": "120",
    }
    done = subprocess.run(
        ["ansible-playbook", "-i", folder / "inventory.json", book, *map(str, flags)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=os.environ | settings | {name: str(value) for name, value in environment.items()},
        timeout=1800,
        check=False,
    )
    if done.returncode:
        raise PlaybookError(done.stdout + done.stderr)
    return sum(map(int, re.findall(r" changed=(\d+) ", done.stdout.partition("PLAY RECAP")[2])))
