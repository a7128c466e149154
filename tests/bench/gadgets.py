"""Counts the gadgets in a system's code with ROPgadget. The counts are cached, by content."""

import hashlib
import importlib
import io
import lzma
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# ROPgadget holds all that it finds in memory.
PIECE_BYTES = 256 << 10
EXECUTABLE = 4
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def _count_piece(code: bytes) -> int:
    """With its defaults: the addresses of what ends in a return, jump, call or system call."""
    cache = Path(os.environ["PVFS_CACHE"], "gadgets", hashlib.sha256(code).hexdigest())
    if not cache.exists():
        with tempfile.NamedTemporaryFile() as file:
            file.write(code)
            file.flush()
            flags = ["--binary", file.name, "--rawArch=x86", "--rawMode=64", "--all"]
            options = importlib.import_module("ropgadget.args").Args(flags).getArgs()
            core = importlib.import_module("ropgadget.core").Core(options)
            core.do_binary(file.name, silent=True)
            core.do_load("", silent=True)
        cache.parent.mkdir(exist_ok=True)
        draft = cache.with_suffix(f".{os.getpid()}")
        draft.write_text(str(len({gadget["vaddr"] for gadget in core.gadgets()})))
        draft.replace(cache)
    return int(cache.read_text())


def count(elf: bytes) -> int:
    """By its sections, since a kernel module has no segments."""
    file = importlib.import_module("elftools.elf.elffile").ELFFile(io.BytesIO(elf))
    code = b"".join(part.data() for part in file.iter_sections() if part["sh_flags"] & EXECUTABLE)
    return sum(_count_piece(code[at : at + PIECE_BYTES]) for at in range(0, len(code), PIECE_BYTES))


def unpack_kernel(vmlinuz: bytes) -> bytes:
    """zstd fails at what follows the kernel, when it has written all of it."""
    packed = vmlinuz[vmlinuz.index(ZSTD_MAGIC) :]
    return subprocess.run(["zstd", "-dc"], input=packed, capture_output=True, check=False).stdout


def code_in(root: Path) -> Iterator[tuple[str, bytes]]:
    """Each different ELF file under the folder, with its kind."""
    seen = set()
    for path in sorted(root.rglob("*")):
        if path.is_symlink() or not path.is_file():
            continue
        kind, data = "programs and libraries", path.read_bytes()
        if path.name.startswith("vmlinuz"):
            kind, data = "kernel", unpack_kernel(data)
        elif path.name.endswith((".ko", ".ko.xz")):
            kind, data = "modules", lzma.decompress(data) if path.suffix == ".xz" else data
        if data.startswith(b"\x7fELF") and (digest := hashlib.sha256(data).digest()) not in seen:
            seen.add(digest)
            yield kind, data


def count_system(root: Path) -> Counter[str]:
    kinds, files = zip(*code_in(root), strict=True)
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        for kind, number in zip(kinds, pool.map(count, files), strict=True):
            counts[kind] += number
    return counts
