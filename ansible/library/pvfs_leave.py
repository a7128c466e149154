"""Refuses while a VM uses a volume or share. Otherwise keeps such VMs from starting at boot."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pvfs.commands import Actual, run
from ..module_utils.pvfs.declaration import RefusalError
from ..module_utils.pvfs.domains import leaving_steps


def main() -> None:
    module = AnsibleModule({}, supports_check_mode=True)
    try:
        steps = list(leaving_steps(Actual.read()))
        for step in [] if module.check_mode else steps:
            run(*step.words)
    except RefusalError as error:
        module.fail_json(str(error))
    module.exit_json(changed=bool(steps), commands=[step.words for step in steps])


if __name__ == "__main__":
    main()
