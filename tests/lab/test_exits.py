"""Exits per I/O, from KVM's trace. The table is left in build/lab/exits.md."""

import contextlib
import json
import shlex
from pathlib import Path
from urllib.parse import quote

import pytest
from tabulate import tabulate

from harness.exits import MOST_EXITS, charged, steady_fio, traced
from harness.inner import LOADER
from harness.lab import SPARE
from harness.process import BUILD, wait_until

SECONDS = 10
ENGINES = {"psync": "--ioengine=psync", "libaio": "--ioengine=libaio --iodepth=16"}
FILE = "--name=job --filename=/mnt/file --size=16M --direct=1"


class Counter:
    def __init__(self, lab):
        self.lab, self.rows = lab, []
        lab.host.put(Path(__file__).with_name("window.py"), "/run/window.py")

    def measure(self, title, source="pvfs", op="read"):
        """Each engine's exits for each I/O."""
        for name, engine in ENGINES.items():
            with steady_fio(self.lab.guest, f"{FILE} --bs=4k --rw=rand{op} {engine}"):
                output, causes = traced(self.lab.host, f"python3 window.py {SECONDS} {source}")
            row = json.loads(output) | {"title": f"{title}, {name} {op}s", "causes": causes}
            assert row["requests"] > 500
            # The trace lasts a little longer than the window, and so has each of its exits.
            assert causes.total() >= row["exits"]
            self.rows.append(row | {"each": charged(causes) / row["requests"]})
        self.write()
        return [row["each"] for row in self.rows[-len(ENGINES) :]]

    def write(self):
        def cells(row):
            causes = ", ".join(f"{name} {count:,}" for name, count in row["causes"].most_common())
            return [row["title"], f"{row['requests']:,}", f"{row['each']:.4f}", causes]

        headers = ["Work", "Requests", "Exits for each", "All exits, by cause"]
        (BUILD / "lab").mkdir(exist_ok=True)
        table = tabulate(map(cells, self.rows), headers, "github", disable_numparse=True)
        (BUILD / "lab/exits.md").write_text(table + "\n")

    @contextlib.contextmanager
    def file_on(self, disk):
        self.lab.guest.sh(f"""
            until [ -b {disk} ]; do sleep 1; done
            mke2fs -qF -t ext4 -b 4096 -E lazy_itable_init=0,lazy_journal_init=0,nodiscard {disk}
            mount -o noatime {disk} /mnt; fio {FILE} --rw=write --bs=1M; sync
        """)
        try:
            yield
        finally:
            self.lab.guest.sh("umount /mnt")

    @contextlib.contextmanager
    def peer_disk(self, xml):
        guest, host = self.lab.guest, self.lab.host
        before = set(guest.sh("ls /sys/block").split())
        host.sh(f"echo {shlex.quote(xml)} >peer.xml; virsh attach-device db peer.xml")
        wait_until(lambda: set(guest.sh("ls /sys/block").split()) - before, "the disk", 120)
        (disk,) = set(guest.sh("ls /sys/block").split()) - before
        with self.file_on(f"/dev/{disk}"):
            yield
        host.sh("virsh detach-device db peer.xml")
        host.sh("while virsh domblklist db | grep vdq; do sleep 1; done")


@pytest.fixture(scope="module")
def counter(lab):
    lab.host.sh("systemctl start prometheus")
    with lab.machine.devices_first():
        yield Counter(lab)


def data_disk(lab):
    return f"/dev/disk/by-id/virtio-{lab.listing('volume')['data']['serial']}"


@pytest.mark.parametrize("mode", ["default", "strict"])
def test_our_driver_causes_no_exits(lab, counter, mode):
    lab.guest.sh(f"echo {int(mode == 'strict')} >/sys/module/pvfs/parameters/strict")
    with counter.file_on(data_disk(lab)):
        each = [counter.measure(f"pvfs, {mode} mode", op=op) for op in ("read", "write")]
    assert max(map(max, each)) <= MOST_EXITS


