"""Waits until the volumes in `wait_for` have their clients."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pvfs.commands import Actual
from ..module_utils.pvfs.converge import wait_for
from ..module_utils.pvfs.declaration import RefusalError


def main() -> None:
    names = {"type": "list", "elements": "str", "required": True}
    module = AnsibleModule({"wait_for": names}, supports_check_mode=True)
    wanted = module.params["wait_for"]

    def missing(actual: Actual) -> list[str]:
        return [
            f"volume '{name}' lacks its client" for name in wanted if name not in actual.connected
        ]

    try:
        wait_for(missing)
    except RefusalError as error:
        module.fail_json(str(error))
    module.exit_json()


if __name__ == "__main__":
    main()
