"""The Ray cluster that a job runs on, and what its actors ask of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import psutil
import ray
from ray.exceptions import RayError

from modelyard.config.schema import ModelConfig
from modelyard.core.errors import ConfigError, summarize
from modelyard.offline.settings import Settings
from modelyard.offline.watchdog import ended_with_this_process


@contextmanager
def connected(address: str) -> Iterator[bool]:
    """Gives whether the cluster is the job's own, and so ends with it."""
    if ray.is_initialized():
        yield False
        return
    own = address == "local"
    options: dict[str, Any] = {"include_dashboard": False} if own else {}
    others = set(psutil.Process().children(recursive=True))
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RayError) as error:
        raise ConfigError(f"Could not reach Ray at {address!r}: {summarize(error)}") from error
    started = set(psutil.Process().children(recursive=True)) - others
    with ended_with_this_process(list(started)) if own else nullcontext():
        try:
            yield own
        finally:
            ray.shutdown()


def placement(
    config: ModelConfig, settings: Settings, chunks: int, own_cluster: bool
) -> tuple[int, dict[str, Any]]:
    """By default an actor for each free GPU, or for each node: one actor uses all its cores."""
    free = ray.available_resources()
    gpus = config.gpus
    if gpus is None:
        gpus = 1 if free.get("GPU", 0) >= 1 and config.runtime.can_use_gpu else 0
    nodes = sum(bool(node["Alive"] and node["Resources"].get("CPU")) for node in ray.nodes())
    room = int(free.get("GPU", 0) / max(gpus, 1)) if gpus else nodes
    workers = min(settings.workers or max(room, 1), chunks)
    cpus = config.cpus
    if cpus is None:  # a share that fits beside whatever else the cluster runs
        cpus = min(1.0, int(free.get("CPU", 0) / workers * 100) / 100)
    for name, each in {"CPU": cpus, "GPU": gpus}.items():
        # Another cluster may grow, or come free; the job's own never will.
        if own_cluster and each * workers > (total := ray.cluster_resources().get(name, 0)):
            raise ConfigError(
                f"{workers} worker(s) need {each * workers:g} {name}, and this machine has "
                f"{total:g}. Lower workers, or the model's `{name.lower()}s`."
            )
    return workers, {"num_cpus": cpus, "num_gpus": gpus}
