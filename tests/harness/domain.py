"""A storage domain, as a process or as its image in QEMU, and the hosts that connect to it."""

import base64
import itertools
import json
import re
import socket
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from harness.process import BUILD, CPUS, Word, run
from harness.prometheus import Page
from harness.qemu import Qemu
from harness.targets import Pvfsd, SpdkProgram, qemu_text

IMAGE = BUILD / "domain"
NQN_PREFIX = "nqn.2026-12.pvfs:"
DRIVE_ADDRESS = "0000:00:10.0"
SLEEPY = ("--idle-sleep", "20ms")

_numbers = itertools.count()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def host_nqn(name: str) -> str:
    return f"nqn.2026-12.org.example:{name}"


def new_key(path: Path) -> Path:
    run(BUILD / "bin/pvfsctl", "export", "new-key", path)
    return path


class DomainProcess(Pvfsd):
    def __init__(
        self,
        folder: Path,
        port: int,
        program: Path = BUILD / "asan/pvfsd-domain",
        flags: Sequence[Word] = SLEEPY,
        **options: Any,
    ) -> None:
        self.port = port
        folder.mkdir(exist_ok=True)
        flags = ["--listen", f"127.0.0.1:{port}", "--memory", "512M", *flags]
        super().__init__(folder, program, flags=flags, **options)


def make_disks(folder: Path, drive_mib: int, form: Literal["raw", "qcow2"] = "raw") -> None:
    """With qcow2, a kill is a power cut: it loses a cluster's first write, unless flushed."""
    folder.mkdir(exist_ok=True)
    options = ["-o", "cluster_size=4096"] if form == "qcow2" else []
    run("qemu-img", "convert", "-O", form, *options, IMAGE / "state.img", folder / f"state.{form}")
    run("qemu-img", "create", "-f", form, *options, folder / f"drive.{form}", f"{drive_mib}M")


def unpack_initramfs(initramfs: Path, root: Path) -> Path:
    root.mkdir()
    archive = root.with_suffix(".cpio")
    run("zstd", "--decompress", initramfs, "-o", archive)
    run("cpio", "--extract", "--file", archive, "--directory", root)
    archive.unlink()
    return root


def kernel_line(address: str = "10.0.2.15/24", flags: str = "") -> str:
    """That of the libvirt definition, for emulated vCPUs that share their cores."""
    line = ElementTree.parse(IMAGE / "domain.xml").findtext("os/cmdline", "")
    line = re.sub(r"pvfs_address=\S+", f"pvfs_address={address}", line.partition(" -- ")[0])
    return f"{line} tsc=reliable no_timer_check -- --idle-sleep=100ms {flags}"


class DomainVm(Qemu, SpdkProgram):
    """On the disks that make_disks() left in the folder, with an emulated NVMe controller."""

    def __init__(
        self,
        folder: Path,
        port: int,
        kernel: Path = IMAGE / "vmlinuz",
        initramfs: Path = IMAGE / "initramfs",
        line: str | None = None,
        devices: Sequence[Word] = (),
    ) -> None:
        self.port, self.run_dir, self.rpc_socket = port, folder, folder / "rpc.sock"
        self.metrics_address = f"127.0.0.1:{free_port()}"
        self._console = folder / "console.log"
        self._console.write_text("")
        forwards = f"hostfwd=tcp:127.0.0.1:{port}-:4420,hostfwd=tcp:{self.metrics_address}-:9440"
        command: list[Word] = ["-kernel", kernel, "-initrd", initramfs]
        command += ["-append", line or kernel_line(), "-serial", f"file:{self._console}"]
        for name in ("state", "drive"):
            (file,) = folder.glob(f"{name}.*")
            form = file.suffix.removeprefix(".")
            command += ["-drive", f"if=none,id={name},format={form},file={qemu_text(file)}"]
        command += ["-device", "virtio-blk-pci,drive=state", *devices]
        command += ["-device", "nvme,drive=drive,serial=drive,addr=10"]
        command += ["-netdev", f"user,id=net,restrict=on,{forwards}"]
        command += ["-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-serial"]
        path = qemu_text(self.rpc_socket)
        command += ["-chardev", f"socket,id=rpc,path={path},server=on,wait=off"]
        command += ["-device", "virtserialport,chardev=rpc,name=pvfs.rpc"]
        super().__init__(folder, command, machine="q35", memory_mib=1024, shared=False, cpus=CPUS)

    @property
    def console(self) -> str:
        return self._console.read_text(errors="replace")

    def wait_for_line(self, text: str, count: int = 1) -> None:
        try:
            self.wait_for(lambda: self.console.count(text) >= count, f"'{text}'", 180)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.console}") from None

    def ctl(self, *arguments: Word) -> str:
        return run(BUILD / "bin/pvfsctl", "--run-dir", self.run_dir, *arguments)

    def page(self) -> Page:
        return Page(self.metrics_address)


