import re

import pytest
from starlette.testclient import TestClient

from modelyard.config.exposure import exposure_warning
from modelyard.config.schema import parse_config
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from tests.fixtures.cluster import shipped_args


def client_with(keys):
    config = parse_config(shipped_args())
    gateway = Gateway(config, dict.fromkeys(config.models), Observer(dict, dict))
    return TestClient(build_http_app(gateway, ApiKeys(keys)))


def test_only_the_health_probes_and_the_consoles_files_are_open():
    client = client_with("secret")
    paths = [re.sub(r"\{.*?\}", "x", route.path) for route in client.app.routes] + ["/nowhere"]
    open_paths = {
        path
        for path in paths
        for method in ("GET", "POST")
        if client.request(method, path).status_code != 401
    }
    probes = {"/healthz", "/readyz", "/ping", "/v2/health/live", "/v2/health/ready"}
    assert {p for p in open_paths if not p.startswith("/console/")} == probes | {"/", "/docs"}


@pytest.mark.parametrize(
    ("keys", "headers", "status"),
    [
        ("one, two", {"Authorization": "Bearer two"}, 200),
        ("one, two", {"X-API-Key": "one"}, 200),
        ("one, two", {"Authorization": "Bearer on"}, 401),
        ("one, two", {"Authorization": "Basic one"}, 401),
        ("one,,", {"Authorization": "Bearer "}, 401),
        ("one", {"Authorization": "Bearer é".encode()}, 401),
        ("", {}, 401),
        (None, {}, 200),
    ],
)
def test_a_request_passes_with_any_listed_key_and_no_other(keys, headers, status):
    assert client_with(keys).get("/v1/models", headers=headers).status_code == status


def test_the_openapi_document_has_every_api_route():
    client = client_with(None)
    documented = client.get("/openapi.json").json()["paths"]
    for route in client.app.routes:
        if route.path.startswith(("/v1", "/v2")):
            assert any(route.path_regex.match(path) for path in documented), route.path


@pytest.mark.parametrize(
    ("config", "has_keys", "warned"),
    [
        ({"http_options": {"host": "127.0.0.1"}}, False, False),
        ({}, False, True),
        ({"http_options": {"host": "0.0.0.0"}}, True, False),
        (
            {"http_options": {"host": "::1"}, "grpc_options": {"grpc_servicer_functions": ["f"]}},
            False,
            True,
        ),
    ],
)
def test_listening_beyond_loopback_without_keys_is_warned_of(config, has_keys, warned):
    assert bool(exposure_warning(config, has_keys)) == warned


def test_a_route_prefix_without_its_slash_leads_to_the_console():
    client = TestClient(client_with("secret").app, root_path="/team")
    response = client.get("/team")
    assert (response.status_code, response.url.path) == (200, "/team/")
