"""pvfsctl vm"""

import click

from pvfsctl.client import Daemon, pass_daemon
from pvfsctl.terms import PRIORITY, json_option, names_from, show


@click.group()
def vm() -> None:
    """The owners of volumes. A VM exists while it has one."""


@vm.command("set")
@click.argument("name", shell_complete=names_from("pvfs_vm_list", "vm"))
@click.option("--priority", type=PRIORITY)
@click.option("--weight", type=click.IntRange(1, 10000))
@pass_daemon
def set_(daemon: Daemon, name: str, priority: str | None, weight: int | None) -> None:
    """Record a VM's priority and weight."""
    if priority is None and weight is None:
        raise click.UsageError("give --priority or --weight")
    daemon.call("pvfs_vm_set", vm=name, priority=priority, weight=weight)


@vm.command("list")
@json_option
@pass_daemon
def list_(daemon: Daemon, as_json: bool) -> None:
    """Show VMs and their volumes."""
    columns = {
        "VM": lambda item: item["vm"],
        "PRIORITY": lambda item: item["priority"],
        "WEIGHT": lambda item: item["weight"],
        "VOLUMES": lambda item: " ".join(item["volumes"]),
    }
    show(daemon.call("pvfs_vm_list"), columns, as_json)
