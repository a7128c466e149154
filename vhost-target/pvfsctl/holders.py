"""Which libvirt domains have which volumes. pvfsd knows nothing of a domain that is shut off."""

import queue
import shlex
import threading
from pathlib import Path

import click

from pvfsctl.client import Daemon
from pvfsctl.hypervisor import DEFAULT_URI, connect, definitions_of
from pvfsctl.terms import warn

type Holders = dict[str, list[str]]

_DEFINITIONS = Path("/etc/libvirt/qemu")
_PATIENCE_S = 30


def _ask(daemon: Daemon, uri: str) -> Holders:
    found: Holders = {}
    with connect(uri, read_only=True) as connection:
        for domain in connection.listAllDomains():
            for socket in set().union(*(each.sockets for each in definitions_of(domain).values())):
                if socket == daemon.socket_of(socket.stem):
                    found.setdefault(socket.stem, []).append(domain.name())
    return {volume: sorted(domains) for volume, domains in found.items()}


def domains_by_volume(daemon: Daemon, uri: str) -> Holders:
    """Also for volumes that are gone. Empty on a host without libvirt."""
    if uri == DEFAULT_URI and not _DEFINITIONS.exists():
        return {}
    answers: queue.SimpleQueue[Holders | Exception] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(_ask(daemon, uri))
        except Exception as error:
            answers.put(error)

    # libvirt's calls have no time limit, and a domain that hangs at boot can hold them all up.
    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = answers.get(timeout=_PATIENCE_S)
    except queue.Empty:
        raise click.ClickException(f"libvirt has not answered in {_PATIENCE_S} s") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def domains_or_warning(daemon: Daemon, uri: str) -> Holders | None:
    try:
        return domains_by_volume(daemon, uri)
    except click.ClickException as error:
        warn(f"cannot tell which domains have volumes: {error.message}")
        return None


def refuse_if_held(daemon: Daemon, volume: str, uri: str) -> None:
    try:
        domains = domains_by_volume(daemon, uri).get(volume)
    except click.ClickException as error:
        raise click.ClickException(
            f"cannot tell whether a domain has volume '{volume}' ({error.message}): start libvirt, "
            "or give pvfsctl --force"
        ) from error
    if domains:
        detach = shlex.join(["pvfsctl", "detach", domains[0], volume])
        raise click.ClickException(
            f"volume '{volume}' is a disk of domain '{domains[0]}': detach it first, with {detach}"
        )
