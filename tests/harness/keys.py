"""An encrypted pool's secret, and a reader of its file that shares no code with pvfsd."""

import hashlib
import secrets
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap

from harness.targets import MIB


def write_key(path: Path, content: bytes | None = None) -> Path:
    path.touch(0o600)
    path.write_bytes(secrets.token_hex(32).encode() + b"\n" if content is None else content)
    return path


def unwrap(image: bytes, secret: bytes) -> bytes:
    """The pool's own key, by docs/formats.md."""
    salt, wrapped, cost = image[144:176], image[176:248], image[248]
    wrapping_key = hashlib.scrypt(
        secret, salt=salt, n=1 << cost, r=8, p=1, maxmem=1 << 30, dklen=32
    )
    return aes_key_unwrap(wrapping_key, wrapped)


def decrypt(image: bytes, key: bytes) -> bytes:
    """The plain pool that is inside. pvfsd has ISA-L's XTS, and this is OpenSSL's."""
    cipher = algorithms.AES(key)
    return b"".join(
        Cipher(cipher, modes.XTS(sector.to_bytes(16, "little")))
        .decryptor()
        .update(image[at : at + 512])
        for sector, at in enumerate(range(MIB, len(image), 512))
    )
