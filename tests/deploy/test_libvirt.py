"""virt-install, attach and freezing, with a real libvirt, QEMU and guest agent.

One guest serves all tests. Its agent's hook lets a test see, delay or fail a freeze.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import click
import pytest

from harness.libvirtd import AGENT_CHANNEL, Libvirtd
from harness.process import BUILD, run, wait_until
from harness.targets import Pvfsd, make_file
from pvfsctl import freezing
from pvfsctl.client import Daemon

HOOK = r"""#!/bin/sh
echo $1 >>/run/calls
while [ -e /run/delay-$1 ]; do sleep 0.1; done
[ ! -e /run/fail-$1 ]
"""
START_AGENT = "/qemu-ga -d -f /run/ga.pid -t /run -F/run/hook -p /dev/vport*p2"


def recipe(socket):
    """The manual's."""
    disk = {
        "@type": "vhostuser",
        "source/@type": "unix",
        "source/@path": socket,
        "source/reconnect/@enabled": "yes",
        "source/reconnect/@timeout": 1,
        "driver/@queues": 1,
        "target/@dev": "vda",
        "target/@bus": "virtio",
    }
    return [
        *("--import", "--osinfo", "debian13", "--disk", "none"),
        *("--memorybacking", "source.type=memfd,access.mode=shared"),
        *("--channel", f"unix,target.type=virtio,target.name={AGENT_CHANNEL}"),
        *(f"--xml=./devices/disk/{path}={value}" for path, value in disk.items()),
    ]


class Host:
    """Domain and VM `vm`, with ext4 on volume `root`."""

    def __init__(self, daemon, libvirt, guest):
        self.daemon, self.libvirt, self.guest = daemon, libvirt, guest

    def start(self, *words):
        return subprocess.Popen(
            [BUILD / "bin/pvfsctl", "--run-dir", self.daemon.run_dir, *words],
            env=os.environ | {"LIBVIRT_DEFAULT_URI": self.libvirt.uri},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ctl(self, *words, fails=False):
        """Its warnings and errors."""
        with self.start(*words) as pvfsctl:
            try:
                said = pvfsctl.communicate(timeout=60)[1]
            finally:
                pvfsctl.kill()
        assert bool(pvfsctl.returncode) == fails, said
        return said

    def frozen(self, **options):
        return freezing.frozen(Daemon(self.daemon.run_dir), ["root"], self.libvirt.uri, **options)

    def is_frozen(self):
        ask = '{"execute": "guest-fsfreeze-status"}'
        return json.loads(self.libvirt.virsh("qemu-agent-command", "vm", ask))["return"] == "frozen"

    def calls(self):
        return self.guest.sh("cat /run/calls").split()

    def wait_for_calls(self, *calls):
        wait_until(lambda: self.calls() == list(calls), f"the hook's calls to be {calls}", 60)

    def check_thawed(self):
        assert not self.is_frozen()
        self.guest.sh("date >/mnt/alive; sync", timeout=60)

    def keeper(self):
        """The process that holds the domain's lock."""
        (lock,) = self.daemon.run_dir.glob("freeze-*.lock")
        locks = Path("/proc/locks").read_text()
        return int(re.search(rf": FLOCK .* (\d+) \S+:{lock.stat().st_ino} ", locks)[1])


@pytest.fixture(scope="module")
def modules_host():
    # pytest's own folders are closed to the session's user.
    top = Path(tempfile.mkdtemp(prefix="pvfs-"))
    top.chmod(0o755)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, top)
        (top / "libvirt").mkdir()
        libvirt = stack.enter_context(Libvirtd(top / "libvirt"))
        stack.callback(lambda: print(libvirt.log))
        daemon = stack.enter_context(Pvfsd(top, BUILD / "asan/pvfsd", flags=["--idle-sleep=1ms"]))
        stack.callback(lambda: print(daemon.log))
        daemon.add_pool(daemon.add_file_bdev("base", make_file(top / "pool", 512)))
        socket = daemon.add_volume("root", 32, thin=True)
        daemon.ctl("volume", "allow", "root", "--user", libvirt.user.pw_name)
        guest = stack.enter_context(libvirt.guest("vm", *recipe(socket)))
        guest.sh(
            f"""cat >/run/hook <<'END'\n{HOOK}END
            chmod +x /run/hook; modprobe virtio_blk; modprobe ext4
            mke2fs -q -t ext4 -b 4096 /dev/vdpvfsa; mount -t ext4 -o commit=600 /dev/vdpvfsa /mnt
            echo 0 >/proc/sys/vm/dirty_writeback_centisecs; {START_AGENT}"""
        )
        libvirt.wait_for_agent("vm")
        yield Host(daemon, libvirt, guest)
        assert daemon.stop() == 0


