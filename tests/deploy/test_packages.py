"""The packages, unpacked. tests/lab installs them."""

import os
import shutil
import socket

import pytest

from harness.process import BUILD, TOP, run
from harness.targets import make_file


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for package in (BUILD / "deb").glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    return root


@pytest.mark.parametrize("program", ["pvfsd", "pvfs-share"])
def test_nothing_points_to_the_checkout_or_the_cache(unpacked, program):
    linking = run("readelf", "--program-headers", "--dynamic", unpacked / "usr/sbin" / program)
    scripts = "".join(path.read_text() for path in (unpacked / "usr/bin").iterdir())
    assert "/lib64/ld-linux-x86-64.so.2" in linking
    for place in (str(TOP), os.environ["PVFS_CACHE"]):
        assert place not in linking + scripts


def test_the_programs_run_and_have_manuals(unpacked, start_daemon):
    daemon = start_daemon(program=unpacked / "usr/sbin/pvfsd")

    def tool(name, *words):
        script = (
            (unpacked / "usr/bin" / name).read_text().replace("/usr/lib", f"{unpacked}/usr/lib")
        )
        return run("sh", "-c", script, name, *words)

    tool("rpc.py", "-s", daemon.rpc_socket, "bdev_null_create", "null", 64, 512)
    tool("pvfsctl", "--run-dir", daemon.run_dir, "pool", "create", "packaged", "bdev:null")
    assert daemon.call("pvfs_pool_list")[0]["name"] == "packaged"
    assert tool("pvfsctl", "--version") == run(BUILD / "bin/pvfsctl", "--version")
    for page, word in (
        ("8/pvfsd.8", "idle"),
        ("8/pvfs-share.8", "writeback"),
        ("1/pvfsctl-attach.1", "xml"),
        ("1/pvfsctl-share-create.1", "xattrmap"),
        ("1/rpc.py.1", "SPDK"),
    ):
        assert word in run("zcat", unpacked / f"usr/share/man/man{page}.gz")


def test_shares_have_a_folder_and_neither_upgrades_nor_virtiofsd_are_touched(unpacked, folder):
    assert (unpacked / "etc/pvfs/shares").is_dir()
    assert '"fs"' in run(unpacked / "usr/sbin/pvfs-share", "--print-capabilities")
    assert not list(unpacked.rglob("vhost-user"))

    (package,) = (BUILD / "deb").glob("pvfs_*.deb")
    run("dpkg-deb", "--control", package, folder)
    scripts = "".join(path.read_text() for path in folder.glob("p*"))
    assert "pvfsd.service" in scripts
    assert "pvfs-share" not in scripts
    upgrade = (folder / "postinst").read_text()
    assert upgrade.index("vm wait-for-migrations") < upgrade.index("pvfsd.service")
    unit = (unpacked / "usr/lib/systemd/system/pvfsd.service").read_text()
    assert "RuntimeDirectoryPreserve=yes" in unit.splitlines()


def test_dkms_has_every_source(unpacked):
    (source,) = (unpacked / "usr/src").iterdir()
    packaged = {path.relative_to(source) for path in source.rglob("*.[ch]")}
    assert packaged == {path.relative_to(TOP / "guest") for path in (TOP / "guest").rglob("*.[ch]")}
    assert (
        f'PACKAGE_VERSION="{source.name.rpartition("-")[2]}"' in (source / "dkms.conf").read_text()
    )


def test_the_rpm_has_what_the_deb_has(unpacked, folder):
    (package,) = (BUILD / "rpm").glob("*.rpm")
    run("sh", "-c", 'rpm2cpio "$0" | cpio --quiet --extract -d -D "$1"', package, folder)
    for part in ("src", "lib/dracut", "lib/modprobe.d", "lib/udev"):
        assert run("diff", "--recursive", folder / "usr" / part, unpacked / "usr" / part) == ""


@pytest.mark.parametrize(
    ("broken", "parts"),
    [("fs/super.c", {"pvfs_block_exit"}), ("ring/poll.c", {"say_unsupported"})],
)
def test_dkms_builds_what_it_can(unpacked, folder, broken, parts):
    """As on a kernel that has changed under one file."""
    (packaged,) = (unpacked / "usr/src").iterdir()
    source = shutil.copytree(packaged, folder / "source")
    (source / broken).write_text("#include <linux/gone.h>\n")
    kernel = (BUILD / "guest/vmlinuz").resolve().parents[1]
    command = ["make", "-j2", "-C", source, f"KDIR={kernel}/build", "dkms"]
    run("env", "-u", "MAKEFLAGS", *command, "CONFIG_DEBUG_INFO_BTF_MODULES=", timeout=500)
    symbols = set(run("nm", source / "pvfs.ko").split())
    assert symbols & {"pvfs_block_exit", "pvfs_fs_exit", "say_unsupported"} == parts


def test_it_is_ready_only_once_its_volumes_are_back(start_daemon, folder, monkeypatch):
    daemon = start_daemon()
    slow = daemon.add_delay_bdev(
        "slow", daemon.add_file_bdev("file", make_file(folder / "f", 32)), 50_000
    )
    daemon.add_pool(slow)
    path = daemon.add_volume("disk", 4, thin=True)
    assert daemon.stop() == 0

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", str(folder / "notify"))
        start_daemon()
        assert manager.recv(64) == b"READY=1"
    assert path.is_socket()
