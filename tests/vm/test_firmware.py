"""QEMU before any kernel: the firmware's own drivers, resets, and how RAM is set up."""

import json
import subprocess

import pytest

from harness.process import BUILD, wait_until
from harness.qemu import Qemu, vhost_disk
from harness.vring import Status

# A boot sector that halts.
SECTOR = b"\xf4\xeb\xfd".ljust(510, b"\0") + b"\x55\xaa"
FIRMWARE = {"SeaBIOS": [], "OVMF": ["-bios", "/usr/share/ovmf/OVMF.fd"]}


@pytest.mark.parametrize("firmware", FIRMWARE)
def test_reboots_beside_a_busy_neighbour(daemon, socket_path, folder, connect, firmware):
    daemon.add_pool(daemon.add_memory_bdev("m", 64))
    path = daemon.add_volume("boot", 8)
    client = connect(path)
    assert client.ring.write(0, SECTOR) == Status.OK
    client.close()
    neighbour = connect(socket_path)
    floor = neighbour.memory.top

    def neighbour_works_until_a_read():
        reads = daemon.volume("boot")["requests"]["read"]

        def step():
            neighbour.memory.top = floor
            assert neighbour.ring.write(0, SECTOR * 8) == Status.OK
            assert neighbour.ring.read(0, 4096) == SECTOR * 8
            return daemon.volume("boot")["requests"]["read"] > reads

        qemu.wait_for(step, "the firmware's read", 120)

    arguments = [*FIRMWARE[firmware], *vhost_disk(path, options=",bootindex=0")]
    with Qemu(folder, arguments, memory_mib=129) as qemu:
        for _ in range(3):
            neighbour_works_until_a_read()
            qemu.qmp("system_reset")
    for volume in daemon.call("bdev_pvfs_list"):
        assert volume["errors"] == volume["queue_faults"] == 0


@pytest.mark.parametrize("shared", [True, False])
def test_unshared_ram_is_named_with_its_fix(daemon, socket_path, folder, shared):
    with Qemu(folder, vhost_disk(socket_path), memory_mib=128, shared=shared) as qemu:
        wait_until(
            lambda: daemon.volume("disk")["requests"]["read"] or "share=on" in daemon.log,
            "the disk",
        )
        command = [
            BUILD / "bin/pvfsctl",
            "--run-dir",
            daemon.run_dir,
            "doctor",
            "--vm=vm",
            "--json",
        ]
        done = subprocess.run(command, capture_output=True, timeout=60, check=False)

    (finding,) = (item for item in json.loads(done.stdout) if item["check"] == "guest RAM")
    assert f"QEMU {qemu.child.pid}" in finding["text"]
    assert (finding["level"], done.returncode) == (("ok", 0) if shared else ("problem", 1))
    messages = [
        line for line in daemon.log.splitlines() if "of VM vm" in line and "share=on" in line
    ]
    assert len(messages) == (0 if shared else 1)
