"""Under `mount -t pvfs`, two guests cache a directory until it changes, and use inotify on it."""

import contextlib
import mmap
import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import tree_actor
from harness.guest import Guest
from harness.process import run, wait_until
from harness.share import GuestPython, Share, Toolbox, answering, tools_share
from harness.tree_actor import HELD, NAMES, Actor

pytestmark = pytest.mark.file_system

FLAGS = {
    "auto": [],
    "writeback": ["--writeback", "--posix-acl"],
    "exhausted": ["--max-watches=3"],
    "deaf": [],  # its watches report nothing
    "never": ["--cache=never"],
    "always": ["--cache=always"],
}
PROMISED_S, TIME_OUT_S = 0.01, 1.05
HELPERS = r"""
import ctypes, fcntl, os, select, struct
libc = ctypes.CDLL(None)

def watch(*paths):
    fd = libc.inotify_init()
    # All events but those of reading.
    assert all(libc.inotify_add_watch(fd, path.encode(), 0xfce) > 0 for path in paths)
    return fd

def events(fd, seconds):
    data, found = os.read(fd, 1 << 20) if select.select([fd], [], [], seconds)[0] else b'', []
    while data:
        *numbers, size = struct.unpack_from('<iIII', data)
        found.append((*numbers, data[16:16 + size].rstrip(b'\0').decode()))
        data = data[16 + size:]
    return found

def look(top):
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
    links = [os.readlink(path) for path in paths if os.path.islink(path)]
    missing = sum(not os.path.exists(path + '.h') for path in paths)
    return sum(os.lstat(path).st_size for path in paths), len(links), missing
"""
MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
CREATE, DELETE, DELETE_SELF, MOVE_SELF, IGNORED, IS_DIR = (
    0x100,
    0x200,
    0x400,
    0x800,
    0x8000,
    1 << 30,
)


@dataclass
class Machine:
    guest: Guest
    python: GuestPython
    shares: dict[str, Share]

    def requests(self, tag):
        line = self.guest.sh(f"grep -m1 '^device {tag} ' /proc/self/mountstats")
        return int(line.partition("requests=")[2].split()[0])


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    for tag in FLAGS:
        (folder / tag).mkdir()
    return folder


@contextlib.contextmanager
def machine(top, name):
    folder = top / name
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        shares = {"usr": stack.enter_context(tools_share(folder))}
        for tag, flags in FLAGS.items():
            wrapper = answering(folder, "fanotify_mark", 0) if tag == "deaf" else []
            shares[tag] = stack.enter_context(
                Share(folder, top / tag, "--idle-sleep=1ms", *flags, tag=tag, wrapper=wrapper)
            )
        devices = [word for share in shares.values() for word in share.device()]
        guest = stack.enter_context(Guest(folder / "guest", devices + GuestPython.device(folder)))
        guest.sh(f"for t in {' '.join(FLAGS)}; do mkdir /mnt/$t; mount -t pvfs $t /mnt/$t; done")
        python = stack.enter_context(contextlib.closing(GuestPython(folder, Toolbox(guest))))
        python.run(HELPERS)
        python.run(Path(tree_actor.__file__).read_text())
        yield Machine(guest, python, shares)
        assert guest.kernel_trouble() == []


@pytest.fixture(scope="module")
def first(top):
    with machine(top, "first") as made:
        yield made


@pytest.fixture(scope="module")
def second(top):
    with machine(top, "second") as made:
        yield made


@pytest.fixture
def tag():
    return "auto"


@pytest.fixture
def host(top, first, tag, request):
    """A new directory, which is also the first guest's working directory."""
    directory = top / tag / request.node.name
    directory.mkdir()
    wait_out(PROMISED_S, tag, first)
    first.python.run(f"os.chdir('/mnt/{tag}/{directory.name}')")
    return directory


def wait_out(bound_s, tag, *machines):
    """Time that a server spends waiting for a CPU of a busy test machine does not count."""
    time.sleep(bound_s)
    for each in machines:
        wait_until(each.shares[tag].is_asleep, "the server")


