"""What the benchmarks make of their samples, and the drive that they may overwrite."""

import os
from pathlib import Path

import pytest

from bench import report
from bench.compare import Figure, Race, interval
from bench.medium import DriveError, folder_on_drive
from harness.process import run
from harness.targets import make_file

VALUES = {"pvfs": [10, 40, 20], "a": [5, 10, 10], "b": [20, 20, 40], "limit": [99, 99, 99]}


def test_a_ratio_is_by_rounds_and_against_the_best_peer():
    ratio = Race("work", VALUES, {"pvfs": 1}, ["a", "b"]).ratio("pvfs")
    assert (ratio.peer, ratio.rounds) == ("b", [0.5, 2, 0.5])
    ratio = Race("work", VALUES, {"pvfs": 1}, ["a", "b"], lower_wins=True).ratio("pvfs")
    assert (ratio.peer, ratio.rounds) == ("a", [0.5, 0.25, 0.5])


@pytest.mark.parametrize(
    ("count", "bounds"), [(1, (1, 1)), (8, (1, 8)), (9, (2, 8)), (100, (40, 61))]
)
def test_the_medians_interval_is_the_sign_tests(count, bounds):
    assert interval(range(count, 0, -1)) == bounds


def test_a_missed_target_and_any_peer_that_wins_are_named():
    results = [Race("work", VALUES, {"pvfs": 3}, ["a"]), Figure("kicks", [1], "d", at_most=0)]
    race, figure = (" ".join(table.split()) for table in report.tables(results))
    assert "| work | 20 | **10** | 20 | 99 | 2.00 (2.00 to 4.00) | 3, missed |" in race
    assert "| kicks | 1 | at most 0, missed |" in figure
    assert list(report.losses(results, "limit")) == ["- b wins work: 0.50 (0.50 to 2.00)"]


def test_only_an_unused_block_device_is_overwritten(folder):
    file = make_file(folder / "file", 256)
    with pytest.raises(DriveError, match="no block device"), folder_on_drive(file):
        pass
    assert file.stat().st_blocks == 0

    drive = Path(run("losetup", "--find", "--show", file).strip())
    try:
        with folder_on_drive(drive) as place:
            assert place.stat().st_dev == drive.stat().st_rdev
            with pytest.raises(DriveError, match="busy"), folder_on_drive(drive):
                pass
        os.close(os.open(drive, os.O_RDWR | os.O_EXCL))
    finally:
        run("losetup", "--detach", drive)
