"""The console in Chromium, on the real HTTP application, with statuses and counters set here."""

import contextlib
import json
import re
import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from playwright.sync_api import expect
from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.applications import Starlette
from starlette.routing import Mount

from modelyard.config.schema import parse_config
from modelyard.core.status import ModelStatus
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from tests.fixtures.browser import (
    HOSTILE,
    NARROW,
    chromium,
    open_route,
    overflow,
    run,
    run_curl,
    watched_page,
)
from tests.fixtures.cluster import wait_until

KEY = "a-key-for-tests"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextlib.contextmanager
def serving(app, port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started, what="A started server")
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def cluster():
    """`app(keys)` reports `statuses` and `snapshots` as they are at each request."""
    config = parse_config({"models": {"gpt2": {"type": "gpt2", "source": "models/gpt2"}}})
    statuses, snapshots = {"gpt2": ModelStatus("gpt2", "starting", None, [])}, {}
    gateway = Gateway(config, {"gpt2": None}, Observer(statuses.copy, snapshots.copy))
    return SimpleNamespace(
        statuses=statuses,
        snapshots=snapshots,
        app=lambda keys=None: build_http_app(gateway, ApiKeys(keys)),
    )


@pytest.fixture
def visit(browser):
    with contextlib.ExitStack() as stack:

        def visit(app, prefix=""):
            url = f"http://127.0.0.1:{stack.enter_context(serving(app))}{prefix}/"
            return stack.enter_context(watched_page(browser, url))

        yield visit


def test_a_key_is_asked_for_kept_for_the_tab_and_never_shown(cluster, visit):
    page = visit(cluster.app(KEY))
    page.goto("./")
    key, card = page.get_by_label("API key"), page.get_by_role("listitem", name="gpt2")
    expect(key).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That key was refused.")
    expect(card).to_have_count(0)
    page.keyboard.type(f"{KEY}\n")
    expect(card).to_be_visible()

    page.get_by_role("link", name="API").click()
    route = open_route(page, "/v1/models")
    for answer in (run(route).text_content(), run_curl(route, API_KEY=KEY)):
        assert json.loads(answer)["data"][0]["id"] == "gpt2"
    assert KEY not in page.content() + page.url + str(page.context.storage_state())

    page.get_by_role("button", name="Forget key").click()
    expect(key).to_be_focused()


def test_a_card_follows_its_model_and_an_error_stays_text(cluster, visit):
    page = visit(cluster.app())
    page.set_viewport_size(NARROW)
    page.goto("./")
    card = page.get_by_role("listitem", name="gpt2")
    expect(card.locator(".badge")).to_have_text("starting")
    error = HOSTILE + "long" * 100
    cluster.statuses["gpt2"] = ModelStatus("gpt2", "failed", error, [])
    expect(card.locator(".note")).to_have_text(error)
    expect(page.locator("#health")).to_have_text("1 failed")
    assert overflow(page) == 0


def counted(requests, seconds, batch):
    """A replica's snapshot, after `requests` alike."""
    options = {"labelnames": ["model"], "namespace": "modelyard", "registry": CollectorRegistry()}
    Counter("requests", "", **options).labels("gpt2").inc(requests)
    latency = Histogram("request_seconds", "", buckets=(0.1, 0.2, 1), **options).labels("gpt2")
    batches = Histogram("batch_size", "", **options).labels("gpt2")
    for _ in range(requests):
        latency.observe(seconds)
        batches.observe(batch)
    return list(options["registry"].collect())


def test_the_charts_show_what_was_counted_since_the_last_look(cluster, visit):
    page = visit(cluster.app())
    cluster.snapshots.update(stays=counted(10, 0.15, 2), dies=counted(500, 0.9, 64))
    page.clock.set_fixed_time(1000)
    page.goto("./")
    page.get_by_role("tablist").wait_for()  # The first look is over.
    held = []
    page.route("**/metrics", lambda route: held.append(route))
    wait_until(lambda: page.wait_for_timeout(1) or held, what="The second look")
    del cluster.snapshots["dies"]
    cluster.snapshots.update(stays=counted(40, 0.15, 2), new=counted(10, 0.15, 6))
    page.clock.set_fixed_time(1005)
    held[0].continue_()
    # 40 requests in 5 s; 95% of the way from 100 to 200 ms; (30 * 2 + 10 * 6) / 40 rows.
    expect(page.locator(".legend")).to_have_text(["gpt2 8", "gpt2 195 ms", "gpt2 3"])


def test_an_outage_is_shown_until_it_ends(cluster, browser):
    with contextlib.ExitStack() as first_server:
        port = first_server.enter_context(serving(cluster.app()))
        with watched_page(browser, f"http://127.0.0.1:{port}/") as page:
            page.goto("./")
            page.get_by_role("tablist").wait_for()
            first_server.close()
            expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
            with serving(cluster.app(), port):
                expect(page.locator("#health")).to_have_text("1 starting")
                expect(page.get_by_role("alert")).to_have_count(0)


def test_both_pages_work_under_a_route_prefix(cluster, visit):
    page = visit(Starlette(routes=[Mount("/team", cluster.app())]), "/team")
    page.goto("./")
    expect(page.locator(".curl pre")).to_have_text(re.compile(r":\d+/team/v1/completions"))
    page.get_by_role("link", name="API").click()
    expect(page.get_by_role("heading", name="TF Serving")).to_be_visible()


def test_a_playground_with_nothing_to_run_says_so(cluster, visit):
    page = visit(cluster.app())
    page.goto("./#classify")
    output = run(page.get_by_role("tabpanel"))
    expect(output).to_have_text("This cluster has no model that can classify.")
    page.get_by_role("tab", name="Pipelines").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("This cluster has no pipelines.")


def test_a_pool_s_thousand_models_get_a_few_cards_and_a_search(visit, cluster):
    sleeping = ModelStatus("onnx", "sleeping", None, [], pool="small")
    cluster.statuses |= {f"m{number}": sleeping for number in range(1000)}
    cluster.statuses["m700"] = ModelStatus("onnx", "failed", "It is set aside.", [], pool="small")
    page = visit(cluster.app())
    page.goto("./")
    names = page.locator("#models h3")
    expect(names).to_have_text(["gpt2", "m700", *(f"m{number}" for number in range(11))])
    expect(page.get_by_text("Not shown: 988 models in pools.")).to_be_visible()
    page.get_by_label("Find a model").fill("M999")
    expect(names).to_have_text(["m999"])