@pytest.fixture
def host(modules_host):
    modules_host.guest.sh("rm -f /run/delay-* /run/fail-*; : >/run/calls")
    return modules_host


def state_of(image, file):
    """Whether ext4 needs its journal, and what it has in the file without that."""
    dirty = "needs_recovery" in run("dumpe2fs", "-h", image)
    if not dirty:
        run("e2fsck", "-fn", image)
    return dirty, run("debugfs", "-c", "-R", f"cat {file}", image).strip()


def exported(host, snapshot, folder):
    host.ctl("snapshot", "export", snapshot, folder / snapshot, "--format=raw")
    return folder / snapshot


def test_attach_lets_the_sessions_qemu_in(host):
    host.daemon.add_volume("second", 8, vm="other", thin=True)
    assert "every program of user" in host.ctl("attach", "vm", "second")
    host.guest.sh(
        """for try in $(seq 300); do [ -b /dev/vdpvfsb ] || sleep 0.1; done
        dd if=/dev/vdpvfsb of=/dev/null count=1"""
    )
    host.ctl("detach", "vm", "second")
    # As the recipe ends.
    host.ctl("attach", "vm", "root")
    assert host.daemon.volume("root")["client_uid"] == host.libvirt.user.pw_uid


def test_attach_refuses_a_socket_that_is_out_of_reach(host):
    host.daemon.add_volume("hidden", 8, vm="other", thin=True)
    # pvfsd has its sockets already, and the session's user may be its user too.
    sockets = host.daemon.run_dir / "vhost"
    mode = sockets.stat().st_mode
    sockets.chmod(0o600)
    try:
        said = host.ctl("attach", "vm", "hidden", fails=True)
    finally:
        sockets.chmod(mode)
    assert f"setfacl -m u:{host.libvirt.user.pw_uid}:x {sockets}" in said
    assert "hidden" not in host.libvirt.virsh("domblklist", "vm")
    assert "client_uid" not in host.daemon.volume("hidden")


def test_a_snapshot_has_what_was_only_in_the_page_cache(host, folder):
    host.guest.sh("echo cached >/mnt/one")
    assert not host.ctl("snapshot", "create", "--vm=vm", "plain", "--no-freeze")
    assert not host.ctl("snapshot", "create", "--vm=vm", "frozen")
    assert state_of(exported(host, "plain", folder), "one") == (True, "")
    assert state_of(exported(host, "frozen", folder), "one") == (False, "cached")
    host.check_thawed()


def test_so_has_a_backup(host, folder):
    host.guest.sh("echo cached >/mnt/two")
    host.ctl("backup", "create", "vm", folder)
    (made,) = json.loads(host.daemon.ctl("backup", "list", folder, "--json"))
    run("qemu-img", "convert", "-O", "raw", made["images"]["root"], folder / "raw")
    assert made["frozen"]
    assert state_of(folder / "raw", "two") == (False, "cached")
    host.check_thawed()


def test_a_refusal_thaws(host):
    host.ctl("snapshot", "create", "root@taken")
    assert "taken" in host.ctl("snapshot", "create", "--vm=vm", "taken", fails=True)
    assert host.calls() == ["freeze", "thaw"]
    host.check_thawed()


@pytest.mark.parametrize("ending", ["kill", "stop of the unit", "kill within the freeze"])
def test_the_end_of_pvfsctl_thaws(host, ending):
    host.guest.sh("touch /run/delay-freeze")
    with host.start("snapshot", "create", "--vm=vm", "never") as pvfsctl:
        host.wait_for_calls("freeze")
        # So that it is still there, and takes no snapshot, when the freeze is done.
        pvfsctl.send_signal(signal.SIGSTOP)
        try:
            if ending != "kill within the freeze":
                host.guest.sh("rm /run/delay-freeze")
                assert host.is_frozen()
            if ending == "stop of the unit":
                for pid in (host.keeper(), pvfsctl.pid):
                    os.kill(pid, signal.SIGTERM)
                pvfsctl.send_signal(signal.SIGCONT)
                pvfsctl.wait(60)
        finally:
            pvfsctl.kill()
    host.guest.sh("rm -f /run/delay-freeze")
    host.wait_for_calls("freeze", "thaw")
    host.check_thawed()


