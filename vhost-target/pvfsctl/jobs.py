"""pvfsctl job, and the progress of one."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from pvfsctl.client import Call, Daemon, Item, NoAnswerError, pass_daemon
from pvfsctl.terms import json_option, show
from pvfsctl.units import show_size

_REPORT_EVERY_S = 0.5
_LOOK_EVERY_S = 0.1


class Progress:
    """Of a job whose work we do. Each report also tells us if pvfsd has ended it."""

    def __init__(self, call: Call | None = None, job: int = 0) -> None:
        self._call, self._job = call, job
        self._done = self._total = 0
        self._due = 0.0
        self._bar: Any = None

    def report(self) -> None:
        self._due = time.monotonic() + _REPORT_EVERY_S
        if self._call:
            self._call(
                "pvfs_job_report", id=self._job, done_bytes=self._done, total_bytes=self._total
            )

    @contextlib.contextmanager
    def stage(self, label: str, total: int) -> Iterator[None]:
        self._done, self._total = 0, total
        self.report()
        with click.progressbar(length=total, label=label, file=sys.stderr) as self._bar:
            yield

    def advance(self, count: int) -> None:
        self._done += count
        self._bar.update(count)
        if time.monotonic() > self._due:
            self.report()


def _with_id(jobs: list[Item], job: int) -> Item | None:
    return next((item for item in jobs if item["id"] == job), None)


def follow(call: Call, job: int, label: str) -> None:
    """Until one of pvfsd's own has ended. `call` is the connection that began it."""
    try:
        with click.progressbar(range(1000), label=label, file=sys.stderr) as bar:
            while item := _with_id(call("pvfs_job_list"), job):
                bar.update(
                    1000 * item["done_bytes"] // item.get("total_bytes", sys.maxsize) - bar.pos
                )
                time.sleep(_LOOK_EVERY_S)
            ended = _with_id(call("pvfs_job_list", ended=True), job)
            if not ended or "failure" in ended:
                raise click.ClickException(
                    ended["failure"]
                    if ended
                    else f"job {job} has ended, and pvfsd has forgotten how"
                )
            bar.update(1000 - bar.pos)
    except NoAnswerError as error:
        raise click.ClickException(
            "pvfsd has stopped, and takes up the job again when it starts: see pvfsctl job list"
        ) from error
    except KeyboardInterrupt:
        click.echo(f"Job {job} goes on. To stop it: pvfsctl job cancel {job}", err=True)
        raise


wait_option = click.option(
    "--wait/--no-wait", default=True, help="Whether to show its progress, or print its job's id."
)


def start(daemon: Daemon, label: str, wait: bool, method: str, /, **params: Any) -> None:
    """For a method that answers with a job's id, or with `true` if it needs none."""
    with daemon.connection() as call:
        if (job := call(method, **params)) is True:
            return
        if wait:
            follow(call, job, label)
        else:
            click.echo(job)


@click.group()
def job() -> None:
    """Backups, moves and other work that runs below the guests."""


@job.command("list")
@click.option("--ended", is_flag=True, help="Show the latest that have ended, and how.")
@json_option
@pass_daemon
def list_(daemon: Daemon, ended: bool, as_json: bool) -> None:
    """Show the jobs that are under way."""
    columns = {
        "ID": lambda item: item["id"],
        "KIND": lambda item: item["kind"],
        "OF": lambda item: item.get("subject", "-"),
        "POOL": lambda item: item["pool"],
        "DONE": lambda item: show_size(item["done_bytes"]),
        "TOTAL": lambda item: show_size(item.get("total_bytes")),
    }
    if ended:
        columns["RESULT"] = lambda item: item.get("failure", "succeeded")
    show(daemon.call("pvfs_job_list", ended=ended), columns, as_json)


@job.command()
@click.argument("job_id", metavar="ID", type=click.IntRange(1))
@pass_daemon
def cancel(daemon: Daemon, job_id: int) -> None:
    """Stop a job, and wait until it has tidied up."""
    with daemon.connection() as call:
        call("pvfs_job_cancel", id=job_id)
        while _with_id(call("pvfs_job_list"), job_id):
            time.sleep(_LOOK_EVERY_S)
