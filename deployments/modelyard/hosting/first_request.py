"""A model is ready once it has answered a request, which is made up here from its signature."""

import queue
from typing import Any

from modelyard.batching.inputs import default_signature
from modelyard.core.contracts import LanguageRuntime, TensorRuntime
from modelyard.core.errors import InvalidRequest, LoadError, ModelyardError, summarize
from modelyard.core.generation import GenerationRequest, Piece
from modelyard.core.signatures import Signature
from modelyard.core.tensors import STRING, Tensors
from modelyard.hosting.sample_inputs import sample_inputs

_TEXT = "Hello"
_COMPLETION_SECONDS = 300


def prove_language(runtime: LanguageRuntime[Any, Any]) -> str | None:
    """Gives a warning if the model stays unproven, and raises `LoadError` if it is broken."""
    results: queue.SimpleQueue[Piece | ModelyardError] = queue.SimpleQueue()
    try:
        job = runtime.prepare(GenerationRequest(_TEXT, max_tokens=1, temperature=0), results.put)
    except InvalidRequest as error:
        return _unproven(f"it refused a made-up prompt ({error})")
    runtime.submit([job])
    while isinstance(result := results.get(timeout=_COMPLETION_SECONDS), Piece):
        if result.finish_reason:
            return None
    raise _broken(result)


def prove_tensors(runtime: TensorRuntime, answered: dict[str, Tensors] | None = None) -> str | None:
    """Likewise. A stateful signature is never run: that would change its later answers.

    The request that ran is put in `answered`, under its signature's name.
    """
    if getattr(runtime, "is_proven", False):
        return None
    if (unhooked := getattr(runtime, "unhooked", None)) is not None:
        # Made-up inputs say nothing of hooks, but still show whether the model itself is broken.
        return prove_tensors(unhooked) or _unproven("its hooks have not run yet")
    warning = _try_signatures(runtime, {} if answered is None else answered)
    if hasattr(runtime, "reset"):
        runtime.reset()
    return warning


def _try_signatures(runtime: TensorRuntime, answered: dict[str, Tensors]) -> str | None:
    default = runtime.text.signature if runtime.text else default_signature(runtime.signatures)
    reason = "a made-up request would change its state"
    for signature in sorted(runtime.signatures.values(), key=lambda one: one.name != default):
        if signature.stateful:
            continue
        if signature.any_inputs:
            reason = "it declares no inputs to make a request from"
            continue
        errors = []
        for inputs in _requests(runtime, signature):
            try:
                runtime.predict(signature.name, inputs)
            except Exception as error:
                errors.append(error)
            else:
                answered[signature.name] = inputs
                return None
        if not errors:
            reason = "its inputs are too large to make up"
        elif _could_be_the_inputs(runtime, signature, errors):
            reason = f"no made-up request ran ({summarize(errors[0]).rstrip('.')})"
        else:
            raise _broken(errors[0])
    return _unproven(reason)


def _requests(runtime: TensorRuntime, signature: Signature) -> list[Tensors]:
    if (text := runtime.text) and text.signature == signature.name:
        return [text.encode([_TEXT] * (signature.fixed_batch or 1), True)[0]]
    requests = list(sample_inputs(signature))
    # The empty string is also an empty tf.Example.
    return [*requests, *sample_inputs(signature, b"")] if _takes_strings(signature) else requests


def _could_be_the_inputs(
    runtime: TensorRuntime, signature: Signature, errors: list[Exception]
) -> bool:
    """A string may be meant as a path or an image, on which a sound model fails in any way."""
    is_for_text = runtime.text is not None and runtime.text.signature == signature.name
    is_opaque = _takes_strings(signature) and not is_for_text
    return is_opaque or any(isinstance(error, InvalidRequest) for error in errors)


def _takes_strings(signature: Signature) -> bool:
    return any(spec.dtype == STRING for spec in signature.inputs)


def _unproven(reason: str) -> str:
    return f"The model is unproven: {reason}. Send it a real request to see that it answers."


def _broken(error: Exception) -> LoadError:
    return LoadError(
        f"It loaded, but failed its first request: {summarize(error)}",
        "Check that it runs in its own framework, and export it again.",
    )
