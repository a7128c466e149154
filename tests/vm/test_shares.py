"""Shares under the stock driver: two guests, and the host."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from dataclasses import dataclass

import pytest

from harness.fio import fio
from harness.guest import Guest, GuestError, boot_files
from harness.process import run, wait_until
from harness.qemu import Qemu
from harness.share import Share, Toolbox, tools_share

MODES = {
    "never": ["--cache=none", "--writeback"],
    "auto": ["--posix-acl", "--xattrmap=:map:trusted.:user.virtiofs.:"],
    "always": ["--cache=always", "--rlimit-nofile=1024"],
    "auto-wb": ["--writeback"],
    "always-wb": ["--cache=always", "--writeback"],
}


@dataclass
class Scene:
    folder: object
    first: Toolbox
    second: Guest
    servers: dict


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Each guest has each mode's directory at /mnt/MODE."""
    folder, guests, servers = tmp_path_factory.mktemp("t"), [], {}
    with contextlib.ExitStack() as stack:
        for name in ("first", "second"):
            (folder / name).mkdir()
            shares = [stack.enter_context(tools_share(folder))] if name == "first" else []
            for mode, flags in MODES.items():
                (folder / mode).mkdir(mode=0o755, exist_ok=True)
                servers[name, mode] = Share(folder / name, folder / mode, *flags, tag=mode)
                shares.append(stack.enter_context(servers[name, mode]))
            devices = [word for share in shares for word in share.device()]
            guests.append(stack.enter_context(Guest(folder / name, devices)))
            guests[-1].sh(
                f"for m in {' '.join(MODES)}; do mkdir /mnt/$m; mount -t virtiofs $m /mnt/$m; done"
            )
        guests[0].sh("modprobe overlay")
        yield Scene(folder, Toolbox(guests[0]), guests[1], servers)
        assert [guest.kernel_trouble() for guest in guests] == [[], []]


def test_never_shows_every_change_at_once(scene):
    file = scene.folder / "never/file"
    file.write_text("host")
    assert scene.second.sh(
        "cd /mnt/never; exec 4<file; cat file; (until [ -e go ]; do sleep 0.1; done; "
        "dd <&4 >seen.new; mv seen.new seen) &"
    )
    scene.first.sh("printf 'first guest' >never/file")
    with file.open("a") as host:
        host.write(", host")
    scene.first.sh("printf ', again' >>never/file; touch never/go")
    wait_until((scene.folder / "never/seen").exists, "the second guest")
    assert (scene.folder / "never/seen").read_text() == "first guest, host, again"


@pytest.mark.parametrize("mode", ["auto", "auto-wb"])
def test_auto_shows_data_at_open_and_the_rest_in_a_second(scene, mode):
    file, read = scene.folder / mode / "file", f"cat /mnt/{mode}/file"
    scene.first.sh(f"printf one >{mode}/file")
    assert (file.read_text(), scene.second.sh(read)) == ("one", "one")
    scene.first.sh(f"printf two 1<>{mode}/file")
    assert scene.second.sh(read) == "two"

    file.write_text("longer")
    file.chmod(0o600)
    time.sleep(1.1)
    assert scene.second.sh(f"stat -c %a /mnt/{mode}/file") == "600"
    # With writeback, a guest goes by its own size for as long as it knows the file.
    assert scene.second.sh(read) == ("longer" if mode == "auto" else "lon")


@pytest.mark.parametrize("mode", ["always", "always-wb"])
def test_always_keeps_what_it_has_seen(scene, mode):
    file, read = scene.folder / mode / "file", f"cat /mnt/{mode}/file"
    scene.first.sh(f"printf one >{mode}/file")
    assert (file.read_text(), scene.second.sh(read)) == ("one", "one")
    file.write_text("other")
    assert scene.second.sh(read) == "one"
    again = f"umount /mnt/{mode}; mount -t virtiofs {mode} /mnt/{mode}"
    assert scene.second.sh(f"{again}; {read}") == "other"


MAPS_UNCACHED = pytest.mark.linux("6.12", "shared mappings of a file that is not cached")


