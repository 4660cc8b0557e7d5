"""Rerank, Tag and Similarity."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.fixtures.browser import HOSTILE, NARROW, WIDE, overflow, playground, run, run_curl
from tests.fixtures.head_answers import EXPECTED
from tests.fixtures.tiny_heads import DOCUMENTS, QUERIES, TEXTS

MARKUP = HOSTILE[:28]
# How many cells are out of their panel or too small to see, how many have a number that is wider
# than they are, and how many show one.
MEASURE_CELLS = """cells => {
  const frame = cells[0].closest(".output").getBoundingClientRect();
  const box = (element) => element.getBoundingClientRect();
  const boxes = cells.map((one) => [box(one), box(one.querySelector("span"))]);
  return [
    boxes.filter(([cell]) => cell.left < frame.left || cell.right > frame.right || cell.width < 4),
    boxes.filter(([cell, number]) => number.width > cell.width),
    boxes.filter(([, number]) => number.width > 0),
  ].map((found) => found.length);
}"""


def test_documents_are_shown_best_first_with_their_scores(page):
    page.set_viewport_size(NARROW)
    page.goto("./")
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
    page.set_viewport_size(NARROW)
    page.goto("./")
    panel = playground(page, "Tag", "tags")
    panel.get_by_label("Texts").fill(f"{TEXTS[3]}\n{MARKUP}")
    lines = run(panel).locator(".tagged")
    expected = [TEXTS[3][a:b] + label for label, _, a, b in EXPECTED["bert"]["tags"][3]]
    assert len(expected) > 1
    assert lines.first.locator("mark").all_text_contents() == expected
    assert overflow(page) == 0
    lines.locator("small").evaluate_all("labels => labels.forEach(label => label.remove())")
    assert lines.all_text_contents() == [TEXTS[3], MARKUP]


def test_every_cell_of_the_heat_map_is_in_view_and_no_number_overlaps(page, http):
    page.goto("./#similarity")
    panel = page.get_by_role("tabpanel")
    for count in (6, 14, 20, 40):
        sentences = [MARKUP, *(f"sentence {number}" for number in range(1, count))]
        panel.get_by_label("Sentences").fill("\n".join(sentences))
        cells = run(panel).locator("tbody td")
        for size in (NARROW, WIDE):
            page.set_viewport_size(size)
            outside, overlapping, numbered = cells.evaluate_all(MEASURE_CELLS)
            assert (outside, overlapping, overflow(page)) == (0, 0, 0), (count, size)
        assert numbered == (count**2 if count <= 14 else 0)

    answer = http.post("v1/embeddings", json={"model": "single", "input": [MARKUP, sentences[-1]]})
    a, b = (np.array(one["embedding"]) for one in answer.json()["data"])
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    cells.nth(39).hover()
    expect(panel.locator(".readout bdi")).to_have_text([f"1. {MARKUP}", "40. sentence 39"])
    assert float(panel.locator(".readout b").text_content()) == pytest.approx(cosine, abs=0.006)
