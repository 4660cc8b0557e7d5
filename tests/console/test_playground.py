"""What all tabs share: the choice of a model, the Run button, and requests that work as given."""

import json
import re

from playwright.sync_api import expect

from modelyard.core.status import ModelStatus
from tests.console.cluster import look, open_paused
from tests.fixtures.browser import NARROW, finished_output, overflow, playground, run

PRESELECTED = {
    "Complete": "t5",
    "Chat": "assistant",
    "Similarity": "single",
    "Rerank": "pair",
    "Tag": "tags",
    "Classify": "single",
    "Image": "vision",
    "Tensors": "faces",
}


def offered(panel):
    return panel.get_by_label("Model").locator("option").all_text_contents()


def test_every_tab_runs_as_it_stands_with_every_model_that_it_offers(page):
    page.set_viewport_size(NARROW)
    page.goto("./")
    expect(page.get_by_role("tab")).to_have_text([*PRESELECTED, "Pipelines"])
    for title, first in PRESELECTED.items():
        panel = playground(page, title)
        expect(panel.get_by_label("Model")).to_have_value(first)
        for model in offered(panel):
            panel.get_by_label("Model").select_option(model)
            assert not run(panel).get_by_role("alert").all_text_contents(), (title, model)
        assert overflow(page) == 0, title


def test_a_pipelines_inputs_are_filled_in_by_how_its_steps_use_them(page):
    page.goto("./#pipelines")
    output = run(page.get_by_role("tabpanel"))
    assert json.loads(output.locator("pre").text_content())["sum"] == {"y": [[3 * 48 * 48]]}
    expect(output.locator("th")).to_contain_text(["ranking", "Total"])
    expect(output.locator(".reading")).to_have_text([re.compile(r"^[\d.]+ m?s$")] * 2)


def test_only_a_model_that_is_known_to_embed_is_preselected(page, cluster):
    cluster.shown = ["faces", "parser", "story"]
    cluster.statuses["use"] = ModelStatus("tensorflow", "sleeping", None, [])
    open_paused(page, "./#similarity")
    panel = page.get_by_role("tabpanel")
    assert offered(panel) == ["Choose a model", "use"]
    expect(run(panel)).to_have_text("No model is known to embed. Choose one to try it.")
    cluster.shown.append("single")
    look(page)
    expect(panel.get_by_label("Model")).to_have_value("single")
    assert offered(panel) == ["single", "use"]


def test_the_first_tab_is_one_that_has_a_model_and_the_others_say_that_they_have_none(
    page, cluster
):
    cluster.shown = ["faces"]
    page.goto("./")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Tensors")
    output = run(playground(page, "Classify"))
    expect(output).to_have_text("This cluster has no model that can classify.")


def test_a_double_click_runs_the_request_once_and_does_not_stop_it(page, cluster):
    page.goto("./#classify")
    panel, replica = page.get_by_role("tabpanel"), cluster.replicas["single"]
    replica.go_on.clear()
    panel.get_by_role("button", name="Run").dblclick(delay=30)
    expect(panel.get_by_role("status")).to_have_text("Running…")
    replica.go_on.set()
    expect(finished_output(panel).get_by_role("table")).to_have_count(2)
    assert len(replica.calls) == 1

    replica.go_on.clear()
    panel.get_by_role("button", name="Run").click()
    panel.get_by_role("button", name="Stop").dblclick(delay=30)
    expect(panel.get_by_role("status")).to_have_text("Stopped")


def test_an_answer_goes_when_another_model_is_chosen_and_a_late_one_never_comes(page, cluster):
    page.goto("./")
    panel = playground(page, "Complete", "story")
    output = run(panel)
    panel.get_by_label("Prompt").fill("Hello")
    expect(output.locator("mark")).to_have_count(1)
    panel.get_by_label("Model").select_option("assistant")
    expect(output).to_have_text("The completion appears here as it is written.")
    expect(panel.get_by_role("status")).to_be_empty()

    cluster.replicas["assistant"].go_on.clear()
    panel.get_by_role("button", name="Run").click()
    expect(output.locator("mark")).not_to_be_empty()
    with page.expect_event("requestfailed"):
        panel.get_by_label("Model").select_option("story")
    expect(output).to_have_text("The completion appears here as it is written.")
    expect(panel.get_by_role("button", name="Run")).to_be_visible()
