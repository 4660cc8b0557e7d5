"""Works out a checkpoint's signature, by asking its engine which shapes fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec
from modelyard.runtimes.mxnet.checkpoint import Checkpoint, Shape

InferShapes = Callable[[Sequence[Shape]], list[Shape] | None]
"""Input shapes -> output shapes, or None where they do not fit."""


def build_signature(
    checkpoint: Checkpoint,
    output_dtypes: Sequence[str],
    infer: InferShapes,
    required: Mapping[str, Shape],
) -> tuple[Signature, list[Shape] | None]:
    """The signature, and input shapes that fit it if any are known.

    A declared shape is only an example, and each size is tried for whether it can vary. The sizes
    in `required` cannot.
    """
    inputs, fixed_batch = checkpoint.inputs, checkpoint.baked_batch
    names = checkpoint.graph.output_names
    outputs = tuple(map(TensorSpec, names, output_dtypes))
    example = _find_example(checkpoint, {**checkpoint.declared_shapes, **required}, infer)
    if example is not None:
        rows = example[0][inputs[0].batch_axis]
        others = [with_rows(inputs, example, count) for count in (rows + 1, 2 * rows)]
        fixed_batch = rows if rows == fixed_batch or not any(map(infer, others)) else None
        fitting = [example] if fixed_batch else [example, *filter(infer, others)]
        if not required:
            fitting += filter(infer, _resized(inputs, example))
        inputs = _with_shapes(inputs, fitting)
        outputs = _with_shapes(outputs, list(filter(None, map(infer, fitting))))
    if fixed_batch:
        # The layer above pads and splits, so callers still send any number of rows.
        inputs = tuple(_open_axis(spec, spec.batch_axis) for spec in inputs)
        outputs = tuple(replace(spec, shape=None) for spec in outputs)
    signature = Signature(
        DEFAULT_SIGNATURE, inputs, outputs, fixed_batch=fixed_batch, bucketed=not fixed_batch
    )
    return signature, example


def _find_example(
    checkpoint: Checkpoint, declared: Mapping[str, Shape], infer: InferShapes
) -> list[Shape] | None:
    inputs = checkpoint.inputs
    if any(len(declared.get(spec.name, ())) <= spec.batch_axis for spec in inputs):
        return None
    shapes = [declared[spec.name] for spec in inputs]
    for rows in (checkpoint.baked_batch, 1, shapes[0][inputs[0].batch_axis]):
        example = with_rows(inputs, shapes, rows or 0)
        if all(map(all, example)) and infer(example):
            return example
    return None


def with_rows(inputs: Sequence[TensorSpec], shapes: Sequence[Shape], rows: int) -> list[Shape]:
    return [
        (*shape[: spec.batch_axis], rows, *shape[spec.batch_axis + 1 :])
        for spec, shape in zip(inputs, shapes, strict=True)
    ]


def _resized(inputs: Sequence[TensorSpec], example: Sequence[Shape]) -> list[list[Shape]]:
    """The example with one axis doubled: in each input alone, and in all, as with a mask."""
    everyone = range(len(example))
    return [
        [
            tuple(
                2 * size if i in group and j == axis != inputs[i].batch_axis else size
                for j, size in enumerate(shape)
            )
            for i, shape in enumerate(example)
        ]
        for group in (everyone, *([i] for i in everyone))
        for axis in range(max(map(len, example)))
    ]


def _with_shapes(
    specs: Sequence[TensorSpec], trials: Sequence[Sequence[Shape]]
) -> tuple[TensorSpec, ...]:
    """Each spec with the sizes that were the same in every trial."""
    return tuple(
        replace(spec, shape=_common_sizes([trial[i] for trial in trials]))
        for i, spec in enumerate(specs)
    )


def _common_sizes(shapes: Sequence[Shape]) -> tuple[int | None, ...] | None:
    if len(set(map(len, shapes))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def _open_axis(spec: TensorSpec, axis: int) -> TensorSpec:
    if spec.shape is None:
        return spec
    return replace(spec, shape=(*spec.shape[:axis], None, *spec.shape[axis + 1 :]))
