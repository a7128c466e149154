"""A storage domain's methods for SPDK's rpc.py."""

import argparse
import json
import sys
from pathlib import Path

from pvfsctl import keys

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def _allow(args: argparse.Namespace) -> None:
    params = {"volume": args.volume, "host_nqn": args.host_nqn}
    if args.dry_run:
        args.client.call("pvfs_export_allow", params | {"key": f"(that in {args.key_file})"})
        return
    try:
        key = keys.dhchap_key(args.key_file)
    except (OSError, keys.KeyFileError) as error:
        sys.exit(str(error))
    # Not call(), which prints the request after a refusal.
    args.client.send("pvfs_export_allow", params | {"key": key})
    if refusal := args.client.recv().get("error"):
        sys.exit(refusal["message"])


def _deny(args: argparse.Namespace) -> None:
    args.client.call("pvfs_export_deny", {"volume": args.volume, "host_nqn": args.host_nqn})


def _list(args: argparse.Namespace) -> None:
    print(json.dumps(args.client.call("pvfs_export_list"), indent=2))


def add_methods(subparsers: Subparsers) -> None:
    for method, call, summary in (
        ("pvfs_export_allow", _allow, "Let a host connect to a storage domain's volume"),
        ("pvfs_export_deny", _deny, "Disconnect a host from a storage domain's volume, for good"),
        ("pvfs_export_list", _list, "List a storage domain's volumes, with their hosts"),
    ):
        parser = subparsers.add_parser(method, help=summary, description=summary + ".")
        parser.set_defaults(func=call)
        if call is not _list:
            parser.add_argument("volume", help="the volume's name")
            parser.add_argument("host_nqn", help="the host's NVMe name")
        if call is _allow:
            parser.add_argument("--key-file", type=Path, required=True, help="holds its key")
