"""What other users can reach in the run folder, tried as those users."""

import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.process import BUILD, run
from harness.share import Share
from harness.vring import Status
from pvfsctl.access import may_pass

ALLOWED, STRANGER, TEAM = 61001, 61002, 61003
# VHOST_USER_GET_FEATURES, whose answer has 20 bytes.
ASK = b"\1\0\0\0\1\0\0\0\0\0\0\0"


@pytest.fixture
def serve(public, start_daemon):
    """Starts pvfsd, with volume `disk`."""

    def serve(where=public, **options):
        daemon = start_daemon(where, **options)
        if not daemon.call("bdev_pvfs_list"):
            daemon.export("disk", daemon.add_memory_bdev("memory", 1))
        return daemon

    return serve


def as_user(user, *command, groups=(), given=b""):
    return subprocess.run(
        command,
        user=user,
        group=user,
        extra_groups=groups,
        input=given,
        capture_output=True,
        timeout=30,
        check=False,
    )


def is_served(user, path):
    return len(as_user(user, "socat", "-t", "20", "-", f"UNIX:{path}", given=ASK).stdout) == 20


def allow(daemon, run_dir=None):
    """Returns the warnings."""
    command = [BUILD / "bin/pvfsctl", "--run-dir", run_dir or daemon.run_dir]
    command += ["volume", "allow", "disk", "--user", str(ALLOWED)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stderr


def open_to(user, folder):
    """What the user can read, list, write or connect to, if it knows the name."""
    return {
        str(path.relative_to(folder))
        for path in (folder, *folder.rglob("*"))
        if as_user(user, "test", "-r", path, "-o", "-w", path).returncode == 0
    }


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("from_release_1", [False, True])
def test_an_allowed_user_gets_to_its_socket_and_nothing_else(
    public, serve, connect, from_release_1
):
    daemon = serve()
    run_dir = daemon.run_dir
    (public / "shared").mkdir()
    with Share(public, public / "shared"):
        if from_release_1:
            daemon.stop()
            run_dir.chmod(0o750)
            (run_dir / "shares").chmod(0o755)
            daemon = serve()
        socket = daemon.wait_until_online("disk")
        daemon.export("other", daemon.add_memory_bdev("more", 1))
        assert list(run_dir.glob("shares/*.stats"))
        assert not is_served(ALLOWED, socket)

        assert allow(daemon) == ""
        assert is_served(ALLOWED, socket)
        assert not is_served(STRANGER, socket)
        assert open_to(ALLOWED, run_dir) == {"vhost/disk.sock"}
        assert open_to(STRANGER, run_dir) == set()
        assert open_to(ALLOWED, daemon.state_dir) == set()
        assert connect(socket).ring.write(0, bytes(512)) == Status.OK


def test_the_parents_that_pvfsd_makes_can_be_passed(public, start_daemon):
    (public / "run").symlink_to("deep/down")
    daemon = start_daemon(public, flags=["--run-dir", public / "deep/down"])
    socket = daemon.export("disk", daemon.add_memory_bdev("memory", 1))
    assert allow(daemon) == ""
    assert is_served(ALLOWED, socket)
    assert open_to(STRANGER, public / "deep") == set()


@pytest.mark.parametrize(("mode", "files"), [(0o700, []), (0o750, ["notes"])])
def test_an_operators_folders_keep_their_modes_and_the_warning_has_the_cure(
    public, serve, mode, files
):
    home = public / "my home"
    home.mkdir(0o700)
    (home / "run").mkdir(mode)
    for name in files:
        (home / "run" / name).touch(0o644)
    daemon = serve(home)
    socket = daemon.wait_until_online("disk")
    assert (mode_of(home), mode_of(home / "run")) == (0o700, mode)

    warning = allow(daemon, os.path.relpath(daemon.run_dir))
    assert f"may not enter {home}, {home}/run." in warning
    assert not is_served(ALLOWED, socket)

    run("sh", "-c", warning.partition("through with: ")[2])
    assert is_served(ALLOWED, socket)
    assert allow(daemon) == ""


def test_a_folder_stays_closed_if_the_shares_records_cannot_be_hidden(public, serve):
    (public / "elsewhere").mkdir(0o755)
    (public / "run").mkdir(0o750)
    (public / "run/shares").symlink_to("../elsewhere")
    daemon = serve()
    assert f"cannot close {public}/run/shares to other users" in daemon.log
    assert (mode_of(public / "run"), mode_of(public / "elsewhere")) == (0o750, 0o755)


@pytest.mark.parametrize("owner", [(0, 0), (0, TEAM), (ALLOWED, 0)])
def test_we_judge_a_folder_as_the_kernel_does(public, owner):
    named = [f"{whom}:{rights}" for whom in (f"u:{ALLOWED}", f"g:{TEAM}") for rights in "x-"]
    lists = [f"u:{STRANGER}:x", *named, *(f"{entry},m::r" for entry in named)]
    lists += [f"u:{ALLOWED}:x,m::-", f"u:{ALLOWED}:-,g:{TEAM}:x"]
    verdicts = set()
    for mode in (0o700, 0o710, 0o701, 0o611):
        for entries in ("", *lists):
            folder = Path(tempfile.mkdtemp(dir=public))
            os.chown(folder, *owner)
            folder.chmod(mode)
            if entries:
                run("setfacl", "-m", entries, folder)
            passes = as_user(ALLOWED, "stat", f"{folder}/.", groups=[TEAM]).returncode == 0
            assert may_pass(folder, ALLOWED, {ALLOWED, TEAM}) == passes, (oct(mode), entries)
            verdicts.add(passes)
    assert verdicts == {False, True}
