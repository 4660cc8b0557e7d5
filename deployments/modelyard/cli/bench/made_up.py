"""Requests made from what a model says of itself. Each function offers the most typical first."""

import base64
import itertools
import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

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
from modelyard.core.errors import ConfigError, excerpt
from modelyard.core.examples import EXAMPLE_TEXT
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, numpy_dtype, string_tensor

# Each is one token in the usual vocabularies.
_WORDS = """about after air all bank because before book bring call card change child city close
come could country day door early earth end eye family far find fire first food friend from give
good great group hand help here high home house idea just keep kind know land large last late learn
leave letter life light line little long look make many money month more morning move music name
near need never new next night number often old open order other paper part people place plan play
point question read right river road room school second small sound start story street table take
the think time today tree under very walk water week where with word work world write year"""
WORDS = _WORDS.split()
_TEXT_WORDS, _QUERY_WORDS, _DOCUMENTS = 16, 8, 10
_PROMPT_SIZES = ((32, 64), (16, 16), (2, 4))  # words, and new tokens
_IMAGE_SIDE, _FREE_SIZE = 224, 32
_MOST_ROW_VALUES, _MOST_VALUES = 2**22, 2**28
# No answer is ever cached but a prompt's prefix, so other requests can be made ahead and repeated.
_KEPT_POSTS, _KEPT_BYTES = 256, 2**22

_Shapes = dict[str, tuple[int, ...]]


def made_up_workloads(target: Target, chance: random.Random) -> Iterator[Workload]:
    asked = target.asked
    task = asked.task or ("predict" if asked.signature or asked.shapes else target.side.tasks[0])
    refuse_unused(asked, task, from_file=False)
    if task in STREAMED:
        return _prompts(target, task, chance)
    if task in (*OF_TEXTS, *OF_PAIRS):
        return _texts(target, task, chance)
    if task == "predict" and target.side.signatures:
        return _tensors(target, chance)
    raise ConfigError(f"Requests to {task} cannot be made up for {target.model!r}. Give --input.")