def test_a_second_look_at_unchanged_files_needs_no_requests(first, host):
    for number in range(1000):
        path = host / f"{number % 40}/{number}"
        path.parent.mkdir(exist_ok=True)
        path.write_text("12") if number % 10 else path.symlink_to("to")
    wait_out(PROMISED_S, "auto", first)
    assert first.python.value("look('.')") == (2000, 100, 1000)
    time.sleep(TIME_OUT_S)
    first.python.run("fd = os.open('1/1', os.O_RDONLY); os.pread(fd, 9, 0)")
    first.python.run("fcntl.flock(os.open('2/2', os.O_RDONLY), fcntl.LOCK_SH)")
    before = first.requests("auto")
    assert first.python.value("look('.'), os.pread(fd, 9, 0)") == ((2000, 100, 1000), b"12")
    assert first.requests("auto") - before <= 10

    (host / "1/1").write_text("123")
    wait_out(PROMISED_S, "auto", first)
    assert first.python.value("look('.'), os.pread(fd, 9, 0)") == ((2001, 100, 1000), b"123")
    assert first.requests("auto") - before <= 20


@pytest.mark.parametrize("tag", ["writeback"])
def test_xattrs_and_acls_are_cached_until_they_change(first, host):
    (host / "file").touch(0o600)
    as_user = "os.seteuid(1001), os.access('file', os.R_OK, effective_ids=True), os.seteuid(0)"
    assert first.python.value(f"os.listxattr('file'), ({as_user})[1]") == ([], False)
    before = first.requests("writeback")
    first.python.run("for _ in range(50): os.listxattr('file')")
    assert first.requests("writeback") - before <= 5
    assert first.python.value("os.setxattr('file', 'user.k', b''), os.listxattr('file')")[1]
    first.python.run("os.removexattr('file', 'user.k'); os.stat('file'); os.listxattr('file')")
    run("setfacl", "-m", "u:1001:r", host / "file")
    wait_out(PROMISED_S, "writeback", first)
    found = first.python.value(f"os.listxattr('file'), ({as_user})[1]")
    assert found == (["system.posix_acl_access"], True)


def test_data_outlasts_a_close(first, host):
    (host / "file").write_bytes(bytes(8 << 20))
    first.python.run("open('file', 'rb').read()")
    before = first.requests("auto")
    assert first.python.value("len(open('file', 'rb').read())") == 8 << 20
    assert first.requests("auto") - before <= 5


@pytest.mark.parametrize("tag", ["exhausted"])
def test_a_link_that_is_not_watched_is_read_each_time(first, host):
    """On sshfs and its like, it keeps its inode number when it is replaced."""
    for number in range(9):
        (host / str(number)).symlink_to("to")
    first.python.run("look('.')")
    wait_out(PROMISED_S, "exhausted", first)
    before = first.requests("exhausted")
    first.python.run("for number in list(range(9)) * 10: os.readlink(str(number))")
    assert first.requests("exhausted") - before >= 60


def test_a_dirty_page_does_not_cost_a_file_its_cache_again_and_again(first, host):
    (host / "file").write_bytes(bytes(8 << 20))
    first.python.run("""
        import mmap, time
        fd = os.open('file', os.O_RDWR); mapping = mmap.mmap(fd, 4096); mapping[0] = 1
    """)
    with (host / "file").open("r+b") as file:
        os.pwrite(file.fileno(), b"h", 1 << 20)
    wait_out(TIME_OUT_S, "auto", first)
    first.python.run("mapping[0] = 2; os.pread(fd, 8 << 20, 0)")
    before = first.requests("auto")
    first.python.run("for n in range(4): time.sleep(0.6); mapping[0] = n; os.pread(fd, 8 << 20, 0)")
    assert first.requests("auto") - before <= 16
    first.python.run("mapping.close(); os.close(fd)")


KINDS = ["overwrite", "extend", "rewrite held", "truncate", "chmod", "symlink", "link", "unlink"]
KINDS += ["rmdir", *["create", "mkdir", "rename"] * 2]


def start_tree(folder):
    (folder / "a").mkdir(parents=True)
    for name in HELD:
        (folder / name).write_text("held")
    return Actor(str(folder))


