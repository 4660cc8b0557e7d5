"""`modelyard compare` with the URL of a server that is being replaced."""

import json

import numpy as np
import pytest

from modelyard.cli.compare import sending
from tests.compare.conftest import KEY, ROWS
from tests.compare.graphs import WEIGHTS
from tests.compare.peers import multi_model_server, peer, tf_serving, triton
from tests.fixtures.offline_jobs import write_records


def linear(x):
    return x @ WEIGHTS


def handler(body):
    return linear(np.array(json.loads(body))).tolist()


@pytest.mark.parametrize(
    ("server", "path"),
    [
        (tf_serving(linear), "/v1/models/m"),
        (tf_serving(linear), "/v1/models/m/versions/123:predict"),
        (tf_serving(linear), "/v1/models/m/labels/stable/metadata"),
        (triton(linear), "/v2/models/m/"),
        (triton(linear), "/v2/models/m/versions/1/infer"),
        (triton(linear, is_binary=False), "/v2/models/m/infer"),
        (multi_model_server(handler), "/predictions/m"),
        (multi_model_server(handler), "/invocations?model_name=m"),
    ],
)
def test_each_form_tells_the_right_version_from_the_wrong_one(compare, server, path):
    """Version 3 is the default, so a route that dropped the version would fail the first."""
    with peer(server) as old:
        same, changed = compare(old.url + path, "m@1"), compare("m@3", old.url + path)
    assert (same.status, same.json["same"]) == (0, 4), same.json
    assert changed.json["measures"]["largest_error"]["worst"] == 0.75
    assert not any("Authorization" in request.headers for request in old.requests)


def test_another_cluster_or_this_one_can_be_named_by_url(compare, url):
    for path in ("/v1/models/m/versions/3", "/v2/models/m/versions/3", "/predictions/m"):
        assert compare("m@1", url + path).json["different"] == 3


def test_two_other_servers_need_no_cluster(compare):
    with peer(tf_serving(linear)) as a, peer(triton(linear)) as b:
        run = compare(f"{a.url}/v1/models/m", f"{b.url}/v2/models/m", "--url", "127.0.0.1:9")
    assert (run.status, run.json["a"]["name"]) == (0, f"{a.url}/v1/models/m/versions/123")


def test_tf_servings_bare_nan_is_read(compare):
    with peer(tf_serving(lambda x: linear(x) * np.nan)) as old:
        run = compare(f"{old.url}/v1/models/m", "m@1")
    assert run.json["worst"][0]["reason"] == "y: nan became 1.0 at [0, 0]"


def test_examples_go_to_the_route_that_the_url_names(compare):
    with peer(tf_serving(lambda x: x / 2 + 2)) as a, peer(tf_serving(lambda x: x / 2 + 3)) as b:
        run = compare(
            *(f"{s.url}/v1/models/m:regress" for s in (a, b)), records=[{"inputs": {"x": 80.0}}]
        )
    assert run.json["worst"][0]["reason"] == ".results: 42.0 became 43.0"


@pytest.mark.parametrize(
    ("server", "path", "message"),
    [
        (tf_serving(linear), "/v1/models/m/versions/7", "Servable not found"),
        (tf_serving(linear), "/v1/models/m/versions/x", "is no model's address"),
        (tf_serving(linear), "/v1/models/m?version=7", "is no model's address"),
        (triton(linear), "/v2/models/m/versions/7", "unknown model"),
        (triton(linear), "", "TF Serving  "),
        (multi_model_server(handler), "/predictions/m/2", "names no version"),
        (lambda *_: (200, b"<html>Sign in</html>"), "/v1/models/m", "is not TF Serving's"),
        (lambda *_: (200, {"ready": True}), "/v2/models/m", "is not a model's metadata"),
    ],
)
def test_a_wrong_url_fails_before_any_record_is_sent(compare, server, path, message):
    with peer(server) as old:
        run = compare(old.url + path, "m@1")
    assert (run.status, message in run.err) == (1, True), run.err
    assert all(request.body is None for request in old.requests)


def test_an_answer_from_another_version_is_a_failure(compare):
    with peer(triton(linear, answers_as="2")) as old:
        run = compare(f"{old.url}/v2/models/m/versions/1", "m@1")
    assert run.json["worst"][0]["reason"] == "A failed: Version 2 answered, in place of 1."


def test_a_side_that_keeps_failing_ends_the_run_which_no_tolerance_passes(compare):
    with peer(multi_model_server(handler)) as old:
        run = compare(
            f"{old.url}/predictions/x", "m@1", "--max-differing", "100", records=ROWS * 50
        )
    assert (run.json["verdict"], run.json["records"]) == ("inconclusive", 10)
    assert "A failed 10 in a row" in run.json["reasons"][0]


