"""Whether a file is the whole disk image that it was declared to be, and names no other file.

qemu-img reads zeros past a file's end, and opens any file that an image names. So these checks
come first.
"""

import contextlib
import re
import struct
import uuid
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from pvfsctl import image_sectors, qemu_img
from pvfsctl.image_file import SECTOR, ImageFile

FORMATS = ("raw", "qcow2", "vmdk", "vhdx")

_CONVERT = "if you trust it, make a plain copy with qemu-img convert"
_UNPACK = "unpack it first"

# How each kind of file begins, and what to do with it.
_KINDS = {
    "a qcow2 image": (rb"QFI\xfb", "give --format qcow2"),
    "a vmdk image": (rb"KDMV", "give --format vmdk"),
    "a vhdx image": (rb"vhdxfile", "give --format vhdx"),
    "a vmdk descriptor, which names other files": (rb"\s*# Disk DescriptorFile", _CONVERT),
    "a vhd image": (rb"conectix", _CONVERT),
    "a vdi image": (rb".{64}\x7f\x10\xda\xbe", _CONVERT),
    "a qed image": (rb"QED\0", _CONVERT),
    "compressed with gzip": (rb"\x1f\x8b\x08", _UNPACK),
    "compressed with xz": (rb"\xfd7zXZ\0", _UNPACK),
    "compressed with zstd": (rb"\x28\xb5\x2f\xfd", _UNPACK),
    "compressed with bzip2": (rb"BZh\d1AY&SY", _UNPACK),
    "a zip archive": (rb"PK\x03\x04", _UNPACK),
    "a tar archive": (rb".{257}ustar[\0 ]", _UNPACK),
}

_QCOW2_OFFSET = (1 << 56) - SECTOR
_QCOW2_COMPRESSED = 1 << 62
_QCOW2_DATA_FILE, _QCOW2_NOT_DEFLATE, _QCOW2_SUBCLUSTERS = 1 << 2, 1 << 3, 1 << 4
_VMDK_COMPRESSED = 1 << 16
_VHDX_REGIONS = 192 << 10
_VHDX_BLOCK_TABLE = uuid.UUID("2dc27766-f623-4200-9d64-115e9bfd4a08").bytes_le
_VHDX_BLOCK_PRESENT = 6
_MAX_GPT_BYTES = 1 << 20


@dataclass(frozen=True)
class Node:
    """An image as qemu-img reads it."""

    name: str
    file: ImageFile
    check: Callable[[], int]  # gives the disk's size

    @contextlib.contextmanager
    def unchanging(self) -> Iterator[None]:
        """Fails unless the image is sound, and is at the end what it was at the start."""
        before = self.file.checksum("Reading")
        # It may have changed since the first check, which only spared a bad image this reading.
        self.check()
        yield
        self.file.refuse_evident_change()
        if self.file.checksum("Verifying") != before:
            raise self.file.change()


@dataclass(frozen=True)
class Image:
    node: Node
    size: int  # of the disk

    def sector_size(self, wanted: int | None, force: bool) -> int | None:
        """For its volume; None is the drive's. `force` takes `wanted` whatever the disk holds."""
        file = self.node.file
        try:
            head = qemu_img.read_start(self.node.name, image_sectors.HEAD_BYTES)
        except qemu_img.QemuImgError as error:
            raise file.refusal(f"is damaged, or was cut short: {error}") from error
        fit = image_sectors.fit_of(head)
        if wanted and fit and wanted not in fit.sizes and not force:
            raise file.refusal(
                f"holds {fit.content}, and a guest could not use that with a sector size of "
                f"{wanted}: give none, or {fit.sizes[0]}; --force keeps {wanted}"
            )
        return wanted or image_sectors.choose(fit)


def _partition_ends(file: ImageFile) -> Iterator[int]:
    for sector in (SECTOR, 4096):
        if file.read(sector, 8) == b"EFI PART":
            first, count, size = file.unpack("<QII", sector + 72)
            table = file.read(first * sector, min(count * size, _MAX_GPT_BYTES))
            for at in range(0, len(table) - 127, max(size, 128)):
                kind, last = struct.unpack_from("<16s24xQ", table, at)
                if any(kind):
                    yield (last + 1) * sector
            return
    for at, length in image_sectors.mbr_partitions(file.read(0, SECTOR)):
        yield (at + length) * SECTOR


