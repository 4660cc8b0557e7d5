"""A browser that comes before the ingress, through each of Serve's proxies."""

import contextlib
import importlib

import httpx
from playwright.sync_api import expect
from starlette.responses import PlainTextResponse

from modelyard import ray_internals
from modelyard.serve import early_visits
from tests.console.cluster import serving
from tests.fixtures.browser import watched_page
from tests.fixtures.cluster import free_port
from tests.fixtures.programs import running

WAITING = "Nothing is served here yet"


def test_haproxys_404_is_a_page_that_becomes_the_console(cluster, browser, tmp_path, monkeypatch):
    serve = importlib.import_module("ray.serve._private.haproxy")
    monkeypatch.setattr(serve, "HAPROXY_CONFIG_TEMPLATE", serve.HAPROXY_CONFIG_TEMPLATE)
    ray_internals._edit_haproxy_template(early_visits.HAPROXY_RULE)
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    # Serve's own section for a path with no application, without its listeners on other ports.
    section = serve.HAPROXY_CONFIG_TEMPLATE.partition("\nbackend default_backend\n")[2]
    rules = importlib.import_module("jinja2").Template(section.partition("{%-")[0]).render()
    (tmp_path / "config").write_text(
        f"global\n maxconn 20\nlisten all\n mode http\n bind 127.0.0.1:{port}\n"
        f" monitor-uri /up\n{rules}\n"
    )
    (tmp_path / "haproxy").symlink_to(ray_internals.haproxy_binary())
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with contextlib.ExitStack() as proxy, watched_page(browser, url) as page:
        proxy.enter_context(
            running(tmp_path, "haproxy", "-db", "-f", "config", ready_url=url + "up")
        )
        assert httpx.get(url, trust_env=False).text.startswith("Path '/' not found")
        page.goto("./")
        expect(page.get_by_role("heading")).to_have_text(WAITING)
        proxy.close()
        with serving(cluster.app(), port):
            expect(page.get_by_role("listitem", name="faces")).to_be_visible()


def test_the_python_proxys_404_is_one_too_and_no_other_answer_changes(cluster, browser):
    routed = [PlainTextResponse("Path '/' not found.", 404)]
    ((wrap, _, _),) = early_visits.middleware()
    proxy = wrap(lambda *call: routed[0](*call))
    with serving(proxy) as url, watched_page(browser, url) as page:
        assert httpx.get(url, trust_env=False).text == "Path '/' not found."
        page.goto("./")
        expect(page.get_by_role("heading")).to_have_text(WAITING)
        routed[0] = cluster.app()
        expect(page.get_by_role("listitem", name="faces")).to_be_visible()
        assert page.goto("v1/models/none").json()["error"].startswith("There is no model")