def test_the_limit_thaws(host, capsys):
    with host.frozen(limit_s=8) as freeze:
        assert host.is_frozen()
        host.wait_for_calls("freeze", "thaw")
    assert not freeze.held
    assert "was thawed early" in capsys.readouterr().err
    host.check_thawed()


def test_a_freeze_that_is_late_is_thawed_too(host, capsys):
    host.guest.sh("touch /run/delay-freeze")
    with pytest.raises(click.ClickException, match="may still be frozen"), host.frozen(limit_s=3):
        assert "no answer came in time" in capsys.readouterr().err
    host.guest.sh("rm /run/delay-freeze")
    host.wait_for_calls("freeze", "thaw")
    host.check_thawed()


def test_two_runs_take_turns(host, folder):
    with host.frozen() as first:
        second = host.start("backup", "create", "vm", folder)
        (lock,) = host.daemon.run_dir.glob("freeze-*.lock")
        waiting = f":{lock.stat().st_ino} "
        wait_until(lambda: Path("/proc/locks").read_text().count(waiting) == 2, "the second run")
        assert host.is_frozen()
    assert "Warning" not in second.communicate(timeout=60)[1]
    assert first.held
    assert json.loads(host.daemon.ctl("backup", "list", folder, "--json"))[0]["frozen"]
    assert host.calls() == ["freeze", "thaw"] * 2


def test_another_programs_freeze_stays(host):
    host.libvirt.virsh("domfsfreeze", "vm")
    try:
        assert "is not frozen" in host.ctl("snapshot", "create", "--vm=vm", "foreign")
        assert host.is_frozen()
    finally:
        host.libvirt.virsh("domfsthaw", "vm")


def test_an_agent_that_fails_is_only_a_warning(host):
    host.guest.sh("touch /run/fail-freeze")
    assert "as after a power cut" in host.ctl("snapshot", "create", "--vm=vm", "failed")
    assert "failed" in host.daemon.ctl("snapshot", "list")
    host.check_thawed()


def test_so_is_one_that_is_silent(host):
    host.guest.sh("kill -STOP $(cat /run/ga.pid)")
    try:
        assert "as after a power cut" in host.ctl("snapshot", "create", "--vm=vm", "silent")
    finally:
        host.guest.sh("kill -CONT $(cat /run/ga.pid)")
    host.check_thawed()
    assert not host.calls()


def test_a_thaw_that_fails_is_an_error_and_is_tried_again(host):
    with pytest.raises(click.ClickException, match="domfsthaw vm"), host.frozen(limit_s=6):
        host.libvirt.virsh("suspend", "vm")
    host.libvirt.virsh("resume", "vm")
    host.wait_for_calls("freeze", "thaw")
    host.check_thawed()


def test_the_next_run_thaws_for_a_keeper_that_was_killed(host):
    with pytest.raises(click.ClickException, match="has died"), host.frozen():
        os.kill(host.keeper(), signal.SIGKILL)
    assert host.is_frozen()
    assert not host.ctl("snapshot", "create", "--vm=vm", "next")
    assert host.calls() == ["freeze", "thaw"] * 2
    host.check_thawed()


def test_no_rollback_under_a_running_domain(host):
    host.ctl("snapshot", "create", "root@back")
    assert "domain 'vm' is running" in host.ctl("snapshot", "rollback", "back", fails=True)
    assert "is attached" in host.ctl("snapshot", "rollback", "back", "--force", fails=True)


def test_a_guest_that_cannot_be_asked_is_left_alone_quietly(host):
    """The last test: it shuts the domain off."""
    host.libvirt.virsh("suspend", "vm")
    assert not host.ctl("snapshot", "create", "--vm=vm", "paused")
    host.libvirt.virsh("resume", "vm")
    host.guest.sh("kill $(cat /run/ga.pid)")
    host.libvirt.wait_for_agent("vm", "disconnected")
    assert not host.ctl("snapshot", "create", "--vm=vm", "agentless")
    assert not host.calls()
    host.libvirt.virsh("destroy", "vm")
    assert not host.ctl("snapshot", "create", "--vm=vm", "off")
