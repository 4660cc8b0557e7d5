"""The way to one version of a model, for a request that calls it `NAME@VERSION`."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from modelyard.core.calls import Call, Completions, GenerateCall
from modelyard.core.errors import InvalidRequest
from modelyard.gateway.route import Route

AnyCall = TypeVar("AnyCall", bound=Call)


@dataclass(frozen=True)
class PinnedRoute:
    route: Route
    version: int | str

    async def call(self, operation: str, make_call: Callable[[], Call]) -> Any:
        return await self.route.call(operation, lambda: self._pinned(make_call()))

    def stream(self, make_call: Callable[[], GenerateCall]) -> AsyncGenerator[Completions]:
        return self.route.stream(lambda: self._pinned(make_call()))

    def _pinned(self, call: AnyCall) -> AnyCall:
        if call.version not in (None, self.version):
            raise InvalidRequest("The request names two versions: one after @, and another.")
        return replace(call, version=self.version)
