"""pvfsctl vm"""

import time

import click

from pvfsctl import share_file
from pvfsctl.client import Daemon, NoAnswerError, pass_daemon
from pvfsctl.terms import PRIORITY, VMS, json_option, show, show_state

LIMIT = click.IntRange(0, 100_000_000)


@click.group()
def vm() -> None:
    """The owners of volumes. A VM exists while it has one."""


@vm.command("set")
@click.argument("name", shell_complete=VMS)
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


@vm.command("can-migrate")
@click.argument("name", shell_complete=VMS)
@pass_daemon
def can_migrate(daemon: Daemon, name: str) -> None:
    """Say whether a VM's storage can follow it to or from this host, and if not, why.

    It prints each volume's name, serial and sector size, which must be the same on both hosts.
    """
    volumes = [item for item in daemon.call("bdev_pvfs_list") if item["vm"] == name]
    try:
        shares = [n for n in share_file.names() if share_file.Share.load(n).options["vm"] == name]
    except share_file.ShareError as error:
        raise click.ClickException(str(error)) from error
    if not volumes and not shares:
        raise click.ClickException(f"no volume or share here belongs to a VM '{name}'")

    obstacles = [f"share '{share}' is a directory of this host" for share in shares]
    for item in volumes:
        if "pool" in item:
            obstacles.append(f"volume '{item['name']}' is in this host's pool '{item['pool']}'")
        elif not item["online"] or item.get("lease") == "denied":
            obstacles.append(f"volume '{item['name']}' is {show_state(item)}")
        elif "remote" not in item:
            obstacles.append(f"volume '{item['name']}' is on neither RBD nor NVMe/TCP")
    if obstacles:
        raise click.ClickException(f"VM '{name}' cannot migrate: " + "; ".join(obstacles))
    for item in volumes:
        click.echo(f"{item['name']} {item['serial']} {item['block_size']}")


def _migrating(daemon: Daemon) -> str:
    try:
        volumes = daemon.call("bdev_pvfs_list")
    except NoAnswerError:
        return ""
    return ", ".join(sorted({f"'{item['vm']}'" for item in volumes if item.get("migrating")}))


@vm.command("wait-for-migrations")
@click.option("--timeout", type=click.IntRange(0), default=1800, show_default=True, help="Seconds.")
@pass_daemon
def wait_for_migrations(daemon: Daemon, timeout: int) -> None:
    """Wait until no VM is migrating away from this host, as before a restart of pvfsd."""
    deadline, told = time.monotonic() + timeout, ""
    while names := _migrating(daemon):
        if time.monotonic() >= deadline:
            raise click.ClickException(
                f"after {timeout} s, these VMs are still migrating: {names}. Let that finish or "
                "cancel it, and try again."
            )
        if names != told:
            click.echo(f"Waiting for these VMs to finish migrating: {names}", err=True)
        told = names
        time.sleep(1)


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
