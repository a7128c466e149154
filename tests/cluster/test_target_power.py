"""An NVMe/TCP target loses power, and its hosts do not."""

import contextlib
import select
import socket
import threading

import pytest

from harness.domain import NQN_PREFIX, DomainProcess, allow, free_port, host_nqn
from harness.targets import RpcError
from harness.vring import Status, Type

CAPSULE, FLUSH = 4, 0


class Link(threading.Thread):
    """Passes connections on to a port. Once armed, it goes dead as it meets a Flush."""

    def __init__(self, port):
        super().__init__()
        self.target = port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.armed, self.dead, self.mended, self.ending = (threading.Event() for _ in range(4))
        self.peers, self.hosts = {}, set()

    def hang_up(self):
        for end in self.peers:
            end.close()
        self.peers, self.hosts = {}, set()

    def pass_on(self, end):
        data = end.recv(1 << 20)
        is_flush = end in self.hosts and len(data) == 72 and (data[0], data[8]) == (CAPSULE, FLUSH)
        if is_flush and self.armed.is_set():
            self.armed.clear()
            self.dead.set()
            self.mended.wait(60)
            data = b""
        if not data:
            raise ConnectionResetError
        self.peers[end].sendall(data)

    def run(self):
        while not self.ending.is_set():
            try:
                for end in select.select([self.listener, *self.peers], [], [], 0.1)[0]:
                    if end is self.listener:
                        host, _ = end.accept()
                        target = socket.create_connection(("127.0.0.1", self.target))
                        self.peers |= {host: target, target: host}
                        self.hosts.add(host)
                    else:
                        self.pass_on(end)
            except ConnectionError:
                self.hang_up()

    def close(self):
        self.ending.set()
        self.mended.set()
        self.join()
        self.hang_up()
        self.listener.close()


@pytest.fixture
def target(folder, key):
    with DomainProcess(folder / "domain", free_port()) as domain:
        domain.call("bdev_powercut_create")
        domain.add_pool("drive", cluster_kib=256, force=True)
        domain.call("construct_pvfs_bdev", name="disk", vm="vm", pool="pool", size_mib=4)
        allow(domain, "disk", host_nqn("a"), key)
        yield domain


@pytest.fixture
def link(target):
    with contextlib.closing(Link(target.port)) as link:
        link.start()
        yield link


@pytest.fixture
def client(link, key, start_host, connect):
    source = f"nvme-tcp://127.0.0.1:{link.port}/{NQN_PREFIX}disk"
    words = ["disk", source, "--vm=vm", "--host-nqn", host_nqn("a"), "--key-file", key]
    return connect(start_host().ctl("volume", "connect", *words).strip())


def cut_power(target, seed):
    """At the drive's next request, which a change of the pool makes."""
    cuts = target.call("bdev_powercut_arm", seed=seed, fuse=1, next_fuse=0, ignore_flush=False)
    with pytest.raises(RpcError, match="cannot write its metadata"):
        target.call("construct_pvfs_bdev", name="x", vm="x", pool="pool", size_mib=1, thin=True)
    assert target.call("bdev_powercut_arm") == cuts + 1

    def is_back():
        (pool,) = target.call("pvfs_pool_list")
        return pool["online"] and "failure" not in pool and target.volume("disk")["online"]

    target.wait_for(is_back, "the drive")


def test_writes_that_the_guest_had_not_flushed(target, client):
    ring = client.ring
    for seed in (1, 2):
        for block in range(32):
            assert ring.write(4096 * block, bytes([seed]) * 4096) == Status.OK
        for block in range(16, 32):
            assert ring.clear(Type.WRITE_ZEROES, 4096 * block, 4096) == Status.OK
        cut_power(target, seed)
        assert ring.run(Type.FLUSH) == Status.OK
        assert ring.read(0, 32 * 4096) == bytes([seed]) * 16 * 4096 + bytes(16 * 4096)


def test_a_write_whose_flush_reaches_the_target_after_it_is_back(target, link, client):
    """The host learns of it only when the target is up again, and so reconnects at once."""
    ring = client.ring
    assert ring.write(0, bytes(4096)) == Status.OK
    for seed in range(1, 5):
        link.dead.clear()
        link.mended.clear()
        link.armed.set()
        write = ring.submit(Type.WRITE, 0, client.memory.readable(bytes([seed]) * 8192, 4096))
        assert link.dead.wait(30)
        cut_power(target, seed)
        link.mended.set()
        assert ring.wait(write, 60) == Status.OK
        assert ring.read(0, 8192) == bytes([seed]) * 8192
