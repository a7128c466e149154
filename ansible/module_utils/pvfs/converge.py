"""Carrying out the steps, each kind after a fresh look at what the last has made."""

import shlex
import time
from collections.abc import Callable, Iterable

from .commands import EXISTS_STATUS, Actual, CommandError, Step, run
from .declaration import Declaration, RefusalError
from .domains import domain_steps
from .storage import drive_steps, policy_steps, pool_steps, share_steps
from .volumes import clone_steps, volume_steps

PATIENCE_S = 120


def _vm_steps(declared: Declaration, actual: Actual) -> list[Step]:
    """Shares change nothing in pvfsd, so no fresh look is needed between these two."""
    return [*share_steps(declared, actual), *domain_steps(declared, actual)]


def plan(declared: Declaration, actual: Actual) -> list[str]:
    """What converge() would do, as far as can be told beforehand. It refuses what that would."""
    pools = list(pool_steps(declared, actual))
    # The volumes of a pool that is yet to be imported cannot be seen.
    imports = any(step.words[2] == "import" for step in pools)
    steps = [*drive_steps(declared), *pools, *([] if imports else volume_steps(declared, actual))]
    # Nor can the snapshots of one that is offline, or on a drive that vfio-pci may have already.
    if not imports and all(
        actual.pools.get(pool.name, {}).get("online", not pool.is_nvme) for pool in declared.pools
    ):
        steps += clone_steps(declared, actual)
    steps += [*policy_steps(declared, actual), *_vm_steps(declared, actual)]
    return [shlex.join(step.words) for step in steps]


def wait_for(missing: Callable[[Actual], list[str]], actual: Actual | None = None) -> Actual:
    """Until pvfsd answers, and nothing is missing."""
    deadline = time.monotonic() + PATIENCE_S
    actual = actual or Actual.read()
    while problems := missing(actual) if actual.running else ["pvfsd does not answer"]:
        if time.monotonic() > deadline:
            raise RefusalError(f"after {PATIENCE_S} s, " + "; ".join(problems))
        time.sleep(0.5)
        actual = Actual.read()
    return actual


def _import(name: str, device: str, refusal: CommandError) -> Step:
    """For a device that is not empty. What it holds may be a pool, or any other data."""
    step = Step(["pvfsctl", "pool", "import", "--", device])
    try:
        found = run(*step.words).strip()
    except CommandError as error:
        raise RefusalError(f"{refusal}\n{error}") from error
    if found != name:
        run("pvfsctl", "pool", "remove", "--", found)
        raise RefusalError(f"pool '{name}': {device} holds the pool '{found}'")
    return step


def carry_out(steps: list[Step], done: list[str], warn: Callable[[str], None]) -> None:
    """Adds each command to `done`, also if a later one fails."""
    for step in steps:
        try:
            run(*step.words, given=step.given, warn=warn)
        except CommandError as error:
            # A drive that is on vfio-pci already could not be looked at.
            if step.words[1:3] != ["pool", "create"] or error.status != EXISTS_STATUS:
                raise
            step = _import(step.words[-2], step.words[-1], error)
        done.append(shlex.join(step.words))
        if step.words[1:3] == ["share", "set"]:
            warn(f"share '{step.words[-1]}' changes at its VM's next start")


def converge(
    declared: Declaration, actual: Actual, done: list[str], warn: Callable[[str], None]
) -> None:
    def offline(actual: Actual) -> list[str]:
        found = (actual.pools[pool.name] for pool in declared.pools if pool.name in actual.pools)
        return [f"pool '{p['name']}' is offline: {p['reason']}" for p in found if not p["online"]]

    def settle(steps: Iterable[Step]) -> Actual:
        listed = list(steps)
        carry_out(listed, done, warn)
        return wait_for(offline, None if listed else actual)

    actual = wait_for(lambda _: [], actual)
    actual = settle([*drive_steps(declared), *pool_steps(declared, actual)])
    # Twice, because an imported image may have to grow.
    for steps in (volume_steps, volume_steps, clone_steps, policy_steps, _vm_steps):
        actual = settle(steps(declared, actual))
