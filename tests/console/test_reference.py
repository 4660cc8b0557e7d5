"""The page at /docs."""

import json

from playwright.sync_api import expect

from tests.fixtures.browser import finished_output, open_route, run

# Opens and runs every route within the page, since a round trip for each would take seconds.
RUN_ALL = """async () => {
  const changed = () => new Promise((resolve) => {
    const observer = new MutationObserver(() => resolve(observer.disconnect()));
    observer.observe(document.body, { subtree: true, childList: true, attributes: true });
  });
  const until = async (find) => {
    while (!find()) await changed();
    return find();
  };
  const results = {};
  for (const route of document.querySelectorAll("details")) {
    route.open = true;
    const form = await until(() => route.querySelector("form"));
    if (form.checkValidity()) {
      form.requestSubmit();
      await until(() => route.querySelector(".output[aria-busy=false]"));
    }
    const said = route.querySelector(".failure") ?? route.querySelector("[role=status]");
    results[route.querySelector("summary code").textContent] = said.textContent.split(" · ")[0];
    route.open = false;
  }
  return results;
}"""


def test_every_route_answers_its_prefilled_request(page, http, cluster):
    page.goto("docs")
    paths = http.get("openapi.json").json()["paths"]
    expect(page.locator("details")).to_have_count(len(paths))
    results = page.evaluate(RUN_ALL)
    assert {path: said for path, said in results.items() if said != "Status 200"} == {}
    assert results.keys() == paths.keys()


def test_a_stream_shows_as_it_comes(page, cluster):
    page.goto("docs")
    route = open_route(page, "/v1/completions")
    request = json.loads(route.get_by_label("Request").input_value())
    route.get_by_label("Request").fill(json.dumps(request | {"stream": True}))
    replica = cluster.replicas[request["model"]]
    replica.go_on.clear()
    route.get_by_role("button", name="Run").click()
    expect(route.locator(".output")).to_contain_text('data: {"id"')
    expect(route.locator(".output")).not_to_contain_text("[DONE]")
    replica.go_on.set()
    expect(finished_output(route)).to_contain_text("data: [DONE]")


def test_the_version_and_the_answer_follow_the_model_and_a_typed_request_stays(page):
    page.goto("docs")
    route = open_route(page, "/v1/models/{model}/versions/{version}:predict")
    expect(route.get_by_label("version")).to_have_value("2")
    assert json.loads(run(route).text_content()) == {"outputs": [[2 * 3 * 48 * 48]]}
    route.get_by_label("model").select_option("parser")
    expect(route.get_by_label("version")).to_have_value("1")
    expect(route.locator(".output")).to_have_text("The answer appears here.")
    assert json.loads(run(route).text_content()) == {"outputs": [6]}

    route = open_route(page, "/v1/embeddings")
    route.get_by_label("Request").fill('{"model": "single", "input": "mine"}')
    route.get_by_label("model").select_option("faces")
    expect(route.get_by_label("Request")).to_have_value('{"model": "faces", "input": "mine"}')
    expect(route).to_contain_text("faces cannot embed.")
