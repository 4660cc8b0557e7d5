"""`modelyard compare` on each text route. Version 2 is the default, and has a changed weight."""

import httpx
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from modelyard.backends.xla.encoder import XlaEncoder
from tests.compare.conftest import KEY
from tests.compare.hosted import hosted
from tests.compare.peers import multi_model_server, peer
from tests.fixtures.chat import write_tiny_chat
from tests.fixtures.offline_jobs import write_config
from tests.fixtures.tiny_heads import write_tiny_head

TEXTS = ["Ann", "a b c", "Zoe x", "q", "Hi"]


def change(folder, name, how):
    tensors = load_file(folder / "model.safetensors")
    tensors[name] = np.ascontiguousarray(how(tensors[name]))
    save_file(tensors, folder / "model.safetensors")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("texts"), {}
    for name in ("single", "pair", "tags", "chat"):
        for version in "12":
            (source := folder / name / version).mkdir(parents=True)
            write_tiny_chat(source) if name == "chat" else write_tiny_head(source, "bert", name)
        models[name] = {"type": "bert", "source": str(source.parent), "precision": "float32"}
        models[name] |= {"versions": "all", "max_batch_size": 1}
    # The same scores, for the labels in the opposite order.
    for name in ("single", "tags"):
        change(folder / name / "2", "classifier.weight", lambda one: one[::-1])
        change(folder / name / "2", "classifier.bias", lambda one: one[::-1])
    change(folder / "pair/2", "classifier.weight", np.negative)
    change(folder / "tags/2", "bert.embeddings.word_embeddings.weight", lambda one: one[::-1])
    change(
        folder / "chat/2",
        "model.norm.weight",
        lambda one: one * np.linspace(0.5, 1.5, one.size, dtype="f4"),
    )
    models["pair"]["defaults"] = {"top_n": 1}
    models["chat"] |= {"type": "llama", "defaults": {"temperature": 5, "top_k": 50}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(XlaEncoder, "compile", lambda *_: None)
        with hosted(write_config(folder, **models), KEY) as url:
            yield url


@pytest.fixture(scope="module")
def post(url):
    with httpx.Client(
        base_url=url, headers={"X-API-Key": KEY}, trust_env=False, timeout=60
    ) as http:
        yield lambda path, **body: http.post(path, json=body).raise_for_status().json()


def test_changed_labels_are_counted_by_pair(compare, post):
    best = [row[0]["label"] for row in post("/v1/classify", model="single", input=TEXTS)["results"]]
    was = {"sad": "glad", "glad": "sad"}
    expected = {(was[label], label): best.count(label) for label in best if label in was}
    run = compare("single@1", "single", records=TEXTS)
    assert {(one["a"], one["b"]): one["records"] for one in run.json["label_changes"]} == expected
    assert (run.status, bool(expected)) == (1, True)
    assert compare("single@1", "single@1", records=TEXTS).status == 0


def test_a_handlers_labels_can_be_held_to_a_classifiers(compare, post):
    def handle(text):
        (row,) = post("/v1/classify", model="single", input=text.decode())["results"]
        return [{"probability": one["score"], "class": one["label"]} for one in row[:2]]

    with peer(multi_model_server(handle)) as old:
        url = f"{old.url}/predictions/m"
        runs = [compare(url, f"single@{n}", "--task", "classify", records=TEXTS) for n in (2, 1)]
    assert [run.status for run in runs] == [0, 1]


def test_embeddings_have_a_cosine_and_a_neighbour_overlap(compare, post):
    answers = (post("/v1/embeddings", model=f"tags@{n}", input=TEXTS) for n in (1, 2))
    a, b = (np.array([one["embedding"] for one in answer["data"]]) for answer in answers)
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    run = compare("tags@1", "tags@2", "--task", "embed", records=TEXTS)
    assert run.json["measures"]["cosine"]["worst"] == pytest.approx(cosines.min(), abs=1e-5)
    assert (run.json["different"], run.json["neighbours"]["nearest"]) == (5, 2)
    loose = "--task", "embed", "--min-cosine", "0", "--max-length-change", "9"
    loose += "--max-differing", "100"
    (reason,) = compare("tags@1", "tags@2", *loose, records=TEXTS).json["reasons"]
    assert "neighbour overlap" in reason


def test_a_reversed_ranking_has_no_agreement_however_its_records_are_cut(compare, tmp_path):
    loose = "pair@1", "pair@2", "--max-score-error", "1"
    whole = compare(*loose, records=[{"inputs": "q", "targets": TEXTS}])
    assert whole.json["measures"]["rank_agreement"]["worst"] == 0
    assert whole.json["different"] == 1
    records = [{"inputs": "q", "targets": text} for text in TEXTS]
    pairs = compare(*loose, "--html", str(tmp_path / "report.html"), records=records)
    assert "two scores" in (tmp_path / "report.html").read_text()
    assert (pairs.status, pairs.json["ranking"]) == (
        1,
        {"agreement": 0, "queries": 1, "best_changed": 1},
    )
    unranked = *loose, "--min-rank-agreement", "0"
    (reason,) = compare(*unranked, records=records).json["reasons"]
    assert reason == "The best document changed for 1 of 1 queries."
    assert compare(*unranked, "--max-differing", "100", records=records).status == 0


def test_a_capture_is_sent_as_the_tasks_that_it_records(compare):
    tasks = "tag", "embed", "similarity"
    records = [{"capture": 1, "task": task, "inputs": "Ann", "targets": "q"} for task in tasks]
    run = compare("tags@1", "tags@2", records=records)
    assert (run.json["tasks"], run.json["not_compared"]) == (dict.fromkeys(tasks, 1), 0)
    assert run.json["measures"]["entities_changed"]["worst"] == 1


def test_generation_is_greedy_whatever_the_model_or_the_capture_says(compare):
    options = {"temperature": 9, "seed": None, "top_p": 0.9, "max_tokens": 6}
    messages = [{"role": "user", "content": "Hi"}]
    captured = {"capture": 1, "task": "chat", "inputs": "-", "messages": messages}
    records = [{"inputs": messages}, captured | {"options": options}, "Once"]
    run = compare("chat@1", "chat@1", "--max-tokens", "6", records=records)
    assert (run.status, run.json["tasks"]) == (0, {"chat": 2, "generate": 1}), run.json


def test_a_captured_chat_keeps_its_templates_variables(compare):
    """The route refuses this one, which shows that it was sent."""
    record = {"capture": 1, "task": "chat", "inputs": "Hi", "chat_template_kwargs": {"tools": 1}}
    run = compare("chat@1", "chat@1", "--max-tokens", "1", records=[record])
    assert "chat_template_kwargs: cannot set" in run.json["first_not_compared"][0]["reason"]


def test_a_stream_comes_from_the_version_that_it_names(url):
    def stream(model):
        body = {"model": model, "prompt": "a", "max_tokens": 1, "stream": True}
        headers = {"X-API-Key": KEY}
        return httpx.post(f"{url}/v1/completions", json=body, headers=headers, trust_env=False)

    assert '"model_version":"1"' in stream("chat@1").text
    assert stream("chat@3").status_code == 404


def test_the_first_differing_token_is_found(compare, post):
    greedy = {"prompt": "Once", "temperature": 0, "max_tokens": 20, "logprobs": 0}
    answers = (post("/v1/completions", model=f"chat@{n}", **greedy) for n in (1, 2))
    a, b = (answer["choices"][0]["logprobs"]["tokens"] for answer in answers)
    place = [x == y for x, y in zip(a, b, strict=False)].index(False) + 1
    run = compare("chat@1", "chat@2", "--max-tokens", "20", records=["Once"])
    assert (run.status, run.json["measures"]["first_differing_token"]["worst"]) == (1, place)
    scored = [{"inputs": "Once", "targets": "upon"}]
    exact = "--task", "score", "--max-score-error", "1e-6"
    assert [compare("chat@1", b, *exact, records=scored).status for b in ("chat@1", "chat")] == [
        0,
        1,
    ]
