"""pjdfstest and fsx on shares. `make test` runs a part, and `make test-conformance` all."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

from harness.guest import Guest
from harness.share import VIRTIOFSD, Share, Toolbox, tools_share

MODES = {
    "never": ["--cache=never"],
    "auto": ["--cache=auto"],
    "auto-writeback": ["--cache=auto", "--writeback"],
    "always": ["--cache=always"],
    "always-writeback": ["--cache=always", "--writeback"],
}
DRIVERS = ["virtiofs", "pvfs"]
PJDFSTEST = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.02
allow_remount = false
[dummy_auth]
entries = [["nobody", "nobody"], ["tests", "tests"], ["pjdfstest", "pjdfstest"]]
"""
FSX = "[weights]\n" + "".join(
    f"{operation} = {weight}\n"
    for weight, operations in (
        (10, "read write mapread mapwrite"),
        (3, "truncate punch_hole posix_fallocate copy_file_range sendfile"),
        (1, "close_open invalidate fsync fdatasync posix_fadvise"),
    )
    for operation in operations.split()
)


def pytest_generate_tests(metafunc):
    modes = list(MODES)
    if not metafunc.config.getoption("--long"):
        modes = ["auto"] if metafunc.function.__name__ == "test_pjdfstest" else modes[:3:2]
    metafunc.parametrize("driver", DRIVERS)
    metafunc.parametrize("mode", modes)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """A guest with a share in each mode for each driver, and one from virtiofsd."""
    folder = tmp_path_factory.mktemp("t")
    with contextlib.ExitStack() as stack:
        shares = [stack.enter_context(tools_share(folder))]
        for mode, flags in MODES.items():
            for user in (*DRIVERS, "peer"):
                tag, how = f"{user}-{mode}", {"program": VIRTIOFSD} if user == "peer" else {}
                (folder / tag).mkdir(mode=0o755)
                share = Share(folder, folder / tag, "--posix-acl", *flags, tag=tag, **how)
                shares.append(stack.enter_context(share))
        shutil.copytree(Path(os.environ["PVFS_CRATES"], "bin"), folder / "virtiofs-auto/bin")
        (folder / "virtiofs-auto/bin/pjdfstest.toml").write_text(PJDFSTEST)
        (folder / "virtiofs-auto/bin/fsx.toml").write_text(FSX)

        devices = [word for share in shares for word in share.device()]
        with Guest(folder / "guest", devices) as guest:
            toolbox = Toolbox(guest)
            guest.sh("modprobe pvfs")
            toolbox.sh("mount -t virtiofs virtiofs-auto /mnt; cp /mnt/bin/* /tmp; umount /mnt")
            yield toolbox
            assert guest.kernel_trouble() == []


@contextlib.contextmanager
def mounted(tools, driver, tag):
    tools.sh(f"mkdir -p /tmp/share; mount -t {driver} {tag} /tmp/share")
    try:
        yield
    finally:
        tools.sh("umount /tmp/share")


def pjdfstest(tools, driver, tag, patterns):
    """The names of the tests, by their outcome."""
    with mounted(tools, driver, tag):
        output = tools.sh(
            "cd /tmp/share; /tmp/pjdfstest -c /tmp/pjdfstest.toml -p /tmp/share -s /tmp "
            f"{patterns} || true",
            600,
        )
    print(output[output.rindex("\n") :], *re.findall(r".*FAILED\n.*", output), sep="\n")
    return {
        outcome: set(re.findall(rf"^(\S+::\S+)\s+{outcome}$", output, re.MULTILINE))
        for outcome in ("ok", "FAILED")
    }


def test_pjdfstest(tools, driver, mode, scale):
    patterns = scale("open:: truncate:: chmod:: unlink::", "")
    ours = pjdfstest(tools, driver, f"{driver}-{mode}", patterns)
    assert len(ours["ok"]) > scale(80, 300)
    if ours["FAILED"]:
        theirs = pjdfstest(tools, "virtiofs", f"peer-{mode}", " ".join(ours["FAILED"]))
        assert ours["FAILED"] - theirs["FAILED"] == set()


def test_fsx(tools, driver, mode, scale):
    with mounted(tools, driver, f"{driver}-{mode}"):
        command = f"/tmp/fsx -f /tmp/fsx.toml -P /tmp -S 1 -N {scale(300, 5000)} /tmp/share/fsx"
        assert "All operations completed A-OK" in tools.sh(command, 600)