def test_two_servers_that_both_break_have_not_agreed(compare):
    def broken(path, body, headers):
        return (500, {"error": "out of memory"}) if body == b"b" else (200, {"said": str(body)})

    with peer(broken) as old:
        url = f"{old.url}/predictions/m"
        assert (
            compare(url, url, "--skip-bad-records", records="ab").json["verdict"] == "inconclusive"
        )


def test_a_full_queue_is_waited_out(compare, monkeypatch):
    monkeypatch.setattr(sending, "_RETRY_PAUSES", (0, 0))
    serve, refusals = triton(linear), [(429, {"error": "full"})] * 2
    with peer(lambda *asked: refusals.pop() if asked[1] and refusals else serve(*asked)) as old:
        assert compare(f"{old.url}/v2/models/m", "m@1", "--concurrency", "1").status == 0


def test_a_password_or_token_in_a_url_is_sent_and_never_shown(compare):
    with peer(multi_model_server(handler)) as old:
        url = old.url.replace("//", "//ann:secret@") + "/invocations?model_name=m&token=secret"
        run = compare(url, "m@1")
    assert (run.status, "secret" in run.out + run.err) == (0, False)
    assert old.requests[-1].path.endswith("token=secret")
    assert old.requests[-1].headers["Authorization"] == "Basic YW5uOnNlY3JldA=="


def test_a_handler_is_sent_each_record_as_its_clients_would(compare):
    parts = [["body", "text/csv", "1,2"]]
    captured = {"capture": 1, "task": "predict", "options": {"signature": "invoke"}}
    records = ["é", {"inputs": {"q": 1}}, {"inputs": {"b64": "/9j/AA=="}}]
    records += [captured | {"inputs": {"parts": one}} for one in (parts, [["data", "", "x"]])]
    with peer(multi_model_server(len)) as a, peer(multi_model_server(len)) as b:
        urls = (f"{one.url}/predictions/m" for one in (a, b))
        assert compare(*urls, "--concurrency", "1", records=records).status == 0
    *sent, (kind, form) = [(one.headers["Content-Type"], one.body) for one in a.requests[1:]]
    assert sent == [
        ("text/plain; charset=utf-8", "é".encode()),
        ("application/json", b'{"q": 1}'),
        ("image/jpeg", b"\xff\xd8\xff\0"),
        ("text/csv", b"1,2"),
    ]
    assert kind.startswith("multipart/form-data")
    assert b'name="data"\r\n\r\nx\r\n' in form


@pytest.mark.parametrize(
    ("server", "path"),
    [
        (tf_serving(linear), "/v1/models/m"),
        (triton(linear), "/v2/models/m"),
        (multi_model_server(handler), "/predictions/m"),
    ],
)
@pytest.mark.parametrize("cluster", ["/new", ""])
def test_the_key_stays_from_another_server_behind_the_same_proxy(compare, server, path, cluster):
    def route(asked, *rest):
        return server(asked.removeprefix("/old").removeprefix("/new"), *rest)

    with peer(route) as proxy:
        sides = (proxy.url + prefix + path for prefix in ("/old", cluster))
        assert compare(*sides, "--url", proxy.url + cluster).status == 0
    sent = {(one.path.startswith("/old"), one.headers["Authorization"]) for one in proxy.requests}
    assert sent == {(True, None), (False, f"Bearer {KEY}")}


@pytest.mark.parametrize("url", ["http://ann:sec/ret@old/v2/models/m", "ann:secret@old:99999/v2"])
def test_a_password_is_left_out_of_a_complaint_about_its_url(compare, url):
    run = compare(url, "m@1")
    assert (run.status, "should be like" in run.err, "ann" in run.err) == (1, True, False)


def test_another_servers_names_cannot_steer_the_terminal(compare):
    def serve(*asked):
        status, content = tf_serving(linear)(*asked)
        return status, json.dumps(content).replace("serving_default", r"\u001b]0;a\u0007").encode()

    with peer(serve) as old:
        run = compare(f"{old.url}/v1/models/m", "m@1", "--signature", "other")
    assert r"\x1b]0;a\x07" in run.err


def test_a_file_that_grows_takes_no_place_from_the_next_ones_records(compare, tmp_path):
    """As a capture does, with the very requests that are sent."""
    growing = write_records(tmp_path / "a.jsonl", [{"inputs": "easy"}] * 12)
    hard = write_records(tmp_path / "b.jsonl", [{"inputs": "hard"}])

    def capturing(body):
        with growing.open("ab") as file:
            file.write(b'{"inputs": "%s"}\n' % body)
        return {"y": 1}

    with (
        peer(multi_model_server(capturing)) as a,
        peer(multi_model_server(lambda body: {"y": int(body == b"easy")})) as b,
    ):
        urls = (f"{one.url}/predictions/m" for one in (a, b))
        run = compare(*urls, "--input", str(hard), "--concurrency", "1", file=growing)
    assert (run.status, run.json["records"], run.json["different"]) == (1, 13, 1)