@pytest.mark.parametrize(
    "mode", [pytest.param(mode, marks=[MAPS_UNCACHED] * (mode == "never")) for mode in MODES]
)
def test_sqlite_in_wal_mode(scene, mode):
    """Two writers at once, which share the log's index through a mapping."""
    inserts = "'.timeout 60000' " + "'insert into t values (randomblob(9000))' " * 10
    answer = scene.first.sh(f"""
        cd {mode}; sqlite3 db 'pragma journal_mode=wal' 'create table t(a)'
        sqlite3 db {inserts} & sqlite3 db {inserts}; wait $!
    """)
    assert answer == "wal"
    checks = ("pragma integrity_check", "select count(*) from t")
    assert run("sqlite3", scene.folder / mode / "db", *checks).split() == ["ok", "20"]


def test_fio_verifies(scene):
    for mode, engine in (("never", "libaio --direct=1 --iodepth=32"), ("always-wb", "mmap")):
        job = f"--filename=/mnt/{mode}/fio --size=4M --bsrange=4k-512k --rw=randwrite --fsync=8"
        assert fio(scene.second, f"{job} --ioengine={engine} --verify=crc32c").requests > 10


def test_locks_hold_between_guests_and_the_host(scene):
    path = scene.folder / "auto/locked"
    run("sqlite3", path, "create table t(a)")
    holder = scene.second.sh(
        "cd /mnt/auto; (exec 4<locked; flock 4; touch has; exec sleep 600) & echo $!"
    )
    wait_until((scene.folder / "auto/has").exists, "the lock")
    with path.open("r+") as host, pytest.raises(BlockingIOError):
        fcntl.flock(host, fcntl.LOCK_SH | fcntl.LOCK_NB)
    scene.first.sh("! flock -n auto/locked true")
    scene.first.sh("flock auto/locked touch auto/got & sleep 0.3; [ ! -e auto/got ]")
    scene.second.sh(f"kill {holder}")
    wait_until((scene.folder / "auto/got").exists, "the waiter")

    # SQLite's are fcntl locks.
    with path.open("r+") as host:
        fcntl.lockf(host, fcntl.LOCK_EX)
        with pytest.raises(GuestError, match="database is locked"):
            scene.first.sh("sqlite3 auto/locked 'insert into t values (1)'")
        fcntl.lockf(host, fcntl.LOCK_UN)
        waits = "'.shell touch auto/in; until [ -e auto/out ]; do sleep 0.1; done'"
        scene.first.sh(f"sqlite3 auto/locked 'begin exclusive' {waits} &")
        wait_until((scene.folder / "auto/in").exists, "the guest's transaction")
        with pytest.raises(BlockingIOError):
            fcntl.lockf(host, fcntl.LOCK_SH | fcntl.LOCK_NB)
        (scene.folder / "auto/out").touch()
        fcntl.lockf(host, fcntl.LOCK_SH)


def test_owners_groups_umask_acls_and_setuid(scene):
    user = "setpriv --reuid=5 --regid=5 --groups=77"
    found = scene.first.sh(f"""
        mkdir auto/people; cd auto/people; chown 0:77 .; chmod 2770 .
        {user} sh -ec 'umask 027; touch plain; mkdir folder'
        setfacl -d -m u:9:rw,g::rwx .; {user} sh -ec 'umask 077; touch inherits'
        for name in written cut allocated; do echo data >$name; chmod 6777 $name; done
        {user} sh -ec 'echo >>written; truncate -s1 cut; fallocate -l9999 allocated'
        install -m6755 plain roots; echo >>roots
        setfattr -n user.a -v b plain; getfattr --only-values -n user.a plain; echo
        stat -c '%n %a %u:%g' *; getfacl -n inherits | grep user:9
    """)
    assert found.splitlines() == [
        *("b", "allocated 777 0:77", "cut 777 0:77", "folder 2750 5:77", "inherits 660 5:77"),
        *("plain 640 5:77", "roots 6755 0:77", "written 777 0:77", "user:9:rw-"),
    ]
    assert "user:9:rw-" in run("getfacl", "-n", scene.folder / "auto/people/inherits")
    assert os.getxattr(scene.folder / "auto/people/plain", "user.a") == b"b"


