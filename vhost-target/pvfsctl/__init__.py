"""The operator's tools for pvfs."""

DEFAULT_RUN_DIR = "/run/pvfs"
