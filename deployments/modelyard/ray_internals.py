"""All that Modelyard uses of Ray beyond its public interface.

Any release of Ray may change these. tests/test_ray_internals.py says which one has changed.
What only Serve's controller needs is imported there, so that replicas start without it.
"""

import asyncio
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray.actor import ActorClass
from ray.experimental import internal_kv
from ray.remote_function import RemoteFunction
from ray.serve._private import constants
from ray.serve._private.common import RequestMetadata, RequestProtocol
from ray.serve._private.deploy_utils import get_app_code_version
from ray.serve._private.tracing_utils import is_tracing_enabled
from ray.serve._private.utils import validate_route_prefix as validate_route_prefix
from ray.serve.config import HTTPOptions, gRPCOptions
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import ServeApplicationSchema

HEAD_NODE_RESOURCE = "node:__internal_head__"

_NAMESPACE = b"modelyard"
_CONTROLLER_SECONDS = 10


# Ray's key-value store. Each of these blocks on its control plane.


def store_put(key: str, value: bytes) -> None:
    internal_kv._internal_kv_put(key, value, namespace=_NAMESPACE)


def store_get(key: str) -> bytes | None:
    return internal_kv._internal_kv_get(key, namespace=_NAMESPACE)


def store_keys(prefix: str) -> list[str]:
    return [key.decode() for key in internal_kv._internal_kv_list(prefix, namespace=_NAMESPACE)]


def store_delete(key: str) -> None:
    internal_kv._internal_kv_del(key, namespace=_NAMESPACE)


# Asking Serve.


def serve_details() -> dict[str, Any]:
    """What `GET /api/serve/applications/` answers; nothing where Serve does not run.

    Unlike `serve.status`, it has each application's config, and gives up on a dead controller.
    """
    client: Any = ray.is_initialized() and serve.context._get_global_client(False)
    if not client:
        return {}
    asked = client._controller.get_serve_instance_details.remote()
    return dict(ray.get(asked, timeout=_CONTROLLER_SECONDS))


def code_version(application: Mapping[str, Any]) -> str:
    """Of an application's config. When it changes, all its deployments restart."""
    return get_app_code_version(ServeApplicationSchema.model_validate(application))


