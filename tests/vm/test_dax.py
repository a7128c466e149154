"""DAX, with the stock driver. These share one guest, until truncation on the host ends it."""

import hashlib
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from harness.dax import dax_device, dax_qemu
from harness.fio import fio
from harness.guest import Guest, GuestError
from harness.process import BUILD, wait_until
from harness.qemu import Qemu, has_kvm
from harness.share import Share

MIB = 1 << 20
READ, WRITE, SETUPMAPPING, REMOVEMAPPING = 15, 16, 48, 49
FLAGS = ("--tag=share", "--dax-window=16 MiB", "--cache=never", "--log-level=debug")

pytestmark = pytest.mark.linux("6.12", "5.10 lacks dax=inode, and 6.1 deadlocks in umount")


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    (folder / "files").mkdir()
    with Share(folder, folder / "files", *FLAGS) as server:
        yield server


@pytest.fixture(scope="module")
def machine(share):
    with Guest(share.socket.parent, dax_device(share), program=dax_qemu()) as guest:
        yield guest


@pytest.fixture
def guest(machine, share):
    share.log_path.write_text("")
    machine.sh("mount -t virtiofs -o dax=inode share /mnt")
    yield machine
    print(machine.log)
    machine.sh("umount /mnt")
    assert machine.kernel_trouble() == []
    wait_until(lambda: not mapped(machine, share), "an empty window")


def mapped(guest, share):
    """How many chunks QEMU has mapped. It sees their paths as the sandbox has them."""
    maps = Path(f"/proc/{guest.child.pid}/maps").read_text()
    files = {f"/{path.name}" for path in share.directory.iterdir()}
    return sum(line.split()[-1] in files for line in maps.splitlines())


def served(share, opcode):
    return len(re.findall(rf"opcode {opcode}: \d", share.log))


def make_file(share, name, size):
    (share.directory / name).write_bytes(os.urandom(size))
    return host_sum(share, name)


def host_sum(share, name):
    return hashlib.md5((share.directory / name).read_bytes()).hexdigest()


def guest_sum(guest, name):
    return guest.sh(f"dd if=/mnt/{name} of=copy bs=1M 2>&1; md5sum <copy", 60).split()[-2]


def test_reads_writes_and_mmap_need_no_requests(guest, share):
    expected = make_file(share, "fits", 4 * MIB)
    guest.sh("sleep 600 </mnt/fits >/dev/null 2>&1 &")
    assert guest_sum(guest, "fits") == expected
    assert served(share, SETUPMAPPING) == mapped(guest, share) == 2

    job = "--filename=/mnt/fits --size=4M --bs=64k --rw=randwrite --verify=crc32c --invalidate=0"
    assert fio(guest, f"{job} --ioengine=mmap").requests == 128
    guest.sh("printf written | dd of=/mnt/fits conv=notrunc,fsync; killall sleep")
    assert (share.directory / "fits").read_bytes().startswith(b"written")
    assert guest_sum(guest, "fits") == host_sum(share, "fits") != expected
    assert served(share, READ) == served(share, WRITE) == 0


def test_a_file_larger_than_the_window_is_copied_while_the_vm_is_paused_often(guest, share):
    expected = make_file(share, "from", 24 * MIB)
    make_file(share, "to", 24 * MIB)
    guest.sh("(dd if=/mnt/from of=/mnt/to bs=1M conv=notrunc || true; touch /mnt/end) >log 2>&1 &")
    pauses = 0

    def ended():
        nonlocal pauses
        guest.qmp("stop")
        guest.qmp("cont")
        pauses += 1
        return (share.directory / "end").exists()

    wait_until(ended, "the copy", 60)
    assert pauses > 2
    assert host_sum(share, "to") == expected
    assert served(share, SETUPMAPPING) >= 24
    assert served(share, REMOVEMAPPING) > 0
    assert served(share, READ) == served(share, WRITE) == 0


