"""The storage domain beside an ordinary Debian with the same pvfsd, and what its hop costs."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bench import gadgets
from bench.compare import Figure, Sample, interleave
from bench.medium import folder_in_memory
from harness.domain import (
    DRIVE_ADDRESS,
    IMAGE,
    DomainProcess,
    DomainVm,
    Initiator,
    allow,
    connect_volume,
    free_port,
    host_nqn,
    kernel_line,
    make_disks,
    new_key,
    unpack_initramfs,
)
from harness.frontend import Frontend
from harness.process import BUILD, CLIENT_CPUS, CPUS, REACTOR_CPU, TOP, run
from harness.targets import MIB, Pvfsd, RpcError, qemu_text
from harness.vring import Ring, Status, Type

type Boot = Callable[[], DomainVm]

PROGRAM = BUILD / "bin/pvfsd-domain"
HOST = host_nqn("bench")
MARK = b"first I/O".ljust(512)
BOOT_ROUNDS = 3
HOP_ROUNDS = 31
HOP_REQUESTS = 25


def beside(
    work: str, samples: Mapping[str, list[float]], form: str, goal: float | None = None
) -> Iterator[Figure]:
    for name, values in samples.items():
        yield Figure(f"{work}: {name}", values, form)
    ratios = [b / a for a, b in zip(samples["domain"], samples["Debian"], strict=True)]
    yield Figure(f"{work}: Debian / domain", ratios, ".1f", at_least=goal)


def file_bytes(*paths: Path) -> int:
    """Each file once, whatever its links."""
    found = (each for path in paths for each in (path, *path.rglob("*")))
    files = (file.stat() for file in found if file.is_file() and not file.is_symlink())
    return sum({(file.st_dev, file.st_ino): file.st_size for file in files}.values())


def packed_bytes(folder: Path, *paths: Path) -> int:
    archive = folder / "packed"
    run(
        "tar",
        "--create",
        "--file",
        archive,
        "--use-compress-program=zstd -15 -T0",
        *paths,
        timeout=900,
    )
    return archive.stat().st_size


def measure_code(folder: Path, peer: Path, peers_pvfsd: Path) -> Iterator[Figure]:
    # An empty state disk is the same for both.
    booted = {"domain": [IMAGE / "vmlinuz", IMAGE / "initramfs"], "Debian": [peer, peers_pvfsd]}
    sizes = {name: [file_bytes(*paths) / MIB] for name, paths in booted.items()}
    yield from beside("MiB of files, as booted", sizes, ".1f", 10)
    sizes = {name: [packed_bytes(folder, *paths) / MIB] for name, paths in booted.items()}
    yield from beside("MiB as one zstd archive", sizes, ".1f")

    root = unpack_initramfs(IMAGE / "initramfs", folder / "root")
    shutil.copy(IMAGE / "vmlinuz", root)
    counts = {"domain": gadgets.count_system(root), "Debian": gadgets.count_system(peer)}
    counts["Debian"]["programs and libraries"] += gadgets.count(peers_pvfsd.read_bytes())
    yield from beside("Gadgets, in all", {name: [c.total()] for name, c in counts.items()}, ",", 4)
    for kind in sorted(counts["domain"]):
        yield from beside(f"Gadgets, {kind}", {name: [c[kind]] for name, c in counts.items()}, ",")


def peers_boot(folder: Path, port: int, peer: Path, pvfsd: Path) -> Boot:
    disk = folder / "debian.img"
    run("cp", "--sparse=always", peer / "disk.img", disk)
    run("debugfs", "-w", "-R", f'write "{pvfsd}" /usr/sbin/pvfsd', disk)
    (kernel,) = (peer / "root/boot").glob("vmlinuz-*")
    (initramfs,) = (peer / "root/boot").glob("initrd.img-*")
    line = f"root=/dev/vdb rw fsck.mode=skip {kernel_line().partition(' -- ')[0]}"
    devices = ["-drive", f"if=none,id=root,format=raw,snapshot=on,file={qemu_text(disk)}"]
    devices += ["-device", "virtio-blk-pci,drive=root"]
    return partial(DomainVm, folder, port, kernel, initramfs, line, devices)


def time_boot(boot: Boot, host: Pvfsd, key: Path) -> Sample:
    """From QEMU's start until a host has connected, authenticated and read a sector."""
    host.freeze()
    start = time.monotonic()
    with boot() as domain:
        domain.wait_for_line("volume disk is online")
        host.thaw()
        disks = []

        def connects() -> bool:
            with contextlib.suppress(RpcError):
                disks.append(Initiator(host, domain.port, "disk", HOST, key))
            return bool(disks)

        domain.wait_for(connects, "the domain's network")
        if disks[0].read(0) != MARK:
            raise RuntimeError("the volume has lost its data")
        seconds = time.monotonic() - start
        host.call("bdev_nvme_detach_controller", name=disks[0].name)
    return {"seconds": seconds}


