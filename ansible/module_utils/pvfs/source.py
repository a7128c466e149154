"""Remote volumes' sources, as people type them. The playbook uses this file too."""

import ipaddress
import re
from dataclasses import dataclass

NVME_TCP_PORT = 4420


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
