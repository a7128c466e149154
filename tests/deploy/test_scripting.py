"""What scripts, and the playbook, rely on in pvfsctl."""

import json
import os
import subprocess

import pytest

from harness.process import BUILD, TOP, run
from pvfs.commands import EXISTS_STATUS, NO_ANSWER_STATUS, Actual

PVFSCTL = BUILD / "bin/pvfsctl"


def test_the_version_is_the_packages():
    version = run("dpkg-parsechangelog", f"--file={TOP}/debian/changelog", "--show-field=Version")
    assert run(PVFSCTL, "--version") == f"pvfsctl {version}"


def test_exit_statuses(daemon, monkeypatch):
    monkeypatch.setenv("PVFS_RUN_DIR", str(daemon.run_dir))
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    daemon.add_pool(daemon.add_memory_bdev("memory", 64))

    def status(name, size):
        words = [PVFSCTL, "volume", "create", name, size, "--vm=vm", "--pool=pool"]
        return subprocess.run(words, timeout=60, check=False).returncode

    orders = (("a", "1M"), ("b", "1T"), ("b", "big"), ("a", "1M"))
    assert [status(*order) for order in orders] == [0, 1, 2, EXISTS_STATUS]
    assert daemon.stop() == 0
    assert status("b", "1M") == NO_ANSWER_STATUS
    assert not Actual.read().running


def test_the_shares_of_one_vm(folder, monkeypatch):
    monkeypatch.setenv("PVFS_SHARES_DIR", str(folder / "shares"))
    monkeypatch.setenv("PVFS_RUN_DIR", str(folder / "run"))
    for name in ("db", "web"):
        run(PVFSCTL, "share", "create", name, f"--vm={name} 1", "--path", folder)
    (folder / "shares/broken.conf").write_bytes(b"\xff")

    def names(*flags):
        return [
            item["name"] for item in json.loads(run(PVFSCTL, "share", "list", "--json", *flags))
        ]

    assert (names("--vm=web 1"), names()) == (["web"], ["broken", "db", "web"])


def test_when_a_backup_is_due(daemon, folder):
    daemon.add_pool(daemon.add_memory_bdev("memory", 64))
    daemon.add_volume("disk", 1, thin=True)
    daemon.ctl("vm", "set", "vm", "--backup-max-age", "1D 12h", "--weight=7")
    (vm,) = daemon.call("pvfs_vm_list")
    assert (vm["backup_max_age_s"], vm["weight"]) == (36 * 3600, 7)
    assert daemon.ctl("vm", "list").split()[-3:] == ["never", "1d12h", "disk"]
    for wrong, cause in (("36", "with a unit"), ("-1h", "with a unit"), ("999w", "longest time")):
        with pytest.raises(RuntimeError, match=f"(?s)ended with 2.*{cause}"):
            daemon.ctl("vm", "set", "vm", f"--backup-max-age={wrong}")

    daemon.ctl("backup", "create", "vm", folder / "backups", "--no-freeze")
    daemon.ctl("vm", "set", "vm", "--backup-max-age=off")
    day, _, age, _ = daemon.ctl("vm", "list").split()[-4:]
    taken = daemon.call("pvfs_vm_list")[0]["last_backup"]
    assert (day, age) == (run("date", "+%F", f"--date=@{taken}").strip(), "off")
