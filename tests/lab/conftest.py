"""Each file here is a stage, with a lab of its own. mk/lab.mk says whose saved disks it needs."""

import contextlib
import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness.lab import Remote, System, drive, overlay, prebuild
from harness.playbook import playbook
from harness.process import BUILD, TOP, run
from harness.targets import make_file

SAVED = BUILD / "lab/saved"
BLANK_MIB = {"plain": 64, "fast": 4096, "spare": 128}


@dataclass
class Lab:
    folder: Path
    # The checkout whose playbook and packages are deployed.
    release: Path = TOP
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

    def save(self, name):
        """Keeps its disks, once its guest and its host are off."""
        if self.machine:
            self.shut_guest_down()
            self.machine.power_off()
        draft = SAVED / f"{name}.new"
        for old in (draft, SAVED / name):
            shutil.rmtree(old, ignore_errors=True)
        draft.mkdir(parents=True)
        files = [self.folder / file for file in ("key", "key.pub", *BLANK_MIB)]
        files = [*filter(Path.exists, files), *self.folder.glob("*.qcow2")]
        run("cp", "--sparse=always", *files, draft, timeout=600)
        draft.rename(SAVED / name)

    def restore(self, name):
        run("cp", "--sparse=always", *(SAVED / name).iterdir(), self.folder, timeout=600)

    def play_on(self, inventory, *flags, book="deploy.yml"):
        home = self.release / "ansible"
        code = {"ANSIBLE_LIBRARY": home / "library", "ANSIBLE_MODULE_UTILS": home / "module_utils"}
        return playbook(self.folder, home / book, inventory, *flags, **code)

    def play(self, *flags, book="deploy.yml", **changes):
        host = {"lab": self.host.ansible_variables | self.variables | changes}
        inventory = {group: {"hosts": host} for group in ("pvfs_hosts", "pvfs_monitoring")}
        return self.play_on(inventory, *flags, book=book)

    def play_on_guest(self, guest, *flags, **variables):
        hosts = {guest.name: guest.ansible_variables | variables}
        return self.play_on({"pvfs_guests": {"hosts": hosts}}, *flags)

    @contextlib.contextmanager
    def guest_image(self):
        """Boots the image that the KVM guest will have. At the end, that gets its minimal init."""
        devices = drive("root", overlay("guest.img", self.folder / "guest.qcow2"))
        # To the guest, this is a volume.
        devices += ["-device", "virtio-blk-pci,drive=root,serial=pvfs-image"]
        with System(self.folder, "image", devices, 1024) as system:
            prebuild(system.remote, "guest.img", self.release)
            yield system.remote
            system.remote.put(TOP / "tests/lab/init", "/root/init")
            # What it no longer needs would take minutes to import.
            system.remote.sh("""
                mv /root/init /usr/sbin/init
                rm -r /srv/packages /usr/src /usr/lib*/gcc /usr/bin/*lto-dump*
                rm -r /usr/share/doc /usr/share/locale /usr/share/perl
                sync; fstrim /
            """)
            system.power_off()

    def boot(self):
        """With an NVMe drive at 10.0, another at 11.0, a plain disk and the guest's image."""
        for name, mib in BLANK_MIB.items():
            if not (self.folder / name).exists():
                make_file(self.folder / name, mib)
        devices = ["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48"]
        for name, path, device in [
            (
                "system",
                overlay("host.img", self.folder / "host.qcow2"),
                "virtio-blk-pci,bootindex=0",
            ),
            ("image", overlay("guest.img", self.folder / "guest.qcow2"), "virtio-blk-pci"),
            ("plain", self.folder / "plain", "virtio-blk-pci"),
            ("fast", self.folder / "fast", "nvme,addr=10"),
            ("spare", self.folder / "spare", "nvme,addr=11"),
        ]:
            devices += [*drive(name, path), "-device", f"{device},drive={name},serial={name}"]
        self.machine = System(self.folder, "host", devices, 4096, vcpus=2)
        self.host = self.machine.remote

    def boot_bare_host(self):
        self.boot()
        # Or each page that the KVM guest first touches is an exit, of a millisecond; and a busy
        # guest makes the playbook, which shares its CPU, ten times slower.
        self.host.sh("""
            echo 'w /sys/kernel/mm/transparent_hugepage/shmem_enabled - - - - always' \
                >/etc/tmpfiles.d/lab.conf
            systemd-tmpfiles --create lab.conf; mkdir /srv/src
            systemctl set-property machine.slice CPUWeight=5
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


@pytest.fixture(scope="module")
def new_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    if lab.machine:
        lab.machine.stop()


@pytest.fixture(scope="module")
def lab(new_lab):
    """As the stage `deploy` left it, booted again, and with its guest `db` up."""
    new_lab.restore("deploy")
    new_lab.boot()
    new_lab.wait_for_guest()
    new_lab.guest.sh("echo 0 >/sys/module/pvfs/parameters/strict")
    return new_lab


@pytest.fixture(scope="module")
def idle_lab(new_lab):
    """The same, but its guest is stopped as it begins to boot."""
    new_lab.restore("deploy")
    new_lab.boot()
    new_lab.host.sh("until virsh destroy db; do sleep 2; done")
    return new_lab
