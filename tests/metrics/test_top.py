"""pvfsctl top, in a pipe and in a real terminal."""

import json
import re

from harness.process import BUILD, CLIENT_CPUS, Process, run, wait_until
from harness.ringload import Load, command


def row(text, vm):
    lines = text.splitlines()
    headers = next(line for line in lines if line.startswith("VM ")).split()
    return dict(
        zip(headers, next(line for line in lines if line.startswith(vm)).split(), strict=True)
    )


def test_it_tells_the_drive_from_a_cap(daemon, folder):
    slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("a", 1), 20_000)
    loads = [Load(daemon.export("one", slow, vm="slow-drive"))]
    loads += [Load(daemon.export("two", daemon.add_memory_bdev("b", 1), vm="capped", max_iops=100))]
    daemon.export("three", daemon.add_memory_bdev("c", 1), vm="idle")
    with Process(command(60, *loads), folder / "load.log", CLIENT_CPUS):
        wait_until(lambda: daemon.volume("two")["requests"]["read"], "the load")
        text = daemon.ctl("top", "--interval", 1)
        figures = json.loads(daemon.ctl("top", "--interval", 1, "--json"))

    assert re.fullmatch(r"\d\dms", row(text, "slow-drive")["DRIVE"])
    assert row(text, "slow-drive")["CAP"] == "0µs"
    assert row(text, "capped")["CAP"].endswith("ms")
    assert row(text, "capped")["DRIVE"].endswith("µs")
    assert (row(text, "capped")["INTR"], row(text, "capped")["EXIT"]) == ("0.00", "-")
    assert text.splitlines()[-1].split()[:5] == ["idle", "normal", "0", "0", "-"]

    vms = {vm["vm"]: vm for vm in figures["vms"]}
    assert list(vms)[-1] == "idle"
    assert vms["slow-drive"]["drive_wait_seconds"] > 0.01
    assert vms["slow-drive"]["cap_wait_seconds"] == 0 < vms["capped"]["cap_wait_seconds"]
    assert vms["capped"]["bytes_per_second"] > vms["capped"]["iops"] > 0
    assert (vms["idle"]["iops"], vms["idle"]["p99_seconds"]) == (0, None)
    assert 0 < figures["reactors"][0]["busy_ratio"] <= 1


def test_in_a_terminal(daemon, socket_path, folder):
    def tmux(*words):
        return run("tmux", "-u", "-S", folder / "tmux", *words)

    def shows(text):
        wait_until(lambda: text in tmux("capture-pane", "-p"), repr(text))

    # pytest sets these two, and curses would believe them.
    script = 'unset LINES COLUMNS; "$@"; echo ended with $?; read _'
    top = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, "top", "--interval=0.2"]
    tmux("new-session", "-d", "-x", 80, "-y", 24, "sh", "-c", script, "sh", *top)
    try:
        shows("INTR ERR")
        daemon.export("late", daemon.add_memory_bdev("m", 1), vm="%s é" * 30)
        shows("%s é%s")
        shows("INTR ERR")
        tmux("resize-window", "-x", 20, "-y", 3)
        shows("Reactors")
        tmux("resize-window", "-x", 100, "-y", 24)
        assert daemon.stop() == 0
        shows("cannot read the metrics")
        tmux("send-keys", "q")
        shows("ended with 0")
    finally:
        tmux("kill-server")
