"""make demo: one volume and one guest, under the stock driver and then under ours."""

import shlex
import sys
import time
from pathlib import Path

from tabulate import tabulate

from harness.fio import fio
from harness.guest import Driver, Guest
from harness.process import BUILD, Word, scratch_folder
from harness.qemu import acceleration, vhost_disk
from harness.targets import Pvfsd, make_file

DRIVERS: dict[str, Driver] = {"stock virtio_blk": "stock", "pvfs": "pvfs"}
ENGINES = {"psync": "--ioengine=psync", "libaio, depth 16": "--ioengine=libaio --iodepth=16"}
FILE = "--filename=/mnt/file --size=64M --direct=1"


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def rpc(daemon: Pvfsd, *arguments: Word) -> None:
    say(f"rpc.py {shlex.join(map(str, arguments))}")
    daemon.rpc_py(*arguments)


def measure(daemon: Pvfsd, guest: Guest, engine: str) -> dict[str, str]:
    before = daemon.volume("demo")
    result = fio(guest, f"{FILE} {engine} --rw=randwrite --verify=crc32c")
    time.sleep(0.1)  # the count of kicks lags a little
    after = daemon.volume("demo")
    return {
        "writes and verified reads": f"{result.requests:,}",
        "IOPS": f"{result.iops:,.0f}",
        "median latency, µs": f"{result.median_us:,.0f}",
        "99th percentile, µs": f"{result.p99_us:,.0f}",
        **{name: f"{after[name] - before[name]:,}" for name in ("kicks", "interrupts")},
    }


def show(results: dict[tuple[str, str], dict[str, str]]) -> None:
    for engine in ENGINES:
        columns = [results[engine, title] for title in DRIVERS]
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        print()
        print(tabulate(rows, [engine, *DRIVERS], colalign=("left", "right", "right")))
    print(f"\nThe guest was {acceleration()}, and its volume a file on this machine's disk.")
    print("pvfsd polls for both drivers, so neither kicks.\n")


def stay(daemon: Pvfsd, guest: Guest, disk: str) -> None:
    top = [str(BUILD / "bin/pvfsctl"), "--run-dir", str(daemon.run_dir), "top"]
    say(f"look with: {shlex.join(top)}")
    say("the guest keeps reading and writing, until Ctrl-C")
    guest.sh(f"mount -t ext4 /dev/{disk} /mnt")
    while True:
        fio(guest, f"{FILE} --rw=randrw --time_based --runtime=60")


def demonstrate(folder: Path, staying: bool) -> None:
    results = {}
    say("starting pvfsd")
    with Pvfsd(folder) as daemon:
        say(f"its metrics are at http://{daemon.metrics_address}/metrics")
        rpc(daemon, "bdev_aio_create", make_file(folder / "disk.img", 256), "file0", 512)
        rpc(daemon, "construct_pvfs_bdev", "--name", "demo", "--vm", "vm1", "--base-bdev", "file0")

        say(f"booting a Linux guest: {acceleration()}")
        with Guest(folder, vhost_disk(daemon.run_dir / "vhost/demo.sock")) as guest:
            for title, driver in DRIVERS.items():
                guest.use_driver(driver)
                (disk,) = guest.disks().values()
                say(f"{title}: ext4 on /dev/{disk}; fio writes 4 KiB blocks and verifies them")
                guest.mount_new(disk, "ext4")
                fio(guest, f"{FILE} --rw=write --bs=1M --end_fsync=1")
                for engine, options in ENGINES.items():
                    results[engine, title] = measure(daemon, guest, options)
                guest.sh("umount /mnt")
            show(results)
            if staying:
                stay(daemon, guest, disk)


def main() -> None:
    with scratch_folder() as folder:
        demonstrate(folder, "--stay" in sys.argv)
    print("All is cleaned up. `make demo STAY=1` stays up, for a look at the metrics.")


if __name__ == "__main__":
    main()
