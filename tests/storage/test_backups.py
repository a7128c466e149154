"""pvfsctl backup, with qemu-img as the judge of what it has written."""

import json
import signal
import subprocess
import time

import pytest

from harness.disks import BLOCK, Disk, image_bytes, reading, same
from harness.process import BUILD, run, wait_until
from harness.targets import MIB, RpcError, make_file


@pytest.fixture
def store(folder):
    return folder / "a store, é: %s"


def back_up(daemon, store, *words, vm="vm"):
    return int(daemon.ctl("backup", "create", vm, store, *words))


def image(store, number, volume="disk"):
    return store / f"vm/{number:06}/{volume}.qcow2"


def listed(daemon, store):
    return json.loads(daemon.ctl("backup", "list", store, "--json"))


def drive_bytes_read(daemon):
    return daemon.call("bdev_get_iostat", name="base")["bdevs"][0]["bytes_read"]


def used(daemon):
    daemon.wait_for_jobs()
    return daemon.call("pvfs_pool_list")[0]["used_bytes"]


def test_each_backup_is_its_instant(daemon, pool_file, new_disk, store, folder, connect):
    disk, expected = new_disk("disk", 17), {}

    def grow():
        daemon.ctl("volume", "resize", "disk", "+3M")
        disk.model += bytes(3 * MIB)

    def roll_back():
        disk.client.close()
        daemon.call("pvfs_snapshot_rollback", name="s1")
        disk.use(connect(daemon.volume("disk")["socket"]))
        disk.model[:] = expected[1].ljust(len(disk.model), b"\0")

    def delete_snapshots():
        for number in (2, 3):
            daemon.call("pvfs_snapshot_delete", name=f"s{number}")
        daemon.wait_for_jobs()

    disk.write(0, 6 * MIB)
    for change in (list, grow, lambda: disk.zero(MIB, 16 * MIB), delete_snapshots, roll_back, list):
        change()
        disk.churn(120)
        number = back_up(daemon, store)
        daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{number}")
        daemon.ctl("snapshot", "export", f"s{number}", folder / f"s{number}", "--format=raw")
        expected[number] = bytes(disk.model)

    assert [item["full"] for item in listed(daemon, store)] == [True] + [False] * 5
    for number, content in expected.items():
        run(
            "qemu-img",
            "compare",
            "-f",
            "qcow2",
            "-F",
            "raw",
            image(store, number),
            folder / f"s{number}",
        )
        assert same(image_bytes(image(store, number)), content)
    assert daemon.ctl("backup", "verify", "vm", store).count("is sound") == 6
    assert all(path.stat().st_mode & 0o077 == 0 for path in [store, *store.rglob("*")])