def measure_boot(folder: Path, key: Path, peer: Path, peers_pvfsd: Path) -> Iterator[Figure]:
    """Both get the same devices, kernel, state disk and drive."""
    disks, port = folder / "vm", free_port()
    make_disks(disks, 128)
    boots: dict[str, Boot] = {
        "domain": partial(DomainVm, disks, port),
        "Debian": peers_boot(disks, port, peer, peers_pvfsd),
    }
    with Pvfsd(folder) as host:
        with boots["domain"]() as domain:
            domain.wait_for_line("pvfsd is ready")
            domain.ctl("pool", "create", "pool", DRIVE_ADDRESS)
            domain.ctl("volume", "create", "disk", "32M", "--vm", "vm")
            allow(domain, "disk", HOST, key)
            disk = Initiator(host, port, "disk", HOST, key)
            disk.write(0, MARK, forced=True)
            host.call("bdev_nvme_detach_controller", name=disk.name)
        contestants = {name: partial(time_boot, boot, host, key) for name, boot in boots.items()}
        samples = interleave(contestants, BOOT_ROUNDS)
    seconds = {name: [each["seconds"] for each in rounds] for name, rounds in samples.items()}
    yield from beside("Seconds from boot to first I/O", seconds, ".2f", 6)


def time_requests(host: Pvfsd, ring: Ring, volume: str, op: str) -> Sample:
    """
    As the host's pvfsd times them. Two cores have no room for a third poller, so the client sleeps
    on the host's core while each request is out.
    """

    def totals() -> list[float]:
        page, name = host.page(), "request_duration_seconds"
        return [page.value(f"{name}_{part}", volume=volume, op=op) for part in ("sum", "count")]

    buffer = (
        ring.memory.writable(4096, 4096)
        if op == "read"
        else ring.memory.readable(bytes(4096), 4096)
    )
    before = totals()
    for number in range(HOP_REQUESTS):
        request = ring.submit(Type.READ if op == "read" else Type.WRITE, number * 8, buffer)
        time.sleep(0.002)
        if ring.wait(request) != Status.OK:
            raise RuntimeError(f"a {op} of {volume} failed")
    seconds, count = (after - first for first, after in zip(before, totals(), strict=True))
    return {"us": 1e6 * seconds / count}


def measure_hop(folder: Path, key: Path) -> Iterator[Figure]:
    """A volume on tmpfs: in the host's pvfsd, and in a domain's that is a process on loopback."""
    with contextlib.ExitStack() as stack:
        memory = stack.enter_context(folder_in_memory())
        (folder / "host").mkdir()
        host = stack.enter_context(Pvfsd(folder / "host"))
        domain = DomainProcess(folder / "domain", free_port(), PROGRAM, (), cores=CLIENT_CPUS[-1:])
        stack.enter_context(domain)
        paths = {}
        for name, daemon in (("local", host), ("remote", domain)):
            (memory / name).write_bytes(bytes(MIB))
            paths[name] = daemon.export(name, daemon.add_file_bdev("file", memory / name))
        allow(domain, "remote", HOST, key)
        paths["remote"] = connect_volume(host, domain.port, "remote", HOST, key)

        clients = {name: Frontend(path) for name, path in paths.items()}
        for client in clients.values():
            stack.callback(client.close)
            client.start()
        stack.callback(os.sched_setaffinity, 0, CPUS)
        os.sched_setaffinity(0, [REACTOR_CPU])
        for op in ("read", "write"):
            samples = interleave(
                {n: partial(time_requests, host, c.ring, n, op) for n, c in clients.items()},
                HOP_ROUNDS,
            )
            local, remote = ([each["us"] for each in samples[name]] for name in clients)
            added = [far - near for near, far in zip(local, remote, strict=True)]
            for work, values in (("local", local), ("over the hop", remote), ("added", added)):
                yield Figure(f"µs for a 4 KiB {op}, depth 1: {work}", values, ".1f")


def measure(folder: Path) -> Iterator[Figure]:
    peer = Path(run(TOP / "tests/bench/domain-peer", timeout=1800).strip())
    peers_pvfsd, key = folder / "pvfsd", new_key(folder / "key")
    run("strip", "-o", peers_pvfsd, PROGRAM)
    yield from measure_code(folder, peer / "root", peers_pvfsd)
    yield from measure_boot(folder, key, peer, peers_pvfsd)
    yield from measure_hop(folder, key)
