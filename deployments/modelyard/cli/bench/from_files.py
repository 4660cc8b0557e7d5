"""Requests from the files that `modelyard infer` reads, captures among them, or from images."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

import numpy as np

from modelyard.batching.inputs import find_signature
from modelyard.cli.bench.workload import (
    OF_PAIRS,
    OF_TEXTS,
    STREAMED,
    Target,
    Workload,
    counted,
    refuse_unused,
)
from modelyard.client.connection import Post
from modelyard.core.errors import ConfigError, InvalidRequest
from modelyard.core.images import is_image
from modelyard.offline.inputs import Record, open_inputs
from modelyard.offline.inputs.locations import Location, expand
from modelyard.offline.records import text_of
from modelyard.replay import requests
from modelyard.replay.bodies import type_of
from modelyard.replay.requests import RequestOptions, captured
from modelyard.replay.tasks import choose_task, shared_tasks

# Requests are made ahead, since reading a file under load would slow the generator.
MOST_REQUESTS, MOST_BYTES = 50_000, 2**28

Repeat = Callable[[str], Post]
"""Makes a request again, with a mark before its prompt."""
_Made = tuple[str, Post, Repeat | None]


def file_workload(
    target: Target, patterns: Sequence[str], options: RequestOptions, **reading: str | None
) -> Workload:
    locations, bad = expand(patterns), list[str]()
    if is_image(locations[0].head()):
        made = _of_images(target, locations, bad)
    else:
        keys = options.inputs_key
        files = open_inputs(patterns, required_keys=keys, text_key=keys[0], **reading)
        made = _of_records(target, (one for file in files for one in file.records()), options, bad)
    kept, size, remarks = [], 0, []
    for one in made:
        kept.append(one)
        if (size := size + len(one[1].body)) > MOST_BYTES or len(kept) == MOST_REQUESTS:
            remarks.append(f"Only the first {counted(len(kept), 'request')} were read.")
            break
    if not kept:
        raise ConfigError(f"No record can be sent. {bad[0]}" if bad else "The input is empty.")
    if bad:
        remarks.append(f"Left out {counted(len(bad), 'request')} with a bad record. {bad[0]}")
    tasks = list(dict.fromkeys(task for task, _, _ in kept))
    source = f"{counted(len(kept), 'request')} from {counted(len(locations), 'file')}"
    return Workload(tasks[0], f"{' and '.join(tasks)}, {source}", _passes(kept), remarks)


def _passes(made: Sequence[_Made]) -> Iterator[Post]:
    """A pass's prompts all get one mark, so they share what they did in the file, and no more."""
    yield from (post for _, post, _ in made)
    for number in itertools.count(random.randrange(10**6)):
        yield from (repeat(f"{number} ") if repeat else post for _, post, repeat in made)


def _of_images(target: Target, locations: Iterable[Location], bad: list[str]) -> Iterator[_Made]:
    refuse_unused(target.asked, "invoke", from_file=True)
    if target.asked.task not in (None, "invoke"):
        raise ConfigError("--task does not apply to image files.")
    for location in locations:
        if not is_image(head := location.head()):
            bad.append(f"{location.path}: is not a JPEG or a PNG")
            continue
        headers = {"Content-Type": type_of(head)}
        with location.open_stored() as file:
            yield (
                "invoke",
                Post(f"/predictions/{quote(target.spelling)}", file.read(), headers),
                None,
            )


def _of_records(
    target: Target, records: Iterator[Record], options: RequestOptions, bad: list[str]
) -> Iterator[_Made]:
    tasks, rows = shared_tasks([target.side], options), target.asked.rows

    def readable() -> Iterator[Record]:
        for record in records:
            if record.error is None:
                yield record
            else:
                bad.append(f"{record.file}:{record.line}: {record.error}")

    def request_of(numbered: tuple[int, Record]) -> tuple[str, object]:
        """A capture has a line for each row, so its requests are put together again."""
        number, record = numbered
        task = choose_task(tasks, record, options)
        if task not in ("predict", *OF_TEXTS, *OF_PAIRS):
            return task, number
        return task, number // rows if rows else captured(record, "request") or number

    for (task, _), numbered in itertools.groupby(enumerate(readable()), request_of):
        refuse_unused(target.asked, task, from_file=True)
        group = [record for _, record in numbered]
        try:
            if task in STREAMED:
                repeat = _completion(target, task, group[0], options)
                yield task, repeat(""), repeat
            else:
                yield task, _request(target, task, group, options), None
        except InvalidRequest as error:
            bad.append(f"{group[0].file}:{group[0].line}: {error}")


def _request(target: Target, task: str, group: list[Record], options: RequestOptions) -> Post:
    first, key = group[0], options.inputs_key[0]
    if task in OF_TEXTS:
        texts = [text_of(record, key) for record in group]
        return target.of_texts(task, texts, _recorded_options(first, task))
    if task in OF_PAIRS:
        pairs = [(text_of(r, key), one) for r in group for one in requests.documents_in(r, options)]
        firsts, seconds = zip(*pairs, strict=True)
        return target.of_pairs(task, firsts, seconds, _recorded_options(first, task))
    if task != "predict":
        return target.side.exchange(task, first, options).post
    name = requests.option_of(first, options, "signature")
    signature = find_signature(target.side.signatures, name)
    rows = [requests.tensors_in(record, options, signature) for record in group]
    if len(rows) == 1:
        return target.of_tensors(rows[0], signature.name)
    axes = {spec.name: spec.batch_axis for spec in signature.inputs}
    try:
        inputs = {n: np.concatenate([row[n] for row in rows], axes.get(n, 0)) for n in rows[0]}
    except (ValueError, KeyError):
        raise InvalidRequest("the rows of one request differ in shape") from None
    return target.of_tensors(inputs, signature.name)


def _completion(target: Target, task: str, record: Record, options: RequestOptions) -> Repeat:
    decoding = {"max_tokens": requests.DEFAULT_MAX_TOKENS, **_recorded_options(record, task)}
    decoding |= {"max_tokens": options.max_tokens} if options.max_tokens else {}
    if task == "generate":
        return partial(_marked_prompt, target, requests.prompt_in(record, options), decoding)
    decoding.pop("echo", None)
    if (alternatives := decoding.pop("logprobs", None)) is not None:
        decoding |= {"logprobs": True, "top_logprobs": alternatives}
    decoding |= requests.chat_fields(record)
    return partial(_marked_chat, target, requests.messages_in(record, options), decoding)


def _marked_prompt(target: Target, prompt: Any, decoding: dict[str, Any], mark: str) -> Post:
    marked = mark + prompt if isinstance(prompt, str) else prompt
    return target.of_prompt("generate", marked, decoding)


def _marked_chat(target: Target, messages: Any, decoding: dict[str, Any], mark: str) -> Post:
    first, *rest = messages
    if isinstance(content := first.get("content"), str):
        first = {**first, "content": mark + content}
    elif isinstance(content, list) and mark:
        first = {**first, "content": [{"type": "text", "text": mark}, *content]}
    return target.of_prompt("chat", [first, *rest], decoding)


def _recorded_options(record: Record, task: str) -> dict[str, Any]:
    recorded = captured(record, "options")
    is_own = isinstance(recorded, dict) and captured(record, "task") == task
    return dict(recorded) if is_own else {}
