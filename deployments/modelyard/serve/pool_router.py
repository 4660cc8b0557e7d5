"""Chooses a pool's replica for a call.

Serve's own multiplexed routing holds back a second call for a model that no replica has reported
yet, and then may load it twice. A hash of the name gives every ingress the same choice at once.
"""

from hashlib import blake2b

from ray import serve
from ray.serve.request_router import (
    FIFOMixin,
    MultiplexMixin,
    PendingRequest,
    RequestRouter,
    RunningReplica,
)

HELD = "models"
"""In a replica's routing stats."""


class PoolRouter(FIFOMixin, MultiplexMixin, RequestRouter):
    """The mixins give the chosen replica to a call for the same model."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True  # If that replica is full.
        if len(candidate_replicas) < 2:
            return [candidate_replicas]
        model = pending_request.metadata.multiplexed_model_id
        holders = [one for one in candidate_replicas if model in one.routing_stats.get(HELD, ())]

        def weight(replica: RunningReplica) -> bytes:
            return blake2b(f"{replica.replica_id.unique_id} {model}".encode()).digest()

        return [[max(holders or candidate_replicas, key=weight)]]


def behind_a_root(pool: serve.Application) -> serve.Application:
    """Under HAProxy, Serve refuses a router on an application's root, even one with no route."""
    never_started = {"min_replicas": 0, "initial_replicas": 0, "max_replicas": 1}
    root = serve.deployment(
        name="_root", autoscaling_config=never_started, ray_actor_options={"num_cpus": 0}
    )
    return root(_Root).bind(pool)


class _Root:
    def __init__(self, pool: object) -> None:
        """Nothing calls it, so it has no replica."""
