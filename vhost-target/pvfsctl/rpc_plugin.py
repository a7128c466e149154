"""pvfs's methods for SPDK's rpc.py. Another SPDK's rpc.py takes `--plugin pvfsctl.rpc_plugin`."""

import argparse
import json
from collections.abc import Callable
from typing import Any

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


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


def _add_create(subparsers: Subparsers, method: str) -> None:
    add = _add_method(subparsers, method, "Make a pvfs volume and its vhost-user socket", str)
    add("-n", "--name", required=True, help="the volume's name; its socket is RUN/vhost/NAME.sock")
    add("--vm", required=True, help="the VM that it belongs to")
    add("-b", "--base-bdev", required=True, help="the bdev that becomes the volume, data and all")
    add("--priority", help="the VM's priority: high, normal (the default) or low")
    add("--weight", type=int, help="the VM's weight: 1 to 10000 (default 100)")
    add("--block-size", type=int, help="512 or 4096 (default: the smallest that the base allows)")
    add("--read-only", action="store_true", default=None, help="refuse the guest's writes")
    add("--uuid", help="the volume's UUID, which gives its serial (default: a new one)")


def spdk_rpc_plugin_initialize(subparsers: Subparsers) -> None:
    _add_create(subparsers, "construct_pvfs_bdev")
    _add_create(subparsers, "bdev_pvfs_create")

    add = _add_method(
        subparsers, "bdev_pvfs_delete", "Delete a detached pvfs volume; its base keeps the data"
    )
    add("name", help="the volume's name")

    _add_method(
        subparsers, "bdev_pvfs_list", "List pvfs volumes, with sockets and counters", _as_json
    )
