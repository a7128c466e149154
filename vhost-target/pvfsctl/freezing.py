"""Having a guest's agent freeze its file systems for a moment."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from pvfsctl.client import Daemon
from pvfsctl.hypervisor import connect_option


@dataclass
class Freeze:
    held: bool = False  # afterwards: whether they were frozen throughout


@contextlib.contextmanager
def frozen(daemon: Daemon, volumes: list[str], uri: str | None) -> Iterator[Freeze]:
    """The running domains that have those volumes. With a `uri` of None, none."""
    yield Freeze()


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `uri`, which is None if it is not to freeze."""

    @click.option(
        "--freeze/--no-freeze",
        default=True,
        help="Ask the guest's agent, if it has one, to freeze its file systems.",
    )
    @connect_option
    @functools.wraps(command)
    def with_options(freeze: bool, uri: str, **others: Any) -> None:
        command(uri=uri if freeze else None, **others)

    return with_options
