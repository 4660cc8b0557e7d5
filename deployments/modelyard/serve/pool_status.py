"""The status of pools and of their models, from their replicas' notes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from modelyard.config.pools import valid_pool
from modelyard.core.status import ModelStatus, PoolReport, PoolStatus, ReplicaStatus
from modelyard.serve.deployments import stand_in
from modelyard.serve.pool_discovery import Member, ServedPool
from modelyard.serve.pool_replica import REPORT
from modelyard.serve.replica_store import notes_by_deployment
from modelyard.serve.status_store import model_status


class _Reading(NamedTuple):
    deployment: ModelStatus
    reports: list[tuple[str, PoolReport]]
    """Each with its replica's node."""


def read_pools(pools: Mapping[str, ServedPool]) -> dict[str, PoolStatus]:
    statuses = {}
    for name, (deployment, reports) in _read(pools).items():
        listing = pools[name].listing
        held = [(model, one) for _, report in reports for model, one in report.models.items()]
        statuses[name] = PoolStatus(
            deployment,
            max_memory=listing.config.max_memory if listing else None,
            memory_bytes=sum(one.bytes for _, one in held),
            models=len(listing.types) if listing else 0,
            loaded=len({model for model, one in held if one.host.state == "ready"}),
        )
    return statuses


def read_members(
    pools: Mapping[str, ServedPool], members: Mapping[str, Member]
) -> dict[str, ModelStatus]:
    readings = _read(pools)
    mentioned = {
        name
        for reading in readings.values()
        for _, report in reading.reports
        for name in (*report.models, *report.errors, *report.lost_states)
    }
    # Each probe reads these, and most of a thousand models differ only in name.
    alike: dict[object, ModelStatus] = {}
    statuses = {}
    for name, member in members.items():
        key = name if name in mentioned else (member.pool, member.route.config.type, member.clash)
        if member.pool in readings:
            if key not in alike:
                alike[key] = _member_status(name, member, readings[member.pool])
            statuses[name] = alike[key]
    return statuses


def _read(pools: Mapping[str, ServedPool]) -> dict[str, _Reading]:
    if not pools:
        return {}
    all_notes, all_reports = notes_by_deployment("status"), notes_by_deployment(REPORT)
    readings = {}
    for name, pool in pools.items():
        deployed = pool.deployed
        config = pool.listing.config if pool.listing else valid_pool(deployed.keys)
        notes = all_notes.get(deployed.address, {})
        status = model_status(deployed, config.as_model if config else stand_in("pool"), notes)
        if status.state == "ready" and not pool.listing:
            status = replace(status, state="loading")  # Until discovery's next look.
        reports = [
            (notes[replica].node, report)
            for replica, report in all_reports.get(deployed.address, {}).items()
            if replica in notes and replica not in deployed.stopping
        ]
        readings[name] = _Reading(status, reports)
    return readings


def _member_status(name: str, member: Member, reading: _Reading) -> ModelStatus:
    pool, reports = reading
    held = [(node, report.models[name]) for node, report in reports if name in report.models]
    hosts = [one.host for _, one in held]
    errors = [member.clash, *(r.errors.get(name) for _, r in reports), *(h.error for h in hosts)]
    error = next(filter(None, errors), None)
    if hosts and not member.clash:
        state = "ready" if any(host.state == "ready" for host in hosts) else "loading"
    elif error or pool.state == "ready":
        state = "failed" if error else "sleeping"
    else:
        state, error = pool.state, pool.error
    return ModelStatus(
        member.route.config.type,
        state,  # type: ignore[arg-type]
        error,
        [ReplicaStatus(node, one.pid, one.host) for node, one in held],
        pool.revision,
        pool=member.pool,
        memory_bytes=max((one.bytes for _, one in held), default=0) or None,
        history=tuple(r.lost_states[name] for _, r in reports if name in r.lost_states),
    )
