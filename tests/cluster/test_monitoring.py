"""The dashboard and the alerts, on a real Prometheus that scrapes the real exposition."""

import json
import re
import subprocess
import threading
import typing
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client import Histogram

from modelyard.core.errors import ModelyardError, error_kind
from modelyard.core.status import ChangeStatus, HostStatus, ModelStatus, ReplicaStatus
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.telemetry import metrics
from modelyard.telemetry.exposition import ClusterMetrics, take_snapshot
from tests.fixtures.cluster import free_port, wait_until
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.programs import program, running

MONITORING = REPOSITORY / "cluster/monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
METRICS = [value for value in vars(metrics).values() if hasattr(value, "_labelnames")]
KINDS = [error_kind(kind.__new__(kind)) for kind in (*ModelyardError.__subclasses__(), Exception)]
STATES = [
    s for part in typing.get_args(ModelStatus.__annotations__["state"]) for s in part.__args__
]
CHANGES = typing.get_args(ChangeStatus.__annotations__["state"])


def busy_cluster():
    """Every metric moves, with every kind of error, and there is a model in every state."""
    for metric in METRICS:
        for kind in KINDS:
            values = {"model": "ready", "version": "1", "operation": "predict", "kind": kind}
            values |= {"pool": "small", "cause": "died", "outcome": "agreed"}
            series = metric.labels(*(values[name] for name in metric._labelnames))
            series.observe(1) if isinstance(metric, Histogram) else series.inc()
    replica = ReplicaStatus("node", 1, HostStatus(versions=[1]))
    statuses = {state: ModelStatus("gpt2", state, None, [replica]) for state in STATES}
    for name, state in zip(["ready", "failed", "loading"], CHANGES, strict=True):
        statuses[name] = replace(statuses[name], change=ChangeStatus(state))
    return ClusterMetrics({"one": take_snapshot(), "two": take_snapshot()}, statuses)


class Ingress(BaseHTTPRequestHandler):
    def do_GET(self):
        ApiKeys("a-key").check(self.headers)
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(busy_cluster().text())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    ingress = HTTPServer(("127.0.0.1", 0), Ingress)
    threading.Thread(target=ingress.serve_forever, daemon=True).start()
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{ingress.server_port}"]}]
    job["authorization"]["credentials_file"] = "key"
    (folder / "key").write_text("a-key")
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    client = httpx.Client(base_url=f"http://{address}", trust_env=False)

    def query(expression, **options):
        expression = expression.replace("$model", "ready").replace("$__rate_interval", "5m")
        answer = client.get("/api/v1/query", params={"query": expression, **options}).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    def scraped_again_at():
        return [at for one in query("up[5m]") for at, up in one["values"] if up == "1"][1:]

    options = ["--config.file=config.yaml", "--storage.tsdb.path=data"]
    options += [f"--web.listen-address={address}", "--scrape.discovery-reload-interval=100ms"]
    try:
        with client, running(folder, "prometheus", *options, ready_url=f"http://{address}/-/ready"):
            # On busy cores a later scrape may time out, which marks every series as gone.
            yield partial(query, time=wait_until(scraped_again_at, 60, "Two scrapes")[0])
    finally:
        ingress.shutdown()
        ingress.server_close()
        for metric in METRICS:
            metric.clear()
        # Or later tests in this process would count in series that no page shows.
        metrics.series.cache_clear()


def unknown_names(query, expression):
    """Metrics, labels and label values that the expression names and no series has."""
    grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", expression)))
    selectors = re.findall(r"\b(modelyard_\w+|up\b)(\{.*?\})?", expression, re.DOTALL)
    assert selectors
    for name, matchers in selectors:
        wanted = [f'{name}{{{label}!=""}}' for label in grouped]
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            wanted += [f'{name}{{{label}="{value}"}}' for value in values.split("|")]
        yield from (selector for selector in [name, *wanted] if not query(selector))


def test_every_dashboard_query_draws_a_named_line(query):
    for target in TARGETS:
        assert not list(unknown_names(query, target["expr"]))
        (line,) = query(target["expr"])[:1]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) == line["metric"].keys()
        assert float(line["value"][1]) > 0, target


def test_the_dashboard_offers_every_model(query):
    variable = DASHBOARD["templating"]["list"][1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert {series["metric"][label] for series in query(metric)} == set(STATES)


def test_every_alert_names_series_that_exist(query):
    assert [name for rule in RULES for name in unknown_names(query, rule["expr"])] == []


def test_a_misspelt_name_would_be_noticed(query):
    for misspelt in (
        "modelyard_error_total",
        'modelyard_errors_total{kind=~"Overloaded|Overlaoded"}',
        "sum by (modle) (modelyard_replicas)",
    ):
        assert list(unknown_names(query, misspelt))


@pytest.mark.parametrize(
    "command",
    [
        ["check", "rules", MONITORING / "alerts.yaml"],
        ["test", "rules", Path(__file__).with_name("alert_cases.yaml")],
    ],
    ids=["are valid", "fire when they should and not before"],
)
def test_the_alerts(command):
    result = subprocess.run([program("promtool"), *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_dashboard_shows_every_metric():
    shown = " ".join(target["expr"] for target in TARGETS)
    families = ClusterMetrics({"one": take_snapshot()}, {}).collect()
    assert [family.name for family in families if family.name not in shown] == []
