"""Asks the source and the export the same made-up questions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from modelyard.core.contracts import LoadOptions, TensorRuntime
from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors, string_tensor
from modelyard.export.errors import ExportFailed
from modelyard.export.routes import Route
from modelyard.runtimes.tensorflow.devices import session_config
from modelyard.runtimes.tensorflow.functions import GraphFunction, describe
from modelyard.runtimes.tensorflow.trials import attempt

_SENTENCES = ("the cat sat on a mat", "a dog", "Wie spät ist es?")
# For dimensions that a signature leaves open, tried in turn: sequences, scalars, images.
_OPEN_SIZES = (4, 1, 224)
_MAX_SAMPLE_VALUES = 2**24
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Sample:
    inputs: Tensors
    outputs: Tensors
    repeatable: bool


def sample_source(source: TensorRuntime) -> dict[str, Sample]:
    """An answer from each signature that takes one of the made-up inputs."""
    samples = {}
    for name, signature in source.signatures.items():
        for inputs in _made_up_inputs(signature):
            if (outputs := attempt(partial(source.predict, name), inputs)) is not None:
                samples[name] = Sample(inputs, outputs, repeatable=not signature.stateful)
                break
    return samples


def _made_up_inputs(signature: Signature) -> Iterator[Tensors]:
    random = np.random.default_rng(0)
    rows = signature.fixed_batch or len(_SENTENCES)
    # An empty string is also an empty tf.Example.
    for texts in (_SENTENCES, ("",)):
        for size in _OPEN_SIZES:
            shapes = {spec: _shape(spec, rows, size) for spec in signature.inputs}
            if all(np.prod(shape) <= _MAX_SAMPLE_VALUES for shape in shapes.values()):
                yield {s.name: _made_up(s, shape, texts, random) for s, shape in shapes.items()}


def _shape(spec: TensorSpec, rows: int, open_size: int) -> list[int]:
    declared = (None,) if spec.shape is None else spec.shape
    return [size or (open_size if axis else rows) for axis, size in enumerate(declared)]


def _made_up(
    spec: TensorSpec, shape: list[int], texts: tuple[str, ...], random: np.random.Generator
) -> Tensor:
    if spec.dtype == STRING:
        return np.resize(string_tensor(texts), shape)
    # Whole numbers come out as 0 and 1, which are valid as ids and as masks.
    values = random.uniform(0, 2, shape)
    return np.asarray(values > 1 if spec.dtype == "bool" else values).astype(spec.dtype)


def compare(
    export: Path, routes: Mapping[str, Route], samples: Mapping[str, Sample]
) -> dict[Signature, str]:
    """What was found of each signature. Raises `ExportFailed` if one answers differently."""
    verdicts = {}
    with tf1.Session(graph=tf.Graph(), config=session_config(LoadOptions())) as session:
        # TensorFlow's own loader, since Modelyard's forgives what other servers do not.
        meta_graph = tf1.saved_model.load(session, [tf.saved_model.SERVING], str(export))
        for name, route in routes.items():
            signature = describe(name, meta_graph.signature_def[name], session.graph)
            run = GraphFunction(session, signature)
            if (sample := samples.get(route.signature)) is None:
                verdicts[signature] = "not compared: the source refuses made-up inputs"
                continue
            try:
                outputs = run(route.inputs(sample.inputs))
            except ModelyardError as error:
                raise ExportFailed(f"The export's {name} does not run. {error}") from None
            _require_same(name, route.outputs(sample.outputs), outputs, sample.repeatable)
            verdicts[signature] = (
                "gives the source's outputs"
                if sample.repeatable
                else "runs, but values were not compared: it is random or stateful"
            )
    return verdicts


def _require_same(name: str, expected: Tensors, actual: Tensors, values_too: bool) -> None:
    if expected.keys() != actual.keys():
        raise ExportFailed(f"The export's {name} gives {sorted(actual)}, not {sorted(expected)}.")
    for key, wanted in expected.items():
        if wanted.dtype != actual[key].dtype or (values_too and not _close(wanted, actual[key])):
            raise ExportFailed(f"The export's {name} differs from the source in output {key}.")


def _close(expected: Tensor, actual: Tensor) -> bool:
    if expected.shape != actual.shape or expected.dtype.kind not in "fc":
        return np.array_equal(expected, actual)
    # Two builds of one graph may add in different orders, so allow for the largest value's error.
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = max(_TOLERANCE, 4 * float(np.finfo(expected.dtype).eps))
    return np.allclose(actual, expected, rtol=0, atol=tolerance * float(scale), equal_nan=True)
