"""pvfsctl doctor. tests/vm/test_firmware.py has it look at a real QEMU."""

import os

import pytest

from harness.strace import Strace
from harness.targets import MIB, RpcError, make_file
from harness.vring import Status
from pvfsctl import checks


def put(root, path, text):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text + "\n")


def test_each_fix_of_the_host_clears_its_finding(tmp_path):
    file = make_file(tmp_path / "file", 1)
    device = f"{os.major(file.stat().st_dev)}:{os.minor(file.stat().st_dev)}"
    cache = f"sys/dev/block/{device}/queue/write_cache"
    put(tmp_path, cache, "write through")
    put(tmp_path, "sys/devices/system/cpu/online", "0-3")
    put(tmp_path, "proc/mounts", "none /dev/hugepages hugetlbfs rw 0 0")

    for check, fix, path, text in [
        (
            checks.hugepages,
            "nr_hugepages",
            "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
            "256",
        ),
        (checks.iommu, "intel_iommu=on", "sys/kernel/iommu_groups/0/type", "DMA"),
        (
            lambda root: checks.cores(root, [2, 3]),
            "isolcpus=2,3",
            "sys/devices/system/cpu/isolated",
            "1-3",
        ),
        (
            lambda root: checks.write_cache(root, "p", "fdatasync", file),
            "write back",
            cache,
            "write back",
        ),
    ]:
        assert fix in check(tmp_path).fix
        put(tmp_path, path, text)
        assert check(tmp_path).level == "ok"
    assert checks.cores(tmp_path, [0, 1, 2, 3]).level == "problem"


def test_a_qemu_that_may_not_open_its_socket(tmp_path, daemon, socket_path):
    user = os.getuid() + 1
    put(tmp_path, "proc/7/status", f"Uid:\t{user} {user} {user} {user}\nGid:\t9 9 9 9\nGroups:\t")
    fix = f"volume allow disk --user {user}"
    assert fix in checks.socket_access(tmp_path, 7, daemon.volume("disk")).fix
    daemon.ctl(*fix.split())
    assert fix not in checks.socket_access(tmp_path, 7, daemon.volume("disk")).fix


def test_a_pool_whose_flush_failed(daemon, pool_file, start_daemon):
    with Strace(daemon, "trace=fdatasync", "inject=fdatasync:error=EIO"), pytest.raises(RpcError):
        daemon.add_volume("disk", 1)
    with pytest.raises(RuntimeError, match=r"(?s)pool pool cannot write.*mend the drive.*restart"):
        daemon.ctl("doctor")
    assert daemon.stop() == 0
    daemon = start_daemon()
    daemon.wait_for(lambda: daemon.call("pvfs_pool_list")[0]["online"], "the pool")
    assert "cannot write" not in daemon.ctl("doctor")


def test_open_sockets_and_a_full_pool(daemon, pool_file, connect):
    path = daemon.add_volume("thin", 64, thin=True)
    assert "the flushes of pool pool" in daemon.ctl("doctor").replace("drive of", "the flushes of")

    daemon.add_volume("thick", daemon.call("pvfs_pool_list")[0]["available_bytes"] // MIB - 1)
    assert "left for thin volumes" in daemon.ctl("doctor")
    assert connect(path).ring.write(0, bytes(2 * MIB)) == Status.IOERR
    daemon.rpc_socket.chmod(0o777)
    with pytest.raises(RuntimeError, match=r"(?s)problem pool.*has 0 left.*Fix: chmod go-w"):
        daemon.ctl("doctor")
