"""mk/spdk, on the day that Debian's ceph source has changed. The mirror is a folder."""

import hashlib
import os
import subprocess

import pytest

from harness.process import TOP, run

IN_CEPH = "ceph-99/src/nvmeof/gateway/spdk"
WAY_ON = ("git clone --branch v26.01 --recurse-submodules", "export SPDK_SRC=")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def make_tree(path, version):
    """The files that mk/spdk looks at, and a build that has nothing to do."""
    write(path / "VERSION", f"{version}\n")
    for name in ("dpdk/meson.build", "module/bdev/rbd/bdev_rbd.c", "lib/nvme/nvme_auth.c"):
        write(path / name, "")
    for name in ("Makefile", "app/vhost/Makefile"):
        write(path / name, "all:\n")
    write(path / "configure", "#!/bin/sh\n")
    (path / "configure").chmod(0o755)


@pytest.fixture
def build(folder):
    """Publishes folder/ceph-99 as Debian's ceph source, and runs mk/spdk with its own cache."""

    def build(**variables):
        (folder / "ceph-99").mkdir(exist_ok=True)
        archive = folder / "mirror/ceph_99.orig.tar.xz"
        archive.parent.mkdir(exist_ok=True)
        run("tar", "-C", folder, "-caf", archive, "ceph-99")
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        write(
            folder / "mirror/dists/forky/main/source/Sources",
            "Package: ceph\nBinary: ceph\nVersion: 99-1\nDirectory: .\n"
            f"Checksums-Sha256:\n {digest} {archive.stat().st_size} {archive.name}\n",
        )
        # We have no key of Debian's to sign it with.
        write(
            folder / "apt.conf",
            'Acquire::AllowInsecureRepositories "true";\nAPT::Get::AllowUnauthenticated "true";\n',
        )
        environment = {
            "PATH": os.environ["PATH"],
            "APT_CONFIG": folder / "apt.conf",
            "PVFS_CACHE": folder / "cache",
            "PVFS_MIRROR": f"copy:{folder}/mirror",
        }
        return subprocess.run(
            [TOP / "mk/spdk"],
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    return build


def shows_the_way_on(done):
    return all(line in done.stderr for line in WAY_ON)


@pytest.mark.parametrize(("version", "warns"), [("26.01.2", False), ("26.05.0", True)])
def test_a_known_release_is_built(folder, build, version, warns):
    make_tree(folder / IN_CEPH, version)
    done = build()
    assert done.returncode == 0, done.stderr
    assert (folder / "cache" / done.stdout.strip() / "VERSION").read_text().strip() == version
    assert ("compiled and tested only on 26.01" in done.stderr) == warns
    assert shows_the_way_on(done) == warns


@pytest.mark.parametrize("version", ["25.09.0", "26.09.0-pre"])
def test_another_release_is_refused_and_each_way_on_works(folder, build, version):
    make_tree(folder / IN_CEPH, version)
    done = build()
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Debian's ceph source holds SPDK {version}" in done.stderr
    assert "set SPDK_ANY_VERSION=1" in done.stderr
    assert shows_the_way_on(done)

    make_tree(folder / "upstream", "26.01.0")
    assert build(SPDK_SRC=folder / "upstream").returncode == 0
    assert build(SPDK_ANY_VERSION="1").returncode == 0


@pytest.mark.parametrize(
    ("missing", "cause"),
    [
        ("", "failed: unpacking SPDK"),
        ("VERSION", "has no VERSION file"),
        ("dpdk", "has no DPDK"),
        ("configure", "failed: building SPDK"),
    ],
)
def test_a_source_without_a_usable_spdk(folder, build, missing, cause):
    make_tree(folder / IN_CEPH, "26.01.0")
    (folder / IN_CEPH / missing).rename(folder / "gone")
    done = build()
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "which may have changed" in done.stderr
    assert shows_the_way_on(done)
