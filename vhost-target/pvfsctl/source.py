"""Remote volumes' sources and Ceph keys, as people type them. The playbook uses this file too."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

NVME_TCP_PORT = 4420
_MAX_KEY_FILE_BYTES = 64 << 10


class SourceError(ValueError):
    pass


@dataclass(frozen=True)
class RbdImage:
    pool: str
    namespace: str | None
    image: str

    def __str__(self) -> str:
        return "rbd:" + "/".join(filter(None, (self.pool, self.namespace, self.image)))


@dataclass(frozen=True)
class NvmeSubsystem:
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    nqn: str

    def __str__(self) -> str:
        host = f"[{self.address}]" if self.address.version == 6 else self.address
        return f"nvme-tcp://{host}:{self.port}/{self.nqn}"


def parse_source(text: str) -> RbdImage | NvmeSubsystem:
    text = text.strip()
    if found := re.fullmatch(r"(?i:rbd):([^/@]+)/(?:([^/@]+)/)?([^/@]+)", text):
        return RbdImage(found[1], found[2], found[3])
    found = re.fullmatch(r"(?i:nvme-tcp)://(\[[^]]*]|[^:/]+)(?::([0-9]{1,5}))?/(nqn\.\S+)", text)
    if not found or not 0 < int(found[2] or NVME_TCP_PORT) < 1 << 16:
        raise SourceError(
            f"'{text}' is neither rbd:POOL/[NAMESPACE/]IMAGE nor nvme-tcp://ADDRESS[:PORT]/NQN"
        )
    try:
        address = ipaddress.ip_address(found[1].strip("[]"))
    except ValueError as error:
        # pvfsd would look a name up on a reactor, each time that it reconnects.
        raise SourceError(f"'{found[1]}' is not an IP address") from error
    return NvmeSubsystem(address, int(found[2] or NVME_TCP_PORT), found[3])


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_KEY_FILE_BYTES + 1)
    if len(data) > _MAX_KEY_FILE_BYTES:
        raise SourceError(f"{path} is over 64 KiB, so it is no key file")
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace").strip()


def ceph_key(path: Path, user: str) -> str:
    """From a keyring, or from a file with the key alone."""
    text, key = _text_of(path), r"[A-Za-z0-9+/]{38,}=*"
    in_keyring = rf"^\s*\[client\.{re.escape(user)}][^[]*?^\s*key\s*=\s*({key})"
    if found := re.search(in_keyring, text, re.MULTILINE) or re.fullmatch(f"({key})", text):
        return found[1]
    raise SourceError(f"{path} has no Ceph key for client.{user}")
