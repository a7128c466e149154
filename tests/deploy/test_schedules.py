"""Schedules, in a root whose units systemd reads but does not run. tests/lab has it run them."""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest

from harness.playbook import playbook
from harness.process import BUILD, run
from pvfs.commands import Actual
from pvfs.declaration import Declaration, RefusalError
from pvfs.schedules import schedules_of

ODD = "-é \"a\" 'b' %n $HOME ${HOME} ; \uffff\\"
VOLUMES = [
    {"name": "data", "vm": ODD, "size": "1M"},
    {"name": "swap", "vm": ODD, "size": "1M"},
    {"name": "root", "vm": "db", "size": "1M"},
    {"name": "far", "vm": "db", "source": "rbd:pool/image"},
]
STORAGE = {"pools": [{"name": "pool", "device": "/pool"}], "volumes": VOLUMES, "vms": []}
SNAPSHOTS = {"name": "daily", "vm": ODD, "calendar": "daily", "keep": 1}
BACKUPS = {"vm": ODD, "folder": "/dev/shm", "calendar": "daily", "keep": 1}


@pytest.fixture
def mounted():
    """A folder with an odd name, on a file system other than the root's."""
    with tempfile.TemporaryDirectory(dir="/dev/shm", suffix=ODD.replace("\uffff", "")) as path:
        yield Path(path)


def as_systemd_reads(unit):
    """Its complaints fail the test."""
    verify = ["systemd-analyze", "verify", "--man=no", "--generators=no", unit]
    assert run("sh", "-c", '"$@" 2>&1', "sh", *verify) == ""
    return run("env", "SYSTEMD_LOG_LEVEL=debug", *verify)


def commands_in(dump):
    """systemd quotes them as for a shell, with C's escapes."""
    words = r'"((?:[^"\\]|\\.)*)"|(\S+)'

    def unescaped(text):
        octal = re.sub(r"\\([0-7]{3}|.)", lambda m: chr(int(m[1], 8)) if m[1][1:] else m[1], text)
        return octal.encode("latin-1").decode()

    lines = re.findall(r"Command Line: (.*)", dump.encode().decode("latin-1"))
    return [[unescaped(a or b) for a, b in re.findall(words, line, re.ASCII)] for line in lines]


def test_timers_follow_the_inventory_and_their_commands_work(daemon, folder, mounted, monkeypatch):
    monkeypatch.setenv("PVFS_RUN_DIR", str(daemon.run_dir))
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    daemon.add_pool(daemon.add_memory_bdev("memory", 64))
    for volume in VOLUMES[:3]:
        daemon.add_volume(volume["name"], 1, vm=volume["vm"], thin=True)
    daemon.call("pvfs_backup_expect", vm="db", max_age_s=5)
    units = folder / "root/etc/systemd/system"
    units.mkdir(parents=True)
    (units / "pvfs-backup-mine.timer").write_text("[Timer]\nOnCalendar=daily\n")

    def declare(*flags, **schedules):
        given = {"pools": STORAGE["pools"], "volumes": VOLUMES, "root": str(folder / "root")}
        play = {"hosts": "all", "gather_facts": False}
        play["tasks"] = [{"pvfs_schedules": given | schedules}]
        (folder / "book.yml").write_text(json.dumps([play]))
        inventory = {"all": {"hosts": {"here": {"ansible_connection": "local"}}}}
        return playbook(folder, folder / "book.yml", inventory, *flags)

    def max_ages():
        return {vm["vm"]: vm.get("backup_max_age_s") for vm in daemon.call("pvfs_vm_list")}

    both = {
        "snapshots": [SNAPSHOTS | {"skip": ["swap"], "freeze": False}],
        "backups": [BACKUPS | {"folder": str(mounted), "freeze": False}],
    }
    assert declare("--check", **both) == 1
    assert (len(list(units.iterdir())), max_ages()[ODD]) == (1, None)
    assert (declare(**both), declare(**both)) == (1, 0)
    assert max_ages() == {ODD: 37 * 3600, "db": 5}

    backup, snapshot = sorted(units.glob("*.service"))
    for service in (backup, snapshot):
        timer = service.with_suffix(".timer")
        assert run("systemctl", f"--root={folder}/root", "is-enabled", timer.name) == "enabled\n"
        assert "Persistent: yes" in as_systemd_reads(timer)
        dump = as_systemd_reads(service)
        for command in commands_in(dump) * 2:
            # Snapshots are named by the second.
            run("sh", "-c", '"$@" && sleep 1', "sh", *command)
    assert [item["volume"] for item in daemon.call("pvfs_snapshot_list")] == ["data"]
    (made,) = json.loads(daemon.ctl("backup", "list", mounted, "--json"))
    assert (made["vm"], made["backup"], set(made["images"])) == (ODD, 2, {"data", "swap"})

    dump = as_systemd_reads(backup)
    assert f"RequiresMountsFor: {mounted} (" in dump
    assert commands_in(dump)[0] == ["/usr/bin/mountpoint", os.path.realpath("/dev/shm")]
    assert "\nExecStart=:" in backup.read_text(), "or systemd would expand $HOME"

    assert declare(snapshots=[both["snapshots"][0] | {"calendar": "weekly"}]) == 1
    assert "OnCalendar=weekly" in snapshot.with_suffix(".timer").read_text()
    assert (backup.exists(), max_ages()) == (False, {ODD: None, "db": 5})
    assert declare() == 1
    assert [path.name for path in units.rglob("pvfs-*")] == ["pvfs-backup-mine.timer"]
    assert len(daemon.call("pvfs_snapshot_list")) == len(list(mounted.iterdir())) == 1


