"""Programs that users run, on each contestant's disk."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.compare import Race, Sample, values_of
from bench.disks import QEMU, on_disks
from bench.places import HOST, OURS, ROUNDS, Place, race

# The count of files takes a seeded random walk, and with some starts runs out.
SMALL = ["size 500 10000", "number 500", "transactions 5000"]
LARGE = ["size 1000000 20000000", "number 30", "transactions 500"]
LARGE += ["buffering false", "read 1048576", "write 1048576"]
DD_MIB = 64
DD = {
    "direct writes": "if=/dev/zero of=direct oflag=direct conv=notrunc",
    "direct reads": "if=direct of=/dev/null iflag=direct",
    "buffered reads": "if=direct of=/dev/null",
    "buffered writes and an fsync": "if=/dev/zero of=buffered conv=fsync",
}
SYSBENCH = "sysbench fileio --file-num=4 --file-total-size=64M --file-extra-flags=direct"
THREADS = (1, 10, 100)
COMMITS = 200
POSTGRES = """
export PGHOST=$PWD/postgres PGDATA=$PWD/postgres PGUSER=bench PGDATABASE=postgres
start() { $as_user pg_ctl -sw -t 300 -l $PGDATA/log start; }
stop() { $as_user pg_ctl -sw -t 300 stop; }
"""


def _postmark(settings: list[str], place: Place) -> Sample:
    """With the defaults of ext4, and until all is on the disk."""
    lines = "\n".join(f"set {setting}" for setting in settings)
    output = place.sh(f"""
        mkdir postmark; cd postmark; date +%s.%N
        printf '{lines}\\nrun\\nquit\\n' | postmark; sync -f .
        echo; date +%s.%N; cd ..; rmdir postmark
    """)
    if "Error" in output or "seconds total" not in output:
        raise RuntimeError(output)
    words = output.split()
    return {"seconds": float(words[-1]) - float(words[0])}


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


def _sqlite(place: Place) -> Sample:
    now = "select unixepoch('subsec');"
    output = place.sh(f"""
        rm -f sqlite*
        (echo "pragma journal_mode=wal; pragma synchronous=full; create table t(a); {now}"
         yes 'insert into t values(randomblob(100));' | head -n {COMMITS}
         echo "{now}") | sqlite3 -bail sqlite
    """)
    start, end = map(float, output.split()[1:])
    return {"SQLite, commits a second": COMMITS / (end - start)}


def _pgbench(place: Place) -> Sample:
    output = place.sh(f"{POSTGRES}start; pgbench -n -M prepared -c 2 -T 2; stop")
    return {"pgbench, transactions a second": float(re.findall(r"tps = (\S+)", output)[0])}


def _make_database(host: Place) -> None:
    """Outside the guest, where it takes seconds and not minutes."""
    host.sh(f"""{POSTGRES}
        mkdir postgres; [ -z "$as_user" ] || chown 65534 postgres
        $as_user initdb --no-sync --no-locale --auth=trust -U bench -c listen_addresses= \\
            -c unix_socket_directories=. -c shared_buffers=32MB -c jit=off -c autovacuum=off \\
            -c timezone=GMT -c log_timezone=GMT
        start; pgbench -iq -s 2; stop; tar -cf database.tar postgres; rm -r postgres
    """)


def _prepare(place: Place) -> None:
    place.sh(f"""
        {SYSBENCH} --file-block-size=1M prepare; dd bs=1M count={DD_MIB} {DD["direct writes"]}
        tar -xf $programs/database.tar; [ -z "$as_user" ] || chown -R 65534 postgres
    """)


def _postmarks(places: Mapping[str, Place], rounds: int, has_targets: bool) -> Iterator[Race]:
    # With large files a turn is long, so only the peer that the target names takes part.
    few = {name: places[name] for name in (OURS, QEMU, HOST) if name in places}
    for title, settings, among, turns, share_of_time in (
        ("0.5 to 10 KB, 5,000 transactions", SMALL, places, rounds, 0.75),
        ("1 to 20 MB, 500 transactions", LARGE, few, (rounds + 1) // 2, 0.67),
    ):
        seconds = values_of(race(among, partial(_postmark, settings), turns), "seconds")
        targets = {OURS: 1 / share_of_time if has_targets else None}
        yield Race(f"PostMark, {title}, s", seconds, targets, [QEMU], lower_wins=True)


def _never_slower(places: Mapping[str, Place], rounds: int, has_targets: bool) -> Iterator[Race]:
    peers = sorted(places.keys() - {OURS, HOST})
    for work in (_dd, _sysbench, _sqlite, _pgbench):
        samples = race(places, work, ROUNDS if work is _sysbench else rounds, warm_up=True)
        for name in samples[OURS][0]:
            yield Race(name, values_of(samples, name), {OURS: 1 if has_targets else None}, peers)


def measure(in_memory: bool, folder: Path) -> Iterator[Race]:
    # Where the vCPU is the limit, ratios are near 1, and a verdict needs more rounds.
    rounds = 5 if in_memory else ROUNDS
    with on_disks(folder, in_memory, _make_database) as all_places:
        places = {name: place for name, place in all_places.items() if not place.has_poll_queue}
        yield from _postmarks(places, rounds, in_memory)
        for place in places.values():
            place.run(_prepare)
        yield from _never_slower(places, rounds, in_memory)
