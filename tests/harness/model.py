"""A model of a pool, with the stamps that each sector may hold, and seeded traffic for both.

Requests go in batches. Those of one batch may overlap, and so may land in any order.
"""

import itertools
import random
import select
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.frontend import Frontend
from harness.process import wait_until
from harness.targets import MIB, Pvfsd, RpcError
from harness.vring import Buffer, Request, Ring, Status, Type

CLUSTER = 128
ZEROS = frozenset([0])

type Sectors = list[frozenset[int]]


class ModelError(AssertionError):
    pass


def _bytes_of(stamps: Sequence[int]) -> bytes:
    return b"".join(struct.pack("<Q", stamp) * 64 for stamp in stamps)


def _stamps_in(data: bytes) -> list[int]:
    stamps = [stamp for (stamp,) in struct.iter_unpack("<Q504x", data)]
    if data != _bytes_of(stamps):
        raise ModelError("wrong data: a sector that nobody wrote")
    return stamps


def _compare(name: str, first: int, stamps: Sequence[int], allowed: Sectors) -> None:
    if wrong := [n for n, stamp in enumerate(stamps, first) if stamp not in allowed[n]]:
        found = stamps[wrong[0] - first]
        raise ModelError(f"wrong data in {name}: {found} for {allowed[wrong[0]]}, at {wrong[:9]}")


@dataclass
class Sent:
    ring: Ring
    request: Request
    first: int = 0
    stamps: Sequence[int] = ()  # of a change
    buffer: Buffer | None = None  # of a read
    covered: Sectors | None = None  # of a flush