def test_a_file_that_is_unlinked_while_open(scene):
    assert scene.second.sh("""
        cd /mnt/never; exec 4>gone 5<gone; rm gone
        echo data >&4; chmod 600 /proc/self/fd/4; stat -Lc '%a %h' /proc/self/fd/5; cat <&5
    """).split() == ["600", "0", "data"]


def test_git_and_a_build_on_overlayfs(scene):
    """overlayfs needs whiteouts, RENAME_WHITEOUT and trusted xattrs."""
    origin = scene.folder / "auto/lower/origin"
    (origin / "old").mkdir(parents=True)
    (origin / "old/main.c").write_text('int puts(const char *); int main() { puts("built"); }\n')
    (origin / "Makefile").write_text("main: old/main.c\n\t@gcc -o $@ $<\n")
    git = ["git", "-C", origin, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        run(*git, *command)
    found = scene.first.sh("""
        cd auto; git clone -q lower/origin lower/clone
        # The guest's clock is behind the host's, which dates the files, and make would warn.
        until [ $(date +%s) -gt $(stat -c %Y lower/clone/.git/index) ]; do sleep 0.2; done
        make -sC lower/clone; lower/clone/main
        mkdir upper work top; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x top
        cd top/clone; mv main moved; rm -r old; mkdir old; ./moved; git status --short
        cd /; umount /mnt/auto/top
    """)
    assert found.splitlines() == ["built", "built", " D old/main.c", "?? moved"]
    upper = scene.folder / "auto/upper/clone"
    assert (upper / "main").is_char_device()
    assert os.getxattr(upper / "old", "user.virtiofs.trusted.overlay.opaque") == b"y"


def test_walking_more_files_than_there_are_descriptors(scene, scale):
    count = scale(1200, 100_000)
    for number in range(count):
        path = scene.folder / f"always/tree/{number % 50}/{number % 7}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    # The second round opens nodes that the guest still knows, and the server has closed.
    found = scene.second.sh(
        "cd /mnt/always/tree; find . -size 1c | wc -l; mv 1 moved\n"
        "find . -type f | xargs cat | wc -c",
        600,
    )
    assert found.split() == [str(count)] * 2


def test_pausing_the_vm_while_it_waits_for_a_lock(scene):
    with (scene.folder / "never/paused").open("w") as host:
        fcntl.flock(host, fcntl.LOCK_EX)
        scene.second.sh("cd /mnt/never; flock paused touch resumed & sleep 0.5")
        scene.second.qmp("stop")
        scene.second.qmp("cont")
    wait_until((scene.folder / "never/resumed").exists, "the lock")


@pytest.mark.parametrize(("mode", "how"), [("never", signal.SIGKILL), ("auto", signal.SIGTERM)])
def test_calls_fail_and_umount_works_when_the_server_is_ended(scene, mode, how):
    scene.second.sh(f"rm -f ended; (while echo >/mnt/{mode}/busy; do :; done; touch ended) 2>&- &")
    scene.servers["second", mode].stop(how)
    scene.second.sh(
        f"until [ -e ended ]; do sleep 0.1; done; ! touch /mnt/{mode}/new; umount /mnt/{mode}", 30
    )
    assert "out of range" in scene.second.sh("dmesg -c")


@pytest.mark.linux("6.12", "virtiofs that is built into the kernel")
def test_a_guest_boots_with_a_share_as_its_root(folder):
    root = folder / "root"
    root.mkdir()
    with (boot_files() / "initramfs").open() as image:
        subprocess.run(["cpio", "--quiet", "-i", "-D", root], stdin=image, check=True)
    (root / "init").write_text(
        "#!/bin/sh\nbusybox mount -t proc proc /proc; busybox cp /proc/mounts /\n"
        "busybox poweroff -f"
    )
    line = "root=share rootfstype=virtiofs rw init=/init quiet panic=-1"
    with Share(folder, root) as share:
        arguments = [*share.device(), "-kernel", boot_files() / "vmlinuz", "-append", line]
        with Qemu(folder, [*arguments, "-no-reboot"]) as qemu:
            assert qemu.child.wait(120) == 0
    assert (root / "mounts").read_text().startswith("share / virtiofs rw")
