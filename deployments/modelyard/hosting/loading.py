"""From a model's config to its runtime."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from modelyard.config.defaults import CHECKPOINT
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.contracts import LoadOptions, Progress
from modelyard.hosting.clients import for_clients
from modelyard.runtimes.architectures import require_type
from modelyard.runtimes.python.files import SourceFile, read_hooks
from modelyard.runtimes.python.hooks import load_with_hooks
from modelyard.sources.fetch import fetch
from modelyard.sources.uri import is_local

logger = logging.getLogger(__name__)

# However short the deadline, a user's code has this long: its first call may compile.
LEAST_CALL_SECONDS = 30.0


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
    hooks = _hooks_file(config.hooks, fetched) if config.hooks else None
    fits, formats = partial(require_type, config.type), config.runtime.file_formats
    path = fetched(source, check_config=fits, formats=formats)
    options = LoadOptions(
        max_batch_size=config.batch_size_on(gpu),
        slots_follow_cache=bool(gpu) and config.max_batch_size is None,
        precision=config.precision,
        gpu=bool(gpu),
        gpu_share=min(gpu, 1) or 1,
        cache_bytes=config.cache_bytes,
        checkpoint_defaults=config.defaults == CHECKPOINT,
        threads=config.threads or (max(1, round(config.cpus)) if config.cpus else None),
        epoch=config.epoch,
        python=config.python,
        requirements=tuple(config.requirements),
        call_seconds=max(limits.deadline_seconds, LEAST_CALL_SECONDS),
        handler=config.handler,
        partitions=config.partitions,
        vocabulary=fetched(config.vocabulary) if config.vocabulary else None,
        progress=progress,
        warn=warn,
    )
    progress("loading")
    load = partial(config.runtime.load, path, options)
    if hooks:
        # For MXNet, `python` names the framework's environment, which is not the hooks'.
        own = options if config.runtime.runs_code else replace(options, python=None)
        load = partial(load_with_hooks, load, hooks, own, config.batching)
    return for_clients(load(), path, config, warn)


def _hooks_file(named: str, fetched: Callable[[str], Path]) -> SourceFile:
    """`fetch` would word a missing file as a missing model."""
    return read_hooks(Path(named).expanduser().absolute() if is_local(named) else fetched(named))
