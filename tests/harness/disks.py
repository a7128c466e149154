"""A volume beside a model of its bytes, and images and readings to compare them with."""

import contextlib
import json
import random
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.frontend import Frontend
from harness.process import run
from harness.targets import MIB, Pvfsd, RpcError
from harness.vring import Status, Type

BLOCK = 4096


class Disk:
    """A client of a volume. `model` has what the volume should hold."""

    def __init__(self, client: Frontend, size: int, seed: int = 0) -> None:
        self.model, self.rng = bytearray(size), random.Random(seed)
        self.use(client)

    def use(self, client: Frontend) -> None:
        self.client, self._floor = client, client.memory.top

    def _expect(self, status: Status) -> None:
        self.client.memory.top = self._floor
        if status != Status.OK:
            raise OSError(f"a request ended with {status.name}")

    def write(self, offset: int, size: int) -> None:
        for at in range(offset, offset + size, 4 * MIB):
            data = self.rng.randbytes(min(4 * MIB, offset + size - at))
            self._expect(self.client.ring.write(at, data))
            self.model[at : at + len(data)] = data

    def zero(self, offset: int, size: int) -> None:
        self._expect(self.client.ring.clear(Type.WRITE_ZEROES, offset, size))
        self.model[offset : offset + size] = bytes(size)

    def flush(self) -> None:
        self._expect(self.client.ring.run(Type.FLUSH))

    def scatter(self, blocks: int) -> None:
        for block in self.rng.sample(range(len(self.model) // BLOCK), blocks):
            self.write(block * BLOCK, BLOCK)

    def churn(self, changes: int) -> None:
        """Writes and zeroings of sectors, blocks and clusters."""
        for _ in range(changes):
            unit = self.rng.choice([512, BLOCK, BLOCK, 16 * BLOCK])
            offset = self.rng.randrange(len(self.model) // unit) * unit
            size = min(unit * self.rng.randint(1, 5), len(self.model) - offset)
            self.rng.choice([self.write, self.write, self.zero])(offset, size)

    def read(self) -> bytes:
        parts = []
        for at in range(0, len(self.model), 4 * MIB):
            parts.append(self.client.ring.read(at, min(4 * MIB, len(self.model) - at)))
            self.client.memory.top = self._floor
        return b"".join(parts)


def same(found: bytes | bytearray, expected: bytes | bytearray) -> bool:
    """For an assertion, which would otherwise compare megabytes byte by byte for its message."""
    return found == expected


def image_bytes(image: Path) -> bytes:
    """As qemu-img reads a qcow2 chain, whose top it must find sound."""
    run("qemu-img", "check", "-f", "qcow2", image)
    with tempfile.TemporaryDirectory() as folder:
        run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", image, f"{folder}/raw")
        return Path(folder, "raw").read_bytes()


class Reading:
    """One that lasts while its connection does."""

    def __init__(self, daemon: Pvfsd, connection: socket.socket, **params: Any) -> None:
        request = {"jsonrpc": "2.0", "id": 1, "method": "pvfs_read_begin", "params": params}
        connection.connect(str(daemon.rpc_socket))
        connection.sendall(json.dumps(request).encode())
        with connection.makefile() as answers:
            answer = json.loads(answers.readline())
        if "error" in answer:
            raise RpcError(answer["error"]["message"])
        self._daemon = daemon
        self.job, self.sources = answer["result"]["job"], answer["result"]["sources"]

    def ranges(self, changed: bool) -> list[tuple[int, int]]:
        """The first source's starts and lengths."""
        page: dict[str, Any] = {"cursor": 0}
        numbers: list[int] = []
        while "cursor" in page:
            page = self._daemon.call(
                "pvfs_read_ranges", job=self.job, source=0, changed=changed, cursor=page["cursor"]
            )
            numbers += page["ranges"]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def content(self, index: int = 0) -> bytes:
        source = self.sources[index]
        with contextlib.closing(Frontend(source["socket"], 8 * MIB)) as client:
            client.start()
            return Disk(client, source["size_bytes"]).read()


@contextlib.contextmanager
def reading(daemon: Pvfsd, **params: Any) -> Iterator[Reading]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        yield Reading(daemon, connection, **{"kind": "export"} | params)


def snapshot_bytes(daemon: Pvfsd, name: str) -> bytes:
    with reading(daemon, snapshot=name) as opened:
        content = opened.content()
        daemon.call("pvfs_read_end", job=opened.job)
        return content
