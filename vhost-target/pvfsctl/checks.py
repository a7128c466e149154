"""What `pvfsctl doctor` looks at. `root` is where /proc and /sys are found."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pvfsctl import domain
from pvfsctl.access import may_pass
from pvfsctl.client import Item
from pvfsctl.nvme import read
from pvfsctl.units import MIB, parse_cpus, show_size

SHARE_RAM = (
    "give QEMU -object memory-backend-memfd,id=ram,size=...,share=on -machine memory-backend=ram; "
    f"in libvirt, {domain.SHARE_RAM}"
)


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""


def hugepages(root: Path) -> Finding:
    sizes = (root / "sys/kernel/mm/hugepages").glob("hugepages-*kB")
    total = sum(
        int(size.name[10:-2]) * 1024 * int(read(size / "nr_hugepages") or 0) for size in sizes
    )
    if total < 512 * MIB:
        text = f"{show_size(total)} are reserved; NVMe drives need 512 MiB, files do not"
        # Not vm.nr_hugepages, which counts pages of the default size.
        fix = "write 512 to /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
        return Finding("hugepages", "warning", text, f"{fix}, then restart pvfsd")
    if " hugetlbfs " not in read(root / "proc/mounts"):
        fix = "mount -t hugetlbfs -o pagesize=2M none /dev/hugepages, then restart pvfsd"
        return Finding("hugepages", "warning", "hugetlbfs is not mounted", fix)
    return Finding("hugepages", "ok", f"{show_size(total)} are reserved")


def iommu(root: Path) -> Finding:
    if any((root / "sys/kernel/iommu_groups").glob("*")):
        return Finding("IOMMU", "ok", "it is on")
    fix = "turn on VT-d or AMD-Vi in the firmware, and on Intel boot with intel_iommu=on"
    return Finding("IOMMU", "warning", "it is off; NVMe drives need it, files do not", fix)


def cores(root: Path, reactors: Sequence[int]) -> Finding:
    cpus, listed = root / "sys/devices/system/cpu", ",".join(map(str, reactors))
    if not parse_cpus(read(cpus / "online")) - set(reactors):
        return Finding("cores", "problem", "pvfsd polls on every core", "give --cores fewer")
    if not set(reactors) <= parse_cpus(read(cpus / "isolated")):
        fix = f"boot with isolcpus={listed} nohz_full={listed}"
        return Finding("cores", "warning", f"other tasks may run on pvfsd's cores ({listed})", fix)
    return Finding("cores", "ok", f"pvfsd has {listed} to itself")


def socket_rights(rpc_socket: Path, sockets: Sequence[Path]) -> Iterator[Finding]:
    exposed = [path for path in sockets if path.stat().st_mode & stat.S_IWOTH]
    if rpc_socket.stat().st_mode & (stat.S_IWOTH | stat.S_IWGRP):
        exposed.append(rpc_socket)
    for path in exposed:
        yield Finding("socket rights", "problem", f"others may use {path}", f"chmod go-w {path}")
    if not exposed:
        yield Finding("socket rights", "ok", "no socket is open to all")


def volatile_cache(owner: str) -> Finding:
    text = f"the drive of {owner} has a volatile cache, so each write waits for a flush"
    return Finding("write cache", "ok", text)


def write_cache(root: Path, owner: str, flush: str, filename: str | None) -> Finding:
    """Whether the flushes of a pool or a whole-bdev volume end on something that lasts."""
    if flush == "none":
        return Finding(
            "write cache",
            "warning",
            f"{owner} is in memory, and a restart empties it",
            "use a drive or a file",
        )
    if filename and Path(filename).exists():
        found = Path(filename).stat()
        number = found.st_rdev if stat.S_ISBLK(found.st_mode) else found.st_dev
        device = f"{os.major(number)}:{os.minor(number)}"
        if re.search(
            rf"^\d+ \d+ {device} .* - (tmpfs|ramfs) ",
            read(root / "proc/self/mountinfo"),
            re.MULTILINE,
        ):
            return Finding(
                "write cache",
                "warning",
                f"{owner} is on tmpfs, and a reboot empties it",
                "move its file to a disk",
            )
        for queue in ("queue", "../queue"):
            if (
                read(setting := root / "sys/dev/block" / device / queue / "write_cache")
                == "write through"
            ):
                text = f"the kernel sends no flushes to the drive of {owner}"
                return Finding(
                    "write cache",
                    "warning",
                    text,
                    f"unless it is safe from power loss, write 'write back' to {setting}",
                )
    return Finding("write cache", "ok", f"the flushes of {owner} reach its drive")


def _remedy(failure: str) -> str:
    if "file system" in failure:
        return "free some space in that file system; pvfsd keeps trying"
    # Linux may have dropped the data that it could not flush.
    return "mend the drive; pvfsd keeps trying, but restart it if its log says that a flush failed"


def condition(kind: str, item: Item) -> Iterator[Finding]:
    name = f"{kind} {item['name']}"
    if not item["online"]:
        needs = "its drive or its key" if item.get("encrypted") else "its drive"
        yield Finding(
            kind,
            "problem",
            f"{name} is offline: {item['reason']}",
            f"bring {needs} back; pvfsd keeps trying",
        )
    elif "failure" in item:
        yield Finding(
            kind,
            "problem",
            f"{name} cannot write to its device: {item['failure']}",
            _remedy(item["failure"]),
        )
    elif item.get("queue_faults"):
        yield Finding(
            kind,
            "warning",
            f"a guest broke a queue of {name}",
            "see pvfsd's log, and reset the guest",
        )


def dma(volume: Item) -> Iterator[Finding]:
    """Only a volume on a PCI drive has any, and only while a client has given it RAM."""
    name = f"volume {volume['name']}"
    if volume.get("dma") == "direct":
        yield Finding("DMA", "ok", f"the drive of {name} reaches the guest's RAM directly")
    elif "dma" in volume:
        text = f"the data of {name} is copied, since {volume['dma_cause']}"
        yield Finding("DMA", "warning", text, volume["dma_fix"])


def space(pool: Item, volumes: Sequence[Item]) -> Iterator[Finding]:
    has_thin = any(volume.get("pool") == pool["name"] and volume["thin"] for volume in volumes)
    if pool["online"] and has_thin and pool["available_bytes"] < pool["size_bytes"] / 10:
        text = f"pool {pool['name']} has {show_size(pool['available_bytes'])} left for thin volumes"
        level: Literal["warning", "problem"] = "warning" if pool["available_bytes"] else "problem"
        yield Finding(
            "pool",
            level,
            text,
            "delete snapshots or volumes, run fstrim in the guests, "
            f"or enlarge its device and run pvfsctl pool grow {pool['name']}",
        )


def qemus_using(root: Path, sockets: Sequence[Path]) -> Iterator[int]:
    wanted = [str(path).replace(",", ",,") for path in sockets]
    for process in (root / "proc").glob("[0-9]*"):
        words = read(process / "cmdline")
        if "vhost-user-blk" in words and any(path in words for path in wanted):
            yield int(process.name)


def guest_ram(root: Path, pid: int) -> Finding:
    """Guest RAM is the QEMU's large mappings that can be written and are not code."""
    spans = re.findall(r"^(\w+)-(\w+) rw-([sp]) ", read(root / f"proc/{pid}/maps"), re.MULTILINE)
    if not spans:
        return Finding(
            "guest RAM",
            "problem",
            f"cannot read the memory map of process {pid}",
            "check the number, and run as root",
        )
    shared = sum(int(end, 16) - int(start, 16) for start, end, kind in spans if kind == "s")
    if shared < 16 * MIB:
        return Finding(
            "guest RAM", "problem", f"QEMU {pid} does not share its guest's RAM", SHARE_RAM
        )
    return Finding("guest RAM", "ok", f"QEMU {pid} shares {show_size(shared)}")


