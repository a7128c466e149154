"""What a stock guest cannot be made to send, and what options change."""

import contextlib
import errno
import os
import random
import struct

import pytest

from harness.errors import fails_with
from harness.fuse import ROOT, Op, names
from harness.vring import Buffer

CACHE, KILL_SUIDGID = 1, 4


def test_a_request_may_be_cut_at_any_byte(fuse, shared):
    _, handle = fuse.create("file")
    ring, memory = fuse.frontend.rings[1], fuse.memory
    for op, data, room in ((Op.WRITE, b"0123456789", 8), (Op.READ, b"", 10)):
        header = struct.pack("<IIQ24x", 80 + len(data), op, 77)
        whole = header + struct.pack("<QQI20x", handle, 0, 10) + data
        replies = [memory.writable(1) for _ in range(16 + room)]
        chain = [*(memory.readable(bytes([byte])) for byte in whole), *replies]
        request = ring.post([ring.table(chain)], replies[0])
        fuse.server.wait_for(lambda r=request: ring.done(r), "the reply")
    assert memory.read(*replies) == struct.pack("<IiQ", 26, 0, 77) + b"0123456789"


def test_random_requests_are_all_answered(fuse, shared, scale):
    chance = random.Random(3)
    node, handle = fuse.create("a")
    numbers = [0, 1, 2, 3, 8, 4096, node, handle, fuse.open(ROOT, op=Op.OPENDIR), 2**63, 2**64 - 1]
    ops = [op for op in range(56) if op not in (Op.INIT, Op.DESTROY, Op.SETLKW)]
    answered = 0
    for _ in range(scale(4000, 100_000)):
        words = chance.choices(numbers, k=chance.choice([0, 1, 2, 3, 4, 5, 6, 7, 11]))
        body = struct.pack(f"<{len(words)}Q", *words) + names(*chance.choices("abc", k=2))
        with contextlib.suppress(OSError):
            fuse.call(chance.choice(ops), chance.choice(numbers), body, chance.choice([0, 8, 4096]))
            answered += 1
    assert answered > 200
    fuse.mount()
    assert fuse.mkdir("whole").inode == (shared / "whole").stat().st_ino


def test_a_broken_queue_stops_alone(serve):
    fuse = serve(queues=3)
    ring = fuse.frontend.rings[2]
    ring.set_descriptor(0, Buffer(0, 8), following=0)
    ring.offer(0)
    fuse.server.wait_for(lambda: "queue 2 is stopped" in fuse.server.log, "the complaint")
    assert fuse.getattr(ROOT).node == ROOT


@pytest.mark.parametrize("flags", [[], ["--allow-direct-io"], ["--thread-pool-size=0"]])
def test_data_that_must_come_from_the_disk(serve, shared, flags):
    fuse, data = serve(*flags), random.Random(1).randbytes(1 << 20)
    node, handle = fuse.create("file")
    assert fuse.write(handle, data, flags=os.O_SYNC) == len(data)
    fuse.call(Op.FSYNC, node, struct.pack("<Q8x", handle))
    with (shared / "file").open("rb") as file:
        os.posix_fadvise(file.fileno(), 1 << 19, 0, os.POSIX_FADV_DONTNEED)
    assert fuse.read(handle, 1 << 20) == data
    assert fuse.read(handle, 8192, len(data) - 5) == data[-5:]

    ring, direct = fuse.frontend.rings[1], fuse.open(node, os.O_RDONLY | os.O_DIRECT)
    header, page = fuse.memory.writable(16), fuse.memory.writable(4096, 4096)
    asked = struct.pack("<IIQ24xQQI12xI4x", 80, Op.READ, 5, direct, 4096, 4096, os.O_DIRECT)
    request = ring.post([fuse.memory.readable(asked), header, page], header)
    fuse.server.wait_for(lambda: ring.done(request), "the direct read")
    assert fuse.memory.read(page) == data[4096:8192]

    assert fuse.write(fuse.open(node, os.O_RDWR | os.O_DIRECT), b"tail", 1, how=CACHE) == 4
    assert fuse.read(direct, 4, 1) == b"tail"


def test_other_file_systems_in_a_guest_that_takes_them_for_one(serve, shared):
    script = 'for n in a b; do mkdir "$0/$n"; mount -t tmpfs none "$0/$n"; done; exec "$@"'
    fuse = serve(
        "--no-announce-submounts", wrapper=["unshare", "--mount", "sh", "-ec", script, shared]
    )
    assert fuse.lookup("a").inode != fuse.lookup("b").inode
    assert fuse.call(Op.SYNCFS, ROOT, bytes(8)) == b""


