"""A short, seeded run of each fuzzer. `make fuzz` runs them for long."""

import pytest

from harness.process import BUILD, run


@pytest.mark.parametrize(
    ("name", "runs"), [("ring", 300_000), ("message", 30_000), ("fuse", 300_000)]
)
def test_fuzzer(folder, name, runs):
    command = [BUILD / "fuzz" / name, "-seed=1", f"-runs={runs}", f"-artifact_prefix={folder}/"]
    assert f"Done {runs} runs" in run("sh", "-c", '"$@" 2>&1', "sh", *command, timeout=300)
