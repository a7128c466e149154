"""Two hosts that want one disk, and the log of dirty pages, against scripted front ends."""

import signal
import time
from datetime import datetime

import pytest

from harness.frontend import Feature, Message, u64
from harness.vring import Status, Type

OLD, STALE, NEW = (bytes([byte]) * 4096 for byte in b"osn")


def write(client, offset, data):
    """It may have to wait out the last holder."""
    request = client.ring.submit(Type.WRITE, offset // 512, client.memory.readable(data, 4096))
    return client.ring.wait(request, 120)


def test_a_host_that_answers_keeps_its_disk(a, b, connect):
    assert a.volume["serial"] == b.volume["serial"]
    first = connect(a.socket)
    assert write(first, 0, OLD) == Status.OK
    # Also while its VM is paused.
    base = first.stop_ring(0)
    second = connect(b.socket)
    assert write(second, 0, STALE) == Status.IOERR
    assert "fenced: another host is using it" in b.daemon.ctl("volume", "list")
    first.start_ring(0, base)
    assert write(first, 4096, OLD) == Status.OK

    first.close()
    assert write(second, 0, STALE) == Status.IOERR
    second.close()
    assert connect(b.socket).ring.read(0, 8192) == OLD * 2


def test_no_write_of_a_frozen_host_lands(a, b, connect):
    stale = connect(a.socket, log=True)
    assert write(stale, 0, OLD * 64) == Status.OK
    a.daemon.freeze()
    late = [stale.ring.submit(Type.WRITE, 8 * n, stale.memory.readable(STALE)) for n in range(32)]
    late += [stale.ring.submit(Type.READ, 0, stale.memory.writable(4096)) for _ in range(4)]
    new = connect(b.socket)
    assert write(new, 0, NEW * 16) == Status.OK
    a.daemon.thaw()
    assert {stale.ring.wait(request, 120) for request in late} == {Status.IOERR}
    a.wait_for_lease("denied")

    # Nor later, when the disk is free again and its own pvfsd knows nothing of this.
    new.close()
    b.wait_for_lease("free")
    a.restart()
    stale.reconnect(a.socket)
    assert write(stale, 0, STALE) == Status.IOERR
    assert "taken it over" in a.volume["lease_reason"]
    stale.close()
    assert connect(a.socket).ring.read(0, 64 * 4096) == NEW * 16 + OLD * 48


@pytest.mark.parametrize("disk", ["rbd"], indirect=True)
def test_ceph_keeps_a_killed_pvfsd_out_for_long(a, ceph, connect):
    client = connect(a.socket, log=True)
    assert write(client, 0, OLD) == Status.OK
    address = ceph.rbd("image-meta", "get", a.disk.image, "pvfs.holder").split()[2]
    a.restart()
    client.reconnect(a.socket)
    assert write(client, 0, NEW) == Status.OK
    ends = dict(line.split() for line in ceph.ceph("osd", "blocklist", "ls").splitlines())
    assert datetime.fromisoformat(ends[address]).timestamp() > time.time() + 300 * 86400


def test_a_failed_migration_goes_on_unless_the_destination_ran(a, b, connect):
    source = connect(a.socket, log=True)
    assert write(source, 0, OLD) == Status.OK
    for destination_ran in (False, True):
        source.start_logging().close()
        base = source.stop_ring(0)
        assert a.volume["lease"] == "free"
        if destination_ran:
            destination = connect(b.socket)
            assert write(destination, 0, NEW) == Status.OK
            destination.close()
        source.tell(Message.SET_FEATURES, u64(source.features))
        source.start_ring(0, base)
        assert write(source, 0, STALE) == (Status.IOERR if destination_ran else Status.OK)


def test_readers_need_no_lease(a, new_host, connect):
    writer = connect(a.socket)
    assert write(writer, 0, OLD) == Status.OK
    reader = connect(new_host("b").connect("--read-only").socket)
    assert reader.ring.read(0, 4096) == OLD
    assert write(reader, 0, STALE) == Status.IOERR
    time.sleep(3)
    assert write(writer, 0, NEW) == Status.OK


def test_exactly_the_written_pages_are_marked(a, connect):
    client = connect(a.socket)
    ring, memory = client.ring, client.memory
    assert Feature.LOG_ALL in client.offered
    with client.start_logging() as bitmap:
        for kind, buffers in [
            (Type.READ, [memory.writable(512, 1 << 16), memory.writable(16384, 16)]),
            (Type.GET_ID, [memory.writable(20, 1 << 16)]),
            (Type.WRITE, [memory.readable(OLD * 4, 1 << 16)]),
        ]:
            memory.allocate(1, 1 << 16)
            bitmap[:] = bytes(len(bitmap))
            request = ring.submit(kind, 0, *buffers)
            assert ring.wait(request) == Status.OK
            client.tell(Message.SET_VRING_CALL, u64(0), [ring.call])
            written = [request.status, *(buffer for buffer in buffers if buffer.flags)]
            pages = {at >> 12 for addr, size, _ in written for at in range(addr, addr + size)}
            bits = int.from_bytes(bitmap, "little")
            assert bits == sum(1 << page for page in pages | {ring.used >> 12})


def die_during_a_migration(host, disk, client):
    """With a write under way, and a later request already answered. Returns the write."""
    assert write(client, 0, OLD) == Status.OK
    host.daemon.ctl("vm", "wait-for-migrations", "--timeout=0")
    client.start_logging().close()
    with pytest.raises(RuntimeError, match="still migrating: 'vm'"):
        host.daemon.ctl("vm", "wait-for-migrations", "--timeout=1")

    disk.server.freeze()
    held = client.ring.submit(Type.WRITE, 8, client.memory.readable(NEW, 4096))
    assert client.ring.run(Type.GET_ID, 0, client.memory.writable(20)) == Status.OK
    host.daemon.stop(signal.SIGKILL)
    disk.server.thaw()
    return held


def test_a_source_that_restarts_during_a_migration_loses_nothing(a, b, disk, connect):
    client = connect(a.socket, log=True)
    held = die_during_a_migration(a, disk, client)
    a.daemon = a.start()

    # QEMU has dropped the old bitmap unread.
    client.socket.close()
    client.connect(a.daemon.wait_until_online("disk"))
    client.negotiate()
    client.share_inflight_log(1, client.ring.size)
    client.set_table(*client.regions)
    with client.start_logging() as bitmap:
        client.start_ring(0)
        assert set(bitmap[:]) == {0xFF}
    assert client.ring.wait(held, 60) == Status.OK
    client.stop_ring(0)
    a.daemon.ctl("vm", "wait-for-migrations", "--timeout=0")

    client.move_to(b.socket)
    assert client.ring.read(0, 8192) == OLD + NEW


def test_a_guest_that_left_a_dead_source_is_kept_off_its_disk(a, b, disk, connect):
    client = connect(a.socket, log=True)
    assert write(client, 0, OLD) == Status.OK
    client.start_logging().close()
    a.daemon.stop(signal.SIGKILL)
    a.daemon = a.start()
    a.daemon.wait_until_online("disk")

    # Nor does moving on help it.
    for host in (b, a):
        client.move_to(host.socket)
        assert write(client, 0, STALE) == Status.IOERR
        assert "fenced: its VM moved while its last pvfsd was down" in host.daemon.ctl(
            "volume", "list"
        )
        client.start_logging().close()
        client.stop_ring(0)
    client.close()
    assert connect(a.socket).ring.read(0, 4096) == OLD


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_paused_guest_moves_only_with_a_disk_that_nobody_has_had_since(a, b, connect, is_taken):
    """Its own pvfsd ends meanwhile, and so can tell it nothing."""
    paused = connect(a.socket, log=True)
    assert write(paused, 0, OLD) == Status.OK
    paused.stop_ring(0)
    a.restart(signal.SIGTERM)
    if is_taken:
        other = connect(b.socket)
        assert write(other, 0, NEW) == Status.OK
        other.close()

    for host in (b, a):
        host.wait_for_lease("free")
        paused.move_to(host.socket)
        assert write(paused, 4096, STALE) == (Status.IOERR if is_taken else Status.OK)
        assert host.volume["lease"] == ("denied" if is_taken else "held")
        paused.start_logging().close()
        paused.stop_ring(0)
    paused.close()
    expected = NEW + bytes(4096) if is_taken else OLD + STALE
    assert connect(b.socket).ring.read(0, 8192) == expected


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_guest_that_moves_on_while_it_waits_for_its_lease(a, b, connect, is_taken):
    client = connect(a.socket, log=True)
    assert write(client, 0, OLD) == Status.OK
    client.stop_ring(0)
    # The QEMU that a paused VM has left holds on until it ends.
    with client.socket.dup():
        client.move_to(b.socket)
        assert b.volume["lease"] == "taking"
        client.start_logging().close()
        client.stop_ring(0)
        client.socket.close()
        b.restart(signal.SIGTERM)
    if is_taken:
        other = connect(b.socket)
        assert write(other, 0, NEW) == Status.OK
        other.close()
        b.wait_for_lease("free")
    client.move_to(b.socket)
    assert write(client, 0, STALE) == (Status.IOERR if is_taken else Status.OK)
