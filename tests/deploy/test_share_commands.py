"""pvfsctl's verbs for shares, with the real pvfs-share and libvirt's test driver."""

import contextlib
import json
import os
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from harness.frontend import Frontend
from harness.fuse import Fuse
from harness.process import BUILD, run
from harness.share import Share
from pvfsctl import attaching, hypervisor
from pvfsctl.domain import SHARE_RAM
from pvfsctl.main import pvfsctl
from pvfsctl.share_file import ShareError


def domain(devices="", name="vm", ram=SHARE_RAM):
    return f"""<domain type='test'><name>{name}</name><memory>65536</memory>{ram}
        <os><type>hvm</type></os><devices>{devices}</devices></domain>"""


@pytest.fixture
def ctl(folder, monkeypatch):
    """In this process, which is quicker. A refusal is returned as its text."""
    monkeypatch.setenv("PVFS_SHARES_DIR", str(folder / "shares"))
    monkeypatch.setenv("PVFS_RUN_DIR", str(folder / "run"))
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", f"test://{folder}/node.xml")
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    (folder / "a, <dir>").mkdir()
    run(BUILD / "bin/pvfsctl", "share", "create", "src", "--vm=vm", f"--path={folder}/a, <dir>/")

    def ctl(*words, domains=""):
        (folder / "node.xml").write_text(f"<node>{domains}</node>")
        try:
            return CliRunner().invoke(pvfsctl, words, catch_exceptions=False).output
        except ShareError as error:
            return str(error)

    return ctl


def test_set_keeps_what_people_wrote_and_a_refusal_changes_nothing(ctl, folder):
    file = folder / "shares/src.conf"
    assert file.read_text() == f"format=1\nname=src\nxattr\nvm=vm\nshared-dir={folder}/a, <dir>\n"
    edited = f"\ufeff# mine\r\n--CACHE = always\r\nvm=vm\r\nsource={folder}\r\nsyslog\r\nreadonly"
    file.write_bytes(edited.encode())
    flags = ("--cache=never", "--no-read-only", "--local-locks", "--translate-uid=map:0:9:1")
    assert "next start" in ctl("share", "set", "src", *flags)
    after = file.read_text()
    assert after.startswith(f"# mine\ncache=never\nvm=vm\nsource={folder}\nsyslog\n")
    (item,) = json.loads(ctl("share", "list", "--json"))
    wanted = {"local_locks": True, "read_only": False, "translate_uid": ["map:0:9:1"]}
    assert wanted.items() <= item.items()

    for flag, cause in (
        ("--idle-sleep=soon", "'soon' is not auto, off"),
        ("--acl", "not translated"),
        (f"--path={folder}/none", "No such file"),
        ("--vm=a\nsandbox=none", "line breaks"),
        ("--vm=a ", "spaces at its ends"),
        ("--vm=", "needs a vm"),
    ):
        assert cause in ctl("share", "set", "src", flag)
    assert "need xattr" in ctl("share", "set", "src", "--no-xattr", "--xattrmap=:map::user.:")
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], after)
    ctl("share", "set", "src", "--cache=", "--translate-uid=", "--no-local-locks")
    assert file.read_text() == f"# mine\nvm=vm\nsource={folder}\nsyslog\n"

    file.write_text("format=2\n")
    assert "newer release" in ctl("share", "set", "src", "--acl")
    assert "newer release" in ctl("share", "list")


def test_a_share_has_privileged_files_only_when_asked(ctl, folder):
    def makes_setuid(name):
        with Share(folder, folder, "--config", folder / "shares/src.conf", tag=name) as server:
            fuse = Fuse(Frontend(server.socket))
            with contextlib.suppress(PermissionError):
                fuse.create(name, mode=0o4755)
            fuse.frontend.close()
        return (folder / "a, <dir>" / name).exists()

    assert not makes_setuid("default")
    ctl("share", "set", "src", "--privileged-files")
    assert "privileged-files" in ctl("share", "list")
    assert makes_setuid("asked")
    ctl("share", "set", "src", "--no-privileged-files")
    assert not makes_setuid("again")


def test_a_share_in_use_is_not_deleted(ctl, folder):
    xml = ctl("attach", "vm", "share:src", "--xml", domains=domain())
    for part in ('queue="1024"', '"/usr/sbin/pvfs-share"', '"ua-pvfs-src"', 'a, &lt;dir&gt;"'):
        assert part in xml
    assert "add <memoryBacking>" in ctl("attach", "vm", "share:src", domains=domain(ram=""))
    assert "mount -t virtiofs src" in ctl("attach", "vm", "share:src", domains=domain(xml))
    assert "'b' has share" in ctl("attach", "vm", "share:src", domains=domain() + domain(xml, "b"))
    assert "has no share 'src'" in ctl("detach", "vm", "share:src", domains=domain())
    assert "detach it first" in ctl("share", "delete", "src", domains=domain(xml))
    assert "cannot tell" in ctl("share", "delete", "src", domains="<")

    with Share(folder, folder, tag="src") as server:
        assert ctl("share", "list").split()[-1] == "running"
        assert f"by process {server.child.pid}" in ctl("share", "delete", "src")
        (record,) = (folder / "run/shares").iterdir()
        content = record.read_bytes()
    record.write_bytes(content)
    assert ctl("share", "list").split()[-1] == "stopped"
    assert ctl("share", "delete", "src") == ""
    assert not list((folder / "shares").iterdir())
    assert (folder / "a, <dir>").is_dir()


def test_attach_and_detach_change_both_definitions(ctl, folder, monkeypatch):
    """The test driver cannot plug file systems."""
    devices = {hypervisor.LIVE: "", hypervisor.CONFIG: ""}
    vm = Mock(
        XMLDesc=lambda view: domain(devices[hypervisor.CONFIG if view else hypervisor.LIVE]),
        attachDeviceFlags=lambda xml, flags: devices.update({f: xml for f in devices if f & flags}),
        detachDeviceFlags=lambda _, flag: devices.update({flag: ""}),
    )
    connection = Mock(lookupByName=lambda _: vm, listAllDomains=lambda: [vm])
    monkeypatch.setattr(attaching, "connect", lambda _: contextlib.nullcontext(connection))

    ctl("attach", "vm", "share:src")
    assert ["dir&gt;" in xml for xml in devices.values()] == [True, True]
    assert "attach it again" in ctl("share", "set", "src", f"--path={folder}")
    ctl("attach", "vm", "share:src")
    assert [f'dir="{folder}"' in xml for xml in devices.values()] == [False, True]
    ctl("detach", "vm", "share:src")
    assert not any(devices.values())


def test_names(ctl, start_daemon, folder):
    def create(name):
        return daemon.ctl("share", "create", name, "--vm=vm", f"--path={folder}")

    def xml(name):
        return run(BUILD / "bin/pvfsctl", "attach", "vm", name, "--xml")

    for name in ("a.b", "../a", "a" * 31, ""):
        assert "1 to 30" in ctl("share", "create", name, "--vm=vm", "--path=/", domains=domain())
    assert xml("src").startswith("<filesystem")
    daemon = start_daemon(program=BUILD / "bin/pvfsd")
    with pytest.raises(RuntimeError, match="exists already"):
        create("src")
    daemon.export("src", daemon.add_memory_bdev("memory", 1))
    with pytest.raises(RuntimeError, match="name of a volume"):
        create("src")
    assert xml("src").startswith("<disk")
    assert xml("share:src").startswith("<filesystem")
