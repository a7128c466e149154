"""pvfsd's metrics at one moment, and what has changed since another."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import click

from pvfsctl.client import Item

type Labels = frozenset[tuple[str, str]]

# Most of a page, and slow to parse.
_UNUSED = ("pvfs_scheduler_wait_", "pvfs_device_duration_seconds_bucket", "#")


@dataclass(frozen=True)
class Reading:
    """Each series, by its metric and its VM, which is empty for the host's own."""

    series: dict[tuple[str, str], dict[Labels, float]]
    seconds: float

    @classmethod
    def take(cls, address: str) -> "Reading":
        # Here, because they would double the time that every other command takes to start.
        import http.client

        from prometheus_client.parser import text_string_to_metric_families

        connection = http.client.HTTPConnection(address, timeout=10)
        try:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().split("\n")
        except (OSError, http.client.HTTPException) as error:
            raise click.ClickException(f"cannot read the metrics at {address}: {error}") from error
        finally:
            connection.close()

        now, series = time.monotonic(), defaultdict[tuple[str, str], dict[Labels, float]](dict)
        text = "\n".join(line for line in lines if not line.startswith(_UNUSED))
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                key = sample.name.removeprefix("pvfs_"), sample.labels.get("vm", "")
                series[key][frozenset(sample.labels.items())] = sample.value
        return cls(dict(series), now)

    def rates_since(self, earlier: "Reading") -> "Reading":
        """A counter that is new, or has fallen, began at 0."""
        seconds, rates = self.seconds - earlier.seconds, {}
        for key, values in self.series.items():
            old = earlier.series.get(key, {})
            gains = {
                labels: (value, value - old.get(labels, 0)) for labels, value in values.items()
            }
            rates[key] = {
                labels: (value if gain < 0 else gain) / seconds
                for labels, (value, gain) in gains.items()
            }
        return Reading(rates, self.seconds)

    @property
    def vms(self) -> list[str]:
        return [vm for metric, vm in self.series if metric == "vm_info"]

    def each(self, metric: str, vm: str = "") -> Iterator[tuple[dict[str, str], float]]:
        return (
            (dict(labels), value) for labels, value in self.series.get((metric, vm), {}).items()
        )

    def sum(self, metric: str, vm: str = "", **wanted: str) -> float:
        return sum(
            value for labels, value in self.each(metric, vm) if wanted.items() <= labels.items()
        )

    def latency(self, vm: str, quantile: float) -> float | None:
        """Of reads and writes, in seconds, found as Prometheus does. None if there are none."""
        counts = defaultdict[float, float](float)
        for labels, value in self.each("request_duration_seconds_bucket", vm):
            counts[float(labels["le"])] += value * (labels["op"] in ("read", "write"))
        rank, lower, below = quantile * counts[math.inf], 0.0, 0.0
        for bound, count in sorted(counts.items()):
            if count >= rank > 0:
                return (
                    lower
                    if bound == math.inf
                    else lower + (bound - lower) * (rank - below) / (count - below)
                )
            lower, below = bound, count
        return None


def _vm_figures(now: Reading, rates: Reading, vm: str) -> Item:
    requests = rates.sum("requests_total", vm)
    # Shares wait for neither the scheduler nor its drives.
    scheduled = sum(
        rate
        for labels, rate in rates.each("requests_total", vm)
        if not labels["volume"].startswith("share:")
    )

    def mean(metric: str, among: float, **labels: str) -> float | None:
        is_known = among and (metric, vm) in now.series
        return rates.sum(metric, vm, **labels) / among if is_known else None

    return {
        "vm": vm,
        "priority": next(now.each("vm_info", vm))[0]["priority"],
        "iops": requests,
        "bytes_per_second": sum(
            rates.sum("request_bytes_total", vm, op=op) for op in ("read", "write")
        ),
        "p50_seconds": rates.latency(vm, 0.5),
        "p99_seconds": rates.latency(vm, 0.99),
        "drive_wait_seconds": mean("device_duration_seconds_sum", scheduled),
        "neighbour_wait_seconds": mean("throttled_seconds_total", scheduled, reason="neighbour"),
        "cap_wait_seconds": mean("throttled_seconds_total", scheduled, reason="cap"),
        "exits_per_io": mean("vm_exits_total", requests),
        "kicks_per_io": mean("kicks_total", requests),
        "interrupts_per_io": mean("interrupts_total", requests),
        "errors": int(now.sum("request_errors_total", vm)),
        "exits_unavailable": next(
            (labels["reason"] for labels, _ in now.each("vm_exits_unavailable", vm)), None
        ),
        "offline_volumes": [
            labels["volume"] for labels, online in now.each("volume_online", vm) if not online
        ],
    }


def _busy_ratio(rates: Reading, core: str) -> float | None:
    """None for a reactor that is stuck."""
    whole = rates.sum("reactor_seconds_total", core=core)
    return rates.sum("reactor_seconds_total", core=core, mode="busy") / whole if whole else None


def figures_between(earlier: Reading, now: Reading) -> Item:
    """All that top shows, with the busiest VM first. What is unknown is None."""
    rates = now.rates_since(earlier)
    cores = dict.fromkeys(labels["core"] for labels, _ in now.each("reactor_seconds_total"))
    vms = (_vm_figures(now, rates, vm) for vm in now.vms)
    return {
        "interval_seconds": now.seconds - earlier.seconds,
        "reactors": [{"core": int(core), "busy_ratio": _busy_ratio(rates, core)} for core in cores],
        "pools": [
            {
                "name": labels["pool"],
                "online": bool(online),
                "failed": bool(now.sum("pool_failed", pool=labels["pool"])),
                "size_bytes": int(now.sum("pool_size_bytes", pool=labels["pool"])),
                "available_bytes": int(now.sum("pool_available_bytes", pool=labels["pool"])),
            }
            for labels, online in now.each("pool_online")
        ],
        "drives": [
            {
                "device": labels["device"],
                "wear_ratio": wear,
                "celsius": now.sum("drive_temperature_celsius", device=labels["device"]),
            }
            for labels, wear in now.each("drive_wear_ratio")
        ],
        "vms": sorted(vms, key=lambda vm: (-vm["iops"], vm["vm"])),
    }