@pytest.mark.parametrize("kind", ["pvfs", "virtiofs"])
def test_on_a_share(lab, counter, kind):
    lab.guest.sh(f"mount -t {kind} src /mnt; fio {FILE} --rw=write --bs=1M")
    try:
        ops = ("read", "write") if kind == "pvfs" else ("read",)
        psync = [counter.measure(f"mount -t {kind}", "share", op)[0] for op in ops]
    finally:
        lab.guest.sh("rm /mnt/file; umount /mnt")
    assert (max(psync) <= MOST_EXITS) == (kind == "pvfs")


def test_the_stock_driver_fails_the_same_test(lab, counter):
    disk = data_disk(lab)
    lab.guest.sh(f"""
        device=$(basename $(readlink /sys/block/$(basename $(realpath {disk}))/device))
        echo $device >/sys/bus/virtio/drivers/pvfs/unbind
        echo $device >/sys/bus/virtio/drivers/virtio_blk/bind; udevadm settle
    """)
    with counter.file_on(disk):
        assert min(counter.measure("virtio_blk on pvfsd")) > MOST_EXITS


def test_prometheus_has_the_counts(lab, counter):
    def query(expression):
        url = f"http://127.0.0.1:9090/api/v1/query?query={quote(expression)}"
        fetch = f"import urllib.request as r; print(r.urlopen('{url}').read().decode())"
        results = json.loads(lab.host.sh(f"python3 -c {shlex.quote(fetch)}"))["data"]["result"]
        return sum(float(result["value"][1]) for result in results)

    counted = sum(row["exits"] for row in counter.rows)
    scraped = query('pvfs_vm_exits_total{vm="db",instance="lab"}')
    assert counted < scraped <= int(lab.host.sh("cat /sys/kernel/debug/kvm/*-*/exits"))
    assert query('pvfs_vm_exit_reasons_total{vm="db"}') > counted
    assert query('pvfs_requests_total{vm="db"}') > sum(r["requests"] for r in counter.rows)
    assert query('pvfs_requests_total{vm="db",volume="share:src",op="read"}') > 0
    assert query('prometheus_rule_group_rules{rule_group=~".*pvfs"}') > 10


def test_qemus_own_virtio_blk(counter):
    with counter.peer_disk(
        "<disk type='block'><driver name='qemu' type='raw' cache='none' io='native'/>"
        f"<source dev='{SPARE}'/><target dev='vdq' bus='virtio'/></disk>"
    ):
        assert min(counter.measure("virtio_blk on QEMU", "qemu")) > 0


def test_spdk_vhost(lab, counter):
    host = lab.host
    host.put(BUILD / "bin/peer-spdk-vhost", "/root/peer")
    host.sh(f"""
        mkdir peer
        systemd-run --unit=peer -p UMask=0 -E LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu/ceph \
            {LOADER} /root/peer -r /run/peer/rpc -S /run/peer \
            -m '[1]' --no-huge -s 512 --no-pci --num-trace-entries 0
        until [ -S peer/rpc ]; do systemctl is-active --quiet peer; sleep 1; done
        printf '%s\\n' framework_wait_init 'bdev_uring_create {SPARE} spare 512' \
            'vhost_create_blk_controller disk spare' | rpc.py -s peer/rpc
    """)
    disk = (
        "<disk type='vhostuser'><driver name='qemu' type='raw'/>"
        "<source type='unix' path='/run/peer/disk'/><target dev='vdq' bus='virtio'/></disk>"
    )
    with counter.peer_disk(disk):
        assert min(counter.measure("virtio_blk on SPDK vhost", "spdk")) > 0

    # Halt polling is built into this kernel, and is chosen as it boots.
    lab.guest.sh("sed -i 's/ quiet/& cpuidle_haltpoll.force=1/' /boot/grub/grub.cfg")
    lab.shut_guest_down()
    host.sh("systemctl kill --signal=STOP peer; virsh start db")
    lab.wait_for_guest()
    host.sh("systemctl kill --signal=CONT peer")
    assert lab.guest.sh("cat /sys/devices/system/cpu/cpuidle/current_driver") == "haltpoll"
    with counter.peer_disk(disk):
        assert counter.measure("The same, with guest halt polling", "spdk")
    host.sh("systemctl stop peer")
