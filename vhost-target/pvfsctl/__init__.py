"""The operator's tools for pvfs."""

DEFAULT_RPC_SOCKET = "/run/pvfs/rpc.sock"
