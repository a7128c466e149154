"""pvfsctl drive"""

import click

from pvfsctl.nvme import Drive, DriveError, pci_address
from pvfsctl.terms import User, json_option, show

# A drive may take this long to start, by the largest time-out that NVMe can state.
_START_S = 128

_user_option = click.option(
    "--user", type=User(), default="pvfs", show_default=True, help="Whom pvfsd runs as."
)


def _drive(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Drive | None:
    address = pci_address(text or "")
    if text is not None and not address:
        raise click.BadParameter(f"'{text}' is not a PCI address like 0000:5e:00.0")
    return Drive(address) if address else None


@click.group()
def drive() -> None:
    """NVMe drives, which pvfsd takes from Linux to poll them. Changes need root."""


@drive.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the host's NVMe drives."""
    items = [
        {
            "address": each.address,
            "serial": each.serial,
            "node": each.node,
            "driver": each.driver,
            "disks": list(map(str, each.disks)),
            "taken": each.is_taken,
        }
        for each in Drive.all()
    ]
    columns = {
        "ADDRESS": lambda item: item["address"],
        "SERIAL": lambda item: item["serial"],
        "NODE": lambda item: item["node"],
        "DRIVER": lambda item: item["driver"] or "-",
        "USE": lambda item: "pvfs" if item["taken"] else " ".join(item["disks"]),
    }
    show(items, columns, as_json)


@drive.command()
@click.argument("address", callback=_drive)
@click.option("--with-data", is_flag=True, help="Also if it holds something other than a pool.")
@_user_option
def take(address: Drive, with_data: bool, user: int) -> None:
    """Bind a drive to vfio-pci, now and after each boot. One that is in use is refused."""
    address.take(user, with_data=with_data)


@drive.command()
@click.argument("address", callback=_drive, required=False)
@click.option("--all", "every", is_flag=True, help="Every drive that was taken.")
def release(address: Drive | None, every: bool) -> None:
    """Give a drive back to Linux, with its data."""
    if bool(address) == every:
        raise click.UsageError("give either an ADDRESS or --all")
    for each in [address] if address else [each for each in Drive.all() if each.is_taken]:
        each.release()


@drive.command()
@_user_option
def restore(user: int) -> None:
    """Bind the taken drives again, as pvfs-drives.service does at boot."""
    failures = []
    for each in Drive.all():
        try:
            if each.is_taken:
                each.restore(user, _START_S)
        except (DriveError, OSError) as error:
            failures.append(str(error))
    if failures:
        raise click.ClickException("; ".join(failures))
