"""One lab for all these tests, which tell its story in order: each starts where the last ended."""

import json
import re
from dataclasses import dataclass, field

import pytest

from harness.lab import Remote, System, drive, overlay
from harness.playbook import playbook
from harness.process import TOP
from harness.targets import make_file


@dataclass
class Lab:
    folder: object
    machine: System = None
    host: Remote = None
    guest: Remote = None
    variables: dict = field(
        default_factory=lambda: {
            "pvfs_host_exit_reasons": True,
            # SPDK's vhost gets the same core, for a while.
            "pvfs_host_idle_sleep": "500 ms",
            "pvfs_host_pools": [
                {"name": "fast", "device": "00:10.0"},
                {"name": "disk", "device": "/dev/disk/by-id/virtio-plain"},
                {"name": "file", "device": "/srv/pool.img", "size": "64 MiB"},
            ],
            "pvfs_host_volumes": [
                {"name": "root", "vm": "db", "pool": "fast", "thin": True}
                | {"image": "/dev/disk/by-id/virtio-image", "image_format": "raw"},
                {"name": "data", "vm": "db", "pool": "fast", "size": "128M"},
                {"name": "extra", "vm": "db-extra", "pool": "disk", "size": "16m"},
                {"name": "secret", "vm": "other", "pool": "file", "size": "16M"},
            ],
            "pvfs_host_shares": [
                {"name": "src", "vm": "db", "path": "/srv/src", "cache": "never"}
                | {"cores": "1", "idle_sleep": "500ms"}
            ],
            "pvfs_host_vms": [
                {"name": "db", "priority": "High", "libvirt": True, "memory": "512M"},
                {"name": "other", "weight": 50},
            ],
        }
    )

    def play(self, *flags, book="deploy.yml", **changes):
        host = {"lab": self.host.ansible_variables | self.variables | changes}
        inventory = {group: {"hosts": host} for group in ("pvfs_hosts", "pvfs_monitoring")}
        return playbook(self.folder, TOP / "ansible" / book, inventory, *flags)

    def boot(self):
        """With a blank NVMe drive at 10.0, another at 11.0, a plain disk and the guest's image."""
        devices = ["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48"]
        for name, path, device in [
            (
                "system",
                overlay("host.img", self.folder / "host.qcow2"),
                "virtio-blk-pci,bootindex=0",
            ),
            ("image", overlay("guest.img", self.folder / "guest.qcow2"), "virtio-blk-pci"),
            ("plain", make_file(self.folder / "plain", 64), "virtio-blk-pci"),
            ("fast", make_file(self.folder / "fast", 4096), "nvme,addr=10"),
            ("spare", make_file(self.folder / "spare", 128), "nvme,addr=11"),
        ]:
            devices += [*drive(name, path), "-device", f"{device},drive={name},serial={name}"]
        self.machine = System(self.folder, "host", devices, 4096)
        self.host = self.machine.remote
        # Or each page that the KVM guest first touches is an exit, of a millisecond; and a busy
        # guest makes the playbook, which shares its CPU, ten times slower.
        self.host.sh("""
            echo 'w /sys/kernel/mm/transparent_hugepage/shmem_enabled - - - - always' \
                >/etc/tmpfiles.d/lab.conf
            systemd-tmpfiles --create lab.conf; mkdir /srv/src
            systemctl set-property machine.slice CPUWeight=5
        """)
        # From the playbook's reboot on, as on a host that is tuned for large guests.
        self.host.sh("""
            echo 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX default_hugepagesz=1G"' \
                >/etc/default/grub.d/lab.cfg
        """)

    def listing(self, kind):
        items = json.loads(self.host.sh(f"pvfsctl {kind} list --json"))
        return {item.get("name") or item.get("address") or item["vm"]: item for item in items}

    def reserved_hugepages(self):
        return int(self.host.sh("cat /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"))

    def nvme_events(self, job):
        """How often the drives interrupt, flush, and read or write, during the job."""
        trace, events = self.folder / "host/trace", ("irq_msix", "irq_pin", "flush_ns", "rw_cb")
        start = trace.stat().st_size
        for enable in (True, False):
            for event in events:
                self.machine.qmp("trace-event-set-state", name=f"pci_nvme_{event}", enable=enable)
            if enable:
                job()
        text = trace.read_text()[start:]
        return {event: text.count(f"pci_nvme_{event} ") for event in events}

    def remote_for(self, domain):
        # Each look takes its CPU from the guest for seconds.
        wait = f"until virsh domifaddr {domain} | grep ipv4; do sleep 10; done"
        address = re.findall(r"ipv4 +([\d.]+)/", self.host.sh(wait, 900))[0]
        return Remote.add(self.folder, domain, HostName=address, ProxyJump="host")

    def shut_guest_down(self):
        self.guest.sh("(sleep 1; kill 1) &")
        self.host.sh("until virsh domstate db | grep -q 'shut off'; do sleep 2; done")

    def wait_for_guest(self):
        self.guest = self.guest or self.remote_for("db")
        self.guest.wait_for_boot()


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    if lab.machine:
        lab.machine.stop()
