"""pvfsd's metrics at one moment, and what has changed since another."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import click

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

    def latency(self, vm: str, quantile: float) -> float:
        """Of reads and writes, in seconds, found as Prometheus does. NaN if there are none."""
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
        return math.nan
