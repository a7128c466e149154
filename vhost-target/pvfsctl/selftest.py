"""pvfsctl selftest"""

import contextlib
import os
import platform
import re
import secrets
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from pvfsctl import checks, devices, selftest_checks
from pvfsctl.client import Call, Daemon, Item, online_volume, pass_daemon
from pvfsctl.selftest_vm import has_kvm
from pvfsctl.terms import POOLS, Size
from pvfsctl.units import MIB, show_size, whole_mib
from pvfsctl.volume_choice import only_pool

ROOT = Path("/")
# We keep a copy of the volume in memory.
_LEAST_MIB, _MOST_MIB = 4, 4096


def _say(topic: str, text: str) -> None:
    click.echo(f"{topic:16}" + text.replace("\n", "\n" + " " * 16))


def _drive(daemon: Daemon, drive: Item) -> str:
    if drive["state"] == "missing":
        return "missing"
    (bdev,) = daemon.call("bdev_get_bdevs", name=drive["base_bdev"])
    text = bdev["product_name"]
    for path in bdev["driver_specific"].get("nvme", ()):
        controller = path["ctrlr_data"]
        text = f"NVMe {controller['model_number']}, firmware {controller['firmware_revision']}"
    size = show_size(bdev["block_size"] * bdev["num_blocks"])
    return f"{text}, {size}, sectors of {bdev['block_size']}"


def _surroundings(daemon: Daemon, pool: Item, qemu: str) -> Iterator[tuple[str, str]]:
    """With no name, address or serial, since the report is for others to read."""
    yield "pvfs", f"{os.getenv('PVFS_VERSION')}, on {daemon.call('spdk_get_version')['version']}"
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    yield "Host", f"Linux {platform.release()}, {len(models)} CPUs of {models[0]}"
    version = subprocess.run([qemu, "-version"], capture_output=True, text=True, check=False)
    how = "with KVM" if has_kvm() else "emulated, since there is no KVM that you may use"
    yield "Guest", version.stdout.partition("\n")[0] + f"\n{how}"
    cores = [reactor["lcore"] for reactor in daemon.call("framework_get_reactors")["reactors"]]
    for finding in (checks.cores(ROOT, cores), checks.hugepages(ROOT), checks.iommu(ROOT)):
        yield finding.check[0].upper() + finding.check[1:], finding.text
    guests = sum(volume.get("connected", False) for volume in daemon.call("bdev_pvfs_list"))
    kind = "encrypted" if pool["encrypted"] else "not encrypted"
    yield "Pool", f"{pool['health']}, {kind}; the host has {guests} attached volumes"
    sources = devices.sources(daemon)
    for drive in pool["drives"]:
        source = sources.get(drive["base_bdev"])
        cache = (
            checks.volatile_cache("the pool")
            if pool.get("flushes_each_write")
            else checks.write_cache(ROOT, "the pool", pool["flush"], source)
        )
        yield "Drive", f"{_drive(daemon, drive)}\n{cache.text}"


@contextlib.contextmanager
def _scratch_volume(daemon: Daemon, pool: str, mib: int) -> Iterator[tuple[Call, Item]]:
    """An import's draft: it ranks below every guest, and pvfsd deletes it if we are killed."""
    name = f"selftest-{secrets.token_hex(3)}"
    with daemon.connection() as call:
        draft = call("bdev_pvfs_import_begin", name=name, vm=name, pool=pool, size_mib=mib)
        volume = online_volume(call, draft)
        try:
            yield call, volume
        finally:
            # Cancelled, it raises no alert. On a new connection, since an interrupt may have cut
            # a call short.
            with contextlib.suppress(click.ClickException):
                daemon.call("pvfs_job_cancel", id=volume["job"])
                daemon.call("bdev_pvfs_delete", name=draft)


def _check_room(pool: Item, mib: int) -> None:
    if not pool["online"]:
        raise click.ClickException(f"pool '{pool['name']}' is offline: {pool['reason']}")
    if pool["available_bytes"] < 2 * mib * MIB:
        raise click.ClickException(
            f"pool '{pool['name']}' has {show_size(pool['available_bytes'])} available, and the "
            "test leaves half of that to other volumes: give a smaller --size"
        )


def _run_checks(scratch: selftest_checks.Scratch, seconds: float) -> bool:
    """A failure ends them, since the volume's data is unknown after it."""
    steps: dict[str, Callable[[], str]] = {
        "New space": lambda: "ok: " + selftest_checks.new_space(scratch),
        "VM lifetimes": lambda: "ok: " + selftest_checks.lifetimes(scratch),
        "Flushes": lambda: "ok: " + selftest_checks.flushes(scratch),
        "Zeroing": lambda: "ok: " + selftest_checks.zeroing(scratch),
        "Latency": lambda: selftest_checks.latency(scratch, seconds),
        "VM exits": lambda: (
            selftest_checks.exits(scratch, seconds) if has_kvm() else "not measured, without KVM"
        ),
    }
    for topic, step in steps.items():
        try:
            _say(topic, step())
        except click.ClickException as error:
            _say(topic, f"FAILED: {error.message}")
            return False
    return True


@click.command()
@click.option("--pool", "pool_name", shell_complete=POOLS, help="Needed if there are several.")
@click.option(
    "--size", type=Size(), default="256M", show_default=True, help="Of the scratch volume."
)
@click.option(
    "--seconds",
    type=click.IntRange(1, 60),
    default=5,
    show_default=True,
    help="For each measurement.",
)
@click.option("--seed", type=int, help="To repeat the requests of an earlier report.")
@click.option("--qemu", default="qemu-system-x86_64", show_default=True, help="For the test's VMs.")
@pass_daemon
def selftest(
    daemon: Daemon, pool_name: str | None, size: int, seconds: int, seed: int | None, qemu: str
) -> None:
    """Try a pool with small VMs on a scratch volume, and print a report for a bug.

    It checks data across VM lifetimes, flushes and zeroing, and measures latency and VM exits.
    It touches no other volume, and gives way to guests. It exits with 1 if a check fails.
    """
    if not _LEAST_MIB <= (mib := whole_mib(size)) <= _MOST_MIB:
        raise click.UsageError(f"--size must be from {_LEAST_MIB}M to {_MOST_MIB // 1024}G")
    if not shutil.which(qemu):
        raise click.ClickException(f"there is no {qemu}: install qemu-system-x86, or give --qemu")
    pool = daemon.find("pvfs_pool_list", "pool", pool_name or only_pool(daemon))
    _check_room(pool, mib)
    seed = secrets.randbelow(10**6) if seed is None else seed

    for topic, text in _surroundings(daemon, pool, qemu):
        _say(topic, text)
    _say("Test", f"--size {mib}M --seconds {seconds} --seed {seed}")
    click.echo()
    with _scratch_volume(daemon, pool["name"], mib) as (call, volume):
        scratch = selftest_checks.Scratch(call, volume, qemu, seed)
        has_passed = _run_checks(scratch, seconds)
    if scratch.dma:
        _say("DMA", "\n".join(sorted(scratch.dma)))
    _say("Result", "passed" if has_passed else "FAILED")
    if not has_passed:
        raise SystemExit(1)
