"""Without Ray: which pooled models get routes, given what Serve and the replicas say."""

import asyncio
from types import SimpleNamespace

import pytest

from modelyard import ModelUnavailable, NotFound
from modelyard.config.pools import parse_pool
from modelyard.config.schema import ClusterConfig
from modelyard.core.calls import Reply
from modelyard.gateway.gateway import Gateway
from modelyard.serve.deployments import Deployed, ServeReplica
from modelyard.serve.pool_discovery import PoolDiscovery
from modelyard.serve.pool_replica import Listing, PoolReplica
from modelyard.serve.pool_router import HELD, PoolRouter
from modelyard.telemetry.exposition import take_snapshot


class Backend:
    """Answers with its pool's name."""

    def __init__(self, deployed):
        self.pool, self.closed = deployed.application, False

    def of_model(self, name):
        return self

    async def answer(self, calls):
        return [Reply(self.pool, 1)]

    def keep_last_replicas(self):
        pass

    async def close(self):
        self.closed = True


@pytest.fixture
def gateway():
    return Gateway(ClusterConfig(), {}, None)


@pytest.fixture
def discovery(gateway):
    return PoolDiscovery(gateway, Backend)


def follow(discovery, taken=(), **pools):
    """A pool with None for its names has no running replica."""
    running = {"r": ServeReplica("RUNNING", "node", True)}
    deployed = {
        pool: Deployed(pool, "_pool", {}, "1", {} if names is None else running)
        for pool, names in pools.items()
    }
    config = parse_pool({"source": "/models"})
    listings = {
        (pool, "_pool"): {"r": Listing(config, dict.fromkeys(names or (), "tflite"))}
        for pool, names in pools.items()
    }
    discovery.follow(deployed, listings, taken, {"node"})


async def test_no_model_is_a_404_while_its_pool_starts_or_restarts(gateway, discovery):
    follow(discovery, small=None)
    with pytest.raises(ModelUnavailable, match="'small' is still starting"):
        gateway.route("a")
    follow(discovery, small="ab")
    follow(discovery, small=None)
    assert await gateway.describe("a") == "small"
    backend = discovery.pools["small"].backend
    follow(discovery)
    await discovery.finish_removed(())
    assert backend.closed
    with pytest.raises(NotFound):
        gateway.route("a")


async def test_a_name_that_clashes_is_reported_and_never_answered_by_the_wrong_model(
    gateway, discovery
):
    follow(discovery, taken="c", one="abc", two="b")
    assert list(gateway.config.models) == ["a", "b"]
    with pytest.raises(ModelUnavailable, match="in the pools 'one' and 'two'"):
        await gateway.describe("b")
    assert ["'b' is in the pools" in one for one in discovery.warnings] == [True, False]
    assert "'c' is given twice" in discovery.warnings[1]
    follow(discovery, one="ac", two="b")
    assert [await gateway.describe(name) for name in "abc"] == ["one", "two", "one"]
    assert not discovery.warnings


async def test_a_thousand_models_cost_a_series_each_and_make_no_long_message(gateway, discovery):
    def series():
        return sum(len(family.samples) for family in take_snapshot())

    before, names = series(), [f"many-{number}" for number in range(1000)]
    follow(discovery, many=names)
    for name in names:
        await gateway.describe(name)
    assert 1000 < series() - before < 1030
    with pytest.raises(NotFound, match="many-49, and 950 more"):
        gateway.route("other")


async def test_a_call_goes_to_the_replica_that_holds_its_model_or_else_by_its_name():
    replicas = [
        SimpleNamespace(replica_id=SimpleNamespace(unique_id=name), routing_stats={})
        for name in "xyz"
    ]

    async def chosen(model, candidates):
        metadata = SimpleNamespace(multiplexed_model_id=model)
        request = SimpleNamespace(metadata=metadata, routing_context=SimpleNamespace())
        [[replica]] = await PoolRouter.choose_replicas(None, candidates, request)
        return replica.replica_id.unique_id

    models = [str(number) for number in range(60)]
    choices = [await chosen(model, replicas) for model in models]
    assert min(map(choices.count, "xyz")) >= 10
    assert [await chosen(model, replicas[::-1]) for model in models] == choices
    replicas[0].routing_stats = {HELD: models}
    assert {await chosen(model, replicas) for model in models} == {"x"}


async def test_requests_that_share_a_call_each_count_for_autoscaling():
    started, finished = asyncio.Event(), asyncio.Event()

    async def answer(model, calls):
        started.set()
        await finished.wait()

    replica = object.__new__(PoolReplica)
    replica._pool = SimpleNamespace(answer=answer, close=lambda: None)
    call = asyncio.create_task(replica.answer("a", [None] * 96))
    await started.wait()
    assert await replica.record_autoscaling_stats() == {"backlog": 1.5}
    finished.set()
    await call
    assert await replica.record_autoscaling_stats() == {"backlog": 0}
