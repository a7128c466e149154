"""Volumes and snapshots out to an image, or to NBD."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import click

from pvfsctl import qcow2, qemu_img
from pvfsctl.devices import sync_with_folder
from pvfsctl.disk_reading import BLOCK, Source, differing
from pvfsctl.output import Output, standard_output
from pvfsctl.ranges import Ranges

format_option = click.option(
    "--format", "form", type=click.Choice(["raw", "qcow2"], case_sensitive=False), required=True
)
image_argument = click.argument("image", type=click.Path(allow_dash=True))

_ZEROS = bytes(1 << 20)
_CHECK_EVERY_S = 0.2


def _refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        raise click.ClickException(f"{path} already exists")


def _remove_if_abandoned(draft: Path, path: Path) -> None:
    with (
        contextlib.suppress(FileNotFoundError),
        os.fdopen(os.open(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file,
    ):
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"another export is writing {path}") from None
        draft.unlink()


@contextlib.contextmanager
def destination(image: str) -> Iterator[BinaryIO]:
    """A file gets its name only when it is whole. The next export removes what a kill has left."""
    if image == "-":
        yield standard_output()
        return
    path = Path(image)
    _refuse_to_replace(path)
    draft = path.with_name(
        f".pvfs-export-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"
    )
    _remove_if_abandoned(draft, path)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            _refuse_to_replace(path)
            draft.rename(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    sync_with_folder(path)


def _write_raw(source: Source, file: BinaryIO) -> None:
    output, at = Output(file), 0

    def skip_to(end: int) -> None:
        if file is not sys.stdout.buffer:
            file.seek(end)
            return
        for start in range(at, end, len(_ZEROS)):
            output.write(_ZEROS[: end - start])
            source.progress.advance(0)

    for batch in source.read("Exporting", source.ranges(False)):
        for start, data in batch.parts():
            if not _ZEROS.startswith(data):
                skip_to(start)
                output.write(data)
                at = start + len(data)
    skip_to(source.size)
    if file is not sys.stdout.buffer:
        file.truncate()


def _write_qcow2(source: Source, file: BinaryIO) -> None:
    data = source.ranges(False)
    # Only reading shows where a whole bdev has data.
    if "base_bdev" in source.facts:
        batches = source.read("Reading", data.rounded_out(BLOCK))
        data = Ranges(
            block for batch in batches for block in differing(batch, bytes(len(batch.data)))
        )
    layout = qcow2.Layout(
        source.size, qcow2.least_cluster(source.size, qcow2.USUAL_CLUSTER), data, Ranges()
    )
    output = Output(file)
    for part in layout.head():
        output.write(part)
    for batch in source.read("Exporting", layout.data):
        output.write(batch.data)


def write_image(source: Source, file: BinaryIO, form: str) -> None:
    (_write_raw if form == "raw" else _write_qcow2)(source, file)
    file.flush()


def _run_beside(
    source: Source, server: subprocess.Popen[bytes], command: tuple[str, ...], socket: Path
) -> int:
    def check() -> None:
        source.check()
        if server.poll() is not None:
            raise click.ClickException("qemu-nbd has ended")

    if not command:
        click.echo(f"nbd+unix:///?socket={quote(str(socket))}")
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(_CHECK_EVERY_S)
                check()
        return 0
    with subprocess.Popen([word.replace("{}", str(socket)) for word in command]) as child:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return child.wait(_CHECK_EVERY_S)
                check()
        except click.ClickException:
            server.kill()
            raise


def serve(source: Source, command: tuple[str, ...]) -> int:
    """Until the command ends, or without one until we are interrupted. Returns its status."""
    with tempfile.TemporaryDirectory(prefix="pvfs-nbd-") as folder:
        socket, ready = Path(folder, "socket"), Path(folder, "pid")
        words = [
            "--read-only",
            "--persistent",
            "--shared=0",
            f"--socket={socket}",
            f"--pid-file={ready}",
        ]
        node = qemu_img.socket_node(source.facts["socket"], read_only=True)
        with qemu_img.server(
            "qemu-nbd", *words, "--cache=none", node, ready=ready, check=source.check
        ) as server:
            return _run_beside(source, server, command, socket)
