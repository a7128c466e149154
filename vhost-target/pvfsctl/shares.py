"""pvfsctl share"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pvfsctl import hypervisor, share_file, share_servers
from pvfsctl.client import Daemon, Item, NoAnswerError, pass_daemon
from pvfsctl.share_file import Share, ShareError
from pvfsctl.terms import json_option, share_names, show, vm_option, warn

_LIBVIRT_PATIENCE_S = 30


@click.group()
def share() -> None:
    """Directories of the host that VMs mount. These commands work without pvfsd."""


def _share_options(command: Callable[..., None]) -> Callable[..., None]:
    def switch(flags: str, text: str) -> Any:
        return click.option(flags, default=None, help=text)

    def translation(flag: str, text: str) -> Any:
        return click.option(flag, metavar="TYPE:FROM:TO:COUNT", multiple=True, help=text)

    options = [
        click.option(
            "--cache",
            type=click.Choice([*share_file.CACHE_MODES, ""], case_sensitive=False),
            metavar="|".join(share_file.CACHE_MODES),
            help="What the guest keeps.  [default: auto]",
        ),
        switch("--writeback/--no-writeback", "Let the guest hold writes until close or fsync."),
        switch("--read-only/--no-read-only", "Refuse every change."),
        switch("--xattr/--no-xattr", "Serve extended attributes, as a new share does."),
        switch("--acl/--no-acl", "Serve POSIX ACLs."),
        click.option("--xattrmap", metavar="RULES", help="As in :map:trusted.:user.virtiofs.:"),
        translation("--translate-uid", "Give users other numbers, as in map:0:1000:1. Repeatable."),
        translation("--translate-gid", "The same for groups."),
        click.option("--cores", metavar="LIST", help="The server's CPUs, as in 2,4-5."),
        click.option(
            "--idle-sleep",
            metavar="auto|off|TIME",
            help="When to stop polling.  [default: off with --cores, and auto without]",
        ),
        switch("--local-locks/--no-local-locks", "Keep file locks inside the guest."),
        switch(
            "--privileged-files/--no-privileged-files",
            "Let the guest make setuid programs, file capabilities and device nodes on the host.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _given(options: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value not in (None, ())}
    return given | ({"path": str(Path(given["path"]).absolute())} if given.get("path") else {})


def _save(changed: Share) -> None:
    file = share_file.file_of(changed.name)
    draft = file.with_suffix(".new")
    try:
        with draft.open("w", encoding="utf-8") as stream:
            os.fchmod(stream.fileno(), 0o644)
            stream.write(changed.text)
            stream.flush()
            os.fsync(stream.fileno())
        share_servers.check(draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


@share.command()
@click.argument("name")
@click.option("--vm", required=True, help="The VM that it belongs to.")
@click.option("--path", type=click.Path(readable=False), metavar="DIR", required=True)
@_share_options
@pass_daemon
def create(daemon: Daemon, /, name: str, **options: Any) -> None:
    """Make a share of a directory that exists. pvfsctl attach gives it to a domain."""
    new = Share.new(name, _given(options))
    with contextlib.suppress(NoAnswerError):
        if daemon.has_volume(name):
            raise ShareError(f"'{name}' is the name of a volume")
    with share_file.changing():
        if name in share_file.names():
            raise ShareError(f"share '{name}' exists already")
        _save(new)


@share.command("set")
@click.argument("name", shell_complete=share_names)
@click.option("--vm", help="The VM that it belongs to.")
@click.option("--path", type=click.Path(readable=False), metavar="DIR")
@_share_options
def set_(name: str, **options: Any) -> None:
    """Change a share, from its VM's next start. An empty value brings back the default."""
    if not (given := _given(options)):
        raise click.UsageError("give an option to change")
    with share_file.changing():
        old = Share.load(name)
        new = old.changed(given)
        _save(new)
    if new.options["path"] != old.options["path"]:
        warn(f"if a domain has '{name}', attach it again: libvirt looks for the old directory")
    click.echo("This applies from the VM's next start.")


@share.command()
@click.argument("name", shell_complete=share_names)
@hypervisor.connect_option
@pass_daemon
def delete(daemon: Daemon, name: str, uri: str) -> None:
    """Delete a detached share. Its directory is not touched."""
    file = share_file.file_of(name)
    if not file.exists():
        raise ShareError(f"there is no share '{name}'")
    if servers := share_servers.running(daemon.run_dir).get(name):
        raise ShareError(f"share '{name}' is being served, by process {servers[0]}")

    def find_holder() -> str | None:
        with hypervisor.connect(uri) as connection:
            return hypervisor.holder(connection, lambda each: each.share(name))

    try:
        holder = hypervisor.within(_LIBVIRT_PATIENCE_S, find_holder)
    except click.ClickException as error:
        raise ShareError(
            f"cannot tell whether a domain has '{name}'; if none does, remove {file}. "
            f"({error.message})"
        ) from error
    if holder:
        raise ShareError(f"domain '{holder}' has share '{name}': detach it first")
    with share_file.changing():
        file.unlink()


def _item(name: str, servers: list[int]) -> Item:
    item: Item = {"name": name, "running": bool(servers), "pids": servers}
    try:
        return item | Share.load(name).options
    except (ShareError, OSError) as error:
        return item | {"error": str(error)}


def _show_switches(item: Item) -> str:
    return ",".join(key.replace("_", "-") for key in share_file.SWITCHES if item.get(key))


@share.command("list")
@vm_option
@json_option
@pass_daemon
def list_(daemon: Daemon, vm: str | None, as_json: bool) -> None:
    """Show shares, as their next start will have them, and whether a server runs now."""
    servers = share_servers.running(daemon.run_dir)
    columns: dict[str, Callable[[Item], object]] = {
        "NAME": lambda item: item["name"],
        "VM": lambda item: item.get("vm"),
        "PATH": lambda item: item.get("path"),
        "CACHE": lambda item: item.get("cache") or "auto",
        "OPTIONS": _show_switches,
        "STATE": lambda item: item.get("error") or ("running" if item["running"] else "stopped"),
    }
    items = (_item(name, servers.get(name, [])) for name in share_file.names())
    # A share whose file cannot be read has no VM.
    show([item for item in items if vm in (None, item.get("vm"))], columns, as_json)
