"""Runs the C unit tests."""

import json

from harness.process import BUILD, run


def test_ring():
    assert run(BUILD / "tests/ring_test").count("[       OK ]") == 5


def test_map():
    assert run(BUILD / "tests/map_test", timeout=300).count("[       OK ]") == 3


def test_the_maps_memory():
    mib_per_tib = json.loads(run(BUILD / "tests/map_memory", 32))
    assert 0 < mib_per_tib["in order"] <= 32
    assert max(mib_per_tib.values()) <= 300
