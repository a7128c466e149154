"""fio in a guest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.guest import GuestError, Shell

FIO = (
    "fio --output-format=json --group_reporting --bs=4k --lat_percentiles=1 --verify_fatal=1 "
    "--verify_state_save=0"
)


@dataclass(frozen=True)
class FioResult:
    requests: int
    iops: float
    median_us: float
    p99_us: float
    p999_us: float


def _result(job: dict[str, Any], verifies: bool) -> FioResult:
    sides = [job[side] for side in ("read", "write")]
    requests = sum(side["total_ios"] for side in sides)
    milliseconds = [side["runtime"] for side in sides]
    # Verification reads come after the writes. Otherwise both run at once.
    elapsed = sum(milliseconds) if verifies else max(milliseconds)
    percentiles = max(sides, key=lambda side: side["total_ios"])["lat_ns"].get("percentile", {})
    latencies = (percentiles.get(f"{rank:f}", 0) / 1000 for rank in (50, 99, 99.9))
    return FioResult(requests, 1000 * requests / max(elapsed, 1), *latencies)


def fio_results(output: str, verifies: bool = False) -> list[FioResult]:
    """Of each job, from what FIO printed. An I/O or verify error raises."""
    jobs = json.JSONDecoder().raw_decode(output, output.index("{"))[0]["jobs"]
    if any(job["error"] for job in jobs):
        raise GuestError(f"fio failed:\n{output}")
    return [_result(job, verifies) for job in jobs]


def fio(guest: Shell, options: str) -> FioResult:
    """Runs one job, of 4 KiB blocks unless told otherwise."""
    (result,) = fio_results(guest.sh(f"{FIO} --name=job {options}"), "--verify=" in options)
    return result


def fio_in_turn(guest: Shell, common: str, jobs: Mapping[str, str]) -> dict[str, FioResult]:
    """One fio runs them all, since an emulated guest takes a second to start one."""
    each = " ".join(f"--name=job --stonewall {options}" for options in jobs.values())
    return dict(zip(jobs, fio_results(guest.sh(f"{FIO} {common} {each}")), strict=True))


class VerifiedLoad:
    """Random writes to a disk's first 16 MiB, read back and checked, in the background."""

    def __init__(self, guest: Shell, disk: str) -> None:
        self.guest, self.disk = guest, disk
        guest.sh(
            f"rm -f status; (fio --name=load --filename=/dev/{disk} --direct=1 --rw=randwrite "
            "--verify=crc32c --verify_backlog=256 --verify_fatal=1 --verify_state_save=0 --size=8M "
            "--numjobs=2 --offset_increment=8M --ioengine=libaio --iodepth=64 --time_based "
            "--runtime=900 >load.log 2>&1 || true; touch status) &"
        )
        self.wait_for_requests()

    def wait_for_requests(self) -> None:
        count = f"$(awk '{{ print $5 }}' /sys/block/{self.disk}/stat)"
        self.guest.sh(f"n={count}; until [ {count} -gt $((n + 300)) ]; do sleep 0.1; done", 120)

    def stop(self) -> None:
        """Raises if fio met an error."""
        log = self.guest.sh(
            "killall fio || true; until [ -e status ]; do sleep 0.1; done; cat load.log"
        )
        if log.count("err= 0") != 2:
            raise GuestError(log)
