"""From a remote volume's source to a bdev, and back."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from pvfsctl import keys
from pvfsctl.client import Daemon
from pvfsctl.devices import new_name
from pvfsctl.source import NvmeSubsystem, RbdImage

_HOST_NQN_FILE = Path("/etc/nvme/hostnqn")

# pvfsd repeats requests itself, so SPDK should soon give them back, and never give up the target.
_RECONNECTING = {
    "ctrlr_loss_timeout_sec": -1,
    "reconnect_delay_sec": 1,
    "fast_io_fail_timeout_sec": 1,
    "fabrics_connect_timeout_us": 10_000_000,
}


@dataclass(frozen=True)
class Access:
    key_file: Path | None
    ceph_user: str | None
    ceph_config: Path | None
    host_nqn: str | None


def default_host_nqn() -> str:
    with contextlib.suppress(OSError):
        if known := _HOST_NQN_FILE.read_text().strip():
            return known
    return f"nqn.2026-12.pvfs.host:{socket.gethostname()}"


def _add_rbd(daemon: Daemon, name: str, source: RbdImage, access: Access) -> str:
    if access.host_nqn:
        raise click.UsageError("--host-nqn goes with nvme-tcp://")
    user = (access.ceph_user or "admin").removeprefix("client.")
    key = access.key_file and keys.ceph_key(access.key_file, user)
    daemon.call(
        "bdev_pvfs_rbd_create",
        name=name,
        pool=source.pool,
        namespace=source.namespace,
        image=source.image,
        user=user,
        config_file=access.ceph_config and str(access.ceph_config.absolute()),
        key_file=key and daemon.call("pvfs_key_store", name=name, secret=key),
    )
    return name


def _add_nvme(daemon: Daemon, name: str, source: NvmeSubsystem, access: Access) -> str:
    if access.ceph_user or access.ceph_config:
        raise click.UsageError("--ceph-user and --ceph-config go with rbd:")
    host_nqn = access.host_nqn or default_host_nqn()
    if access.key_file:
        path = daemon.call("pvfs_key_store", name=name, secret=keys.dhchap_key(access.key_file))
        daemon.call("keyring_file_add_key", name=name, path=path)
    try:
        made = daemon.call(
            "bdev_nvme_attach_controller",
            name=name,
            trtype="tcp",
            adrfam=f"ipv{source.address.version}",
            traddr=str(source.address),
            trsvcid=str(source.port),
            subnqn=source.nqn,
            hostnqn=host_nqn,
            dhchap_key=access.key_file and name,
            **_RECONNECTING,
        )
    except click.ClickException as error:
        raise click.ClickException(
            f"cannot connect to {source} ({error.message}): is the target up, "
            f"and does it allow {host_nqn} with this key?"
        ) from error
    if len(made) != 1:
        raise click.ClickException(
            f"{source} gave {len(made)} new namespaces, not one: is it connected already?"
        )
    return str(made[0])


def release(daemon: Daemon, bdev: str) -> None:
    """Removes a bdev and its key, if we made them. Any of the parts may be missing."""
    if found := re.fullmatch(r"(pvfs-(rbd|tcp)\d+)(n\d+)?", bdev):
        nvme = ("bdev_nvme_detach_controller", "keyring_file_remove_key")
        for method in nvme if found[2] == "tcp" else ("bdev_pvfs_rbd_delete",):
            with contextlib.suppress(click.ClickException):
                daemon.call(method, name=found[1])
        daemon.undo("pvfs_key_forget", found[1])


@contextlib.contextmanager
def bdev_for(daemon: Daemon, source: RbdImage | NvmeSubsystem, access: Access) -> Iterator[str]:
    """The bdev stays, unless the block fails."""
    name = new_name("pvfs-rbd" if isinstance(source, RbdImage) else "pvfs-tcp")
    try:
        if isinstance(source, RbdImage):
            yield _add_rbd(daemon, name, source, access)
        else:
            yield _add_nvme(daemon, name, source, access)
    except BaseException:
        release(daemon, name)
        raise


def sources(daemon: Daemon) -> dict[str, str]:
    """Of each bdev that is remote."""
    found = {}
    for bdev in daemon.call("bdev_get_bdevs"):
        details = bdev["driver_specific"]
        target = (details.get("nvme") or [{}])[0].get("trid", {})
        if image := details.get("pvfs_rbd"):
            found[bdev["name"]] = str(
                RbdImage(image["pool"], image.get("namespace"), image["image"])
            )
        elif target.get("trtype") == "TCP":
            with contextlib.suppress(ValueError):
                address = ipaddress.ip_address(target["traddr"])
                found[bdev["name"]] = str(
                    NvmeSubsystem(address, int(target["trsvcid"]), target["subnqn"])
                )
    return found
