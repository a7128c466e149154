"""A guest and the host change the same files in turn, with no pause for a cache to expire."""

import contextlib
import fcntl
import os
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.guest import FILE_SYSTEM_KERNELS, KERNEL, Guest
from harness.process import Process, run, wait_until
from harness.share import VIRTIOFSD, GuestPython, Share, Toolbox, tools_share

# Each tag's file system type, and its server's flags.
MOUNTS = {
    "stock": ("virtiofs", []),
    "pvfs": ("pvfs", []),
    "always": ("pvfs", ["--cache=always"]),
    "writeback": ("pvfs", ["--writeback"]),
    "peer": ("pvfs", ["--sandbox=none"]),
    "slow": ("pvfs", ["--thread-pool-size=0"]),
    "frozen": ("pvfs", []),
}
DRIVERS = ["stock", "pvfs"]
LOCKING = [*DRIVERS, "always", "writeback"]


def case(tag, *others):
    marks = {"pvfs": pytest.mark.file_system, "virtiofs": ()}
    return pytest.param(tag, *others, marks=marks[MOUNTS[tag][0]])


def on_shares(tags):
    return pytest.mark.parametrize("tag", [case(tag) for tag in tags])


@dataclass
class Scene:
    folder: Path
    guest: Guest
    tools: Toolbox
    python: GuestPython
    shares: dict[str, Share]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    with contextlib.ExitStack() as stack:
        shares = [stack.enter_context(tools_share(folder))]
        for tag, (_, flags) in MOUNTS.items():
            (folder / tag).mkdir()
            if tag == "frozen":
                run("mke2fs", "-q", "-t", "ext4", folder / "image", "8M")
                run("mount", "-o", "loop", folder / "image", folder / tag)
                stack.callback(run, "umount", folder / tag)
            program = {"program": VIRTIOFSD} if tag == "peer" else {}
            shares += [stack.enter_context(Share(folder, folder / tag, *flags, tag=tag, **program))]
        devices = [word for share in shares for word in share.device()]
        guest = stack.enter_context(Guest(folder / "guest", devices + GuestPython.device(folder)))
        for tag, (kind, _) in MOUNTS.items():
            if kind == "virtiofs" or KERNEL in FILE_SYSTEM_KERNELS:
                guest.sh(f"mkdir /mnt/{tag}; mount -t {kind} {tag} /mnt/{tag}")
        tools = Toolbox(guest)
        python = stack.enter_context(contextlib.closing(GuestPython(folder, tools)))
        python.run("import fcntl, mmap, os, sqlite3")
        yield Scene(folder, guest, tools, python, dict(zip(MOUNTS, shares[1:], strict=True)))
        assert guest.kernel_trouble() == []


@pytest.fixture
def python(scene, tag, host):
    """In the guest, in the same directory as `host`."""
    scene.python.run(f"os.chdir('/mnt/{tag}/{host.name}')")
    return scene.python


@pytest.fixture
def host(scene, tag, request):
    directory = scene.folder / tag / request.node.name
    directory.mkdir()
    return directory


def write_long_ago(path, data):
    """The server lets no guest cache attributes that are only a moment old."""
    path.write_bytes(data)
    os.utime(path, (10**9, 10**9))


@on_shares(LOCKING)
@pytest.mark.parametrize("journal", ["delete", "persist"])
def test_sqlite_loses_no_commit(python, host, journal):
    with contextlib.closing(sqlite3.connect(host / "db", isolation_level=None)) as db:
        settings = f"pragma journal_mode={journal}; pragma synchronous=off"
        db.executescript(f"{settings}; create table t(who, filler)")
        time.sleep(0.05)
        python.run(
            f"db = sqlite3.connect('db', isolation_level=None); db.executescript({settings!r})"
        )
        for turn in range(12):
            assert python.value("db.execute('select count(*) from t').fetchall()") == [(3 * turn,)]
            db.execute("insert into t values ('host', randomblob(700))")
            python.run("db.execute(\"insert into t values ('guest', randomblob(700))\")")
            db.execute("insert into t values ('host', 0)")
        python.run("db.close()")
    checks = ("pragma integrity_check", "select who, count(*) from t group by who")
    assert run("sqlite3", host / "db", *checks).split() == ["ok", "guest|12", "host|24"]


