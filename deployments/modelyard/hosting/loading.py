"""From a model's config to its runtime."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from modelyard.config.defaults import CHECKPOINT
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.contracts import LoadOptions, Progress
from modelyard.runtimes.architectures import require_type
from modelyard.sources.fetch import fetch

logger = logging.getLogger(__name__)


def load_runtime(
    config: ModelConfig,
    source: str,
    limits: Limits,
    gpu: float,
    progress: Progress,
    warn: Callable[[str], None] = logger.warning,
) -> Any:
    """`source` is the config's own, or that of one of its versions. `gpu` is its share of one."""
    # Otherwise JAX takes three quarters of a card as it starts, and replicas could not share one.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    fetched = partial(fetch, max_unpacked_bytes=limits.max_unpacked_bytes, progress=progress)
    progress("fetching")
    path = fetched(source, check_config=partial(require_type, config.type))
    options = LoadOptions(
        max_batch_size=config.batch_size_on(gpu),
        precision=config.precision,
        gpu=bool(gpu),
        gpu_share=min(gpu, 1) or 1,
        cache_bytes=config.cache_bytes,
        checkpoint_defaults=config.defaults == CHECKPOINT,
        threads=config.threads or (max(1, round(config.cpus)) if config.cpus else None),
        epoch=config.epoch,
        python=config.python,
        requirements=tuple(config.requirements),
        handler=config.handler,
        partitions=config.partitions,
        vocabulary=fetched(config.vocabulary) if config.vocabulary else None,
        progress=progress,
        warn=warn,
    )
    progress("loading")
    return config.runtime.load(path, options)
