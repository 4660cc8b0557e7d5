"""Runs an exported encoder on rows of token ids, with as little padding as its graph allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from modelyard.core.errors import InferenceFailed
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors

Run = Callable[[Tensors, Sequence[str]], Tensors]

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# On a CPU a run costs about as much as this many more tokens do. A GPU wants few, large runs.
CPU_PADDING, GPU_PADDING = 32, 2048
# Attention's memory grows with rows and with the square of their length, and is never given back.
_MOST_TOKENS = 8192


@dataclass(frozen=True)
class Encoder:
    run: Run
    graph: Signature
    output: str
    padding_id: int
    most_padding: int
    """How many padded positions one run may have."""
    joins: bool = True
    """Whether texts may share a run. Not if the batch has one scale, as in int8 exports."""

    def outputs(self, inputs: Tensors) -> list[Tensor]:
        """One for each row: its vector or logits, or one such for each of its tokens."""
        lengths = inputs["lengths"]
        found: dict[int, Tensor] = {}
        for rows in self._groups(lengths.tolist()):
            filled = rows + rows[-1:] * ((self.graph.fixed_batch or 0) - len(rows))
            feeds = self._feeds({name: tensor[filled] for name, tensor in inputs.items()})
            output = self.run(feeds, [self.output])[self.output].astype(np.float32, copy=False)
            wanted = feeds["input_ids"].shape[: output.ndim - 1]
            if output.ndim not in (2, 3) or output.shape[:-1] != wanted:
                raise InferenceFailed(
                    f"{self.output} has shape {list(output.shape)}: not a row a text or a token"
                )
            for row, own in zip(rows, output, strict=False):
                found[row] = own[: lengths[row]] if own.ndim == 2 else own
        return [found[row] for row in range(len(lengths))]

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        """Rows of about one length, the longest first."""
        most_rows = (self.graph.fixed_batch or len(lengths)) if self.joins else 1
        fixed = fixed_length(self.graph)
        group: list[int] = []
        padding = 0
        for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
            if group:
                width = fixed or lengths[group[0]]
                padding += 0 if fixed or self.graph.fixed_batch else width - lengths[row]
                is_full = len(group) == most_rows or (len(group) + 1) * width > _MOST_TOKENS
                if is_full or padding > self.most_padding:
                    yield group
                    group, padding = [], 0
            group.append(row)
        if group:
            yield group

    def _feeds(self, rows: Tensors) -> Tensors:
        lengths = rows["lengths"]
        places = np.arange(fixed_length(self.graph) or lengths.max())
        is_used = places < lengths[:, None]
        ids = np.full(is_used.shape, self.padding_id)
        ids[is_used] = rows["input_ids"][:, : lengths.max()][is_used[:, : lengths.max()]]
        is_second = is_used & (places >= rows.get("first_lengths", lengths)[:, None])
        feeds = dict(zip(INPUTS, (ids, is_used, is_second), strict=True))
        return {spec.name: feeds[spec.name].astype(spec.dtype) for spec in self.graph.inputs}


def fixed_length(graph: Signature) -> int | None:
    return next((spec.shape[1] for spec in graph.inputs if spec.shape and spec.shape[1:]), None)
