"""The model under load, what the user asked to send it, and the request for each task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import orjson

from modelyard.client import exchanges
from modelyard.client.connection import Connection, Post
from modelyard.core.errors import ConfigError, InvalidRequest, excerpt
from modelyard.core.tensors import Tensors
from modelyard.replay.cluster import ClusterModel
from modelyard.replay.side import expecting

STREAMED = ("generate", "chat")
OF_TEXTS = {"embed": "/v1/embeddings", "classify": "/v1/classify", "tag": "/v1/tag"}
OF_PAIRS = ("rerank", "similarity", "score")


@dataclass(frozen=True)
class Asked:
    """None leaves it to a captured record, or to a default."""

    task: str | None = None
    signature: str | None = None
    rows: int | None = None
    words: int | None = None
    max_tokens: int | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Workload:
    task: str
    description: str
    posts: Iterator[Post]
    """Endless."""
    remarks: list[str] = field(default_factory=list)


class Target:
    """Requests name it as the user did, so a traffic split applies unless a version is given."""

    def __init__(self, connection: Connection, spelling: str, asked: Asked) -> None:
        """Wakes the model."""
        self.spelling, self.asked = spelling, asked
        with expecting("Modelyard's"):
            found = connection.get(f"/v1/describe/{quote(spelling, safe='@')}").json()
            self.model, signatures = found["name"], found["signatures"]
            self.details: dict[str, Mapping[str, Any]] = signatures
            """Of each signature, as `/v1/describe` gives them."""
            is_split = sum(map(bool, found["traffic"].values())) > 1
            self._pinned = None if spelling == self.model else found["version"]
            self.version: int | None = self._pinned if is_split else found["version"]
            self.side = ClusterModel(connection, f"{self.model}@{found['version']}")
        if asked.task and asked.task not in self.side.tasks:
            can = ", ".join(self.side.tasks)
            raise ConfigError(
                f"--task: {self.model!r} cannot {excerpt(asked.task)}. It can: {can}."
            )

    def of_tensors(self, inputs: Tensors, signature: str) -> Post:
        return exchanges.predict(self.model, inputs, signature, self._pinned).post

    def of_texts(self, task: str, texts: Sequence[str], options: Mapping[str, Any]) -> Post:
        given = texts[0] if len(texts) == 1 else texts
        return self._post(OF_TEXTS[task], {"input": given, **options})

    def of_pairs(
        self, task: str, firsts: Sequence[str], seconds: Sequence[str], options: Mapping[str, Any]
    ) -> Post:
        """But for scoring, the first texts are all one query."""
        if task == "score":
            return self._post("/v1/score", {"inputs": firsts, "targets": seconds})
        key = "documents" if task == "rerank" else "candidates"
        return self._post(f"/v1/{task}", {"query": firsts[0], key: seconds, **options})

    def of_prompt(self, task: str, prompt: Any, options: Mapping[str, Any]) -> Post:
        """For chat, `prompt` is the messages."""
        body = {**options, "stream": True, "stream_options": {"include_usage": True}}
        if task == "chat":
            return self._post("/v1/chat/completions", {"messages": prompt, **body})
        return self._post("/v1/completions", {"prompt": prompt, **body})

    def _post(self, path: str, body: Mapping[str, Any]) -> Post:
        try:
            return Post(path, orjson.dumps({"model": self.spelling, **body, **self.asked.extra}))
        except TypeError as error:
            raise InvalidRequest(f"It cannot be sent as JSON: {error}") from None


def refuse_unused(asked: Asked, task: str, from_file: bool) -> None:
    """An option that did nothing would leave the user with figures of another load."""
    is_text = task in (*STREAMED, *OF_TEXTS, *OF_PAIRS)
    applies = {
        "--signature": (asked.signature, not is_text and task != "invoke"),
        "--shape": (asked.shapes, task == "predict" and not from_file),
        "--words": (asked.words, (is_text or task == "predict") and not from_file),
        "--max-tokens": (asked.max_tokens, task in STREAMED),
        "--rows": (asked.rows, task in ("predict", *OF_TEXTS, *OF_PAIRS)),
        "--extra": (asked.extra, is_text),
    }
    for option, (value, is_used) in applies.items():
        if value and not is_used:
            raise ConfigError(f"{option} does not apply to {task}{' from --input' * from_file}.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
