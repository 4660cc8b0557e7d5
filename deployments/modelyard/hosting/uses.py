"""The routes that a tensor model can answer, beyond what its tasks say."""

from collections.abc import Iterator

from modelyard.batching.inputs import default_signature
from modelyard.core.contracts import TensorRuntime, text_interfaces
from modelyard.core.images import is_image
from modelyard.core.signatures import HANDLER_SIGNATURE
from modelyard.core.tensors import STRING
from modelyard.hosting.clients import conventions_of


def particular_uses(runtime: TensorRuntime) -> Iterator[str]:
    """Named as in the `tasks` of /v1/status."""
    if (text := text_interfaces(runtime.text).get("embed")) and not text.why_no_similarity:
        yield "similarity"
    methods = {
        signature.method
        for signature in runtime.signatures.values()
        if [(spec.name, spec.dtype) for spec in signature.inputs] == [("inputs", STRING)]
    }
    yield from (f"{method}_examples" for method in sorted(methods - {"predict"}))
    if HANDLER_SIGNATURE in runtime.signatures:
        yield "handler"
    elif default := default_signature(runtime.signatures):
        conventions = conventions_of(runtime)
        if conventions.why_no_invocations:
            return
        yield "invoke"
        samples = getattr(runtime, "string_samples", {}).get(default, ())
        decodes = conventions.images.inputs.get(default) or any(is_image(s.data) for s in samples)
        if decodes and len(runtime.signatures[default].inputs) <= 1:
            yield "image"
