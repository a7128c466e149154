"""A storage domain's own network. tests/lab shows that a guest cannot reach it."""

import contextlib
import importlib
from ipaddress import IPv4Interface, IPv4Network
from xml.etree import ElementTree

import pytest
import yaml

from harness.process import TOP, run
from pvfs.declaration import RefusalError
from pvfs.networks import isolation_steps

DEFAULT = """<network><name>default</name><forward mode='nat'/>
    <ip address='192.168.122.1' netmask='255.255.255.0'/></network>"""
LINKS = {IPv4Network("10.1.0.0/16"): "eth0"}


def steps(address, **networks):
    return list(
        isolation_steps("own", IPv4Interface(address), {"default": DEFAULT} | networks, LINKS)
    )


@pytest.mark.parametrize(("domain", "host"), [("2", "1"), ("1", "2")])
def test_libvirt_takes_it_as_isolated_and_a_second_run_leaves_it(domain, host):
    (step,) = steps(f"192.168.213.{domain}/24")
    libvirt = importlib.import_module("libvirt")
    with contextlib.closing(libvirt.open("test:///default")) as connection:
        defined = connection.networkDefineXML(step.given).XMLDesc()
    top = ElementTree.fromstring(defined)
    assert top.find("forward") is None
    assert top.find("ip").get("address") == f"192.168.213.{host}"
    assert steps(f"192.168.213.{domain}/24", own=defined) == []
    with pytest.raises(RefusalError, match="not an isolated one"):
        steps("192.168.214.2/24", own=defined)


@pytest.mark.parametrize(
    ("address", "networks", "cause"),
    [
        ("192.168.122.2/24", {}, "overlaps the network 'default'.*pvfs_domain_network"),
        ("10.1.2.3/24", {}, "overlaps the interface eth0"),
        ("192.168.213.2/32", {}, "no address for the host"),
        ("192.168.122.2/24", {"own": DEFAULT}, "not an isolated one"),
    ],
)
def test_refusals(address, networks, cause):
    with pytest.raises(RefusalError, match=cause):
        steps(address, **networks)


def test_the_defaults_and_the_examples_are_the_safe_ones():
    domain, network = (
        ElementTree.fromstring(run(TOP / "mk/domain-definition", kind))
        for kind in ("domain", "network")
    )
    assert domain.find("devices/interface/source").get("network") == network.findtext("name")
    assert network.find("forward") is None
    assert "reboot" not in str(yaml.safe_load((TOP / "ansible/inventory.example.yml").read_text()))
