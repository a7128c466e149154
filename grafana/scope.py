"""Queries and panels that the fleet, a host and a VM have in common."""

from dataclasses import dataclass

from grafana_foundation_sdk.models import units

from panels import Panel, graph, heat_map

DATA = 'op=~"read|write"'
SHARES, VOLUMES = 'volume=~"share:.*"', 'volume!~"share:.*"'


@dataclass(frozen=True)
class Scope:
    """Which series a dashboard shows, and the labels that tell its lines apart."""

    matchers: str
    by: str
    limit: int = 0

    @property
    def legend(self) -> str:
        return " ".join(f"{{{{{label}}}}}" for label in self.by.split(", "))

    def series(self, metric: str, *more: str) -> str:
        return f"pvfs_{metric}{{{', '.join([self.matchers, *more])}}}"

    def rate(self, metric: str, *more: str, by: str = "") -> str:
        return f"sum by ({by or self.by}) (rate({self.series(metric, *more)}[$__rate_interval]))"

    def quantile(self, quantile: float, metric: str, *more: str, by: str | None = None) -> str:
        labels = ", ".join(filter(None, ["le", self.by if by is None else by]))
        buckets = self.rate(f"{metric}_seconds_bucket", *more, by=labels)
        return f"histogram_quantile({quantile}, {buckets})"

    def per_request(self, metric: str, by: str = "") -> str:
        return f"{self.rate(metric, by=by)} / ({self.rate('requests_total', by=by)} > 0)"

    def lines(self, expression: str) -> dict[str, str]:
        # The comparison drops the NaN of what is idle.
        return {self.legend: f"topk({self.limit}, {expression} >= 0)" if self.limit else expression}

    def latency(self) -> list[Panel]:
        return [
            graph(
                "Latency, 99th percentile",
                "Reads and writes, from the ring to their end.",
                units.Seconds,
                self.lines(self.quantile(0.99, "request_duration", DATA)),
            ),
            graph(
                "Waiting for the drive, 99th percentile",
                "The time after the scheduler. "
                "If this is what rose, the drive is slow or full of work.",
                units.Seconds,
                self.lines(self.quantile(0.99, "device_duration")),
            ),
            graph(
                "Waiting for a neighbour, mean",
                "Time that the scheduler held a request for the sake of other VMs.",
                units.Seconds,
                self.lines(
                    self.rate("throttled_seconds_total", 'reason="neighbour"')
                    + f" / ({self.rate('requests_total', VOLUMES)} > 0)"
                ),
            ),
        ]

    def traffic(self) -> list[Panel]:
        return [
            graph(
                "Requests",
                "Of every kind.",
                units.IOOpsPerSecond,
                self.lines(self.rate("requests_total")),
            ),
            graph(
                "Throughput",
                "Reads and writes.",
                units.BytesPerSecondSI,
                self.lines(self.rate("request_bytes_total", DATA)),
            ),
            graph(
                "Errors",
                "Requests that failed.",
                units.RequestsPerSecond,
                self.lines(self.rate("request_errors_total")),
            ),
        ]

    def notifications(self) -> list[Panel]:
        vm = "instance, vm"
        exits = self.lines(self.per_request("vm_exits_total", vm)).values()
        return [
            graph(
                "Exits per I/O",
                "All of a VM's exits, the timer's too, so it means most under load. "
                "Empty where pvfs_vm_exits_unavailable says why.",
                units.Short,
                {"{{vm}}": next(iter(exits))},
            ),
            graph(
                "Kicks per I/O",
                "Near 0 unless a reactor sleeps. Each is an exit.",
                units.Short,
                self.lines(self.per_request("kicks_total")),
            ),
            graph(
                "Interrupts per I/O",
                "Near 0 with the pvfs driver, and up to 1 with the stock one.",
                units.Short,
                self.lines(self.per_request("interrupts_total")),
            ),
        ]

    def spread(self) -> Panel:
        return heat_map(
            "Latency",
            "Reads and writes per second, by the time that they took.",
            self.rate("request_duration_seconds_bucket", DATA, by="le"),
        )

    def percentiles(self) -> Panel:
        queries = {
            f"p{100 * q:g}": self.quantile(q, "request_duration", DATA, by="")
            for q in (0.5, 0.9, 0.99, 0.999)
        }
        return graph(
            "Latency percentiles",
            "Reads and writes. Buckets double, so each is right within a factor of 2.",
            units.Seconds,
            queries,
        )

    def reactor_load(self, by: str) -> str:
        busy = self.rate("reactor_seconds_total", 'mode="busy"', by=by)
        return f"{busy} / {self.rate('reactor_seconds_total', by=by)}"
