"""Makes the declared drives, pools, volumes, shares, policies and domains, by `commands`."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pvfs.commands import Actual
from ..module_utils.pvfs.converge import converge, plan
from ..module_utils.pvfs.declaration import Declaration, RefusalError
from ..module_utils.pvfs.volumes import remarks


def main() -> None:
    kinds = ("pools", "volumes", "shares", "vms")
    lists = {name: {"type": "list", "elements": "dict"} for name in kinds}
    module = AnsibleModule(lists, supports_check_mode=True)
    done: list[str] = []
    try:
        declared, actual = Declaration.of(module.params), Actual.read()
        planned = plan(declared, actual)
        for remark in remarks(declared, actual):
            module.warn(remark)
        if module.check_mode:
            done = planned
        else:
            converge(declared, actual, done, module.warn)
    except RefusalError as error:
        module.fail_json(str(error), changed=bool(done), commands=done)
    module.exit_json(changed=bool(done), commands=done, diff={"prepared": "\n".join(done)})


if __name__ == "__main__":
    main()
