"""The two ways to get a GPT-2 file's next logits: a whole window again, or one cached step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.runtimes.tflite.gpt2_layout import INPUT_IDS, LOGITS, POSITIONS, Gpt2Layout
from modelyard.runtimes.tflite.model_file import Function
from modelyard.runtimes.tflite.session import Session

# A window costs about as much as one cached step for every so many of its positions.
_POSITIONS_PER_STEP = 16


class Row(NamedTuple):
    slot: int
    tokens: Sequence[int]


class PlainWindow:
    """Keeps nothing between steps. Attention is causal, so padding on the right is never read."""

    def __init__(self, session: Session, layout: Gpt2Layout) -> None:
        self.layout = layout
        self._session = session

    def logits(self, tokens: Sequence[int], start: int = 0) -> Tensor:
        """[tokens from `start` on, vocabulary]."""
        self._run_window([tokens])
        return self._read_logits(0, slice(start, len(tokens)))

    def fill(self, row: Row) -> None:
        """Get ready for a `step` with one more token."""

    def step(self, rows: Sequence[Row]) -> list[Tensor]:
        """The logits after each row's last token."""
        logits = []
        for start in range(0, len(rows), self.layout.batch):
            batch = [row.tokens for row in rows[start : start + self.layout.batch]]
            self._run_window(batch)
            logits += [self._read_logits(i, len(tokens) - 1) for i, tokens in enumerate(batch)]
        return logits

    def _run_window(self, batch: Sequence[Sequence[int]]) -> None:
        ((name, port),) = self.layout.window.inputs.items()
        padded = np.zeros(port.stored_shape, port.spec.dtype)
        for row, tokens in enumerate(batch):
            padded[row, : len(tokens)] = tokens
        self._session.invoke(self.layout.window, {name: padded})

    def _read_logits(self, row: int, positions: int | slice) -> Tensor:
        return self._session.read(self.layout.window, self.layout.logits, (row, positions))


class CachedWindow(PlainWindow):
    """Slots are grouped by the file's batch size, so that a group's cache is one input as it is."""

    def __init__(self, session: Session, layout: Gpt2Layout, decode: Function, slots: int) -> None:
        super().__init__(session, layout)
        self._decode = decode
        groups = -(-slots // layout.batch)
        self._cache = {  # each [groups, batch, heads, length, head width]
            name: np.zeros((groups, *decode.inputs[name].stored_shape), np.float32)
            for name in layout.cache
        }

    def fill(self, row: Row) -> None:
        place = divmod(row.slot, self.layout.batch)
        if len(row.tokens) * _POSITIONS_PER_STEP > self.layout.length:
            self._run_window([row.tokens])
            for name, cache in self._cache.items():
                cache[place] = self._session.read(self.layout.window, name, 0)
            return
        for cache in self._cache.values():
            cache[place] = 0  # a mask does not hide a NaN that the last owner left
        for count in range(1, len(row.tokens) + 1):
            self.step([Row(row.slot, row.tokens[:count])])

    def step(self, rows: Sequence[Row]) -> list[Tensor]:
        batch = self.layout.batch
        logits: dict[int, Tensor] = {}
        for group in {row.slot // batch for row in rows}:
            logits |= self._step_group(group, [row for row in rows if row.slot // batch == group])
        return [logits[row.slot] for row in rows]

    def _step_group(self, group: int, rows: Sequence[Row]) -> dict[int, Tensor]:
        batch = self.layout.batch
        lanes = [row.slot % batch for row in rows]
        tokens, positions = np.zeros((2, batch, 1), np.int32)
        tokens[lanes, 0] = [row.tokens[-1] for row in rows]
        positions[lanes, 0] = [len(row.tokens) - 1 for row in rows]
        caches = {name: cache[group] for name, cache in self._cache.items()}
        outputs = self._session.run(
            self._decode, {INPUT_IDS: tokens, POSITIONS: positions, **caches}
        )
        for lane in lanes:
            for name, cache in caches.items():
                cache[lane, :, positions[lane, 0]] = outputs[name][lane, :, 0]
        return {row.slot: outputs[LOGITS][row.slot % batch, 0] for row in rows}


def open_window(session: Session, layout: Gpt2Layout, slots: int) -> PlainWindow:
    if layout.decode is None:
        return PlainWindow(session, layout)
    return CachedWindow(session, layout, layout.decode, slots)
