"""pvfsctl vm"""

import time
from datetime import datetime

import click

from pvfsctl import share_file
from pvfsctl.client import Daemon, Item, NoAnswerError, pass_daemon
from pvfsctl.terms import PRIORITY, VMS, json_option, show, show_state
from pvfsctl.units import parse_age, show_age

LIMIT = click.IntRange(0, 100_000_000)


def _age(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_age(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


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
@click.option(
    "--backup-max-age",
    callback=_age,
    metavar="TIME|off",
    help="Its backup is overdue when the last is older than this, as in 36h or 8d.",
)
@pass_daemon
def set_(
    daemon: Daemon, /, name: str, backup_max_age: int | None, **policy: str | int | None
) -> None:
    """Change how a VM's requests are scheduled, or when its backup is due, at once and for good."""
    if any(value is not None for value in policy.values()):
        daemon.call("pvfs_vm_set", vm=name, **policy)
    elif backup_max_age is None:
        raise click.UsageError("give at least one option")
    if backup_max_age is not None:
        daemon.call("pvfs_backup_expect", vm=name, max_age_s=backup_max_age)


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


def _show_last_backup(item: Item) -> str:
    if "last_backup" not in item:
        return "never"
    return datetime.fromtimestamp(item["last_backup"]).isoformat(" ")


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
    }
    vms = daemon.call("pvfs_vm_list")
    if any(item.keys() & {"last_backup", "backup_max_age_s"} for item in vms):
        columns["LAST BACKUP"] = _show_last_backup
        columns["MAX AGE"] = lambda item: show_age(item.get("backup_max_age_s", 0))
    columns["VOLUMES"] = lambda item: " ".join(item["volumes"])
    show(vms, columns, as_json)
