"""The dashboards as files, and the alerts."""

import json
import sys

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from harness.process import TOP, run

RULES = TOP / "grafana/rules.yml"
ALERTS = [
    rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"] if "alert" in rule
]


def test_the_dashboards_are_what_the_generator_writes_and_load_again(tmp_path):
    run(sys.executable, TOP / "grafana/generate.py", tmp_path)
    register_default_plugins()
    for name in ("fleet", "host", "vm"):
        text = (TOP / f"grafana/dashboards/{name}.json").read_text()
        assert text == (tmp_path / f"{name}.json").read_text(), "run make dashboards"
        board = json.loads(text)
        assert json.loads(JSONEncoder().encode(Dashboard.from_json(board))) == board

        assert board["templating"]["list"][0]["type"] == "datasource"
        for panel in (panel for panel in board["panels"] if panel["type"] != "row"):
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"]["uid"] == "${datasource}"
            assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24


BOARDS = [json.loads(path.read_text()) for path in sorted(TOP.glob("grafana/dashboards/*.json"))]

# The SDK writes an empty value for a required field that was not set, which then replaces Grafana's
# default. These are empty on purpose, or by Grafana's default too. Look a new one up in its source.
RIGHTLY_EMPTY = {
    "": {"annotations", "fiscalYearStartMonth"},
    "links": {"asDropdown", "icon", "targetBlank", "tooltip"},
    "templating.list": {"auto", "includeAll", "multi", "skipUrlSync"},
    "panels": {"collapsed", "panels", "transparent"},
    "panels.gridPos": {"x", "y"},
    "panels.targets": {"instant", "range"},
    "panels.fieldConfig": {"overrides"},
    "panels.fieldConfig.defaults": {"min"},
    "panels.fieldConfig.defaults.thresholds.steps": {"value"},
    "panels.options": {"calculate", "showPercentChange"},
    "panels.options.color": {"reverse"},
    "panels.options.legend": {"calcs"},
}


def empty_fields(value, path=()):
    if not value:
        yield ".".join(path[:-1]), path[-1]
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from empty_fields(member, (*path, name))
    elif isinstance(value, list):
        for element in value:
            yield from empty_fields(element, path)


def test_no_empty_value_of_the_sdks_replaces_a_default_of_grafanas():
    expected = {(parent, name) for parent, names in RIGHTLY_EMPTY.items() for name in names}
    assert set(empty_fields(BOARDS)) == expected


def test_heat_maps_have_colours_and_units():
    panels = [panel for board in BOARDS for panel in board["panels"] if panel["type"] == "heatmap"]
    assert len(panels) == 3
    for options in (panel["options"] for panel in panels):
        # The ranges of Grafana's own editor.
        assert 2 <= options["color"]["steps"] <= 128
        assert 0.1 <= options["color"]["exponent"] <= 2
        assert (options["yAxis"]["unit"], options["cellValues"]["unit"]) == ("s", "reqps")


def gauge(good, bad):
    return [good] * 30 + [bad] * 30 + [good] * 130


def counter(good, bad):
    """From rates per second."""
    total = 0
    return [total := total + 60 * rate for rate in gauge(good, bad)]


VOLUME = 'vm="v", volume="d"'
POOL = {
    'pvfs_pool_size_bytes{pool="p"}': gauge(100, 100),
    'pvfs_pool_available_bytes{pool="p"}': gauge(90, 5),
}
READS = {f'pvfs_requests_total{{{VOLUME}, op="read"}}': counter(1000, 1000)}


def reactor(busy, idle):
    return {
        f'pvfs_reactor_seconds_total{{core="1", mode="{mode}"}}': counter(0.5, rate)
        for mode, rate in (("busy", busy), ("idle", idle))
    }


# A sample a minute: half an hour well, half an hour ill, and then well again.
ILLNESSES = [
    ("PvfsDaemonDown", {'up{job="pvfs"}': gauge(1, 0)}),
    ("PvfsReactorStuck", reactor(0, 0)),
    ("PvfsReactorSaturated", reactor(0.95, 0.05)),
    ("PvfsVolumeOffline", {f"pvfs_volume_online{{{VOLUME}}}": gauge(1, 0)}),
    ("PvfsIoErrors", {f"pvfs_request_errors_total{{{VOLUME}}}": counter(0, 1)}),
    ("PvfsIoErrors", {f"pvfs_queue_faults_total{{{VOLUME}}}": counter(0, 1)}),
    ("PvfsPoolFailed", {'pvfs_pool_failed{pool="p"}': gauge(0, 1)}),
    ("PvfsMirrorDegraded", {'pvfs_pool_health{pool="p", health="degraded"}': gauge(0, 1)}),
    (None, {'pvfs_pool_health{pool="p", health="rebuilding"}': gauge(0, 1)}),
    ("PvfsMirrorRepairing", {'pvfs_pool_repaired_blocks_total{pool="p"}': [0] * 30 + [1] * 160}),
    (
        "PvfsPoolDataDamaged",
        {
            'pvfs_pool_unreadable_blocks{pool="p"}': gauge(0, 0),
            'pvfs_pool_differing_blocks{pool="p"}': gauge(0, 2),
        },
    ),
    ("PvfsPoolFilling", POOL | {'pvfs_volume_info{pool="p", thin="true"}': gauge(1, 1)}),
    (None, POOL | {'pvfs_volume_info{pool="p", thin="false"}': gauge(1, 1)}),
    (
        "PvfsBackupOverdue",
        {'pvfs_vm_backup_due_timestamp_seconds{vm="v"}': [1800] * 60 + [86400] * 130},
    ),
    ("PvfsJobFailed", {"pvfs_job_failures_total": [0] * 30 + [1] * 160}),
    (None, {"pvfs_job_failures_total": gauge(3, 3)}),
    ("PvfsDriveWearingOut", {'pvfs_drive_wear_ratio{device="n"}': gauge(0.2, 0.93)}),
    ("PvfsDriveWearingOut", {'pvfs_drive_critical_warning{device="n"}': gauge(0, 4)}),
    ("PvfsDriveWearingOut", {'pvfs_drive_media_errors_total{device="n"}': counter(0, 1)}),
    ("PvfsLatencyTargetMissed", READS | {f"pvfs_late_requests_total{{{VOLUME}}}": counter(8, 50)}),
    ("PvfsGuestBackOnInterrupts", READS | {f"pvfs_interrupts_total{{{VOLUME}}}": counter(1, 990)}),
    (None, READS | {f"pvfs_interrupts_total{{{VOLUME}}}": counter(990, 990)}),
    (
        None,
        {
            'pvfs_requests_total{vm="v", volume="share:s", op="read"}': counter(1000, 1000),
            'pvfs_interrupts_total{vm="v", volume="share:s"}': counter(1, 990),
        },
    ),
]


def test_every_alert_has_a_case_and_a_runbook():
    assert {rule["alert"] for rule in ALERTS} == {alert for alert, _ in ILLNESSES if alert}
    assert all(rule["annotations"]["runbook"] for rule in ALERTS)


@pytest.mark.parametrize(("alert", "series"), ILLNESSES)
def test_an_alert_fires_alone_and_clears(tmp_path, alert, series):
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
    test = {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": " ".join(map(str, values))}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {"expr": expression, "eval_time": f"{minute}m", "exp_samples": expected}
            for minute, expected in ((29, []), (59, firing), (180, []))
        ],
    }
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]})
    )
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yml")
