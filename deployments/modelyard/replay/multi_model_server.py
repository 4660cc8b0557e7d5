"""A model on multi-model-server, or in a SageMaker container."""

import json
from contextlib import suppress
from typing import Any

import httpx

from modelyard.client.connection import Connection
from modelyard.client.exchanges import Exchange
from modelyard.comparison.documents import labels_in
from modelyard.core.calls import LabelScore
from modelyard.core.errors import InferenceFailed, NotFound, excerpt
from modelyard.core.tensors import Tensors
from modelyard.offline.inputs import Record
from modelyard.protocols.wire.json_tensors import tensor_from_json
from modelyard.replay.bodies import invocation, read_body
from modelyard.replay.requests import RequestOptions
from modelyard.replay.side import Side


class HandlersLabels(list[LabelScore]):
    """As many as the handler chose to give, which no request can change."""


class HandlerModel(Side):
    """Its server tells neither a signature nor a version."""

    server = "multi-model-server"
    tasks = ("invoke", "classify", "embed")

    def __init__(self, connection: Connection, origin: str, root: str, path: str) -> None:
        self.connection, self._path = connection, path
        route, _, query = path.partition("?")
        model = httpx.QueryParams(query).get("model_name")  # The rest may hold a token.
        self.name = origin + route + (f"?model_name={model}" if model else "")
        with suppress(NotFound):
            connection.get(f"{root}/ping")

    def exchange(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        read: Any = {"classify": _labels, "embed": _vector}.get(task, read_body)
        return Exchange(invocation(self._path, record, options).post, read)


def _labels(response: httpx.Response) -> list[LabelScore]:
    if labels := labels_in(json.loads(response.content)):
        return HandlersLabels(labels)
    raise InferenceFailed(f"The answer is no list of labels and scores: {excerpt(response.text)}")


def _vector(response: httpx.Response) -> Tensors:
    return {"": tensor_from_json("The answer", json.loads(response.content))}
