"""Which libvirt domains have which volumes. pvfsd knows nothing of a domain that is shut off."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from pvfsctl.client import Daemon
from pvfsctl.hypervisor import DEFAULT_URI, LIVE, connect, definitions_of, within
from pvfsctl.terms import warn

type Holders = dict[str, list[str]]

_DEFINITIONS = Path("/etc/libvirt/qemu")
# A domain that hangs at boot can hold up all of libvirt's calls.
_PATIENCE_S = 30
_EXECUTING = 1  # VIR_DOMAIN_RUNNING


def _survey[T](uri: str, look: Callable[[Any], T]) -> list[T]:
    """Of each domain. Empty on a host without libvirt."""
    if uri == DEFAULT_URI and not _DEFINITIONS.exists():
        return []

    def ask() -> list[T]:
        with connect(uri, read_only=True) as connection:
            return [look(domain) for domain in connection.listAllDomains()]

    return within(_PATIENCE_S, ask)


def domains_by_volume(daemon: Daemon, uri: str) -> Holders:
    """Also for volumes that are gone. Empty on a host without libvirt."""
    found: Holders = {}
    for name, definitions in _survey(uri, lambda domain: (domain.name(), definitions_of(domain))):
        for socket in set().union(*(each.sockets for each in definitions.values())):
            if socket == daemon.socket_of(socket.stem):
                found.setdefault(socket.stem, []).append(name)
    return {volume: sorted(domains) for volume, domains in found.items()}


@dataclass(frozen=True, order=True)
class Running:
    """A domain whose QEMU has started. It may be paused."""

    uuid: str
    name: str
    number: int  # libvirt's id, which is another after each start
    has_agent: bool  # one that can answer now


def running_with(daemon: Daemon, volumes: list[str], uri: str) -> list[Running]:
    sockets = {daemon.socket_of(volume) for volume in volumes}

    def look(domain: Any) -> Running | None:
        live = definitions_of(domain).get(LIVE)
        if not (live and live.sockets & sockets):
            return None
        has_agent = live.has_agent and domain.state()[0] == _EXECUTING
        return Running(domain.UUIDString(), domain.name(), domain.ID(), has_agent)

    return sorted(filter(None, _survey(uri, look)))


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


force_option = click.option(
    "--force", is_flag=True, help="Do not ask libvirt whether a domain has it."
)
