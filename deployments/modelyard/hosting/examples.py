"""For each signature, a request that works. A graph does not say which free sizes it takes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from modelyard.core.contracts import TensorRuntime, text_interfaces
from modelyard.core.errors import InvalidRequest
from modelyard.core.examples import EXAMPLE_TEXT, Example, Features, StringSample
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensors
from modelyard.hosting.sample_inputs import sample_inputs

# The sides of the usual vision models, after the three that a first request tries.
_FREE_SIZES = (1, 24, 224, 28, 32, 48, 64, 96, 112, 128, 227, 256, 299)
_USUAL_SHAPES = (
    *((None,), (), (None, 1), (None, 784), (None, 1, 28, 28), (None, 28, 28, 1)),
    *((None, 3, 32, 32), (None, 32, 32, 3), (None, 3, 224, 224), (None, 224, 224, 3)),
)

_Candidate = tuple[Tensors, Features | None]


def find_examples(runtime: TensorRuntime, answered: dict[str, Tensors]) -> dict[str, Example]:
    """Call it before the runtime serves. `answered` has what ran, by signature, and gains more."""
    examples = {}
    for name, signature in runtime.signatures.items():
        with suppress(Exception):  # A model serves as well without one.
            if example := _example(runtime, signature, answered):
                examples[name] = example
    return examples


def _example(
    runtime: TensorRuntime, signature: Signature, answered: dict[str, Tensors]
) -> Example | None:
    ran = answered.get(signature.name)
    if signature.any_inputs:
        return None
    if encoded := _encoded_text(runtime, signature):
        return Example.of(encoded)
    takes_strings = any(spec.dtype == STRING for spec in signature.inputs)
    if ran and not takes_strings:
        return Example.of(ran)
    samples = getattr(runtime, "string_samples", {}).get(signature.name, ())
    has_choices = takes_strings or any(map(_has_free_size, signature.inputs))
    if has_choices and _may_run(runtime, signature):
        for inputs, features in _candidates(signature, samples, _FREE_SIZES):
            with suppress(Exception):
                runtime.predict(signature.name, inputs)
                answered[signature.name] = inputs
                return Example.of(inputs, features)
    if ran:
        return Example.of(ran)
    is_image = any(len(spec.shape or ()) == 4 for spec in signature.inputs)
    first = next(_candidates(signature, samples, (224, 1) if is_image else (1,)), None)
    return first and Example.of(*first, is_guess=has_choices)


def _encoded_text(runtime: TensorRuntime, signature: Signature) -> Tensors | None:
    """Token ids, masks and lengths must agree with each other."""
    for text in text_interfaces(runtime.text).values():
        if text.signature == signature.name:
            encode = text.pair_with("A query", None) if text.pair_with else text.encode
            with suppress(InvalidRequest):
                return encode([EXAMPLE_TEXT] * (signature.fixed_batch or 1), True)[0]
    return None


def _candidates(
    signature: Signature, samples: tuple[StringSample, ...], sizes: tuple[int, ...]
) -> Iterator[_Candidate]:
    for data, features in samples or [StringSample(EXAMPLE_TEXT.encode())]:
        for shaped in _with_ranks(signature):
            for inputs in sample_inputs(shaped, data, sizes):
                yield inputs, features


def _with_ranks(signature: Signature) -> Iterator[Signature]:
    """The signature, with each usual shape for its numbers of any rank."""
    if all(spec.shape is not None or spec.dtype == STRING for spec in signature.inputs):
        yield signature
        return
    # It cannot be tried, and a variable of any shape takes a scalar more often than a row.
    for shape in [()] if signature.stateful else _USUAL_SHAPES:
        inputs = (
            replace(spec, shape=shape) if spec.shape is None and spec.dtype != STRING else spec
            for spec in signature.inputs
        )
        yield replace(signature, inputs=tuple(inputs))


def _has_free_size(spec: TensorSpec) -> bool:
    sizes = (size for axis, size in enumerate(spec.shape or ()) if axis != spec.batch_axis)
    return spec.shape is None or None in sizes


def _may_run(runtime: TensorRuntime, signature: Signature) -> bool:
    """A run must leave no trace, which is not known of a user's own code."""
    is_users_code = any(hasattr(runtime, name) for name in ("reset", "unhooked", "is_proven"))
    # A TFLite GPT-2 would make a second copy of its weights, and keep it.
    is_language_model = getattr(runtime, "language", None) is not None
    return not (signature.stateful or is_users_code or is_language_model)
