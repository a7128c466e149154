"""Runs the C unit tests."""

from harness.process import BUILD, run


def test_ring():
    assert run(BUILD / "tests/ring_test").count("[       OK ]") == 5