def checked(**schedules):
    return schedules_of(schedules, Declaration.of(STORAGE), Actual())


@pytest.mark.parametrize(
    ("change", "hours"),
    [
        ({"calendar": "hourly"}, 2.5),
        ({"calendar": "Mon..Fri 22:30"}, 72 * 1.5 + 1),
        ({"calendar": "Mon..Sat *:0/2"}, (24 + 2 / 60) * 1.5 + 1),
        ({"calendar": "monthly"}, 31 * 24 * 1.5 + 1),
        ({"calendar": "*-*-* 12:00 Europe/Berlin"}, 25 * 1.5 + 1),
        ({"max_age": "2d"}, 48),
        ({"max_age": False}, 0),
    ],
)
def test_when_a_backup_is_overdue(change, hours):
    (schedule,) = checked(backups=[BACKUPS | change])
    assert schedule.max_age_s == round(hours * 3600)


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("snapshots", {"calendar": "nightly"}, "not a calendar expression"),
        ("snapshots", {"calendar": "daily\nUnit=other.service"}, "not a calendar expression"),
        ("snapshots", {"calendar": 1350}, "in quotes"),
        ("snapshots", {"calendar": "2020-*-* 03:00"}, "does not recur"),
        ("snapshots", {"name": "n" * 47}, "1 to 46"),
        ("snapshots", {"keep": 0}, "at least 1"),
        ("snapshots", {"vm": "other"}, "no volume among those declared"),
        ("snapshots", {"skip": ["root"]}, "no volume 'root' to skip"),
        ("snapshots", {"skip": "data,swap"}, "all of the VM's volumes"),
        ("snapshots", {"calendar": "weekly"}, "declared 2 times"),
        ("backups", {"vm": "db"}, "'far' is in no pool"),
        ("backups", {"folder": "backups"}, "absolute path"),
        ("backups", {"folder": "/dev/shm/no/such"}, "Is its file system mounted"),
        ("backups", {"folder": "/dev/null"}, "not a folder"),
        ("backups", {"folder": "/"}, "on the root file system"),
        ("backups", {"max_age": 36}, "with a unit"),
        ("backups", {"folder": "/dev/../dev/shm/"}, "declared 2 times"),
    ],
)
def test_the_preflight_refuses(kind, change, cause):
    good = SNAPSHOTS if kind == "snapshots" else BACKUPS
    with pytest.raises(RefusalError, match=cause):
        checked(**{kind: [good, good | change]})
