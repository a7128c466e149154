"""Reading volumes as they were at one instant, or a snapshot, as a job of pvfsd's."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from pvfsctl import blkio
from pvfsctl.client import Call, Daemon, Item, NoAnswerError, online_volume
from pvfsctl.jobs import Progress
from pvfsctl.ranges import Range, Ranges

BLOCK = 4096


@dataclass(frozen=True)
class Source:
    facts: Item
    progress: Progress
    check: Callable[[], object]
    # Gives the ranges with data, or with True those that may have changed.
    ranges: Callable[[bool], Ranges]

    @property
    def size(self) -> int:
        return int(self.facts["size_bytes"])

    def read(self, label: str, ranges: Ranges) -> Iterator[blkio.Batch]:
        with (
            blkio.opened(self.facts["socket"], self.check) as disk,
            self.progress.stage(label, ranges.total),
        ):
            for batch in disk.read(ranges):
                yield batch
                self.progress.advance(len(batch.data))


def differing(batch: blkio.Batch, other: bytes) -> Iterator[Range]:
    """The blocks of the batch that are not like those bytes."""
    if (ours := batch.data.tobytes()) == other:
        return
    starts = itertools.chain.from_iterable(range(start, end, BLOCK) for start, end in batch.ranges)
    for start, at in zip(starts, itertools.count(0, BLOCK)):
        if ours[at : at + BLOCK] != other[at : at + BLOCK]:
            yield start, start + BLOCK


def _source(call: Call, job: int, index: int, facts: Item, progress: Progress) -> Source:
    def pages(changed: bool) -> Iterator[Range]:
        page: Item = {"cursor": 0}
        while "cursor" in page:
            page = call(
                "pvfs_read_ranges", job=job, source=index, changed=changed, cursor=page["cursor"]
            )
            for start, length in itertools.batched(page["ranges"], 2, strict=True):
                yield start, start + length

    return Source(facts, progress, progress.report, lambda changed: Ranges(pages(changed)))


@contextlib.contextmanager
def reading(daemon: Daemon, kind: str, **params: Any) -> Iterator[list[Source]]:
    """The instant has passed when this gives. All is tidied up at its end, and if we are killed."""
    with daemon.connection() as call:
        begun = call("pvfs_read_begin", kind=kind, **params)
        job, progress = begun["job"], Progress(call, begun["job"])
        try:
            yield [
                _source(call, job, index, facts, progress)
                for index, facts in enumerate(begun["sources"])
            ]
        except NoAnswerError:
            raise
        except (click.ClickException, OSError, KeyboardInterrupt) as error:
            # On a new connection, since an interrupt may have cut a call short.
            with contextlib.suppress(click.ClickException):
                daemon.call(
                    "pvfs_read_end",
                    job=job,
                    failure=str(error).encode(errors="replace").decode() or "it was interrupted",
                )
            raise
        call("pvfs_read_end", job=job)


@contextlib.contextmanager
def volume_now(daemon: Daemon, name: str) -> Iterator[Source]:
    """A whole bdev has no snapshots, so we take its own socket, which keeps its VM from writing."""
    volume = daemon.volume(name)
    if "pool" in volume:
        with reading(daemon, "export", volumes=[name]) as (source,):
            yield source
        return
    if volume["connected"]:
        raise click.ClickException(
            f"volume '{name}' is a whole bdev, and attached: detach it first"
        )
    with daemon.connection() as call:
        whole = Ranges([(0, volume["size_bytes"])])
        yield Source(volume, Progress(), lambda: online_volume(call, name), lambda _: whole)
