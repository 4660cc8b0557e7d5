from modelyard.config.pools import parse_pool
from modelyard.serve.pool_replica import PoolReplica
from modelyard.serve.pool_router import HELD


async def test_a_busy_replica_lets_others_take_over_all_but_its_stateful_models(yard):
    yard.write("plain")
    yard.write("counter", stateful=True)
    await yard.start()
    await yard.ask("plain")
    await yard.ask("counter")
    replica = object.__new__(PoolReplica)
    replica._pool, replica._config = yard.pool, parse_pool({"source": "a", "max_replicas": 2})

    replica._open_requests = 32
    assert await replica.record_routing_stats() == {HELD: ["counter", "plain"]}
    replica._open_requests = 33
    assert await replica.record_routing_stats() == {HELD: ["counter"]}
    del replica._pool  # The fixture closes it.
