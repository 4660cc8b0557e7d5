"""The Rerank and Tag tabs, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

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
from tests.fixtures.head_answers import EXPECTED
from tests.fixtures.tiny_heads import DOCUMENTS, QUERIES, TEXTS

MARKUP = HOSTILE[:28]


@pytest.fixture(scope="module")
def page(url):
    with chromium() as browser, watched_page(browser, f"{url}/") as page:
        page.set_viewport_size(NARROW)
        yield page


def playground(page, title, model):
    page.goto(f"./#{title.lower()}")
    panel = page.get_by_role("tabpanel", name=title)
    panel.get_by_label("Model").select_option(model)
    return panel


def test_documents_are_shown_best_first_with_their_scores(page):
    panel = playground(page, "Rerank", "pair")
    panel.get_by_label("Query").fill(QUERIES[0])
    panel.get_by_label("Documents").fill("\n".join(DOCUMENTS[1:5]))
    best = sorted(zip(EXPECTED["bert"]["pair"][0][1:5], DOCUMENTS[1:5], strict=True), reverse=True)
    output = run(panel)
    assert output.locator("th").all_text_contents() == [text for _, text in best]
    assert output.locator(".reading").all_text_contents() == [f"{score:.3f}" for score, _ in best]
    assert len(json.loads(run_curl(panel))["results"]) == 4

    panel.get_by_label("Documents").fill(MARKUP)
    expect(run(panel).locator("th")).to_have_text(MARKUP)
    assert overflow(page) == 0


def test_entities_are_marked_in_place_after_emoji_and_markup_stays_text(page):
    panel = playground(page, "Tag", "tags")
    panel.get_by_label("Texts").fill(f"{TEXTS[3]}\n{MARKUP}")
    lines = run(panel).locator(".tagged")
    expected = [TEXTS[3][a:b] + label for label, _, a, b in EXPECTED["bert"]["tags"][3]]
    assert len(expected) > 1
    assert lines.first.locator("mark").all_text_contents() == expected
    assert overflow(page) == 0
    lines.locator("small").evaluate_all("labels => labels.forEach(label => label.remove())")
    assert lines.all_text_contents() == [TEXTS[3], MARKUP]


def test_the_reference_has_examples_that_run(page):
    page.goto("docs")
    for path, model in (("/v1/rerank", "pair"), ("/v2/rerank", "pair"), ("/v1/tag", "tags")):
        route = open_route(page, path)
        body = json.loads(route.get_by_label("Request").input_value())
        route.get_by_label("Request").fill(json.dumps({**body, "model": model}))
        assert json.loads(run(route).text_content())["results"]
