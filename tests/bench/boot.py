"""The time from QEMU's start to a first program, from a share and from a disk image."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.compare import Figure, Sample, interleave
from harness.process import BUILD, REACTOR_CPU, Word, run
from harness.qemu import Qemu, vhost_disk
from harness.share import VIRTIOFSD, Share
from harness.targets import Pvfsd, make_file

BOOT_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in $modules; do /busybox insmod /$module.ko; done
/busybox mount -t $kind -o ro $source /mnt
exec /busybox switch_root /mnt /usr/bin/dash -c 'echo first program; exec busybox sleep 60'
"""
EXT4 = "crc32c_generic crc16 mbcache jbd2 ext4"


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


def measure(folder: Path) -> Iterator[Figure]:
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
