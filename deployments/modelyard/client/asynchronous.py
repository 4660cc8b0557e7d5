"""The client for asyncio."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Self, Unpack, overload

from numpy.typing import ArrayLike

from modelyard.client import exchanges
from modelyard.client.completions import ChatOptions, Completion, Messages, Options, Prompt, Prompts
from modelyard.client.transports import Target, transport_to
from modelyard.core.calls import Entity, LabelScore, Ranked, VersionChoice
from modelyard.core.tensors import Tensor, Tensors


class AsyncClient:
    """`Client`'s methods as coroutines, for one event loop. Cancelling one cancels its request."""

    def __init__(
        self, target: Target = None, *, api_key: str | None = None, timeout: float | None = None
    ) -> None:
        self._transport = transport_to(target, api_key, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.aclose()

    async def embed(
        self,
        model: str,
        texts: Sequence[str],
        truncate: bool | None = None,
        dimensions: int | None = None,
        prompt_name: str | None = None,
    ) -> Tensor:
        return await self._transport.acall(
            exchanges.embed, model, texts, truncate, dimensions, prompt_name
        )

    async def similarity(
        self, model: str, query: str, candidates: Sequence[str], truncate: bool | None = None
    ) -> list[float]:
        return await self._transport.acall(exchanges.similarity, model, query, candidates, truncate)

    async def classify(
        self,
        model: str,
        texts: Sequence[str],
        top_k: int | None = None,
        truncate: bool | None = None,
    ) -> list[list[LabelScore]]:
        return await self._transport.acall(exchanges.classify, model, texts, top_k, truncate)

    async def rerank(
        self,
        model: str,
        query: str,
        documents: Sequence[str],
        top_n: int | None = None,
        truncate: bool | None = None,
    ) -> list[Ranked]:
        return await self._transport.acall(
            exchanges.rerank, model, query, documents, top_n, truncate
        )

    async def tag(
        self, model: str, texts: Sequence[str], truncate: bool | None = None
    ) -> list[list[Entity]]:
        return await self._transport.acall(exchanges.tag, model, texts, truncate)

    async def predict(
        self,
        model: str,
        inputs: ArrayLike | Mapping[str, ArrayLike],
        signature: str | None = None,
        version: VersionChoice = None,
    ) -> Tensors:
        return await self._transport.acall(exchanges.predict, model, inputs, signature, version)

    @overload
    async def generate(
        self, model: str, prompt: Prompt, **options: Unpack[Options]
    ) -> Completion: ...
    @overload
    async def generate(
        self, model: str, prompt: Prompts, *, n: int = 1, **options: Unpack[Options]
    ) -> list[Completion]: ...
    @overload
    async def generate(
        self, model: str, prompt: Prompt, *, n: int, **options: Unpack[Options]
    ) -> Completion | list[Completion]: ...
    async def generate(
        self, model: str, prompt: Any, **options: Any
    ) -> Completion | list[Completion]:
        return await self._transport.acall(exchanges.generate, model, prompt, **options)

    @overload
    async def chat(
        self, model: str, messages: Messages, **options: Unpack[ChatOptions]
    ) -> Completion: ...
    @overload
    async def chat(
        self, model: str, messages: Messages, *, n: int, **options: Unpack[ChatOptions]
    ) -> Completion | list[Completion]: ...
    async def chat(
        self, model: str, messages: Messages, **options: Any
    ) -> Completion | list[Completion]:
        return await self._transport.acall(exchanges.chat, model, messages, **options)

    def stream(
        self,
        model: str,
        prompt: Prompt | Prompts | Messages,
        *,
        n: int = 1,
        **options: Unpack[ChatOptions],
    ) -> AsyncGenerator[Completion]:
        return self._transport.astream(model, prompt, n=n, **options)

    async def score(self, model: str, inputs: Sequence[str], targets: Sequence[str]) -> list[float]:
        return await self._transport.acall(exchanges.score, model, inputs, targets)

    async def pipeline(self, name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return await self._transport.acall(exchanges.pipeline, name, dict(inputs))