def first_difference(top, machines, tag, seed, steps, changes_each, bound_s):
    """One party makes changes, and then all look. The model is a tree that nobody shares."""
    chance, name = random.Random(seed), f"{tag}/model-{seed}"

    def change_that_works():
        while True:
            paths = ["/".join(chance.choices(NAMES, k=chance.randint(1, 2))) for _ in range(2)]
            change = chance.choice(KINDS), *paths, chance.randrange(9000)
            if not model.change(*change):
                return change

    with (
        contextlib.closing(start_tree(top / f"model-{tag}-{seed}")) as model,
        contextlib.closing(start_tree(top / name)) as on_host,
    ):
        for each in machines:
            each.python.run(f"actor = Actor('/mnt/{name}'); actor.look()")
        parties = {
            "the host": lambda call: eval(call, {"actor": on_host}),
            "the first guest": machines[0].python.value,
            "the second guest": machines[1].python.value,
        }
        for step in range(steps):
            who = chance.choice(list(parties))
            for change in [change_that_works() for _ in range(changes_each)]:
                if error := parties[who](f"actor.change(*{change})"):
                    return f"step {step}: {who} got {os.strerror(error)} from {change}"
            own = parties[who]("actor.look()") if step % 2 else model.look()
            wait_out(bound_s, tag, *machines)
            for witness, seen in [
                (who, own),
                *((n, p("actor.look()")) for n, p in parties.items()),
            ]:
                if seen != model.look():
                    return (
                        f"step {step}, {change} by {who}: {witness} saw {seen}, not {model.look()}"
                    )
    return None


@pytest.mark.parametrize("tag", ["auto", "writeback"])
def test_nobody_sees_what_is_older_than_10_ms(top, first, second, tag, scale):
    for seed in range(scale(1, 10)):
        assert first_difference(top, [first, second], tag, seed, 80, 1, PROMISED_S) is None


def test_past_the_watch_limit_nobody_sees_what_is_older_than_a_second(top, first, second, scale):
    steps = scale(6, 100)
    assert first_difference(top, [first, second], "exhausted", 0, steps, 8, TIME_OUT_S) is None
    assert first.shares["exhausted"].watches() == 3
    assert "--max-watches is reached" in first.shares["exhausted"].log


def test_the_model_fails_without_invalidation(top, first, second):
    assert " saw " in first_difference(top, [first, second], "deaf", 0, 80, 1, TIME_OUT_S)


