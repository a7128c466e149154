"""Has release 1 (commit 7bbbc53) make the pools in this folder.

    PYTHONPATH=tests python3 tests/storage/release1/make.py PATH-OF-ITS-PVFSD

Each archive has the pool's file, its state file, and `expected.json`: what release 1 listed, and
the SHA-256 of each MiB that is not zeros, for each volume and snapshot. The hashes come from a
model of what was written, and not from the pool.
"""

import contextlib
import hashlib
import json
import random
import sys
import tarfile
import tempfile
from pathlib import Path

from harness.frontend import Frontend
from harness.targets import MIB, Pvfsd
from harness.vring import Status, Type

KIB = 1024
HERE = Path(__file__).absolute().parent


class Builder:
    def __init__(self, program, mib, cluster_kib, sector):
        # A path without a folder, so that the state file is good wherever pvfsd is started.
        Path("pool.img").write_bytes(b"\xa5" * mib * MIB)
        self.daemon = Pvfsd(Path.cwd(), program)
        self.daemon.add_file_bdev("base", Path("pool.img"), block=sector)
        self.daemon.add_pool("base", cluster_kib=cluster_kib, force=True)
        self.rng = random.Random(mib)
        self.models = {}

    def volume(self, name, mib, **params):
        self.daemon.add_volume(name, mib, **params)
        self.models[name] = {}
        if not params.get("thin"):
            self.daemon.wait_for(
                lambda: self.daemon.volume(name)["allocated_bytes"] >= mib * MIB, "its clusters"
            )

    def snapshot(self, volume, name):
        self.daemon.call("pvfs_snapshot_create", volume=volume, name=name)
        self.models[name] = dict(self.models[volume])

    def clone(self, snapshot, name, **params):
        self.daemon.call("bdev_pvfs_clone", snapshot=snapshot, name=name, vm="ci", **params)
        self.models[name] = dict(self.models[snapshot])

    def delete(self, method, name):
        self.daemon.wait_for(
            lambda: not any(v["connected"] for v in self.daemon.call("bdev_pvfs_list")), "clients"
        )
        self.daemon.call(method, name=name)
        del self.models[name]

    def change(self, name, ranges, discard=False):
        """Returns whether all succeeded. No range crosses a MiB."""
        with contextlib.closing(Frontend(self.daemon.volume(name)["socket"])) as client:
            client.start()
            for offset, size in ranges:
                stamp = self.rng.randbytes(4)
                data = b"".join((stamp + n.to_bytes(4)) * 64 for n in range(size // 512))
                if discard:
                    data, status = bytes(size), client.ring.clear(Type.DISCARD, offset, size)
                else:
                    status = client.ring.write(offset, data)
                if status != Status.OK:
                    return False
                old, at = self.models[name].get(offset // MIB, bytes(MIB)), offset % MIB
                self.models[name][offset // MIB] = old[:at] + data + old[at + size :]
        return True

    def scatter(self, name, count):
        volume = self.daemon.volume(name)
        sector = volume["block_size"]
        offsets = self.rng.sample(range(0, volume["size_bytes"], sector), count)
        assert self.change(name, [(at, min(9 * sector, MIB - at % MIB)) for at in offsets])

    def save(self, name, kill):
        calls = {"pool": "pvfs_pool", "volumes": "bdev_pvfs", "snapshots": "pvfs_snapshot"}
        expected = {key: self.daemon.call(f"{call}_list") for key, call in calls.items()}
        for volume in expected["volumes"]:
            del volume["socket"]
        expected["hashes"] = {
            disk: {n: hashlib.sha256(mib).hexdigest() for n, mib in model.items() if any(mib)}
            for disk, model in self.models.items()
        }
        if kill:
            self.daemon.child.kill()
        self.daemon.stop()
        Path("expected.json").write_text(json.dumps(expected, indent=1))
        with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
            for member in ("pool.img", "state/state.json", "expected.json"):
                archive.add(
                    member, filter=lambda info: info.replace(uname="", gname="", deep=False)
                )


def family(pool, mib, writes):
    """Thick and thin volumes, a chain with a gap, and clones of clones."""
    pool.volume("thick", mib, vm="db", priority="high")
    pool.scatter("thick", writes)
    pool.volume("thin", 2 * mib + 1, thin=True, vm="web", max_iops=50000)
    pool.scatter("thin", writes)
    assert pool.change("thin", [(0, MIB)], discard=True)
    for name in ("monday", "tuesday", "wednesday"):
        pool.snapshot("thin", name)
        pool.scatter("thin", writes // 2)
    pool.delete("pvfs_snapshot_delete", "tuesday")
    pool.daemon.call("bdev_pvfs_resize", name="thin", size_mib=3 * mib + 2)
    assert pool.change("thin", [((3 * mib + 1) * MIB, 8 * KIB)])
    pool.clone("monday", "clone")
    pool.scatter("clone", writes // 2)
    assert pool.change("clone", [(MIB, 64 * KIB)], discard=True)
    pool.snapshot("clone", "built")
    pool.clone("built", "grandchild")
    pool.scatter("grandchild", 1)
    pool.clone("built", "frozen", read_only=True)
    pool.delete("bdev_pvfs_delete", "clone")
    pool.snapshot("thick", "nightly")
    pool.scatter("thick", 1)
    pool.volume("empty", 1, thin=True, block_size=4096)


def sectors_512(program):
    pool = Builder(program, 24, 256, 512)
    family(pool, 2, 8)
    pool.scatter("empty", 2)
    pool.save("sectors-512", kill=True)


def sectors_4096(program):
    pool = Builder(program, 112, 4096, 4096)
    family(pool, 5, 4)
    pool.save("sectors-4096", kill=False)


def full(program):
    pool = Builder(program, 24, 64, 512)
    pool.volume("thick", 4)
    pool.scatter("thick", 50)
    pool.snapshot("thick", "nightly")
    pool.scatter("thick", 20)
    pool.volume("thin", 32, thin=True)
    clusters = pool.rng.sample(range(0, 32 * MIB, 64 * KIB), 512)
    for number in range(5):
        assert pool.change("thin", [(clusters.pop(), 64 * KIB) for _ in range(20)])
        pool.snapshot("thin", f"s{number}")
    assert not pool.change("thin", [(at, 64 * KIB) for at in clusters])
    assert pool.daemon.call("pvfs_pool_list")[0]["available_bytes"] == 0
    pool.save("full", kill=False)


def wide(program):
    """The volume's list of extent pages takes several pages itself."""
    pool = Builder(program, 128, 64, 512)
    pool.volume("wide", 20 << 10, thin=True)
    assert pool.change("wide", [(at * MIB, 512) for at in range(1, 20 << 10, 64)])
    pool.snapshot("wide", "before")
    assert pool.change("wide", [(at * MIB + 512, 512) for at in range(1, 20 << 10, 1024)])
    pool.save("wide", kill=True)


if __name__ == "__main__":
    release = Path(sys.argv[1]).absolute()
    for make in (sectors_512, sectors_4096, full, wide):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            make(release)
