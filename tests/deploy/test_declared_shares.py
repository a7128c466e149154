"""The playbook's steps for shares and domains, with the real pvfsctl and a made-up virsh."""

import os

import pytest

from harness.process import BUILD
from pvfs import domains
from pvfs.commands import Actual, run
from pvfs.converge import plan
from pvfs.declaration import Declaration, RefusalError
from pvfs.storage import share_steps
from pvfsctl.domain import new_share, with_source

SHARE = {"name": "src", "vm": "web", "path": "/usr/"}


@pytest.fixture(autouse=True)
def own_folders(folder, monkeypatch):
    monkeypatch.setenv("PVFS_SHARES_DIR", str(folder / "shares"))
    monkeypatch.setenv("PVFS_RUN_DIR", str(folder / "run"))
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")


def declare(*shares, **vm):
    vms = [{"name": "web"} | vm]
    return Declaration.of({"pools": [], "volumes": [], "shares": list(shares), "vms": vms})


def test_one_command_makes_each_change(folder):
    first = {"writeback": "yes", "idle_sleep": False, "translate_uid": ["map:0:9:1", "map:1:8:1"]}
    for options, lines in (
        (first, {"xattr", "writeback", "idle-sleep=off", "translate-uid=map:1:8:1"}),
        ({"acl": True, "cache": "none", "writeback": "no"}, {"xattr", "posix-acl", "cache=none"}),
        ({"privileged_files": True}, {"xattr", "privileged-files"}),
        ({"xattr": False}, set()),
    ):
        (step,) = share_steps(declare(SHARE | options), Actual())
        run(*step.words)
        assert not plan(declare(SHARE | options), Actual())
        found = set((folder / "shares/src.conf").read_text().split())
        assert lines <= found
    assert found == {"format=1", "name=src", "vm=web", "shared-dir=/usr"}

    other = SHARE | {"name": "other"}
    assert [s.words[2] for s in share_steps(declare(other), Actual())] == ["create"]
    gone = declare(other, {"name": "src", "state": "absent"})
    assert [s.words[2] for s in share_steps(gone, Actual())] == ["delete", "create"]


def test_domains_get_their_shares_and_hold_up_removal(monkeypatch):
    lists = {}
    xml = f"<domain><devices>{with_source(new_share('src'), '/usr')}</devices></domain>"
    monkeypatch.setattr(domains, "virsh_names", lambda *words: lists.get(words, []))
    monkeypatch.setattr(domains, "run", lambda *_: xml)

    def verbs(share):
        declared = declare(share, libvirt=True, memory="1G", network="")
        steps = domains.domain_steps(declared, Actual())
        return [step.words[2 if step.words[0] == "virsh" else -1] for step in steps]

    assert verbs(SHARE) == ["define", "share:src", "autostart", "start"]
    lists["list", "--all"] = lists["list", "--all", "--autostart"] = ["web"]
    assert verbs(SHARE) == []
    assert verbs(SHARE | {"path": "/etc"}) == ["share:src"]
    assert verbs(SHARE | {"name": "new"}) == ["share:new"]

    (step,) = domains.leaving_steps(Actual())
    assert step.words[2:] == ["autostart", "--disable", "--domain=web"]
    lists["list",] = ["web"]
    with pytest.raises(RefusalError, match="VM 'web'"):
        list(domains.leaving_steps(Actual()))


def test_only_a_domain_on_nvme_gets_its_ram_preallocated(monkeypatch):
    saved = []
    monkeypatch.setattr(domains, "virsh_names", lambda *_: ["web"] * len(saved))
    monkeypatch.setattr(domains, "run", lambda *_: saved[-1])

    def defined(device):
        declared = Declaration.of(
            {
                "pools": [{"name": "p", "device": device}],
                "volumes": [{"name": "v", "vm": "web", "pool": "p", "size": "1G"}],
                "shares": [],
                "vms": [{"name": "web", "libvirt": True, "memory": "1G", "network": ""}],
            }
        )
        return [step.given for step in domains.domain_steps(declared, Actual()) if step.given]

    (on_file,), (on_nvme,) = defined("/dev/mapper/p"), defined("00:10.0")
    assert on_nvme.replace('<allocation mode="immediate" />', "") == on_file != on_nvme
    saved.append(on_file)
    assert (defined("/dev/mapper/p"), defined("00:10.0")) == ([], [on_nvme])
    for chosen in (
        on_nvme,
        on_nvme.replace("immediate", "ondemand"),
        on_file.replace('memballoon model="none"', 'memballoon model="virtio"'),
    ):
        saved.append(chosen)
        assert defined("00:10.0") == []


@pytest.mark.parametrize(
    ("shares", "vm", "cause"),
    [
        ([SHARE | {"name": "a.b"}], {}, "1 to 30"),
        ([SHARE, {"name": "../a", "state": "absent"}], {}, "1 to 30"),
        ([SHARE, SHARE], {}, "declared 2 times"),
        ([SHARE | {"vm": "other"}], {}, "is not declared"),
        ([SHARE | {"path": "usr"}], {}, "absolute path"),
        ([SHARE | {"path": "/dev/null"}], {}, "has no directory"),
        ([SHARE | {"cores": "1\nsandbox=none"}], {}, "line breaks"),
        ([SHARE | {"acl": True, "xattr": False}], {}, "need xattr"),
        ([SHARE], {"priority": "high"}, "no policy applies"),
    ],
)
def test_the_preflight_refuses(shares, vm, cause):
    with pytest.raises(RefusalError, match=cause):
        plan(declare(*shares, **vm), Actual())