@pytest.mark.parametrize("meanwhile", ["nothing", "snapshots", "kill", "stop", "power cut"])
def test_a_hundredth_in_scattered_blocks(
    daemon, start_daemon, pool_file, new_disk, store, meanwhile
):
    disk = new_disk("disk", 48, thin=meanwhile == "snapshots")
    disk.write(0, 40 * MIB if meanwhile == "snapshots" else 48 * MIB)
    back_up(daemon, store)
    before, blocks = used(daemon), 48 * MIB // BLOCK // 100

    for third in range(3):
        if meanwhile == "snapshots":
            daemon.call("pvfs_snapshot_create", volume="disk", name=f"s{third}")
        disk.scatter(blocks // 3)
    if meanwhile == "snapshots":
        for third in range(3):
            daemon.call("pvfs_snapshot_delete", name=f"s{third}")
    elif meanwhile != "nothing":
        disk.flush()
        daemon.stop(signal.SIGTERM if meanwhile == "stop" else signal.SIGKILL)
        if meanwhile == "power cut":
            next(daemon.run_dir.glob("*.journal")).unlink()
        daemon = start_daemon()
        daemon.wait_until_online("disk")
    # No old data is kept. The thin one has written some new clusters.
    assert used(daemon) - before <= (blocks // 4 * 65536 if meanwhile == "snapshots" else 0)

    for exact in (meanwhile != "power cut", True):
        start = drive_bytes_read(daemon)
        number = back_up(daemon, store)
        assert not exact or drive_bytes_read(daemon) - start <= blocks * BLOCK
        assert image(store, number).stat().st_size < 1.5 * blocks * BLOCK
        assert same(image_bytes(image(store, number)), disk.model)


def test_a_restore_on_another_host(
    daemon, start_daemon, pool_file, new_disk, store, folder, connect
):
    vm = "../a 'vm' é%41" + "x" * 230
    disks = {"data": new_disk("data", 8, vm=vm, thin=False), "log": new_disk("log", 4, vm=vm)}
    daemon.add_volume("fixed", 1, vm=vm, read_only=True, block_size=4096, thin=True)
    daemon.call(
        "pvfs_vm_set", vm=vm, priority="high", weight=7, max_iops=90000, latency_target_us=5
    )
    daemon.export("whole", daemon.add_memory_bdev("memory", 1), vm=vm)
    with pytest.raises(RuntimeError, match="leave it out with --skip whole"):
        back_up(daemon, store, vm=vm)
    history = []
    for _ in range(2):
        for disk in disks.values():
            disk.churn(40)
        back_up(daemon, store, "--skip=whole", vm=vm)
        history.append({name: bytes(disk.model) for name, disk in disks.items()})
    assert daemon.call("pvfs_vm_list")[0]["last_backup"] >= listed(daemon, store)[1]["created"]

    other = start_daemon(folder / "other")
    other.add_pool(other.add_file_bdev("base", make_file(folder / "other.img", 64)), "another")
    other.ctl("backup", "restore", vm, store)
    other.ctl("backup", "restore", vm, store, "--backup=1", "--as=old", "--volume=log")
    with pytest.raises(RuntimeError, match="'data' already exists"):
        other.ctl("backup", "restore", vm, store)
    keys = ["vm", "serial", "size_bytes", "block_size", "thin", "read_only"]
    keys += ["priority", "weight", "max_iops", "latency_target_us"]
    for name in ("data", "log", "fixed"):
        assert [other.volume(name)[key] for key in keys] == [
            daemon.volume(name)[key] for key in keys
        ]
    assert other.volume("old-log")["serial"] != other.volume("log")["serial"]
    for name, content in [*history[1].items(), ("old-log", history[0]["log"])]:
        assert same(Disk(connect(other.volume(name)["socket"]), len(content)).read(), content)

    # The new host knows no mark, and so compares.
    back_up(other, store, vm=vm)
    last = listed(other, store)[-1]
    assert (last["full"], last["stored_bytes"] < 100_000) == (False, True)


def test_a_stream_is_a_folder_with_a_full_backup(daemon, pool_file, new_disk, folder):
    disk = new_disk("disk", 5)
    disk.churn(40)
    command = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir]
    run(
        "bash",
        "-o",
        "pipefail",
        "-c",
        '"$@" | tar -x -C "$0"',
        folder,
        *command,
        "backup",
        "create",
        "vm",
        "-",
    )
    assert same(image_bytes(image(folder, 1)), disk.model)
    disk.churn(10)
    assert back_up(daemon, folder) == 2
    assert same(image_bytes(image(folder, 2)), disk.model)

    for form in ("raw", "qcow2"):
        run(
            "bash",
            "-o",
            "pipefail",
            "-c",
            '"$@" | cat >"$0"',
            folder / form,
            *command,
            "volume",
            "export",
            "disk",
            "-",
            "--format",
            form,
        )
    assert same((folder / "raw").read_bytes(), disk.model)
    assert same(image_bytes(folder / "qcow2"), disk.model)


def test_a_stream_that_nobody_reads_ends_at_a_signal(daemon, pool_file, new_disk):
    new_disk("disk", 16).write(0, 16 * MIB)
    words = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, "backup", "create", "vm", "-"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as backup:
        try:
            backup.stdout.read(MIB)
            backup.terminate()
            wait_until(lambda: not daemon.call("pvfs_job_list"), "its job to end", 10)
        finally:
            backup.kill()


@pytest.fixture
def three(daemon, pool_file, new_disk, store):
    """The contents of three backups in one chain."""
    disk, contents = new_disk("disk", 4), {}
    for _ in range(3):
        disk.churn(30)
        contents[back_up(daemon, store)] = bytes(disk.model)
    return contents


def test_damage_is_named_and_nothing_is_lost_to_it(daemon, store, three):
    def flip(data):
        return data[:-1] + bytes([data[-1] ^ 1])

    for name, change, cause in [
        ("disk.qcow2", flip, "checksum is wrong"),
        ("disk.qcow2", lambda data: data[:-4096], "size has changed"),
        ("disk.qcow2", lambda data: data.replace(b"../000001/", b"/etc/sha/w"), "another backing"),
        ("backup.json", lambda data: data.replace(b"normal", b"high"), "checksum is wrong"),
        ("backup.json", lambda data: b"[" * 100_000, "backup.json is damaged"),
    ]:
        path = image(store, 2).with_name(name)
        sound = path.read_bytes()
        path.write_bytes(change(sound))
        with pytest.raises(
            RuntimeError, match=rf"(?s)1 is sound.*2 is not sound.*3 is not .*{cause}"
        ):
            daemon.ctl("backup", "verify", "vm", store)
        for words in (["restore", "--as=copy"], ["prune", "--keep=1"]):
            with pytest.raises(RuntimeError, match=cause):
                daemon.ctl("backup", *words, "vm", store)
        assert len(daemon.call("bdev_pvfs_list")) == 1
        path.write_bytes(sound)

    # As an editor may save it.
    path.write_bytes(b"\xef\xbb\xbf" + sound.replace(b"\n", b"\r\n"))
    daemon.ctl("backup", "verify", "vm", store)
    image(store, 1).unlink()
    back_up(daemon, store, "--keep=1")
    assert [(item["backup"], item["full"]) for item in listed(daemon, store)] == [(4, True)]
    assert same(image_bytes(image(store, 4)), three[3])


def test_no_backup_builds_on_damage_that_is_known(daemon, store, three):
    last = daemon.call("pvfs_vm_list")[0]["last_backup"]
    with image(store, 1).open("r+b") as file:
        file.seek(-9, 2)
        file.write(b"rotten")
    time.sleep(1)
    with pytest.raises(RuntimeError, match="checksum is wrong"):
        back_up(daemon, store, "--keep=1")
    assert daemon.call("pvfs_vm_list")[0]["last_backup"] == last
    assert all("damage" in item for item in listed(daemon, store))
    assert same(image_bytes(image(store, back_up(daemon, store, "--keep=1"))), three[3])


def test_two_folders_take_turns(daemon, pool_file, new_disk, store, folder):
    disk = new_disk("disk", 2)
    disk.write(0, 2 * MIB)
    back_up(daemon, store)
    for _ in range(3):
        disk.scatter(8)
        back_up(daemon, folder / "daily")
    assert image(store, back_up(daemon, store)).stat().st_size < 32 * BLOCK
    assert same(image_bytes(image(store, 2)), disk.model)


def killed_at(daemon, calls, count, *words):
    """Whether pvfsctl got as far as that one of those system calls, and was killed there."""
    tracer = [
        "strace",
        "-o",
        "/dev/null",
        f"-etrace={calls}",
        f"-einject={calls}:signal=KILL:when={count}",
    ]
    command = [*tracer, BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, *words]
    status = subprocess.run(command, capture_output=True, timeout=120, check=False).returncode
    assert status in (0, -signal.SIGKILL)
    return status != 0


def test_a_prune_that_is_killed_at_each_step(daemon, store, folder, three):
    run("cp", "-a", store, folder / "before")
    for count in range(1, 20):
        run("sh", "-c", 'rm -r "$0"; cp -a "$1" "$0"', store, folder / "before")
        was_killed = killed_at(daemon, "rename", count, "backup", "prune", "vm", store, "--keep=2")
        daemon.ctl("backup", "verify", "vm", store)
        daemon.ctl("backup", "prune", "vm", store, "--keep=2")
        assert sorted(path.name for path in store.glob("vm/*/")) == ["000002", "000003"]
        assert all(same(image_bytes(image(store, number)), three[number]) for number in (2, 3))
        if not was_killed:
            break
    assert count == 5
    assert [item["full"] for item in listed(daemon, store)] == [True, False]


def test_a_backup_that_is_killed_at_each_step(daemon, pool_file, new_disk, store):
    disk = new_disk("disk", 4)
    disk.write(0, 4 * MIB)
    back_up(daemon, store)
    for count in range(1, 6):
        disk.scatter(5)
        assert killed_at(daemon, "fsync", count, "backup", "create", "vm", store)
        assert used(daemon) == 4 * MIB
        assert [path.name for path in store.glob("vm/0*")] == ["000001"]
    assert image(store, back_up(daemon, store)).stat().st_size < 40 * BLOCK
    assert same(image_bytes(image(store, 2)), disk.model)
    assert not (store / "vm/.unfinished").exists()


@pytest.fixture
def slow_disk(daemon, folder, new_disk):
    """Reading it takes a minute."""
    base = daemon.add_delay_bdev(
        "slow", daemon.add_file_bdev("base", make_file(folder / "f", 64)), 1
    )
    daemon.add_pool(base)
    disk = new_disk("disk", 32)
    disk.write(0, 32 * MIB)
    daemon.call(
        "bdev_delay_update_latency",
        delay_bdev_name="slow",
        latency_type="p99_read",
        latency_us=1_000_000,
    )
    daemon.call(
        "bdev_delay_update_latency",
        delay_bdev_name="slow",
        latency_type="avg_read",
        latency_us=1_000_000,
    )
    return disk


@pytest.mark.parametrize("end", ["cancel", "kill it", "kill pvfsd", "stop pvfsd"])
@pytest.mark.parametrize("kind", ["backup", "export"])
def test_the_end_of_a_job_leaves_nothing(daemon, start_daemon, slow_disk, folder, kind, end):
    out = folder / "out"
    out.mkdir()
    words = {
        "backup": ["backup", "create", "vm", out],
        "export": ["volume", "export", "disk", out / "image", "--format=raw"],
    }[kind]
    command = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        wait_until(
            lambda: any("total_bytes" in job for job in daemon.call("pvfs_job_list")), "it", 90
        )
        (job,) = daemon.call("pvfs_job_list")
        assert (job["kind"], job["total_bytes"]) == (kind, 32 * MIB)
        assert daemon.call("pvfs_snapshot_list") == []
        slow_disk.write(0, 65536)
        if end == "cancel":
            daemon.call("pvfs_job_cancel", id=job["id"])
        elif end == "kill it":
            child.kill()
        else:
            daemon.stop(signal.SIGKILL if end == "kill pvfsd" else signal.SIGTERM)
        errors = child.communicate(timeout=60)[1]
    assert child.returncode
    assert {"cancel": "was cancelled", "kill it": ""}.get(end, "Error: ") in errors
    assert "Traceback" not in errors
    assert not [path for path in out.rglob("*") if path.is_file() and "/." not in str(path)]

    if "pvfsd" in end:
        daemon = start_daemon()
        daemon.wait_until_online("disk")
    for latency in ("avg_read", "p99_read"):
        daemon.call(
            "bdev_delay_update_latency", delay_bdev_name="slow", latency_type=latency, latency_us=1
        )
    assert used(daemon) == 32 * MIB
    daemon.ctl(*words)
    assert [path.name for path in out.iterdir()] == [{"backup": "vm", "export": "image"}[kind]]


@pytest.mark.parametrize("writer", ["thick", "thin", "neighbour"])
def test_if_the_pool_fills_the_backup_fails_and_no_guest(daemon, pool_file, new_disk, writer):
    disk = new_disk("disk", 40, thin=writer == "thin")
    neighbour = new_disk("other", 18, vm="other")
    disk.write(0, 40 * MIB)
    if writer != "thin":
        with pytest.raises(RpcError, match="for a thick volume"):
            daemon.call("pvfs_snapshot_create", volume="disk", name="reserved")
    available = daemon.call("pvfs_pool_list")[0]["available_bytes"]

    with reading(daemon, volumes=["disk"], kind="backup", mark=True) as backup:
        assert daemon.call("pvfs_pool_list")[0]["available_bytes"] == available
        then = bytes(disk.model)
        # Each takes a place, and only compaction gives that back.
        for cluster in range(250 if writer == "neighbour" else 100):
            disk.write(cluster * 65536, BLOCK)
        assert same(backup.content(), then)
        if writer == "neighbour":
            neighbour.write(0, 18 * MIB)
        else:
            disk.write(0, 40 * MIB)
        with pytest.raises(RpcError, match="is full, and its guests need the space"):
            daemon.call("pvfs_read_end", job=backup.job)
    assert same(disk.read(), disk.model)
    assert same(neighbour.read(), neighbour.model)
    assert used(daemon) == (58 if writer == "neighbour" else 40) * MIB


def test_an_export_reads_what_was_written_and_is_not_the_vms(daemon, pool_file, connect, folder):
    client = connect(daemon.add_volume("disk", 1 << 20, thin=True))
    for offset in (0, 1 << 39):
        client.ring.write(offset, b"d" * BLOCK)
    client.close()
    daemon.call("pvfs_vm_set", vm="vm", max_iops=1)
    start, requests = drive_bytes_read(daemon), daemon.volume("disk")["requests"]
    for form in ("raw", "qcow2"):
        daemon.ctl("volume", "export", "disk", folder / form, "--format", form)
    assert drive_bytes_read(daemon) - start == 4 * BLOCK
    assert daemon.volume("disk")["requests"] == requests
    run("qemu-img", "compare", "-f", "raw", "-F", "qcow2", folder / "raw", folder / "qcow2")
    with (folder / "raw").open("rb") as file:
        assert (file.seek(0, 2), file.seek(1 << 39), file.read(BLOCK)) == (
            1 << 40,
            1 << 39,
            b"d" * BLOCK,
        )

    with reading(daemon, volumes=["disk"]):
        assert connect(daemon.volume("disk")["socket"]).ring.read(0, 512) == b"d" * 512


def test_a_whole_bdev_is_exported_while_detached(daemon, folder, connect):
    path = folder / "file"
    path.write_bytes(content := bytes(MIB) + b"e" * 4608)
    client = connect(daemon.export("whole", daemon.add_file_bdev("base", path)))
    with pytest.raises(RuntimeError, match="detach it first"):
        daemon.ctl("volume", "export", "whole", folder / "raw", "--format=raw")
    client.close()
    for form in ("raw", "qcow2"):
        daemon.ctl("volume", "export", "whole", folder / form, "--format", form)
    assert (folder / "raw").read_bytes() == image_bytes(folder / "qcow2") == content
    assert (folder / "qcow2").stat().st_size < MIB


def test_a_snapshot_over_nbd(daemon, pool_file, new_disk, folder):
    disk = new_disk("disk", 4)
    disk.churn(40)
    daemon.ctl("snapshot", "create", "disk@then")
    then = bytes(disk.model)
    disk.churn(40)
    serve = ["snapshot", "serve", "disk@then"]
    daemon.ctl(
        *serve, "--", "qemu-img", "convert", "-f", "raw", "nbd+unix:///?socket={}", folder / "copy"
    )
    assert same((folder / "copy").read_bytes(), then)
    with pytest.raises(RuntimeError, match=r"Permission denied|read-only"):
        daemon.ctl(
            *serve, "--", "qemu-io", "-f", "raw", "-c", "write 0 4k", "nbd+unix:///?socket={}"
        )

    command = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, *serve]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        uri = server.stdout.readline().strip()
        for _ in range(2):
            run("qemu-img", "compare", "-f", "raw", "-F", "raw", uri, folder / "copy")
        private = (folder / uri.partition("=")[2]).parent
        assert private.stat().st_mode & 0o077 == 0
        with pytest.raises(RpcError, match="is being read"):
            daemon.call("pvfs_snapshot_delete", name="then")
        server.terminate()
    assert (server.returncode, private.exists()) == (0, False)
    daemon.call("pvfs_snapshot_delete", name="then")


def test_a_pool_of_thick_volumes_is_backed_up_while_they_fill(daemon, pool_file, new_disk):
    disk = new_disk("disk", daemon.call("pvfs_pool_list")[0]["available_bytes"] // MIB, thin=False)
    disk.write(0, MIB)
    with reading(daemon, volumes=["disk"]) as backup:
        disk.write(MIB, 50 * MIB)
        daemon.call("pvfs_read_end", job=backup.job)
    # What it discards stays in the pool for the backup, until the guest needs the room.
    with reading(daemon, volumes=["disk"]) as backup:
        disk.zero(0, 51 * MIB)
        disk.write(0, len(disk.model))
        with pytest.raises(RpcError, match="is full"):
            daemon.call("pvfs_read_end", job=backup.job)
    assert same(disk.read(), disk.model)
