"""The console in Chromium, against real models. tests/console has all that needs no Ray."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.fixtures.browser import (
    HOSTILE,
    NARROW,
    chromium,
    finished_output,
    open_route,
    overflow,
    playground,
    run,
    run_curl,
    watched_page,
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(browser, cluster):
    with watched_page(browser, f"{cluster.url}/") as page:
        page.goto("./")
        yield page


@pytest.fixture
def fresh_page(browser, cluster):
    with watched_page(browser, f"{cluster.url}/") as page:
        yield page


def test_a_card_shows_its_models_state_device_replicas_and_versions(page, cluster):
    card = page.get_by_role("listitem", name="gpt2")
    replicas = cluster.status()["gpt2"]["replicas"]
    expect(card.locator(".badge")).to_have_text("ready")
    expect(card.locator(".facts dd")).to_have_text(["cpu", str(len(replicas)), "1"])
    card.get_by_role("button").click()
    expect(card.get_by_text(f"127.0.0.1 pid {replicas[0]['pid']}: ready on cpu")).to_be_visible()
    expect(page.get_by_role("listitem", name="asleep").locator(".badge")).to_have_text("sleeping")


def test_a_completion_arrives_in_pieces_that_make_the_unstreamed_text(page, cluster):
    request = {"model": "gpt2", "prompt": HOSTILE, "max_tokens": 20, "temperature": 0}
    whole = cluster.post("/v1/completions", **request)["choices"][0]["text"]
    panel = playground(page, "Complete", "gpt2")
    panel.get_by_label("Prompt").fill(HOSTILE)
    panel.get_by_label("Max tokens").fill("20")
    panel.get_by_label("Temperature").fill("0")
    output = run(panel)
    assert output.text_content() == HOSTILE + whole
    written = output.locator("mark")
    assert written.evaluate("mark => mark.childNodes.length") > 1
    expect(panel.get_by_role("status")).to_contain_text("20 tokens, reached the limit")
    events = re.findall(r"^data: (\{.*)", run_curl(panel), re.MULTILINE)
    texts = [choice["text"] for event in events for choice in json.loads(event)["choices"]]
    assert "".join(texts) == whole


def test_a_completion_shows_while_it_is_written_and_can_be_stopped(page):
    panel = playground(page, "Complete", "gpt2")
    panel.get_by_label("Prompt").fill("1, 2, 3, 4, 5, 6,")
    panel.get_by_label("Max tokens").fill("1000")
    panel.get_by_label("Temperature").fill("0")
    panel.get_by_role("button", name="Run").click()
    expect(panel.locator("mark")).to_contain_text(" 7, 8")
    panel.get_by_role("button", name="Stop").click()
    expect(panel.get_by_role("status")).to_have_text("Stopped")


def test_the_heat_map_holds_the_cosine_of_every_pair(page, cluster):
    sentences = ["How old are you?", "What is your age?", HOSTILE]
    panel = playground(page, "Similarity", "minilm")
    panel.get_by_label("Sentences").fill("\n".join(sentences))
    rows = run(panel).locator("tbody tr")
    assert rows.locator("bdi").all_text_contents() == sentences
    for query, row in zip(sentences, rows.all(), strict=True):
        answer = cluster.post("/v1/similarity", model="minilm", query=query, candidates=sentences)
        shown = [float(cell) for cell in row.locator("td").all_text_contents()]
        assert shown == pytest.approx(answer["scores"], abs=0.006)
    assert len(json.loads(run_curl(panel))["data"]) == 3


def test_each_label_gets_a_bar_as_long_as_its_score(page, cluster):
    texts = ["I lost my card", HOSTILE]
    panel = playground(page, "Classify", "intent")
    panel.get_by_label("Texts").fill("\n".join(texts))
    tables = run(panel).get_by_role("table")
    results = cluster.post("/v1/classify", model="intent", input=texts, top_k=3)["results"]
    assert tables.locator("caption").all_text_contents() == texts
    assert results[0][0]["label"] == "lost_or_stolen_card"
    flat = [entry for labels in results for entry in labels]
    assert tables.locator("th").all_text_contents() == [entry["label"] for entry in flat]
    lengths = tables.locator(".track span").evaluate_all(
        "bars => bars.map(bar => Number(bar.style.getPropertyValue('--length')))"
    )
    assert lengths == pytest.approx([entry["score"] for entry in flat], abs=1e-4)
    assert json.loads(run_curl(panel))["results"] == results


def test_a_tensor_request_is_prefilled_from_the_signature(page):
    panel = playground(page, "Tensors", "half")
    expect(panel.locator(".signature td")).to_have_text(
        ["x", "float32[?, 1]", "y", "float32[?, 1]"]
    )
    request = json.loads(panel.get_by_label("Request").input_value())
    assert request == {"signature_name": "serving_default", "inputs": {"x": [[1]]}}
    assert json.loads(run(panel).text_content()) == {"outputs": [[2.5]]}
    assert json.loads(run_curl(panel)) == {"outputs": [[2.5]]}


def test_a_models_text_and_64_bit_integers_are_shown_as_they_came(page):
    panel = playground(page, "Tensors", "graphs")
    expect(panel.get_by_label("Version")).to_contain_text("1")
    panel.get_by_label("Version").select_option("1")
    expect(panel.locator(".signature")).to_contain_text("text_bytes")
    assert json.loads(run(panel).text_content())["outputs"]["flag"] == [True]

    inputs = {"count": [2**63 - 1], "flag": [False], "text": [HOSTILE], "value": [[1, 2]]}
    panel.get_by_label("Request").fill(json.dumps({"inputs": inputs}))
    for answer in (run(panel).text_content(), run_curl(panel)):
        assert inputs.items() <= json.loads(answer)["outputs"].items()


def test_a_refusal_is_shown_with_the_servers_message(page):
    panel = playground(page, "Tensors", "half")
    expect(panel.locator(".signature")).to_contain_text("float32[?, 1]")
    panel.get_by_label("Request").fill('{"signature_name": "<b>x</b>", "inputs": [[1]]}')
    expect(run(panel).get_by_role("alert")).to_have_text(re.compile("^400: .*<b>x</b>"))


def test_choosing_a_sleeping_model_does_not_wake_it(page, cluster):
    panel = playground(page, "Tensors", "asleep")
    expect(panel.get_by_role("button", name="Wake it")).to_be_visible()
    assert cluster.status()["asleep"]["state"] == "sleeping"
    assert cluster.metric("requests_total", model="asleep") == 0


def test_a_pipeline_shows_each_steps_time_and_its_outputs(page):
    panel = playground(page, "Pipelines")
    panel.get_by_role("textbox", name="question").fill("I lost my card")
    output = run(panel)
    time = re.compile(r"^[\d.]+ m?s$")
    expect(output.locator("th")).to_contain_text(["intent", "ranking", "draft"])
    expect(output.locator(".reading")).to_have_text([time, time, "skipped"])
    for answer in (output.locator("pre").text_content(), run_curl(panel)):
        assert json.loads(answer)["answer"] == "You can freeze a lost or stolen card in the app."


def test_a_request_appears_in_every_chart(page):
    run(playground(page, "Classify", "intent"))
    for title in ("Request rate", "Latency", "Batch size"):
        chart = page.get_by_role("figure", name=title)
        expect(chart).to_contain_text(re.compile(r"intent [\d.]*[1-9]"))
        assert chart.locator("path").count() > 0


def test_a_refused_request_is_named_on_its_models_card(page, cluster):
    request = {"model": "minilm", "input": "a", "dimensions": 0}
    assert cluster.http.post("/v1/embeddings", json=request).status_code == 400
    card = page.get_by_role("listitem", name="minilm")
    expect(card.locator(".badge")).to_have_text(re.compile("degraded|failing"))
    expect(card.get_by_role("region", name="Failures")).to_contain_text("400 bad request")


def test_the_keyboard_alone_chooses_a_playground_and_runs_it(fresh_page):
    page, keyboard = fresh_page, fresh_page.keyboard
    page.goto("./")
    first_tab = page.get_by_role("tab", name="Complete")
    first_tab.wait_for()
    keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the playground")).to_be_focused()
    keyboard.press("Enter")
    keyboard.press("Tab")
    expect(first_tab).to_be_focused()
    for key in ("End", *["ArrowLeft"] * 3, "Tab", "i", "Tab", "Control+a"):
        keyboard.press(key)
    keyboard.type("I lost my card")
    keyboard.press("Control+Enter")
    output = finished_output(page.get_by_role("tabpanel", name="Classify"))
    expect(output.locator("th").first).to_have_text("lost_or_stolen_card")


def test_every_answer_fits_a_narrow_screen(fresh_page):
    page = fresh_page
    page.set_viewport_size(NARROW)
    page.goto("./")
    for title, model, field, text in (
        ("Complete", "gpt2", "Max tokens", "2"),
        ("Similarity", "minilm", "Sentences", "\n".join(["long" * 40] * 12)),
        ("Classify", "intent", "Texts", "long" * 40),
        ("Tensors", "half", None, None),
        ("Pipelines", None, "question", "I lost my card"),
    ):
        panel = playground(page, title, model)
        if field:
            panel.get_by_label(field).first.fill(text)
        else:
            expect(panel.locator(".signature")).to_contain_text("float32[?, 1]")
        expect(run(panel).get_by_role("alert")).to_have_count(0)
        assert overflow(page) == 0, title


def test_the_reference_lists_every_route_and_its_examples_run(fresh_page, cluster):
    page = fresh_page
    page.set_viewport_size(NARROW)
    page.goto("docs")
    paths = cluster.http.get("/openapi.json").json()["paths"]
    expect(page.locator("summary code")).to_have_count(sum(map(len, paths.values())))
    assert set(page.locator("summary code").all_text_contents()) == set(paths)
    route = open_route(page, "/v1/classify")
    expect(route.get_by_role("cell", name="top_k")).to_be_visible()
    assert json.loads(run(route).text_content())["results"][0][0]["label"] == "card_arrival"
    for path in ("/v1/models/{model}:predict", "/v2/models/{model}/infer"):
        route = open_route(page, path)
        route.get_by_label("model").select_option("intent")
        run(route)
        expect(route.get_by_role("status")).to_contain_text("Status 200")
    for method, results in (("classify", [[["", 3.25]]]), ("regress", [3.25])):
        route = open_route(page, f"/v1/models/{{model}}:{method}")
        route.get_by_label("model").select_option("minilm")
        expect(route).to_contain_text(f"minilm cannot {method} tf.Examples")
        route.get_by_label("model").select_option("half")
        expect(route.get_by_label("Request")).to_have_value(re.compile(f"{method}_x_to_y"))
        assert json.loads(run(route).text_content()) == {"results": results}
    assert overflow(page) == 0
