"""fio in a guest."""

import json
from dataclasses import dataclass

from harness.guest import GuestError, Shell


@dataclass(frozen=True)
class FioResult:
    requests: int
    iops: float
    median_us: float
    p99_us: float


def fio(guest: Shell, options: str) -> FioResult:
    """Runs one job, of 4 KiB blocks unless told otherwise. An I/O or verify error raises."""
    output = guest.sh(
        "fio --name=job --output-format=json --group_reporting --bs=4k --lat_percentiles=1 "
        f"--verify_fatal=1 --verify_state_save=0 {options}"
    )
    (job,) = json.JSONDecoder().raw_decode(output, output.index("{"))[0]["jobs"]
    if job["error"]:
        raise GuestError(f"fio {options} failed:\n{output}")

    sides = [job[side] for side in ("read", "write")]
    requests = sum(side["total_ios"] for side in sides)
    milliseconds = [side["runtime"] for side in sides]
    # Verification reads come after the writes. Otherwise both run at once.
    elapsed = sum(milliseconds) if "--verify=" in options else max(milliseconds)
    percentiles = max(sides, key=lambda side: side["total_ios"])["lat_ns"].get("percentile", {})
    return FioResult(
        requests=requests,
        iops=1000 * requests / max(elapsed, 1),
        median_us=percentiles.get("50.000000", 0) / 1000,
        p99_us=percentiles.get("99.000000", 0) / 1000,
    )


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
