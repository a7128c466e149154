"""Carrying out the steps, each kind after a fresh look at what the last has made."""

import shlex
import time
from collections.abc import Callable, Iterable

from .commands import EXISTS_STATUS, NO_MIRROR_STATUS, Actual, CommandError, Step, run
from .declaration import Declaration, RefusalError, is_nvme
from .domains import domain_steps
from .pools import drive_steps, pool_steps
from .storage import policy_steps, share_steps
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
        actual.pools.get(pool.name, {}).get("online", not is_nvme(pool.device))
        for pool in declared.pools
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


def _run_step(step: Step, warn: Callable[[str], None]) -> None:
    found = run(*step.words, given=step.given, warn=warn).strip()
    if step.prints and found != step.prints:
        run("pvfsctl", "pool", "remove", "--", found)
        raise RefusalError(f"pool '{step.prints}': {step.words[-1]} holds the pool '{found}'")


def _run_instead(step: Step, refusal: CommandError, warn: Callable[[str], None]) -> Step:
    """For a device that is not empty. What it holds may be a pool, or any other data."""
    failures = [refusal]
    for other in step.if_it_exists:
        try:
            _run_step(other, warn)
        except CommandError as error:
            failures.append(error)
            if error.status != NO_MIRROR_STATUS:
                break
        else:
            return other
    raise RefusalError("\n".join(map(str, failures))) from refusal


def carry_out(steps: list[Step], done: list[str], warn: Callable[[str], None]) -> None:
    """Adds each command to `done`, also if a later one fails."""
    for step in steps:
        try:
            _run_step(step, warn)
        except CommandError as error:
            if not step.if_it_exists or error.status != EXISTS_STATUS:
                raise
            step = _run_instead(step, error, warn)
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
    # Twice, because a new pool may lack its second drive, and an imported image may have to grow.
    for steps in (pool_steps, volume_steps, volume_steps, clone_steps, policy_steps, _vm_steps):
        actual = settle(steps(declared, actual))
    for name, pool in actual.pools.items():
        if pool["health"] == "degraded":
            warn(f"pool '{name}' is degraded: see pvfsctl pool status {name}")
