"""A share on tmpfs, beside virtiofsd's, from a native polling client."""

import contextlib
import json
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.compare import Comparison, Figure, Sample, interleave, median
from bench.medium import filled_file, folder_in_memory
from harness.process import BUILD, CLIENT_CPUS, REACTOR_CPU, pinned, run
from harness.share import VIRTIOFSD, Share

FILE_MIB = 128
# Each workload is held against the better of these.
PEERS = {"virtiofsd": "--thread-pool-size=0", "virtiofsd-pool": "--thread-pool-size=16"}
SERVERS = {"pvfs": "--idle-sleep=auto"} | PEERS


def start_servers(
    stack: contextlib.ExitStack, folder: Path, top: Path, cache: str, tags: Mapping[str, str]
) -> dict[str, Share]:
    """Each serves the directory of its name in `top`."""
    shares = {}
    for tag, flag in tags.items():
        program = VIRTIOFSD if tag in PEERS else BUILD / "bin/pvfs-share"
        flags = (f"--cache={cache}", "--allow-mmap", flag)
        shares[tag] = stack.enter_context(
            Share(folder, top / tag, *flags, tag=tag, program=program, cpus=[REACTOR_CPU])
        )
    return shares


def _against_best(work: str, target: float, samples: Mapping[str, list[Sample]]) -> Comparison:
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


def measure(folder: Path) -> Iterator[Comparison | Figure]:
    with folder_in_memory() as top, contextlib.ExitStack() as stack:
        for tag in SERVERS:
            (top / tag).mkdir()
            filled_file(top / tag / "file", FILE_MIB)
        shares = start_servers(stack, folder, top, "never", SERVERS)
        clients = {tag: _client(stack, share) for tag, share in shares.items()}
        for op in ("read", "write", "lookup", "getattr"):
            for depth in (1, 16):
                loads = {tag: partial(load, f"{op} {depth} 0.2") for tag, load in clients.items()}
                yield _against_best(f"{op}, depth {depth}", 2, interleave(loads, 7))

        for op in ("read", "write"):
            rates = [_on_the_host(shares["pvfs"].directory / "file", op) for _ in range(3)]
            yield Figure(f"The host itself: fio's {op}s a second, on that file", rates, ",.0f")

        before = shares["pvfs"].cpu_seconds()
        time.sleep(3)
        idle = (shares["pvfs"].cpu_seconds() - before) / 3
        yield Figure("Of a core, in the 3 s after a load", [idle], ".2%", at_most=0.01)
