"""virtiofsd's command line."""

import json
import re
import socket
import subprocess

import pytest

from harness.frontend import Frontend
from harness.fuse import Fuse
from harness.process import BUILD, run
from harness.share import VIRTIOFSD

PROGRAM = BUILD / "bin/pvfs-share"
WRITEBACK, POSIX_LOCKS = 1 << 16, 1 << 1


def complaint(*flags):
    done = subprocess.run(
        [PROGRAM, *flags], capture_output=True, text=True, timeout=30, check=False
    )
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


def test_every_flag_of_virtiofsd_is_known(shared):
    flags = set(re.findall(r"^ +(--[\w-]+)", run(VIRTIOFSD, "--help"), re.MULTILINE))
    assert len(flags) > 30
    for flag in flags:
        assert "unrecognized" not in complaint("--check", "--shared-dir", shared, flag)
    assert json.loads(run(PROGRAM, "--print-capabilities"))["type"] == "fs"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--security-label", "not supported"),
        ("--migration-mode=guess", "not one of find-paths"),
        ("--migration-on-error=ignore", "not one of abort"),
        ("--inode-file-handles=mandatory", "use prefer"),
        ("--inode-file-handles=always", "not one of never"),
        ("--uid-map=:0:1:0:", "is empty"),
        ("-o timeout=5", "not supported"),
        ("-o nonsense", "no option 'nonsense'"),
        ("--cache=sometimes", "not one of"),
        ("--modcaps=chown", "with a sign"),
        ("--uid-map=0:1:2", ":GUEST:HOST:COUNT:"),
        ("--translate-uid=map:0:4294967290:10", "goes past"),
        ("--translate-uid=map:0:1:5 --translate-uid=guest:4:9:1", "overlaps"),
        ("--translate-gid=map:0:1:1 --posix-acl", "not translated"),
        ("--xattrmap=:ok:all:", "a rule is"),
        ("--rlimit-nofile=10", "at least 512"),
        ("--cores=999", "not available"),
        ("--shared-dir=/dev/null", "not a directory"),
        ("--fd=0", "not a Unix socket"),
        ("--tag=" + "x" * 37, "1 to 36"),
    ],
)
def test_what_it_cannot_honour_is_refused(shared, flags, words):
    assert words in complaint("--check", "--shared-dir", shared, *flags.split())


CALLERS = {
    "kata": "--cache auto --sandbox none --seccomp none --inode-file-handles prefer "
    "--thread-pool-size=1 -o announce_submounts --xattr",
    "kata-go": "--syslog --cache=auto -o no_posix_lock -o loglevel=info -f --announce-submounts",
    "incus": "--cache=never --translate-uid=forbid-guest:0:0 --translate-uid=map:0:0:1 "
    "--translate-uid=forbid-guest:1:4294967294 --translate-gid=forbid-guest:0:0",
    "kubevirt": "--sandbox=none --cache=auto --migration-on-error=guest-error "
    "--migration-mode=find-paths --migration-verify-handles --migration-confirm-paths",
    "proxmox": "--xattr --posix-acl --announce-submounts --allow-direct-io --cache=metadata "
    "--inode-file-handles=prefer --syslog",
    "virtme-ng": "--syslog --no-announce-submounts --sandbox none -o cache=always",
}


@pytest.mark.parametrize("caller", CALLERS)
def test_the_command_lines_of_virtiofsds_callers(serve, shared, caller):
    script = 'mount -t tmpfs none /dev; mknod /dev/null c 1 3; exec "$@"'
    without_syslog = ["unshare", "--mount", "sh", "-ec", script, "-"]
    fuse = serve(*CALLERS[caller].split(), wrapper=without_syslog)
    assert "Waiting for vhost-user socket connection..." in fuse.server.log
    assert fuse.server.log.count("/dev/log") == CALLERS[caller].count("--syslog")
    fuse.write(fuse.create("file")[1], b"data")
    assert (shared / "file").read_text() == "data"


def test_a_typed_file_of_options_reads_like_a_clean_one(serve, folder):
    text = "\ufeff# options\r\nformat = 1\r\n\r\n --Cache = ALWAYS \r\nwriteback\r\nno-posix-lock"
    (folder / "options").write_text(text)
    flags = serve("--config", folder / "options").mount()
    assert (bool(flags & WRITEBACK), bool(flags & POSIX_LOCKS)) == (True, False)


def test_a_socket_has_one_server_and_goes_with_it(serve, shared):
    fuse = serve("--tag=mine")
    assert "another server" in complaint(
        "--shared-dir", shared, "--socket-path", fuse.server.socket, "--run-dir", shared / "run"
    )
    assert fuse.server.socket.stat().st_mode & 0o777 == 0o600
    assert fuse.frontend.config(0, "<I") == int.from_bytes(b"mine", "little")
    assert not list(shared.glob("run/shares/*"))
    fuse.frontend.close()
    assert fuse.server.child.wait(30) == 0
    assert not list(fuse.server.socket.parent.glob("*.sock*"))


def test_an_old_libvirts_way_of_starting_it(folder):
    (folder / "a,b/inside").mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        command = [PROGRAM, f"--fd={listener.fileno()}", "-f", "--run-dir", folder, "-o"]
        options = f"source={folder}/a,,b,cache=none,no_xattr,no_posix_lock"
        with subprocess.Popen([*command, options], pass_fds=[listener.fileno()]) as server:
            fuse = Fuse(Frontend(folder / "socket"))
            assert fuse.lookup("inside").inode == (folder / "a,b/inside").stat().st_ino
            assert not fuse.mount() & POSIX_LOCKS
            fuse.frontend.close()
    assert server.returncode == 0
