"""The README's commands and the programs in build/bin, run outside the build's root."""

import base64
import contextlib
import os
import re
import shlex
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness.machine import ROOT, on_machine
from harness.process import BUILD, TOP, Process, run, wait_until

README = (TOP / "README.md").read_text()
FIRST_STEPS, OWN_VM = re.findall(r"^```sh\n(.*?)^```", README, re.MULTILINE | re.DOTALL)

# What the README's "..." leaves to the reader: a system to boot, and a way to talk to it.
GUEST = [
    *("-display", "none", "-nic", "none", "-serial", "file:console.log"),
    *("-kernel", str(BUILD / "guest/vmlinuz"), "-initrd", str(BUILD / "guest/initramfs")),
    *("-append", "console=ttyS0 quiet tsc=reliable no_timer_check", "-device", "virtio-serial"),
    *("-chardev", "socket,id=agent,path=agent,server=on,wait=on"),
    *("-device", "virtserialport,chardev=agent"),
]


@pytest.fixture
def start_script(folder):
    """Starts scripts on the machine. Each is ended with the jobs that it put in the background."""
    shells = []

    def start(script, where=folder):
        shells.append(Process(on_machine(where, script), folder / f"shell{len(shells)}.log"))
        return shells[-1]

    yield start
    for shell in shells:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.child.pid, signal.SIGKILL)
        shell.child.wait()
        print(shell.log)


@contextlib.contextmanager
def guest_shell(shell, path):
    """Talks to tests/harness/guest-init."""
    with socket.socket(socket.AF_UNIX) as agent, agent.makefile("rb") as answers:

        def answer():
            status, size = map(int, answers.readline().split())
            output = answers.read(size).decode()
            assert status == 0, output
            return output.strip()

        def sh(script):
            agent.sendall(base64.b64encode(script.encode()) + b"\n")
            return answer()

        shell.wait_for(lambda: agent.connect_ex(str(path)) == 0, "QEMU", 300)
        agent.settimeout(180)
        answer()
        yield sh


def kill_server(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))
        (pid,) = struct.unpack("i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    os.kill(pid, signal.SIGKILL)


def test_the_first_steps():
    # The one that is left out is running now.
    script, left_out = re.subn(r"(?m)^make test\b.*", "", FIRST_STEPS)
    assert left_out == 1
    output = run(*on_machine(TOP, script), timeout=550)
    assert len(re.findall(r"(?m)^IOPS +[1-9][\d,]* +[1-9][\d,]*$", output)) == 2, output


def test_a_vm_of_ones_own_gets_a_volume_and_outlasts_the_daemon(folder, start_script):
    build, start, rest = re.split(r"(?m)^(pvfsd .*)&$", OWN_VM)
    assert rest.endswith(" ...\n")
    # The files that it makes go to the test's folder, and not into the checkout.
    script = f"{build}cd {shlex.quote(str(folder))}\n{start}&{rest[:-4]}{shlex.join(GUEST)}"
    shell = start_script(script, TOP)

    with guest_shell(shell, folder / "agent") as sh:
        sh("modprobe --config /dev/null virtio_blk")
        assert int(sh("cat /sys/block/vda/size")) * 512 == 10 << 30
        sh("dd if=/dev/urandom of=data bs=1M count=2")
        sh("dd if=data of=/dev/vda bs=1M count=1 oflag=direct")

        kill_server(folder / "run/rpc.sock")
        start_script(f"{BUILD}/bin/{start}")
        sh("dd if=data of=/dev/vda bs=1M skip=1 seek=1 oflag=direct")
        sh("dd if=/dev/vda of=copy bs=1M count=2 iflag=direct; cmp data copy")


def libraries_of_the_machine(logs):
    """What a process with the root's loader took from elsewhere, by the loader's own record."""
    processes, strays = 0, set()
    for log in logs:
        ours = False
        for path in map(Path, re.findall(r"calling init: (.+)", log.read_text())):
            if path.name.startswith("ld-linux"):
                ours = path.is_relative_to(ROOT)
                processes += ours
            # The machine says how names are looked up, and so brings the modules for that.
            elif ours and not path.is_relative_to(ROOT) and not path.name.startswith("libnss_"):
                strays.add(path)
    assert processes
    return strays


@pytest.mark.parametrize("program", sorted(BUILD.glob("bin/*")), ids=lambda path: path.name)
def test_a_program_starts_with_the_roots_libraries_alone(folder, program):
    flag = "-h" if program.name == "spdk_top" else "--help"
    output = run(*on_machine(folder, f"LD_DEBUG=libs LD_DEBUG_OUTPUT=loader {program} {flag}"))
    assert flag in output
    assert libraries_of_the_machine(folder.glob("loader.*")) == set()


def test_what_the_programs_load_later_is_the_roots_too(folder, start_script):
    """qemu-img and its module, libvirt, librados, OpenSSL, and a confined server of a share."""
    (folder / "image").write_bytes(os.urandom(1 << 20))
    (folder / "node.xml").write_text("""<node><domain type='test'><name>vm</name>
        <memory>65536</memory><os><type>hvm</type></os><memoryBacking><source type='memfd'/>
        <access mode='shared'/></memoryBacking></domain></node>""")
    # librados sets itself up, and then stops at this, before it looks for a cluster.
    (folder / "ceph.conf").write_text("[broken\n")
    shell = start_script(f"""
        export PATH={BUILD}/bin:$PATH PVFS_RUN_DIR=run PVFS_SHARES_DIR=$PWD/shares
        export LD_DEBUG=libs LD_DEBUG_OUTPUT=$PWD/loader
        pvfsd --run-dir run --state-dir state --metrics off --idle-sleep 1ms &
        rpc.py -r 100 -s run/rpc.sock framework_wait_init
        pvfsctl pool create main pool.img --size 256M
        pvfsctl volume import disk image --format raw --vm vm
        pvfsctl volume export disk copy --format raw
        pvfsctl attach --connect=test://$PWD/node.xml vm disk --xml
        pvfsctl volume connect far rbd:pool/image --vm vm --ceph-config ceph.conf || true
        mkdir shared shares
        pvfsctl share create files --vm vm --path $PWD/shared
        pvfs-share --shared-dir shared --socket-path share.sock --run-dir run &
    """)
    assert shell.child.wait(300) == 0
    wait_until(lambda: "aiting for" in shell.log, "the share's server")
    assert (folder / "copy").read_bytes() == (folder / "image").read_bytes()
    assert 'type="vhostuser"' in shell.log
    assert re.search(r"cannot read .*ceph.conf", shell.log)
    assert libraries_of_the_machine(folder.glob("loader.*")) == set()
