"""Starts a libvirt network. With `isolated_for`, a storage domain's address, it also defines it."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pvfs.commands import run
from ..module_utils.pvfs.declaration import RefusalError
from ..module_utils.pvfs.networks import network_steps


def main() -> None:
    options = {"name": {"type": "str", "required": True}, "isolated_for": {"type": "str"}}
    module = AnsibleModule(options, supports_check_mode=True)
    try:
        steps = list(network_steps(module.params["name"], module.params["isolated_for"]))
        for step in [] if module.check_mode else steps:
            run(*step.words, given=step.given)
    except RefusalError as error:
        module.fail_json(str(error))
    module.exit_json(changed=bool(steps), commands=[step.words for step in steps])


if __name__ == "__main__":
    main()