def allow(domain: DomainProcess | DomainVm, volume: str, nqn: str, key: Path) -> None:
    domain.ctl("export", "allow", volume, nqn, "--key-file", key)


def export_of(domain: SpdkProgram, volume: str) -> dict[str, Any]:
    return next(item for item in domain.call("pvfs_export_list") if item["volume"] == volume)


def attach_controller(host: Pvfsd, port: int, volume: str, nqn: str, key: Path | None) -> str:
    """Returns the controller's name. Its namespace is the bdev NAMEn1."""
    name = f"remote{next(_numbers)}"
    if key:
        host.call("keyring_file_add_key", name=name, path=str(key))
    host.call(
        "bdev_nvme_attach_controller",
        name=name,
        trtype="tcp",
        adrfam="ipv4",
        traddr="127.0.0.1",
        trsvcid=str(port),
        subnqn=NQN_PREFIX + volume,
        hostnqn=nqn,
        ctrlr_loss_timeout_sec=-1,
        reconnect_delay_sec=1,
        fabrics_connect_timeout_us=10_000_000,
        **({"dhchap_key": name} if key else {}),
    )
    return name


def connect_volume(host: Pvfsd, port: int, volume: str, nqn: str, key: Path) -> Path:
    """Has a host serve the domain's volume under the same name, and returns the socket."""
    source = f"nvme-tcp://127.0.0.1:{port}/{NQN_PREFIX}{volume}"
    access = ["--host-nqn", nqn, "--key-file", str(key)]
    return Path(host.ctl("volume", "connect", volume, source, "--vm", "vm", *access).strip())


class Initiator:
    """NVMe commands from a pvfsd, which has a host identifier of its own. Each gives its status."""

    CONFLICT = 0x83
    WRITE_EXCLUSIVE = 1

    def __init__(self, host: Pvfsd, port: int, volume: str, nqn: str, key: Path) -> None:
        self.host = host
        self.name = attach_controller(host, port, volume, nqn, key)

    def command(
        self, opcode: int, words: Sequence[int], data: bytes = b"", wanted: int = 0
    ) -> tuple[int, bytes]:
        """`words` are from dword 10 on."""
        entry = struct.pack("<II32x6I", opcode, 1, *words, *[0] * (6 - len(words)))
        transfer: dict[str, Any] = {"data_len": wanted} if wanted else {}
        transfer |= {"data": _encode(data)} if data else {}
        answer = self.host.call(
            "bdev_nvme_send_cmd",
            name=self.name,
            cmd_type="io",
            data_direction="c2h" if wanted else "h2c",
            cmdbuf=_encode(entry),
            **transfer,
        )
        (status,) = struct.unpack("<14xH", base64.urlsafe_b64decode(answer["cpl"]))
        return status >> 1 & 0x7FF, base64.urlsafe_b64decode(answer.get("data", ""))

    def write(self, sector: int, data: bytes, forced: bool = False) -> int:
        return self.command(0x01, [sector, 0, forced << 30 | len(data) // 512 - 1], data)[0]

    def read(self, sector: int, size: int = 512) -> bytes:
        status, data = self.command(0x02, [sector, 0, size // 512 - 1], wanted=size)
        if status:
            raise OSError(f"a read ended with status {status:#x}")
        return data

    def flush(self) -> int:
        return self.command(0x00, [])[0]

    def register(self, key: int, replacing: int = 0) -> int:
        """To persist through a power loss."""
        action = 2 if replacing else 0
        return self.command(0x0D, [3 << 30 | action], struct.pack("<QQ", replacing, key))[0]

    def reserve(self, key: int, preempting: int = 0) -> int:
        """For Write Exclusive. A preemption also aborts."""
        word = self.WRITE_EXCLUSIVE << 8 | (2 if preempting else 0)
        return self.command(0x11, [word], struct.pack("<QQ", key, preempting))[0]

    def registrants(self) -> dict[int, bool]:
        """Each key, and whether it holds the reservation."""
        status, data = self.command(0x0E, [4096 // 4 - 1, 1], wanted=4096)
        if status:
            raise OSError(f"a report ended with status {status:#x}")
        (count,) = struct.unpack_from("<H", data, 5)
        entries = struct.iter_unpack("<2xB5xQ48x", data[64 : 64 + 64 * count])
        return {key: bool(holds & 1) for holds, key in entries}

    def wait_for_connection(self, domain: SpdkProgram, volume: str, nqn: str) -> None:
        def is_back() -> bool:
            hosts = {
                host["nqn"]: host["connections"] for host in export_of(domain, volume)["hosts"]
            }
            (ours,) = self.host.call("bdev_nvme_get_controllers", name=self.name)
            return bool(hosts[nqn]) and '"enabled"' in json.dumps(ours)

        self.host.wait_for(is_back, "the connection")


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()
