"""The operations on a CPU: one compiled program serves every layer, which keeps start-up short.

Unrolling would multiply the time to compile, and `lax.scan` copies each layer's weights.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from modelyard.backends.xla.operations import Padded, Style, TracedOps
from modelyard.models.operations import Embedding, Linear, Norm


class LayerOps:
    """It lacks the operations that are only within `layers`. `caches` is updated in place."""

    def __init__(
        self,
        style: Style,
        everywhere: Any,
        batch: Padded | None = None,
        caches: list[Any] | None = None,
        depth: int | None = None,
    ) -> None:
        """With a `depth` only so many layers run, which is enough to compile them."""
        self._style, self._everywhere, self._depth = style, everywhere, depth
        self._batch = batch and jax.device_put(batch._replace(tokens=None, slots=None), everywhere)
        self._caches = caches or [None]
        self._program = _program(everywhere)

    def embed(self, layer: Embedding, indices: Any) -> Any:
        return layer.table[indices].astype(np.float32, copy=False)

    def linear(self, layer: Linear, hidden: Any) -> Any:
        return self._program(self._style, TracedOps.linear, layer, None, self._put(hidden), None)[0]

    def norm(self, layer: Norm, hidden: Any) -> Any:
        return self._program(self._style, TracedOps.norm, layer, None, self._put(hidden), None)[0]

    def layers(self, run: Callable[..., Any], blocks: Sequence[Any], hidden: Any) -> Any:
        hidden, caches = self._put(hidden), self._caches
        for number, block in enumerate(blocks[: self._depth]):
            # An encoder may be deeper than its decoder. It leaves the caches as they are.
            own = number % len(caches)
            hidden, caches[own] = self._program(
                self._style, run, block, caches[own], hidden, self._batch
            )
        return hidden

    def _put(self, hidden: Any) -> Any:
        return jax.device_put(hidden, self._everywhere) if type(hidden) is np.ndarray else hidden


@cache
def _program(everywhere: Any) -> Any:
    def run_layer(
        style: Style, run: Any, block: Any, cache: Any, hidden: Any, batch: Padded | None
    ) -> Any:
        ops = TracedOps(style, batch, [cache])
        return run(ops, block, hidden), ops.caches[0]

    return jax.jit(run_layer, static_argnums=(0, 1), donate_argnums=3, out_shardings=everywhere)
