"""What a runtime promises. A runtime module has one function: `load(path, options)`.

`load` returns a `TensorRuntime` or a `LanguageRuntime` that is warm, or raises `LoadError`.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from modelyard.core.calls import Entity
from modelyard.core.errors import ModelyardError
from modelyard.core.generation import GenerationRequest, Piece
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensors

Precision = Literal["auto", "float32", "bfloat16", "int8"]
Progress = Callable[[str], None]
"""Told what a load is doing, in a few words: `downloading 40% of 1.0 GB`, `compiling`."""


def ignore_progress(activity: str) -> None:
    """The `Progress` of a caller that is not watching."""


@dataclass(frozen=True)
class LoadOptions:
    max_batch_size: int = 32
    """The most rows that a joined or split batch has; for a language model, its slots."""
    precision: Precision = "auto"
    gpu: bool = False
    """Whether this process was given a share of a GPU."""
    threads: int | None = None
    """None for as many as the machine has cores."""
    epoch: int | None = None
    """Which MXNet checkpoint of several; None for the last."""
    python: str | None = None
    """A prebuilt environment, for MXNet or a model's Python code: its folder or its interpreter."""
    partitions: int = 1
    """How many devices a JAX model's weights are sharded over."""
    vocabulary: Path | None = None
    """A SentencePiece model, for a checkpoint that has none beside it."""
    progress: Progress = ignore_progress
    warn: Callable[[str], None] = logging.getLogger(__name__).warning
    """Given a sentence on what the model's owner should know. It stays in the model's status."""
    gpu_share: float = 1.0
    """How much of its card's memory a model on a GPU may take."""
    cache_bytes: int | None = None
    """For a language model's keys and values. None sizes them from the memory that is free."""
    checkpoint_defaults: bool = False
    """Whether generation_config.json fills the fields that a request leaves out."""
    call_seconds: float | None = None
    """A call to a user's Python that takes longer has hung, and its process is ended."""
    requirements: tuple[str, ...] = ()
    """What pip installs, in an environment of its own, for a model's Python code."""
    handler: bool | str = False
    """Whether the code in an MXNet archive may run, or which entry point of it."""
    slots_follow_cache: bool = False
    """Whether a language model takes fewer slots than `max_batch_size` if its cache is small."""


TextTask = Literal["embed", "classify", "rerank", "tag"]
Encode = Callable[[Sequence[str], bool], tuple[Tensors, int]]


@dataclass(frozen=True)
class TextInterface:
    """How a tensor model takes text: as inputs for one of its signatures."""

    task: TextTask
    signature: str
    output: str
    """Holds one row a text: its vector, or the scores of its labels, pair or tokens."""
    encode: Encode
    """(texts, truncate) -> (inputs with one row a text, number of tokens). Runs on any thread.

    Raises `InvalidRequest` for an over-long text unless `truncate` is set. Rows have the same
    shape from call to call, so that requests can be joined.
    """
    labels: tuple[str, ...] = ()
    why_no_similarity: str | None = None
    """Set where the cosine of its vectors is not what the checkpoint was trained to score."""
    for_similarity: "TextInterface | None" = None
    """A cross-encoder's `rerank`, or where queries and candidates have an encoder each, an `embed`
    that takes its last text as the query."""
    prompts: Mapping[str, Encode] = field(default_factory=dict)
    """In place of `encode`, for a request that names one of the checkpoint's prompts."""
    pair_with: Callable[[str, int | None], Encode] | None = None
    """For `rerank`: (the query, the most tokens to keep of a document) -> the documents' encode."""
    find_entities: Callable[[Sequence[str], Tensors], list[list[Entity]]] | None = None
    """For `tag`: from the texts and their outputs. Runs on any thread."""
    heads: tuple["TextInterface", ...] = ()
    """The model's other tasks, which it was trained for. The most particular comes first."""


def text_interfaces(text: TextInterface | None) -> dict[TextTask, TextInterface]:
    """By task, the most particular first."""
    return {one.task: one for one in (*text.heads, text)} if text else {}


class TensorRuntime(Protocol):
    """Arrays in, arrays out. One thread calls `predict`; batching is done above it.

    One that cannot tell whether a run changes it has two more methods. `for_probe()` is a context
    manager that gives a runtime for the batch probe, and `reset()` undoes made-up requests.
    """

    @property
    def device(self) -> str:
        """Where it really runs: `cpu`, or `gpu:0 (NVIDIA H100)`."""

    @property
    def signatures(self) -> Mapping[str, Signature]: ...

    @property
    def text(self) -> TextInterface | None: ...

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        """Run the inputs as they are. Names and dtypes match the signature; shapes may not.

        The inputs may be read-only. Raises `InvalidRequest` where they are at fault, and
        `InferenceFailed` where the model is; either way the next call works.
        """

    def close(self) -> None:
        """Release the weights, and any thread or process."""


Sink = Callable[[Piece | ModelyardError], None]
"""Gets a completion's pieces, on the engine's thread. The last has a finish reason, or is an error.

Every piece carries `prompt_tokens`. Nothing more need come after `cancel`.
"""

Job = TypeVar("Job")
Pair = TypeVar("Pair")


class LanguageRuntime(Protocol[Job, Pair]):
    """Text in, text out, on an engine thread of its own. Any thread may call any method."""

    @property
    def device(self) -> str: ...

    def prepare(self, request: GenerationRequest, sink: Sink) -> Job:
        """Tokenise and check a request, without queueing it. Raises `InvalidRequest`.

        The job's `request` has the model's defaults filled in.
        """

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, and return at once. Those that come together are prefilled together."""

    def cancel(self, job: Job) -> None:
        """Free the job's slot or queue place. Harmless after its end, and before `submit`."""

    def prepare_pairs(self, inputs: Sequence[str], targets: Sequence[str]) -> list[Pair]:
        """Tokenise and check what is to be scored. Raises `InvalidRequest`."""

    def score(self, pairs: Sequence[Pair]) -> list[float]:
        """Each target's summed log-probability given its input. Blocks; takes any number."""

    def load_factor(self) -> tuple[int, int]:
        """How many jobs hold a slot, and how many wait for one."""

    def check_health(self) -> None:
        """Raise if the engine's loop has died or hangs."""

    def close(self) -> None:
        """Fail the open jobs, and stop the engine."""


Laned = TypeVar("Laned")


def core_groups_of(whole: Laned) -> Sequence[Laned]:
    """Copies of a runtime or a model that share its weights, each on its own cores.

    It has some if it has the optional method `core_groups()`, whose released name is `lanes()`.
    They give its answers, and finish bulk work sooner. They end when it is closed.
    """
    return getattr(whole, "core_groups", getattr(whole, "lanes", tuple))()


lanes_of = core_groups_of
