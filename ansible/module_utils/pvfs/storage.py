"""The pvfsctl commands that make a host's pools, volumes, shares and policies what was declared."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from .commands import LIBVIRT, Actual, Step
from .declaration import DEFAULT_POLICY, Declaration, Item, Pool, RefusalError, Volume
from .nvme import Drive, DriveError, content, holds_data
from .share_file import LISTS, SWITCHES, Share, ShareError, names
from .units import MIB, show_size


def _pvfsctl(command: str, *arguments: str, **options: object) -> Step:
    """Names come after --, so that none is read as an option."""
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not None and value is not False
    ]
    return Step(["pvfsctl", *command.split(), *flags, "--", *arguments])


def _in_mib(size: int | None) -> str | None:
    return f"{size // MIB}M" if size else None


def _pool_on(pool: Pool, root: Path) -> str | None:
    """The name of the pool that its device holds. Any other data is refused."""
    path = Path(pool.device)
    if pool.is_nvme:
        return Drive(pool.device, root).check()
    if not path.exists():
        if not pool.size or not path.parent.is_dir():
            raise DriveError(
                f"there is no {path}; to make a file, give a size and an existing folder"
            )
        return None
    blank, found = content(path)
    if not blank and not found:
        raise holds_data(path)
    return found


def drive_steps(declared: Declaration, root: Path = Path("/")) -> Iterator[Step]:
    for pool in (pool for pool in declared.pools if pool.is_nvme):
        if not Drive(pool.device, root).is_bound:
            yield _pvfsctl("drive take", pool.device)


def pool_steps(declared: Declaration, actual: Actual, root: Path = Path("/")) -> Iterator[Step]:
    for pool in declared.pools:
        source = actual.pools.get(pool.name, {}).get("source")
        if source and Path("/", source).resolve() != Path("/", pool.device).resolve():
            raise RefusalError(f"pool '{pool.name}' is on {source}, not on {pool.device}")
        if source:
            continue
        try:
            found = _pool_on(pool, root)
        except DriveError as error:
            raise RefusalError(f"pool '{pool.name}': {error}") from error
        if found not in (None, pool.name):
            raise RefusalError(f"pool '{pool.name}': {pool.device} holds the pool '{found}'")

        if pool.name in actual.pools:
            continue
        if found:
            yield _pvfsctl("pool import", pool.device)
        else:
            size = None if Path(pool.device).exists() else _in_mib(pool.size)
            yield _pvfsctl("pool create", pool.name, pool.device, size=size)


def _connection(volume: Volume, source: str) -> Step:
    for path in (volume.access[key] for key in ("key_file", "ceph_config") if key in volume.access):
        if not Path(path).is_file():
            raise RefusalError(f"volume '{volume.name}': there is no {path} on the host")
    options = {"vm": volume.vm, "sector_size": volume.sector_size, **volume.access}
    return _pvfsctl("volume connect", volume.name, source, **options)


def _new_volume(volume: Volume) -> Step:
    if volume.source:
        return _connection(volume, volume.source)
    options = {key: getattr(volume, key) for key in ("vm", "pool", "thin", "sector_size")}
    if not volume.image:
        return _pvfsctl("volume create", volume.name, str(_in_mib(volume.size)), **options)
    if not Path(volume.image).exists():
        raise RefusalError(f"volume '{volume.name}': there is no {volume.image} on the host")
    return _pvfsctl(
        "volume import", volume.name, volume.image, format=volume.image_format, **options
    )


def _growth(volume: Volume, found: Item) -> Iterator[Step]:
    fixed: dict[str, object] = {"vm": volume.vm, "pool": volume.pool, "thin": volume.thin}
    if volume.source:
        # An offline volume does not show its source.
        fixed = {
            "vm": volume.vm,
            "pool": None,
            "source": volume.source if found["online"] else None,
        }
    for key, value in (fixed | {"block_size": volume.sector_size or found["block_size"]}).items():
        if found.get(key) != value:
            raise RefusalError(
                f"volume '{volume.name}' has {key} {found.get(key)}, which cannot become {value}"
            )
    if volume.size and volume.size < found["size_bytes"]:
        raise RefusalError(
            f"volume '{volume.name}' has {show_size(found['size_bytes'])}, and volumes never "
            "shrink: declare at least that"
        )
    if volume.size and volume.size > found["size_bytes"]:
        yield _pvfsctl("volume resize", volume.name, str(_in_mib(volume.size)))


def volume_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    """A volume that is not declared is left alone."""
    for name in (name for name in declared.absent if name in actual.volumes):
        found = actual.volumes[name]
        if domains := found.get("domains"):
            raise RefusalError(
                f"volume '{name}' is a disk of domain '{domains[0]}': pvfsctl detach it first"
            )
        if found.get("connected") or "client_uid" in found:
            raise RefusalError(f"volume '{name}' is a VM's disk: pvfsctl detach it first")
        yield _pvfsctl("volume delete", name)
    for volume in declared.volumes:
        if volume.name in actual.volumes:
            yield from _growth(volume, actual.volumes[volume.name])
        else:
            yield _new_volume(volume)


def _share_step(verb: str, share: Share, keys: Iterable[str]) -> Step:
    flags = []
    for key in keys:
        flag, value = key.replace("_", "-"), share.options[key]
        if key in SWITCHES:
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}={each}" for each in (value or [""] if key in LISTS else [value])]
    return Step(["pvfsctl", "share", verb, *flags, "--", share.name])


def share_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    """A share that is not declared is left alone. Their files are read here, without a command."""
    existing = names() if declared.shares or declared.absent_shares else []
    for name in (name for name in declared.absent_shares if name in existing):
        yield _pvfsctl("share delete", name, connect=LIBVIRT)
    for share in declared.shares:
        wanted, is_new = share.options, share.name not in existing
        if not Path(wanted["path"]).is_dir():
            raise RefusalError(f"share '{share.name}': the host has no directory {wanted['path']}")
        if is_new and share.name in actual.volumes and share.name not in declared.absent:
            raise RefusalError(f"share '{share.name}' has the name of a volume")
        try:
            found = {} if is_new else Share.load(share.name).options
        except ShareError as error:
            raise RefusalError(str(error)) from error
        if found != wanted:
            # Always xattr, which acl and xattrmap may have been standing in for.
            keys = (
                k for k, v in wanted.items() if k == "xattr" or (found.get(k) or "") != (v or "")
            )
            yield _share_step("create" if is_new else "set", share, keys)


def policy_steps(declared: Declaration, actual: Actual) -> Iterator[Step]:
    policies = {volume["vm"]: volume for volume in actual.volumes.values()}
    for vm in declared.vms:
        if not vm.policy.items() <= policies.get(vm.name, DEFAULT_POLICY).items():
            yield _pvfsctl("vm set", vm.name, **vm.policy)
