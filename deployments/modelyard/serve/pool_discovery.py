"""Keeps a route for each model that a pool's replicas list."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ray.serve.handle import DeploymentHandle

from modelyard.core.errors import ModelUnavailable, NotFound
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.route import Route
from modelyard.serve.deployments import Deployed, stand_in
from modelyard.serve.handle_backend import HandleBackend
from modelyard.serve.pool_replica import Listing
from modelyard.serve.replica_store import Address

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedPool:
    deployed: Deployed
    backend: HandleBackend
    listing: Listing | None = None
    """The last that a running replica gave, so that it outlasts a restart."""


class Member(NamedTuple):
    pool: str
    route: Route
    clash: str | None
    """Why it is refused, if another pool has its name too."""


class PoolDiscovery:
    """Its public dicts and lists are replaced whole, so that other threads can read them."""

    def __init__(
        self, gateway: Gateway, connect: Callable[[Deployed], HandleBackend] | None = None
    ) -> None:
        self.pools: dict[str, ServedPool] = {}
        self.members: dict[str, Member] = {}
        self.warnings: list[str] = []
        self._gateway, self._connect = gateway, connect or _connect
        self._removed_routes: list[tuple[Route, Address]] = []
        self._removed_pools: list[ServedPool] = []

    @property
    def is_draining(self) -> bool:
        return bool(self._removed_routes)

    def follow(
        self,
        deployed: Mapping[str, Deployed],
        listings: Mapping[Address, Mapping[str, Listing]],
        taken: Collection[str],
        nodes: Collection[str],
    ) -> None:
        """`taken` are the names of models outside pools, which come first."""
        pools = {}
        for name, one in deployed.items():
            old = self.pools.get(name) or ServedPool(one, self._connect(one))
            if one.has_lost_a_node(old.deployed, nodes):
                old.backend.abandon_calls()
            listing = _listing_of(one, listings.get(one.address, {})) or old.listing
            if listing and old.listing and listing.config == old.listing.config:
                listing = listing._replace(
                    config=old.listing.config
                )  # Compared once, not by model.
            pools[name] = replace(old, deployed=one, listing=listing)
        for name in self.pools.keys() - pools.keys():
            self.pools[name].backend.keep_last_replicas()
            self._removed_pools.append(self.pools[name])
        self._follow_members(pools, taken)
        self.pools = pools
        self._gateway.starting_pools = [
            name for name, one in pools.items() if not (one.listing or one.deployed.failure)
        ]

    async def finish_removed(self, living: Collection[Address]) -> None:
        for route, address in list(self._removed_routes):
            if not route.open_requests:
                self._removed_routes.remove((route, address))
                self._gateway.forget(route)
            elif address not in living:
                route.refuse(NotFound(f"Model {route.name!r} has been removed."))
        for pool in list(self._removed_pools):
            if all(address != pool.deployed.address for _, address in self._removed_routes):
                self._removed_pools.remove(pool)
                await pool.backend.close()

    def _follow_members(self, pools: Mapping[str, ServedPool], taken: Collection[str]) -> None:
        owners: dict[str, list[str]] = {}
        for pool, served in sorted(pools.items()):
            for name in served.listing.types if served.listing else ():
                owners.setdefault(name, []).append(pool)
        self._warn_of_clashes(owners, taken)
        owners = {name: found for name, found in owners.items() if name not in taken}
        routes = {}
        for name, member in self.members.items():
            if owners.get(name, [None])[0] == member.pool:
                routes[name] = member.route
            else:
                self._gateway.remove(name)
                self._removed_routes.append(
                    (member.route, self.pools[member.pool].deployed.address)
                )
        members = {}
        for name, found in owners.items():
            served, clash = pools[found[0]], _clash(name, found) if found[1:] else None
            route = self._route(name, found[0], served, routes.get(name))
            failure = None if served.deployed.running else served.deployed.failure
            refusal = clash or (failure and f"The pool of model {name!r} has failed: {failure}")
            route.refuse(ModelUnavailable(refusal) if refusal else None)
            members[name] = Member(found[0], route, clash)
        self.members = members

    def _route(self, name: str, pool: str, served: ServedPool, route: Route | None) -> Route:
        assert served.listing
        config, kind = served.listing.config, served.listing.types[name]
        before = self.pools[pool].listing if route else None
        if route and before and before.types[name] == kind and before.config is config:
            return route
        model = config.model(name, kind) if kind else stand_in("unknown", min_replicas=0)
        if route is None:
            return self._gateway.add(name, model, served.backend.of_model(name), pool)
        self._gateway.configure(name, model)
        return route

    def _warn_of_clashes(self, owners: Mapping[str, list[str]], taken: Collection[str]) -> None:
        warnings = [
            f"Model {name!r} is given twice: the one outside any pool answers, and the one in "
            f"pool {found[0]!r} does not."
            if name in taken
            else _clash(name, found)
            for name, found in owners.items()
            if found[1:] or name in taken
        ]
        for warning in warnings:
            if warning not in self.warnings:
                logger.warning(warning)
        self.warnings = warnings


def _connect(pool: Deployed) -> HandleBackend:
    return HandleBackend(pool.application, DeploymentHandle(pool.deployment, pool.application))


def _clash(name: str, pools: list[str]) -> str:
    listed = " and ".join(map(repr, pools))
    return f"Model {name!r} is in the pools {listed}, so none answers for it. Rename or remove one."


def _listing_of(pool: Deployed, by_replica: Mapping[str, Listing]) -> Listing | None:
    """With the newest config that runs. Replicas that have it may be a scan apart."""
    running = [name for name in pool.running if name in by_replica]
    listings = [by_replica[name] for name in running if pool.replicas[name].is_current]
    if not (listings := listings or [by_replica[name] for name in running[:1]]):
        return None
    types = {name: kind for listing in listings for name, kind in listing.types.items()}
    return Listing(listings[0].config, types)
