"""A prediction as the stock handlers wrote it: the best labels, or the outputs as `Accept` asks."""

import asyncio
import csv
import io
import math
from functools import partial

import numpy as np
from starlette.responses import Response

from modelyard.core.calls import Prediction
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.signatures import LABELS_SIGNATURE
from modelyard.core.tensors import Tensor, Tensors, dtype_name, unpack_all
from modelyard.protocols.multi_model_server.parts import media_type_of
from modelyard.protocols.multi_model_server.tensors import CSV, JSON, NPY
from modelyard.protocols.wire.json_tensors import tensor_to_json
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.large_answers import dump_answer, numbers_in

_OFFERED = {JSON: JSON, CSV: CSV, NPY: NPY, "*/*": JSON, "application/*": JSON, "text/*": CSV}


async def respond(answer: Prediction, accept: str) -> Response:
    outputs = unpack_all(answer.outputs)
    numbers = numbers_in(answer.outputs.values())
    if answer.signature == LABELS_SIGNATURE and [*outputs] == ["labels", "scores"]:
        # That handler took no notice of Accept.
        return json_response(await dump_answer(numbers, partial(_best_labels, outputs)))
    offered = [kind for kind in _acceptable(accept) if kind == JSON or len(outputs) == 1]
    if not offered:
        kinds = f"{JSON}, {CSV} or {NPY}" if len(outputs) == 1 else f"{JSON}, for several outputs"
        raise InvalidRequest(f"Accept: should be {kinds}, got {excerpt(accept)}")
    if offered[0] == JSON:
        return json_response(await dump_answer(numbers, partial(_as_json, outputs)))
    (output,) = outputs.values()
    body = await asyncio.to_thread(_as_csv if offered[0] == CSV else _as_npy, output)
    # Without a charset, since SageMaker's deserializers compare the whole header.
    return Response(body, headers={"Content-Type": offered[0]})


def _acceptable(accept: str) -> list[str]:
    """The most wanted first, and of equals the earliest."""
    ranges = sorted((accept.strip() or "*/*").split(","), key=_quality, reverse=True)
    wanted = (media_type_of(one) for one in ranges if _quality(one) > 0)
    return [_OFFERED[media_type] for media_type in wanted if media_type in _OFFERED]


def _quality(media_range: str) -> float:
    try:
        return float(media_range.replace(" ", "").partition(";q=")[2].partition(";")[0])
    except ValueError:
        return 1.0


def _best_labels(outputs: Tensors) -> object:
    rows = [
        [
            {"probability": score, "class": label.decode()}
            for label, score in zip(labels, scores, strict=True)
        ]
        for labels, scores in zip(outputs["labels"], outputs["scores"].tolist(), strict=True)
    ]
    return rows[0] if len(rows) == 1 else rows


def _as_json(outputs: Tensors) -> object:
    columns = {name: tensor_to_json(tensor) for name, tensor in outputs.items()}
    return next(iter(columns.values())) if len(columns) == 1 else columns


def _as_csv(output: Tensor) -> bytes:
    """A line for each row."""
    rows = _plain(np.atleast_1d(output))
    text = io.StringIO()
    lines = (row.tolist() for row in rows.reshape(len(rows), math.prod(rows.shape[1:])))
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()


def _as_npy(output: Tensor) -> bytes:
    file = io.BytesIO()
    np.save(file, _plain(output), allow_pickle=False)
    return file.getvalue()


def _plain(output: Tensor) -> Tensor:
    """Floats as float64, as SageMaker's handler gave them by way of Python lists."""
    if output.dtype.kind == "f" or dtype_name(output) == "bfloat16":
        return output.astype(np.float64)
    if output.dtype != object:
        return output
    try:
        return np.array([item.decode() for item in output.flat], str).reshape(output.shape)
    except UnicodeDecodeError:
        raise InvalidRequest(f"Accept: the output is binary strings, which need {JSON}") from None