class Volume:
    def __init__(self, name: str, sectors: Sectors) -> None:
        self.name = name
        self.now = list(sectors)  # before the batch
        self.after_cut = list(sectors)
        self.promised_size = self.floor = 0
        self.client: Frontend | None = None
        self.batch: list[Sent] = []

    def check(self, data: bytes, allowed: Sectors) -> list[int]:
        # A growth that was not acknowledged may have happened.
        stamps = _stamps_in(data)
        if len(stamps) < max(len(allowed), self.promised_size // 512):
            raise ModelError(f"{self.name} has shrunk")
        _compare(self.name, 0, stamps, allowed + [ZEROS] * (len(stamps) - len(allowed)))
        return stamps

    def connect_and_check(self, listing: dict[str, Any], allowed: Sectors, queues: int) -> None:
        self.client = Frontend(listing["socket"], 16 * MIB)
        self.client.start(queues, log=True)
        self.floor = self.client.memory.top
        stamps = self.check(self.client.ring.read(0, listing["size_bytes"]), allowed)
        self.now = [frozenset([stamp]) for stamp in stamps]
        self.after_cut = list(self.now)
        self.batch = []

    def disconnect(self) -> None:
        if self.client:
            self.client.close()
            self.client = None

    def hung_up(self) -> bool:
        return not self.client or bool(select.select([self.client.socket], [], [], 0)[0])

    def _choose_ring(self, rng: random.Random, rings: Sequence[Ring]) -> Ring:
        """Each has its own buffers: ThreadSanitizer cannot see that we take turns with them."""
        index = rng.randrange(len(rings))
        rings[index].memory.top = self.floor + index * 8 * MIB + len(self.batch) * MIB // 2
        return rings[index]

    def _send(self, ring: Ring, kind: Type, first: int, count: int, stamps: Iterator[int]) -> None:
        if kind == Type.READ:
            buffer = ring.memory.writable(count * 512, 4096)
            self.batch.append(Sent(ring, ring.submit(kind, first, buffer), first, buffer=buffer))
            return
        if kind == Type.WRITE:
            values = list(itertools.islice(stamps, count))
            data = ring.memory.readable(_bytes_of(values), 4096)
        else:
            values = [0] * count
            data = ring.memory.readable(struct.pack("<QII", first, count, 0))
        for sector, value in enumerate(values, first):
            self.after_cut[sector] |= {value}
        self.batch.append(Sent(ring, ring.submit(kind, first, data), first, values))

    def submit(self, rng: random.Random, stamps: Iterator[int]) -> None:
        """A few requests, mostly near one another, and perhaps a flush after the first."""
        if not self.client:
            return
        self.batch = []
        near = rng.randrange(len(self.now))
        for _ in range(rng.randint(0, 6)):
            kind = rng.choice([Type.WRITE] * 4 + [Type.READ, Type.DISCARD, Type.WRITE_ZEROES])
            unit = rng.choice([1, 1, 8, 8, CLUSTER])
            near = near if rng.random() < 0.8 else rng.randrange(len(self.now))
            first = min(near + rng.randrange(12), len(self.now) - 1) // unit * unit
            count = min(unit * rng.choice([1, 1, 2, 3 if unit > 8 else 21]), len(self.now) - first)
            self._send(self._choose_ring(rng, self.client.rings), kind, first, count, stamps)
        if rng.random() < 0.4:
            ended = [sent for sent in self.batch[:1] if rng.random() < 0.6 and self._succeeds(sent)]
            ring = self._choose_ring(rng, self.client.rings)
            self.batch.append(Sent(ring, ring.submit(Type.FLUSH), covered=self.possible(ended)))

    def possible(self, ended: Sequence[Sent] = ()) -> Sectors:
        """What the volume may hold during the batch, once those requests have ended."""
        sectors, newer = list(self.now), defaultdict(set)
        for sent in ended:
            sectors[sent.first : sent.first + len(sent.stamps)] = [frozenset()] * len(sent.stamps)
        for sent in self.batch:
            for sector, stamp in enumerate(sent.stamps, sent.first):
                newer[sector].add(stamp)
        for sector, stamps in newer.items():
            sectors[sector] |= stamps
        return sectors

    def _succeeds(self, sent: Sent) -> bool:
        wait_until(lambda: sent.ring.done(sent.request) or self.hung_up(), "a request")
        return sent.ring.done(sent.request) and sent.ring.wait(sent.request) == Status.OK

    def collect(self) -> bool:
        """Returns whether all succeeded."""
        ended = [sent for sent in self.batch if self._succeeds(sent)]
        for sent in ended:
            if sent.buffer:
                stamps = _stamps_in(sent.ring.memory.read(sent.buffer))
                _compare(f"a read of {self.name}", sent.first, stamps, self.possible())
            self.after_cut = sent.covered or self.after_cut
        all_ended = len(ended) == len(self.batch)
        self.now, self.batch = self.possible(ended), []
        return all_ended


class Pool:
    """The daemon's pool `pool`, which starts empty."""

    def __init__(self, daemon: Pvfsd, seed: int, queues: int = 1) -> None:
        self.daemon, self.rng, self.queues = daemon, random.Random(seed), queues
        self.stamps, self.names = itertools.count(1), (f"n{n}" for n in itertools.count())
        self.volumes: dict[str, Volume] = {}
        self.snapshots: dict[str, Sectors] = {}
        self.doubtful: str | None = None  # the name whose making or deleting was not acknowledged
        for thin in (False, True, True):
            self._create(thin)

    def _change(self, method: str, name: str, **params: Any) -> None:
        self.doubtful = name
        self.daemon.call(method, name=name, **params)
        if method.endswith("delete"):
            self.volumes.pop(name, None)
            self.snapshots.pop(name, None)
        self.doubtful = None

    def _create(self, thin: bool) -> None:
        name = next(self.names)
        self.volumes[name] = Volume(name, [ZEROS] * (MIB // 512))
        params = {"vm": "vm", "pool": "pool", "size_mib": 1, "block_size": 512, "thin": thin}
        self._change("construct_pvfs_bdev", name, **params)

    def _clone(self, snapshot: str) -> str:
        name = next(self.names)
        self.volumes[name] = Volume(name, self.snapshots[snapshot])
        self._change("bdev_pvfs_clone", name, vm="vm", snapshot=snapshot)
        return name

    def busy(self) -> list[Volume]:
        return [volume for volume in self.volumes.values() if volume.client]

    def submit(self) -> None:
        for volume in self.busy():
            volume.submit(self.rng, self.stamps)

    def collect(self) -> bool:
        return all([volume.collect() for volume in self.busy()])  # noqa: C419

    def manage(self) -> None:
        """One change, while the connected volumes have requests under way."""
        rng, name = self.rng, next(self.names)
        idle = [volume.name for volume in self.volumes.values() if not volume.client]
        actions = ["snapshot", "snapshot", "drop snapshot", "clone", "create", "grow", "delete"]
        action, volume = rng.choice(actions), rng.choice(self.busy())

        if action == "snapshot" and len(self.snapshots) < 4:
            self.snapshots[name] = volume.possible()
            self._change("pvfs_snapshot_create", name, volume=volume.name)
        elif action in ("snapshot", "drop snapshot") and self.snapshots:
            self._change("pvfs_snapshot_delete", rng.choice(sorted(self.snapshots)))
        elif action == "clone" and self.snapshots and len(self.volumes) < 6:
            self._clone(rng.choice(sorted(self.snapshots)))
        elif action == "create" and len(self.volumes) < 5:
            self._create(thin=rng.random() < 0.6)
        elif action == "grow" and not volume.promised_size and rng.random() < 0.2:
            self.daemon.call("bdev_pvfs_resize", name=volume.name, size_mib=2)
            volume.promised_size = 2 * MIB
        elif action == "delete" and idle:
            self._change("bdev_pvfs_delete", rng.choice(idle))

    def compare_names(self) -> None:
        """What was acknowledged holds. The doubtful name may have gone either way."""
        tables: list[dict[str, Any]] = [self.volumes, self.snapshots]
        for table, method in zip(tables, ("bdev_pvfs_list", "pvfs_snapshot_list"), strict=True):
            found = {item["name"] for item in self.daemon.call(method)}
            if self.doubtful in table and self.doubtful not in found:
                del table[self.doubtful]
            if found != set(table):
                raise ModelError(f"wrong names: {found} for {set(table)}")
        self.doubtful = None

    def is_online(self) -> bool:
        (pool,) = self.daemon.call("pvfs_pool_list")
        if "damaged" in pool.get("reason", ""):
            raise ModelError(pool["reason"])
        volumes = self.daemon.call("bdev_pvfs_list")
        return pool["online"] and "failure" not in pool and all(v["online"] for v in volumes)

    def connect_and_check(self, after_cut: bool) -> None:
        """Every volume that has no client. One is then left without, so that it can be deleted."""
        self.compare_names()
        for listing in self.daemon.call("bdev_pvfs_list"):
            volume = self.volumes[listing["name"]]
            if not volume.client:
                allowed = volume.after_cut if after_cut else volume.now
                volume.connect_and_check(listing, allowed, self.queues)
        if len(self.volumes) > 3:
            self._let_go(self.rng.choice(self.busy()))
        try:
            self.daemon.call("pvfs_pool_check", name="pool")
        except RpcError as error:
            raise ModelError(str(error)) from error

    def _let_go(self, volume: Volume) -> None:
        volume.disconnect()
        wait_until(lambda: not self.daemon.volume(volume.name)["connected"], "the client to go")

    def reconnect(self, daemon: Pvfsd) -> None:
        """To the next daemon, which carries out what was under way."""
        self.daemon = daemon
        wait_until(self.is_online, "the pool")
        for volume in self.busy():
            if volume.client:
                volume.client.reconnect(Path(daemon.volume(volume.name)["socket"]))

    def disconnect(self) -> None:
        for volume in self.volumes.values():
            volume.disconnect()

    def check_and_empty(self) -> None:
        """Reads every snapshot too. With all deleted, no space may be left in use."""
        for snapshot in self.snapshots:
            self._clone(snapshot)
        for volume in self.busy():
            self._let_go(volume)
        self.connect_and_check(after_cut=False)
        for volume in list(self.volumes.values()):
            self._let_go(volume)
            self._change("bdev_pvfs_delete", volume.name)
        for snapshot in list(self.snapshots):
            self._change("pvfs_snapshot_delete", snapshot)
        self.daemon.wait_for_jobs()
        (pool,) = self.daemon.call("pvfs_pool_list")
        if pool["available_bytes"] != pool["size_bytes"]:
            raise ModelError(f"space is lost: {pool}")
