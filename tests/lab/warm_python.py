#!/usr/bin/python3 -IS
"""The Python that runs Ansible's modules in the lab's systems. It reads a script on its input.

Under emulation, importing the standard library takes much of a task's time. So the first call
leaves a server that has done that, and each later one gives its files to a fork of the server.
"""

import _socket
import os
import sys

PYTHON, ADDRESS = "/usr/bin/python3", "\0warm-python"
FILES = b"".join(number.to_bytes(4, "little") for number in range(3))
LIBRARY = """ast base64 configparser copy ctypes.util dataclasses datetime email.parser glob hashlib
    http.client importlib.metadata inspect ipaddress json locale logging pathlib pkgutil platform
    runpy selectors shlex shutil socket ssl subprocess tempfile traceback typing urllib.request
    uuid xml.etree.ElementTree zipfile"""


def serve():
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(ADDRESS)
    listener.listen()
    for name in LIBRARY.split():
        __import__(name)
    signal = sys.modules["signal"]
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        caller = _socket.socket(fileno=listener._accept()[0])
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return caller
        caller.close()


def run_for(caller):
    for number, file in enumerate(sys.modules["socket"].recv_fds(caller, 1, 3)[1]):
        os.dup2(file, number)
        os.close(file)
    sys.argv = [""]
    try:
        exec(sys.stdin.read(), {"__name__": "__main__"})
    except SystemExit as end:
        if end.code:
            raise
    caller.send(b"!")


def call():
    server = _socket.socket(_socket.AF_UNIX)
    if server.connect_ex(ADDRESS):
        os.system(f"setsid --fork {PYTHON} {__file__} --serve </dev/null >/dev/null 2>&1")
        os.execv(PYTHON, [PYTHON])
    server.sendmsg([b"?"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, FILES)])
    os._exit(0 if server.recv(1) else 1)


if sys.argv[1:] == ["--serve"]:
    run_for(serve())
elif sys.argv[1:]:
    os.execv(PYTHON, [PYTHON, *sys.argv[1:]])
else:
    call()