def _sentence(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def _repeated(posts: Iterator[Post]) -> Iterator[Post]:
    first = next(posts)
    more = min(_KEPT_POSTS, _KEPT_BYTES // len(first.body))
    return itertools.cycle([first, *itertools.islice(posts, more)])


def _prompts(target: Target, task: str, chance: random.Random) -> Iterator[Workload]:
    def posts(words: int, tokens: int) -> Iterator[Post]:
        while True:
            text = _sentence(chance, words)
            prompt = [{"role": "user", "content": text}] if task == "chat" else text
            yield target.of_prompt(task, prompt, {"max_tokens": tokens, "ignore_eos": True})

    asked = target.asked
    sizes = ((asked.words or words, asked.max_tokens or tokens) for words, tokens in _PROMPT_SIZES)
    for words, tokens in dict.fromkeys(sizes):
        what = f"{counted(tokens, 'token')} after {counted(words, 'random word')}"
        yield Workload(task, f"{task} {what}", posts(words, tokens))


def _texts(target: Target, task: str, chance: random.Random) -> Iterator[Workload]:
    has_query = task in OF_PAIRS and task != "score"
    rows = target.asked.rows or (_DOCUMENTS if has_query else 1)

    def posts(words: int) -> Iterator[Post]:
        while True:
            texts = [_sentence(chance, words) for _ in range(rows)]
            if task in OF_TEXTS:
                yield target.of_texts(task, texts, {})
            else:
                firsts = [_sentence(chance, min(words, _QUERY_WORDS)) for _ in texts]
                yield target.of_pairs(task, firsts, texts, {})

    for words in [target.asked.words] if target.asked.words else [_TEXT_WORDS, 2]:
        what = f"{counted(rows, 'text')} of {counted(words, 'random word')}"
        yield Workload(task, f"{task} {what}", _repeated(posts(words)))


def _tensors(target: Target, chance: random.Random) -> Iterator[Workload]:
    asked = target.asked
    signature = find_signature(target.side.signatures, asked.signature)
    specs, details = _inputs(target, signature), target.details[signature.name]
    if asked.words and all(spec.dtype != STRING for spec in specs):
        raise ConfigError(f"--words does not apply to {target.model!r}, which takes no text.")
    if asked.rows and all(spec.name in asked.shapes for spec in specs):
        raise ConfigError("--rows does not apply where every input has a --shape.")
    example = (details.get("example") or {}).get("inputs", {})
    numbers = np.random.default_rng(chance.getrandbits(64))

    def shape_of(spec: TensorSpec, otherwise: tuple[int, ...]) -> tuple[int, ...]:
        shape = list(asked.shapes.get(spec.name, otherwise))
        if asked.rows and spec.batch_axis < len(shape) and spec.name not in asked.shapes:
            shape[spec.batch_axis] = asked.rows
        if math.prod(shape) > _MOST_VALUES:
            raise ConfigError(f"Input {spec.name!r} would have {math.prod(shape):,} values.")
        return tuple(shape)

    def filled(spec: TensorSpec, shape: tuple[int, ...], varied: bool) -> Tensor:
        """Other integers may be ids, masks or lengths, which only the example gets right."""
        known = _example_values(spec, example)
        if varied and spec.dtype == STRING and known.tolist() == [EXAMPLE_TEXT.encode()]:
            texts = (_sentence(chance, asked.words or _TEXT_WORDS) for _ in range(math.prod(shape)))
            return string_tensor(texts).reshape(shape)
        if varied and known.size == 1 and ("float" in spec.dtype or spec.dtype == "uint8"):
            top = 255 if spec.dtype == "uint8" else 1
            return np.asarray(numbers.uniform(0, top, shape)).astype(spec.dtype)
        return np.resize(known, shape)

    def posts(shapes: _Shapes, varied: bool) -> Iterator[Post]:
        while True:
            inputs = {spec.name: filled(spec, shapes[spec.name], varied) for spec in specs}
            yield target.of_tensors(inputs, signature.name)

    typical = {spec.name: _typical_shape(spec) for spec in specs}
    own = typical | {name: tuple(one["shape"]) for name, one in example.items()}
    is_encoded = any(len(one["values"]) > 1 for one in example.values())
    is_huge = sum(map(math.prod, typical.values())) > _MOST_ROW_VALUES
    tried: list[_Shapes] = []
    for sizes in [own] if is_encoded or (is_huge and example) else [typical, own]:
        if (shapes := {spec.name: shape_of(spec, sizes[spec.name]) for spec in specs}) in tried:
            continue
        tried.append(shapes)
        shown = ", ".join(str(TensorSpec(s.name, s.dtype, shapes[s.name])) for s in specs)
        for varied in (True, False):
            yield Workload("predict", f"predict made-up {shown}", _repeated(posts(shapes, varied)))


def _inputs(target: Target, signature: Signature) -> tuple[TensorSpec, ...]:
    shapes = target.asked.shapes
    if signature.stateful:
        raise ConfigError(
            f"{target.model!r} is stateful, so made-up requests would change its later answers. "
            "Give --input."
        )
    if signature.any_inputs:
        if not shapes:
            raise ConfigError(
                f"{target.model!r} declares no inputs. Give --input, or a --shape for each of "
                "its float32 inputs."
            )
        return tuple(TensorSpec(name, "float32", shape) for name, shape in shapes.items())
    if unknown := shapes.keys() - {spec.name for spec in signature.inputs}:
        problem = f"--shape: there is no input {excerpt(min(unknown))}"
        raise ConfigError(f"{problem}. The signature is {signature}.")
    return signature.inputs


def _typical_shape(spec: TensorSpec) -> tuple[int, ...]:
    declared = (None,) if spec.shape is None else spec.shape
    free = _IMAGE_SIDE if len(declared) == 4 else _FREE_SIZE
    return tuple(
        (1 if axis == spec.batch_axis else free) if size is None else size
        for axis, size in enumerate(declared)
    )


def _example_values(spec: TensorSpec, example: Mapping[str, Any]) -> Tensor:
    values = example.get(spec.name, {}).get("values") or [
        EXAMPLE_TEXT if spec.dtype == STRING else 1
    ]
    if spec.dtype == STRING:
        return string_tensor(
            v if isinstance(v, str) else base64.b64decode(v["b64"]) for v in values
        )
    return np.array(values).astype(numpy_dtype(spec.dtype))
