"""mount -t pvfs, in one guest with the stock driver on virtiofsd, and with 9p. All are on tmpfs."""

import contextlib
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.compare import Comparison, Figure, Sample, interleave
from bench.shares import FIO_JOBS, SERVERS, against_best, fio_on, servers, small_files
from harness.guest import Guest, initramfs_with
from harness.process import BUILD, REACTOR_CPU, Word, run
from harness.qemu import Qemu, vhost_disk
from harness.share import VIRTIOFSD, Share
from harness.targets import Pvfsd, make_file, qemu_text

BOOT_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in $modules; do /busybox insmod /$module.ko; done
/busybox mount -t $kind -o ro $source /mnt
exec /busybox switch_root /mnt /usr/bin/dash -c 'echo first program; exec busybox sleep 60'
"""
EXT4 = "crc32c_generic crc16 mbcache jbd2 ext4"


@contextlib.contextmanager
def _guest(folder: Path, cache: str) -> Iterator[Guest]:
    folder.mkdir()
    with servers(folder, cache, SERVERS) as shares:
        nine = shares["pvfs"].directory.with_name("9p")
        shutil.copytree(shares["pvfs"].directory, nine)
        devices = [word for share in shares.values() for word in share.device()]
        devices += ["-virtfs", f"local,path={qemu_text(nine)},mount_tag=9p,security_model=none"]
        image = initramfs_with(folder, BUILD / "tests/smallfiles")
        with Guest(folder, devices, initramfs=image) as guest:
            guest.sh("modprobe -a pvfs 9p 9pnet_virtio")
            for tag in shares:
                kind = "pvfs" if tag == "pvfs" else "virtiofs"
                guest.sh(f"mkdir /mnt/{tag}; mount -t {kind} {tag} /mnt/{tag}")
            caching = "none" if cache == "never" else "loose"
            guest.sh(f"mkdir /mnt/9p; mount -t 9p -o msize=512000,cache={caching} 9p /mnt/9p")
            yield guest


def measure(folder: Path) -> Iterator[Comparison]:
    with _guest(folder / "never", "never") as guest:
        for work, job in FIO_JOBS.items():
            samples = interleave({t: partial(fio_on, guest, t, job) for t in [*SERVERS, "9p"]}, 3)
            yield against_best(work, 3 if work.startswith("psync, 4 KiB") else 1, samples)
            yield Comparison(work, "9p", 1, samples["pvfs"], samples["9p"])

    with _guest(folder / "auto", "auto") as guest:
        work, tags = "create, stat and delete 10,000 files", ("virtiofsd", "pvfs", "9p")
        samples = interleave({tag: partial(small_files, guest, tag, 10_000) for tag in tags}, 2)
        yield against_best(work, 2, samples)
        yield Comparison(work, "9p", 1, samples["pvfs"], samples["9p"])


def _small_initramfs(folder: Path, root: Path) -> Path:
    top = folder / "small"
    for name in ("dev", "mnt"):
        (top / name).mkdir(parents=True)
    shutil.copy(root / "usr/bin/busybox", top)
    for name in [*EXT4.split(), "pvfs"]:
        run(
            "strip", "-g", "-o", top / f"{name}.ko", next(root.glob(f"usr/lib/modules/*/{name}.ko"))
        )
    (top / "init").write_text(BOOT_INIT)
    (top / "init").chmod(0o755)
    run("sh", "-c", 'cd "$0" && find . | cpio -o -H newc >../small.cpio', top)
    return folder / "small.cpio"


def _boot(folder: Path, devices: list[str], variables: str) -> Sample:
    console = folder / "console"
    console.write_text("")
    arguments: list[Word] = [*devices, "-kernel", BUILD / "guest/vmlinuz", "-serial"]
    arguments += [f"file:{console}", "-initrd", folder / "small.cpio"]
    start = time.monotonic()
    with Qemu(folder, [*arguments, "-append", f"console=ttyS0 quiet {variables}"]) as qemu:
        qemu.wait_for(lambda: "first program" in console.read_text(), "the first program")
        return {"seconds": time.monotonic() - start}


def measure_boot(folder: Path) -> Iterator[Figure]:
    root = folder / "root"
    root.mkdir()
    with (BUILD / "guest/initramfs").open() as image:
        subprocess.run(["cpio", "--quiet", "-i", "-D", root], stdin=image, check=True)
    _small_initramfs(folder, root)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, make_file(folder / "disk", 256))

    def from_share(program: Path, variables: str) -> Sample:
        (folder / "share.log").unlink(missing_ok=True)
        with Share(folder, root, "--cache=always", program=program, cpus=[REACTOR_CPU]) as share:
            return _boot(folder, share.device(), f"source=share {variables}")

    with Pvfsd(folder, flags=["--idle-sleep", "100ms"]) as daemon:
        disk = vhost_disk(daemon.export("disk", daemon.add_file_bdev("file", folder / "disk")))
        ways = {
            "a share, by mount -t pvfs": partial(
                from_share, BUILD / "bin/pvfs-share", "kind=pvfs modules=pvfs"
            ),
            "a share of virtiofsd's": partial(from_share, VIRTIOFSD, "kind=virtiofs"),
            "an ext4 image, as a volume": partial(
                _boot, folder, disk, f'kind=ext4 source=/dev/vdpvfsa modules="{EXT4} pvfs"'
            ),
        }
        for way, samples in interleave(ways, 3).items():
            yield Figure(f"From {way}, s", [sample["seconds"] for sample in samples])
