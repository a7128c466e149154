"""libvirt's domains: what giving them a volume and giving them a share have in common."""

import contextlib
import importlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import click

from pvfsctl.domain import SHARE_RAM, Definition
from pvfsctl.terms import warn

# Gives the XML of one device, if the definition has it.
type Finder = Callable[[Definition], str | None]

# libvirt's VIR_DOMAIN_AFFECT_LIVE and _CONFIG, and VIR_DOMAIN_XML_INACTIVE.
LIVE, CONFIG, _INACTIVE = 1, 2, 2
_UNPLUG_PATIENCE_S = 60
DEFAULT_URI = "qemu:///system"
URI_VARIABLE = "LIBVIRT_DEFAULT_URI"

connect_option = click.option(
    "--connect",
    "uri",
    default=DEFAULT_URI,
    envvar=URI_VARIABLE,
    show_default=True,
    help="libvirt's address.",
)


@contextlib.contextmanager
def connect(uri: str, read_only: bool = False) -> Iterator[Any]:
    try:
        libvirt = importlib.import_module("libvirt")
    except ImportError as error:
        raise click.ClickException("this needs the package python3-libvirt") from error
    # Or it would print each error too.
    libvirt.registerErrorHandler(lambda _context, _error: None, None)
    try:
        opened = libvirt.openReadOnly(uri) if read_only else libvirt.open(uri)
        with contextlib.closing(opened) as connection:
            yield connection
    except libvirt.libvirtError as error:
        raise click.ClickException(f"libvirt: {error}") from error


def within[T](patience_s: int, work: Callable[[], T], advice: str = "") -> T:
    """Gives a time limit to libvirt's calls, which have none. Work that is late ends with us."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(patience_s)
    if not answer.done():
        raise click.ClickException(f"libvirt has not answered in {patience_s} s{advice}")
    return answer.result()


def session_user(uri: str) -> str | None:
    """Whose session that is, as a name or a number. None for a libvirt of another kind."""
    parts = urlsplit(uri)
    if parts.path != "/session":
        return None
    if parts.username:
        return parts.username
    sockets = parse_qs(parts.query).get("socket")
    return str(Path(sockets[0]).stat().st_uid if sockets else os.geteuid())


def definitions_of(domain: Any) -> dict[int, Definition]:
    """The running one and the saved one, by the flag that changes each."""
    kinds = ((LIVE, 0, domain.isActive()), (CONFIG, _INACTIVE, domain.isPersistent()))
    return {flag: Definition(domain.XMLDesc(view)) for flag, view, exists in kinds if exists}


def check_ram(name: str, definitions: dict[int, Definition]) -> None:
    if CONFIG in definitions and not definitions[CONFIG].shares_ram:
        raise click.ClickException(
            f"domain '{name}' does not share its RAM: add {SHARE_RAM} with virsh edit, and let no "
            "NUMA cell be private; if it runs, shut it down and start it"
        )
    if LIVE in definitions and not definitions[LIVE].shares_ram:
        raise click.ClickException(
            f"domain '{name}' was started without shared RAM: shut it down, and start it with "
            + SHARE_RAM
        )
    if any(definition.ram_is_a_file for definition in definitions.values()):
        warn(f"the RAM of '{name}' is a file, whose page faults stall other VMs: use {SHARE_RAM}")


def holder(connection: Any, find: Finder, besides: Any = None) -> str | None:
    """The name of a domain that has the device."""
    for other in connection.listAllDomains():
        has_it = any(map(find, definitions_of(other).values()))
        if has_it and (besides is None or other.UUID() != besides.UUID()):
            return str(other.name())
    return None


def _unplug(domain: Any, device: str, find: Finder) -> None:
    """libvirt only asks the guest, which may take its time."""
    domain.detachDeviceFlags(device, LIVE)
    deadline = time.monotonic() + _UNPLUG_PATIENCE_S
    while (running := definitions_of(domain).get(LIVE)) and find(running):
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"the guest has not let go of the device in {_UNPLUG_PATIENCE_S} s, and keeps it: "
                "run this again when it has, or when it is shut down"
            )
        time.sleep(0.2)


def remove(domain: Any, find: Finder, what: str) -> None:
    """From the running domain and from the saved one."""
    devices = {flag: find(each) for flag, each in definitions_of(domain).items()}
    if not any(devices.values()):
        raise click.ClickException(f"domain '{domain.name()}' has no {what}")
    if live := devices.get(LIVE):
        _unplug(domain, live, find)
    if saved := devices.get(CONFIG):
        domain.detachDeviceFlags(saved, CONFIG)
