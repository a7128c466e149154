"""The pvfsctl commands that make a host's shares and policies what was declared."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from .commands import LIBVIRT, Actual, Step, pvfsctl
from .declaration import DEFAULT_POLICY, Declaration, RefusalError
from .share_file import LISTS, SWITCHES, Share, ShareError, names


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
        yield pvfsctl("share delete", name, connect=LIBVIRT)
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
            yield pvfsctl("vm set", vm.name, **vm.policy)