def test_files_that_qemu_cannot_map_are_read_by_requests(guest, share):
    sums = {"odd": make_file(share, "odd", 5000), "program": make_file(share, "program", 2 * MIB)}
    (share.directory / "program").chmod(0o755)
    assert {name: guest_sum(guest, name) for name in sums} == sums
    assert served(share, SETUPMAPPING) == 0


def test_an_end_that_cannot_be_mapped_is_an_error_until_the_file_is_closed(guest, share):
    make_file(share, "grows", 2 * MIB)
    with pytest.raises(GuestError, match="Input/output error"):
        guest.sh("exec 4</mnt/grows; printf more >>/mnt/grows; dd bs=1M of=/dev/null <&4")
    assert "DAX cannot map the end" in share.log
    assert guest_sum(guest, "grows") == host_sum(share, "grows")


def test_the_guest_may_truncate_what_it_has_mapped(guest, share):
    make_file(share, "cut", 4 * MIB)
    guest.sh("""
        exec 4</mnt/cut; dd bs=1M of=/dev/null <&4
        truncate -s 5000 /mnt/cut; [ $(dd if=/mnt/cut bs=1M | wc -c) = 5000 ]
        truncate -s 4M /mnt/cut; printf again | dd of=/mnt/cut bs=1M seek=3 conv=notrunc
    """)
    assert (share.directory / "cut").read_bytes()[3 * MIB :].startswith(b"again\0")


def test_the_device_may_be_reset_straight_after_unmounting(guest, share):
    expected = make_file(share, "kept", 8 * MIB)
    guest.sh("""
        exec 4</mnt/kept; dd if=/mnt/kept of=/dev/null bs=1M
        cd /sys/bus/virtio/drivers/virtiofs; device=$(echo virtio*)
        exec 4<&-; umount /mnt; echo $device >unbind
        echo $device >bind; mount -t virtiofs -o dax=inode share /mnt
    """)
    assert guest_sum(guest, "kept") == expected
    assert served(share, SETUPMAPPING) == 8


def test_truncation_on_the_host_is_announced_before_it_stops_the_vm(machine, share):
    make_file(share, "lost", 4 * MIB)
    machine.sh("""
        mount -t virtiofs -o dax=inode share /mnt
        exec 4</mnt/lost; dd if=/mnt/lost of=/dev/null bs=1M
        (until [ -e /mnt/go ]; do sleep 0.1; done; dd bs=1M of=/dev/null <&4) >log 2>&1 &
    """)
    os.truncate(share.directory / "lost", 0)
    warning = f"inode {(share.directory / 'lost').stat().st_ino} of device"
    machine.wait_for(lambda: warning in share.log, "the warning")
    assert share.log.count(warning) == 1

    resource.prlimit(machine.child.pid, resource.RLIMIT_CORE, (0, 0))
    (share.directory / "go").touch()
    if has_kvm():
        wait_until(lambda: "kvm run failed" in machine.log, "the VM to stop")
    else:
        assert machine.child.wait(30) == -signal.SIGBUS


def test_an_older_qemu_gets_a_message_that_names_the_version(folder):
    with (
        Share(folder, folder, *FLAGS) as server,
        Qemu(folder, dax_device(server)) as qemu,
    ):
        assert qemu.child.wait(30) == 1
        server.child.wait(30)
    assert "DAX is experimental: if the host truncates" in server.log
    assert server.log.count("--dax-window needs QEMU 11.1") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tag=t", "--dax-window=1G"], "from 16 MiB to 512 MiB"),
        (["--tag=t", "--dax-window=48M"], "a power of two"),
        (["--tag=t", "--dax-window=64"], "not a size"),
        (["--tag=t", "--dax-window=64M", "--readonly"], "QEMU maps all files writable"),
        (["--dax-window=64M"], "needs --tag"),
    ],
)
def test_bad_options_are_explained(folder, flags, message):
    places = ["--shared-dir", folder, "--socket-path", folder / "socket"]
    command = [BUILD / "bin/pvfs-share", *places, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode == 2
    assert message in done.stderr
