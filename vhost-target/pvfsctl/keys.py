"""Files with keys: Ceph's, and DH-HMAC-CHAP's in the form that nvme-cli prints.

No message repeats a file's content.
"""

import base64
import re
import secrets
import zlib
from pathlib import Path

_MAX_BYTES = 64 << 10


class KeyFileError(ValueError):
    pass


def read_key_file(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise KeyFileError(f"{path} is over 64 KiB, so it is no key file")
    try:
        return data.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise KeyFileError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def ceph_key(path: Path, user: str) -> str:
    """From a keyring, or from a file with the key alone."""
    text, key = read_key_file(path), r"[A-Za-z0-9+/]{38,}=*"
    in_keyring = rf"^\s*\[client\.{re.escape(user)}][^[]*?^\s*key\s*=\s*({key})"
    if found := re.search(in_keyring, text, re.MULTILINE) or re.fullmatch(f"({key})", text):
        return found[1]
    raise KeyFileError(f"{path} has no Ceph key for client.{user}")


def dhchap_key(path: Path) -> str:
    """pvfsd checks the key itself."""
    text = read_key_file(path)
    if not re.fullmatch(r"DHHC-1:\S+", text):
        raise KeyFileError(f"{path} does not hold just one key of the form DHHC-1:00:BASE64:")
    return text


def new_dhchap_key() -> str:
    secret = secrets.token_bytes(32)
    digits = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    return f"DHHC-1:00:{digits}:"
