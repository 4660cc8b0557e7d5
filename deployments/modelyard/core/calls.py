"""What the ingress asks of a replica, and what comes back.

None of these has slots: every request pickles two of them, and slots make that slower.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from modelyard.core.examples import Example
from modelyard.core.generation import Choices, GenerationRequest, Piece
from modelyard.core.signatures import Signature
from modelyard.core.tensors import PackedTensor
from modelyard.core.timing import Stages

VersionChoice = int | str | None
"""A number, a label, or None for the model's default."""

_REQUEST_BYTES = 1000

SOLE_INPUT = ""
"""The name of a tensor that is meant for a signature's only input, whatever that is called."""
BODY = "body"
"""What multi-model-server calls a request's body, if it is not a form."""


@dataclass(frozen=True)
class Call:
    version: VersionChoice = field(default=None, kw_only=True)
    repeated: bool = field(default=False, kw_only=True)
    """It was sent before, to a replica that died, and may have run there."""

    @property
    def rows(self) -> int:
        return 1

    @property
    def size(self) -> int:
        """Roughly its bytes."""
        return 0


class Reply(NamedTuple):
    answer: Any
    """What the call says that it is answered with, or a `ModelyardError`."""
    version: int | None


class TimedReply(Reply):
    """A subclass, so that a reply still unpacks as two values."""

    stages: Stages


@dataclass(frozen=True)
class TextCall(Call):
    texts: tuple[str, ...]
    truncate: bool

    @property
    def rows(self) -> int:
        return len(self.texts)

    @property
    def size(self) -> int:
        return sum(map(len, self.texts))


@dataclass(frozen=True)
class EmbedCall(TextCall):
    """Answered with `Embeddings`."""

    dimensions: int | None = None
    prompt_name: str | None = None


@dataclass(frozen=True)
class SimilarityCall(EmbedCall):
    """The query comes last, so that an error's index is the candidate's own.

    A cross-encoder answers it with `PairScores`.
    """


@dataclass(frozen=True)
class Embeddings:
    vectors: PackedTensor
    tokens: int
    version: int


@dataclass(frozen=True)
class ClassifyCall(TextCall):
    """Answered with `Classifications`."""

    top_k: int


class LabelScore(NamedTuple):
    label: str
    score: float


@dataclass(frozen=True)
class Classifications:
    """As arrays, one row a text and best first: millions of small objects are slow to pickle."""

    labels: dict[int, str]
    indices: PackedTensor
    scores: PackedTensor

    def rows(self) -> list[list[LabelScore]]:
        return list(self.each_row())

    def each_row(self) -> Iterator[list[LabelScore]]:
        for indices, scores in zip(self.indices.unpack(), self.scores.unpack(), strict=True):
            labels = map(self.labels.__getitem__, indices.tolist())
            yield list(map(LabelScore, labels, scores.tolist()))


@dataclass(frozen=True)
class RerankCall(TextCall):
    """Answered with `PairScores`. Its texts are the documents."""

    query: str
    max_tokens_per_doc: int | None = None

    @property
    def size(self) -> int:
        return super().size + len(self.query)


class Ranked(NamedTuple):
    index: int  # type: ignore[assignment]
    relevance_score: float


@dataclass(frozen=True)
class PairScores:
    scores: PackedTensor
    """In the documents' order."""
    tokens: int

    def ranking(self, top_n: int | None = None) -> list[Ranked]:
        """Best first. Of equal scores, the earlier document's."""
        scores = self.scores.unpack()
        best = (-scores).argsort(kind="stable")[:top_n]
        return list(map(Ranked, best.tolist(), scores[best].tolist()))


@dataclass(frozen=True)
class TagCall(TextCall):
    """Answered with a list of `Entity` for each text."""


class Entity(NamedTuple):
    label: str
    score: float
    start: int
    end: int
    """Both count the code points of the caller's text."""
    text: str


@dataclass(frozen=True)
class PredictCall(Call):
    """Answered with a `Prediction`."""

    inputs: dict[str, PackedTensor]
    signature: str | None = None
    outputs: tuple[str, ...] = ()
    """Which to return, and in what order; none for all."""
    ignore_unknown_inputs: bool = False
    exact_dtypes: bool = False
    """The client chose the dtypes, so another than the model's is a mistake, not a spelling."""

    @property
    def rows(self) -> int:
        return max((t.shape[0] for t in self.inputs.values() if t.shape), default=1)

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.inputs.values())


@dataclass(frozen=True)
class InvokeCall(PredictCall):
    """From a client that knows no signature. Its inputs are a form's fields, or one `BODY`."""

    shapeless: frozenset[str] = frozenset()
    """Those whose format has no shape: a table's lines, or a whole body as one string."""


@dataclass(frozen=True)
class Prediction:
    outputs: dict[str, PackedTensor]
    signature: str
    version: int


@dataclass(frozen=True)
class DescribeCall(Call):
    """Answered with a `Description`."""


@dataclass(frozen=True)
class Description:
    version: int
    served_versions: list[int]
    tasks: list[str]
    """Which of embed, classify, rerank, tag, predict, generate and score it can do."""
    signatures: dict[str, Signature] = field(default_factory=dict)
    """A language model has none."""
    default_signature: str | None = None
    examples: dict[str, Example] = field(default_factory=dict)
    """By signature. One that declares no inputs, or only huge ones, has none."""


@dataclass(frozen=True)
class GenerateCall(Call):
    """Answered with `Completions`, or streamed as several of them."""

    requests: Sequence[GenerationRequest]

    @property
    def size(self) -> int:
        requests = self.requests
        if isinstance(requests, Choices):
            prompt_bytes = requests.n * sum(map(len, requests.prompts))
        else:
            prompt_bytes = sum(len(request.prompt) for request in requests)
        return prompt_bytes + _REQUEST_BYTES * len(requests)


@dataclass(frozen=True)
class Completions:
    pieces: list[Piece]
    """At most one for each request; `index` says which."""
    version: int
    stages: Stages | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Of a stream, up to this part."""


@dataclass(frozen=True)
class ScoreCall(Call):
    """Answered with a list of floats."""

    inputs: tuple[str, ...]
    targets: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.inputs + self.targets))
