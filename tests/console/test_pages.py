"""Both pages as a whole: keys, prefixes, addresses, and a cluster that comes and goes."""

import contextlib
import json
import re

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.console.cluster import look, open_paused, serving
from tests.fixtures.browser import NARROW, open_route, run, run_curl, watched_page

KEY = "a-key-for-tests"


@pytest.fixture
def visit(browser):
    with contextlib.ExitStack() as stack:

        def visit(app, prefix=""):
            url = stack.enter_context(serving(app)) + prefix
            return stack.enter_context(watched_page(browser, url))

        yield visit


def test_a_key_is_asked_for_kept_for_the_tab_and_never_shown(cluster, visit):
    page = visit(cluster.app(KEY))
    page.goto("./")
    key, card = page.get_by_label("API key"), page.get_by_role("listitem", name="faces")
    expect(key).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That key was refused.")
    expect(card).to_have_count(0)
    page.keyboard.type(f"{KEY}\n")
    expect(card).to_be_visible()

    page.get_by_role("link", name="API").click()
    route = open_route(page, "/v1/models")
    for answer in (run(route).text_content(), run_curl(route, API_KEY=KEY)):
        assert json.loads(answer)["data"][0]["id"] == "faces"
    assert KEY not in page.content() + page.url + str(page.context.storage_state())

    page.get_by_role("button", name="Forget key").click()
    expect(key).to_be_focused()


def test_no_card_stays_green_while_the_cluster_does_not_answer(cluster, browser):
    cluster.shown = ["faces"]
    with contextlib.ExitStack() as first_server:
        url = first_server.enter_context(serving(cluster.app()))
        with watched_page(browser, url) as page:
            open_paused(page)
            badge = page.get_by_role("listitem", name="faces").locator(".badge")
            expect(badge).to_have_text("ready")
            # A tab that was still reading its signature would raise an alert of its own.
            expect(page.get_by_role("tabpanel").get_by_role("table")).to_be_visible()
            first_server.close()
            look(page)
            expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
            expect(badge).to_have_text("unknown")
            expect(page).to_have_title("No answer · Modelyard")
            with serving(cluster.app(), int(url.strip("/").rpartition(":")[2])):
                look(page)
                expect(page.locator("#health")).to_have_text("1 ready")
                expect(page.get_by_role("alert")).to_have_count(0)


def test_both_pages_work_under_a_route_prefix(cluster, visit):
    page = visit(Starlette(routes=[Mount("/team", cluster.app())]), "team/")
    page.goto("./")
    expect(page.locator(".curl pre")).to_have_text(re.compile(r":\d+/team/v1/completions"))
    page.get_by_role("link", name="API").click()
    expect(page.get_by_role("heading", name="TF Serving")).to_be_visible()


def test_an_address_with_a_tabs_name_scrolls_to_that_tab(page):
    page.set_viewport_size(NARROW)
    page.goto("./#pipelines")
    expect(page.get_by_role("tab", name="Pipelines", selected=True)).to_be_in_viewport()
    expect(page.get_by_label("Pipeline", exact=True)).to_be_in_viewport()
    page.evaluate("scrollTo(0, 0)")
    expect(page.get_by_role("tablist")).not_to_be_in_viewport()
    page.goto("./#tag")
    expect(page.get_by_role("tab", name="Tag", selected=True)).to_be_in_viewport()
