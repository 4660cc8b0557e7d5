import base64
import json
import re
import signal
import socket

import numpy as np
import pytest

from modelyard.core import calls
from modelyard.core.tensors import unpack_all
from modelyard.load import Sender
from tests.fixtures.images import photo, saved


def write_lines(path, *records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def shapes_of(call):
    return {name: (tensor.dtype, tensor.shape) for name, tensor in call.inputs.items()}


def test_tensors_are_made_from_the_signature(bench):
    done = bench("mixed", "--rows", 3)
    assert (done.code, done.level["answers"], done.level["errors"]) == (0, 6, {})
    assert len(done.calls) == 7  # One is tried first.
    assert shapes_of(done.calls[-1]) == {
        "x": ("float32", (3, 32)),
        "ids": ("int64", (3, 2)),
        "text": ("string", (3,)),
    }
    assert len({call.inputs["x"].data for call in done.calls}) == 7
    assert "x: float32[3, 32]" in done.json["workload"]
    assert done.level["server_ms"]["total"] > 0


def test_a_shape_can_be_given_and_a_seed_repeats_the_requests(bench):
    first, second = (bench("mixed", "--shape", "x:1,5", "--seed", 0).calls[0] for _ in range(2))
    assert first.inputs["x"].shape == (1, 5)
    assert first.inputs == second.inputs


def test_sizes_that_a_model_refuses_give_way_to_ones_that_it_takes(bench):
    picky, short = bench("picky"), bench("short")
    assert (picky.level["errors"], picky.json["workload"][-7:]) == ({}, "[1, 24]")
    assert (short.level["errors"], short.level["tokens"]["completion"]) == ({}, 6 * 16)


@pytest.mark.parametrize(
    ("arguments", "kind", "rows"),
    [
        ("encoder", calls.EmbedCall, 1),
        ("encoder --task classify --rows 4", calls.ClassifyCall, 4),
        ("encoder --task tag", calls.TagCall, 1),
        ("encoder --task similarity --rows 2", calls.SimilarityCall, 3),
        ("reranker", calls.RerankCall, 10),
        ("writer --task score", calls.ScoreCall, 1),
    ],
)
def test_each_text_task_has_its_own_request(bench, arguments, kind, rows):
    done = bench(*arguments.split())
    assert (done.level["answers"], done.level["first_token_ms"]) == (6, None)
    assert {(type(call), call.rows) for call in done.calls} == {(kind, rows)}


@pytest.mark.parametrize("task", ["generate", "chat"])
def test_made_up_prompts_never_repeat_and_their_tokens_are_counted(bench, task):
    arguments = "writer", "--task", task, "--max-tokens", 5, "--extra", '{"temperature": 0}'
    done, again = bench(*arguments), bench(*arguments)
    assert len({str(request.prompt) for request in done.calls + again.calls}) == 14
    assert {(r.max_tokens, r.ignore_eos, r.temperature) for r in done.calls} == {(5, True, 0)}
    assert done.level["tokens"] == {"prompt": 60, "cached": 0, "completion": 30}
    assert done.level["tokens_per_second"] == pytest.approx(5 * done.level["throughput"])
    assert done.level["first_token_ms"]["max"] <= done.level["latency_ms"]["max"]


def test_a_files_prompts_are_marked_when_they_come_round_again(bench, tmp_path):
    (file := tmp_path / "prompts.txt").write_text("same one\nsame two\n")
    done = bench("writer", "--input", file, load="--concurrency 1 --requests 5 --warmup 0")
    prompts = [request.prompt for request in done.calls]
    mark = int(prompts[2].split()[0])
    marks = ["", f"{mark} ", f"{mark + 1} "]
    assert prompts == [f"{one}same {word}" for one in marks for word in ("one", "two")]
    assert "80% of the prompts' tokens came from the prefix cache." in done.json["notes"]


def test_a_stream_that_ends_in_an_error_is_not_an_answer(bench, tmp_path):
    (file := tmp_path / "prompts.txt").write_text("fine\nbreak\n")
    level = bench("writer", "--input", file).level
    assert (level["answers"], level["errors"]) == (3, {"stream": 3})
    assert level["error_causes"] == {"stream": "The engine broke."}
    assert level["tokens"]["completion"] == 3 * 64


def test_a_table_is_read_as_infer_reads_it(bench, tmp_path):
    (file := tmp_path / "rows.csv").write_text("a;b\n1;2\n3;4\nfive;6\n7;8\n")
    done = bench("split@1", "--input", file, "--inputs-key", "a", "--inputs-key", "b", "--rows", 2)
    np.testing.assert_array_equal(unpack_all(done.calls[-1].inputs)["x"], [[1, 2], [3, 4]])
    assert done.json["notes"][0].startswith(f"Left out 1 request with a bad record. {file}:4")


def test_a_captures_rows_become_its_requests_again(bench, tmp_path):
    shared = {"capture": 1, "task": "classify", "options": {"top_k": 2}}
    rows = [{**shared, "request": request, "inputs": text} for request, text in ("xa", "xb", "yc")]
    done = bench("encoder", "--input", write_lines(tmp_path / "capture.jsonl", *rows))
    assert {(call.texts, call.top_k) for call in done.calls} == {(("a", "b"), 2), (("c",), 2)}


def test_a_captured_chat_keeps_its_templates_variables(bench, tmp_path):
    record = {"capture": 1, "task": "chat", "inputs": "Hi", "chat_template_kwargs": {"think": 0}}
    done = bench("writer", "--input", write_lines(tmp_path / "capture.jsonl", record))
    assert {json.loads(one.prompt.variables).get("think") for one in done.calls} == {0}


def test_a_reranker_takes_a_query_with_its_documents(bench, tmp_path):
    file = write_lines(tmp_path / "pairs.jsonl", {"inputs": "q", "targets": ["a", "b"]})
    assert {(c.query, c.texts) for c in bench("reranker", "--input", file).calls} == {
        ("q", ("a", "b"))
    }


def test_images_are_sent_as_files(bench, tmp_path):
    images = {"a.png": saved(photo()), "b.jpg": saved(photo(), "JPEG")}
    for name, content in images.items():
        (tmp_path / name).write_bytes(content)
    done = bench("vision", "--input", tmp_path / "*")
    assert (done.level["answers"], done.level["errors"]) == (6, {})
    assert {call.inputs[calls.BODY].data[0] for call in done.calls} == {*images.values()}
    record = {"inputs": {"b64": base64.b64encode(images["a.png"]).decode()}}
    assert (
        bench("vision", "--input", write_lines(tmp_path / "i.jsonl", record)).level["answers"] == 6
    )


@pytest.mark.parametrize(
    ("name", "sent", "shown"), [("split", None, None), ("split@new", 2, 2), ("encoder@2", 2, 2)]
)
def test_a_version_is_named_only_if_the_user_names_it(bench, name, sent, shown):
    done = bench(name)
    assert ({call.version for call in done.calls}, done.json["version"]) == ({sent}, shown)
    assert any("shared among versions" in note for note in done.json["notes"]) == (shown is None)


def test_a_sleeping_model_is_woken_first(bench, monkeypatch):
    asleep = {"models": {"encoder": {"state": "sleeping", "pool": "small"}}}
    monkeypatch.setattr("modelyard.cli.bench.command.fetch_status", lambda *_, **__: asleep)
    done = bench("encoder")
    assert "Waiting for encoder, which is sleeping." in done.err
    assert re.search("to wake, which is in no figure.*whole pool", " ".join(done.json["notes"]))


def test_the_exit_status_says_whether_any_load_was_within_the_limit(bench):
    load = "--rate 200,400 --requests 4 --warmup 0.01 --poisson"
    met, missed = (bench("encoder", "--max-latency", most, load=load) for most in (1e6, 1e-6))
    assert (met.code, met.json["highest_rate"], met.json["highest_rate_is_lower_bound"]) == (
        0,
        400,
        True,
    )
    assert (missed.code, missed.json["highest_rate"]) == (1, None)


def test_with_a_limit_alone_it_sweeps_and_then_searches(bench):
    done = bench("encoder", "--max-latency", 1e6, load="--requests 2 --warmup 0")
    assert [level["concurrency"] for level in done.json["levels"]][:4] == [1, 2, 4, 8]
    assert done.json["highest_rate"] == done.json["levels"][-1]["rate"] > 0


def test_the_report_has_plots_and_a_models_text_stays_text(bench, tmp_path):
    (file := tmp_path / "texts.txt").write_text("fine\nrefuse\n")
    page, load = tmp_path / "bench.html", "--concurrency 1,2 --requests 6 --warmup 0"
    done = bench("encoder", "--input", file, "--html", page, load=load, as_json=False)
    assert re.search(r"\n2 at once +3 +3 +[\d,.]+ +[\d,.]+ +~[\d,.]+", done.out)
    assert r"6 failed (400) at concurrency 1, 2: input: is \x1b[2J<b>refused</b>" in done.out
    assert "#" * 24 in done.out
    assert page.read_text().count("data:image/svg+xml") == 2
    assert "&lt;b&gt;refused" in page.read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("nobody", 1, "encoder"),
        ("counter", 1, "is stateful"),
        ("encoder --task chat", 1, "It can: embed, classify"),
        ("encoder --max-tokens 3", 1, "--max-tokens does not apply to embed"),
        ("encoder --max-first-token 3", 1, "--max-first-token does not apply to embed"),
        ("mixed --shape y:1", 1, "there is no input 'y'"),
        ("mixed --shape x:100000,100000", 1, "10,000,000,000 values"),
        ("mixed --signature other", 1, "no signature 'other'"),
        ("picky --shape x:1,5", 1, "took none of the first requests"),
        ("encoder --input nothing.csv", 1, "No file matches"),
        ("encoder --html nowhere/a.html", 1, "cannot write"),
        ("encoder --rate 1,000", 2, "--rate"),
        ("encoder --rate nan", 2, "--rate"),
        ("encoder --concurrency 0", 2, "--concurrency"),
        ("encoder --warmup -1", 2, "--warmup"),
        ("encoder --seconds 1", 2, "cannot go with"),
        ("encoder --poisson", 2, "needs --rate"),
        ("encoder --extra [1]", 2, "--extra"),
        ("""writer --extra {"n":4}""", 2, "cannot set n"),
        ("""writer --extra {"max_tokens":4}""", 2, "cannot set max_tokens"),
        ("split --words 4", 1, "--words does not apply"),
        ("split --rows 4 --shape x:1,2", 1, "--rows does not apply"),
        ("mixed --shape 1,2", 2, "--shape"),
    ],
)
def test_a_mistake_is_named_before_any_load(bench, arguments, code, message):
    done = bench(*arguments.split())
    assert (done.code, done.out) == (code, "")
    assert message in done.err
    assert len(done.calls) <= 2


def test_a_wrong_key_and_a_cluster_that_is_down_say_what_to_do(bench, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = bench("encoder", "--url", f"127.0.0.1:{unused.getsockname()[1]}")
    monkeypatch.setenv("MODELYARD_API_KEY", "wrong")
    refused = bench("encoder")
    assert (down.code, refused.code) == (1, 1)
    assert "modelyard up" in down.err
    assert "MODELYARD_API_KEY" in refused.err


def test_ctrl_c_reports_what_was_measured(bench, monkeypatch, request):
    # A shell starts background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    async def send(sender, post, run, since, real=Sender.send):
        if len(run.latencies) == 3:
            signal.raise_signal(signal.SIGINT)
        return await real(sender, post, run, since)

    monkeypatch.setattr(Sender, "send", send)
    done = bench("encoder", load="--concurrency 1,2 --seconds 500 --warmup 0")
    assert (done.code, done.json["interrupted"], len(done.json["levels"])) == (130, True, 1)
    assert (done.level["answers"], done.level["interrupted"]) == (3, True)
