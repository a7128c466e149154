"""pvfsctl selftest, with emulated VMs. tests/nvme has it under KVM."""

import re
import signal
import subprocess

import pytest

from harness.disks import same
from harness.mirrors import DRIVES, insert, listing
from harness.process import BUILD, wait_until

QUICK = ("selftest", "--size", "8M", "--seconds", "1", "--seed", "1")


def start(daemon, *words):
    command = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def failure(daemon, *words):
    with start(daemon, *words) as pvfsctl:
        said = pvfsctl.communicate(timeout=120)[0]
    assert pvfsctl.returncode in (1, 2), said
    assert "Traceback" not in said
    return said


def traces(daemon):
    """All that a test could leave behind."""
    names = [volume["name"] for volume in daemon.call("bdev_pvfs_list")]
    vms = [vm["vm"] for vm in daemon.call("pvfs_vm_list")]
    return names, vms, listing(daemon)["available_bytes"], daemon.call("pvfs_job_list")


def wait_for_its_vm(daemon):
    def has_written():
        volumes = daemon.call("bdev_pvfs_list")
        return any(volume["online"] and volume["requests"]["write"] for volume in volumes)

    wait_until(has_written, "the test's first writes", 120)


def test_it_passes_and_leaves_a_neighbour_whole(daemon, pool_file, new_disk):
    neighbour = new_disk("private-name", 8, vm="private-vm")
    neighbour.write(0, 1 << 20)
    before = traces(daemon)

    report = daemon.ctl(*QUICK)
    print(report)
    assert len(re.findall(r"^(New space|VM lifetimes|Flushes|Zeroing) +ok: ", report, re.M)) == 4
    assert len(re.findall(r": median \d+, p99 \d+, longest \d+, of [\d,]+$", report, re.M)) == 3
    assert re.search(r"^Result +passed$", report, re.M)
    assert "private" not in report
    assert str(pool_file.parent) not in report

    assert traces(daemon) == before
    assert daemon.page().value("job_failures_total") == 0
    assert same(neighbour.read(), neighbour.model)


def test_sectors_of_4096_bytes_on_a_mirror_full_of_rubbish(daemon):
    drives = [insert(daemon, name, block_size=4096) for name in DRIVES]
    daemon.add_pool(drives[0], mirror_bdev=drives[1], force=True)
    assert daemon.ctl(*QUICK).count("sectors of 4096") == 2


def test_a_drive_that_loses_writes_fails_it(daemon):
    daemon.add_pool(daemon.add_memory_bdev("null", 64, "null"))
    said = failure(daemon, *QUICK)
    assert re.search(r"New space +FAILED: after first writes, the sector at byte \d+ ", said)
    assert re.search(r"^Result +FAILED$", said, re.M)
    assert daemon.call("bdev_pvfs_list") == []


def test_a_drive_that_fails_reads_fails_it(daemon):
    daemon.call("bdev_error_create", base_name=daemon.add_memory_bdev("memory", 64))
    daemon.add_pool("EE_memory")
    daemon.call(
        "bdev_error_inject_error", name="EE_memory", io_type="read", error_type="failure", num=1
    )
    assert re.search(r"FAILED: a read at byte \d+ failed", failure(daemon, *QUICK))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_stays_if_it_is_ended(daemon, pool_file, how):
    before = traces(daemon)
    with start(daemon, *QUICK) as pvfsctl:
        wait_for_its_vm(daemon)
        pvfsctl.send_signal(how)
    wait_until(lambda: traces(daemon) == before, "its volume to go")


def test_it_ends_if_pvfsd_dies(daemon, start_daemon, pool_file):
    before = traces(daemon)
    with start(daemon, *QUICK) as pvfsctl:
        wait_for_its_vm(daemon)
        daemon.stop(signal.SIGKILL)
        assert "FAILED" in pvfsctl.communicate(timeout=60)[0]
    again = start_daemon()
    wait_until(lambda: listing(again)["online"] and traces(again) == before, "its volume to go")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--size", "40M"], "leaves half of that to other volumes"),
        (["--size", "1M"], "from 4M to 4G"),
        (["--pool", "other"], "there is no pool 'other'"),
        (["--qemu", "no-qemu"], "there is no no-qemu"),
        (["--size", "8M", "--qemu", "false"], "QEMU has ended"),
    ],
)
def test_refusals(daemon, pool_file, words, cause):
    assert cause in failure(daemon, "selftest", *words)
    assert daemon.call("bdev_pvfs_list") == []
