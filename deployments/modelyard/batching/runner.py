"""Runs requests on a tensor runtime: together where that changes no answer, else as they came."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np

from modelyard.batching.batch_probe import (
    GraphHints,
    MustNotProbe,
    ProbedLayout,
    Undecided,
    find_output_layout,
)
from modelyard.batching.inputs import refusal
from modelyard.batching.live_check import LiveCheck, Mismatch
from modelyard.batching.rows import RowLayout, RowsDoNotLineUp
from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import (
    DeadlineExceeded,
    InferenceFailed,
    InvalidRequest,
    ModelyardError,
    summarize,
)
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import Tensors, dtype_name

logger = logging.getLogger(__name__)

Outcome = Tensors | ModelyardError

_PROBE_WORKS = 4
# Where a signature takes any inputs, clients choose how many kinds there are.
_MOST_PROBES_KEPT = 256


@dataclass(frozen=True, eq=False)
class Work:
    """One request's inputs, already conformed to its signature."""

    signature: Signature
    inputs: Tensors
    is_part: bool = False
    """A slice of a request. Slicing relies on the probe, so it is checked like a joined batch."""

    def __post_init__(self) -> None:
        if self.signature.any_inputs and not self.signature.inputs:
            specs = (
                TensorSpec(name, dtype_name(self.inputs[name])) for name in sorted(self.inputs)
            )
            object.__setattr__(self, "signature", replace(self.signature, inputs=tuple(specs)))

    @property
    def kind(self) -> Hashable:
        """Works of one kind have the same signature, input names and dtypes."""
        return self.signature if self.signature.any_inputs else self.signature.name

    @cached_property
    def layout(self) -> RowLayout:
        return RowLayout.of_inputs(self.signature)

    @cached_property
    def rows(self) -> int:
        """0 where the inputs have no rows in common."""
        return self.layout.count(self.inputs) or 0

    def cut(self, start: int, stop: int) -> "Work":
        return Work(self.signature, self.layout.cut(self.inputs, start, stop), is_part=True)