def _may_write(path: Path, user: int, groups: set[int]) -> bool:
    found = path.stat()
    shift = 6 if found.st_uid == user else 3 if found.st_gid in groups else 0
    return user == 0 or bool(found.st_mode >> shift & os.W_OK)


def socket_access(root: Path, pid: int, volume: Item) -> Finding:
    socket = Path(volume["socket"])
    status = dict(
        re.findall(r"^(\w+):[ \t]*(.*)$", read(root / f"proc/{pid}/status"), re.MULTILINE)
    )
    user = int(status.get("Uid", "0").split()[-1])
    groups = {
        int(word) for word in status.get("Groups", "").split() + status.get("Gid", "").split()[-1:]
    }
    fixes = [
        f"chmod o+x {folder}" for folder in socket.parents if not may_pass(folder, user, groups)
    ]
    profile = read(root / f"proc/{pid}/attr/apparmor/current").removesuffix(" (enforce)")
    if "client_uid" in volume and user not in (0, socket.stat().st_uid):
        allowed = (user, profile) == (volume["client_uid"], volume.get("client_profile", profile))
    else:
        allowed = _may_write(socket, user, groups)
    if not allowed:
        name = volume["name"]
        fixes.append(f"pvfsctl attach DOMAIN {name}, or pvfsctl volume allow {name} --user {user}")
    if fixes:
        return Finding(
            "socket rights", "problem", f"QEMU {pid} cannot open {socket}", "; ".join(fixes)
        )
    return Finding("socket rights", "ok", f"QEMU {pid} can open {socket}")
