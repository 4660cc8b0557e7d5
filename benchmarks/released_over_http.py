"""`modelyard up` beside the released commit's, through HTTP. Their clusters take turns.

python -m benchmarks.released_over_http BANKING77/test.csv [--rounds 5]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import yaml

from benchmarks import servers, texts
from benchmarks.compare import gpt2
from benchmarks.compare.small_models import Intent, Minilm, under_load
from benchmarks.released import released_source, row
from tests.fixtures.cluster import config_of_applications, free_port, models_of
from tests.fixtures.isolation import REPOSITORY


def shipped_with(source, names):
    """That commit's own config, with one replica of each of these models and nothing else."""
    config = yaml.safe_load((source / "serve_config.yaml").read_text())
    models = {name: {**models_of(config)[name], "max_replicas": 1} for name in names}
    if source == REPOSITORY:
        return config_of_applications(models)
    config["applications"][0]["args"] = {"models": models}
    return config


def take_turn(source, small_models):
    """Each work, and its rate in a new cluster."""
    config = shipped_with(source, ["gpt2", *(model.name for model in small_models)])
    env = {"PYTHONPATH": str(source / "deployments")}
    # The release cannot bind the usual port while the last turn's closed connections linger.
    env["RAY_SERVE_FALLBACK_PROXY_HTTP_PORT"] = str(free_port())
    with servers.modelyard(config, env=env) as cluster:
        for model in small_models:
            headers = cluster.http.post(model.path, json=model.bodies[0]).headers
            assert ("Server-Timing" in headers) == (source == REPOSITORY), "It runs other code."
            (run,) = under_load(cluster.url + model.path, model.bodies, repeats=1)
            yield model.work, run.rate
        tasks = gpt2.make_tasks(modes=["sampled"])
        for result in gpt2.over_http(cluster.url, {"model": "gpt2"}, tasks, "", ("", True)):
            yield result.work, result.median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking77", type=Path, help="BANKING77's test.csv")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    sentences = texts.banking77(arguments.banking77)
    small_models = Minilm(sentences), Intent(sentences)
    sources = REPOSITORY, released_source()
    rates = defaultdict(lambda: {source: [] for source in sources})
    for number in range(arguments.rounds):
        for source in sources[:: -1 if number % 2 else 1]:
            for work, rate in take_turn(source, small_models):
                rates[work][source].append(rate)
    print("| Work | Now | Released | Ratio (range) |")
    for work, by_source in rates.items():
        print(row(work, *by_source.values()))


if __name__ == "__main__":
    main()