@on_shares(DRIVERS)
def test_sqlite_counts_right_while_both_sides_write_at_once(python, host, scale):
    """Here a commit of the host's can fall into the same tick of its clock as the guest's."""
    count, increment, last = scale(15, 500), "update t set n = n + 1 returning n", [(0,)]
    with contextlib.closing(sqlite3.connect(host / "db", timeout=60, isolation_level=None)) as db:
        db.executescript("pragma synchronous=off; create table t(n); insert into t values (0)")
        python.run("db = sqlite3.connect('db', timeout=60, isolation_level=None)")
        python.run("db.execute('pragma synchronous=off')")
        with ThreadPoolExecutor() as pool:
            script = f"for _ in range({count}): db.execute({increment!r}).fetchall()"
            guest = pool.submit(python.run, script)
            while not guest.done():
                # At most once for each of the guest's commits, since SQLite lets a writer starve.
                if db.execute("select n from t").fetchall() != last:
                    last, count = db.execute(increment).fetchall(), count + 1
                time.sleep(0.001)
            guest.result()
    assert run("sqlite3", host / "db", "select n from t") == f"{count}\n"


@on_shares(LOCKING)
@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_shows_a_write_that_left_size_and_mtime_alone(python, host, lock):
    write_long_ago(host / "count", b"0")
    python.run(f"""
        fd = os.open('count', os.O_RDWR)
        def read_under_lock():
            fcntl.{lock}(fd, fcntl.LOCK_SH)
            found = os.pread(fd, 9, 0), os.fstat(fd).st_mtime_ns
            fcntl.{lock}(fd, fcntl.LOCK_UN)
            return found
    """)
    for count in (b"1", b"2", b"3"):
        with (host / "count").open("r+") as file:
            getattr(fcntl, lock)(file, fcntl.LOCK_EX)
            write_long_ago(host / "count", count)
        assert python.value("read_under_lock()") == (count, 10**18)


@on_shares(["pvfs", "writeback"])
def test_a_lock_covers_mappings_and_other_files(python, host):
    for name in ("mapped", "other", "gone"):
        write_long_ago(host / name, b"old")
    python.run("""
        fd, other = os.open('mapped', os.O_RDWR), os.open('other', os.O_RDONLY)
        mapping = mmap.mmap(fd, 0)
        fcntl.lockf(fd, fcntl.LOCK_EX); mapping[0:1] = b'g'; fcntl.lockf(fd, fcntl.LOCK_UN)
        os.read(other, 9), os.stat('gone'), mapping[:]
    """)
    with (host / "mapped").open("r+b") as file:
        assert file.read(1) == b"g"
        file.write(b"h")
    (host / "other").write_bytes(b"longer")
    (host / "gone").unlink()
    python.run("fcntl.lockf(fd, fcntl.LOCK_SH)")
    found = python.value("mapping[:], os.pread(other, 9, 0), os.path.exists('gone')")
    assert found == (b"ghd", b"longer", False)

    python.run("fcntl.lockf(fd, fcntl.LOCK_UN)")
    (host / "mapped").write_bytes(b"grown")
    python.run("""
        import ctypes
        fcntl.lockf(fd, fcntl.LOCK_EX)
        ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + 4, ord('!'), 1)
        fcntl.lockf(fd, fcntl.LOCK_UN)
    """)
    assert (host / "mapped").read_bytes() == b"grow!"


@on_shares(LOCKING)
def test_two_locked_records_of_one_page_are_both_kept(python, host):
    write_long_ago(host / "records", b"..")
    python.run("fd = os.open('records', os.O_RDWR); fcntl.lockf(fd, fcntl.LOCK_EX, 1, 0)")
    python.run("os.pwrite(fd, b'g', 0)")
    with (host / "records").open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 1, 1)
        os.pwrite(file.fileno(), b"h", 1)
    python.run("os.close(fd)")
    assert (host / "records").read_bytes() == b"gh"


@on_shares([*DRIVERS, "writeback", "peer"])
def test_an_open_finds_the_files_present_size(python, host):
    for text in (b"x" * 30, b"short", b"y" * 9000, b"z" * 4096, b"z" * 5000, b"", b"again"):
        write_long_ago(host / "file", text)
        assert python.value("open('file', 'rb').read()") == text


READS = {
    "read": "os.pread(fd, 99999, 0)",
    "sendfile": "os.pread(copy, os.sendfile(copy, fd, 0, 99999), 0)",
}


