"""Running qemu-img, and the servers that come with it."""

import contextlib
import json
import os
import re
import select
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from pvfsctl.jobs import Progress

_CHECK_EVERY_S = 1
_START_POLL_S = 0.02


class QemuImgError(click.ClickException):
    pass


def _command(program: str, *arguments: str) -> list[str]:
    """It is killed with us, or it would go on writing for a pvfsctl that is gone."""
    *loader, qemu_img = shlex.split(os.environ.get("PVFS_QEMU_IMG", "qemu-img"))
    return [
        "setpriv",
        "--pdeathsig=KILL",
        *loader,
        str(Path(qemu_img).with_name(program)),
        *arguments,
    ]


def node(options: dict[str, Any]) -> str:
    """A name for an image in which no character of a path has a meaning."""
    return "json:" + json.dumps(options)


def socket_node(socket: str, read_only: bool) -> str:
    file = {"driver": "virtio-blk-vhost-user", "path": socket, "read-only": read_only}
    return node({"driver": "raw", "file": file | {"cache": {"direct": True}}})


def _qcow2(path: Path) -> dict[str, Any]:
    return {"driver": "qcow2", "file": {"driver": "file", "filename": str(path.absolute())}}


def qcow2_node(path: Path) -> str:
    """With its backing files, which the caller must have checked."""
    return node(_qcow2(path))


def option(name: str, value: dict[str, Any]) -> list[str]:
    return [f"--{name}", json.dumps(value)]


def blockdev(path: Path, name: str) -> list[str]:
    """The same, read-only, for qemu-storage-daemon."""
    return option("blockdev", _qcow2(path) | {"node-name": name, "read-only": True})


def _run(image: str, *arguments: str) -> str:
    # Its messages can quote the image's bytes.
    done = subprocess.run(
        _command("qemu-img", *arguments), capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        raise QemuImgError(done.stderr.replace(image, "it").strip())
    return done.stdout


def info(image: str) -> dict[str, Any]:
    return dict(json.loads(_run(image, "info", "--output=json", image)))


def read_start(image: str, length: int) -> bytes:
    """The first bytes of the disk in an image, with zeros past its end."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "start")
        _run(image, "dd", f"if={image}", f"of={copy}", f"bs={length}", "count=1")
        return copy.read_bytes().ljust(length, b"\0")


def convert(label: str, size: int, progress: Progress, *arguments: str) -> None:
    """It reports also while it stalls, since it would wait for ever for a volume that is gone."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        # In a session of its own, so that Ctrl-C leaves the order of stopping to us.
        subprocess.Popen(
            _command("qemu-img", "convert", "-p", *arguments),
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as child,
    ):
        assert child.stdout
        done = 0
        try:
            with progress.stage(label, size):
                while True:
                    if not select.select([child.stdout], [], [], _CHECK_EVERY_S)[0]:
                        progress.report()
                    elif not (output := os.read(child.stdout.fileno(), 4096)):
                        break
                    elif percents := re.findall(rb"\((\d+)\.\d+/100%\)", output):
                        before, done = done, size * int(percents[-1]) // 100
                        progress.advance(done - before)
        except BaseException as error:
            child.kill()
            if isinstance(error, click.ClickException):
                raise QemuImgError(f"copying failed: {error.message}") from error
            raise
        if child.wait():
            errors.seek(0)
            raise QemuImgError(f"copying failed: {errors.read().strip()}")


@contextlib.contextmanager
def server(
    program: str, *arguments: str, ready: Path, check: Callable[[], object]
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs one of QEMU's servers. It has started when it has made the file `ready`."""
    with subprocess.Popen(
        _command(program, *arguments),
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,
    ) as child:
        try:
            while not ready.exists():
                check()
                if child.poll() is not None:
                    raise QemuImgError(f"{program} has not started")
                time.sleep(_START_POLL_S)
            yield child
        finally:
            child.kill()