class BatchRunner:
    """Not thread-safe: the thread that owns the runtime calls `run` and `output_layout`."""

    def __init__(self, runtime: TensorRuntime, max_batch_size: int, joining: bool = True) -> None:
        self.runtime = runtime
        self.max_batch_size = max_batch_size
        self.warnings: list[str] = []
        """For the model's status. Any thread may read it."""
        self.mismatches = 0
        """How many live batches gave a row another answer than it gets alone."""
        self.has_answered = False
        """Whether any request has succeeded."""
        self._hints: Mapping[str, GraphHints] = getattr(runtime, "hints", {})
        self._layouts: dict[Hashable, ProbedLayout | None] = {}
        self._undecided: Counter[Hashable] = Counter()
        self._joining = joining
        self._apart = {
            name
            for name, hints in self._hints.items()
            # The probe does not measure padding in a fixed batch.
            if hints.padded_widths and runtime.signatures[name].fixed_batch
        }
        """Signatures that run as they would with `joining` off."""
        self._checks: dict[Hashable, LiveCheck] = {}

    def run(self, works: Sequence[Work]) -> list[Outcome]:
        """An outcome for each work, in order. One's fault is never another's."""
        groups: dict[Hashable, list[Work]] = defaultdict(list)
        for work in works:
            joinable = work.rows and self._joins(work.signature)
            shapes = work.layout.row_shapes(work.inputs)
            groups[(work.kind, shapes) if joinable else work].append(work)
        outcomes: dict[Work, Outcome] = {}
        for group in groups.values():
            outcomes.update(zip(group, self._run_group(group), strict=True))
        if not self.has_answered:
            self.has_answered = any(isinstance(outcome, dict) for outcome in outcomes.values())
        return [outcomes[work] for work in works]

    def output_layout(self, work: Work, others: Sequence[Work] = ()) -> RowLayout | None:
        """Where the work's rows will be in its outputs, or None if it must run as it is.

        A probe also uses the rows of `others`, of the same shapes: one real row shows nothing.
        """
        signature = work.signature
        if signature.stateful or not work.rows:
            return None
        if signature.rowwise:
            return RowLayout({spec.name: 0 for spec in signature.outputs})
        if signature.rowwise is False or not (self._joins(signature) or signature.fixed_batch):
            return None
        # A probe on rows of one value could not vary their lengths, so longer ones get their own.
        widths = ((t.ndim, t.size > work.rows) for _, t in sorted(work.inputs.items()))
        key = (work.kind, *widths)
        if key not in self._layouts and self._probe_is_due(key, work):
            self._probe(key, signature, work.layout.join([each.inputs for each in (work, *others)]))
        return self._layouts.get(key)

    def _joins(self, signature: Signature) -> bool:
        return self._joining and not signature.stateful and signature.name not in self._apart

    def _probe_is_due(self, key: Hashable, work: Work) -> bool:
        """Undecided probes are repeated ever more rarely, unless the request depends on one."""
        if len(self._undecided) > _MOST_PROBES_KEPT:
            for findings in (self._undecided, self._layouts, self._checks):
                findings.clear()
        self._undecided[key] += 1
        # The first axis of undeclared inputs may not count rows at all.
        is_large = work.rows > self.max_batch_size and not work.signature.any_inputs
        needed = work.signature.fixed_batch or is_large
        return bool(needed) or self._undecided[key].bit_count() == 1

    def _probe(self, key: Hashable, signature: Signature, sample: Tensors) -> None:
        hints = self._hints.get(signature.name)
        try:
            with for_probe(self.runtime) as runtime:
                run = partial(_predict_for_probe, runtime, signature)
                layout = find_output_layout(run, signature, sample, hints, self.max_batch_size)
        except MustNotProbe as reason:
            self._apart.add(signature.name)
            self._warn(f"Signature {signature.name!r} is not batched: {reason}")
            return
        except Undecided as reason:
            if self._undecided[key] == 1:
                logger.info("Not batching %s yet: %s.", signature.name, reason)
            return
        self._layouts[key] = layout
        if layout is None:
            self._warn(
                f"Signature {signature.name!r} is not batched: in a batch probe, rows did not get "
                "the same answers together as alone."
            )

    def _warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)
            logger.warning("%s", sentence)

    def _run_group(self, works: list[Work]) -> list[Outcome]:
        first = works[0]
        if len(works) > 1 and not self._joins(first.signature):  # since a mismatch in this call
            return [outcome for work in works for outcome in self._run_group([work])]
        runs_as_it_is = (
            len(works) == 1 and not first.is_part and self._padded_size(first) == first.rows
        )
        if runs_as_it_is or (outputs := self.output_layout(first, works[1:_PROBE_WORKS])) is None:
            return [self._run_alone(work) for work in works]
        try:
            return list(self._run_joined(works, outputs))
        except Mismatch as output:
            self.mismatches += 1
            self._apart.add(first.signature.name)
            self._warn(
                f"Signature {first.signature.name!r} is no longer batched: a row's output "
                f"{str(output)!r} differed between a batch and a run alone. Earlier answers may "
                "have been affected. Set `batching: false` for this model."
            )
            return self._run_group(works)
        except DeadlineExceeded as error:  # It has passed for all of them.
            return [error] * len(works)
        except (ModelyardError, RowsDoNotLineUp) as error:
            if len(works) > 1:  # halve until the request at fault is alone
                half = len(works) // 2
                return self._run_group(works[:half]) + self._run_group(works[half:])
            return [error if isinstance(error, ModelyardError) else self._run_alone(first)]

    def _run_joined(self, works: list[Work], outputs: RowLayout) -> list[Tensors]:
        whole = Work(works[0].signature, works[0].layout.join([work.inputs for work in works]))
        step = whole.signature.fixed_batch or self.max_batch_size
        batches = (whole.cut(start, start + step) for start in range(0, whole.rows, step))
        answers = outputs.join([self._run_padded(batch, outputs) for batch in batches])
        bounds = pairwise([0, *accumulate(work.rows for work in works)])
        return [outputs.cut(answers, start, stop) for start, stop in bounds]

    def _run_padded(self, batch: Work, outputs: RowLayout) -> Tensors:
        size, inputs = self._padded_size(batch), batch.inputs
        if size > batch.rows:
            # Repeating a real row is valid for any model; zeros may not be.
            inputs = batch.layout.take(inputs, np.arange(size).clip(max=batch.rows - 1).tolist())
        answer = _predict(self.runtime, batch.signature, inputs)
        if outputs.count(answer) != size or len(answer) != len(outputs.axes):
            raise RowsDoNotLineUp
        # A runtime that declares its rows independent had no probe, and needs no check.
        if isinstance(outputs, ProbedLayout) and batch.rows > 1 and self._joins(batch.signature):
            live = self._live_check(batch)
            if live.is_due(batch.rows):
                live.check(inputs, answer, outputs)
        return outputs.cut(answer, 0, batch.rows)

    def _live_check(self, work: Work) -> LiveCheck:
        if work.kind not in self._checks:
            run = partial(_predict, self.runtime, work.signature)
            self._checks[work.kind] = LiveCheck(run, work.signature)
        return self._checks[work.kind]

    def _padded_size(self, work: Work) -> int:
        """How many rows the runtime is given for the work's first batch."""
        if work.signature.fixed_batch:
            return work.signature.fixed_batch
        rows = 1 << (work.rows - 1).bit_length() if work.signature.bucketed else work.rows
        return min(rows, self.max_batch_size)

    def _run_alone(self, work: Work) -> Outcome:
        try:
            return _predict(self.runtime, work.signature, work.inputs)
        except ModelyardError as error:
            return error


def for_probe(runtime: TensorRuntime) -> AbstractContextManager[TensorRuntime]:
    return runtime.for_probe() if hasattr(runtime, "for_probe") else nullcontext(runtime)


def _predict_for_probe(runtime: TensorRuntime, signature: Signature, inputs: Tensors) -> Tensors:
    try:
        return _predict(runtime, signature, inputs)
    except DeadlineExceeded:  # The probe would go on, and wait as long for each of its rows.
        raise Undecided("the model hung on the probe's rows") from None


def _predict(runtime: TensorRuntime, signature: Signature, inputs: Tensors) -> Tensors:
    try:
        outputs = runtime.predict(signature.name, inputs)
        if signature.any_outputs:
            return outputs
        return {spec.name: outputs[spec.name] for spec in signature.outputs}
    except InvalidRequest as error:
        # A runtime that wraps another may have shown that one's signature.
        shown = str(signature) in str(error) or f"signature is {signature.name}(" in str(error)
        raise (error if shown or signature.any_inputs else refusal(str(error), signature)) from None
    except ModelyardError:
        raise
    except Exception as error:
        logger.exception("The runtime failed on signature %s.", signature.name)
        raise InferenceFailed(f"The model failed: {summarize(error)}") from None
