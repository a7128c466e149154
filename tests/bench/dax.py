"""Random reads in one guest with two shares of one folder: pvfs's with DAX, and virtiofsd's."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench.compare import Comparison, Sample, interleave
from harness.dax import dax_device, dax_qemu
from harness.fio import fio
from harness.guest import Guest
from harness.process import REACTOR_CPU
from harness.share import VIRTIOFSD, Share

WINDOW_MIB = 64
# Each file's size in MiB, and the ratio to reach.
FILES = {"fits the window": (32, 7.0), "is 4 times the window": (4 * WINDOW_MIB, 1.0)}
ROUNDS = 3
SECONDS = 1


def _load(guest: Guest, path: str) -> Sample:
    # Without the ramp, a run would include mapping the file.
    options = "--ioengine=psync --rw=randread --invalidate=0 --norandommap --ramp_time=300ms"
    return asdict(fio(guest, f"--filename={path} {options} --time_based --runtime={SECONDS}"))


def measure(folder: Path) -> Iterator[Comparison]:
    files = folder / "files"
    files.mkdir()
    for size, _ in FILES.values():
        (files / str(size)).write_bytes(os.urandom(1 << 20) * size)

    share = partial(Share, folder, files, "--cache=never", cpus=[REACTOR_CPU])
    with (
        share("--tag=ours", f"--dax-window={WINDOW_MIB}M", tag="ours") as ours,
        share(tag="theirs", program=VIRTIOFSD) as theirs,
        Guest(folder, [*dax_device(ours), *theirs.device()], program=dax_qemu()) as guest,
    ):
        guest.sh("""
            mkdir /mnt/ours /mnt/theirs
            mount -t virtiofs -o dax=inode ours /mnt/ours; mount -t virtiofs theirs /mnt/theirs
        """)
        for case, (size, target) in FILES.items():
            # With cache=never, the guest drops a file's mappings when it is closed.
            guest.sh(f"sleep 600 </mnt/ours/{size} >/dev/null 2>&1 &")
            loads = {tag: partial(_load, guest, f"/mnt/{tag}/{size}") for tag in ("ours", "theirs")}
            samples = interleave(loads, ROUNDS)
            work = f"psync, read, a file that {case}"
            yield Comparison(
                work, "virtiofs, virtiofsd", target, samples["ours"], samples["theirs"]
            )
