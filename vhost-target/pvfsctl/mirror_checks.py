"""What pvfsctl doctor finds in a pool's drives."""

import shlex
from collections.abc import Iterator

from pvfsctl.checks import Finding
from pvfsctl.client import Item
from pvfsctl.mirrors import drive_name


def _command(verb: str, pool: Item, *words: str) -> str:
    return shlex.join(["pvfsctl", "pool", verb, pool["name"], *words])


def _drives(pool: Item) -> Iterator[Finding]:
    name = f"pool {pool['name']}"
    for drive in pool["drives"]:
        device = drive_name(drive)
        if drive["state"] == "missing":
            fix = f"bring it back, or: {_command('replace', pool, device, 'NEW')}"
            yield Finding("mirror", "problem", f"{name} lacks {device}: {drive['reason']}", fix)
        elif drive["state"] == "behind" and pool["health"] == "degraded":
            fix = f"see pvfsctl job list --ended, and then: {_command('attach', pool, device)}"
            yield Finding(
                "mirror", "problem", f"the rebuild of {device} in {name} has stopped", fix
            )
        elif drive.get("repaired_blocks"):
            text = f"{device} of {name} could not read {drive['repaired_blocks']} blocks"
            yield Finding("mirror", "warning", text, "they are repaired; if it recurs, replace it")


def examine(pool: Item) -> Iterator[Finding]:
    if not pool["online"]:
        return
    name, scrub = f"pool {pool['name']}", pool.get("scrub", {})
    yield from (faults := list(_drives(pool)))
    if pool["health"] == "rebuilding":
        yield Finding("mirror", "warning", f"{name} is rebuilding", "wait: see pvfsctl job list")
    elif pool["health"] == "degraded" and not faults and not scrub.get("differing_blocks"):
        fix = _command("attach", pool, drive_name(pool["drives"][0]))
        yield Finding("mirror", "problem", f"the resync of {name} has stopped", fix)
    elif pool["health"] == "healthy" and len(pool["drives"]) > 1:
        yield Finding("mirror", "ok", f"both drives of {name} have all its data")
    if damaged := scrub.get("unreadable_blocks", 0) + scrub.get("differing_blocks", 0):
        verb = "status" if scrub["volumes"] else "scrub"
        text = f"the last scrub of {name} left {damaged} blocks that are unreadable or differ"
        yield Finding("scrub", "problem", text, f"{_command(verb, pool)} names the volumes")
