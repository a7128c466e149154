"""What metrics cost."""

import contextlib
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.compare import Figure, Sample, interleave
from bench.many import VOLUMES, add_volumes
from bench.native import load
from harness.prometheus import get
from harness.ringload import Load, ringload
from harness.targets import Pvfsd

ROUNDS = 31


def _scrape_ms(address: str) -> float:
    """As Prometheus asks."""
    start = time.monotonic()
    get(address, "/metrics", Accept_Encoding="gzip")
    return 1000 * (time.monotonic() - start)


@contextlib.contextmanager
def _scraped(address: str, pause: float) -> Iterator[None]:
    done = threading.Event()

    def scrape() -> None:
        while not done.wait(pause):
            _scrape_ms(address)

    scraper = threading.Thread(target=scrape)
    scraper.start()
    try:
        yield
    finally:
        done.set()
        scraper.join()


def _ratios(samples: dict[str, list[Sample]], key: str) -> list[float]:
    return [a[key] / b[key] for a, b in zip(*samples.values(), strict=True)]


def _peak(folder: Path) -> Figure:
    with contextlib.ExitStack() as stack:
        runs = {}
        for address in ("127.0.0.1:0", "off"):
            (where := folder / address[-1]).mkdir()
            daemon = stack.enter_context(Pvfsd(where, flags=["--metrics", address]))
            socket = daemon.export("disk", daemon.add_memory_bdev("null", 256, "null"))
            runs[address] = partial(load, daemon, socket, "read", 128, 0.3)
            daemon.freeze()
        kept = _ratios(interleave(runs, ROUNDS), "iops")
    return Figure("Peak IOPS with metrics, of that with --metrics off", kept, ".1%", 0.97)


def measure(folder: Path) -> Iterator[Figure]:
    yield _peak(folder)
    with Pvfsd(folder) as daemon:
        daemon.add_pool(daemon.add_memory_bdev("null", 16384, "null"))
        ringload(0.2, *(Load(path) for path in add_volumes(daemon)))
        address = daemon.metrics_address
        times = [_scrape_ms(address) for _ in range(11)]
        yield Figure(f"A scrape of {VOLUMES} volumes, ms", times, ".0f", at_most=200)

        slow = daemon.add_delay_bdev("slow", daemon.add_memory_bdev("memory", 16), 80)
        reader = Load(daemon.export("reader", slow))

        def read(pause: float) -> Sample:
            with _scraped(address, pause):
                return ringload(2, reader)[0]

        samples = interleave({"scraped": partial(read, 0.9), "not": partial(read, 3600)}, 7)
        yield Figure(
            "p99 of an 80 µs base, scraped each second, over unscraped",
            _ratios(samples, "p99_us"),
            at_most=1.05,
        )
