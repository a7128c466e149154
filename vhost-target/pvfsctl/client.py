"""pvfsd, by way of SPDK's Python client."""

import contextlib
import errno
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import click

type Item = dict[str, Any]

# Deleting or snapshotting waits for the drive, which may be slow.
_PATIENCE_S = 600
# SPDK's client must have a limit, and a socket takes none much longer than this.
UNLIMITED_S = 24 * 24 * 3600

# Exit statuses that scripts and the playbook rely on. click has 1 for a failure and 2 for usage.
_NO_ANSWER_STATUS = 3
_EXISTS_STATUS = 4
NO_MIRROR_STATUS = 5


class NoAnswerError(click.ClickException):
    exit_code = _NO_ANSWER_STATUS


class RefusedError(click.ClickException):
    """`code` is JSON-RPC's: a negative errno, or one of its own."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        if code == -errno.EEXIST:
            self.exit_code = _EXISTS_STATUS


class Call(Protocol):
    def __call__(self, method: str, /, **params: Any) -> Any: ...


def _find(call: Call, listing: str, kind: str, name: str) -> Item:
    for item in call(listing):
        if item["name"] == name:
            return dict(item)
    raise click.ClickException(f"there is no {kind} '{name}'")


def online_volume(call: Call, name: str) -> Item:
    volume = _find(call, "bdev_pvfs_list", "volume", name)
    if not volume["online"]:
        raise click.ClickException(f"volume '{name}' is offline: {volume['reason']}")
    return volume


@dataclass(frozen=True)
class Daemon:
    run_dir: Path

    @property
    def rpc_socket(self) -> Path:
        return self.run_dir / "rpc.sock"

    def socket_of(self, volume: str) -> Path:
        """Also for one that is offline or gone."""
        return self.run_dir.resolve() / f"vhost/{volume}.sock"

    @contextlib.contextmanager
    def _answering(self, *failures: type[Exception]) -> Iterator[None]:
        try:
            yield
        except failures as error:
            cause = str(getattr(error, "message", error)).strip().splitlines()[-1]
            raise NoAnswerError(
                f"no answer from pvfsd at {self.rpc_socket}: is it running, and may you use it? "
                f"--run-dir names another place. ({cause})"
            ) from error

    @contextlib.contextmanager
    def connection(self, patience_s: int = _PATIENCE_S) -> Iterator[Call]:
        """For calls that must all reach one run of pvfsd."""
        spdk = importlib.import_module("spdk.rpc.client")
        with self._answering(spdk.JSONRPCException, OSError):
            client = spdk.JSONRPCClient(str(self.rpc_socket), timeout=patience_s)

        def call(method: str, /, **params: Any) -> Any:
            with self._answering(spdk.JSONRPCException, OSError):
                # Not its call(), which buries the daemon's message in a dump of the request.
                client.send(method, {k: v for k, v in params.items() if v is not None})
                answer = client.recv()
            if "error" in answer:
                raise RefusedError(answer["error"]["code"], answer["error"]["message"])
            return answer["result"]

        with client:
            yield call

    def call(self, method: str, /, **params: Any) -> Any:
        """Parameters that are None are left out."""
        with self.connection() as call:
            return call(method, **params)

    def find(self, listing: str, kind: str, name: str) -> Item:
        return _find(self.call, listing, kind, name)

    def volume(self, name: str) -> Item:
        return online_volume(self.call, name)

    def has_volume(self, name: str) -> bool:
        """Online or not."""
        return any(volume["name"] == name for volume in self.call("bdev_pvfs_list"))

    def undo(self, method: str, name: str) -> None:
        """Removes something that we made. A failure is told, and hides no earlier one."""
        try:
            self.call(method, name=name)
        except click.ClickException as error:
            click.echo(f"Warning: '{name}' is left behind: {error.message}", err=True)


pass_daemon = click.make_pass_decorator(Daemon)