@on_shares(["pvfs", "always", "writeback", "peer"])
@pytest.mark.parametrize("way", READS)
def test_an_open_file_that_the_host_resizes_gets_no_zeros_and_is_not_cut(python, host, way):
    for number, (old, new) in enumerate(((30, 5), (20000, 4096), (20000, 0), (5, 30))):
        write_long_ago(host / str(number), b"o" * old)
        python.run(f"fd, copy = os.open('{number}', os.O_RDONLY), os.memfd_create('copy')")
        write_long_ago(host / str(number), b"n" * new)
        assert python.value(READS[way]) == b"n" * new


@on_shares(["pvfs"])
def test_a_mapping_has_no_page_past_the_hosts_end(python, host):
    write_long_ago(host / "file", b"o" * 8192)
    python.run("fd = os.open('file', os.O_RDONLY); mapping = mmap.mmap(fd, 0, prot=mmap.PROT_READ)")
    os.truncate(host / "file", 10)
    # Where a program would get SIGBUS, a system call gets EFAULT.
    with pytest.raises(OSError, match="Bad address"):
        python.run("os.write(os.memfd_create('copy'), memoryview(mapping)[4096:])")


@on_shares([*DRIVERS, "always"])
def test_appends_of_both_sides_read_back_in_order(python, host):
    write_long_ago(host / "log", b"start ")
    python.run("fd = os.open('log', os.O_RDWR | os.O_APPEND); os.pread(fd, 99, 0)")
    with (host / "log").open("ab") as log:
        log.write(b"host ")
    python.run("os.write(fd, b'guest')")
    assert python.value("os.pread(fd, 99, 0)") == b"start host guest"


def replace_directory(file):
    file.parent.rename(file.parent.with_name("aside"))
    file.parent.mkdir()
    file.touch()


CHANGES = {
    "deleted": lambda file: file.unlink(),
    "replaced": lambda file: (file.with_name("new").touch(), file.with_name("new").rename(file)),
    "rotated": lambda file: file.rename(file.with_name("old")),
    "directory": replace_directory,
}


@pytest.mark.parametrize(
    ("tag", "change"),
    [case(tag, change) for tag in [*DRIVERS, "always"] for change in CHANGES]
    + [case("peer", "deleted")],
)
@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_write_reaches_the_file_that_has_the_name_now(python, host, change, mode):
    (host / "dir").mkdir()
    write_long_ago(host / "dir/file", b"old")
    python.run("open('dir/file').read()")
    CHANGES[change](host / "dir/file")
    python.run(f"with open('dir/file', '{mode}') as file: file.write('guest')")
    assert (host / "dir/file").read_text() == "guest"


@on_shares([*DRIVERS, "always"])
def test_truncate_spares_a_file_that_the_host_has_set_aside(python, host):
    write_long_ago(host / "log", b"kept")
    python.run("os.stat('log')")
    (host / "log").rename(host / "log.1")
    (host / "log").write_text("new")
    python.run("os.truncate('log', 1)")
    assert [(host / name).read_text() for name in ("log", "log.1")] == ["n", "kept"]


@on_shares(DRIVERS)
def test_a_new_file_goes_into_the_directory_that_has_the_name_now(python, host):
    (host / "dir").mkdir()
    python.run("os.stat('dir')")
    replace_directory(host / "dir/file")
    python.run("open('dir/new', 'w').close()")
    assert (host / "dir/new").exists()


@on_shares(DRIVERS)
def test_what_the_host_has_moved_stays_usable_without_its_path(python, host):
    (host / "dir").mkdir()
    (host / "dir/file").write_text("old")
    python.run("os.chdir('dir'); fd = os.open('file', os.O_RDONLY)")
    (host / "dir/file").rename(host / "dir/moved")
    (host / "dir").rename(host / "aside")
    python.run("""
        for path in ('new', 'moved', f'/proc/self/fd/{fd}'):
            with open(path, 'a') as file: file.write('+')
        os.mkdir('made')
    """)
    assert sorted(path.name for path in (host / "aside").iterdir()) == ["made", "moved", "new"]
    assert (host / "aside/moved").read_text() == "old++"


@on_shares(DRIVERS)
def test_opens_succeed_while_the_host_keeps_replacing_the_file(scene, python, host):
    (host / "file").write_text("x")
    script = "while :; do printf x >new; mv new file; printf x >>file; done"
    with Process(["sh", "-c", f"cd '{host}'; {script}"], scene.folder / "replacing.log"):
        found = python.value("{open('file').read() for _ in range(60)}")
    assert found <= {"x", "xx"}


