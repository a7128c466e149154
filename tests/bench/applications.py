"""dd and sysbench, on each contestant's disk."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.compare import Race, Sample, values_of
from bench.disks import on_disks
from bench.places import HOST, OURS, ROUNDS, Place, race

DD_MIB = 64
DD = {
    "direct writes": "if=/dev/zero of=direct oflag=direct conv=notrunc",
    "direct reads": "if=direct of=/dev/null iflag=direct",
    "buffered reads": "if=direct of=/dev/null",
    "buffered writes and an fsync": "if=/dev/zero of=buffered conv=fsync",
}
SYSBENCH = "sysbench fileio --file-num=4 --file-total-size=64M --file-extra-flags=direct"
THREADS = (1, 10, 100)


def _dd(place: Place) -> Sample:
    output = place.sh("\n".join(f"dd bs=1M count={DD_MIB} {job}" for job in DD.values()))
    place.sh("rm buffered")
    times = re.findall(r"copied, (\S+) s", output)
    return {f"dd, {job}, MiB/s": DD_MIB / float(t) for job, t in zip(DD, times, strict=True)}


def _sysbench(place: Place) -> Sample:
    sample = {}
    for threads in THREADS:
        output = place.sh(
            f"{SYSBENCH} --file-test-mode=rndrw --file-rw-ratio=1.5 --file-fsync-end=off "
            f"--threads={threads} --time=1 run"
        )
        reads, writes = map(float, re.findall(r"(?:reads|writes)/s: +(\S+)", output))
        sample[f"sysbench fileio, {threads} thread{'s' * (threads > 1)}, IOPS"] = reads + writes
    return sample


def _prepare(place: Place) -> None:
    place.sh(f"""
        {SYSBENCH} --file-block-size=1M prepare; dd bs=1M count={DD_MIB} {DD["direct writes"]}
    """)


def _never_slower(places: Mapping[str, Place], rounds: int, has_targets: bool) -> Iterator[Race]:
    peers = sorted(places.keys() - {OURS, HOST})
    for work in (_dd, _sysbench):
        samples = race(places, work, ROUNDS if work is _sysbench else rounds, warm_up=True)
        for name in samples[OURS][0]:
            yield Race(name, values_of(samples, name), {OURS: 1 if has_targets else None}, peers)


def measure(in_memory: bool, folder: Path) -> Iterator[Race]:
    # Where the vCPU is the limit, ratios are near 1, and a verdict needs more rounds.
    rounds = 5 if in_memory else ROUNDS
    with on_disks(folder, in_memory) as all_places:
        places = {name: place for name, place in all_places.items() if not place.has_poll_queue}
        for place in places.values():
            place.run(_prepare)
        yield from _never_slower(places, rounds, in_memory)
