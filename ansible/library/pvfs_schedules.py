"""Gives each declared schedule of snapshots or backups a systemd timer, and removes the others."""

import shlex
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pvfs.commands import Actual, run
from ..module_utils.pvfs.declaration import Declaration, RefusalError
from ..module_utils.pvfs.schedules import schedules_of
from ..module_utils.pvfs.timers import Systemd, timer_steps


def main() -> None:
    kinds = ("pools", "volumes", "snapshots", "backups")
    lists = {name: {"type": "list", "elements": "dict", "default": []} for name in kinds}
    # As systemctl's --root: units under another one are written and enabled, but not started.
    root = {"root": {"type": "path", "default": "/"}}
    module = AnsibleModule(lists | root, supports_check_mode=True)
    done: list[str] = []
    try:
        declared, actual = Declaration.of(module.params | {"vms": []}), Actual.read()
        schedules = schedules_of(module.params, declared, actual)
        for step in list(timer_steps(schedules, actual, Systemd(Path(module.params["root"])))):
            if not module.check_mode:
                run(*step.words, given=step.given)
            done.append(shlex.join(step.words))
    except RefusalError as error:
        module.fail_json(str(error), changed=bool(done), commands=done)
    module.exit_json(changed=bool(done), commands=done, diff={"prepared": "\n".join(done)})


if __name__ == "__main__":
    main()
