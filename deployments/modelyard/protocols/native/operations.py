"""Health, readiness, status and metrics. None of them wakes a sleeping model."""

import asyncio
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response

from modelyard.core.status import ModelStatus, PoolStatus
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.native.sample_status import capture_json, shadow_json
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_text import json_response


async def health(gateway: Gateway, request: Request) -> Response:
    return json_response({"status": "ok"})


async def readiness(gateway: Gateway, request: Request) -> Response:
    gateway.check_running()
    unready = await gateway.unready_models()
    if not unready:
        return json_response({"status": "ready"})
    models = {name: model.state for name, model in unready.items()}  # No errors: it needs no key.
    return json_response({"error": f"Not ready: {', '.join(models)}.", "models": models}, 503)


async def status(gateway: Gateway, request: Request) -> Response:
    models = {name: _to_json(model) for name, model in (await gateway.status()).items()}
    for name, config in gateway.config.models.items():
        if name in models:
            models[name]["labels"] = config.labels
    pools = {name: _pool_to_json(pool) for name, pool in (await gateway.pools()).items()}
    return json_response({"models": models, "pools": pools, "warnings": await gateway.warnings()})


async def metrics(gateway: Gateway, request: Request) -> Response:
    page = await asyncio.to_thread((await gateway.metrics()).text)
    return Response(page, media_type="text/plain; version=0.0.4")


def _to_json(model: ModelStatus) -> dict[str, object]:
    replicas = [{"node": one.node, "pid": one.pid, **asdict(one.host)} for one in model.replicas]
    for replica in replicas:
        replica["failed_versions"] = {str(n): why for n, why in replica["failed_versions"].items()}
        del replica["shadow"], replica["capture"]
    return {
        "type": model.type,
        "state": model.state,
        "error": model.error,
        "warnings": model.warnings,
        "versions": model.versions,
        "tasks": model.ready_host and model.ready_host.tasks,
        "context": model.ready_host and model.ready_host.context,
        "shadow": shadow_json(model),
        "capture": capture_json(model),
        "replicas": replicas,
        "revision": model.revision,
        "change": model.change and asdict(model.change),
        "pool": model.pool,
        "memory_bytes": model.memory_bytes,
    }


def _pool_to_json(pool: PoolStatus) -> dict[str, object]:
    counts = {key: value for key, value in vars(pool).items() if key != "deployment"}
    return _to_json(pool.deployment) | counts


ROUTES = [
    endpoint("GET", "/healthz", health),
    endpoint("GET", "/readyz", readiness),
    endpoint("GET", "/v1/status", status),
    endpoint("GET", "/metrics", metrics),
]
