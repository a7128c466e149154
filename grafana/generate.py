"""generate.py FOLDER: writes the dashboards for the fleet, a host and a VM."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import (
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
    Row,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as choices
from grafana_foundation_sdk.models import units

from panels import SOURCE, Panel, graph, number, word
from scope import SHARES, VOLUMES, Scope

type Rows = Mapping[str, Sequence[Panel]]


def variable(name: str, label: str, query: str) -> QueryVariable:
    built = QueryVariable(name).label(label).datasource(SOURCE).query(query)
    built.refresh(choices.VariableRefresh.ON_TIME_RANGE_CHANGED)
    return built.sort(choices.VariableSort.ALPHABETICAL_ASC)


def dashboard(
    name: str, description: str, variables: Sequence[QueryVariable], rows: Rows
) -> Dashboard:
    link = DashboardLink("pvfs").type(choices.DashboardLinkType.DASHBOARDS).tags(["pvfs"])
    built = Dashboard(f"pvfs: {name}").uid(f"pvfs-{name.lower()}").description(description)
    built.tags(["pvfs"]).refresh("30s").time("now-1h", "now")
    built.tooltip(choices.DashboardCursorSync.CROSSHAIR).link(
        link.keep_time(True).include_vars(True)
    )
    built.with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for each in variables:
        built.with_variable(each)
    count = 0
    for title, panels in rows.items():
        built.with_row(Row(title).id(count := count + 1))
        for panel in panels:
            built.with_panel(panel.id(count := count + 1))
    return built


def summary(scope: Scope) -> list[Panel]:
    return [
        number(
            "Volumes offline",
            "Their drive is missing or locked.",
            units.Short,
            f"sum(1 - {scope.series('volume_online')})",
            1,
        ),
        number(
            "Volumes attached",
            "Those that have a client.",
            units.Short,
            f"sum({scope.series('volume_connected', VOLUMES)})",
        ),
        number(
            "Requests under way",
            "In the scheduler, a drive or a share's server.",
            units.Short,
            f"sum({scope.series('requests_in_flight')})",
        ),
    ]


def jobs_and_backups(scope: Scope, prefix: str = "") -> list[Panel]:
    """`prefix` begins each legend."""
    size, done = (scope.series(f"job_{part}_bytes") for part in ("size", "done"))
    job = prefix + "{{kind}} {{subject}} in {{pool}}"
    failures = f"sum by (instance) (increase({scope.series('job_failures_total')}[1h]))"
    return [
        graph(
            "Jobs' progress",
            "Backups, moves and other work below the guests. pvfsctl job list shows them too.",
            units.PercentUnit,
            {job: f"{done} / ({size} > 0)"},
        ),
        graph(
            "Jobs' throughput",
            "It falls while guests need the drive.",
            units.BytesPerSecondSI,
            {job: f"rate({done}[$__rate_interval])"},
        ),
        graph(
            "Failed jobs",
            "In the past hour. pvfsctl job list --ended gives the causes.",
            units.Short,
            {"{{instance}}": failures},
        ),
        *backups(scope, prefix + "{{vm}}"),
    ]


def backups(scope: Scope, legend: str) -> list[Panel]:
    last, due = (
        scope.series(f"vm_{name}_timestamp_seconds") for name in ("last_backup", "backup_due")
    )
    return [
        graph(
            "Age of the last backup",
            "The oldest ones. A VM that has never had a backup has no line.",
            units.Seconds,
            {legend: f"topk(20, time() - {last})"},
        ).span(12),
        graph(
            "Time until a backup is overdue",
            "The nearest ones, of VMs with a schedule or a --backup-max-age. At 0 it is overdue.",
            units.Seconds,
            {legend: f"bottomk(20, clamp_min({due} - time(), 0))"},
        ).span(12),
    ]


def pool_health(scope: Scope, prefix: str = "") -> list[Panel]:
    pool = prefix + "{{pool}}"
    repaired = f"increase({scope.series('pool_repaired_blocks_total')}[1h])"
    return [
        graph(
            "Pools' health",
            "A line for each pool, under the name of its present health.",
            units.Short,
            {pool + ": {{health}}": scope.series("pool_health")},
        ),
        graph(
            "Copies of the data",
            "The drives that work and have all of a pool's data. A healthy mirror has 2.",
            units.Short,
            {pool: scope.series("pool_current_drives")},
        ),
        graph(
            "Damaged blocks",
            "What the last scrub has left, and what was repaired within an hour.",
            units.Short,
            {
                pool + " unreadable": scope.series("pool_unreadable_blocks"),
                pool + " differing": scope.series("pool_differing_blocks"),
                pool + " repaired": repaired,
            },
        ),
    ]


def fleet() -> Dashboard:
    hosts, vms = Scope('instance!=""', "instance"), Scope('instance!=""', "instance, vm", 10)
    rows: Rows = {
        "Now": [
            number(
                "Hosts down",
                "Targets of the job pvfs that do not answer.",
                units.Short,
                'sum(1 - up{job="pvfs"})',
                1,
            ),
            *summary(hosts),
        ],
        "Which VMs are slow, and why": vms.latency(),
        "Which VMs are not free of exits": vms.notifications(),
        "Hosts": [
            *hosts.traffic(),
            graph(
                "Busiest reactor",
                "The share of its time that went to requests.",
                units.PercentUnit,
                hosts.lines(f"max by (instance) ({hosts.reactor_load('instance, core')})"),
            ),
            graph(
                "Pools' available space",
                "What is left for thin volumes and new ones.",
                units.PercentUnit,
                {
                    "{{instance}} {{pool}}": "bottomk(10, pvfs_pool_available_bytes "
                    "/ pvfs_pool_size_bytes)"
                },
            ),
            hosts.spread(),
        ],
        "Health of pools": pool_health(hosts, "{{instance}} "),
        "Jobs and backups": jobs_and_backups(hosts, "{{instance}} "),
    }
    return dashboard("Fleet", "Every host, and the ten VMs that stand out in each panel.", [], rows)


def host() -> Dashboard:
    vms = Scope('instance="$host"', "vm", 20)
    in_device = f"rate({vms.series('device_duration_seconds_sum')}[$__rate_interval])"
    with_device = f"on (instance, volume) group_left (device) {vms.series('volume_info')}"
    takers = f"sum by (device, vm) ({in_device} * {with_device})"
    space = {
        f"{{{{pool}}}} {part}": vms.series(f"pool_{part}_bytes")
        for part in ("used", "reserved", "available")
    }
    rows: Rows = {
        "Now": [word("Version", "Of pvfsd.", "version", vms.series("build_info")), *summary(vms)],
        "Which VM is slow, and why": [
            *vms.latency(),
            vms.percentiles(),
            vms.spread(),
            graph(
                "Who takes the device",
                "Each VM's mean number of requests in each physical device.",
                units.Short,
                {"{{device}}: {{vm}}": takers},
                stacked=True,
            ),
        ],
        "Traffic": vms.traffic(),
        "Exits": vms.notifications(),
        "Reactors and pools": [
            graph(
                "Reactor load",
                "The share of a core's time that went to requests. "
                "The rest is polling in vain, or sleep.",
                units.PercentUnit,
                {"core {{core}}": vms.reactor_load("core")},
            ),
            graph(
                "Pool space",
                "Reserved space is free, but promised to thick volumes.",
                units.BytesIEC,
                space,
                stacked=True,
            ),
            graph(
                "Largest volumes",
                "Space in a pool that the volume alone has.",
                units.BytesIEC,
                {"{{volume}}": f"topk(10, {vms.series('volume_allocated_bytes')})"},
            ),
        ],
        "Health of pools": pool_health(vms),
        "Jobs and backups": jobs_and_backups(vms),
        "NVMe drives": [
            graph(
                "Wear",
                "The part of its rated life that a drive has used.",
                units.PercentUnit,
                {"{{device}}": vms.series("drive_wear_ratio")},
            ),
            graph(
                "Temperature",
                "The drive's composite reading.",
                units.Celsius,
                {"{{device}}": vms.series("drive_temperature_celsius")},
            ),
            graph(
                "Media errors",
                "Over the drive's life.",
                units.Short,
                {"{{device}}": vms.series("drive_media_errors_total")},
            ),
        ],
    }
    return dashboard("Host", "One pvfsd: its VMs, reactors, pools and drives.", [HOST], rows)


def shares(scope: Scope) -> list[Panel]:
    by, legend = "volume, op", "{{volume}} {{op}}"
    return [
        graph(
            "Shares' requests",
            "By operation. Many lookups and getattrs call for a cache mode that keeps more.",
            units.RequestsPerSecond,
            {legend: f"{scope.rate('requests_total', SHARES, by=by)} > 0"},
            stacked=True,
        ).span(12),
        graph(
            "Shares' latency, 99th percentile",
            "By operation. A lock's includes the wait for its holder.",
            units.Seconds,
            {legend: scope.quantile(0.99, "request_duration", SHARES, by=by)},
        ).span(12),
        *(
            graph(title, description, units.Short, scope.lines(scope.series(f"share_{metric}")))
            for metric, title, description in (
                ("nodes", "Shares' known files", "Files and directories that the guest remembers."),
                ("open_files", "Shares' open files", "Each takes a descriptor on the host."),
                ("waiting_locks", "Shares' waiting locks", "Requests that wait for a file's lock."),
            )
        ),
    ]


def vm() -> Dashboard:
    volumes = Scope('instance="$host", vm="$vm"', "volume")
    requests = f"({volumes.rate('requests_total', VOLUMES, by='vm')} > 0)"
    waits = {
        "drive": f"{volumes.rate('device_duration_seconds_sum', by='vm')} / {requests}",
        "{{reason}}": f"{volumes.rate('throttled_seconds_total', by='vm, reason')} "
        f"/ on (vm) group_left () {requests}",
    }
    rows: Rows = {
        "Now": [
            word(
                "Priority", "Change it with pvfsctl vm set.", "priority", volumes.series("vm_info")
            ),
            *summary(volumes),
        ],
        "Is it slow, and why": [
            graph(
                "Where a request's time goes",
                "Means: in the drive, held for a neighbour, or held by the VM's own cap.",
                units.Seconds,
                waits,
                stacked=True,
            ),
            volumes.percentiles(),
            volumes.spread(),
            *volumes.latency(),
        ],
        "Traffic": [
            *volumes.traffic(),
            graph(
                "Latency by operation, 99th percentile",
                "A database's commit waits for a flush.",
                units.Seconds,
                {"{{op}}": volumes.quantile(0.99, "request_duration", by="op")},
            ),
            graph(
                "Depth",
                "Requests in the scheduler, the drive or a share's server.",
                units.Short,
                volumes.lines(volumes.series("requests_in_flight")),
            ),
            graph(
                "Past the latency target",
                "The share of requests. It is 0 for a VM without a target.",
                units.PercentUnit,
                volumes.lines(volumes.per_request("late_requests_total")),
            ),
        ],
        "Is it free of exits": [
            *volumes.notifications(),
            graph(
                "Exits by KVM's kinds",
                "KVM has no kind for a kick, nor for several others.",
                units.OpsPerSecond,
                {"{{kind}}": volumes.rate("vm_exit_kinds_total", by="kind")},
            ).span(12),
            graph(
                "Exits by reason",
                "The CPU's own. It needs pvfsd --exit-reasons.",
                units.OpsPerSecond,
                {"{{reason}}": volumes.rate("vm_exit_reasons_total", by="reason")},
                stacked=True,
            ).span(12),
        ],
        "Shares": shares(volumes),
    }
    choice = variable("vm", "VM", 'label_values(pvfs_vm_info{instance="$host"}, vm)')
    return dashboard(
        "VM", "One VM: its latency, what it waits for, and its exits.", [HOST, choice], rows
    )


HOST = variable("host", "Host", "label_values(pvfs_build_info, instance)")

if __name__ == "__main__":
    for make in (fleet, host, vm):
        text = JSONEncoder(sort_keys=True, indent=1).encode(make().build())
        Path(sys.argv[1], f"{make.__name__}.json").write_text(text + "\n")