def _file_system_end(file: ImageFile) -> int:
    """Of ext2 to ext4 or XFS without a partition table, or 0."""
    if file.read(0, 4) == b"XFSB":
        block, blocks = file.unpack(">4xIQ")
        return block * blocks
    low, shift, magic, features, high = file.unpack("<4xI16xI28xH38xI236xI", 1024)
    if magic != 0xEF53 or shift > 6:
        return 0
    has_64_bits = features & 0x80
    return (low | (high << 32 if has_64_bits else 0)) << (10 + shift)


def _check_raw(file: ImageFile) -> None:
    fix = "; --force takes it as it is"
    if ends := list(_partition_ends(file)):
        file.must_reach(max(ends), "its last partition", fix)
    else:
        file.must_reach(_file_system_end(file), "its file system", fix)


def _check_last_compressed(file: ImageFile, offset: int, end: int, cluster: int | None) -> None:
    """Its length is in whole sectors, of which a file need not fill the last.

    Unlike zstd, deflate can make data of the zeros after a cut. So with `cluster` it is tried.
    """
    if offset < file.size < end < file.size + SECTOR:
        data = file.read(offset, file.size - offset)
        if not cluster or len(zlib.decompressobj(-12).decompress(data, cluster)) == cluster:
            return
    file.must_reach(end, "a compressed cluster")


