"""`mount -t pvfs`, in a real guest."""

import contextlib
import fcntl
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.guest import Guest, GuestError
from harness.process import run, wait_until
from harness.share import VIRTIOFSD, Share, Toolbox, tools_share

pytestmark = pytest.mark.file_system

MODES = {
    "never": ["--cache=never"],
    "auto": ["--cache=auto"],
    "always": ["--cache=always"],
    "auto-back": ["--cache=auto", "--writeback"],
    "always-back": ["--cache=always", "--writeback"],
    "peer": ["--cache=auto", "--sandbox=none"],
}
SPARES = {
    "spare": ["--cache=never", "--idle-sleep", "off"],
    "term": ["--cache=always", "--writeback"],
    "kill": ["--cache=always", "--writeback"],
    "root": [],
}


@contextlib.contextmanager
def machine(folder, flags, vcpus=1):
    with contextlib.ExitStack() as stack:
        shares = {"usr": stack.enter_context(tools_share(folder))}
        for tag, words in flags.items():
            (folder / tag).mkdir()
            program = {"program": VIRTIOFSD} if tag == "peer" else {}
            share = Share(folder, folder / tag, "--posix-acl", *words, tag=tag, **program)
            shares[tag] = stack.enter_context(share)
        devices = [word for share in shares.values() for word in share.device()]
        guest = stack.enter_context(Guest(folder / "guest", devices, vcpus))
        try:
            yield SimpleNamespace(guest=guest, shares=shares)
        finally:
            print(guest.console.read_text(errors="replace"))
        assert guest.kernel_trouble() == []


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    """The first mount loads the module."""
    with machine(tmp_path_factory.mktemp("t"), MODES, 2) as vm:
        vm.guest.sh(f"for t in {' '.join(MODES)}; do mkdir /mnt/$t; mount -t pvfs $t /mnt/$t; done")
        vm.tools = Toolbox(vm.guest)
        yield vm


@pytest.fixture(scope="module")
def spare(tmp_path_factory):
    with machine(tmp_path_factory.mktemp("t"), SPARES) as vm:
        yield vm


@pytest.mark.parametrize("mode", MODES)
def test_file_operations_reach_the_host(mounted, mode):
    output = mounted.guest.sh(f"""
        mkdir /mnt/{mode}/ops; cd /mnt/{mode}/ops
        echo one >a; echo two >>a; ln a b; ln -s b c; mv a d; mkfifo e; chmod 640 d
        echo long >f; truncate -s 2 f; mkdir g; rmdir g; cp /usr/bin/dash h
        ./h -c 'cat c'; stat -c '%h %a %s' d
        mkdir many; for i in $(seq 150); do : >many/$i; done; ls many | wc -l; rm -r many
    """)
    assert output.split() == ["one", "two", "2", "640", "8", "150"]
    host = mounted.shares[mode].directory / "ops"
    assert sorted(path.name for path in host.iterdir()) == list("bcdefh")
    assert (host / "f").read_text() == "lo"
    assert (host / "h").read_bytes() == Path("/usr/bin/dash").read_bytes()


def test_fio_reads_what_it_wrote(mounted, scale):
    ways = ["psync", "mmap", "libaio --direct=1", "io_uring --direct=1"]
    jobs = [f"--name={m} --directory=/mnt/{m} --ioengine={way}" for m in MODES for way in ways]
    output = mounted.guest.sh(
        f"fio --thread --stonewall --size={scale(1, 32)}m --rw=randwrite --bsrange=4k-128k "
        f"--iodepth=8 --verify=crc32c --verify_state_save=0 {' '.join(jobs)}"
    )
    assert output.count("err= 0") == len(jobs)


@pytest.mark.parametrize("mode", ["never", "auto-back"])
def test_sqlite_xattrs_and_acls(mounted, mode):
    output = mounted.tools.sh(f"""
        cd {mode}
        sqlite3 db 'pragma journal_mode=wal; create table t(x); insert into t values(7);' \
            'select x from t'
        echo secret >x; chmod 600 x; setfattr -n user.k -v v x; setfacl -m u:1001:r x
        setpriv --reuid 1001 --regid 1001 --clear-groups cat x
        setpriv --reuid 1002 --regid 1002 --clear-groups cat x 2>/dev/null || echo denied
    """)
    assert output.split() == ["wal", "7", "secret", "denied"]
    assert os.getxattr(mounted.shares[mode].directory / "x", "user.k") == b"v"


