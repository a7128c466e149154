"""
qcow2 images that are written from start to end, so also to a pipe. qemu-img can neither do that,
nor be told which ranges to copy.

All is placed before any data is read: the header, the L1 table, the refcount table, its blocks,
the L2 tables, and then the data in the disk's order. The fields are those of QEMU's qcow2.rst.
"""

import itertools
import struct
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

from pvfsctl.ranges import Ranges

USUAL_CLUSTER = 1 << 16
_LEAST_CLUSTER = 1 << 12
# QEMU takes an L1 table of 32 MiB, and a refcount table of 8 MiB.
_MOST_L1_BYTES = 16 << 20

_HEADER = struct.Struct(">4sIQIIQIIQQIIQQQQII")
_MAGIC, _VERSION, _REFCOUNT_ORDER = b"QFI\xfb", 3, 4
_BACKING_FORMAT = struct.pack(">II8s", 0xE2792ACA, len("qcow2"), b"qcow2")
_NO_MORE_EXTENSIONS = bytes(8)
_COPIED, _ZEROS = 1 << 63, 1


def _count(size: int, unit: int) -> int:
    return -(-size // unit)


def least_cluster(size: int, least: int = _LEAST_CLUSTER) -> int:
    """For a disk of that size."""
    while _count(size, least * least // 8) * 8 > _MOST_L1_BYTES:
        least *= 2
    return least


def _table(entries: Iterable[int], cluster: int) -> bytes:
    table = array("Q", entries)
    table.byteswap()
    return table.tobytes() + bytes(-len(table) * 8 % cluster)


class Layout:
    """
    An image that has the ranges `data`, and reads as zeros in `zeros`. Its file is head(), and
    then the bytes of this object's own `data`, which is whole clusters.
    """

    def __init__(
        self, size: int, cluster: int, data: Ranges, zeros: Ranges, backing: str = ""
    ) -> None:
        self._size, self._cluster, self._backing = size, cluster, backing.encode()
        self._zeros = zeros.rounded_in(cluster)
        self.data = (data | zeros - self._zeros).rounded_out(cluster)
        self._span = span = cluster * cluster // 8
        self._tables = (self.data | self._zeros).rounded_out(span)

        self._l1_size = _count(size, span)
        self._l1_clusters = _count(8 * self._l1_size, cluster)
        others = 1 + self._l1_clusters + self._tables.total // span + self.data.total // cluster
        # The refcounts count their own clusters too.
        self._clusters, self._blocks, self._block_table = 0, 0, 0
        while self._clusters != others + self._blocks + self._block_table:
            self._clusters = others + self._blocks + self._block_table
            self._blocks = _count(2 * self._clusters, cluster)
            self._block_table = _count(8 * self._blocks, cluster)
        self.file_size = self._clusters * cluster

    def _header(self) -> bytes:
        extensions = (_BACKING_FORMAT if self._backing else b"") + _NO_MORE_EXTENSIONS
        name_at = _HEADER.size + len(extensions) if self._backing else 0
        header = _HEADER.pack(
            *(_MAGIC, _VERSION, name_at, len(self._backing)),
            *(self._cluster.bit_length() - 1, self._size, 0, self._l1_size, self._cluster),
            *((1 + self._l1_clusters) * self._cluster, self._block_table),
            *(0, 0, 0, 0, 0, _REFCOUNT_ORDER, _HEADER.size),
        )
        return (header + extensions + self._backing).ljust(self._cluster, b"\0")

    def _l2_tables(self, at: int) -> Iterator[bytes]:
        cluster, span = self._cluster, self._span
        data, zeros = self.data.pieces(span), self._zeros.pieces(span)
        next_data, next_zeros = next(data, None), next(zeros, None)
        for first, last in self._tables.pieces(span):
            table = array("Q", bytes(cluster))
            while next_zeros and next_zeros[0] < last:
                start, end = ((offset - first) // cluster for offset in next_zeros)
                table[start:end] = array("Q", [_ZEROS]) * (end - start)
                next_zeros = next(zeros, None)
            while next_data and next_data[0] < last:
                start, end = ((offset - first) // cluster for offset in next_data)
                entry, at = _COPIED | at, at + (end - start) * cluster
                table[start:end] = array("Q", range(entry, _COPIED | at, cluster))
                next_data = next(data, None)
            yield _table(table, cluster)

    def head(self) -> Iterator[bytes]:
        cluster = self._cluster
        first_block = (1 + self._l1_clusters + self._block_table) * cluster
        first_table = first_block + self._blocks * cluster
        l1 = array("Q", bytes(8 * self._l1_size))
        for (start, _), at in zip(
            self._tables.pieces(self._span), itertools.count(first_table, cluster)
        ):
            l1[start // self._span] = _COPIED | at

        yield self._header()
        yield _table(l1, cluster)
        yield _table(range(first_block, first_table, cluster), cluster)
        for left in range(self._clusters, 0, -cluster // 2):
            yield (b"\0\1" * min(left, cluster // 2)).ljust(cluster, b"\0")
        yield from self._l2_tables(self.file_size - self.data.total)


def backing_name(path: Path) -> str:
    """Empty if it has none. Raises ValueError if reading the image could involve any other file."""
    with path.open("rb") as file:
        head = file.read(USUAL_CLUSTER).ljust(_HEADER.size, b"\0")
    fields = _HEADER.unpack_from(head)
    magic, version, name_at, name_size = fields[:4]
    encryption, incompatible_features = fields[6], fields[13]
    if (magic, version, encryption, incompatible_features) != (_MAGIC, _VERSION, 0, 0):
        raise ValueError("it is no plain qcow2 image")
    if name_at and (
        _BACKING_FORMAT not in head[_HEADER.size : _HEADER.size + len(_BACKING_FORMAT)]
        or name_at + name_size > len(head)
    ):
        raise ValueError("its backing file is not one of a backup")
    return head[name_at : name_at + name_size].decode(errors="replace") if name_at else ""
