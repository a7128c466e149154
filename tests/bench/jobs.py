"""Backups and moves, from and to the disk: alone, and beside a VM of high priority."""

import contextlib
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench.compare import Figure, Race, Result, Sample, interleave, values_of
from bench.medium import fill_volume, filled_file, folder_in_memory
from harness.disks import reading
from harness.process import BUILD, run, scratch_folder, wait_until
from harness.qemu import qmp
from harness.ringload import Load, ringload
from harness.targets import MIB, Pvfsd, StorageDaemon, qemu_text

VOLUME_MIB = 2048
ROUNDS = 7
# Less than a move takes.
SECONDS = 0.2
DISK, LOW_VM, QEMU = "the disk", "a low VM's bulk reads", "QEMU's backup job"


def _seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def _disk_alone(file: Path, op: str) -> Sample:
    job = ["--name=disk", f"--filename={file}", f"--rw={op}", f"--size={VOLUME_MIB}M", "--bs=1M"]
    job += ["--direct=1", "--ioengine=io_uring", "--iodepth=16", "--end_fsync=1"]
    (result,) = json.loads(run("fio", *job, "--output-format=json"))["jobs"]
    return {"rate": result[op]["bw_bytes"] / MIB}


def _disk_alone_anew(folder: Path) -> Sample:
    with scratch_folder(folder) as own:
        return _disk_alone(own / "file", "write")


@contextlib.contextmanager
def _qemu_backing_up(
    source: str, folder: Path, to_disk: bool
) -> Iterator[tuple[Path, Callable[[], bool]]]:
    """Gives the socket of the disk that is being copied, and whether that has ended."""
    with scratch_folder(folder) as own:
        target: dict[str, Any] = {"driver": "null-co", "size": VOLUME_MIB * MIB}
        if to_disk:
            run("qemu-img", "create", "-f", "qcow2", own / "copy", VOLUME_MIB * MIB)
            file = {"driver": "file", "filename": str(own / "copy"), "aio": "io_uring"}
            target = {"driver": "qcow2", "file": file, "cache": {"direct": True}}
        monitor = f"socket,id=qmp,path={qemu_text(own)}/qmp,server=on,wait=off"
        ask = partial(qmp, own / "qmp")
        with StorageDaemon(own, source, ["--chardev", monitor, "--monitor", "qmp"]) as daemon:
            ask("blockdev-add", **target, **{"node-name": "copy"})
            ask("blockdev-backup", device="disk", target="copy", sync="full", **{"job-id": "job"})
            yield daemon.socket, lambda: not ask("query-jobs")
            # It can hang if it is asked to quit in the middle of its job.
            if ask("query-jobs"):
                ask("job-cancel", id="job")
            wait_until(lambda: not ask("query-jobs"), "the job's end")


def _qemu_alone(source: str, folder: Path, to_disk: bool) -> Sample:
    with _qemu_backing_up(source, folder, to_disk) as (_, has_ended):
        return {"rate": VOLUME_MIB / _seconds(lambda: wait_until(has_ended, QEMU, 300))}


def _qemu_beside(source: str, folder: Path) -> Sample:
    with _qemu_backing_up(source, folder, False) as (path, _):
        return ringload(SECONDS, Load(path))[0]


def _backup_seconds(daemon: Pvfsd, vm: str, target: Path | str) -> float:
    words = ["--run-dir", daemon.run_dir, "backup", "create", vm, target, "--no-freeze"]
    quiet = subprocess.DEVNULL
    command = [BUILD / "bin/pvfsctl", *words]
    return _seconds(lambda: subprocess.run(command, stdout=quiet, stderr=quiet, check=True))  # type: ignore[arg-type]


def _backup(daemon: Pvfsd, folder: Path, to_disk: bool) -> Sample:
    """What any backup takes, however small, is measured on an empty volume and given apart."""
    with scratch_folder(folder) as own:
        fixed, whole = (
            _backup_seconds(daemon, vm, own if to_disk else "-") for vm in ("idle", "vm")
        )
    return {"rate": VOLUME_MIB / (whole - fixed), "fixed": fixed}


