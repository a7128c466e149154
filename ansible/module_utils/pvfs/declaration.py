"""The pools, volumes, shares and VMs of an inventory, checked beyond the role's argument spec."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .nvme import pci_address
from .share_file import LISTS, SWITCHES, TEXTS, Share, ShareError, file_of
from .source import SourceError, parse_source
from .units import MIB, parse_size, whole_mib

MAX_VOLUMES = 10240
DEFAULT_POLICY = {
    "priority": "normal",
    "weight": 100,
    "max_iops": 0,
    "max_mbps": 0,
    "latency_target_us": 0,
}
_ACCESS = ("key_file", "ceph_user", "ceph_config", "host_nqn", "device")
_OF_POOLS = ("pool", "size", "thin", "image", "clone_of", "snapshots")
_MAX_LIMIT = 100_000_000
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_TRUE = ("true", "yes", "on", "y", "t", "1", "1.0")
_LINK_FOLDERS = r"/dev/(disk/by-[a-z]+|mapper)/[\w.:+@=,#-]+"

Item = Mapping[str, Any]


class RefusalError(Exception):
    pass


@dataclass(frozen=True)
class Pool:
    name: str
    devices: list[str]  # two for a mirror
    size: int | None
    key: Item  # its `key_file` or its `key_credential`, if it is encrypted
    scrub_days: int | None

    @property
    def device(self) -> str:
        return self.devices[0]


def is_nvme(device: str) -> bool:
    return not device.startswith("/")


@dataclass(frozen=True)
class Volume:
    name: str
    vm: str
    pool: str
    size: int | None
    thin: bool | None  # None leaves it as it is
    sector_size: int | None
    image: str | None
    image_format: str | None
    source: str | None
    access: Item
    clone_of: str | None
    snapshots: list[str]


@dataclass(frozen=True)
class Vm:
    name: str
    policy: Item
    libvirt: bool
    memory: int | None
    vcpus: int
    network: str


def _name(kind: str, item: Item) -> str:
    name = str(item["name"])
    if not re.fullmatch(NAME, name):
        raise RefusalError(
            f"{kind} '{name}': a name has 1 to 63 letters, digits, '.', '_' or '-', "
            "and begins with a letter or digit"
        )
    return name


def size_of(what: str, text: object) -> int | None:
    """Rounded up to whole MiB, as pvfsctl does."""
    try:
        return None if text is None else whole_mib(parse_size(str(text))) * MIB
    except ValueError as error:
        raise RefusalError(f"{what}: {error}") from error


def in_mib(size: int | None) -> str | None:
    return f"{size // MIB}M" if size else None


def switch_of(value: object) -> bool | None:
    """The argument spec checks types, but does not convert to them."""
    return None if value is None else str(value).strip().lower() in _TRUE


def list_of(value: Any) -> list[str]:
    """Likewise."""
    return value.split(",") if isinstance(value, str) else list(map(str, value or []))


def _device(what: str, given: object) -> str:
    text = str(given).strip()
    if is_nvme(text) and not pci_address(text):
        raise RefusalError(
            f"{what}: '{text}' is neither an absolute path nor a PCI address. "
            "YAML reads 0000:00:10.0 as a number, so put an address in quotes."
        )
    if text.startswith("/dev/") and not re.fullmatch(_LINK_FOLDERS, text):
        raise RefusalError(
            f"{what}: {text} may be another disk after a reboot: "
            "give its link under /dev/disk/ or /dev/mapper/"
        )
    return pci_address(text) or text


def _key(what: str, item: Item) -> Item:
    key = {k: str(item[k]).strip() for k in ("key_file", "key_credential") if item.get(k)}
    if len(key) > 1:
        raise RefusalError(f"{what}: give either key_file or key_credential")
    if not key.get("key_file", "/").startswith("/"):
        raise RefusalError(f"{what}: key_file must be an absolute path on the host")
    if not re.fullmatch(r"pvfs\.[\w.-]{1,58}", key.get("key_credential", "pvfs.x"), re.ASCII):
        raise RefusalError(f"{what}: key_credential is a name like pvfs.main, and not the key")
    return key


def _pool(item: Item) -> Pool:
    name = _name("pool", item)
    what, days = f"pool '{name}'", item.get("scrub_days")
    pool = Pool(
        name,
        [_device(what, item[key]) for key in ("device", "mirror") if item.get(key) is not None],
        size_of(what, item.get("size")),
        _key(what, item),
        None if days is None else int(days),
    )
    if pool.size and all(is_nvme(each) or each.startswith("/dev/") for each in pool.devices):
        raise RefusalError(f"{what}: only a file has a size")
    if not 0 <= (pool.scrub_days or 0) <= 36500:
        raise RefusalError(f"{what}: scrub_days must be from 0, for never, to 36500")
    return pool


def _source(what: str, item: Item) -> str | None:
    if not item.get("source"):
        if stray := [key for key in _ACCESS if item.get(key)]:
            raise RefusalError(f"{what}: {stray[0]} goes with source")
        return None
    if stray := [key for key in _OF_POOLS if item.get(key)]:
        raise RefusalError(f"{what}: one with a source has no {stray[0]}")
    try:
        return str(parse_source(str(item["source"])))
    except SourceError as error:
        raise RefusalError(f"{what}: {error}") from error


def _clone_of(what: str, item: Item) -> str | None:
    if item.get("clone_of") is None:
        return None
    if stray := [key for key in ("image", "sector_size") if item.get(key)]:
        raise RefusalError(f"{what}: a clone has no {stray[0]} of its own")
    if not re.fullmatch(f"{NAME}@{NAME}", text := str(item["clone_of"]).strip()):
        raise RefusalError(f"{what}: clone_of names a snapshot as VOLUME@NAME, not as '{text}'")
    return text


def _volume(item: Item, pools: list[str]) -> Volume:
    name = _name("volume", item)
    what = f"volume '{name}'"
    source, clone_of = _source(what, item), _clone_of(what, item)
    volume = Volume(
        name=name,
        vm=str(item.get("vm") or ""),
        pool=item.get("pool") or (pools[0] if len(pools) == 1 and not clone_of else ""),
        size=size_of(what, item.get("size")),
        thin=None if source else switch_of(item.get("thin")),
        sector_size=item.get("sector_size") and int(item["sector_size"]),
        image=item.get("image"),
        image_format=item.get("image_format") and str(item["image_format"]).lower(),
        source=source,
        access={key: item[key] for key in _ACCESS if item.get(key)},
        clone_of=clone_of,
        snapshots=[_name("snapshot", {"name": each}) for each in list_of(item.get("snapshots"))],
    )
    if not 0 < len(volume.vm.encode()) < 256 or re.search(r"[\x00-\x1f\x7f]", volume.vm):
        raise RefusalError(f"{what}: vm needs 1 to 255 bytes, without control characters")
    if source or (clone_of and not volume.pool):
        return volume
    if volume.pool not in pools:
        raise RefusalError(f"{what}: pool must be one of those declared: {', '.join(pools)}")
    if not (volume.size or volume.image or clone_of):
        raise RefusalError(f"{what}: give a size or an image, or clone_of")
    if volume.image and volume.image_format not in ("raw", "qcow2", "vmdk", "vhdx"):
        raise RefusalError(
            f"{what}: state its image_format, raw, qcow2, vmdk or vhdx; it is never guessed"
        )
    if volume.image and not Path(volume.image).is_absolute():
        raise RefusalError(f"{what}: image must be an absolute path on the host")
    return volume


def _share_options(item: Item) -> dict[str, Any]:
    given = {key: value for key, value in item.items() if value is not None}
    options: dict[str, Any] = {key: str(given.get(key, "")) for key in TEXTS}
    for key in LISTS:
        options[key] = list_of(given.get(key))
    for key in SWITCHES.keys() & given.keys():
        options[key] = switch_of(given[key])
    # YAML reads a bare `off` as false.
    if given.get("idle_sleep") is False:
        options["idle_sleep"] = "off"
    return options | {"path": str(Path(options["path"])), "cache": options["cache"].lower()}


def _shares(items: list[Item], vms: set[str]) -> tuple[list[Share], list[str]]:
    """Those that are wanted, and the names of those that are not."""
    try:
        absent = [file_of(str(i["name"])).stem for i in items if i.get("state") == "absent"]
        wanted = (item for item in items if item.get("state") != "absent")
        shares = [Share.new(str(item["name"]), _share_options(item)) for item in wanted]
    except ShareError as error:
        raise RefusalError(str(error)) from error
    for share in shares:
        if (vm := share.options["vm"]) not in vms:
            raise RefusalError(f"share '{share.name}': VM '{vm}' is not declared")
    return shares, absent


def _vm(item: Item, owners: set[str], sharers: set[str]) -> Vm:
    name = str(item["name"])
    given = {key: item[key] for key in DEFAULT_POLICY if item.get(key) is not None}
    policy: dict[str, Any] = DEFAULT_POLICY | given
    policy["priority"] = str(policy["priority"]).strip().lower()
    if name not in owners | sharers:
        raise RefusalError(f"VM '{name}' has no volume or share among those declared")
    if policy["priority"] not in ("high", "normal", "low"):
        raise RefusalError(f"VM '{name}': priority must be high, normal or low")
    for key in list(DEFAULT_POLICY)[1:]:
        least, most = (1, 10000) if key == "weight" else (0, _MAX_LIMIT)
        policy[key] = int(policy[key])
        if not least <= policy[key] <= most:
            raise RefusalError(f"VM '{name}': {key} must be from {least} to {most}")
    if name not in owners and policy != DEFAULT_POLICY:
        raise RefusalError(f"VM '{name}' has only shares, to which no policy applies")

    memory = size_of(f"VM '{name}'", item.get("memory"))
    if memory and not item.get("libvirt"):
        raise RefusalError(f"VM '{name}': memory goes with libvirt: true")
    vcpus, network = int(item.get("vcpus") or 1), item.get("network")
    return Vm(
        name,
        policy,
        bool(item.get("libvirt")),
        memory,
        vcpus,
        "default" if network is None else network,
    )


def refuse_repeats(what: str, values: Iterable[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise RefusalError(f"{what} '{value}' is declared {count} times")


@dataclass(frozen=True)
class Declaration:
    pools: list[Pool]
    volumes: list[Volume]
    absent: list[str]
    vms: list[Vm]
    shares: list[Share]
    absent_shares: list[str]

    @property
    def devices(self) -> list[str]:
        return [device for pool in self.pools for device in pool.devices]

    @classmethod
    def of(cls, variables: Item) -> "Declaration":
        items = variables["volumes"]
        if len(items) > MAX_VOLUMES:
            raise RefusalError(f"{len(items)} volumes are declared, and the limit is {MAX_VOLUMES}")
        pools = [_pool(item) for item in variables["pools"]]
        absent = [_name("volume", item) for item in items if item.get("state") == "absent"]
        names = [pool.name for pool in pools]
        volumes = [_volume(item, names) for item in items if item.get("state") != "absent"]
        owners = {volume.vm for volume in volumes}
        shares, absent_shares = _shares(
            variables.get("shares") or [], owners | {str(vm["name"]) for vm in variables["vms"]}
        )
        sharers = {share.options["vm"] for share in shares}
        vms = [_vm(item, owners, sharers) for item in variables["vms"]]

        refuse_repeats("pool", names)
        devices = (device for pool in pools for device in pool.devices)
        refuse_repeats("device", (d if is_nvme(d) else str(Path(d).resolve()) for d in devices))
        refuse_repeats("volume", absent + [volume.name for volume in volumes])
        refuse_repeats("source", (volume.source for volume in volumes if volume.source))
        refuse_repeats("share", absent_shares + [share.name for share in shares])
        refuse_repeats("volume or share", [*(v.name for v in volumes), *(s.name for s in shares)])
        refuse_repeats("VM", (vm.name for vm in vms))
        return cls(pools, volumes, absent, vms, shares, absent_shares)
