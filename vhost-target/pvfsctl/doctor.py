"""pvfsctl doctor"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from pvfsctl import checks, devices, holders, mirror_checks
from pvfsctl.checks import Finding
from pvfsctl.client import Daemon, Item, pass_daemon
from pvfsctl.hypervisor import connect_option
from pvfsctl.terms import VMS, json_option

ROOT = Path("/")


def _storage(daemon: Daemon, volumes: list[Item]) -> Iterator[Finding]:
    sources = devices.sources(daemon)
    pools = daemon.call("pvfs_pool_list")
    for kind, items in (("pool", pools), ("volume", volumes)):
        for item in items:
            yield from checks.condition(kind, item)
            if not item["online"] or "base_bdev" not in item:
                continue
            owner = f"{kind} {item['name']}"
            if item.get("flushes_each_write"):
                yield checks.volatile_cache(owner)
                continue
            for drive in item.get("drives", [item]):
                if drive.get("state") != "missing":
                    source = sources.get(drive["base_bdev"])
                    yield checks.write_cache(ROOT, owner, item["flush"], source)
    for pool in pools:
        yield from checks.space(pool, volumes)
        yield from mirror_checks.examine(pool)


def _lost_disks(daemon: Daemon, volumes: list[Item], uri: str) -> Iterator[Finding]:
    try:
        held = holders.domains_by_volume(daemon, uri)
    except click.ClickException as error:
        fix = "start libvirt; if it hangs, a domain may be waiting for a volume"
        yield Finding("domains", "warning", error.message, fix)
        return
    for volume in sorted(held.keys() - {item["name"] for item in volumes}):
        for domain in held[volume]:
            detach = shlex.join(["pvfsctl", "detach", domain, volume])
            yield Finding(
                "domains",
                "problem",
                f"domain '{domain}' has volume '{volume}', which is gone: its start will hang",
                f"import the volume's pool, or: {detach}",
            )


def _examine(daemon: Daemon, vm: str | None, pid: int | None, uri: str) -> Iterator[Finding]:
    yield checks.hugepages(ROOT)
    yield checks.iommu(ROOT)
    try:
        volumes = daemon.call("bdev_pvfs_list")
    except click.ClickException as error:
        yield Finding("pvfsd", "problem", error.message, "start pvfsd")
        return
    if vm and not any(volume["vm"] == vm for volume in volumes):
        raise click.ClickException(f"no volume belongs to a VM '{vm}'")

    reactors = daemon.call("framework_get_reactors")["reactors"]
    yield checks.cores(ROOT, [reactor["lcore"] for reactor in reactors])
    yield from _storage(daemon, volumes)
    yield from _lost_disks(daemon, volumes, uri)

    served = [volume for volume in volumes if volume["online"] and vm in (None, volume["vm"])]
    yield from checks.socket_rights(daemon.rpc_socket, [Path(v["socket"]) for v in served])
    for volume in served:
        yield from checks.dma(volume)
    users = [
        (user, volume)
        for volume in served
        for user in ([pid] if pid else checks.qemus_using(ROOT, [Path(volume["socket"])]))
    ]
    for user in sorted({user for user, _ in users}):
        yield checks.guest_ram(ROOT, user)
    for user, volume in users:
        yield checks.socket_access(ROOT, user, volume)
    if vm and not users:
        yield Finding(
            "guest RAM",
            "warning",
            f"no QEMU names a socket of VM '{vm}'",
            "start it, or give --pid",
        )


@click.command()
@click.option("--vm", shell_complete=VMS, help="Look at this VM only.")
@click.option(
    "--pid", type=click.IntRange(1), help="Its QEMU, if no socket is on that one's command line."
)
@json_option
@connect_option
@pass_daemon
def doctor(daemon: Daemon, vm: str | None, pid: int | None, as_json: bool, uri: str) -> None:
    """Check the host and its VMs, and name each fix. Exits with 1 if there is a problem."""
    if pid and not vm:
        raise click.UsageError("--pid goes with --vm")
    findings = list(_examine(daemon, vm, pid, uri))
    if as_json:
        click.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
    for finding in [] if as_json else findings:
        colour = {"ok": "green", "warning": "yellow", "problem": "red"}[finding.level]
        click.echo(f"{click.style(f'{finding.level:8}', fg=colour)}{finding.check}: {finding.text}")
        if finding.fix:
            click.echo(f"{'':8}Fix: {finding.fix}")
    if any(finding.level == "problem" for finding in findings):
        raise SystemExit(1)
