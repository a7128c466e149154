"""PostgreSQL runs through backups, a move and a restart, and recovers from each backup."""

import json
import signal

import pytest

from bench.places import HostShell, Place, copy_programs, equipped_guest
from harness.process import BUILD, run, wait_until
from harness.qemu import vhost_disk
from harness.targets import make_file

RELEASE = BUILD / "bin/pvfsd"
FLAGS = ["--idle-sleep", "1ms"]
POSTGRES = """
export PGUSER=bench PGDATABASE=postgres PGHOST=/dev/shm PGDATA=$PWD/data/postgres
start() { $as_user pg_ctl -s -w -t 300 -l $PGDATA/log start || { cat $PGDATA/log; false; }; }
stop() { $as_user pg_ctl -s -w -t 300 stop; }
"""
SUMS = """psql -AtF ' ' -c "select count(*), sum(delta),
    (select sum(abalance) from pgbench_accounts),
    (select sum(tbalance) from pgbench_tellers), (select sum(bbalance) from pgbench_branches)
    from pgbench_history"
"""


@pytest.fixture
def folder(public):
    """PostgreSQL refuses to run as root."""
    return public


def make_images(programs, folder):
    """Outside the guest, where it takes seconds. The data's link to the log is relative."""
    (folder / "made").mkdir()
    Place(HostShell(), str(folder / "made"), str(programs)).sh(f"""{POSTGRES}
        mkdir data wal; [ -z "$as_user" ] || chown 65534 data wal; PGHOST=$PGDATA
        $as_user initdb --no-sync --no-locale --auth=trust -U bench --wal-segsize=1 \\
            -c listen_addresses= -c unix_socket_directories=. -c shared_buffers=4MB -c jit=off \\
            -c min_wal_size=2MB -c max_wal_size=8MB -c timezone=GMT -c log_timezone=GMT
        start; pgbench -iq; stop
        echo "unix_socket_directories = '/dev/shm'" >>$PGDATA/postgresql.conf
        mv $PGDATA/pg_wal wal; ln -s ../../wal/pg_wal $PGDATA
        for name in data wal; do mke2fs -q -t ext4 -b 4096 -d $name $name.img 128M; done
    """)
    return folder / "made"


def mount(place, guest, daemon, prefix=""):
    for name in ("data", "wal"):
        disk = guest.disks()[daemon.volume(prefix + name)["serial"]]
        place.sh(f"mkdir -p {name}; mount -t ext4 /dev/{disk} {name}")


def transactions(place):
    """Those that have committed, once their balances are seen to add up."""
    count, *sums = place.sh(POSTGRES + SUMS).split()
    assert len(set(sums)) == 1
    return int(count)


def disks_of(daemon):
    volumes = daemon.call("bdev_pvfs_list")
    return [word for each in volumes for word in vhost_disk(each["socket"], each["name"])]


@pytest.mark.slow
def test_years_of_a_database(start_daemon, folder):
    programs, store, committed = copy_programs(folder), folder / "store", []
    images, daemon = make_images(programs, folder), start_daemon(program=RELEASE, flags=FLAGS)
    for pool in ("a", "b"):
        daemon.ctl("pool", "create", pool, make_file(folder / pool, 512))
    for name, pool in (("data", "a"), ("wal", "b")):
        daemon.ctl(
            "volume",
            "import",
            name,
            images / f"{name}.img",
            "--format=raw",
            "--vm=db",
            "--pool",
            pool,
        )

    (folder / "live").mkdir()
    with equipped_guest(folder / "live", programs, disks_of(daemon)) as tools:
        place = Place(tools, "/mnt", "/mnt/programs")
        mount(place, tools.guest, daemon)
        place.sh(f"""{POSTGRES}
            chown -R 65534 data wal; start
            pgbench -n -M prepared -c 2 -T 3000 >/run/pgbench 2>&1 &
        """)

        def back_up():
            enough = max(committed, default=0) + 150
            place.sh(f"""{POSTGRES}
                until [ $(psql -Atc 'select count(*) from pgbench_history') -gt {enough} ]
                do pgrep pgbench; sleep 1; done
            """)
            committed.append(transactions(place))
            daemon.ctl("backup", "create", "db", store)

        back_up()
        back_up()
        daemon.ctl("volume", "move", "data", "b")
        back_up()
        daemon.stop(signal.SIGKILL)
        daemon = start_daemon(program=RELEASE, flags=FLAGS)
        wait_until(lambda: all(v.get("connected") for v in daemon.call("bdev_pvfs_list")), "QEMU")
        back_up()
        assert transactions(place) > committed[-1]
        assert "abort" not in place.sh("pgrep pgbench; cat /run/pgbench")
        assert tools.guest.kernel_trouble() == []
    daemon.stop()
    listed = json.loads(run(BUILD / "bin/pvfsctl", "backup", "list", store, "--json"))
    assert [item["full"] for item in listed] == [True, False, False, False]
    assert all(item["stored_bytes"] < listed[0]["stored_bytes"] / 2 for item in listed[1:])

    other = start_daemon(folder / "other", RELEASE, flags=FLAGS)
    other.ctl("pool", "create", "c", make_file(folder / "c", 1100), "--sparse")
    for number in range(1, 5):
        other.ctl(
            "backup",
            "restore",
            "db",
            store,
            "--backup",
            number,
            *[f"--as=b{number}"] * (number < 4),
        )
    with equipped_guest(folder / "other", programs, disks_of(other)) as tools:
        place = Place(tools, "/mnt", "/mnt/programs")
        for prefix, least in zip(["b1-", "b2-", "b3-", ""], committed, strict=True):
            mount(place, tools.guest, other, prefix)
            # The server that it names is of another boot.
            place.sh(f"{POSTGRES}rm $PGDATA/postmaster.pid; start")
            assert transactions(place) >= least
            assert "redo done" in place.sh(f"{POSTGRES}stop; cat $PGDATA/log; umount data wal")
        assert tools.guest.kernel_trouble() == []
