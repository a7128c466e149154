"""Files with a DH-HMAC-CHAP key, in the form that nvme-cli's gen-dhchap-key prints."""

import base64
import secrets
import zlib
from pathlib import Path

_MAX_BYTES = 4096


def new_key() -> str:
    secret = secrets.token_bytes(32)
    digits = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    return f"DHHC-1:00:{digits}:"


def read_key(path: Path) -> str:
    """pvfsd checks the key itself. No message repeats the file's content."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    words = data.decode(encoding, errors="replace").split()
    if len(data) > _MAX_BYTES or len(words) != 1 or not words[0].startswith("DHHC-1:"):
        raise ValueError(f"{path} does not hold just one key of the form DHHC-1:00:BASE64:")
    return words[0]
