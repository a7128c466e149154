"""Runs as each Python starts in the lab's systems, and keeps what it compiles from zip files.

Ansible sends its libraries in one for every task. Under emulation, compiling them takes seconds.
"""

import _imp
import marshal
import os
import zipimport

compile_anew = zipimport._compile_source


def compile_once(path, source):
    kept = f"/var/tmp/bytecode-{os.getuid()}-{_imp.source_hash(0, source).hex()}"
    try:
        with open(kept, "rb") as file:  # noqa: PTH123 - pathlib is slow to import
            return marshal.loads(file.read())
    except (FileNotFoundError, EOFError):
        code = compile_anew(path, source)
    with open(kept, "wb") as file:  # noqa: PTH123
        marshal.dump(code, file)
    return code


zipimport._compile_source = compile_once
