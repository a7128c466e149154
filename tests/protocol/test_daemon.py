"""pvfsd as a process: flags, folders, signals and system calls."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness.process import BUILD, CLIENT_CPUS, CPUS, REACTOR_CPU, run
from harness.ringload import Load, ringload
from harness.strace import Strace
from harness.targets import Pvfsd


def refusal(folder, *flags):
    command = [BUILD / "asan/pvfsd", "--run-dir", folder / "r", "--state-dir", folder / "s", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode in (1, 2)
    assert "Sanitizer" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--colour"], "unrecognized option '--colour'"),
        (["extra"], "unexpected argument 'extra'"),
        (["--cores"], "requires an argument"),
        *[(["--cores", bad], "not a list of CPUs") for bad in ["", "a", "1-0", "0,", "-1", "0x3"]],
        (["--cores", "511"], "CPU 511 is not available"),
        (["--cores", "99999999999999999999"], "is not available"),
        *[(["--memory", bad], "not a size") for bad in ["", "1024", "1.5G", "2 GiBs", "-1G"]],
        *[(["--memory", bad], "not between") for bad in ["1M", "65G", "99999999999999999999G"]],
        *[(["--metrics", bad], "not ADDR:PORT") for bad in ["9440", ":1", "a:65536", "a:b"]],
        *[(["--idle-sleep", bad], "not auto, off, or a") for bad in ["5", "0s", "2h", "3601s"]],
        (["--run-dir", ""], "--run-dir: the path is empty"),
        (["--run-dir", "/dev/null"], "--run-dir: /dev/null is not a directory"),
        (["--state-dir", "/dev/null/x"], "--state-dir: cannot make /dev/null/x"),
    ],
)
def test_bad_flags(folder, flags, cause):
    assert cause in refusal(folder, *flags)


def test_a_run_dir_too_long_for_a_socket(folder):
    assert "too long for a socket" in refusal(folder, "--run-dir", folder / ("x" * 100))


@pytest.mark.parametrize("size", ["1G", "1 GiB", "1024mb"])
def test_flags_as_people_type_them(start_daemon, size):
    cores = " , ".join(map(str, CPUS[-2:]))
    daemon = start_daemon(flags=["--memory", size, "--cores", cores, "--metrics", "127.0.0.1:0"])
    assert [r["lcore"] for r in daemon.call("framework_get_reactors")["reactors"]] == CPUS[-2:]


def test_two_daemons_cannot_share_a_folder(daemon, folder, socket_path):
    assert "another pvfsd is using" in refusal(folder, "--run-dir", daemon.run_dir)
    assert "another pvfsd is using" in refusal(folder, "--state-dir", daemon.state_dir)
    assert socket_path.exists()


def test_a_restart_after_kill_clears_old_sockets(start_daemon):
    daemon = start_daemon()
    path = daemon.export("disk", daemon.add_memory_bdev("memory", 1))
    daemon.stop(signal.SIGKILL)
    (daemon.state_dir / "state.json").unlink()
    assert start_daemon().stop(signal.SIGINT) == 0
    assert not path.exists()


def test_blocking_threads_keep_off_the_reactors_core(daemon, socket_path):
    tasks = Path(f"/proc/{daemon.child.pid}/task").iterdir()
    cpus = {
        (task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name)) for task in tasks
    }
    assert cpus[f"reactor_{REACTOR_CPU}"] == {REACTOR_CPU}
    assert cpus["pvfs-vhost"] == set(CLIENT_CPUS)


def test_requests_cost_no_system_call(folder):
    with Pvfsd(folder, flags=["--idle-sleep=off"]) as daemon:
        path = daemon.export("disk", daemon.add_memory_bdev("null", 16, "null"))
        # SPDK's RPC server tries accept() on a timer, load or no load.
        with Strace(daemon, "trace=!accept,accept4") as trace:
            (result,) = ringload(1, Load(path, "write", 32))
        by_reactor = [call for call in trace.calls() if int(call.split()[0]) == daemon.child.pid]
        volume = daemon.volume("disk")

    assert volume["requests"]["write"] == result["requests"] > 10_000
    assert len(by_reactor) < 30, by_reactor
    assert result["kicks"] == volume["kicks"] == volume["interrupts"] == 0


def test_the_module_works_in_another_spdk_program(folder):
    config = [
        {
            "method": "bdev_malloc_create",
            "params": {"name": "m", "num_blocks": 64, "block_size": 512},
        },
        {
            "method": "construct_pvfs_bdev",
            "params": {"name": "volume", "vm": "a", "base_bdev": "m"},
        },
    ]
    (folder / "config").write_text(
        json.dumps({"subsystems": [{"subsystem": "bdev", "config": config}]})
    )
    output = run(
        "env",
        f"RUNTIME_DIRECTORY={folder}",
        BUILD / "tests/other_app",
        folder / "config",
        f"[{REACTOR_CPU}]",
    )
    assert "read back: through the bdev API" in output