def _move(daemon: Pvfsd, pool: str) -> None:
    daemon.call("bdev_pvfs_move", name="disk", pool=pool)
    daemon.wait_for_jobs()


def _move_and_return(daemon: Pvfsd, pool: str, home: str) -> Sample:
    seconds = _seconds(partial(_move, daemon, pool))
    _move(daemon, home)
    return {"rate": VOLUME_MIB / seconds}


def _beside_backup(daemon: Pvfsd, reader: Load) -> Sample:
    """With pvfsctl's requests, but not its checksums, which would take the reader's own core."""
    with reading(daemon, volumes=["disk"], kind="backup") as backup:
        sample = ringload(SECONDS, reader, Load(backup.sources[0]["socket"], depth=24, kib=1024))[0]
    daemon.wait_for_jobs()
    return sample


def _beside_move(daemon: Pvfsd, reader: Load) -> Sample:
    ringload(0.1, reader)
    job = daemon.call("bdev_pvfs_move", name="disk", pool="memory")
    sample = ringload(SECONDS, reader)[0]
    daemon.call("pvfs_job_cancel", id=job)
    daemon.wait_for_jobs()
    return sample


def _rates(work: str, samples: dict[str, list[Sample]]) -> Race:
    return Race(f"{work}, MiB/s", values_of(samples, "rate"), {"backup": 0.8, "move": 0.8}, [DISK])


def measure(folder: Path) -> Iterator[Result]:
    flags = ["--memory", "4G", "--idle-sleep", "100ms"]
    with Pvfsd(folder, flags=flags) as daemon, folder_in_memory() as memory:
        run("fallocate", "--length", (VOLUME_MIB + 512) * MIB, folder / "pool")
        daemon.add_pool(daemon.add_file_bdev("file", folder / "pool"), "disk")
        daemon.add_pool(daemon.add_memory_bdev("malloc", VOLUME_MIB + 64), "memory")
        daemon.add_volume("empty", 1, "disk", vm="idle")
        volume = fill_volume(daemon.add_volume("disk", VOLUME_MIB, "disk", priority="low"))
        reader = Load(fill_volume(daemon.add_volume("db", 256, "disk", vm="db", priority="high")))
        path = qemu_text(filled_file(folder / "raw", VOLUME_MIB))
        theirs = f"raw,cache.direct=on,file.driver=file,file.aio=io_uring,file.filename={path}"
        # Memory is slow at its first use.
        _move_and_return(daemon, "memory", "disk")

        alone: dict[str, Callable[[], Sample]] = {
            "backup": partial(_backup, daemon, folder, False),
            "move": partial(_move_and_return, daemon, "memory", "disk"),
            DISK: partial(_disk_alone, folder / "raw", "read"),
            QEMU: partial(_qemu_alone, theirs, folder, False),
        }
        yield _rates("From the disk", interleave(alone, ROUNDS))

        beside: dict[str, Callable[[], Sample]] = {
            "backup": partial(_beside_backup, daemon, reader),
            "move": partial(_beside_move, daemon, reader),
            LOW_VM: lambda: ringload(SECONDS, reader, Load(volume, depth=64, kib=128))[0],
            QEMU: partial(_qemu_beside, theirs, folder),
        }
        p99 = values_of(interleave(beside, 3 * ROUNDS), "p99_us")
        targets = {"backup": 1, "move": 1}
        yield Race("A high reader's p99 beside each, µs", p99, targets, [LOW_VM], lower_wins=True)

        _move(daemon, "memory")
        theirs = f"raw,file.driver=file,file.filename={filled_file(memory / 'raw', VOLUME_MIB)}"
        alone = {
            "backup": partial(_backup, daemon, folder, True),
            "move": partial(_move_and_return, daemon, "disk", "memory"),
            DISK: partial(_disk_alone_anew, folder),
            QEMU: partial(_qemu_alone, theirs, folder, True),
        }
        samples = interleave(alone, ROUNDS)
        yield _rates("To the disk", samples)
        yield Figure("A backup of an empty volume, s", values_of(samples, "fixed")["backup"])
