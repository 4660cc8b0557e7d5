"""The models that are served now, and the end of serving them."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import islice

from modelyard.config.schema import ClusterConfig, ModelConfig
from modelyard.core.calls import VersionChoice
from modelyard.core.errors import ModelUnavailable, NotFound, excerpt
from modelyard.core.versions import version_choice
from modelyard.gateway.backend import Backend
from modelyard.gateway.route import Route
from modelyard.telemetry import metrics

_STOP_POLL_SECONDS = 0.1
_LAST_WRITE_SECONDS = 0.5
_MOST_NAMES_SHOWN = 50

_admitted = ContextVar("admitted", default=False)


class RouteTable:
    def __init__(self, config: ClusterConfig, backends: Mapping[str, Backend]) -> None:
        self.config = config.model_copy(update={"models": {}})
        """Its models are those that are served now."""
        self.limits = config.limits
        self.stopping = False
        self.starting_pools: list[str] = []
        """Their models are not known yet."""
        self._routes: dict[str, Route] = {}
        self._removed: list[Route] = []
        """Until their last open request ends."""
        for name, model in config.models.items():
            self.add(name, model, backends[name])

    def add(
        self, name: str, config: ModelConfig, backend: Backend, pool: str | None = None
    ) -> Route:
        route = self._routes[name] = Route(name, config, self.limits, backend, pool)
        self.config.models[name] = config
        gauge = metrics.OPEN_REQUESTS.labels(route.label)
        gauge.set_function(partial(self._open_requests, route.label))
        return route

    def configure(self, name: str, config: ModelConfig) -> None:
        if config != self.config.models[name]:
            self._routes[name].configure(config)
            self.config.models[name] = config

    def remove(self, name: str) -> None:
        """Its open requests go on."""
        self._removed.append(self._routes.pop(name))
        del self.config.models[name]

    def forget(self, route: Route) -> None:
        """A removed route, which has no open request left."""
        self._removed.remove(route)
        if all(other.label != route.label for other in self._all_routes()):
            metrics.OPEN_REQUESTS.remove(route.label)

    def route(self, model: object) -> Route:
        if not isinstance(model, str) or model not in self._routes:
            raise self._unknown(model)
        return self._routes[model]

    def named(self, model: object) -> tuple[Route, VersionChoice]:
        """For `NAME` or `NAME@VERSION`. A name may hold an @ itself, and then it wins."""
        if isinstance(model, str) and model not in self._routes:
            name, _, version = model.rpartition("@")
            if version and name in self._routes:
                return self._routes[name], version_choice(version)
        return self.route(model), None

    def check_running(self) -> None:
        if self.stopping and not _admitted.get():
            raise ModelUnavailable("The cluster is stopping, and takes no new requests.")

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """For a request of several calls, so that a stop does not refuse its later ones."""
        self.check_running()
        token = _admitted.set(True)
        try:
            yield
        finally:
            _admitted.reset(token)

    async def stop(self, seconds: float) -> None:
        """Refuses new requests. Returns once the open ones have ended, or been failed."""
        self.stopping = True
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_STOP_POLL_SECONDS)
            if not any(route.open_requests for route in self._all_routes()):
                break
        for route in self._all_routes():
            route.refuse(ModelUnavailable("The cluster stopped before this request had ended."))
        # A route is done with a request just before its answer is written.
        await asyncio.sleep(_LAST_WRITE_SECONDS)

    def _all_routes(self) -> list[Route]:
        return [*self._routes.values(), *self._removed]

    def _open_requests(self, label: str) -> int:
        return sum(route.open_requests for route in self._all_routes() if route.label == label)

    def _unknown(self, model: object) -> NotFound | ModelUnavailable:
        if self.starting_pools:
            return ModelUnavailable(
                f"There is no model {excerpt(model)} yet, and the pool "
                f"{self.starting_pools[0]!r} is still starting. Try again shortly."
            )
        known = ", ".join(islice(self._routes, _MOST_NAMES_SHOWN)) or "none"
        if (more := len(self._routes) - _MOST_NAMES_SHOWN) > 0:
            known += f", and {more:,} more, which /v1/models lists"
        return NotFound(f"There is no model {excerpt(model)}. The models are: {known}.")
