"""The pvfsctl commands that make a host's volumes and clones what was declared."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from .commands import Actual, Step, items, pvfsctl
from .declaration import Declaration, Item, RefusalError, Volume, in_mib
from .units import show_size


def _connection(volume: Volume, source: str) -> Step:
    for path in (volume.access[key] for key in ("key_file", "ceph_config") if key in volume.access):
        if not Path(path).is_file():
            raise RefusalError(f"volume '{volume.name}': there is no {path} on the host")
    options = {"vm": volume.vm, "sector_size": volume.sector_size, **volume.access}
    return pvfsctl("volume connect", volume.name, source, **options)


def _new_volume(volume: Volume) -> Step:
    if volume.source:
        return _connection(volume, volume.source)
    options = {key: getattr(volume, key) for key in ("vm", "pool", "thin", "sector_size")}
    if not volume.image:
        return pvfsctl("volume create", volume.name, str(in_mib(volume.size)), **options)
    if not Path(volume.image).exists():
        raise RefusalError(f"volume '{volume.name}': there is no {volume.image} on the host")
    return pvfsctl(
        "volume import", volume.name, volume.image, format=volume.image_format, **options
    )


def _check_identity(volume: Volume, found: Item) -> None:
    """An operator may have moved it, or given it away, for a reason that we must not undo."""
    what = f"volume '{volume.name}'"
    if found["vm"] != volume.vm:
        command = shlex.join(["pvfsctl", "volume", "set", volume.name, f"--vm={volume.vm}"])
        raise RefusalError(
            f"{what} has vm {found['vm']}, and the inventory says {volume.vm}: "
            f"declare the VM that has it, or run {command}"
        )
    fixed: dict[str, object] = {"block_size": volume.sector_size or found["block_size"]}
    if volume.source:
        # An offline volume does not show its source.
        fixed |= {"pool": None, "source": volume.source if found["online"] else None}
    elif "pool" not in found:
        raise RefusalError(f"{what} is in no pool: declare its source")
    elif volume.pool not in ("", found["pool"], found.get("moving_to")):
        raise RefusalError(
            f"{what} has pool {found['pool']}, and the inventory says {volume.pool}: declare "
            f"the pool that has it, or run pvfsctl volume move {volume.name} {volume.pool}"
        )
    for key, value in fixed.items():
        if found.get(key) != value:
            raise RefusalError(f"{what} has {key} {found.get(key)}, which cannot become {value}")


def _changes(volume: Volume, found: Item) -> Iterator[Step]:
    """A size of None in `found` is that of an image which has not been read yet."""
    size = found["size_bytes"]
    if volume.size and size and volume.size < size:
        raise RefusalError(
            f"volume '{volume.name}' has {show_size(size)}, and volumes never shrink: "
            "declare at least that"
        )
    if volume.thin and not found["thin"]:
        yield pvfsctl("volume set", volume.name, thin=True)
    if volume.size and volume.size != size:
        yield pvfsctl("volume resize", volume.name, str(in_mib(volume.size)))
    if volume.thin is False and found["thin"]:
        yield pvfsctl("volume set", volume.name, thick=True)


def _refuse_if_busy(found: Item) -> None:
    if "job" in found or "moving_to" in found:
        raise RefusalError(
            f"volume '{found['name']}' cannot change until its job has ended: see pvfsctl job list"
        )


def _deletion(found: Item) -> Step:
    name = found["name"]
    if domains := found.get("domains"):
        raise RefusalError(
            f"volume '{name}' is a disk of domain '{domains[0]}': pvfsctl detach it first"
        )
    if found.get("connected") or "client_uid" in found:
        raise RefusalError(f"volume '{name}' is a VM's disk: pvfsctl detach it first")
    _refuse_if_busy(found)
    return pvfsctl("volume delete", name)


def volume_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    """A volume that is not declared is left alone. New clones are left to clone_steps()."""
    yield from (_deletion(actual.volumes[n]) for n in declared.absent if n in actual.volumes)
    for volume in declared.volumes:
        if found := actual.volumes.get(volume.name):
            _check_identity(volume, found)
            if changes := list(_changes(volume, found)):
                _refuse_if_busy(found)
            yield from changes
        elif not volume.clone_of:
            yield _new_volume(volume)


def _new_clone(volume: Volume, snapshot: Item) -> Iterator[Step]:
    if volume.pool not in ("", snapshot["pool"]):
        raise RefusalError(
            f"volume '{volume.name}': a clone begins in its snapshot's pool, which is "
            f"'{snapshot['pool']}' and not '{volume.pool}'"
        )
    yield pvfsctl(
        "snapshot clone", f"{snapshot['pool']}/{volume.clone_of}", volume.name, vm=volume.vm
    )
    yield from _changes(volume, {"size_bytes": snapshot["size_bytes"], "thin": True})


def clone_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    """Takes the declared snapshots and makes the missing clones, in the inventory's order."""
    missing = {v.name for v in declared.volumes if v.clone_of and v.name not in actual.volumes}
    is_needed = missing or any(volume.snapshots for volume in declared.volumes)
    listed = items("snapshot") if is_needed and actual.running else []
    snapshots = {f"{item['volume']}@{item['name']}": item for item in listed}

    # Clones last, so that a volume's place in the list matters only for a clone of a clone.
    for volume in sorted(declared.volumes, key=lambda volume: volume.name in missing):
        found = actual.volumes.get(volume.name, {"pool": volume.pool})
        if volume.name in missing:
            if str(volume.clone_of) not in snapshots:
                raise RefusalError(
                    f"volume '{volume.name}': there is no snapshot '{volume.clone_of}'. Take it, "
                    "or name it in the snapshots of a volume that is declared above this one."
                )
            found = snapshots[str(volume.clone_of)]
            yield from _new_clone(volume, found)
        for name in volume.snapshots:
            if (reference := f"{volume.name}@{name}") not in snapshots:
                size = volume.size or found.get("size_bytes")
                snapshots[reference] = {"pool": found["pool"], "size_bytes": size}
                yield pvfsctl("snapshot create", volume.name, name)
            elif not snapshots[reference].get("has_volume", True):
                raise RefusalError(
                    f"snapshot '{reference}' is of an earlier volume of that name, which was "
                    f"deleted. Run pvfsctl snapshot delete {reference}, or declare another name."
                )


def remarks(declared: Declaration, actual: Actual) -> Iterator[str]:
    """Differences from the inventory that may be meant, and that nothing is done about."""
    names = {volume.name for volume in declared.volumes} | set(declared.absent)
    strangers = {
        found["vm"]: name
        for name, found in actual.volumes.items()
        if name not in names and "draft_of" not in found
    }
    for volume in declared.volumes:
        found = actual.volumes.get(volume.name)
        if not found and volume.vm in strangers:
            yield (
                f"volume '{volume.name}' is new, and its VM has the undeclared volume "
                f"'{strangers[volume.vm]}'. If that is the same one, renamed, declare its new name."
            )
        elif found and found["online"] and volume.clone_of not in (None, found.get("origin")):
            yield (
                f"volume '{volume.name}' was not cloned from '{volume.clone_of}', and keeps its "
                "data. To clone it anew, delete it first."
            )
