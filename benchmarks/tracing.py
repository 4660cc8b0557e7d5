"""What timing each request costs `intent`, beside the code from before there was any.

python -m benchmarks.tracing [--rounds 40] [--seconds 1.5] [--traced]

One cluster has an application for each side, with its own ingress and replica. They take turns.
"""

import argparse
import io
import itertools
import random
import statistics
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks import servers
from benchmarks.load import send_all
from tests.fixtures.cluster import Cluster, config_with, free_port, wait_until
from tests.fixtures.collector import Collector
from tests.fixtures.isolation import REPOSITORY

UNTIMED = "a7ef3d9"
CONNECTIONS = 64
PATH = "/v2/models/intent/infer"
# Earlier code would take what today's controller sets for the proxy as the user's own choice.
SHORT_PATH = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "modelyard.serve.short_path.middlewares"}
NAMES = {
    "before": "Before timing",
    "off": "Tracing off",
    "on": "Every request traced",
    "dead": "The same, with a dead collector",
}


def source_of(commit, folder):
    archive = subprocess.check_output(["git", "archive", commit, "deployments"], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return Path(folder) / "deployments"


def config_for(sides):
    """`sides` has each application's environment variables."""
    # Each application would otherwise claim its share of the CPUs as if it were alone.
    keys = {**servers.SHIPPED["intent"], "max_replicas": 1, "cpus": 0.1}
    config = config_with(models={"intent": keys})
    (template,) = config["applications"]
    config["applications"] = [
        {**template, "name": name, "route_prefix": f"/{name}", "runtime_env": {"env_vars": env}}
        for name, env in sides.items()
    ]
    return config


def bodies():
    choose, tensor = random.Random(0), {"name": "data", "datatype": "FP32", "shape": [1, 20]}
    rows = (choose.choices(range(1, 500), k=20) for _ in range(1000))
    return [{"inputs": [{**tensor, "data": row}]} for row in rows]


class Side:
    def __init__(self, cluster, name):
        self.name, self._url, self._bodies = name, f"{cluster.url}/{name}{PATH}", bodies()
        self.rates, self.cpu_us = [], []

        def answer():
            has_failed = cluster.process.poll() is not None or "Failed to update" in cluster.log
            assert not has_failed, cluster.log[-8000:]
            try:
                response = cluster.http.post(self._url, json=self._bodies[0], timeout=10)
            except httpx.TransportError:
                return None
            return response if response.is_success else None

        self.is_timed = "Server-Timing" in wait_until(answer, 300, name).headers
        replicas = cluster.named(f"ServeReplica:{name}:")
        assert len(replicas) == 2, replicas
        self._processes = [one for p in replicas for one in (p, *p.children(recursive=True))]

    def load(self, seconds):
        """Requests a second, and the CPU time of each in the ingress, the replica and MXNet."""
        before = self._cpu_seconds()
        run = send_all(self._url, itertools.cycle(self._bodies), CONNECTIONS, seconds)
        return run.rate, 1e6 * (self._cpu_seconds() - before) / len(run.latencies)

    def take_turn(self, seconds):
        rate, cpu_us = self.load(seconds)
        self.rates.append(rate)
        self.cpu_us.append(cpu_us)

    def _cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)


def ratio(values, baseline):
    """The median of each round's, since the machine drifts, and its 95% bootstrap interval."""
    ratios = [value / base for value, base in zip(values, baseline, strict=True)]
    choose = random.Random(0)
    medians = sorted(statistics.median(choose.choices(ratios, k=len(ratios))) for _ in range(2000))
    return f"{statistics.median(ratios):.3f} ({medians[50]:.3f}-{medians[-51]:.3f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each turn")
    parser.add_argument("--before", default=UNTIMED, help="a commit; HEAD shows the noise")
    parser.add_argument("--traced", action="store_true", help="also with tracing on")
    arguments = parser.parse_args()
    with ExitStack() as running:
        folder = running.enter_context(tempfile.TemporaryDirectory())
        earlier = source_of(arguments.before, folder)
        variables = {
            "before": {"PYTHONPATH": str(earlier), **SHORT_PATH},
            "off": {"PYTHONPATH": str(REPOSITORY / "deployments")},
        }
        if arguments.traced:
            collector, endpoint = running.enter_context(Collector()), "OTEL_EXPORTER_OTLP_ENDPOINT"
            variables["on"] = variables["off"] | {endpoint: collector.variables[endpoint]}
            variables["dead"] = variables["off"] | {endpoint: f"http://127.0.0.1:{free_port()}"}
        cluster = running.enter_context(Cluster(config_for(variables), folder))
        baseline, *others = sides = [Side(cluster, name) for name in variables]
        # Or a side has not imported the code that it stands for.
        assert baseline.is_timed == (earlier / "modelyard/telemetry/timeline.py").exists()
        assert all(side.is_timed for side in others)
        for side in sides:
            side.load(3)
        for number in range(arguments.rounds):
            for side in sides[:: -1 if number % 2 else 1]:
                side.take_turn(arguments.seconds)
            if arguments.traced:
                assert collector.exports, "No span has reached the collector."
                del collector.exports[1:]
    print("| `intent` | Requests/s | Ratio (95%) | CPU µs a request | Ratio (95%) |")
    for side in sides:
        rate, cpu_us = statistics.median(side.rates), statistics.median(side.cpu_us)
        rates, costs = ratio(side.rates, baseline.rates), ratio(side.cpu_us, baseline.cpu_us)
        print(f"| {NAMES[side.name]} | {rate:,.0f} | {rates} | {cpu_us:,.0f} | {costs} |")


if __name__ == "__main__":
    main()
