"""Programs that wait for commits in a guest, and a reader beside that guest's own backup."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.compare import Race, Sample, values_of
from bench.disks import on_disks
from bench.places import HOST, OURS, Place, race
from harness.fio import FIO, fio, fio_results

# The guest's own RAM: no storage can beat it.
NO_DISK = "no disk"
SCRATCH = "/dev/shm/${PWD##*/}"
ROUNDS, TURN_SECONDS = 41, 0.2
TRANSACTIONS = 30
POSTGRES = """
export PGHOST=$PWD/postgres PGDATA=$PWD/postgres PGUSER=bench PGDATABASE=postgres
start() { $as_user pg_ctl -sw -t 300 -l $PGDATA/log start; }
stop() { $as_user pg_ctl -sw -t 300 stop; }
"""


@dataclass(frozen=True)
class Committer:
    """One process for all its turns, which is stopped in between, so each is short and warm."""

    work: str
    command: str
    # Ends the process $pid, and prints the time of each of its commits.
    end: str

    def _turn(self, place: Place, seconds: float = TURN_SECONDS) -> Sample:
        times = place.sh(f"""
            read pid <{SCRATCH}.pid; date +%s.%N
            kill -CONT $pid; sleep {seconds}; kill -STOP $pid; date +%s.%N
        """)
        return dict(zip(("from", "to"), map(float, times.split()), strict=True))

    def _begin(self, place: Place) -> Sample:
        place.sh(f"{POSTGRES}{self.command} >/dev/null 2>{SCRATCH}.err & echo $! >{SCRATCH}.pid")
        return self._turn(place, 4)

    def _rates(self, turns: list[Sample], place: Place) -> list[float]:
        commits = list(map(float, place.sh(f"read pid <{SCRATCH}.pid\n{self.end}").split()))
        counts = [sum(turn["from"] < at <= turn["to"] for at in commits) for turn in turns]
        if counts.count(0) > len(turns) / 4:
            raise RuntimeError(f"{self.work}: {counts}\n{place.sh(f'cat {SCRATCH}.err')}")
        # A turn that a checkpoint has taken up still needs a ratio.
        return [max(n, 1) / (t["to"] - t["from"]) for n, t in zip(counts, turns, strict=True)]

    def race(self, places: Mapping[str, Place], peers: list[str]) -> Race:
        race(places, self._begin, 1)
        turns = race(places, self._turn, ROUNDS)
        rates = {name: places[name].run(partial(self._rates, turns[name])) for name in places}
        return Race(self.work, rates, {OURS: 1.25, NO_DISK: None}, peers)


SQLITE = Committer(
    "SQLite, commits a second",
    """sqlite3 sqlite 'pragma journal_mode=wal; create table t(at, data)' >/dev/null
    yes "insert into t values(unixepoch('subsec'), randomblob(100));" 2>/dev/null |
        sqlite3 -bail -cmd 'pragma synchronous=full' sqlite""",
    "kill -KILL $pid; sqlite3 -cmd '.timeout 9000' sqlite 'select at from t'",
)
PGBENCH = Committer(
    "pgbench, transactions a second",
    f"pgbench -n -M prepared -c 2 -T 3600 --log --log-prefix={SCRATCH}",
    f"""kill -ALRM $pid; kill -CONT $pid
    while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.1; done
    printf '%s.%06d\\n' $(cut -d' ' -f5,6 {SCRATCH}.$pid)""",
)


def _postmark(place: Place) -> Sample:
    """In a synchronous directory, as a mail spool is. Otherwise it times only the page cache."""
    output = place.sh(f"""
        mkdir postmark; chattr +S postmark; cd postmark; date +%s.%N
        printf 'set number 50\\nset transactions {TRANSACTIONS}\\nrun\\nquit\\n' | postmark
        echo; date +%s.%N; cd ..; rmdir postmark
    """)
    if "Error" in output or "seconds total" not in output:
        raise RuntimeError(output)
    words = output.split()
    return {"rate": TRANSACTIONS / (float(words[-1]) - float(words[0]))}


def _make_database(host: Place) -> None:
    """Outside the guest, where it takes seconds and not minutes."""
    host.sh(f"""{POSTGRES}
        mkdir postgres; [ -z "$as_user" ] || chown 65534 postgres
        $as_user initdb --no-sync --no-locale --auth=trust -U bench -c listen_addresses= \\
            -c unix_socket_directories=. -c shared_buffers=32MB -c jit=off -c autovacuum=off \\
            -c timezone=GMT -c log_timezone=GMT -c checkpoint_timeout=1h
        start; pgbench -iq -s 2; stop; tar -cf database.tar postgres; rm -r postgres
    """)


def _prepare(place: Place) -> None:
    place.sh('tar -xf $programs/database.tar; [ -z "$as_user" ] || chown -R 65534 postgres')
    place.sh(f"{POSTGRES}start")


def _make_table(place: Place) -> None:
    fio(place, "--filename=table --size=64m --rw=write --bs=1m --direct=1 --end_fsync=1")


def _ionice(place: Place) -> Sample:
    common = "--filename=table --direct=1 --rw=randread --time_based --runtime=1 --invalidate=0"
    backup = "--name=backup --new_group --prioclass=3 --bs=1m --ioengine=libaio --iodepth=32"
    reader, bulk = fio_results(place.sh(f"{FIO} {common} --name=reader {backup}"))
    return {"p99": reader.p99_us, "bulk": bulk.iops}


def measure(folder: Path) -> Iterator[Race]:
    with on_disks(folder, False, _make_database, stays_mounted=True) as all_places:
        places = {name: place for name, place in all_places.items() if not place.has_poll_queue}
        peers = sorted(places.keys() - {OURS, HOST})
        in_ram = Place(places[OURS].shell, "/dev/shm/ram", places[OURS].programs)
        in_ram.shell.sh(f"mkdir {in_ram.directory}")
        for place in (*places.values(), in_ram):
            place.run(_prepare)
        for committer in (SQLITE, PGBENCH):
            yield committer.race(places | {NO_DISK: in_ram}, peers)
        rates = values_of(race(places, _postmark, 9, warm_up=True), "rate")
        yield Race("PostMark, transactions a second", rates, {OURS: 1.25}, peers)

        for place in places.values():
            place.run(_make_table)
        samples = race(places, _ionice, 9)
        title = "A reader's p99 beside `ionice -c3`, µs"
        yield Race(title, values_of(samples, "p99"), {OURS: 10}, peers, lower_wins=True)
        yield Race("That backup, MiB/s", values_of(samples, "bulk"), {OURS: None}, peers)
