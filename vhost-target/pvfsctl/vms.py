"""pvfsctl vm"""

import click

from pvfsctl.client import Daemon, pass_daemon
from pvfsctl.terms import PRIORITY, json_option, names_from, show

LIMIT = click.IntRange(0, 100_000_000)


@click.group()
def vm() -> None:
    """The owners of volumes. A VM exists while it has one."""


@vm.command("set")
@click.argument("name", shell_complete=names_from("pvfs_vm_list", "vm"))
@click.option("--priority", type=PRIORITY)
@click.option("--weight", type=click.IntRange(1, 10000), help="Its share among its priority.")
@click.option("--max-iops", type=LIMIT, help="Requests per second; 0 is no cap.")
@click.option("--max-mbps", type=LIMIT, help="Millions of bytes per second; 0 is no cap.")
@click.option("--latency-target-us", type=LIMIT, help="For 99% of its requests; 0 is automatic.")
@pass_daemon
def set_(daemon: Daemon, /, name: str, **policy: str | int | None) -> None:
    """Change how a VM's requests are scheduled, at once and for good."""
    if all(value is None for value in policy.values()):
        raise click.UsageError("give at least one option")
    daemon.call("pvfs_vm_set", vm=name, **policy)


@vm.command("list")
@json_option
@pass_daemon
def list_(daemon: Daemon, as_json: bool) -> None:
    """Show VMs and their volumes."""
    columns = {
        "VM": lambda item: item["vm"],
        "PRIORITY": lambda item: item["priority"],
        "WEIGHT": lambda item: item["weight"],
        "MAX IOPS": lambda item: item["max_iops"] or "-",
        "MAX MB/S": lambda item: item["max_mbps"] or "-",
        "TARGET µS": lambda item: item["latency_target_us"] or "auto",
        "VOLUMES": lambda item: " ".join(item["volumes"]),
    }
    show(daemon.call("pvfs_vm_list"), columns, as_json)
