"""A TCP relay on loopback, which can lose a chosen command of NVMe/TCP."""

import contextlib
import socket
import socketserver
import threading
from select import select
from typing import Self

AUTHENTICATION_SEND = 5

_COMMAND_CAPSULE, _FABRICS_OPCODE = 4, 0x7F


def _fabrics_command(data: bytes) -> int | None:
    """While it connects, a host sends one command at a time, so each comes in a read of its own."""
    is_fabrics = len(data) > 12 and (data[0], data[8]) == (_COMMAND_CAPSULE, _FABRICS_OPCODE)
    return data[12] if is_fabrics else None


class Relay(socketserver.ThreadingTCPServer):
    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self._target_port = self.server_address[1], target_port
        self._links: list[socket.socket] = []
        self._to_lose: int | None = None
        self.has_lost = False

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self._break_links()
        self.server_close()

    def _break_links(self) -> None:
        for link in self._links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def lose_next(self, command: int) -> None:
        """Breaks all links now. The next such fabrics command then goes unanswered."""
        self._to_lose = command
        self._break_links()

    def finish_request(self, host: socket.socket, _address: object) -> None:  # type: ignore[override]
        self._links.append(host)
        address = ("127.0.0.1", self._target_port)
        with contextlib.suppress(OSError), socket.create_connection(address) as target:
            while True:
                for side in select([host, target], [], [])[0]:
                    if not (data := side.recv(65536)):
                        return
                    if side is host and self._to_lose and _fabrics_command(data) == self._to_lose:
                        self._to_lose, self.has_lost = None, True
                        continue
                    (target if side is host else host).sendall(data)
