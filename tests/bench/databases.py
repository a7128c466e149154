"""Programs that wait for commits in a guest, and a reader beside that guest's own backup."""

import re
from collections.abc import Iterator
from pathlib import Path

from bench.compare import Race, Sample, values_of
from bench.disks import on_disks
from bench.places import HOST, OURS, Place, race
from harness.fio import FIO, fio, fio_results

COMMITS = 200
TRANSACTIONS = 50
POSTGRES = """
export PGHOST=$PWD/postgres PGDATA=$PWD/postgres PGUSER=bench PGDATABASE=postgres
start() { $as_user pg_ctl -sw -t 300 -l $PGDATA/log start; }
stop() { $as_user pg_ctl -sw -t 300 stop; }
"""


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
    output = place.sh(f"{POSTGRES}pgbench -n -M prepared -c 2 -t {COMMITS // 2}")
    return {"pgbench, transactions a second": float(re.findall(r"tps = (\S+)", output)[0])}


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
    return {"PostMark, transactions a second": TRANSACTIONS / (float(words[-1]) - float(words[0]))}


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
    place.sh(f"{POSTGRES}start; pgbench -n -M prepared -t 200; psql -qc checkpoint")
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
        for place in places.values():
            place.run(_prepare)
        for work, rounds in ((_sqlite, 21), (_postmark, 11), (_pgbench, 21)):
            samples = race(places, work, rounds, warm_up=True)
            for name in samples[OURS][0]:
                yield Race(name, values_of(samples, name), {OURS: 1.25}, peers)
        samples = race(places, _ionice, 9)
        title = "A reader's p99 beside `ionice -c3`, µs"
        yield Race(title, values_of(samples, "p99"), {OURS: 10}, peers, lower_wins=True)
        yield Race("That backup, MiB/s", values_of(samples, "bulk"), {OURS: None}, peers)
