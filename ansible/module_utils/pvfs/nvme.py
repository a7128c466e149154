"""Moving NVMe drives between Linux's driver and vfio-pci. The playbook uses this too, so it imports
only the standard library."""

import contextlib
import errno
import json
import os
import re
import stat
import time
from dataclasses import dataclass
from pathlib import Path

_NVME_CLASS = "0x010802"
_RECORD_FORMAT = 1
_POOL_MAGIC = b"pvfspool"
_POOL_HEADERS = (0, 512 << 10)
_POOL_NAME = slice(40, 104)
_POOL_FEATURES = slice(128, 136)
_ENVELOPE_FEATURE = 1
# In place of the name, which only the key shows. No pool can be called this.
ENCRYPTED_POOL = "(encrypted)"
_END_BYTES = 1 << 20
# Those that do no DMA of their own, and so may share an IOMMU group with a drive of ours.
_HARMLESS_DRIVERS = ("", "vfio-pci", "pci-stub", "pcieport")


class DriveError(Exception):
    pass


def read(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def pci_address(text: str) -> str | None:
    """In sysfs's spelling, or None if it is none."""
    found = re.fullmatch(r"([0-9a-f]{4}:)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.strip().lower())
    return (found[1] or "0000:") + found[2] if found else None


def _refuse_if_open(path: Path) -> None:
    """O_EXCL does not see a program that has a disk open, as a QEMU may."""
    disk = path.resolve()
    partitions = Path("/sys/class/block", disk.name).glob(f"{disk.name}*")
    wanted = {disk, *(disk.with_name(part.name) for part in partitions if disk.is_block_device())}
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        process = descriptor.parents[1]
        with contextlib.suppress(OSError):
            # udev looks at every disk, briefly.
            if descriptor.readlink() in wanted and "udev" not in (name := read(process / "comm")):
                raise DriveError(f"{path} is in use by {name}, process {process.name}")


def _pool_name(start: bytes) -> str | None:
    for at in _POOL_HEADERS:
        if start.startswith(_POOL_MAGIC, at):
            header = start[at:]
            name = header[_POOL_NAME].partition(b"\0")[0].decode(errors="replace")
            features = int.from_bytes(header[_POOL_FEATURES], "little")
            return ENCRYPTED_POOL if features & _ENVELOPE_FEATURE and not name else name
    return None


def content(path: Path) -> tuple[bool, str | None]:
    """Whether a disk or file is blank, and the name of the pool on it. One in use is refused."""
    _refuse_if_open(path)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_EXCL | os.O_NONBLOCK)
    except OSError as error:
        busy = "is in use: it is mounted, or part of swap, LVM or RAID"
        cause = busy if error.errno == errno.EBUSY else f"cannot be read: {error.strerror}"
        raise DriveError(f"{path} {cause}") from error
    try:
        if stat.S_IFMT(os.fstat(fd).st_mode) not in (stat.S_IFBLK, stat.S_IFREG):
            raise DriveError(f"{path} is neither a file nor a block device")
        size = os.lseek(fd, 0, os.SEEK_END)
        first, last = (os.pread(fd, _END_BYTES, at) for at in (0, max(size - _END_BYTES, 0)))
    finally:
        os.close(fd)
    return not (first + last).strip(b"\0"), _pool_name(first)


def holds_data(path: Path) -> DriveError:
    return DriveError(f"{path} holds data: if none of it is needed, wipe it with blkdiscard -f -z")


@dataclass(frozen=True)
class Drive:
    """A PCI device. `root` is where /sys, /dev and /etc are found."""

    address: str
    root: Path = Path("/")

    @classmethod
    def all(cls, root: Path = Path("/")) -> list["Drive"]:
        """Those that are there, and those that we have taken."""
        folders = [root / "sys/bus/pci/devices", root / "etc/pvfs/drives"]
        names = {path.name for folder in folders for path in folder.glob("*:*:*.?")}
        drives = (cls(name, root) for name in sorted(names))
        return [drive for drive in drives if drive.is_nvme or drive.is_taken]

    @property
    def _folder(self) -> Path:
        return self.root / "sys/bus/pci/devices" / self.address

    @property
    def _record(self) -> Path:
        return self.root / "etc/pvfs/drives" / self.address

    @property
    def is_nvme(self) -> bool:
        return read(self._folder / "class") == _NVME_CLASS

    @property
    def is_taken(self) -> bool:
        return self._record.exists()

    @property
    def _mark(self) -> Path:
        return self.root / "run/pvfs-drives" / self.address

    @property
    def is_bound(self) -> bool:
        """To vfio-pci, by us and since the boot. Otherwise it may be a VM's own drive."""
        return self.is_taken and self.driver == "vfio-pci" and self._mark.exists()

    @property
    def driver(self) -> str:
        link = self._folder / "driver"
        return link.readlink().name if link.is_symlink() else ""

    @property
    def node(self) -> int:
        return max(int(read(self._folder / "numa_node") or 0), 0)

    @property
    def serial(self) -> str:
        """Only Linux's driver can tell it. Otherwise this is what was recorded."""
        found = "".join(map(read, self._folder.glob("nvme/nvme*/serial")))
        return found or (str(self._recorded()["serial"]) if self.is_taken else "")

    @property
    def disks(self) -> list[Path]:
        # With multipath, nvme0c1n1 is a hidden way to nvme0n1.
        names = (path.name for path in self._folder.glob("nvme/nvme*/nvme*n*"))
        return sorted(self.root / "dev" / re.sub(r"c\d+", "", name) for name in names)

    def _recorded(self) -> dict[str, object]:
        with contextlib.suppress(ValueError):
            record = json.loads(read(self._record))
            if isinstance(record, dict) and record.get("format") == _RECORD_FORMAT:
                return {"serial": "", **record}
        raise DriveError(f"{self._record} is damaged, or from a newer release")

    def check(self, *, with_data: bool = False) -> str | None:
        """Refuses a drive that we must not take. Returns the name of the pool on it, if known."""
        if not self.is_nvme:
            raise DriveError(f"there is no NVMe drive at {self.address}")
        for other in (self._folder / "iommu_group/devices").glob("*"):
            driver = Drive(other.name, self.root).driver
            if other.name != self.address and driver not in _HARMLESS_DRIVERS:
                raise DriveError(
                    f"{self.address} shares its IOMMU group with {other.name}, which {driver} "
                    "drives: move it to another slot, or turn on ACS in the firmware"
                )
        if self.is_bound:
            return None
        if self.driver != "nvme":
            raise DriveError(
                f"{self.address} may be in use, and cannot be looked at: "
                f"its driver is {self.driver or 'none'}, not nvme"
            )
        if len(self.disks) != 1:
            raise DriveError(f"{self.address} has {len(self.disks)} namespaces, and needs one")
        blank, pool = content(self.disks[0])
        if not (blank or pool or with_data):
            raise holds_data(self.disks[0])
        return pool

    def take(self, user: int, *, with_data: bool = False) -> None:
        """Binds it to vfio-pci for that user, and records it for restore()."""
        self.check(with_data=with_data)
        if not (self._folder / "iommu_group").exists():
            raise DriveError(f"{self.address} has no IOMMU: see pvfsctl doctor")
        if not (self.root / "sys/bus/pci/drivers/vfio-pci").exists():
            raise DriveError("vfio-pci is not loaded: run modprobe vfio-pci")
        if self.driver != "vfio-pci":
            self._write_record({"serial": self.serial, "with_data": with_data})
            self._mark.parent.mkdir(exist_ok=True)
            self._mark.touch()
            self._bind("vfio-pci")
        group = (self._folder / "iommu_group").readlink().name
        os.chown(self.root / "dev/vfio" / group, user, -1)

    def restore(self, user: int, patience_s: float) -> None:
        """After a boot. Addresses can change, so it must still be the same drive."""
        record = self._recorded()
        deadline = time.monotonic() + patience_s
        while self.is_nvme and self.driver != "vfio-pci" and time.monotonic() < deadline:
            if self.disks and all(disk.exists() for disk in self.disks):
                break
            time.sleep(0.1)
        if self.serial != record["serial"]:
            raise DriveError(
                f"{self.address} is now the drive '{self.serial}', not '{record['serial']}'"
            )
        self.take(user, with_data=bool(record.get("with_data")))

    def release(self) -> None:
        """Gives it back to Linux's driver."""
        if not self.is_taken:
            raise DriveError(f"{self.address} was not taken by pvfs")
        if self.is_bound:
            # Otherwise unbinding would wait, for as long as its user keeps it.
            if read(self._folder / "enable") != "0":
                raise DriveError(f"{self.address} is in use: remove its pool, or stop pvfsd")
            self._bind("")
        self._mark.unlink(missing_ok=True)
        self._record.unlink()

    def _write_record(self, members: dict[str, object]) -> None:
        self._record.parent.mkdir(parents=True, exist_ok=True)
        draft = self._record.with_name("draft")
        draft.write_text(json.dumps({"format": _RECORD_FORMAT} | members) + "\n")
        os.sync()
        draft.replace(self._record)
        os.sync()

    def _bind(self, driver: str) -> None:
        """Without a name, Linux chooses."""
        (self._folder / "driver_override").write_text(driver + "\n")
        if self.driver:
            (self._folder / "driver/unbind").write_text(self.address)
        (self.root / "sys/bus/pci/drivers_probe").write_text(self.address)
        if driver and self.driver != driver:
            self._bind("")
            self._record.unlink()
            raise DriveError(f"{driver} did not accept {self.address}: see the kernel's log")
