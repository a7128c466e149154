"""Runs SPDK's own rpc.py with our plugin loaded, and pvfsd's socket as the default."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import click

from pvfsctl import DEFAULT_RUN_DIR, holders, rpc_plugin
from pvfsctl.client import Daemon
from pvfsctl.hypervisor import DEFAULT_URI, URI_VARIABLE


def _ask_libvirt_first(
    parser: argparse.ArgumentParser, takes_it_away: Callable[[argparse.Namespace], bool]
) -> None:
    """pvfsd knows only of clients that are connected."""
    change = parser.get_default("func")

    def change_unless_held(args: argparse.Namespace) -> None:
        daemon, uri = Daemon(Path(args.server_addr).parent), os.getenv(URI_VARIABLE, DEFAULT_URI)
        try:
            if not args.dry_run and takes_it_away(args):
                holders.refuse_if_held(daemon, args.name, uri)
        except click.ClickException as error:
            sys.exit(error.message)
        change(args)

    parser.set_defaults(func=change_unless_held)


def main() -> None:
    stock = importlib.import_module("rpc")
    create_stock_parser = stock.create_parser

    # rpc.py takes a single --plugin, which this leaves free for the user's own.
    def create_parser() -> tuple[argparse.ArgumentParser, rpc_plugin.Subparsers]:
        parser, subparsers = create_stock_parser()
        parser.set_defaults(server_addr=f"{DEFAULT_RUN_DIR}/rpc.sock")
        rpc_plugin.spdk_rpc_plugin_initialize(subparsers)
        _ask_libvirt_first(subparsers.choices["bdev_pvfs_delete"], lambda _: True)
        _ask_libvirt_first(
            subparsers.choices["bdev_pvfs_set"], lambda args: args.new_name or args.vm
        )
        return parser, subparsers

    vars(stock)["create_parser"] = create_parser
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stock.main()


if __name__ == "__main__":
    main()
