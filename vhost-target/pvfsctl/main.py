"""pvfsctl, the operator's command."""

import os
import signal
import sys
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from pvfsctl import (
    DEFAULT_RUN_DIR,
    attaching,
    backups,
    doctor,
    drives,
    exports,
    jobs,
    pools,
    selftest,
    shares,
    snapshots,
    top,
    vms,
    volumes,
)
from pvfsctl.client import Daemon
from pvfsctl.keys import KeyFileError
from pvfsctl.nvme import DriveError
from pvfsctl.share_file import ShareError


@click.group(
    commands=[
        *(drives.drive, pools.pool, volumes.volume, snapshots.snapshot, shares.share, vms.vm),
        *(attaching.attach, attaching.detach, top.top, doctor.doctor, exports.export),
        *(backups.backup, jobs.job, selftest.selftest),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--run-dir",
    type=click.Path(path_type=Path),
    default=DEFAULT_RUN_DIR,
    envvar="PVFS_RUN_DIR",
    show_default=True,
    show_envvar=True,
    help="pvfsd's --run-dir.",
)
# The launcher has it from debian/changelog.
@click.version_option(os.getenv("PVFS_VERSION", "unknown"), message="%(prog)s %(version)s")
@click.pass_context
def pvfsctl(context: click.Context, run_dir: Path) -> None:
    """Manage the pools, volumes, shares and VMs of a pvfs host.

    The exit status is 2 for wrong usage, 3 if pvfsd does not answer, 4 if pvfsd refuses because
    the name is taken or the device is not empty, and 1 for any other failure.
    """
    context.obj = Daemon(run_dir)


@pvfsctl.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script, as for: eval "$(pvfsctl completion bash)"."""
    if script := get_completion_class(shell):
        click.echo(script(pvfsctl, {}, "pvfsctl", "_PVFSCTL_COMPLETE").source())


def main() -> None:
    # As Ctrl-C does, so that what is half made is removed.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        pvfsctl(prog_name="pvfsctl")
    except (DriveError, KeyFileError, ShareError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}"
        )
