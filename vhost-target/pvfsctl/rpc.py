"""Runs SPDK's own rpc.py with our plugin loaded, and pvfsd's socket as the default."""

import argparse
import importlib
import signal

from pvfsctl import DEFAULT_RUN_DIR, rpc_plugin


def main() -> None:
    stock = importlib.import_module("rpc")
    create_stock_parser = stock.create_parser

    # rpc.py takes a single --plugin, which this leaves free for the user's own.
    def create_parser() -> tuple[argparse.ArgumentParser, rpc_plugin.Subparsers]:
        parser, subparsers = create_stock_parser()
        parser.set_defaults(server_addr=f"{DEFAULT_RUN_DIR}/rpc.sock")
        rpc_plugin.spdk_rpc_plugin_initialize(subparsers)
        return parser, subparsers

    vars(stock)["create_parser"] = create_parser
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stock.main()


if __name__ == "__main__":
    main()
