"""Backups and moves between the disk and memory: alone, and beside a VM of high priority."""

import contextlib
import json
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench.compare import Race, Result, Sample, interleave, values_of
from bench.medium import fill_volume, filled_file, folder_in_memory
from harness.disks import reading
from harness.process import BUILD, run, scratch_folder, wait_until
from harness.ringload import Load, ringload
from harness.targets import MIB, Pvfsd, StorageDaemon, qemu_text

VOLUME_MIB = 2048
ROUNDS = 3
# Less than a move takes.
SECONDS = 0.2
DISK, LOW_VM, QEMU = "the disk", "a low VM's bulk reads", "QEMU's backup job"


def _rate(work: Callable[[], object]) -> Sample:
    start = time.monotonic()
    work()
    return {"rate": VOLUME_MIB / (time.monotonic() - start)}


def _disk_alone(file: Path, op: str) -> Sample:
    job = ["--name=disk", f"--filename={file}", f"--rw={op}", f"--size={VOLUME_MIB}M", "--bs=1M"]
    job += ["--direct=1", "--ioengine=io_uring", "--iodepth=16", "--end_fsync=1"]
    (result,) = json.loads(run("fio", *job, "--output-format=json"))["jobs"]
    return {"rate": result[op]["bw_bytes"] / MIB}


def _disk_alone_anew(folder: Path) -> Sample:
    with scratch_folder(folder) as own:
        return _disk_alone(own / "file", "write")


def _on_disk(path: Path) -> str:
    return f"raw,cache.direct=on,file.driver=file,file.aio=io_uring,file.filename={qemu_text(path)}"


@contextlib.contextmanager
def _qemu_backing_up(
    source: str, place: Path, direct: bool
) -> Iterator[tuple[Path, Callable[[], bool]]]:
    """Gives the socket of the disk that is being copied, and whether that has ended."""
    with scratch_folder(place) as own:
        run("qemu-img", "create", "-f", "qcow2", own / "copy", VOLUME_MIB * MIB)
        monitor = [
            "--chardev",
            f"socket,id=qmp,path={own}/qmp,server=on,wait=off",
            "--monitor",
            "qmp",
        ]
        with (
            StorageDaemon(own, source, monitor) as daemon,
            socket.socket(socket.AF_UNIX) as connection,
            connection.makefile("rw") as stream,
        ):

            def qmp(command: str, **arguments: Any) -> Any:
                print(
                    json.dumps({"execute": command, "arguments": arguments}),
                    file=stream,
                    flush=True,
                )
                return next(a for a in map(json.loads, stream) if {"return", "error"} & a.keys())[
                    "return"
                ]

            connection.connect(str(own / "qmp"))
            qmp("qmp_capabilities")
            file = {"driver": "file", "filename": str(own / "copy"), "aio": "io_uring"}
            qmp(
                "blockdev-add",
                driver="qcow2",
                file=file,
                cache={"direct": direct},
                **{"node-name": "copy"},
            )
            qmp("blockdev-backup", device="disk", target="copy", sync="full", **{"job-id": "job"})
            yield daemon.socket, lambda: not qmp("query-jobs")
            # It can hang if it is asked to quit in the middle of its job.
            if qmp("query-jobs"):
                qmp("job-cancel", id="job")
            wait_until(lambda: not qmp("query-jobs"), "the job's end")


def _qemu_alone(source: str, place: Path, direct: bool) -> Sample:
    with _qemu_backing_up(source, place, direct) as (_, has_ended):
        return _rate(lambda: wait_until(has_ended, QEMU, 300))


def _qemu_beside(source: str, place: Path) -> Sample:
    with _qemu_backing_up(source, place, False) as (path, _):
        return ringload(SECONDS, Load(path))[0]


def _backup(daemon: Pvfsd, place: Path) -> Sample:
    with scratch_folder(place) as own:
        return _rate(partial(daemon.ctl, "backup", "create", "vm", own, "--no-freeze"))


def _move(daemon: Pvfsd, pool: str) -> None:
    daemon.call("bdev_pvfs_move", name="disk", pool=pool)
    daemon.wait_for_jobs()


def _move_and_return(daemon: Pvfsd, pool: str, home: str) -> Sample:
    sample = _rate(partial(_move, daemon, pool))
    _move(daemon, home)
    return sample


def _beside_backup(daemon: Pvfsd, reader: Load) -> Sample:
    """With pvfsctl's requests, but not its checksums, which would take the reader's own core."""
    with reading(daemon, volumes=["disk"], kind="backup") as backup:
        sample = ringload(SECONDS, reader, Load(backup.sources[0]["socket"], depth=16, kib=1024))[0]
    daemon.wait_for_jobs()
    return sample


def _beside_move(daemon: Pvfsd, reader: Load) -> Sample:
    ringload(0.1, reader)
    job = daemon.call("bdev_pvfs_move", name="disk", pool="memory")
    sample = ringload(SECONDS, reader)[0]
    daemon.call("pvfs_job_cancel", id=job)
    daemon.wait_for_jobs()
    return sample


def _race(work: str, contestants: dict[str, Callable[[], Sample]]) -> Race:
    rates = values_of(interleave(contestants, ROUNDS), "rate")
    return Race(f"{work}, MiB/s", rates, {"backup": 0.8, "move": 0.8}, [DISK])


def measure(folder: Path) -> Iterator[Result]:
    with (
        Pvfsd(
            folder, BUILD / "bin/pvfsd", flags=["--memory", "4G", "--idle-sleep", "100ms"]
        ) as daemon,
        folder_in_memory() as memory,
    ):
        run("fallocate", "--length", (VOLUME_MIB + 512) * MIB, folder / "pool")
        daemon.add_pool(daemon.add_file_bdev("file", folder / "pool"), "disk")
        daemon.add_pool(daemon.add_memory_bdev("malloc", VOLUME_MIB + 64), "memory")
        bulk = Load(
            fill_volume(daemon.add_volume("disk", VOLUME_MIB, "disk", priority="low")),
            depth=64,
            kib=128,
        )
        reader = Load(fill_volume(daemon.add_volume("db", 256, "disk", vm="db", priority="high")))
        theirs = _on_disk(filled_file(folder / "raw", VOLUME_MIB))

        yield _race(
            "From the disk to memory",
            {
                "backup": partial(_backup, daemon, memory),
                "move": partial(_move_and_return, daemon, "memory", "disk"),
                DISK: partial(_disk_alone, folder / "raw", "read"),
                QEMU: partial(_qemu_alone, theirs, memory, False),
            },
        )
        beside: dict[str, Callable[[], Sample]] = {
            "backup": partial(_beside_backup, daemon, reader),
            "move": partial(_beside_move, daemon, reader),
            LOW_VM: lambda: ringload(SECONDS, reader, bulk)[0],
            QEMU: partial(_qemu_beside, theirs, memory),
        }
        p99 = values_of(interleave(beside, 3 * ROUNDS), "p99_us")
        yield Race(
            "A high reader's p99 beside each, µs",
            p99,
            {"backup": 1, "move": 1},
            [LOW_VM],
            lower_wins=True,
        )

        _move(daemon, "memory")
        in_memory = f"raw,file.driver=file,file.filename={filled_file(memory / 'raw', VOLUME_MIB)}"
        yield _race(
            "From memory to the disk",
            {
                "backup": partial(_backup, daemon, folder),
                "move": partial(_move_and_return, daemon, "disk", "memory"),
                DISK: partial(_disk_alone_anew, folder),
                QEMU: partial(_qemu_alone, in_memory, folder, True),
            },
        )
