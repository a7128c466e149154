"""pvfsd and its peers: the programs that serve vhost-user-blk sockets."""

import json
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.process import BUILD, CPUS, IS_PARALLEL, REACTOR_CPU, Process, Word, run
from harness.prometheus import Page

MIB = 1 << 20
IOTHREAD = "iothread,id=io,poll-max-ns=1000000"


class RpcError(Exception):
    pass


class SpdkProgram(Process):
    rpc_socket: Path

    def exchange(self, request: bytes) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(self.rpc_socket))
            connection.sendall(request)
            answer = json.loads(connection.makefile().readline())
        if "error" in answer:
            raise RpcError(answer["error"]["message"])
        return answer["result"]

    def call(self, method: str, /, **params: Any) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method}
        return self.exchange(json.dumps(request | ({"params": params} if params else {})).encode())

    def wait_for_rpc(self) -> None:
        def answers() -> bool:
            try:
                return bool(self.call("framework_wait_init"))
            except (FileNotFoundError, ConnectionError):
                return False

        try:
            self.wait_for(answers, "the RPC socket")
        except BaseException:
            self.stop()
            raise

    def add_memory_bdev(self, name: str, mib: int, kind: str = "malloc", block: int = 512) -> str:
        self.call(f"bdev_{kind}_create", name=name, num_blocks=mib * MIB // block, block_size=block)
        return name

    def add_file_bdev(self, name: str, path: Path, kind: str = "uring", block: int = 512) -> str:
        self.call(f"bdev_{kind}_create", name=name, filename=str(path), block_size=block)
        return name

    def add_delay_bdev(self, name: str, base: str, microseconds: int) -> str:
        delays = {
            f"{kind}_{op}_latency": microseconds
            for kind in ("avg", "p99")
            for op in ("read", "write")
        }
        self.call("bdev_delay_create", name=name, base_bdev_name=base, **delays)
        return name

    def export(self, name: str, base: str) -> Path:
        """Serves a bdev, and returns the socket."""
        raise NotImplementedError


class Pvfsd(SpdkProgram):
    def __init__(
        self,
        folder: Path,
        program: Path = BUILD / "bin/pvfsd",
        cores: Sequence[int] = (REACTOR_CPU,),
        flags: Sequence[Word] = (),
    ) -> None:
        self.run_dir = folder / "run"
        self.state_dir = folder / "state"
        self.rpc_socket = self.run_dir / "rpc.sock"
        command: list[Word] = [program, "--run-dir", self.run_dir, "--state-dir", self.state_dir]
        command += ["--cores", ",".join(map(str, cores))] if cores else []
        # Or it would take half a core from the other tests, with nothing to do.
        command += ["--idle-sleep", "20ms"] if cores and IS_PARALLEL else []
        command += ["--metrics", "127.0.0.1:0", *flags]
        super().__init__(command, folder / "pvfsd.log", CPUS)
        self.wait_for_rpc()

    @property
    def metrics_address(self) -> str:
        return str(self.call("pvfs_metrics_get_address"))

    def page(self) -> Page:
        return Page(self.metrics_address)

    def rpc_py(self, *arguments: Word) -> str:
        return run(BUILD / "bin/rpc.py", "-s", self.rpc_socket, *arguments)

    def export(self, name: str, base: str, **params: Any) -> Path:
        self.call("construct_pvfs_bdev", **{"name": name, "vm": "vm", "base_bdev": base, **params})
        return Path(self.volume(name)["socket"])

    def ctl(self, *arguments: Word) -> str:
        return run(BUILD / "bin/pvfsctl", "--run-dir", self.run_dir, *arguments)

    def add_pool(self, base: str, name: str = "pool", **params: Any) -> None:
        self.call("pvfs_pool_create", name=name, base_bdev=base, **params)

    def add_volume(self, name: str, mib: int, pool: str = "pool", **params: Any) -> Path:
        self.call(
            "construct_pvfs_bdev", name=name, pool=pool, size_mib=mib, **{"vm": "vm"} | params
        )
        return Path(self.volume(name)["socket"])

    def wait_until_online(self, name: str) -> Path:
        self.wait_for(lambda: self.volume(name)["online"], f"volume {name}")
        return Path(self.volume(name)["socket"])

    def add_clone(self, snapshot: str, name: str, **params: Any) -> Path:
        self.call("bdev_pvfs_clone", snapshot=snapshot, name=name, **{"vm": "vm"} | params)
        return Path(self.volume(name)["socket"])

    def wait_for_jobs(self) -> None:
        self.wait_for(lambda: not self.call("pvfs_job_list"), "the jobs")

    def volume(self, name: str) -> dict[str, Any]:
        return next(volume for volume in self.call("bdev_pvfs_list") if volume["name"] == name)


class SpdkVhost(SpdkProgram):
    """SPDK's own vhost program, on one reactor, with the memory that pvfsd has."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rpc_socket = folder / "spdk.sock"
        command: list[Word] = [BUILD / "bin/peer-spdk-vhost", "-r", self.rpc_socket, "-S", folder]
        command += ["-m", f"[{REACTOR_CPU}]", "--no-huge", "-s", 2048, "--no-pci"]
        command += ["--disable-cpumask-locks", "--num-trace-entries", 0]
        super().__init__(command, folder / "spdk.log", CPUS, {"RUNTIME_DIRECTORY": str(folder)})
        self.wait_for_rpc()

    def export(self, name: str, base: str) -> Path:
        self.call("vhost_create_blk_controller", ctrlr=name, dev_name=base)
        return self.folder / name


class StorageDaemon(Process):
    """qemu-storage-daemon, serving a --blockdev of these options from a polling iothread."""

    def __init__(self, folder: Path, blockdev: str, more: Sequence[str] = ()) -> None:
        self.socket = folder / "qsd.sock"
        ready = folder / "qsd.pid"
        export = "type=vhost-user-blk,id=export,node-name=disk,writable=on,iothread=io"
        # Without this, QEMU aborts when a backup job begins.
        export += ",fixed-iothread=on"
        export += f",num-queues={len(CPUS)},addr.type=unix,addr.path={qemu_text(self.socket)}"
        command: list[Word] = ["qemu-storage-daemon", "--pidfile", ready, "--object", IOTHREAD]
        command += ["--blockdev", f"{blockdev},node-name=disk", "--export", export, *more]
        super().__init__(command, folder / "qsd.log", [REACTOR_CPU])
        self.wait_for(ready.exists, "qemu-storage-daemon")


def null_blockdev(mib: int) -> str:
    return f"null-co,size={mib * MIB},read-zeroes=off"


def qemu_text(path: Path) -> str:
    """A path within one of QEMU's comma-separated options."""
    return str(path).replace(",", ",,")


def make_file(path: Path, mib: int) -> Path:
    with path.open("wb") as file:
        file.truncate(mib * MIB)
    return path
