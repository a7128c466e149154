"""A real Prometheus, and a plain look at a metrics page."""

import http.client
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from harness.process import CLIENT_CPUS, TOP, Process


def get(address: str, path: str, **headers: str) -> bytes:
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        connection.request(
            "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )
        return connection.getresponse().read()
    finally:
        connection.close()


class Page:
    def __init__(self, address: str) -> None:
        self.text = get(address, "/metrics").decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, name: str, **labels: str) -> list[Any]:
        return [
            s
            for s in self.samples
            if s.name == f"pvfs_{name}" and labels.items() <= s.labels.items()
        ]

    def value(self, name: str, **labels: str) -> float:
        (sample,) = self.find(name, **labels)
        return float(sample.value)


class Prometheus(Process):
    """Scrapes one pvfsd twice a second, with the project's rules loaded."""

    def __init__(self, folder: Path, target: str) -> None:
        job = {"job_name": "pvfs", "static_configs": [{"targets": [target]}]}
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [str(TOP / "grafana/rules.yml")],
            "scrape_configs": [job],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        command = ["prometheus", f"--config.file={folder}/prometheus.yml"]
        command += [f"--storage.tsdb.path={folder}/tsdb", "--web.listen-address=127.0.0.1:0"]
        super().__init__(command, folder / "prometheus.log", CLIENT_CPUS)
        try:
            self.wait_for(lambda: "ready to receive" in self.log, "Prometheus")
            self.address = re.findall(r'"Listening on" address=(\S+)', self.log)[0]
            self.wait_for(lambda: self.query("pvfs_build_info"), "the first scrape")
        except BaseException:
            self.stop()
            raise

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        answer = json.loads(get(self.address, "/api/v1/query?" + urlencode({"query": expression})))
        if answer["status"] != "success":
            raise ValueError(f"{expression}: {answer['error']}")
        return [(item["metric"], float(item["value"][1])) for item in answer["data"]["result"]]

    def empty_panels(self, vm: str, with_shares: bool = True) -> set[str]:
        """The titles of the panels and variables of which a query gives no number."""
        ((labels, _),) = self.query("pvfs_build_info")
        values = {
            "$host": labels["instance"],
            "$vm": json.dumps(vm)[1:-1],
            "$__rate_interval": "20s",
        }

        def has_data(expression: str) -> bool:
            filled = re.sub(r"\$\w+", lambda name: values[name[0]], expression)
            return any(value == value for _, value in self.query(filled))

        empty = set()
        for path in (TOP / "grafana/dashboards").glob("*.json"):
            board = json.loads(path.read_text())
            row = ""
            for panel in board["panels"]:
                row = panel["title"] if panel["type"] == "row" else row
                if row in ("Shares", "Jobs and backups") and not with_shares:
                    continue
                if not all(has_data(target["expr"]) for target in panel.get("targets", [])):
                    empty.add(panel["title"])
            for variable in board["templating"]["list"][1:]:
                if not has_data(re.findall(r"label_values\((.*), \w+\)", variable["query"])[0]):
                    empty.add(variable["name"])
        return empty
