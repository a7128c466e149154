"""Shares on pvfsd's page: a real server's, and records that a taken-over one could write."""

import contextlib
import fcntl
import os
import struct
import subprocess

from harness.fuse import ROOT, Fuse
from harness.process import BUILD, wait_until
from harness.share import Share


def record(vm, name, version=1, kicks=0):
    """It ends early, as an older release's would."""
    return struct.pack("<Q256s256s4096s16s48sQQ", version, vm, name, b"/p", b"", b"1", 1, kicks)


def test_a_vm_with_only_a_share_is_seen_also_after_a_restart(start_daemon, folder, connect):
    first = start_daemon(program=BUILD / "bin/pvfsd")
    with Share(folder, folder, "--vm=web", "--cache=never", tag="src") as share:
        Fuse(connect(share.socket, start=False)).getattr(ROOT)
        assert first.stop() == 0
        daemon = start_daemon()

        page, ours = daemon.page(), {"vm": "web", "volume": "share:src"}
        counts = {s.labels["op"]: s.value for s in page.find("requests_total", **ours)}
        idle = ("read", "write", "flush", "lookup", "open", "readdir", "change", "lock")
        assert counts == dict.fromkeys(idle, 0) | {"getattr": 1, "other": 1}
        assert page.value("request_duration_seconds_count", op="getattr", **ours) == 1
        assert page.value("share_info", path=str(folder), cache="never", **ours) == 1
        assert page.value("volume_connected", **ours) == 1
        assert daemon.ctl("top", "--interval=0.2").splitlines()[-1].split()[:2] == ["web", "none"]
    assert not [sample for sample in daemon.page().samples if "vm" in sample.labels]


def test_no_record_spoils_the_page(daemon, socket_path):
    records = daemon.run_dir / "shares"
    odd = b'\xc3\xa9"\\\n\xff\xc0\x80\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82'
    live = {
        "1.stats": record(b"vm", b"a\xfe", kicks=2),
        "2.stats": record(b"vm", b"a\xff", kicks=3),
        "3.stats": record(odd, b"n" * 256),
        "4.stats": struct.pack("<Q", 1),
        "5.stats": record(b"vm", b"newer", version=2),
        "6.stats": b"",
        "other": record(b"vm", b"linked"),
    }
    (records / "7.stats").write_bytes(record(b"vm", b"dead"))
    (records / "8.stats").symlink_to("other")
    (records / "9.stats").mkdir()
    os.mkfifo(records / "10.stats")
    with contextlib.ExitStack() as files:
        for name, content in live.items():
            file = files.enter_context((records / name).open("wb", buffering=0))
            file.write(content)
            fcntl.lockf(file, fcntl.LOCK_EX)
        wait_until(lambda: daemon.page().find("volume_info"), "an inventory")
        page = daemon.page()

    kicks = {(s.labels["vm"], s.labels["volume"]): s.value for s in page.find("kicks_total")}
    assert kicks == {
        ("vm", "disk"): 0,
        ("vm", "share:a?"): 5,
        ('é"\\' + "?" * 13, "share:" + "n" * 255): 0,
        ("?", "share:?"): 0,
    }
    assert [s.labels["priority"] for s in page.find("vm_info", vm="vm")] == ["normal"]
    series = [(s.name, *sorted(s.labels.items())) for s in page.samples]
    assert len(series) == len(set(series))
    subprocess.run(
        ["promtool", "check", "metrics"], input=page.text, text=True, timeout=60, check=True
    )
