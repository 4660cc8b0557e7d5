"""How many pages a language model's cache gets, and how many slots those can serve."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import MAX_LOGPROBS
from modelyard.generation.pages import PAGE, pages_for
from modelyard.models.operations import Decoder

# However little memory there is, one sequence of this many tokens fits.
_LEAST_CONTEXT = 4096
# On a CPU other models' replicas draw on the same memory, unannounced.
_HOST_SHARE = 0.5
# The rest is for a step's own arrays.
_CARD_SHARE = 0.75
# A CPU's page takes memory only once it is written, so prefixes may fill only part of the cache.
_IDLE_TOKENS_ON_HOST = 8192
# With fewer for each, full slots would keep preempting one another.
_TOKENS_FOR_A_SLOT = 512
_CGROUP = Path("/sys/fs/cgroup")


class CacheSize(NamedTuple):
    pages: int
    idle_pages: int
    context: int
    """The model's own, or less if the cache cannot hold a sequence of that."""


def size_cache(model: Decoder, page_bytes: int, device: Any, options: LoadOptions) -> CacheSize:
    """Call it once the weights are on the device."""
    tables = 2 if model.encode else 1
    is_host = device.platform == "cpu"
    room = options.cache_bytes or (
        _HOST_SHARE * _free_on_host() if is_host else _CARD_SHARE * _free_on_card(device, options)
    )
    least = tables * table_pages(min(model.context, _LEAST_CONTEXT))
    most = tables * table_pages(model.context) * options.max_batch_size
    pages = int(max(least, min(most, room / page_bytes)))
    idle = pages_for(_IDLE_TOKENS_ON_HOST) if is_host and not options.cache_bytes else pages
    # Sources seldom repeat, and only a whole one could be used again.
    context = min(model.context, (pages // tables) * PAGE - 1)
    return CacheSize(pages, 0 if model.encode else idle, context)


def count_slots(model: Decoder, cache: CacheSize, options: LoadOptions) -> int:
    if not options.slots_follow_cache:
        return options.max_batch_size
    tables = 2 if model.encode else 1
    held = cache.pages // (tables * pages_for(min(cache.context, _TOKENS_FOR_A_SLOT)))
    # Each beam takes a slot, and the widest search must still run.
    return min(max(held, MAX_LOGPROBS), options.max_batch_size)


def table_pages(context: int) -> int:
    """One more position, for T5's start token."""
    return pages_for(context + 1)


def _free_on_card(device: Any, options: LoadOptions) -> float:
    stats = device.memory_stats() or {}
    return float(stats.get("bytes_limit", 0) * options.gpu_share - stats.get("bytes_in_use", 0))


def _free_on_host() -> float:
    """Within the container's limit too. The files that it has read count as free."""
    free = math.inf
    with suppress(OSError, KeyError):
        free = 1024 * _fields(Path("/proc/meminfo"))["MemAvailable:"]
    for folder, limit, used in (
        (_CGROUP, "memory.max", "anon"),
        (_CGROUP / "memory", "memory.limit_in_bytes", "total_rss"),
    ):
        with suppress(OSError, KeyError, ValueError):  # No file, or "max": no limit.
            taken = _fields(folder / "memory.stat")[used]
            free = min(free, int((folder / limit).read_text()) - taken)
    return free


def _fields(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, file.read_text().splitlines())}
