"""Whether another user gets through the folders on the way to a socket."""

import errno
import os
import pwd
import shlex
import struct
from pathlib import Path

from pvfsctl.terms import warn

# The kernel's form of an access list: a version, and entries of a tag, rights and an id.
_VERSION_BYTES = 4
_ENTRY = struct.Struct("<HHI")
_USER, _OWNING_GROUP, _GROUP = 0x02, 0x04, 0x08


def _access_list(folder: Path) -> list[tuple[int, int, int]]:
    try:
        stored = os.getxattr(folder, "system.posix_acl_access")
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP):
            return []
        raise
    return list(_ENTRY.iter_unpack(stored[_VERSION_BYTES:]))


def may_pass(folder: Path, user: int, groups: set[int]) -> bool:
    """By the folder's mode and its access list, in the order of acl(5)."""
    found = folder.stat()
    if user == 0:
        return True
    if user == found.st_uid:
        return bool(found.st_mode >> 6 & os.X_OK)
    # With an access list, the mode's bits for the group limit all of its entries.
    limit = found.st_mode >> 3 & 0o7
    entries = (_access_list(folder) if limit else []) or [(_OWNING_GROUP, limit, 0)]
    by_name = [rights for tag, rights, whom in entries if (tag, whom) == (_USER, user)]
    by_group = [
        rights
        for tag, rights, whom in entries
        if (tag == _GROUP and whom in groups) or (tag == _OWNING_GROUP and found.st_gid in groups)
    ]
    if matches := by_name or by_group:
        return any(rights & limit & os.X_OK for rights in matches)
    return bool(found.st_mode & os.X_OK)


def _groups_of(user: int) -> set[int]:
    try:
        account = pwd.getpwuid(user)
    except KeyError:
        return set()
    return set(os.getgrouplist(account.pw_name, account.pw_gid))


def obstacle(sockets: Path, user: int) -> str | None:
    """Names each folder that stops the user, and the fix. `sockets` has the volumes' sockets."""
    groups, closed = _groups_of(user), []
    # Both the way to a link and the way that it leads.
    steps = (step.resolve() for step in (*reversed(sockets.absolute().parents), sockets))
    folders = (folder for step in steps for folder in (*reversed(step.parents), step))
    for folder in dict.fromkeys(folders):
        try:
            if not may_pass(folder, user, groups):
                closed.append(str(folder))
        except PermissionError:
            # We came by a relative path, and cannot get here from the top ourselves.
            break
    if not closed:
        return None
    return (
        f"it may not enter {', '.join(closed)}. Give pvfsd another --run-dir, or let that user "
        f"through with: setfacl -m u:{user}:x {shlex.join(closed)}"
    )


def warn_if_out_of_reach(sockets: Path, user: int) -> None:
    if cause := obstacle(sockets.resolve(), user):
        warn(f"user {user} is allowed, but cannot reach the socket, because {cause}")
