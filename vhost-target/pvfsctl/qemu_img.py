"""Running qemu-img."""

import json
import os
import re
import select
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_CHECK_EVERY_S = 1


class QemuImgError(click.ClickException):
    pass


def _command(*arguments: str) -> list[str]:
    """It is killed with us, or it would go on writing for a pvfsctl that is gone."""
    program = shlex.split(os.environ.get("PVFS_QEMU_IMG", "qemu-img"))
    return ["setpriv", "--pdeathsig=KILL", *program, *arguments]


def node(options: dict[str, Any]) -> str:
    """A name for an image in which no character of a path has a meaning."""
    return "json:" + json.dumps(options)


def _run(image: str, *arguments: str) -> str:
    # Its messages can quote the image's bytes.
    done = subprocess.run(_command(*arguments), capture_output=True, errors="replace", check=False)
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


def convert(label: str, *arguments: str, check: Callable[[], object]) -> None:
    """Calls `check` whenever it stalls, since it would wait for ever for a volume that is gone."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        # In a session of its own, so that Ctrl-C leaves the order of stopping to us.
        subprocess.Popen(
            _command("convert", "-p", *arguments),
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as child,
        click.progressbar(range(100), label=label, file=sys.stderr) as bar,
    ):
        assert child.stdout
        try:
            while True:
                if not select.select([child.stdout], [], [], _CHECK_EVERY_S)[0]:
                    try:
                        check()
                    except click.ClickException as error:
                        raise QemuImgError(f"copying failed: {error.message}") from error
                elif not (output := os.read(child.stdout.fileno(), 4096)):
                    break
                elif percents := re.findall(rb"\((\d+)\.\d+/100%\)", output):
                    bar.update(int(percents[-1]) - bar.pos)
        except BaseException:
            child.kill()
            child.wait()
            raise
        if child.wait():
            errors.seek(0)
            raise QemuImgError(f"copying failed: {errors.read().strip()}")
