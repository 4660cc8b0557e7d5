"""Classify and regress: calls whose input is a list of `tf.Example`."""

from collections.abc import Sequence

import numpy as np

from modelyard.core.calls import Description, PredictCall, Prediction, VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.tensors import STRING, Tensor, pack_all, string_tensor
from modelyard.gateway.arguments import check_rows
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.tf_serving.messages import messages
from modelyard.protocols.wire.body import check_body_size
from modelyard.protocols.wire.json_tensors import tensor_from_json


def example_from_json(field: str, features: object) -> bytes:
    """The JSON token picks the feature's type: `2.0` is a float, and `2` or `true` an integer."""
    if not isinstance(features, dict):
        raise InvalidRequest(f"{field}: should be an object of features, got {excerpt(features)}")
    example = messages.Example()
    for name, value in features.items():
        where, items = f"{field}[{excerpt(name)}]", value if isinstance(value, list) else [value]
        values = tensor_from_json(where, items)
        kinds = set(map(type, items))
        if list in kinds or kinds == {int, float} or values.dtype == np.uint64:
            raise InvalidRequest(
                f"{where}: should be all floats, all int64 or all strings, got {excerpt(value)}"
            )
        feature = example.features.feature[name.encode(errors="replace").decode()]
        if values.dtype == object:
            feature.bytes_list.value.extend(values)
        elif values.dtype.kind != "f":
            feature.int64_list.value.extend(values.astype(np.int64).tolist())
        elif items:
            feature.float_list.value.extend(values.tolist())
    return bytes(example.SerializeToString())


async def run_examples(
    gateway: Gateway,
    model: str,
    version: VersionChoice,
    signature: str | None,
    examples: Sequence[bytes],
    context: bytes,
) -> Prediction:
    if not examples:
        raise InvalidRequest("examples: should not be empty")
    check_rows("examples", len(examples), gateway.limits)
    check_body_size(len(examples) * len(context), gateway.limits)
    # Messages merge by concatenation, and the later one's features win.
    inputs = {"inputs": string_tensor(context + example for example in examples)}
    call = PredictCall(pack_all(inputs), signature, version=version)
    try:
        return await gateway.predict(model, call)
    except InvalidRequest as error:
        advice = _advice(await gateway.describe(model, version), signature)
        raise InvalidRequest(f"{advice}{error}") from None


def _advice(description: Description, signature: str | None) -> str:
    """Where the signature is at fault: its refusal names an input that the client never wrote."""
    fitting = [
        name
        for name, one in description.signatures.items()
        if one.method != "predict" and [spec.dtype for spec in one.inputs] == [STRING]
    ]
    if not description.signatures or (signature or description.default_signature) in fitting:
        return ""
    if not fitting:
        return "This model has no signature that takes tf.Examples: use predict. "
    return f"signature_name: should be one that takes tf.Examples: {', '.join(fitting)}. "


def classifications(answer: Prediction, count: int) -> list[list[tuple[str, np.float32]]]:
    found = {n: answer.outputs[n].unpack() for n in ("classes", "scores") if n in answer.outputs}
    shapes = {tensor.shape for tensor in found.values()}
    shape = shapes.pop() if len(shapes) == 1 else ()
    labels = found.get("classes", np.full(shape, b"", dtype=object))
    scores = found.get("scores", np.zeros(shape, np.float32))
    if len(shape) != 2 or shape[0] != count or labels.dtype != object or scores.dtype.kind != "f":
        raise _unfit(answer, "classify", f"string 'classes' or float 'scores' of [{count}, K]")
    return [
        [(label.decode(errors="replace"), score) for label, score in zip(*row, strict=True)]
        for row in zip(labels, scores.astype(np.float32), strict=True)
    ]


def regressions(answer: Prediction, count: int) -> Tensor:
    output = answer.outputs.get("outputs")
    if output is None or output.shape not in ((count,), (count, 1)) or "float" not in output.dtype:
        raise _unfit(answer, "regress", f"float 'outputs' of [{count}] or [{count}, 1]")
    return output.unpack().reshape(count)


def _unfit(answer: Prediction, method: str, needed: str) -> InvalidRequest:
    given = ", ".join(f"{name}: {t.dtype}{list(t.shape)}" for name, t in answer.outputs.items())
    return InvalidRequest(
        f"Signature {answer.signature!r} cannot {method}: that needs {needed}, and it gave {given}."
    )