def test_a_short_write_of_cached_pages_is_an_error(serve):
    fuse = serve(wrapper=["prlimit", "--fsize=100000"])
    _, handle = fuse.create("file")
    assert fuse.write(handle, bytes(8192), 99000) == 1000
    with fails_with(errno.EFBIG):
        fuse.write(handle, bytes(8192), 99000, how=CACHE)


def test_appends_go_to_the_hosts_end_but_mapped_pages_do_not(fuse, shared):
    (shared / "log").write_text("host ")
    handle = fuse.open(fuse.lookup("log").node, os.O_RDWR | os.O_APPEND)
    fuse.write(handle, b"guest", flags=os.O_APPEND)
    fuse.write(handle, b"H", how=CACHE, flags=os.O_APPEND)
    assert (shared / "log").read_text() == "Host guest"


def test_setuid_and_setgid_bits(fuse, shared):
    node, handle = fuse.create("file", mode=0o6755)
    for how, mode in ((0, 0o6755), (KILL_SUIDGID, 0o755)):
        fuse.write(handle, b"x", how=how)
        assert fuse.getattr(node).mode & 0o7777 == mode

    os.chown(shared, 0, 77)
    shared.chmod(0o2777)
    fuse.uid = fuse.gid = 5
    entry = fuse.getattr(fuse.create("strangers", mode=0o2755)[0])
    assert (entry.uid, entry.gid, entry.mode & 0o7777) == (5, 77, 0o755)


def test_ids_are_translated(serve, shared):
    fuse = serve(
        *("--translate-uid=map:10:1000:5", "--translate-uid=forbid-guest:20:1"),
        *("--translate-gid=squash-guest:0:300:100", "--translate-gid=squash-host:300:9:1"),
    )
    fuse.uid, fuse.gid = 12, 50
    entry, host = fuse.mkdir("made"), (shared / "made").stat()
    assert (entry.uid, entry.gid, host.st_uid, host.st_gid) == (12, 9, 1002, 300)
    with fails_with(errno.EPERM):
        fuse.setattr(entry.node, 2, uid=20)


def test_ids_are_mapped_by_a_user_namespace(serve, shared):
    os.chown(shared, 100000, 200000)
    fuse = serve("--uid-map=:0:100000:1000:", "--gid-map=:0:200000:1000:")
    for name, guests in (("roots", 0), ("users", 7)):
        fuse.uid = fuse.gid = guests
        entry, host = fuse.mkdir(name), (shared / name).stat()
        assert (entry.uid, host.st_uid, host.st_gid) == (guests, 100000 + guests, 200000 + guests)
    fuse.uid = 5000
    with fails_with(errno.EPERM):
        fuse.mkdir("unmapped")


def test_xattrs_can_have_other_names_on_the_host(serve, shared):
    fuse = serve("--xattrmap=:prefix:all:trusted.:user.guest.: :map:security.:user.s.:")
    node, handle = fuse.create("file")
    for name in ("trusted.a", "user.b", "security.capability"):
        fuse.set_xattr(node, name)
    assert sorted(os.listxattr(shared / "file")) == [
        *("user.b", "user.guest.trusted.a", "user.s.security.capability")
    ]
    with fails_with(errno.EPERM):
        fuse.set_xattr(node, "user.s.security.capability")
    fuse.write(handle, b"x")
    listed = fuse.call(Op.LISTXATTR, node, struct.pack("<II", 4096, 0))
    assert sorted(listed.split(b"\0")) == [b"", b"trusted.a", b"user.b"]


def test_a_server_without_privileges_lists_a_directory_that_it_cannot_search(unprivileged, shared):
    (shared / "closed/inside").mkdir(parents=True)
    (shared / "closed").chmod(0o444)
    handle = unprivileged.open(unprivileged.lookup("closed").node, os.O_RDONLY, Op.OPENDIR)
    for op in (Op.READDIR, Op.READDIRPLUS):
        assert b"inside" in unprivileged.read(handle, op=op)


def test_a_guest_without_acls_still_mounts(fuse):
    acls = 1 << 20
    assert fuse.mount() & acls
    assert fuse.mount(flags=1) == 1
    assert fuse.getattr(fuse.create("file")[0]).mode & 0o777 == 0o644
