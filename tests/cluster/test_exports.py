"""A storage domain's pvfsd as a process, under the sanitizers, with hosts' pvfsd as initiators."""

import json
import signal
import socket
import subprocess
import time

import pytest

from harness.disks import Disk, same
from harness.domain import (
    NQN_PREFIX,
    DomainProcess,
    Initiator,
    allow,
    attach_controller,
    connect_volume,
    export_of,
    free_port,
    host_nqn,
    new_key,
)
from harness.process import BUILD, CPUS, run, wait_until
from harness.strace import Strace
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status, Type

A, B = host_nqn("a"), host_nqn("b")
# Past 2^63, which JSON readers may not reach.
OLD, NEW, NEWER = 0x1111, 0xFEDC_BA98_7654_3210, 0x3333


def sector(byte):
    return bytes([byte]) * 512


@pytest.fixture
def start_domain(folder):
    """Each on the same state and port. Unless the test kills it, it must exit cleanly."""
    port, started = free_port(), []

    def start(**options):
        started.append(DomainProcess(folder / "domain", port, **options))
        return started[-1]

    yield start
    statuses = [domain.stop() for domain in started if domain.child.returncode is None]
    log = (folder / "domain/pvfsd.log").read_text()
    print(log)
    assert not any(statuses)
    assert not [word for word in ("Sanitizer", "runtime error", "DHHC-1") if word in log]


@pytest.fixture
def domain(start_domain, folder, key):
    """Volume `disk`, which host A may use."""
    domain = start_domain()
    domain.add_pool(domain.add_file_bdev("file", make_file(folder / "file", 128)))
    domain.add_volume("disk", 16)
    allow(domain, "disk", A, key)
    return domain


def test_a_volume_is_a_namespace_that_flushes_and_grows(domain, key, start_host, connect):
    host = start_host()
    path = connect_volume(host, domain.port, "disk", A, key)
    (bdev,) = host.call("bdev_get_bdevs", name=host.volume("disk")["base_bdev"])
    assert bdev["uuid"] == domain.volume("disk")["uuid"]
    assert bdev["name"].endswith("n1")

    # First writes would each be committed too.
    run(BUILD / "tests/ringcheck", path)
    with Strace(domain, "trace=fdatasync") as trace:
        run(BUILD / "tests/ringcheck", path)
    assert len(trace.calls()) == 5

    ring = connect(path).ring
    assert ring.clear(Type.DISCARD, 0, 4 * MIB) == Status.OK
    assert ring.clear(Type.WRITE_ZEROES, 4 * MIB, 512) == Status.OK
    assert ring.read(4 * MIB - 512, 1536) == bytes(1024) + sector(5)
    wait_until(lambda: domain.page().value("volume_connected", volume="disk"), "the metric")
    # After each write and the zeroing, which leaves none for the guest's own flushes.
    assert domain.page().value("requests_total", volume="disk", op="flush") == 11

    domain.ctl("volume", "resize", "disk", "24M")

    def blocks():
        return host.call("bdev_get_bdevs", name=bdev["name"])[0]["num_blocks"]

    wait_until(lambda: blocks() * 512 == 24 * MIB, "the new size")
    with pytest.raises(RpcError, match="is attached"):
        domain.call("bdev_pvfs_delete", name="disk")


def test_a_volume_moves_under_its_host(domain, key, start_host, connect, folder):
    domain.add_pool(domain.add_file_bdev("second", make_file(folder / "second", 64)), "other")
    disk = Disk(connect(connect_volume(start_host(), domain.port, "disk", A, key)), 16 * MIB)
    disk.write(0, 8 * MIB)
    for pool in ("other", "pool"):
        domain.call("bdev_pvfs_move", name="disk", pool=pool)
        while domain.call("pvfs_job_list"):
            disk.churn(5)
        assert domain.volume("disk")["pool"] == pool
        assert same(disk.read(), disk.model)
    with pytest.raises(RuntimeError, match="only pvfsd"):
        domain.ctl("backup", "create", "vm", folder / "store")


