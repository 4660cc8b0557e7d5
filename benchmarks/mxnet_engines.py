"""Rows a second in `mxnet` and `mxnet-jax`, called directly, at batch 1 and 64.

    python -m benchmarks.mxnet_engines [--batch 1 64] [--seconds 4] [--cpu-time] [MODEL ...]

A model is one of the zoo's, or the path of a checkpoint. `--cpu-time` gives each engine one core,
and counts the time that it had that core, which says more on a machine that is busy.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.mxnet_zoo import MODELS, checkpoint
from tests.fixtures.isolation import isolate_process

DEFAULT_MODELS = [
    *("banking77", "lstm", "squeezenet1.1", "mobilenet1.0", "mobilenetv2_1.0"),
    *("resnet18_v1", "resnet50_v1", "densenet121"),
]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", default=DEFAULT_MODELS)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--seconds", type=float, default=4, help="for each row of the table")
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--gpu", action="store_true", help="for JAX; MXNet stays on the CPU")
    return parser.parse_args()


def cpu_seconds(engine, inputs, budget):
    """For one call, in this process and in MXNet's."""
    children = psutil.Process().children()

    def used():
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)

    start, calls = used(), 0
    while (spent := used() - start) < budget:
        # Reading the clocks costs more than a call to a small model.
        for _ in range(calls + 1):
            engine.run(inputs)
        calls += calls + 1
    return spent / calls


def measure(pair, rows, arguments):
    from tests.fixtures.mxnet_graphs import TOLERANCE

    inputs = pair.random_inputs(pair.find_shapes({}, rows))
    worst = max(gap.relative for gap in pair.differences(inputs).values())
    assert worst <= TOLERANCE, f"the engines differ by {worst:g}"
    if not arguments.cpu_time:
        return pair.seconds(inputs, arguments.seconds)
    engines, budget = (pair.mxnet, pair.jax), arguments.seconds / 6
    turns = [[cpu_seconds(engine, inputs, budget) for engine in engines] for _ in range(3)]
    return map(statistics.median, zip(*turns, strict=True))


def main():
    arguments = parse_arguments()
    isolate_process()
    if arguments.cpu_time:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    from modelyard.core.contracts import LoadOptions
    from modelyard.inspection.engine_comparison import both_engines

    options = LoadOptions(gpu=arguments.gpu, threads=len(os.sched_getaffinity(0)))
    print(
        "| Model | Batch | `mxnet`, rows/s | `mxnet-jax`, rows/s | Ratio |\n|---|---|---|---|---|"
    )
    for model in arguments.models:
        with both_engines(checkpoint(model) if model in MODELS else Path(model), options) as pair:
            for rows in arguments.batch:
                mxnet, jax = measure(pair, rows, arguments)
                speeds = f"{rows / mxnet:,.1f} | {rows / jax:,.1f} | {mxnet / jax:.2f}"
                print(f"| {Path(model).name} | {rows} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
