"""Looks at a host, changes nothing, and refuses what could not be deployed or would lose data."""

import shutil
from dataclasses import asdict
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.pvfs.commands import Actual
from ..module_utils.pvfs.converge import plan
from ..module_utils.pvfs.declaration import Declaration, RefusalError
from ..module_utils.pvfs.machine import check_metrics, check_system, lay_out
from ..module_utils.pvfs.schedules import schedules_of


def main() -> None:
    kinds = ("pools", "volumes", "shares", "vms", "snapshots", "backups")
    lists = {name: {"type": "list", "elements": "dict"} for name in kinds}
    texts = {name: {"type": "str"} for name in ("cores", "hugepages", "metrics")}
    module = AnsibleModule(lists | texts, supports_check_mode=True)
    try:
        check_system(Path("/"))
        declared, actual = Declaration.of(module.params), Actual.read()
        plan(declared, actual)
        schedules_of(module.params, declared, actual)
        check_metrics(module.params["metrics"], may_be_ours=actual.running)
        layout = lay_out(declared, module.params["cores"], module.params["hugepages"])
    except RefusalError as error:
        module.fail_json(str(error))
    for remark in layout.remarks:
        module.warn(remark)
    disks = [device for device in declared.devices if device.startswith("/dev/")]
    module.exit_json(
        **asdict(layout),
        connected=actual.connected,
        block_devices=disks,
        lacks_block_devices=any(
            Path(disk).exists() and Path(disk).stat().st_uid == 0 for disk in disks
        ),
        is_bare=not shutil.which("pvfsctl"),
    )


if __name__ == "__main__":
    main()
