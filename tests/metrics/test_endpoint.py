"""What /metrics says, and what a scraper can do to pvfsd."""

import contextlib
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.process import BUILD, CLIENT_CPUS, REACTOR_CPU, wait_until
from harness.prometheus import get
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

ODD = 'a "b" \\n {c}, <d> é%s'


def test_counts_are_exact_and_pass_promtool(daemon, connect):
    daemon.add_pool(daemon.add_memory_bdev("memory", 64))
    client = connect(daemon.add_volume("disk", 16, vm=ODD, thin=True, max_mbps=900))
    ring = client.ring
    ring.want_interrupts(True)
    for _ in range(3):
        assert ring.write(8192, bytes(4096)) == Status.OK
    ring.read(8192, 1024)
    assert ring.run(Type.FLUSH) == ring.clear(Type.DISCARD, 0, 8192) == Status.OK
    assert ring.write(16 * MIB, bytes(512)) == Status.IOERR
    os.eventfd_write(ring.kick, 2)
    wait_until(lambda: daemon.page().value("volume_allocated_bytes") == 64 << 10, "an inventory")

    page, ours = daemon.page(), {"vm": ODD, "volume": "disk"}
    for op, count in {"read": 1, "write": 4, "flush": 1, "discard": 1, "write_zeroes": 0}.items():
        assert page.value("requests_total", op=op, **ours) == count
    assert page.value("request_duration_seconds_count", op="write") == 4
    assert (
        page.value("scheduler_wait_seconds_count")
        == page.value("device_duration_seconds_count")
        == 7
    )
    expected = {
        "request_errors_total": 1,
        "requests_in_flight": 0,
        "kicks_total": 2,
        "interrupts_total": os.eventfd_read(ring.call),
        "volume_connected": 1,
        "vm_max_bytes_per_second": 9e8,
        "pool_used_bytes": 64 << 10,
    }
    assert {name: page.value(name) for name in expected} == expected
    assert page.value("request_bytes_total", op="write") == 3 * 4096
    subprocess.run(
        ["promtool", "check", "metrics"], input=page.text, text=True, timeout=60, check=True
    )

    client.close()
    wait_until(lambda: daemon.page().value("volume_connected") == 0, "the client to go")
    daemon.call("bdev_pvfs_delete", name="disk")
    assert not [sample for sample in daemon.page().samples if "vm" in sample.labels]


def test_a_cap_and_a_neighbour_show_as_waits_in_the_scheduler(daemon, connect):
    slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("a", 1), 50_000)
    bulk = connect(daemon.export("bulk", slow, vm="bulk", device="d"))
    policy = {"priority": "high", "max_iops": 10, "latency_target_us": 20_000}
    high = connect(daemon.export("db", daemon.add_memory_bdev("b", 1), device="d", **policy))
    for _ in range(4):
        high.ring.read(0, 512)
    request = bulk.ring.submit(Type.READ, 0, bulk.memory.writable(MIB))
    wait_until(lambda: daemon.page().value("requests_in_flight", vm="bulk") == 1, "the request")
    assert bulk.ring.wait(request) == Status.OK

    page = daemon.page()
    assert page.value("throttled_requests_total", vm="vm", reason="cap") >= 1
    assert page.value("late_requests_total", vm="vm") >= 1
    assert page.value("throttled_requests_total", vm="bulk", reason="neighbour") == 1
    assert page.value("throttled_requests_total", vm="bulk", reason="cap") == 0
    for vm in ("vm", "bulk"):
        waiting, in_device = (
            page.value(f"{name}_seconds_sum", vm=vm)
            for name in ("scheduler_wait", "device_duration")
        )
        assert waiting >= 0.05
        assert waiting + in_device == pytest.approx(
            page.value("request_duration_seconds_sum", vm=vm, op="read")
        )


def test_an_offline_volume_keeps_its_counts(daemon, folder, connect):
    daemon.add_pool(daemon.add_file_bdev("file", make_file(folder / "file", 32)))
    connect(daemon.add_volume("disk", 1)).ring.read(0, 512)
    (folder / "file").unlink()
    daemon.call("bdev_uring_delete", name="file")
    wait_until(lambda: daemon.page().value("volume_online") == 0, "the volume to go")
    page = daemon.page()
    assert (page.value("pool_online"), page.find("pool_size_bytes")) == (0, [])
    assert page.value("requests_total", op="read") == 1


def test_exits_are_absent_with_a_reason_and_never_zero(daemon, socket_path, connect):
    assert daemon.page().value("vm_exits_unavailable", reason="not_connected") == 1
    connect(socket_path)
    page = daemon.page()
    (why,) = page.find("vm_exits_unavailable")
    assert why.labels["reason"] in ("no_kvm_in_debugfs", "not_a_kvm_guest", "permission_denied")
    assert page.find("vm_exits_total") == page.find("vm_exit_kinds_total") == []


def test_a_scrape_neither_wakes_a_reactor_nor_runs_on_its_core(start_daemon, connect):
    daemon = start_daemon(flags=["--idle-sleep=10ms"])
    ring = connect(daemon.export("disk", daemon.add_memory_bdev("memory", 1))).ring
    wait_until(lambda: ring.wants_kicks, "sleep")

    def asleep():
        return daemon.page().value("reactor_seconds_total", core=str(REACTOR_CPU), mode="asleep")

    wait_until(lambda: asleep() > 0.3, "time asleep")
    assert ring.wants_kicks
    tasks = Path(f"/proc/{daemon.child.pid}/task").iterdir()
    servers = [int(task.name) for task in tasks if "civetweb" in (task / "comm").read_text()]
    assert {frozenset(os.sched_getaffinity(task)) for task in servers} == {frozenset(CLIENT_CPUS)}


def test_stalled_scrapers_harm_nothing(daemon, socket_path, connect):
    host, port = daemon.metrics_address.split(":")
    with contextlib.ExitStack() as stack:
        for request in [
            b"",
            b"GET /metr",
            b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n" * 500,
            b"\0" * 99,
        ] * 3:
            stack.enter_context(socket.create_connection((host, port))).sendall(request)
        assert connect(socket_path).ring.write(0, bytes(512)) == Status.OK
        daemon.export("other", daemon.add_memory_bdev("other-memory", 1))
        assert daemon.page().value("requests_total", volume="disk", op="write") == 1
        stack.enter_context(socket.create_connection((host, port)))
        assert daemon.stop() == 0


def test_volumes_come_and_go_under_scrapes(daemon):
    daemon.add_memory_bdev("memory", 1)
    address = daemon.metrics_address
    with ThreadPoolExecutor(3) as scrapers:
        pages = [scrapers.submit(get, address, "/metrics") for _ in range(300)]
        while not pages[-1].done():
            daemon.export("disk", "memory")
            daemon.call("bdev_pvfs_delete", name="disk")
    assert all(b"pvfs_build_info" in page.result() for page in pages)


def test_an_address_in_use_is_named_and_off_is_off(daemon, start_daemon, folder):
    command = [BUILD / "bin/pvfsd", "--run-dir", folder / "r", "--state-dir", folder / "s"]
    command += ["--metrics", daemon.metrics_address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert f"cannot listen at {daemon.metrics_address}" in done.stderr
    with pytest.raises(RpcError, match="serves no metrics"):
        start_daemon(folder / "off", flags=["--metrics=off"]).page()
