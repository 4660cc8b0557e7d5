"""The batch probe: runs a signature to find out whether it treats its rows independently.

A graph does not say whether it mixes rows, nor on which axis of an output they come back. So rows
that differ from each other are run alone and together, and must get the same answers.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice

from modelyard.batching.agreement import ROUNDING, agree, last_digits, spread
from modelyard.batching.probe_rows import Resize, probe_rows, resize_text
from modelyard.batching.rows import RowLayout
from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors

Run = Callable[[Tensors], Tensors]

_MIN_BATCH = 4


class Undecided(Exception):
    """The probe showed nothing: it could not be run, or its rows did not differ enough."""


class MustNotProbe(Exception):
    """The probe's rows could change the model's later answers. The argument says why."""


@dataclass(frozen=True)
class GraphHints:
    """What a runtime read in a signature's graph. It may offer them as `hints`, by signature."""

    resizers: Sequence[Resize] = (resize_text,)
    padded_widths: Callable[[Tensors], Mapping[str, Hashable]] | None = None
    """Set if ops pad rows to the batch's longest. Runs inputs, and gives each such op's width.

    The width is None where the op's output is empty.
    """


@dataclass(frozen=True)
class ProbedLayout(RowLayout):
    spreads: Mapping[str, float] = field(default_factory=dict)
    """How much each output differed between the probe's rows."""


@dataclass(frozen=True, eq=False)
class _Row:
    inputs: Tensors
    alone: Tensors | None = None
    """Its answer. None for a row that is only there to fill a batch."""


@dataclass(frozen=True)
class _Batch:
    rows: list[_Row]
    answer: Tensors


def find_output_layout(
    run: Run,
    signature: Signature,
    sample: Tensors,
    hints: GraphHints | None = None,
    max_batch_size: int = _MIN_BATCH,
) -> ProbedLayout | None:
    """Where each row's outputs are, or None if rows are not independent.

    `sample` is a real request, from which the probe's rows take their shapes and ranges.
    """
    inputs, fixed = RowLayout.of_inputs(signature), signature.fixed_batch
    if fixed == 1:
        return _layout_of_lone_rows(run, inputs, sample)
    hints = hints or GraphHints()
    limit = fixed or (_MIN_BATCH if signature.bucketed else max(max_batch_size, _MIN_BATCH))

    def answered(candidates: list[Tensors]) -> list[_Row]:
        rows = []
        for row in candidates:
            with suppress(ModelyardError):
                rows.append(_Row(row, run(inputs.take(row, [0] * (fixed or 1)))))
        return rows

    def together(rows: list[_Row], size: int) -> _Batch:
        filled = list(islice(cycle(rows), fixed or size))
        return _Batch(filled, run(inputs.join([row.inputs for row in filled])))

    probe = probe_rows(inputs, sample, hints.resizers)
    real, made_up = answered(probe.real), answered(probe.made_up)
    empty = [r for r in answered(probe.empty) if r.alone and all(t.size for t in r.alone.values())]
    # A model that parses its input may take made-up rows alone, and yet not beside real ones.
    for rows in filter(None, ([*empty, *made_up, *real], real)):
        size = limit if signature.bucketed else min(limit, len(rows))
        try:
            batches = [together(rows[at:] + rows[:at], size) for at in range(0, len(rows), size)]
            batches.append(together(rows[::-1], 2))
        except ModelyardError:
            continue
        for extreme in probe.extreme:
            with suppress(ModelyardError):
                batches.append(together([_Row(extreme), *made_up[2:], *real], _MIN_BATCH))
        layout = _layout(rows, batches, fixed or 1)
        # With a fixed batch the layout is needed anyway, to fill the batch with copies.
        if layout and hints.padded_widths and not fixed:
            _require_padding(hints.padded_widths, rows, batches)
        return layout
    raise Undecided("the model refused the probe's rows")


def _layout_of_lone_rows(run: Run, inputs: RowLayout, sample: Tensors) -> ProbedLayout | None:
    """Rows that run one at a time cannot mix, so all that is left to find is the axis."""
    try:
        answer = run(inputs.cut(sample, 0, 1))
    except ModelyardError:
        raise Undecided("the model refused the probe's row") from None
    if not all(tensor.ndim and tensor.size for tensor in answer.values()):
        return None
    axis = max(inputs.axes.values())
    axes = {name: axis if t.shape[axis : axis + 1] == (1,) else 0 for name, t in answer.items()}
    return ProbedLayout(axes, {name: answer[name].shape[axes[name]] for name in answer})


def _layout(rows: list[_Row], batches: list[_Batch], copies: int) -> ProbedLayout | None:
    """`copies` is how many times a row was repeated to run alone."""
    answers = [*(row.alone for row in rows if row.alone), *(batch.answer for batch in batches)]
    if any(answer.keys() != answers[0].keys() for answer in answers):
        return None
    axes, spans, spreads, informative = {}, {}, {}, False
    for name, first in batches[0].answer.items():
        for axis in range(first.ndim):
            span = first.shape[axis] // len(batches[0].rows)
            layout = RowLayout({name: axis}, {name: span})
            if span and (alone := _answers_if_kept(layout, rows, batches, copies)):
                axes[name], spans[name], spreads[name] = axis, span, spread(alone)
                informative |= not all(agree(each, alone[-1], 0) for each in alone)
                break
        else:
            return None
    if not informative:
        raise Undecided("the probe's rows all got the same answer")
    return ProbedLayout(axes, spans, spreads)


def _answers_if_kept(
    layout: RowLayout, rows: list[_Row], batches: list[_Batch], copies: int
) -> list[Tensor]:
    """One output for each row alone, if every batch gave each row the same."""
    (name,) = layout.axes
    answers = {row: row.alone for row in rows if row.alone}
    if any(layout.count(answer) != copies for answer in answers.values()):
        return []
    if any(layout.count(batch.answer) != len(batch.rows) for batch in batches):
        return []
    alone = {row: layout.cut(answer, 0, 1)[name] for row, answer in answers.items()}
    values = list(alone.values())
    if len({(value.shape, value.dtype) for value in values}) > 1:
        return []
    tolerance = ROUNDING * spread(values) + max(map(last_digits, values))
    kept = all(
        agree(alone[row], layout.cut(batch.answer, place, place + 1)[name], tolerance)
        for batch in batches
        for place, row in enumerate(batch.rows)
        if row in alone
    )
    return values if kept else []


def _require_padding(
    padded_widths: Callable[[Tensors], Mapping[str, Hashable]],
    rows: list[_Row],
    batches: list[_Batch],
) -> None:
    """Unchanged answers show that padding is masked only if some row was really padded."""
    widths = {row: padded_widths(row.inputs) for row in rows}
    ops = {op for of_row in widths.values() for op in of_row}
    padded = set()
    for batch in batches:
        seen = defaultdict(set)
        for row in widths.keys() & batch.rows:
            for op, width in widths[row].items():
                seen[op].add(width)
        padded |= {op for op in seen if len(seen[op] - {None}) > 1}
    if not ops or ops - padded:
        where = min(ops - padded, default="the graph")
        raise Undecided(f"{where} pads rows to the longest, and the probe's rows were equally long")
