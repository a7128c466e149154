"""libblkio's vhost-user driver as the client: another reading of the same specifications."""

import os
from ctypes import (
    CDLL,
    Structure,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    memmove,
    string_at,
)

from harness.targets import MIB, make_file


class Region(Structure):
    _fields_ = (
        ("addr", c_void_p),
        ("len", c_size_t),
        ("iova", c_uint64),
        ("fd_offset", c_uint64),
        ("fd", c_int),
        ("flags", c_uint32),
    )


class Completion(Structure):
    _fields_ = (("user_data", c_void_p), ("error", c_char_p), ("ret", c_int), ("_", c_int * 3))


def test_libblkio(daemon, folder):
    library = CDLL("libblkio.so.1")
    library.blkio_get_error_msg.restype = c_char_p
    library.blkio_get_queue.restype = c_void_p
    handle, capacity, memory = c_void_p(), c_uint64(), Region()

    def call(name, *arguments):
        assert getattr(library, f"blkio_{name}")(*arguments) == 0, library.blkio_get_error_msg()

    def io(index, name, *arguments):
        queue, completion = c_void_p(library.blkio_get_queue(handle, index)), Completion()
        getattr(library, f"blkioq_{name}")(queue, *arguments, None, 0)
        timeout = (c_uint64 * 2)(30, 0)
        assert library.blkioq_do_io(queue, byref(completion), 1, 1, timeout) == 1
        assert completion.ret == 0

    path = daemon.export("disk", daemon.add_file_bdev("base", make_file(folder / "file", 8)))
    call("create", b"virtio-blk-vhost-user", byref(handle))
    call("set_str", handle, b"path", bytes(path))
    call("connect", handle)
    call("get_uint64", handle, b"capacity", byref(capacity))
    assert capacity.value == 8 * MIB
    call("set_int", handle, b"num-queues", 2)
    call("start", handle)
    call("alloc_mem_region", handle, byref(memory), c_size_t(2 * MIB))
    call("map_mem_region", handle, byref(memory))

    data = os.urandom(MIB)
    memmove(memory.addr, data, MIB)
    io(0, "write", c_uint64(MIB), c_void_p(memory.addr), c_size_t(MIB))
    io(0, "write_zeroes", c_uint64(MIB), c_uint64(4096))
    io(1, "discard", c_uint64(4 * MIB), c_uint64(MIB))
    io(1, "flush")
    io(1, "read", c_uint64(MIB), c_void_p(memory.addr + MIB), c_size_t(MIB))
    expected = bytes(4096) + data[4096:]
    assert string_at(memory.addr + MIB, MIB) == expected
    assert (folder / "file").read_bytes()[MIB : 2 * MIB] == expected

    library.blkio_unmap_mem_region(handle, byref(memory))
    io(0, "flush")
    library.blkio_destroy(byref(handle))
    assert "refused" not in daemon.log