def dashboard_credentials(any_mode: bool) -> dict[str, str]:
    """Ray's token as a header. `any_mode` sends it even if RAY_AUTH_MODE does not ask to."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    return dict(AuthenticationTokenLoader.instance().get_token_for_http_header(any_mode))


# Handles and requests.


def method_of(handle: DeploymentHandle[Any], name: str, *, stream: bool, by_grpc: bool) -> Any:
    """Without `by_grpc` it makes actor calls, which take arguments of any size."""
    return handle.options(
        method_name=name,
        stream=stream,
        _by_reference=not by_grpc,
        request_serialization="pickle",
        response_serialization="pickle",
    )


def allow_blocking_calls(handle: DeploymentHandle[Any]) -> None:
    """Under Ray's high-throughput settings, a handle's default is to need an event loop."""
    if not handle.is_initialized:
        handle._init(_run_router_in_separate_loop=True)


def remember_replicas(handle: DeploymentHandle[Any]) -> Callable[[], None]:
    """Gives a function that keeps the handle on its last replicas, though Serve withdraws them.

    A replica that is draining still answers, but Serve sends it nothing more. The withdrawal may
    come before that function is called, or after.
    """
    router = handle.options()._router._asyncio_router  # type: ignore[union-attr]
    update = router.update_deployment_targets
    last, is_kept = None, False

    def remember(targets: Any) -> None:
        nonlocal last
        if targets.running_replicas:
            last = targets
        update(last if last and is_kept else targets)

    def restore() -> None:
        nonlocal is_kept
        is_kept = True
        if last:
            router._event_loop.call_soon_threadsafe(update, last)

    router.update_deployment_targets = remember
    # Until the router joins the process's shared long poll, it has one of its own.
    listeners = router.long_poll_client.key_listeners
    listeners.update({key: remember for key, listener in listeners.items() if listener == update})
    return restore


async def close_handle(handle: DeploymentHandle[Any]) -> None:
    """Also ends the long poll of its router, which would keep the router alive."""
    handle._router._asyncio_router.long_poll_client.stop()  # type: ignore[union-attr]
    await handle.shutdown_async()


class DirectIngress:
    """The replica behind the HTTP server that HAProxy calls, for requests that go around Serve."""

    def __init__(self, app: Any) -> None:
        """`app` is what Serve gives to the first middleware."""
        self._replica = app._app.__self__
        self._metrics = self._replica._metrics_manager
        self._application = serve.get_replica_context().app_name
        self._request = RequestMetadata(
            "", "", _request_protocol=RequestProtocol.HTTP, is_direct_ingress=True
        )

    @property
    def bypassable_prefix(self) -> str | None:
        """The route prefix, unless a setting asks Serve to log, trace, time or count requests.

        Nor can it be bypassed when the ingress's code runs on another loop than this server.
        """
        replica = self._replica
        settings = replica._deployment_config
        return (
            None
            if dict(settings.logging_config or {}).get("enable_access_log", True)
            or settings.max_queued_requests != -1
            or replica._http_options.request_timeout_s
            or is_tracing_enabled()
            or constants.RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD
            else replica._route_prefix
        )

    def begin(self, route: str, request_id: str) -> None:
        """Autoscaling and draining then count the request, and log lines have its id."""
        context = serve.context._RequestContext(route, request_id, app_name=self._application)
        serve.context._serve_request_context.set(context)  # type: ignore[arg-type]
        self._metrics.inc_num_ongoing_requests(self._request)

    def end(self, route: str, status: int, seconds: float) -> None:
        self._metrics.dec_num_ongoing_requests(self._request)
        self._metrics.record_request_metrics(route=route, latency_ms=1000 * seconds, is_error=False)
        self._metrics.record_ingress_request_metrics(
            protocol=RequestProtocol.HTTP,
            method="POST",
            route=route,
            app_name=self._application,
            deployment_name=self._replica._deployment_id.name,
            latency_ms=1000 * seconds,
            is_error=status >= 400,
            status_code=str(status),
        )


# Within Serve's controller.


def haproxy_binary() -> str:
    """Raises `FileNotFoundError`."""
    from ray.serve._private.haproxy import _resolve_haproxy_binary

    return _resolve_haproxy_binary()


class StartingController:
    """Made in the callback that the controller calls before it starts anything."""

    def __init__(self) -> None:
        self._module: Any = importlib.import_module("ray.serve._private.controller")
        frames = (caller.frame.f_locals for caller in inspect.stack(0))
        arguments = next(
            f for f in frames if isinstance(f.get("self"), self._module.ServeController)
        )
        self._controller = arguments["self"]
        self.http_options: HTTPOptions = arguments["http_options"]
        self.grpc_options: gRPCOptions = arguments["grpc_options"] or gRPCOptions()

    def set_variables(self, variables: Mapping[str, str]) -> None:
        """As if `controller_options` had held them: for it, and for all that it starts."""
        os.environ.update(variables)
        before = dict(vars(constants))
        after = vars(importlib.reload(constants))
        changed = [name for name in before if name.isupper() and before[name] != after[name]]
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("ray.serve."):
                vars(module).update({name: after[name] for name in changed if name in vars(module)})
        for kind in (ActorClass, RemoteFunction):
            kind.options = _with_variables(kind.options, variables)  # type: ignore[method-assign]

    def choose_proxies(
        self, uses_haproxy: Callable[[str], bool], prepare: Callable[[], None], unrouted_rule: str
    ) -> None:
        """`uses_haproxy` is given a node's id as its proxy starts. `prepare` runs in the proxy.

        `unrouted_rule` is a line of HAProxy's config, for a request that no application takes.
        """
        haproxy, python = _supervised_haproxy(prepare, unrouted_rule), self._module.ProxyActor

        class EitherProxy:
            @staticmethod
            def options(**options: Any) -> Any:
                (node,) = options["label_selector"].values()
                return (haproxy if uses_haproxy(node) else python).options(**options)

        self._module.HAProxyManager = EitherProxy

    def delay_shutdown(self, may_begin: Callable[[], bool]) -> None:
        """Once a shutdown is asked for, the control loop calls `may_begin` until it says so."""
        shutdown = self._controller.shutdown
        self._controller.shutdown = lambda: may_begin() and shutdown()


def _with_variables(options_method: Any, variables: Mapping[str, str]) -> Any:
    def options(self: object, **given: Any) -> Any:
        environment = dict(given.get("runtime_env") or {})
        environment["env_vars"] = {**variables, **environment.get("env_vars", {})}
        return options_method(self, **{**given, "runtime_env": environment})

    return options


def _edit_haproxy_template(unrouted_rule: str) -> None:
    haproxy: Any = importlib.import_module("ray.serve._private.haproxy")
    # After it has spliced a body, HAProxy 2.8 misses the client's leaving, and spins.
    template = haproxy.HAPROXY_CONFIG_TEMPLATE.replace("    option splice-request\n", "")
    unrouted = "\nbackend default_backend\n"
    rule = f"{{% raw %}}    {unrouted_rule}{{% endraw %}}\n"
    haproxy.HAPROXY_CONFIG_TEMPLATE = template.replace(unrouted, unrouted + rule)


def _supervised_haproxy(prepare: Callable[[], None], unrouted_rule: str) -> Any:
    from ray.serve._private.haproxy import HAProxyManager

    class SupervisedHAProxy(HAProxyManager.__ray_actor_class__):  # type: ignore[misc, name-defined]
        """Restarts a dead HAProxy at once. Serve would replace this whole actor, much later."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            prepare()
            _edit_haproxy_template(unrouted_rule)
            super().__init__(*arguments, **options)
            self._has_routes = asyncio.Event()
            self._haproxy_start_task.cancel()  # type: ignore[has-type]
            self._haproxy_start_task = self.event_loop.create_task(self._start_with_routes())
            self._supervisor = self.event_loop.create_task(self._supervise())

        async def shutdown(self) -> None:
            self._supervisor.cancel()
            await super().shutdown()

        async def _start_with_routes(self) -> None:
            """Without its routes HAProxy answers 404, which clients do not retry."""
            await self._has_routes.wait()
            await self._haproxy.start()

        async def _reload_haproxy(self) -> None:
            if self._received_target_groups_broadcast:
                self._has_routes.set()
                await super()._reload_haproxy()

        def _create_backend_config(self, group: Any, fallback: Any) -> Any:
            """An ingress on another node's loopback is reached through the fallback proxy."""
            if self._http_options.host != "0.0.0.0":
                local = [one for one in group.targets if one.ip == self._node_ip_address]
                group = group.model_copy(update={"targets": local})
            return super()._create_backend_config(group, fallback)

        async def _supervise(self) -> None:
            await self._haproxy_start_task
            while True:
                await (process := self._haproxy._proc).wait()
                # A reload ends a process too, and has named its successor when it lets go.
                async with self._reload_lock:
                    if self._haproxy._proc is process:
                        self._forget_server_states()
                        await self._haproxy.start()

        def _forget_server_states(self) -> None:
            """They are from the last reload, and may say "down"."""
            Path(self._haproxy.cfg.server_state_file).unlink(missing_ok=True)

    return ray.remote(num_cpus=0)(SupervisedHAProxy)