def test_forced_writes_and_refused_commands(domain, key, start_host):
    host = start_host()
    disk = Initiator(host, domain.port, "disk", A, key)
    assert disk.write(0, sector(1)) == 0
    for forced in (False, True):
        with Strace(domain, "trace=fdatasync") as trace:
            assert disk.write(0, sector(1), forced) == 0
        assert len(trace.calls()) == forced

    invalid_opcode, out_of_range, read_only = 0x01, 0x80, 0x182
    assert disk.command(0x19, [1], bytes(32))[0] == invalid_opcode  # Copy
    assert disk.write(16 * MIB // 512, sector(1)) == out_of_range

    domain.call("pvfs_snapshot_create", volume="disk", name="then")
    domain.call("bdev_pvfs_clone", snapshot="then", name="clone", vm="vm", read_only=True)
    allow(domain, "clone", A, key)
    clone = Initiator(host, domain.port, "clone", A, key)
    assert clone.write(0, sector(2)) == read_only
    assert clone.read(0) == sector(1)
    assert domain.volume("clone")["errors"] == 1


def test_a_first_write_outlives_the_domains_memory(domain, start_domain, key, start_host):
    """From a host that does not flush, and would never learn of the loss."""
    host = start_host()
    disk = Initiator(host, domain.port, "disk", A, key)
    assert disk.write(0, sector(1)) == 0
    domain.stop(signal.SIGKILL)
    host.call("bdev_nvme_detach_controller", name=disk.name)
    (journal,) = domain.run_dir.glob("*.journal")
    journal.unlink()

    domain = start_domain()
    domain.wait_for(lambda: domain.volume("disk")["online"], "the volume")
    assert Initiator(host, domain.port, "disk", A, key).read(0) == sector(1)


def test_only_allowed_hosts_with_their_keys_connect(domain, start_domain, key, start_host, folder):
    host, other_key = start_host(), new_key(folder / "other")
    domain.add_volume("second", 4)
    allow(domain, "second", B, other_key)

    def check(domain):
        for volume, nqn, its_key in [
            ("disk", B, key),
            ("disk", B, other_key),
            ("disk", B, None),
            ("disk", A, other_key),
            ("disk", A, None),
            ("second", A, key),
            ("missing", A, key),
        ]:
            with pytest.raises(RpcError):
                attach_controller(host, domain.port, volume, nqn, its_key)
        assert host.call("bdev_get_bdevs") == []
        assert not domain.volume("disk")["connected"]
        name = attach_controller(host, domain.port, "disk", A, key)
        assert export_of(domain, "disk")["hosts"] == [{"nqn": A, "connections": 1}]
        host.call("bdev_nvme_detach_controller", name=name)
        wait_until(lambda: not domain.volume("disk")["connected"], "the host to leave")

    check(domain)
    assert f"does not allow host '{B}'" in domain.log
    domain.stop(signal.SIGKILL)
    domain = start_domain()
    domain.wait_until_online("second")
    check(domain)

    allow(domain, "disk", A, other_key)
    with pytest.raises(RpcError):
        attach_controller(host, domain.port, "disk", A, key)
    attach_controller(host, domain.port, "disk", A, other_key)


def test_a_denied_host_is_cut_off_until_it_is_allowed(
    domain, start_domain, key, start_host, connect, folder
):
    ring = connect(connect_volume(start_host(), domain.port, "disk", A, key)).ring
    assert ring.write(0, sector(1)) == Status.OK
    domain.ctl("export", "deny", "disk", A)
    assert not domain.volume("disk")["connected"]

    mark = b"a late write" * 64 + bytes(256)
    late = ring.submit(Type.WRITE, 0, ring.memory.readable(mark))
    domain.stop(signal.SIGKILL)
    domain = start_domain()
    time.sleep(2.5)
    assert not ring.done(late)
    assert export_of(domain, "disk")["hosts"] == []
    assert mark not in (folder / "file").read_bytes()

    allow(domain, "disk", A, key)
    assert ring.wait(late) == Status.OK
    assert mark in (folder / "file").read_bytes()


def test_keys_stay_secret_and_are_durable_before_the_answer(domain, key, folder):
    with Strace(domain, "trace=fsync,rename,sendto") as trace:
        domain.call("pvfs_export_allow", volume="disk", host_nqn=B, key=key.read_text())
    order = [
        name for line in trace.calls() for name in ("fsync", "rename", "sendto") if name in line
    ]
    assert order[:4] == ["fsync", "rename", "fsync", "sendto"]

    secret = key.read_text().split(":")[2]
    shown = [domain.ctl("export", "list"), domain.rpc_py("pvfs_export_list"), domain.log]
    shown += [domain.ctl("volume", "list", "--json")]
    shown += [domain.rpc_py("--dry-run", "pvfs_export_allow", "disk", A, "--key-file", key)]
    with pytest.raises(RuntimeError, match="no volume 'other'") as refusal:
        domain.rpc_py("pvfs_export_allow", "other", A, "--key-file", key)
    assert not [text for text in [*shown, str(refusal.value)] if secret in text]
    assert A in shown[0]
    assert NQN_PREFIX + "disk" in shown[0]

    files = [path for path in (folder / "domain").rglob("*") if path.is_file()]
    (stored,) = (path for path in files if secret.encode() in path.read_bytes())
    assert [path.stat().st_mode & 0o777 for path in (stored, key)] == [0o600, 0o600]


def test_typed_key_files_and_bad_input(domain, key, start_host, folder):
    text, typed = key.read_text(), folder / "typed"
    host = start_host()
    for number, encoding in enumerate(["utf-8", "utf-8-sig"]):
        typed.write_bytes(f" {text}\r\n\r\n".encode(encoding))
        allow(domain, "disk", host_nqn(f"typed{number}"), typed)
        name = attach_controller(host, domain.port, "disk", host_nqn(f"typed{number}"), key)
        host.call("bdev_nvme_detach_controller", name=name)

    before = export_of(domain, "disk")["hosts"]
    for content in ("", "secret", f"{text}\n{text}"):
        typed.write_text(content)
        with pytest.raises(RuntimeError, match="does not hold just one key"):
            allow(domain, "disk", B, typed)
    typed.write_text(text, "utf-16")
    with pytest.raises(RuntimeError, match="save it as UTF-8"):
        allow(domain, "disk", B, typed)
    with pytest.raises(RuntimeError, match="copy its state disk instead"):
        domain.rpc_py("save_config")
    with pytest.raises(RuntimeError, match="File exists"):
        new_key(key)
    with pytest.raises(RuntimeError, match="is no storage domain"):
        host.ctl("export", "list")

    damaged = text[:12] + ("A" if text[12] != "A" else "B") + text[13:]
    for change, message in [
        ({"key": damaged}, "checksum is wrong"),
        ({"key": "DHHC-1:00:AAAA:"}, "32, 48 or 64 bytes"),
        ({"key": "DHHC-1:00::"}, "not of the form"),
        ({"key": text.replace(":00:", ":04:")}, "not of the form"),
        ({"key": text * 2}, "up to 103 bytes"),
        ({"key": 7}, "'key' is not one line of text"),
        ({"host_nqn": "kvm1"}, "is not a name like"),
        ({"host_nqn": A + "\0b"}, "one line of text"),
        ({"host_nqn": A + "x" * 223}, "up to 223 bytes"),
        ({"volume": "../state"}, "there is no volume"),
        ({"colour": "red"}, "unknown"),
    ]:
        with pytest.raises(RpcError, match=message):
            domain.call(
                "pvfs_export_allow", **{"volume": "disk", "host_nqn": B, "key": text} | change
            )
    with pytest.raises(RpcError, match="'key' is missing"):
        domain.call("pvfs_export_allow", volume="disk", host_nqn=B)
    with pytest.raises(RpcError, match="does not allow host"):
        domain.call("pvfs_export_deny", volume="disk", host_nqn=B)
    assert [item["nqn"] for item in export_of(domain, "disk")["hosts"]] == [
        item["nqn"] for item in before
    ]

    for number in range(64 - len(before)):
        domain.call("pvfs_export_allow", volume="disk", host_nqn=host_nqn(f'"{number}'), key=text)
    with pytest.raises(RpcError, match="has 64 hosts"):
        domain.call("pvfs_export_allow", volume="disk", host_nqn=B, key=text)


def test_a_preempted_host_stays_fenced_through_restarts(domain, start_domain, key, start_host):
    allow(domain, "disk", B, key)
    old = Initiator(start_host("a"), domain.port, "disk", A, key)
    new = Initiator(start_host("b"), domain.port, "disk", B, key)
    assert (old.register(OLD), old.reserve(OLD), old.write(0, sector(1))) == (0, 0, 0)
    assert new.register(NEWER) == 0
    assert new.write(0, sector(2)) == new.reserve(NEWER) == Initiator.CONFLICT

    with Strace(domain, "trace=fsync,rename") as trace:
        assert new.reserve(NEWER, preempting=OLD) == 0
    assert ["rename" in line for line in trace.calls()] == [False, True, False]
    assert new.register(NEW, replacing=NEWER) == 0

    for number, how in enumerate([None, signal.SIGKILL, signal.SIGTERM]):
        if how:
            assert domain.stop(how) in (0, -signal.SIGKILL)
            domain = start_domain(cores=CPUS[-2:])
            old.wait_for_connection(domain, "disk", A)
            new.wait_for_connection(domain, "disk", B)
        assert new.write(0, sector(10 + number)) == 0
        assert old.write(0, sector(3)) == Initiator.CONFLICT
        assert old.command(0x08, [0, 0, 0])[0] == Initiator.CONFLICT  # Write Zeroes
        assert old.read(0) == sector(10 + number)
        assert old.registrants() == {NEW: True}

    # The same name, with the identifier of a new process.
    new.host.stop(signal.SIGKILL)
    again = Initiator(start_host("b"), domain.port, "disk", B, key)
    assert again.write(0, sector(4)) == Initiator.CONFLICT
    assert (again.register(NEWER), again.reserve(NEWER, preempting=NEW)) == (0, 0)
    assert again.write(0, sector(4)) == 0
    assert [each["key"] for each in export_of(domain, "disk")["reservation"]["registrants"]] == [
        NEWER
    ]


def test_a_preemption_waits_for_the_old_holders_writes(
    start_domain, key, start_host, folder, connect
):
    domain = start_domain()
    file = make_file(folder / "file", 16)
    domain.export("disk", domain.add_delay_bdev("slow", domain.add_file_bdev("file", file), 0))
    for nqn in (A, B):
        allow(domain, "disk", nqn, key)
    old, new = start_host("a"), Initiator(start_host("b"), domain.port, "disk", B, key)
    ring = connect(connect_volume(old, domain.port, "disk", A, key)).ring
    assert ring.run(Type.FLUSH) == Status.OK
    (holder,) = new.registrants()

    for kind in ("avg_write", "p99_write"):
        delay = {"latency_type": kind, "latency_us": 2_000_000}
        domain.call("bdev_delay_update_latency", delay_bdev_name="slow", **delay)
    ring.submit(Type.WRITE, 0, ring.memory.readable(sector(1)))
    wait_until(lambda: domain.volume("disk")["requests"]["write"], "the write")

    def ended():
        name = "request_duration_seconds_count"
        return domain.page().value(name, volume="disk", op="write")

    old.freeze()
    assert not ended()
    assert (new.register(NEW), new.reserve(NEW, preempting=holder)) == (0, 0)
    assert ended() == 1


def test_a_reservation_that_cannot_be_saved_does_not_hold(domain, key, start_host, folder):
    allow(domain, "disk", B, key)
    old = Initiator(start_host("a"), domain.port, "disk", A, key)
    new = Initiator(start_host("b"), domain.port, "disk", B, key)
    assert (old.register(OLD), old.reserve(OLD), new.register(NEW)) == (0, 0, 0)

    obstacle = domain.state_dir / f"exports/{domain.volume('disk')['serial']}.reservation.new"
    obstacle.mkdir()
    assert new.reserve(NEW, preempting=OLD) != 0
    assert "cannot save" in domain.log
    obstacle.rmdir()
    old.wait_for_connection(domain, "disk", A)
    new.wait_for_connection(domain, "disk", B)
    assert new.registrants() == {OLD: True, NEW: False}
    assert new.reserve(NEW, preempting=OLD) == 0


def test_hosts_wait_while_a_volume_is_offline(
    domain, start_domain, key, start_host, folder, connect
):
    host = start_host()
    ring = connect(connect_volume(host, domain.port, "disk", A, key)).ring
    assert ring.write(0, sector(1)) == Status.OK

    (folder / "file").rename(folder / "away")
    domain.call("bdev_uring_delete", name="file")
    wait_until(lambda: not export_of(domain, "disk")["online"], "the volume to go")
    write = ring.submit(Type.WRITE, 1, ring.memory.readable(sector(2)))
    assert domain.stop() == 0
    domain = start_domain()
    allow(domain, "disk", B, key)
    time.sleep(2.5)
    assert not ring.done(write)
    assert host.volume("disk")["online"]

    (folder / "away").rename(folder / "file")
    assert ring.wait(write) == Status.OK
    assert ring.read(0, 1024) == sector(1) + sector(2)
    assert [item["nqn"] for item in export_of(domain, "disk")["hosts"]] == [A, B]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_restarts_under_load_fail_no_request(domain, start_domain, key, start_host, connect, how):
    ring = connect(connect_volume(start_host(), domain.port, "disk", A, key)).ring
    for turn in range(3):
        blocks = [bytes([turn * 64 + n]) * 65536 for n in range(40)]
        writes = [
            ring.submit(Type.WRITE, n * 128, ring.memory.readable(block, 4096))
            for n, block in enumerate(blocks)
        ]
        ring.wait(writes[0])
        assert domain.stop(how) in (0, -signal.SIGKILL)
        domain = start_domain(cores=CPUS[-2:])
        assert {ring.wait(write) for write in writes} == {Status.OK}
        assert ring.read(0, 40 * 65536) == b"".join(blocks)


def test_hosts_go_with_a_volume_but_outlast_an_import(domain, key):
    domain.call("pvfs_pool_remove", name="pool")
    time.sleep(1.5)
    domain.call("pvfs_pool_import", base_bdev="file")
    assert [item["nqn"] for item in export_of(domain, "disk")["hosts"]] == [A]

    domain.call("bdev_pvfs_delete", name="disk")
    domain.add_volume("disk", 4)
    assert export_of(domain, "disk")["hosts"] == []
    wait_until(lambda: not list((domain.state_dir / "exports").iterdir()), "the key to go")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"format": 1', '"format": 2', "upgrade pvfsd"),
        (":a", ":b", "checksum"),
        ("]", "", "not JSON"),
    ],
)
def test_a_damaged_or_newer_file_keeps_its_volume_offline(domain, start_domain, old, new, reason):
    domain.add_volume("second", 4)
    (file,) = (domain.state_dir / "exports").iterdir()
    assert domain.stop() == 0
    whole = file.read_text()
    assert json.loads(whole)["format"] == 1
    file.write_text(whole.replace(old, new))

    domain = start_domain()
    domain.wait_until_online("second")
    assert reason in domain.volume("disk")["reason"]
    assert reason in domain.ctl("export", "list")
    with pytest.raises(RpcError, match=reason):
        domain.call("pvfs_export_deny", volume="disk", host_nqn=A)
    assert file.read_text() == whole.replace(old, new)
    file.write_text(whole)
    domain.wait_until_online("disk")


def test_flags_and_idle_sleep(domain, folder):
    def refusal(*flags):
        command = [BUILD / "asan/pvfsd-domain", "--metrics=off", "--memory=512M", *flags]
        command += ["--run-dir", folder / "run", "--state-dir", folder / "state"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert "Sanitizer" not in done.stderr
        return done.returncode, "--listen:" in done.stderr

    for address in ("127.0.0.1", "localhost:4420", "127.0.0.1:0", "::1:4420", ":4420", "[]:1"):
        assert refusal("--listen", address) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert refusal("--listen", f"127.0.0.1:{taken.getsockname()[1]}") == (1, True)

    def slept():
        return sum(s.value for s in domain.page().find("reactor_seconds_total", mode="asleep"))

    wait_until(lambda: slept() > 1, "a second of sleep")
