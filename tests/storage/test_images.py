"""Raw and qcow2 images, in and out."""

import os
import pty
import random
import subprocess

import pytest

from harness.process import BUILD, run
from harness.targets import MIB
from harness.vring import Status

# A hole, and an end that is no whole sector.
CONTENT = random.Random(1).randbytes(MIB) + bytes(3 * MIB) + b"end"


@pytest.mark.parametrize(("form", "sector"), [("raw", 512), ("qcow2", 4096)])
def test_round_trip(daemon, pool_file, folder, connect, form, sector):
    image, out = folder / 'nbd:in, "é"', folder / "json:out,1"
    image.write_bytes(CONTENT)
    if form == "qcow2":
        run("qemu-img", "convert", "-f", "raw", "-O", form, image, folder / "converted")
        (folder / "converted").replace(image)

    words = ["disk", image, "--format", form, "--vm=vm", "--thin", f"--sector-size={sector}"]
    ring = connect(daemon.ctl("volume", "import", *words).strip()).ring
    whole = CONTENT.ljust(5 * MIB, b"\0")
    assert ring.read(0, 5 * MIB) == whole
    assert daemon.volume("disk")["allocated_bytes"] < 2 * MIB

    # It is attached, so this goes by way of a snapshot.
    assert ring.write(0, b"live" * 1024) == Status.OK
    daemon.ctl("volume", "export", "disk", out, "--format", form)
    run("qemu-img", "convert", "-f", form, "-O", "raw", out, folder / "raw")
    assert (folder / "raw").read_bytes() == b"live" * 1024 + whole[4096:]
    assert daemon.call("pvfs_snapshot_list") == []
    assert len(daemon.call("bdev_pvfs_list")) == 1
    with pytest.raises(RuntimeError, match="already exists"):
        daemon.ctl("volume", "export", "disk", out, "--format", form)


def test_formats_are_never_guessed_and_other_files_never_read(daemon, pool_file, folder, connect):
    secret, image = folder / "secret", folder / "image"
    secret.write_bytes(b"s" * MIB)

    def take(*words):
        return daemon.ctl("volume", "import", "disk", image, "--vm=vm", *words).strip()

    for options, cause in [
        (f"data_file={folder / 'data'}", "external data file"),
        (f"backing_file={secret},backing_fmt=raw", "backing file"),
    ]:
        run("qemu-img", "create", "-f", "qcow2", "-o", options, image, "1M")
        with pytest.raises(RuntimeError, match=cause):
            take("--format=qcow2")
    with pytest.raises(RuntimeError, match="Missing option '--format'"):
        take()
    with pytest.raises(RuntimeError, match="is a qcow2 image, not a raw image"):
        take("--format=raw")
    assert connect(take("--format=raw", "--force")).ring.read(0, 512) == image.read_bytes()[:512]

    for content, cause in [(b"s" * MIB, "not a qcow2"), (b"", "not a qcow2")]:
        image.write_bytes(content)
        with pytest.raises(RuntimeError, match=cause):
            take("--format=qcow2")


def test_a_snapshot_is_exported_with_a_progress_bar(daemon, pool_file, folder, connect):
    ring = connect(daemon.add_volume("disk", 2)).ring
    assert ring.write(0, b"a" * MIB) == Status.OK
    daemon.ctl("snapshot", "create", "disk", "then")
    assert ring.write(0, b"b" * MIB) == Status.OK

    screen, terminal = pty.openpty()
    words = ["--run-dir", daemon.run_dir, "snapshot", "export", "then", "out", "--format=raw"]
    subprocess.run(
        [BUILD / "bin/pvfsctl", *words], cwd=folder, stderr=terminal, timeout=60, check=True
    )
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert b"####]  100%" in shown
    assert (folder / "out").read_bytes() == b"a" * MIB + bytes(MIB)
