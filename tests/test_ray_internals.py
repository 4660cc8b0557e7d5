"""What `modelyard.ray_internals` relies on. A failure here names what a new Ray has changed.

The clusters of tests/changes and tests/faults show that it all works together.
"""

import ast
import inspect
import operator
import pkgutil
import re
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

from modelyard import ray_internals

SERVE = "ray.serve._private."
ROUTER = SERVE + "router:AsyncioRouter"
REPLICA = SERVE + "replica:Replica"
METRICS = SERVE + "replica:ReplicaMetricsManager"
CONTROLLER = SERVE + "controller:ServeController"
HAPROXY = SERVE + "haproxy:HAProxyManager.__ray_actor_class__"
STORE = "ray.experimental.internal_kv:_internal_kv_"

# For each of our names: parts of Ray, and what the source of each must hold.
RELIED_ON = {
    "HEAD_NODE_RESOURCE": {"ray._common.constants": ['"node:"', '+ "__internal_head__"']},
    "validate_route_prefix": {SERVE + "utils:validate_route_prefix": ["raise ValueError"]},
    "store_put": {STORE + "put": ["key:", "value:", "namespace:"]},
    "store_get": {STORE + "get": ["key:", "namespace:"]},
    "store_keys": {STORE + "list": ["prefix:", "namespace:", "-> List[bytes]"]},
    "store_delete": {STORE + "del": ["key:", "namespace:"]},
    "serve_details": {
        "ray.serve.context:_get_global_client": ["raise_if_no_controller_running: bool"],
        SERVE + "client:ServeControllerClient.__init__": ["self._controller"],
        CONTROLLER + ".get_serve_instance_details": ["deployed_app_config=", "controller_info="],
        SERVE + "deployment_state": ["to be scheduled", "target_version=", "required_resources="],
    },
    "code_version": {
        SERVE + "deploy_utils:get_app_code_version": ["app_config: ServeApplicationSchema"],
        SERVE + "application_state:ApplicationState": ["get_app_code_version(config)"],
    },
    "dashboard_credentials": {
        "ray._private.authentication.http_token_authentication": [
            "from ray._raylet import AuthenticationTokenLoader",
            ".get_token_for_http_header(",
        ]
    },
    "method_of": {
        "ray.serve.handle:DeploymentHandle.options": ["_by_reference:", "request_serialization:"],
        SERVE + "request_router.replica_wrapper:RunningReplica": ["metadata._by_reference"],
    },
    "allow_blocking_calls": {
        "ray.serve.handle:DeploymentHandle._init": ["create_init_handle_options(**kwargs)"],
        SERVE + "handle_options:InitHandleOptionsBase": ["_run_router_in_separate_loop:"],
    },
    "remember_replicas": {
        SERVE + "router:CurrentLoopRouter.__init__": ["self._asyncio_router ="],
        SERVE + "router:SingletonThreadRouter.__init__": ["self._asyncio_router ="],
        ROUTER + ".__init__": ["self._event_loop", "self.update_deployment_targets"],
        ROUTER + ".update_deployment_targets": [".running_replicas"],
        SERVE + "router:SharedRouterLongPollClient": ["router.update_deployment_targets("],
        SERVE + "long_poll:LongPollClient": ["callback = self.key_listeners[key]"],
    },
    "close_handle": {
        ROUTER + ".__init__": ["self.long_poll_client = LongPollClient("],
        SERVE + "long_poll:LongPollClient": ["def stop(self)"],
    },
    "DirectIngress": {
        SERVE + "http_util:configure_http_middlewares": ["HTTP_PROXY_CALLBACK_IMPORT_PATH"],
        SERVE + "http_util:_apply_middlewares": ["[Middleware(RequestIdMiddleware)] + middlewares"],
        SERVE + "http_util:RequestIdMiddleware": ["self._app = app"],
        REPLICA + "._maybe_start_direct_ingress_servers": [
            "configure_http_middlewares(",
            "self._direct_ingress_asgi,",
        ],
        REPLICA + ".__init__": [
            f"self.{name}"
            for name in ("_metrics_manager", "_deployment_config", "_route_prefix", "_http_options")
        ],
        REPLICA + "._direct_ingress_asgi": ['scope["root_path"] = root_path + self._route_prefix'],
        REPLICA: ["run_user_code_in_separate_thread=RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD"],
        METRICS + "._change_num_ongoing_requests": [".protocol", ".is_direct_ingress"],
        METRICS + ".record_request_metrics": ["route:", "latency_ms:", "is_error:"],
        METRICS + ".record_ingress_request_metrics": ["app_name:", "deployment_name:", "method:"],
        "ray.serve.context:_RequestContext": ['route: str = ""\n    request_id: str', "app_name:"],
        "ray.serve.context:_get_serve_request_context": ["_serve_request_context.get()"],
    },
    "haproxy_binary": {SERVE + "haproxy:_resolve_haproxy_binary": ["raise FileNotFoundError"]},
    "StartingController": {
        CONTROLLER + ".__init__": [
            "http_options: HTTPOptions",
            "grpc_options: Optional[gRPCOptions]",
            "call_function_from_import_path(RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH)",
            "self._ha_proxy_enabled = RAY_SERVE_ENABLE_HA_PROXY",
            "HAProxyManager if self._ha_proxy_enabled else ProxyActor",
        ],
        CONTROLLER + ".run_control_loop_step": ["if self._shutting_down:", "self.shutdown()"],
        SERVE + "proxy_state:ActorProxyWrapper": [
            "proxy_actor_class.options(",
            "label_selector={ray._raylet.RAY_NODE_ID_KEY: node_id}",
        ],
        SERVE + "application_state:ApplicationState": ["build_serve_application.options("],
        SERVE + "deployment_scheduler": ["actor_def.options("],
        HAPROXY + ".__init__": [
            "self._haproxy_start_task = self.event_loop.create_task(self._haproxy.start())",
            "self._reload_lock =",
            "self._received_target_groups_broadcast =",
        ],
        HAPROXY + "._update_haproxy_backends": [
            "self._create_backend_config(target_group, fallback_target)",
            "self._haproxy.set_backend_configs(",
            "await self._reload_haproxy()",
        ],
        HAPROXY + "._reload_haproxy": ["self._reload_lock:", "await self._haproxy_start_task"],
        HAPROXY + "._target_to_server": ["target.ip == self._node_ip_address"],
        SERVE + "haproxy": ["env.from_string(HAPROXY_CONFIG_TEMPLATE)"],
        SERVE + "haproxy_templates": [
            "    option abortonclose\n    option splice-request\n",
            "\nbackend default_backend\n    http-request return status 404",
        ],
        SERVE + "haproxy:HAProxyApi.start": ["self._proc = await"],
        SERVE + "haproxy:HAProxyApi._save_server_state": ["self.cfg.server_state_file"],
    },
}
SOURCE = Path(ray_internals.__file__).parent


