"""Two hosts, and a remote disk of either kind that both can reach."""

import itertools
import signal

import pytest

from harness import ceph as ceph_harness
from harness.domain import NQN_PREFIX, SLEEPY, DomainProcess, allow, free_port, host_nqn, new_key
from harness.process import BUILD
from harness.targets import make_file

numbers = itertools.count()


@pytest.fixture(scope="session")
def ceph(tmp_path_factory):
    cluster = ceph_harness.Ceph(tmp_path_factory.mktemp("ceph"))
    yield cluster
    cluster.stop()


@pytest.fixture
def key(folder):
    return new_key(folder / "key")


@pytest.fixture
def start_host(start_daemon, folder):
    def start(name="a"):
        return start_daemon(folder / name, program=BUILD / "bin/pvfsd", flags=SLEEPY)

    return start


class RbdDisk:
    def __init__(self, ceph):
        self.ceph, self.image = ceph, f"{ceph_harness.POOL}/image{next(numbers)}"
        self.source, self.key_file = f"rbd:{self.image}", ceph.client_keyring
        self.secret = self.key_file.read_text().split("key = ")[1].split()[0]
        ceph.rbd("create", "--size=32M", self.image)

    def options(self, name):
        return {"ceph_user": ceph_harness.USER, "ceph_config": self.ceph.client_config}

    @property
    def server(self):
        return self.ceph.osd

    def start_server(self):
        self.ceph.start_osd()

    def grow(self, mib):
        self.ceph.rbd("resize", f"--size={mib}M", self.image)

    def close(self):
        self.server.thaw()
        if self.server.child.poll() is not None:
            self.start_server()


class NvmeDisk:
    def __init__(self, folder):
        self.folder, self.port = folder / "domain", free_port()
        self.source = f"nvme-tcp://127.0.0.1:{self.port}/{NQN_PREFIX}disk"
        self.key_file = new_key(folder / "key")
        self.secret = self.key_file.read_text().strip()
        self.start_server()
        self.server.add_pool(self.server.add_file_bdev("file", make_file(folder / "drive", 128)))
        self.server.call("construct_pvfs_bdev", name="disk", vm="vm", pool="pool", size_mib=32)
        for name in "ab":
            allow(self.server, "disk", host_nqn(name), self.key_file)

    def options(self, name):
        return {"host_nqn": host_nqn(name)}

    def start_server(self):
        self.server = DomainProcess(self.folder, self.port, BUILD / "bin/pvfsd-domain")

    def grow(self, mib):
        self.server.call("bdev_pvfs_resize", name="disk", size_mib=mib)

    def close(self):
        self.server.stop()


@pytest.fixture(params=["rbd", "nvme"])
def disk(request, folder):
    made = RbdDisk(request.getfixturevalue("ceph")) if request.param == "rbd" else NvmeDisk(folder)
    yield made
    made.close()


class Host:
    def __init__(self, name, folder, disk, start_daemon):
        self.name, self.disk = name, disk
        self.start = lambda: start_daemon(folder / name, flags=[*SLEEPY, "--memory", "512M"])
        self.daemon = self.start()
        self.socket = self.daemon.run_dir / "vhost/disk.sock"

    def connect(self, *flags, source=None, **changes):
        options = self.disk.options(self.name) | {"key_file": self.disk.key_file} | changes
        words = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        source = source or self.disk.source
        self.daemon.ctl("volume", "connect", "disk", source, "--vm=vm", *words, *flags)
        return self

    def restart(self, how=signal.SIGKILL):
        self.daemon.stop(how)
        self.daemon = self.start()
        self.daemon.wait_until_online("disk")

    @property
    def volume(self):
        return self.daemon.volume("disk")

    def wait_for_lease(self, state):
        self.daemon.wait_for(lambda: self.volume["lease"] == state, f"a lease that is {state}", 120)


@pytest.fixture
def new_host(disk, folder, start_daemon):
    return lambda name: Host(name, folder, disk, start_daemon)


@pytest.fixture
def a(new_host):
    return new_host("a").connect()


@pytest.fixture
def b(new_host):
    return new_host("b").connect()
