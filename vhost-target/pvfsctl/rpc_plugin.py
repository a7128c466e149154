"""pvfs's methods for SPDK's rpc.py. Another SPDK's rpc.py takes `--plugin pvfsctl.rpc_plugin`."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pvfsctl import keys, rpc_exports

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]

_FLAG = {"action": "store_true", "default": None}


def _add_method(
    subparsers: Subparsers, method: str, summary: str, show: Callable[[Any], object] | None = None
) -> Callable[..., None]:
    """Adds a command that calls `method`. Returns a function that adds one parameter to it."""
    parser = subparsers.add_parser(method, help=summary, description=summary + ".")
    names: list[str] = []

    def add_parameter(*flags: str, **options: Any) -> None:
        names.append(parser.add_argument(*flags, **options).dest)

    def call(args: argparse.Namespace) -> None:
        given = {name: value for name in names if (value := getattr(args, name)) is not None}
        result = args.client.call(method, given)
        if show and not args.dry_run:
            print(show(result))

    parser.set_defaults(func=call)
    return add_parameter


def _as_json(result: Any) -> str:
    return json.dumps(result, indent=2)


def _content(path: str) -> str:
    try:
        return keys.read_key_file(Path(path))
    except (OSError, keys.KeyFileError) as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _add_policy(add: Callable[..., None]) -> None:
    add("--priority", help="the VM's priority: high, normal (at first) or low")
    add("--weight", type=int, help="the VM's weight: 1 to 10000 (at first 100)")
    add("--max-iops", type=int, help="the VM's cap on requests per second; 0 is none")
    add("--max-mbps", type=int, help="the VM's cap in millions of bytes per second; 0 is none")
    add(
        "--latency-target-us", type=int, help="the VM's target for 99%% of requests; 0 is automatic"
    )


def _add_device(add: Callable[..., None]) -> None:
    add("--device", help="a name for the bdev's physical device, to schedule it with others there")


def _add_new_volume(subparsers: Subparsers, method: str, summary: str) -> Callable[..., None]:
    add = _add_method(subparsers, method, summary, str)
    add("-n", "--name", required=True, help="the volume's name; its socket is RUN/vhost/NAME.sock")
    add("--vm", required=True, help="the VM that it belongs to")
    add("--read-only", **_FLAG, help="refuse the guest's writes")
    add("--uuid", help="the volume's UUID, which gives its serial (default: a new one)")
    _add_policy(add)
    return add


def _add_volume_methods(subparsers: Subparsers) -> None:
    for method in ("construct_pvfs_bdev", "bdev_pvfs_create"):
        add = _add_new_volume(subparsers, method, "Make a pvfs volume and its vhost-user socket")
        add("-b", "--base-bdev", help="the bdev that becomes the volume, data and all")
        add("--pool", help="or else the pool to make it in")
        add("--size-mib", type=int, help="its size in a pool")
        add("--thin", **_FLAG, help="take the pool's space only as it is written")
        add("--block-size", type=int, help="512 or 4096 (default: the drive's)")
        _add_device(add)

    add = _add_new_volume(subparsers, "bdev_pvfs_clone", "Make a thin pvfs volume from a snapshot")
    add("--snapshot", required=True, help="the snapshot that it starts as, as [VOLUME@]NAME")

    add = _add_method(subparsers, "bdev_pvfs_resize", "Grow a pvfs volume in a pool")
    add("name", help="the volume's name")
    add("size_mib", type=int, help="its new size")

    add = _add_method(subparsers, "bdev_pvfs_allow", "Say who else may use a pvfs volume's socket")
    add("name", help="the volume's name")
    add("--client-uid", type=int, help="the user's number (default: nobody else)")
    add("--client-profile", help="the AppArmor profile that the client must also have")

    add = _add_method(subparsers, "bdev_pvfs_delete", "Delete a detached pvfs volume")
    add("name", help="the volume's name; only a whole bdev keeps the data")
    add("--wipe", **_FLAG, help="have a job write zeros over its space")
    add("--with-snapshots", **_FLAG, help="wipe and delete its snapshots too")

    add = _add_method(subparsers, "bdev_pvfs_set", "Change a pvfs volume's name, VM or kind")
    add("name", help="the volume's name")
    add("--new-name", help="its new name")
    add("--vm", help="the VM that it is to belong to")
    add("--thin", action=argparse.BooleanOptionalAction, help="whether it is to be thin")

    add = _add_method(
        subparsers, "bdev_pvfs_move", "Begin to move a pvfs volume, and show the job", _as_json
    )
    add("name", help="the volume's name")
    add("pool", help="the pool that it is to be in")
    add("--force", **_FLAG, help="with its own pool: give up a move that may have been decided")


def _add_key(add: Callable[..., None]) -> None:
    add("--key-file", help="the absolute path of the file with the pool's key")
    add("--key-credential", help="or else the systemd credential with it")


def _add_mirror_methods(subparsers: Subparsers) -> None:
    summary = "Give a pvfs pool a second drive, and show the rebuild's job"
    add = _add_method(subparsers, "pvfs_pool_attach", summary, _as_json)
    add("name", help="the pool's name")
    add("base_bdev", help="the new drive")
    add("--replaces", help="the mirror's drive whose place it takes (default: a missing one)")
    add("--force", **_FLAG, help="destroy any data on the new drive")

    add = _add_method(subparsers, "pvfs_pool_detach", "Take a drive out of a pvfs mirror")
    add("name", help="the pool's name")
    add("base_bdev", help="the drive")
    add("--accept-lost-writes", **_FLAG, help="if it is offline: lose what only this drive has")

    summary = "Begin to read all of a pvfs pool's data, and show the job"
    add = _add_method(subparsers, "pvfs_pool_scrub", summary, _as_json)
    add("name", help="the pool's name")
    add("--trust", help="the bdev whose blocks replace the other's where they differ")

    add = _add_method(subparsers, "pvfs_pool_set", "Change a pvfs pool's settings")
    add("name", help="the pool's name")
    add("--scrub-interval-s", type=int, required=True, help="for a mirror; 0 is never")


def _add_pool_methods(subparsers: Subparsers) -> None:
    add = _add_method(subparsers, "pvfs_pool_create", "Make a pvfs pool on an empty bdev", str)
    add("-n", "--name", required=True, help="the pool's name")
    add("-b", "--base-bdev", required=True, help="the bdev that it takes")
    add("--mirror-bdev", help="a second one, to make it a mirror")
    _add_key(add)
    add("--cluster-kib", type=int, help=argparse.SUPPRESS)
    add("--sparse", **_FLAG, help="do not allocate a sparse file's space")
    add("--force", **_FLAG, help="destroy any data on the bdev")
    _add_device(add)

    add = _add_method(subparsers, "pvfs_pool_import", "Take in the pvfs pool on a bdev", str)
    add("-b", "--base-bdev", required=True, help="the bdev that holds it")
    add("--mirror-bdev", help="the other one, if it is a mirror")
    add("--accept-lost-writes", **_FLAG, help="use one drive of a mirror without the other")
    _add_key(add)
    add("-n", "--name", help="instead of the name that it was made with")
    add("--force", **_FLAG, help="take it from a host that has it open, and is down for good")
    _add_device(add)

    add = _add_method(subparsers, "pvfs_pool_set_key", "Change an encrypted pvfs pool's key")
    add("name", help="the pool's name")
    _add_key(add)

    add = _add_method(subparsers, "pvfs_pool_grow", "Grow a pvfs pool to its bdev's size")
    add("name", help="the pool's name")

    summary = "Verify and repair a pvfs pool's metadata, which may need a longer --timeout"
    add = _add_method(subparsers, "pvfs_pool_check", summary, _as_json)
    add("name", help="the pool's name")

    add = _add_method(subparsers, "pvfs_job_cancel", "Stop a background job of pvfs")
    add("id", type=int, help="its id in pvfs_job_list")

    add = _add_method(subparsers, "pvfs_pool_remove", "Stop serving a pvfs pool, and keep its data")
    add("name", help="the pool's name")

    add = _add_method(subparsers, "pvfs_snapshot_create", "Take a snapshot of a pvfs volume", str)
    add("volume", help="the volume's name")
    add("name", help="the snapshot's name")

    add = _add_method(subparsers, "pvfs_snapshot_delete", "Delete a pvfs snapshot")
    add("name", help="the snapshot, as [VOLUME@]NAME")

    add = _add_method(
        subparsers, "pvfs_snapshot_rollback", "Return a detached pvfs volume to its snapshot"
    )
    add("name", help="the snapshot, as [VOLUME@]NAME")

    add = _add_method(subparsers, "pvfs_backup_expect", "Say when a VM's backup is overdue")
    add("vm", help="the VM's name")
    add("max_age_s", type=int, help="how old its last backup may get, in seconds; 0 expects none")


def _add_remote_methods(subparsers: Subparsers) -> None:
    add = _add_method(subparsers, "bdev_pvfs_rbd_create", "Make a bdev of a Ceph RBD image", str)
    add("-n", "--name", required=True, help="the bdev's name")
    add("--pool", required=True, help="Ceph's pool")
    add("--image", required=True, help="the image's name")
    add("--namespace", help="its namespace in the pool")
    add("--config-file", help="default: /etc/ceph/ceph.conf")
    add("--user", help="without 'client.' (default: admin)")
    add("--key-file", help="a file with that user's key alone (default: Ceph's keyrings)")

    add = _add_method(subparsers, "bdev_pvfs_rbd_delete", "Delete an RBD bdev, and keep its image")
    add("name", help="the bdev's name")

    add = _add_method(subparsers, "pvfs_key_store", "Keep a key in a file, and show its path", str)
    add("name", help="the key's name; one that exists is replaced")
    add("secret", type=_content, metavar="file", help="a file with the key alone")

    add = _add_method(subparsers, "pvfs_key_forget", "Remove a key's file")
    add("name", help="the key's name")


def spdk_rpc_plugin_initialize(subparsers: Subparsers) -> None:
    _add_volume_methods(subparsers)
    _add_pool_methods(subparsers)
    _add_mirror_methods(subparsers)
    _add_remote_methods(subparsers)
    rpc_exports.add_methods(subparsers)

    add = _add_method(subparsers, "pvfs_vm_set", "Change a VM's priority, weight, caps or target")
    add("vm", help="the VM's name")
    _add_policy(add)

    _add_method(subparsers, "bdev_pvfs_list", "List pvfs volumes, with their counters", _as_json)
    _add_method(subparsers, "pvfs_metrics_get_address", "Show where pvfsd serves /metrics", str)
    for kind in ("pool", "snapshot", "vm", "job"):
        _add_method(subparsers, f"pvfs_{kind}_list", f"List pvfs {kind}s", _as_json)