def test_locks_hold_against_the_host(mounted):
    guest, host = mounted.guest, mounted.shares["auto"].directory
    with (host / "lock").open("w+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.lockf(file, fcntl.LOCK_EX)
        with pytest.raises(GuestError, match="database is locked"):
            mounted.tools.sh("sqlite3 auto/lock 'create table t(x)'")
        assert mounted.tools.sh("flock -w 0.2 auto/lock true || echo $?") == "1"
        guest.sh("cd /mnt/auto; flock lock touch got >/dev/null 2>&1 & sleep 0.3")
        assert not (host / "got").exists()
    wait_until((host / "got").exists, "the waiter")


def test_stressors_under_memory_pressure(mounted, scale):
    stressors = "fallocate fcntl flock hdd lockf rename"
    # These take long to clean up.
    stressors += scale("", " dentry dir iomix link symlink xattr")
    flags = " ".join(f"--{name} 1" for name in stressors.split())
    mounted.guest.sh("mkdir /run/hog; mount -t tmpfs -o size=450m hog /run/hog")
    mounted.guest.sh("fallocate -l 400m /run/hog/memory")
    for mode in scale(["auto-back"], list(MODES)[:-1]):
        output = mounted.tools.sh(
            f"stress-ng --temp-path {mode} --verify -t {scale(2, 20)} {flags} --hdd-bytes 256m "
            "--iomix-bytes 32m --fallocate-bytes 16m"
        )
        assert "failed: 0" in output
    mounted.guest.sh("umount /run/hog")
    assert mounted.guest.kernel_trouble() == []


def test_a_loop_device_on_an_uncached_file(mounted):
    """XFS hands it memory of the slab allocator, whose pages cannot be held."""
    mounted.guest.sh("""
        modprobe loop; truncate -s 300M /mnt/never/image; mkfs.xfs -q -l size=64m /mnt/never/image
        mount -t xfs -o loop /mnt/never/image /var/tmp; echo kept >/var/tmp/file; umount /var/tmp
    """)
    image = mounted.shares["never"].directory / "image"
    run("xfs_repair", "-n", "-f", image)
    assert "size = 5" in run("xfs_db", "-r", "-c", "path /file", "-c", "print core.size", image)
    image.unlink()
    assert mounted.guest.kernel_trouble() == []


def test_a_device_is_borrowed_only_while_unused(spare):
    drivers = "ls /sys/bus/virtio/drivers/pvfs-share | grep -c virtio || :"
    spare.guest.sh("mount -t virtiofs spare /mnt")
    with pytest.raises(GuestError, match="busy"):
        spare.guest.sh("mount -t pvfs spare /tmp")
    spare.guest.sh("umount /mnt; mount -t pvfs spare /mnt; mount -t pvfs spare /var/tmp")
    assert spare.guest.sh(f"umount /mnt; echo kept >/var/tmp/f; {drivers}") == "1"
    assert spare.guest.sh(f"umount /var/tmp; {drivers}") == "0"
    assert spare.guest.sh("mount -t virtiofs spare /mnt; cat /mnt/f; umount /mnt") == "kept"


def test_the_stock_drivers_mounts_of_other_shares_do_not_count(spare):
    spare.guest.sh("mount -t virtiofs root /var/tmp; mount -t virtiofs spare /mnt")
    # A mount that is out of sight lasts as long as its open files.
    holder = spare.guest.sh("sleep 600 </mnt & echo $!; sleep 0.5; umount -l /mnt")
    with pytest.raises(GuestError, match="busy"):
        spare.guest.sh("mount -t pvfs spare /mnt")
    spare.guest.sh(f"kill {holder}; while [ -e /proc/{holder}/fd/0 ]; do sleep 0.1; done; sleep 1")
    spare.guest.sh("mount -t pvfs spare /mnt; echo mine >/mnt/other; umount /mnt /var/tmp")
    assert (spare.shares["spare"].directory / "other").read_text() == "mine\n"


def test_rounds_of_mounting_and_unloading_leak_nothing(spare, scale):
    def unreclaimable_kib_after(rounds):
        script = f"""
            for i in $(seq {rounds}); do
                mount -t pvfs spare /mnt; echo $i >/mnt/round; umount /mnt; rmmod pvfs
            done
            echo 3 >/proc/sys/vm/drop_caches; awk '/SUnreclaim/ {{ print $2 }}' /proc/meminfo
        """
        return int(spare.guest.sh(script))

    before = unreclaimable_kib_after(1)
    assert unreclaimable_kib_after(scale(2, 100)) - before < 1024
    assert spare.guest.kernel_trouble() == []


def test_strict_mode_needs_no_kick_and_no_interrupt(spare, scale):
    count = scale(5000, 100_000)
    output = spare.guest.sh(f"""
        modprobe pvfs; echo 1 >/sys/module/pvfs/parameters/strict; mount -t pvfs spare /mnt
        grep -o 'requests=.*' /proc/self/mountstats
        dd if=/dev/zero of=/mnt/strict bs=512 count={count // 2} 2>/dev/null
        dd if=/mnt/strict of=/dev/null bs=512 2>/dev/null
        grep -o 'requests=.*' /proc/self/mountstats
        umount /mnt; echo 0 >/sys/module/pvfs/parameters/strict
    """)
    before, after = (dict(w.split("=") for w in line.split()) for line in output.splitlines())
    assert int(after["requests"]) - int(before["requests"]) >= count
    assert (after["kicks"], after["interrupts"]) == (before["kicks"], "0")


def test_a_killed_writers_data_does_not_land_on_later_data(spare):
    guest, share = spare.guest, spare.shares["spare"]
    guest.sh("""
        mount -t pvfs spare /mnt; mkfifo /run/go
        (exec 4>/mnt/order; : >/run/open; read go </run/go; printf old >&4) >/dev/null 2>&1 &
        echo $! >/run/writer; until [ -e /run/open ]; do sleep 0.05; done
    """)
    os.kill(share.server_pid, signal.SIGSTOP)
    try:
        guest.sh(
            """
            echo >/run/go; sleep 0.3; read pid </run/writer; kill -9 $pid
            while grep -qs 'State:.[^Z]' /proc/$pid/status; do sleep 0.1; done
            (printf new >/mnt/order; : >/run/written) >/dev/null 2>&1 &
        """,
            timeout=20,
        )
    finally:
        os.kill(share.server_pid, signal.SIGCONT)
    guest.sh("until [ -e /run/written ]; do sleep 0.1; done; umount /mnt", timeout=20)
    assert (share.directory / "order").read_text() == "new"


@pytest.mark.parametrize(("tag", "how"), [("term", signal.SIGTERM), ("kill", signal.SIGKILL)])
def test_a_dead_server_gives_errors_and_lets_umount_finish(spare, tag, how):
    spare.guest.sh(f"""
        mount -t pvfs -o timeout=1 {tag} /mnt
        (echo dirty; : >/run/{tag}; exec sleep 99 4>&1) >/mnt/f 2>/dev/null &
        echo $! >/run/holder; until [ -e /run/{tag} ]; do sleep 0.05; done
    """)
    os.kill(spare.shares[tag].server_pid, how)
    spare.shares[tag].child.wait(30)
    with pytest.raises(GuestError, match="not connected"):
        spare.guest.sh("sync /mnt/f", timeout=20)
    spare.guest.sh("kill $(cat /run/holder); until umount /mnt; do sleep 0.1; done", timeout=20)
    assert (f"{tag} does not answer" in spare.guest.sh("dmesg")) == (how == signal.SIGKILL)
    assert spare.guest.kernel_trouble() == []


def test_a_share_can_be_the_root(spare):
    output = spare.guest.sh("""
        mount -t pvfs root /mnt; mkdir /mnt/usr /mnt/proc; mount -t pvfs usr /mnt/usr
        ln -s usr/bin usr/lib usr/lib64 /mnt
        unshare -m -p -f /busybox/sh -c 'cd /mnt; mount --move . /; exec chroot . /bin/sh -c \
            "mount -t proc proc /proc; head -1 /proc/mounts; echo up >/booted"'
        umount /mnt/usr /mnt
    """)
    assert output.startswith("root / pvfs rw")
    assert (spare.shares["root"].directory / "booted").read_text() == "up\n"
