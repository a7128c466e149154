"""pvfsctl's sets of ranges against sets of numbers, and its qcow2 images against qemu-img."""

import json
import random

import pytest

from harness.process import run
from pvfsctl import qcow2
from pvfsctl.ranges import Ranges


def some_ranges(rng, size, count, unit=1):
    starts = sorted(rng.randrange(size // unit) * unit for _ in range(count))
    return Ranges(
        (start, min(start + unit * rng.choice([0, 1, 2, 9, 40]), size)) for start in starts
    )


def numbers(ranges):
    ends = list(ranges.ends)
    assert ends == sorted(set(ends))
    return {number for start, end in ranges for number in range(start, end)}


def test_against_sets():
    rng = random.Random(1)
    for _ in range(2000):
        a, b = (some_ranges(rng, 200, rng.randrange(12)) for _ in range(2))
        assert numbers(a | b) == numbers(a) | numbers(b)
        assert numbers(a - b) == numbers(a) - numbers(b)
        assert numbers(Ranges(a.pieces(8))) == numbers(Ranges.from_bytes(bytes(a))) == numbers(a)
        units = [set(range(start, start + 8)) for start in range(0, 200, 8)]
        assert numbers(a.rounded_out(8)) == set().union(*(u for u in units if u & numbers(a)))
        assert numbers(a.rounded_in(8)) == set().union(*(u for u in units if u <= numbers(a)))


@pytest.mark.parametrize("size", [1 << 20, 1 << 30, 4 << 40, 16 << 40])
def test_qemu_finds_each_range_in_an_image(folder, size):
    rng, cluster = random.Random(size), qcow2.least_cluster(size)
    data = some_ranges(rng, size, 150, 4096) | Ranges([(0, min(size // 2, 9 << 20))])
    zeros = some_ranges(rng, size, 150, 4096) - data
    layout = qcow2.Layout(size, cluster, data, zeros, "base")
    run("qemu-img", "create", "-f", "qcow2", "-o", "cluster_size=2M", folder / "base", size)
    with (folder / "image").open("wb") as file:
        file.writelines(layout.head())
        for start, _ in layout.data.pieces(cluster):
            file.write(start.to_bytes(8) * (cluster // 8))
        assert file.tell() == layout.file_size
    assert qcow2.backing_name(folder / "image") == "base"

    run("qemu-img", "check", "-f", "qcow2", folder / "image")
    stored = (folder / "image").read_bytes()
    parts = [
        part
        for part in json.loads(run("qemu-img", "map", "--output=json", folder / "image"))
        if part["depth"] == 0
    ]
    found = {
        kind: Ranges((p["start"], p["start"] + p["length"]) for p in parts if p["data"] == kind)
        for kind in (True, False)
    }
    assert (data - found[True]).total == (zeros - found[True] - found[False]).total == 0
    assert (found[False] - zeros).total == 0
    assert all(
        stored[p["offset"] : p["offset"] + 8] == p["start"].to_bytes(8) for p in parts if p["data"]
    )
