"""The commands that start libvirt's networks, and that give a storage domain one of its own."""

import json
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Interface, IPv4Network
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .commands import Step, run, virsh, virsh_names
from .declaration import RefusalError


def start_steps(networks: set[str]) -> Iterator[Step]:
    """Debian defines the network `default`, and does not start it."""
    for command, wanted in (("net-autostart", ["--all", "--autostart"]), ("net-start", [])):
        for network in sorted(networks and networks - set(virsh_names("net-list", *wanted))):
            yield Step(virsh(command, f"--network={network}"))


def isolated_network(name: str, domain: IPv4Interface) -> str:
    """libvirt forwards nothing to or from it. The host has its first free address."""
    if domain.network.prefixlen > 30:
        raise RefusalError(f"{domain} leaves no address for the host: use a prefix of 30 or less")
    host = next(address for address in domain.network.hosts() if address != domain.ip)
    top = Element("network")
    SubElement(top, "name").text = name
    SubElement(top, "bridge", stp="off")
    SubElement(top, "dns", enable="no")
    SubElement(top, "ip", address=str(host), prefix=str(domain.network.prefixlen))
    return ElementTree.tostring(top, encoding="unicode")


def _subnets(definition: Element) -> list[IPv4Network]:
    return [
        IPv4Interface(f"{ip.get('address')}/{ip.get('prefix') or ip.get('netmask', '24')}").network
        for ip in definition.findall("ip")
        if ip.get("family", "ipv4") == "ipv4"
    ]


def isolation_steps(
    name: str, domain: IPv4Interface, networks: Mapping[str, str], links: Mapping[IPv4Network, str]
) -> Iterator[Step]:
    """`networks` has the XML of each that libvirt has, and `links` the host's own subnets."""
    definitions = {other: ElementTree.fromstring(xml) for other, xml in networks.items()}
    if (own := definitions.get(name)) is not None:
        if own.find("forward") is not None or domain.network not in _subnets(own):
            raise RefusalError(
                f"libvirt's network '{name}' is not an isolated one for {domain.network}: remove "
                "it with virsh net-destroy and net-undefine, or name it in pvfs_domain_network"
            )
        return

    taken = [(net, f"network '{n}'") for n, each in definitions.items() for net in _subnets(each)]
    taken += [(net, f"interface {link}") for net, link in links.items()]
    for subnet, what in taken:
        if subnet.overlaps(domain.network):
            raise RefusalError(
                f"pvfs_domain_address {domain} overlaps the {what}. Give the domain an unused "
                "subnet, which guests cannot reach; or name the network that it is to join in "
                "pvfs_domain_network or pvfs_domain_bridge."
            )
    yield Step(virsh("net-define", "/dev/stdin"), isolated_network(name, domain))


def network_steps(name: str, isolated_for: str | None) -> Iterator[Step]:
    if isolated_for:
        networks = {
            other: run(*virsh("net-dumpxml", f"--network={other}"))
            for other in virsh_names("net-list", "--all")
        }
        links = {
            IPv4Interface((address["local"], address["prefixlen"])).network: link["ifname"]
            for link in json.loads(run("ip", "-json", "-4", "address"))
            for address in link["addr_info"]
        }
        try:
            domain = IPv4Interface(isolated_for)
        except ValueError as error:
            raise RefusalError(f"pvfs_domain_address: {error}") from error
        yield from isolation_steps(name, domain, networks, links)
    yield from start_steps({name})
