"""What we read in a libvirt domain's XML, and what we add to it."""

import itertools
import string
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pvfsctl.share_file import ALIAS_PREFIX, SERVER

SHARE_RAM = "<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>"

_MAX_QUEUES = 256


@dataclass(frozen=True)
class Identity:
    """What a domain's QEMU runs as."""

    uid: int | None
    profile: str | None
    has_own_user: bool
    in_session: bool = False

    @property
    def is_isolated(self) -> bool:
        return bool(self.uid and (self.profile or self.has_own_user))


def _text(element: Element) -> str:
    ElementTree.indent(element)
    return ElementTree.tostring(element, encoding="unicode").strip()


def new_share(name: str) -> str:
    """It lacks its directory. pvfs-share finds its options by the alias, in its socket's name."""
    share = Element("filesystem", type="mount", accessmode="passthrough")
    SubElement(share, "driver", type="virtiofs", queue="1024")
    SubElement(share, "binary", path=SERVER)
    SubElement(share, "source")
    SubElement(share, "target", dir=name)
    SubElement(share, "alias", name=ALIAS_PREFIX + name)
    return _text(share)


def with_source(share: str, directory: str) -> str:
    element = ElementTree.fromstring(share)
    for source in element.findall("source"):
        source.set("dir", directory)
    return _text(element)


class Definition:
    def __init__(self, xml: str) -> None:
        self._top = ElementTree.fromstring(xml)

    def _attribute(self, path: str, name: str) -> str | None:
        element = self._top.find(path)
        return None if element is None else element.get(name)

    @property
    def shares_ram(self) -> bool:
        default = self._attribute("memoryBacking/access", "mode")
        cells = [cell.get("memAccess", default) for cell in self._top.findall("cpu/numa/cell")]
        return set(cells or [default]) == {"shared"}

    @property
    def ram_is_a_file(self) -> bool:
        """In libvirt's memory_backing_dir, which is on disk unless it was moved."""
        memfd = self._attribute("memoryBacking/source", "type") == "memfd"
        return not memfd and self._top.find("memoryBacking/hugepages") is None

    @property
    def has_agent(self) -> bool:
        """Whether the guest has opened the channel of QEMU's guest agent."""
        channel = "devices/channel/target[@name='org.qemu.guest_agent.0']"
        return self._attribute(channel, "state") == "connected"

    @property
    def targets(self) -> set[str]:
        return {target.get("dev", "") for target in self._top.findall("devices/disk/target")}

    @property
    def _disks(self) -> dict[Path, Element]:
        """By their sockets, without links: /var/run is /run."""
        return {
            Path(source.get("path", "")).resolve(): disk
            for disk in self._top.findall("devices/disk[@type='vhostuser']")
            for source in disk.findall("source")
        }

    @property
    def sockets(self) -> set[Path]:
        return set(self._disks)

    def disk(self, socket: str) -> str | None:
        """The XML of the disk that has this socket."""
        disk = self._disks.get(Path(socket).resolve())
        return None if disk is None else _text(disk)

    def share(self, name: str) -> str | None:
        """The XML of the file system that is this share."""
        for share in self._top.findall("devices/filesystem"):
            if any(alias.get("name") == ALIAS_PREFIX + name for alias in share.findall("alias")):
                return _text(share)
        return None

    def new_disk(self, socket: str, taken: Iterable[str]) -> str:
        letters = (itertools.product(string.ascii_lowercase, repeat=n) for n in (1, 2, 3))
        names = ("vd" + "".join(name) for name in itertools.chain.from_iterable(letters))
        used = set(taken)
        # For each vCPU that it may ever have: one that shares a queue costs interrupts.
        queues = min(int(self._top.findtext("vcpu", "1")), _MAX_QUEUES)

        disk = Element("disk", type="vhostuser", device="disk", snapshot="no")
        SubElement(disk, "driver", name="qemu", type="raw", queues=str(queues))
        source = SubElement(disk, "source", type="unix", path=socket)
        SubElement(source, "reconnect", enabled="yes", timeout="1")
        SubElement(disk, "target", dev=next(n for n in names if n not in used), bus="virtio")
        return _text(disk)

    def users(self, capabilities: str) -> tuple[str, str]:
        """This domain's and the host's usual one, as libvirt spells them: a name or +NUMBER."""
        host = ElementTree.fromstring(capabilities)
        usual = host.findtext("host/secmodel[model='dac']/baselabel", "")
        own = self._top.findtext("seclabel[@model='dac'][@type='static']/label")
        return (own or usual).partition(":")[0], usual.partition(":")[0]

    def profile(self, capabilities: str) -> str | None:
        if ElementTree.fromstring(capabilities).find("host/secmodel[model='apparmor']") is None:
            return None
        labels = self._top.findall("seclabel")
        for label in (label for label in labels if label.get("model") in (None, "apparmor")):
            if label.get("type") in ("none", "static"):
                return label.findtext("label") if label.get("type") == "static" else None
        return f"libvirt-{self._top.findtext('uuid')}"