@on_shares(["pvfs"])
def test_reads_get_no_zeros_while_the_host_keeps_resizing_the_file(python, host):
    (host / "file").write_text("x" * 9000)
    python.run("""
        import threading
        fd, seen = os.open('file', os.O_RDONLY), set()
        def read():
            for _ in range(100):
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
                seen.update(os.pread(fd, 9000, 0))
        other = threading.Thread(target=read)
    """)
    with ThreadPoolExecutor() as pool, (host / "file").open("r+b", buffering=0) as file:
        guest, sizes = (
            pool.submit(python.run, "other.start(); read(); other.join()"),
            random.Random(1),
        )
        while not guest.done():
            size = sizes.choice([5, 30, 4096, 9000])
            os.pwrite(file.fileno(), b"x" * size, 0)
            file.truncate(size)
            time.sleep(0.001)
        guest.result()
    assert python.value("bytes(seen)") == b"x"


def test_a_cycle_of_flock_waits_under_the_stock_driver_ends(scene):
    found = scene.tools.sh(
        """
        cd stock
        both() { exec 4>$1 5>$2; flock 4; : >has-$1; until [ -e has-$2 ]; do sleep 0.1; done
            flock 5 2>&1 && echo locked; }
        both a b & both b a & wait
        """,
        60,
    )
    assert [("deadlock" in line.lower()) for line in found.splitlines()] == [True, False]


@pytest.mark.file_system
def test_slow_files_on_every_thread_do_not_end_a_pvfs_mount(scene):
    """An open waits while the host has a lease on the file."""
    scene.guest.sh("mount -o remount,timeout=1 /mnt/slow")
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with (scene.folder / "slow/file").open("w") as file:
        print("waited", file=file, flush=True)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        scene.guest.sh("(cat /mnt/slow/file >/run/part 2>&1 || :; mv /run/part /run/read) &")
        wait_until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the open")
        scene.guest.sh("sleep 5.5")
    signal.signal(signal.SIGIO, before)
    assert scene.guest.sh("until [ -e /run/read ]; do sleep 0.1; done; cat /run/read") == "waited"


@on_shares(["frozen"])
def test_a_new_mapping_does_not_undo_an_asynchronous_write(scene, python, host):
    """A frozen file system holds up the write, but not a read of its page."""
    (host / "file").write_bytes(b"o" * 4096)
    python.run("""
        import ctypes, struct
        call, context = ctypes.CDLL(None).syscall, ctypes.c_ulong()
        IO_SETUP, IO_GETEVENTS, IO_SUBMIT, PWRITE = 206, 208, 209, 1
        fd, data = os.open('file', os.O_RDWR | os.O_DIRECT), ctypes.create_string_buffer(b'a' * 512)
        # A file's first write is never asynchronous.
        os.pwrite(fd, b'o' * 512, 0)
        request = ctypes.create_string_buffer(
            struct.pack('<16xHxxIQQq16x', PWRITE, fd, ctypes.addressof(data), 512, 0))
        assert call(IO_SETUP, 1, ctypes.byref(context)) == 0
    """)
    with ThreadPoolExecutor() as pool:
        run("fsfreeze", "--freeze", scene.folder / "frozen")
        try:
            python.run(
                "assert call(IO_SUBMIT, context, 1, ctypes.byref(ctypes.pointer(request))) == 1"
            )
            mapper = pool.submit(python.run, "mapping = mmap.mmap(fd, 4096); mapping[4095:] = b'm'")
            time.sleep(0.5)
        finally:
            run("fsfreeze", "--unfreeze", scene.folder / "frozen")
        mapper.result()
    python.run("""
        assert call(IO_GETEVENTS, context, 1, 1, ctypes.create_string_buffer(32), None) == 1
        mapping.flush()
    """)
    assert (host / "file").read_bytes() == b"a" * 512 + b"o" * 3583 + b"m"


@on_shares(["pvfs"])
def test_a_guests_own_appends_leave_its_pages_cached(scene, python, host):
    write_long_ago(host / "log", bytes(8 << 20))
    python.run("fd = os.open('log', os.O_RDWR | os.O_APPEND)")
    _, before = scene.shares["pvfs"].counts()
    python.run(
        "for _ in range(40): os.write(fd, b'x'); [os.pread(fd, 1, n << 20) for n in range(8)]"
    )
    python.run("os.close(fd)")
    # A write and a look at the size each time, and the reads once a second at most.
    assert scene.shares["pvfs"].counts()[1] - before < 40 * 8
