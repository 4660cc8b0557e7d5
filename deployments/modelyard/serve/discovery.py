"""Keeps the gateway's models the same as Serve's, as applications come, change and go."""

import asyncio
import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import ray
from ray.serve.handle import DeploymentHandle

from modelyard.config.schema import ModelConfig
from modelyard.core.errors import ModelUnavailable, NotFound, summarize
from modelyard.core.status import ReplicaStatus
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.route import Route
from modelyard.ray_internals import serve_details
from modelyard.serve.deployments import Deployed, Details, deployed_models, deployed_pools, stand_in
from modelyard.serve.handle_backend import HandleBackend
from modelyard.serve.pool_discovery import PoolDiscovery
from modelyard.serve.pool_replica import LISTING, Listing
from modelyard.serve.replica_store import Address, notes_by_deployment

logger = logging.getLogger(__name__)

# A removed model's replica waits 2 s for more calls, and must hear of those that are queued here.
POLL_SECONDS = 1.0


@dataclass
class Served:
    deployed: Deployed
    route: Route
    backend: HandleBackend


class _Look(NamedTuple):
    models: list[tuple[str, Deployed]]
    configs: dict[Address, dict[str, ModelConfig]]
    statuses: dict[Address, dict[str, ReplicaStatus]]
    """Both for each deployment's living replicas."""
    nodes: set[str]
    pools: dict[str, Deployed]
    listings: dict[Address, dict[str, Listing]]


class Discovery:
    """It changes the gateway only on the event loop, and asks Ray only on a thread of its own."""

    def __init__(
        self,
        gateway: Gateway,
        application: str,
        bound: Collection[str],
        inspect: Callable[[Details, list[str]], None],
    ) -> None:
        """`inspect` gets each answer of the controller's, and the names that it gives twice."""
        self.served: dict[str, Served] = {}
        """Replaced whole, so that other threads can read it."""
        self.pooled = PoolDiscovery(gateway)
        self._gateway, self._application, self._inspect = gateway, application, inspect
        self._known = [(application, name) for name in bound]
        self._removed: list[Served] = []
        self._last: _Look | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="discovery")

    async def start(self) -> None:
        """Returns once the models are known, so that none of them is ever a 404."""
        while not await self._refresh():  # noqa: ASYNC110  (no event tells of the controller)
            await asyncio.sleep(POLL_SECONDS)
        self._task = asyncio.create_task(self._keep_refreshing())

    async def _keep_refreshing(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._refresh()

    async def _refresh(self) -> bool:
        try:
            look = await asyncio.get_running_loop().run_in_executor(self._thread, self._look)
            if look is not self._last:
                self._follow(look)
                self._last = look
            await self._finish_removed(look)
            await self.pooled.finish_removed(look.statuses)
        except Exception as error:  # The models that are known go on being served.
            logger.warning("Serve's applications could not be read: %s", summarize(error))
            return False
        return True

    def _look(self) -> _Look:
        details = serve_details()
        if self._application not in details.get("applications", ()):
            raise LookupError("The controller does not know this ingress.")
        models = list(deployed_models(details, self._application, self._known))
        names = [name for name, _ in models]
        self._inspect(details, sorted({name for name in names if names.count(name) > 1}))
        pools = deployed_pools(details)
        listings = notes_by_deployment(LISTING) if pools else {}
        # Only their notes tell of replicas that are removed, unlisted or in their constructor.
        needs_notes = (
            self._removed
            or self.pooled.is_draining
            or any(
                model.revision is None or (model.replicas and not model.running)
                for _, model in models
            )
        )
        last = self._last
        is_same = last and (last.models, last.pools, last.listings) == (models, pools, listings)
        if last and is_same and not needs_notes:
            return last
        nodes = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        configs, statuses = notes_by_deployment("config"), notes_by_deployment("status")
        return _Look(models, configs, statuses, nodes, pools, listings)

    def _follow(self, look: _Look) -> None:
        models: dict[str, Deployed] = {}
        for name, model in look.models:
            models.setdefault(name, model)
        served = {}
        for name, old in self.served.items():
            if name in models and models[name].address == old.deployed.address:
                served[name] = old
            else:
                logger.info("Model %s is removed.", name)
                self._gateway.remove(name)
                old.backend.keep_last_replicas()
                self._removed.append(old)
        # Between the two, since a name may pass into a pool, or out of one.
        self.pooled.follow(look.pools, look.listings, models, look.nodes)
        for name, model in models.items():
            config = _config_that_answers(model, look.configs.get(model.address, {}))
            if name not in served:
                backend = HandleBackend(name, DeploymentHandle(model.deployment, model.application))
                served[name] = Served(model, self._gateway.add(name, config, backend), backend)
            self._gateway.configure(name, config)
            _update(served[name], model, look)
        self._known = [model.address for model in models.values()]
        self.served = {name: served[name] for name in models}

    async def _finish_removed(self, look: _Look) -> None:
        for old in list(self._removed):
            if not old.route.open_requests:
                self._removed.remove(old)
                self._gateway.forget(old.route)
                await old.backend.close()
            elif old.deployed.address not in look.statuses:
                old.route.refuse(NotFound(f"Model {old.route.name!r} has been removed."))


def _config_that_answers(model: Deployed, living: dict[str, ModelConfig]) -> ModelConfig:
    """Until a replacement runs, that is the config from before the change."""
    answering = living if model.revision is None else model.running
    configs = [living[replica] for replica in answering if replica in living]
    if (asked := model.config) and (asked in configs or not configs):
        return asked
    kind = str(model.keys.get("type")) if isinstance(model.keys, dict) else "unknown"
    return configs[0] if configs else stand_in(kind)


def _update(served: Served, model: Deployed, look: _Look) -> None:
    if model.has_lost_a_node(served.deployed, look.nodes):
        served.backend.abandon_calls()
    served.deployed = model
    cause = _why_none_will_answer(model, look.statuses.get(model.address, {}))
    message = f"Model {served.route.name!r} failed to load: {cause}"
    served.route.refuse(ModelUnavailable(message) if cause else None)


def _why_none_will_answer(model: Deployed, notes: dict[str, ReplicaStatus]) -> str | None:
    """Serve would keep a request waiting for a replica until its deadline."""
    hosts = [note.host for note in notes.values()]
    if model.running or any(host.state != "failed" for host in hosts):
        return None
    if model.failure:
        return model.failure
    starting = [name for name, replica in model.replicas.items() if replica.state == "STARTING"]
    return hosts[0].error if starting and all(name in notes for name in starting) else None
