"""The pvfsctl commands that make a host's pools, with their drives and keys, what was declared."""

from collections.abc import Iterator
from pathlib import Path

from .commands import Actual, Step, pvfsctl
from .declaration import Declaration, Item, Pool, RefusalError, in_mib, is_nvme
from .nvme import ENCRYPTED_POOL, Drive, DriveError, content, holds_data

_DAY_S = 86400


def _pool_on(pool: Pool, device: str, root: Path) -> str | None:
    """The name of the pool that one of its devices holds. Any other data is refused."""
    path = Path(device)
    if is_nvme(device):
        return Drive(device, root).check()
    if not path.exists():
        if not pool.size or device.startswith("/dev/") or not path.parent.is_dir():
            raise DriveError(
                f"there is no {path}; to make a file, give a size and an existing folder"
            )
        return None
    blank, found = content(path)
    if not blank and not found:
        raise holds_data(path)
    return found


def _holds(pool: Pool, device: str, root: Path) -> bool:
    """Whether it has this pool, as far as can be seen without the key. If not, it is blank."""
    try:
        found = _pool_on(pool, device, root)
    except DriveError as error:
        raise RefusalError(f"pool '{pool.name}': {error}") from error
    if found == ENCRYPTED_POOL and not pool.key:
        raise RefusalError(f"pool '{pool.name}': {device} holds an encrypted pool: give its key")
    if found not in (None, ENCRYPTED_POOL, pool.name):
        raise RefusalError(f"pool '{pool.name}': {device} holds the pool '{found}'")
    return found is not None


def _size_for(pool: Pool, device: str) -> str | None:
    return None if is_nvme(device) or Path(device).exists() else in_mib(pool.size)


def _is_same(first: str, second: str) -> bool:
    return Path("/", first).resolve() == Path("/", second).resolve()


def drive_steps(declared: Declaration, root: Path = Path("/")) -> Iterator[Step]:
    for device in filter(is_nvme, declared.devices):
        if not Drive(device, root).is_bound:
            yield pvfsctl("drive take", device)


def import_step(pool: Pool, *devices: str) -> Step:
    step = pvfsctl("pool import", devices[0], mirror=list(devices[1:]), **pool.key)
    return Step(step.words, prints=pool.name)


def _new_pool_steps(pool: Pool, root: Path) -> Iterator[Step]:
    holding = [device for device in pool.devices if _holds(pool, device, root)]
    sizes = {_size_for(pool, device) for device in pool.devices}
    if holding:
        yield import_step(pool, *holding)
        return
    # One size makes all its files. A second drive that is left out here is attached next.
    devices = pool.devices[: 1 if len(sizes) > 1 else 2]
    size, mirror = _size_for(pool, pool.device), devices[1:]
    step = pvfsctl("pool create", pool.name, pool.device, size=size, mirror=mirror, **pool.key)
    # A drive that is on vfio-pci already could not be looked at.
    imports = (import_step(pool, *devices), *[import_step(pool, pool.device)] * len(mirror))
    yield Step(step.words, if_it_exists=imports)


def _drive_changes(pool: Pool, sources: list[str], root: Path) -> Iterator[Step]:
    """A second drive that is not declared is left alone."""
    new = [device for device in pool.devices if not any(_is_same(device, s) for s in sources)]
    old = [source for source in sources if not any(_is_same(source, d) for d in pool.devices)]
    if len(old) == len(sources):
        raise RefusalError(
            f"pool '{pool.name}' is on {' and '.join(sources)}, not on {' and '.join(pool.devices)}"
        )
    for device in new:
        _holds(pool, device, root)
        command = "pool replace" if old else "pool attach"
        yield pvfsctl(command, pool.name, *old, device, size=_size_for(pool, device), no_wait=True)


def _setting_changes(pool: Pool, found: Item) -> Iterator[Step]:
    if pool.key and not found.get("encrypted"):
        raise RefusalError(
            f"pool '{pool.name}' is not encrypted: declare a new one, and move its volumes there"
        )
    if not pool.key.items() <= found.items():
        yield pvfsctl("pool set-key", pool.name, **pool.key)
    if pool.scrub_days is not None and found.get("scrub_interval_s") != pool.scrub_days * _DAY_S:
        yield pvfsctl("pool set", pool.name, scrub_days=pool.scrub_days)


def pool_steps(declared: Declaration, actual: Actual, root: Path = Path("/")) -> Iterator[Step]:
    """A pool that these steps bring may need more of them afterwards."""
    for pool in declared.pools:
        if not (found := actual.pools.get(pool.name)):
            yield from _new_pool_steps(pool, root)
            continue
        # Before an upgrade, pvfsctl lists no drives.
        sources = [drive.get("source") for drive in found.get("drives", [found])]
        yield from _setting_changes(pool, found)
        if all(sources):
            yield from _drive_changes(pool, sources, root)
        else:
            _holds(pool, pool.device, root)