def test_a_write_through_a_mapping_shows_as_it_did_with_time_outs(first, host):
    (host / "file").write_text("0")
    os.utime(host / "file", (1, 1))
    first.python.run("fd = os.open('file', os.O_RDONLY); os.pread(fd, 9, 0)")
    with (host / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = b"1"
        wait_out(TIME_OUT_S, "auto", first)
        assert first.python.value("os.pread(fd, 9, 0)") == b"1"
        mapping[:] = b"2"  # the page is dirty already, so the mtime stays
        assert first.python.value("open('file').read()") == "2"
        mapping[:] = b"3"
    wait_out(PROMISED_S, "auto", first)
    assert first.python.value("os.pread(fd, 9, 0)") == b"3"


def test_an_open_finds_a_file_that_was_missing_a_moment_ago(first, host):
    for number in range(20):
        assert not first.python.value(f"os.path.exists('{number}')")
        (host / str(number)).write_text("new")
        assert first.python.value(f"open('{number}').read()") == "new"


@pytest.mark.parametrize("tag", ["writeback"])
def test_a_held_back_write_keeps_the_hosts_change_to_its_page(first, host):
    (host / "file").write_text("....")
    first.python.run("fd = os.open('file', os.O_RDWR); os.pread(fd, 9, 0)")
    (host / "file").write_text("h....h")
    wait_out(PROMISED_S, "writeback", first)
    first.python.run("os.pwrite(fd, b'g', 1); os.close(fd)")
    assert (host / "file").read_text() == "hg...h"


def test_a_cached_listing_can_be_sought_synced_and_emptied(first, host):
    for number in range(600):
        (host / f"{number:040}").touch()
    wait_out(PROMISED_S, "auto", first)
    first.python.run("""
        libc.opendir.restype, libc.readdir.restype = ctypes.c_void_p, ctypes.c_void_p
        libc.telldir.restype = ctypes.c_long
        def rest():
            return [ctypes.string_at(at + 19) for at in iter(lambda: libc.readdir(stream), None)]
        os.listdir()
        stream = ctypes.c_void_p(libc.opendir(b'.'))
        os.fsync(libc.dirfd(stream))
        for _ in range(100): libc.readdir(stream)
        place, after = libc.telldir(stream), rest()
        libc.seekdir(stream, ctypes.c_long(place))
    """)
    assert first.python.value("len(after), rest() == after") == (502, True)
    first.python.run("for entry in os.scandir(): os.unlink(entry.name)")
    assert first.python.value("os.listdir(), libc.closedir(stream)") == ([], 0)
    assert list(host.iterdir()) == []


def test_a_change_during_a_pause_shows_and_caching_resumes(first, host):
    (host / "file").write_text("old")
    first.python.run("fd = os.open('file', os.O_RDONLY); os.pread(fd, 9, 0), os.listdir()")
    first.guest.qmp("stop")
    (host / "file").write_text("new")
    (host / "more").touch()
    first.guest.qmp("cont")
    assert first.python.value("os.pread(fd, 9, 0), len(os.listdir())") == (b"new", 2)

    def is_cached():
        before = first.requests("auto")
        first.python.run("os.listdir(), os.stat('file')")
        return first.requests("auto") == before

    wait_until(is_cached, "the table to be attached again")


def test_a_server_that_has_stopped_running_is_not_believed(first, host):
    (host / "file").write_text("old")
    first.python.run("os.stat('file')")
    server = first.shares["auto"].server_pid
    os.kill(server, signal.SIGSTOP)
    try:
        (host / "file").write_text("longer")
        first.guest.sh(
            f"sleep 1; stat -c %s '/mnt/auto/{host.name}/file' >/run/size 2>&1 & sleep 0.5"
        )
    finally:
        os.kill(server, signal.SIGCONT)
    assert first.guest.sh("until [ -s /run/size ]; do sleep 0.05; done; cat /run/size") == "6"


def expect(machine, *wanted):
    """Each is a watch's number, a mask and a name. Returns the events' cookies."""
    found = []
    while len(found) < len(wanted) and (more := machine.python.value("events(inotify, 20)")):
        found += more
    assert [(watch, mask, name) for watch, mask, _, name in found] == list(wanted)
    return [cookie for _, _, cookie, _ in found]


@pytest.mark.parametrize("tag", ["auto", "exhausted", "never", "always"])
def test_inotify_reports_the_hosts_changes_in_a_directory(first, host):
    first.python.run("inotify = watch('.')")
    (host / "new").write_text("1")
    expect(first, (1, CREATE, "new"), (1, MODIFY, "new"), (1, CLOSE_WRITE, "new"))
    assert first.python.value("open('new').read()") == "1"
    with (host / "new").open("a") as file:
        file.write("2")
    expect(first, (1, MODIFY, "new"), (1, CLOSE_WRITE, "new"))
    assert first.python.value("os.stat('new').st_size, open('new').read()") == (2, "12")
    (host / "new").chmod(0o600)
    expect(first, (1, ATTRIB, "new"))
    (host / "new").rename(host / "moved")
    one, other = expect(first, (1, MOVED_FROM, "new"), (1, MOVED_TO, "moved"))
    assert one == other != 0
    (host / "moved").unlink()
    expect(first, (1, DELETE, "moved"))

    # The guest's own changes are reported once.
    first.python.run("os.mkdir('own')")
    (host / "dir").mkdir()
    expect(first, (1, CREATE | IS_DIR, "own"), (1, CREATE | IS_DIR, "dir"))
    first.python.run("os.close(inotify)")


def test_inotify_follows_a_file_and_a_directory_to_their_ends(first, second, host):
    (host / "file").touch()
    (host / "dir").mkdir()
    first.python.run("inotify = watch('file', 'dir')")
    second.python.run(f"with open('/mnt/auto/{host.name}/file', 'a') as file: file.write('x')")
    expect(first, (1, MODIFY, ""), (1, CLOSE_WRITE, ""))
    (host / "file").rename(host / "moved")
    expect(first, (1, MOVE_SELF, ""))
    (host / "moved").unlink()
    expect(first, (1, ATTRIB, ""), (1, DELETE_SELF, ""), (1, IGNORED, ""))
    (host / "dir").rmdir()
    expect(first, (2, DELETE_SELF, ""), (2, IGNORED, ""))
    first.python.run("os.close(inotify)")


@pytest.mark.parametrize("tag", ["never"])
def test_watches_end_with_their_program_and_with_their_mount(first, host):
    share = first.shares["never"]
    first.python.run("inotify = watch('.')")
    assert share.watches() > 0
    first.python.run("os.close(inotify)")
    wait_until(lambda: share.watches() == 0, "the guest to unsubscribe")

    first.python.run("inotify = watch('.'); os.chdir('/')")
    first.guest.sh("umount /mnt/never /tools/mnt/never; mount -t pvfs never /tools/mnt/never")
    assert share.watches() == 0
    first.python.run(f"os.close(inotify); inotify = watch('/mnt/never/{host.name}')")
    (host / "again").mkdir()
    expect(first, (1, CREATE | IS_DIR, "again"))
    first.python.run("os.close(inotify)")
