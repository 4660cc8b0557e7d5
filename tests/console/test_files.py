from pathlib import Path

from starlette.applications import Starlette
from starlette.testclient import TestClient

import modelyard.console
from modelyard.console.routes import console_routes

STATIC = Path(modelyard.console.__file__).parent / "static"
TYPES = STATIC / "types.json"  # Made from the registry.


def test_every_file_is_served_with_a_policy_that_allows_only_its_own_origin():
    routes = console_routes()
    client = TestClient(Starlette(routes=routes))
    assert {STATIC / route.name for route in routes} - {TYPES} == set(STATIC.rglob("*.*"))
    for route in routes:
        response, file = client.get(route.path), STATIC / route.name
        assert file == TYPES or response.content == file.read_bytes()
        policy = dict(d.split(" ") for d in response.headers["Content-Security-Policy"].split("; "))
        assert policy["default-src"] == "'none'"
        assert set(policy.values()) <= {"'none'", "'self'", "'script'"}


def test_an_unchanged_file_is_not_sent_twice():
    client = TestClient(Starlette(routes=console_routes()))
    seen = {"If-None-Match": client.get("/").headers["ETag"]}
    assert client.get("/", headers=seen).status_code == 304
    assert client.get("/docs", headers=seen).status_code == 200