def source_of(part):
    if "__ray_actor_class__" in part:  # Its module names the actor's wrapper, not the class.
        return inspect.getsource(inspect.unwrap(pkgutil.resolve_name(part)))
    return inspect.getsource(pkgutil.resolve_name(part))


@pytest.mark.parametrize(
    ("name", "part"), [(name, part) for name, parts in RELIED_ON.items() for part in parts]
)
def test_ray_still_has_what_is_relied_on(name, part):
    advice = f"Ray has changed {part}: bring ray_internals.{name} into line with it."
    try:
        rest = source_of(part)
    except (ImportError, AttributeError) as error:
        pytest.fail(f"{advice} {error}")
    assert [text for text in RELIED_ON[name][part] if text not in rest] == [], advice


def test_everything_in_the_module_is_in_the_table():
    tree = ast.parse(inspect.getsource(ray_internals))
    defined = {node.name for node in tree.body if hasattr(node, "name") and node.name[0] != "_"}
    assert defined | {"HEAD_NODE_RESOURCE", "validate_route_prefix"} == RELIED_ON.keys()


def test_serve_still_reads_every_variable_that_is_set_for_it():
    from modelyard.serve import early_visits, haproxy, variables

    set_for_it = {
        early_visits.VARIABLE,
        *haproxy.haproxy_variables(set()),
        *variables.ingress_environment()["env_vars"],
        *variables.model_environment()["env_vars"],
    }
    constants = source_of(SERVE + "constants")
    assert [n for n in set_for_it if n.startswith("RAY_") and f'"{n}"' not in constants] == []


def test_variables_that_the_controller_sets_late_reach_it_and_what_it_starts():
    script = """
        import ray
        from ray.serve._private import application_state, controller, proxy_state
        from modelyard.ray_internals import StartingController

        variables = {"RAY_SERVE_ENABLE_HA_PROXY": "1", "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": "7"}
        ray.remote_function.RemoteFunction.options = lambda self, **options: options
        StartingController.set_variables(None, variables)
        assert controller.RAY_SERVE_ENABLE_HA_PROXY and controller.RAY_SERVE_ENABLE_DIRECT_INGRESS
        assert proxy_state.RAY_SERVE_FALLBACK_PROXY_HTTP_PORT == 7
        own = {"env_vars": {"A": "b"}, "pip": ["c"]}
        options = application_state.build_serve_application.options(runtime_env=own)
        assert options["runtime_env"] == {"env_vars": {**variables, "A": "b"}, "pip": ["c"]}
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


@pytest.mark.parametrize("withdrawn_first", [True, False])
def test_a_handle_keeps_its_replicas_whenever_serve_withdraws_them(withdrawn_first):
    router = Mock(_event_loop=Mock(call_soon_threadsafe=operator.call))
    router.long_poll_client.key_listeners, update = {}, router.update_deployment_targets
    handle = Mock(options=lambda: Mock(_router=Mock(_asyncio_router=router)))
    keep = ray_internals.remember_replicas(handle)
    router.update_deployment_targets(running := Mock(running_replicas=["one"]))
    withdraw = partial(router.update_deployment_targets, Mock(running_replicas=[]))
    for step in (withdraw, keep) if withdrawn_first else (keep, withdraw):
        step()
    update.assert_called_with(running)


def test_no_other_module_reaches_into_ray():
    private = re.compile(
        r"\b(ray|serve)(\.\w+)*\._[a-z]|\bfrom ray\S* import .*\b_[a-z]|internal_kv|__internal"
        r"|\b_by_reference\b|\bhandle\._[a-z]|\b_run_router_in"
    )
    reaching = {path.name for path in SOURCE.rglob("*.py") if private.search(path.read_text())}
    assert reaching == {"ray_internals.py"}