def _qcow2_tables(file: ImageFile, cluster: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """With their numbers. Each comes once, so that the work is bounded by the file's size."""
    count, start = file.unpack(">36xIQ")
    file.must_reach(start + 8 * count, "its first table")
    offsets = (entry & _QCOW2_OFFSET for entry in file.unpack(f">{count}Q", start))
    for offset, number in {offset: n for n, offset in enumerate(offsets) if offset}.items():
        if offset % cluster:
            raise file.refusal("is damaged: a table of clusters is misaligned")
        file.must_reach(offset + cluster, "a table of clusters")
        yield number, file.unpack(f">{cluster // 8}Q", offset)


def _check_qcow2_clusters(file: ImageFile, features: int) -> None:
    cluster_bits, size = file.unpack(">20xIQ")
    cluster, words = 1 << cluster_bits, 2 if features & _QCOW2_SUBCLUSTERS else 1
    offset_bits, last_compressed = 70 - cluster_bits, (0, 0)

    for number, entries in _qcow2_tables(file, cluster):
        for index, entry in enumerate(entries[::words]):
            if entry & _QCOW2_COMPRESSED:
                sectors, offset = divmod(entry % _QCOW2_COMPRESSED, 1 << offset_bits)
                end = (offset // SECTOR + sectors + 1) * SECTOR
                last_compressed = max(last_compressed, (offset, end))
            elif (offset := entry & _QCOW2_OFFSET) and offset + cluster > file.size:
                if words == 2:
                    stored = (entries[2 * index + 1] & 0xFFFFFFFF).bit_length() * cluster // 32
                else:
                    stored = 0 if entry & 1 else cluster
                stored = min(stored, size - (number * len(entries) // words + index) * cluster)
                if stored > 0:
                    file.must_reach(offset + stored, "a cluster")
    is_deflate = not features & _QCOW2_NOT_DEFLATE
    _check_last_compressed(file, *last_compressed, cluster if is_deflate else None)


def _qcow2_features(file: ImageFile) -> int:
    version, backing, encryption, features = file.unpack(">4xIQ16xI36xQ")
    features = features if version >= 3 else 0
    for present, what in (
        (backing, "a backing file"),
        (features & _QCOW2_DATA_FILE, "an external data file"),
        (encryption, "encryption"),
    ):
        if present:
            raise file.refusal(f"has {what}: {_CONVERT}")
    return features


def _check_vmdk_stands_alone(file: ImageFile) -> None:
    (sectors,) = file.unpack("<12xQ")
    descriptor = file.read(SECTOR, 20 * SECTOR)
    if b"parentFileNameHint" in descriptor:
        raise file.refusal(f"has a backing file: {_CONVERT}")
    # Without a size, qemu-img would open the files that the descriptor names.
    if not sectors or not re.search(
        rb'createType *= *"(monolithicSparse|streamOptimized)"', descriptor
    ):
        raise file.refusal(f"is one of several files of a disk: {_CONVERT}")


def _check_vmdk_grains(file: ImageFile) -> None:
    flags, sectors, grain, per_table, directory = file.unpack("<8xIQQ16xI8xQ")
    if flags & _VMDK_COMPRESSED:
        # Its grains have checksums, and its tables come before them or before a footer.
        return
    count = -(-sectors // (grain * per_table))
    file.must_reach(directory * SECTOR + 4 * count, "its grain directory")
    for table in set(file.unpack(f"<{count}I", directory * SECTOR)) - {0}:
        file.must_reach(table * SECTOR + 4 * per_table, "a grain table")
        last = max(file.unpack(f"<{per_table}I", table * SECTOR))
        # 1 stands for zeros.
        if last > 1:
            file.must_reach((last + grain) * SECTOR, "a grain")


def _check_vhdx_blocks(file: ImageFile, size: int, block: int) -> None:
    (count,) = file.unpack("<8xI", _VHDX_REGIONS)
    regions = file.read(_VHDX_REGIONS + 16, 32 * min(count, 2047))
    for kind, start, length in struct.iter_unpack("<16sQI4x", regions):
        file.must_reach(start + length, "one of its tables")
        if kind != _VHDX_BLOCK_TABLE:
            continue
        # After the blocks of each 4 GiB comes an entry for a bitmap.
        period = (1 << 32) // block + 1
        for index, entry in enumerate(file.unpack(f"<{length // 8}Q", start)):
            stored = min(block, size - (index - index // period) * block)
            if entry & 7 == _VHDX_BLOCK_PRESENT and (index + 1) % period and stored > 0:
                file.must_reach((entry >> 20 << 20) + stored, "a block")


def _check_kind(file: ImageFile, form: str) -> None:
    start = file.read(0, SECTOR)
    kind = next((k for k, (mark, _) in _KINDS.items() if re.match(mark, start, re.DOTALL)), None)
    if kind is None and form != "raw":
        raise file.refusal(f"is not a {form} image")
    if kind and form == "raw":
        raise file.refusal(
            f"is {kind}, not a raw image: {_KINDS[kind][1]}; --force takes its bytes as they are"
        )
    if kind and kind != f"a {form} image":
        raise file.refusal(f"is not a {form} image, but {kind}: {_KINDS[kind][1]}")


def _check_container(file: ImageFile, form: str, node: str) -> int:
    features = _qcow2_features(file) if form == "qcow2" else 0
    if form == "vmdk":
        _check_vmdk_stands_alone(file)

    # qemu-img bounds the sizes of the tables as it opens an image, and refuses a vhdx's parent.
    try:
        facts = qemu_img.info(node)
        if form == "qcow2":
            _check_qcow2_clusters(file, features)
        elif form == "vmdk":
            _check_vmdk_grains(file)
        else:
            _check_vhdx_blocks(file, facts["virtual-size"], facts["cluster-size"])
    except (qemu_img.QemuImgError, zlib.error) as error:
        raise file.refusal(f"is damaged, or was cut short: {error}") from error
    return int(facts["virtual-size"])


@contextlib.contextmanager
def checked(path: Path, form: str, force: bool) -> Iterator[Image]:
    """`force` takes a raw image whatever it holds."""
    if not path.is_file() and not path.is_block_device():
        raise click.ClickException(f"{path} is neither a file nor a block device")
    with path.open("rb") as stream, contextlib.ExitStack() as closing:
        file = ImageFile(path, stream.fileno(), closing)
        if form != "raw" or not force:
            _check_kind(file, form)
        if form in ("qcow2", "vmdk"):
            options = {"file": file.options_with_fixed_head(), "backing": None}
        else:
            options = {"file": file.options()}
        name = qemu_img.node({"driver": form} | options)

        def check() -> int:
            if form != "raw":
                return _check_container(file, form, name)
            if not force:
                _check_raw(file)
            return file.size

        try:
            yield Image(Node(name, file, check), check())
        except click.ClickException:
            # That would be the cause.
            file.refuse_evident_change()
            raise
