"""The client whose calls block."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self, Unpack, overload

from numpy.typing import ArrayLike

from modelyard.client import exchanges
from modelyard.client.completions import ChatOptions, Completion, Messages, Options, Prompt, Prompts
from modelyard.client.transports import Target, transport_to
from modelyard.core.calls import Entity, LabelScore, Ranked, VersionChoice
from modelyard.core.tensors import Tensor, Tensors


class Client:
    """Every failure is a `ModelyardError`. Threads may share one client."""

    def __init__(
        self, target: Target = None, *, api_key: str | None = None, timeout: float | None = None
    ) -> None:
        """`target` is a URL or the application's handle. `timeout` is in seconds.

        The defaults are `MODELYARD_URL` or else this machine, `MODELYARD_API_KEY`, and the
        cluster's own deadline.
        """
        self._transport = transport_to(target, api_key, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def embed(
        self,
        model: str,
        texts: Sequence[str],
        truncate: bool | None = None,
        dimensions: int | None = None,
        prompt_name: str | None = None,
    ) -> Tensor:
        """A float32 array, one row a text."""
        return self._transport.call(
            exchanges.embed, model, texts, truncate, dimensions, prompt_name
        )

    def similarity(
        self, model: str, query: str, candidates: Sequence[str], truncate: bool | None = None
    ) -> list[float]:
        """Cosines, or a cross-encoder's scores, in the candidates' order."""
        return self._transport.call(exchanges.similarity, model, query, candidates, truncate)

    def classify(
        self,
        model: str,
        texts: Sequence[str],
        top_k: int | None = None,
        truncate: bool | None = None,
    ) -> list[list[LabelScore]]:
        """For each text, its best labels, best first."""
        return self._transport.call(exchanges.classify, model, texts, top_k, truncate)

    def rerank(
        self,
        model: str,
        query: str,
        documents: Sequence[str],
        top_n: int | None = None,
        truncate: bool | None = None,
    ) -> list[Ranked]:
        """The documents' indices and scores, best first."""
        return self._transport.call(exchanges.rerank, model, query, documents, top_n, truncate)

    def tag(
        self, model: str, texts: Sequence[str], truncate: bool | None = None
    ) -> list[list[Entity]]:
        """For each text, its entities in order."""
        return self._transport.call(exchanges.tag, model, texts, truncate)

    def predict(
        self,
        model: str,
        inputs: ArrayLike | Mapping[str, ArrayLike],
        signature: str | None = None,
        version: VersionChoice = None,
    ) -> Tensors:
        """The outputs by name. Strings come back as `bytes`."""
        return self._transport.call(exchanges.predict, model, inputs, signature, version)

    @overload
    def generate(self, model: str, prompt: Prompt, **options: Unpack[Options]) -> Completion: ...
    @overload
    def generate(
        self, model: str, prompt: Prompts, *, n: int = 1, **options: Unpack[Options]
    ) -> list[Completion]: ...
    @overload
    def generate(
        self, model: str, prompt: Prompt, *, n: int, **options: Unpack[Options]
    ) -> Completion | list[Completion]: ...
    def generate(self, model: str, prompt: Any, **options: Any) -> Completion | list[Completion]:
        """A list comes back for a list of prompts, or for `n` above 1."""
        return self._transport.call(exchanges.generate, model, prompt, **options)

    @overload
    def chat(
        self, model: str, messages: Messages, **options: Unpack[ChatOptions]
    ) -> Completion: ...
    @overload
    def chat(
        self, model: str, messages: Messages, *, n: int, **options: Unpack[ChatOptions]
    ) -> Completion | list[Completion]: ...
    def chat(self, model: str, messages: Messages, **options: Any) -> Completion | list[Completion]:
        """The assistant's answer. A list comes back for `n` above 1."""
        return self._transport.call(exchanges.chat, model, messages, **options)

    def stream(
        self,
        model: str,
        prompt: Prompt | Prompts | Messages,
        *,
        n: int = 1,
        **options: Unpack[ChatOptions],
    ) -> Generator[Completion]:
        """Pieces of a completion, or of the answer to messages. Closing it cancels the rest."""
        return self._transport.stream(model, prompt, n=n, **options)

    def score(self, model: str, inputs: Sequence[str], targets: Sequence[str]) -> list[float]:
        """Each target's summed log-probability, given its input."""
        return self._transport.call(exchanges.score, model, inputs, targets)

    def pipeline(self, name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The pipeline's outputs."""
        return self._transport.call(exchanges.pipeline, name, dict(inputs))
