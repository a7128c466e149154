"""The sector size that an image was made for. With another, a guest finds nothing on the disk."""

import struct
from dataclasses import dataclass

SMALL, LARGE = 512, 4096
HEAD_BYTES = 2 * LARGE

_GPT_MARK = b"EFI PART"
_GPT_PROTECTIVE = 0xEE
_EXT_MAGIC = 0xEF53


@dataclass(frozen=True)
class Fit:
    """The sector sizes with which `content` works."""

    content: str
    sizes: tuple[int, ...]


def mbr_partitions(head: bytes) -> list[tuple[int, int]]:
    """Each one's first sector and length. A GPT's protective entry is none."""
    entries = list(struct.iter_unpack("<B3xB3xII", head[446:510]))
    # A file system's boot sector has the same mark, and code or text in the table's place.
    if head[510:512] != b"\x55\xaa" or any(entry[0] not in (0, 0x80) for entry in entries):
        return []
    return [(at, length) for _, kind, at, length in entries if kind not in (0, _GPT_PROTECTIVE)]


def _up_to(unit: int) -> tuple[int, ...]:
    return (SMALL, LARGE) if unit >= LARGE else (SMALL,)


def fit_of(head: bytes) -> Fit | None:
    """Of the disk that begins with these HEAD_BYTES, if we know its content."""
    if sizes := tuple(size for size in (SMALL, LARGE) if head.startswith(_GPT_MARK, size)):
        return Fit(f"a GPT of {sizes[0]}-byte sectors", sizes)
    if mbr_partitions(head):
        return Fit(f"an MBR, which is taken to count {SMALL}-byte sectors", (SMALL,))
    if head.startswith(b"XFSB"):
        (sector,) = struct.unpack_from(">H", head, 102)
        return Fit(f"XFS with {sector}-byte sectors", _up_to(sector))
    shift, magic = struct.unpack_from("<24xI28xH", head, 1024)
    if magic == _EXT_MAGIC and shift <= 6:
        return Fit(f"an ext file system with {1 << shift} KiB blocks", _up_to(1024 << shift))
    return None


def choose(fit: Fit | None) -> int | None:
    """None leaves it to the drive, whose own size is the fastest."""
    if not fit:
        # Nearly all that is made for large sectors works on small ones, but not the reverse.
        return SMALL
    return fit.sizes[0] if len(fit.sizes) == 1 else None
