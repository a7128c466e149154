"""Shares on tmpfs, beside virtiofsd: from a native polling client, and from a stock guest."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench.compare import Comparison, Figure, Sample, interleave, median
from harness.fio import fio
from harness.guest import Guest, initramfs_with
from harness.inner import LOADER
from harness.process import BUILD, CLIENT_CPUS, REACTOR_CPU, pinned, run
from harness.share import VIRTIOFSD, Share

FILE_MIB = 128
# Each workload is held against the better of these.
PEERS = {"virtiofsd": "--thread-pool-size=0", "virtiofsd-pool": "--thread-pool-size=16"}
SERVERS = {"pvfs": "--idle-sleep=10ms"} | PEERS
FIO_JOBS = {
    "psync, 4 KiB reads": "--rw=randread",
    "psync, 4 KiB writes": "--rw=randwrite",
    "libaio, depth 16, 4 KiB reads": "--rw=randread --ioengine=libaio --iodepth=16",
    "libaio, depth 16, 4 KiB writes": "--rw=randwrite --ioengine=libaio --iodepth=16",
    "psync, 1 MiB reads": "--rw=read --bs=1M",
    "psync, 1 MiB writes": "--rw=write --bs=1M",
}


@contextlib.contextmanager
def servers(folder: Path, cache: str, tags: Mapping[str, str]) -> Iterator[dict[str, Share]]:
    """Each has a directory of its own, with one file. Those named virtiofsd... are that."""
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        shares = {}
        for tag, flag in tags.items():
            (top / tag).mkdir()
            (top / tag / "file").write_bytes(os.urandom(1 << 20) * FILE_MIB)
            program = VIRTIOFSD if tag.startswith("virtiofsd") else BUILD / "bin/pvfs-share"
            flags = (f"--cache={cache}", flag)
            shares[tag] = stack.enter_context(
                Share(folder, top / tag, *flags, tag=tag, program=program, cpus=[REACTOR_CPU])
            )
        yield shares


def against_best(work: str, target: float, samples: Mapping[str, list[Sample]]) -> Comparison:
    peer = max(samples.keys() & PEERS, key=lambda name: median(samples[name], "iops"))
    return Comparison(work, peer, target, samples["pvfs"], samples[peer])


def _client(stack: contextlib.ExitStack, share: Share) -> Callable[[str], Sample]:
    command = pinned(CLIENT_CPUS[-1:], [BUILD / "tests/fuseload", share.socket])
    pipe = subprocess.PIPE
    child = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def load(line: str) -> Sample:
        print(line, file=child.stdin, flush=True)
        return dict(json.loads(child.stdout.readline() if child.stdout else ""))

    return load


def _on_the_host(file: Path, op: str) -> float:
    job = f"--name=job --rw=rand{op} --norandommap --gtod_reduce=1 --time_based --runtime=500ms"
    command = ["fio", f"--filename={file}", "--output-format=json", *job.split()]
    return float(json.loads(run(*pinned([REACTOR_CPU], command)))["jobs"][0][op]["iops"])


def measure_native(folder: Path) -> Iterator[Comparison | Figure]:
    with servers(folder, "never", SERVERS) as shares, contextlib.ExitStack() as stack:
        clients = {tag: _client(stack, share) for tag, share in shares.items()}
        for op in ("read", "write", "lookup", "getattr"):
            for depth in (1, 16):
                loads = {tag: partial(load, f"{op} {depth} 0.2") for tag, load in clients.items()}
                yield against_best(f"{op}, depth {depth}", 2, interleave(loads, 7))

        for op in ("read", "write"):
            rates = [_on_the_host(shares["pvfs"].directory / "file", op) for _ in range(3)]
            yield Figure(f"The host itself: fio's {op}s a second, on that file", rates, ",.0f")

        before = shares["pvfs"].cpu_seconds()
        time.sleep(3)
        idle = (shares["pvfs"].cpu_seconds() - before) / 3
        yield Figure("Of a core, in the 3 s after a load", [idle], ".2%", at_most=0.01)


def fio_on(guest: Guest, tag: str, job: str) -> Sample:
    options = f"--filename=/mnt/{tag}/file --size={FILE_MIB}M --direct=1 --time_based --runtime=1"
    return asdict(fio(guest, f"{options} {job}"))


def small_files(guest: Guest, tag: str, count: int) -> Sample:
    """Each file is made and written, then found and stated, and then removed."""
    return {"iops": count / float(guest.sh(f"{LOADER} /smallfiles /mnt/{tag} {count}"))}


def measure_stock_guest(folder: Path) -> Iterator[Comparison | Figure]:
    with servers(folder, "auto", SERVERS) as shares:
        devices = [word for share in shares.values() for word in share.device()]
        image = initramfs_with(folder, BUILD / "tests/smallfiles")
        with Guest(folder, devices, initramfs=image) as guest:
            for tag in shares:
                guest.sh(f"mkdir /mnt/{tag}; mount -t virtiofs {tag} /mnt/{tag}")
            for work, job in FIO_JOBS.items():
                loads = {tag: partial(fio_on, guest, tag, job) for tag in shares}
                yield against_best(work, 1, interleave(loads, 3))
            loads = {tag: partial(small_files, guest, tag, 1000) for tag in shares}
            yield against_best("create, stat and delete", 1, interleave(loads, 3))

            guest.sh("fio --name=a --filename=/mnt/pvfs/file --direct=1 --time_based --runtime=9 &")
            time.sleep(3)
            before = shares["pvfs"].counts()
            time.sleep(3)
            kicks, requests = (b - a for a, b in zip(before, shares["pvfs"].counts(), strict=True))
            yield Figure(
                f"Kicks in 3 s of load, for {requests:,} requests", [kicks], "d", at_most=0
            )
