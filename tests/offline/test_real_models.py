"""Jobs on real runtimes, in this process."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from modelyard import ConfigError
from modelyard.cli.main import app
from modelyard.core.contracts import LoadOptions
from modelyard.generation.engine import Engine
from modelyard.offline import infer
from modelyard.runtimes.registry import RUNTIMES
from tests.fixtures.gpt2 import write_tiny_gpt2
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.offline_jobs import read_records, write_config, write_records
from tests.fixtures.t5 import END, published_t5
from tests.fixtures.tflite_models import tiny_gpt2_tflite
from tests.fixtures.tiny_bert import write_tiny_bert


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_classifies_with_the_shipped_config_and_reports_bad_records():
    Path("q.csv").write_text("Text;id\nMy card has not arrived yet;007\na;b;c\nChange my PIN;NA\n")
    command = "infer --model intent --mode predict --input q.csv --output-dir out --workers 0"
    result = CliRunner().invoke(app, f"{command} --inputs-key text --input-fields id,text")
    first, bad, last = read_records(Path("out/infer-predict.jsonl-00000-of-00001"))
    assert first == {
        "inputs": {"id": "007", "text": "My card has not arrived yet"},
        "prediction": "card_arrival",
    }
    assert (bad["error"]["line"], last["prediction"]) == (3, "change_pin")
    assert result.exit_code == 3
    assert "1 failed" in result.stderr
    assert "q.csv:3" in result.stderr


def test_embeddings_are_the_runtimes_own(tmp_path):
    (tmp_path / "bert").mkdir()
    model = write_tiny_bert(tmp_path / "bert")
    write_config(tmp_path, bert={"type": "bert", "source": "bert", "precision": "float32"})
    texts = ["a card", "the", "where is my card"]
    path = write_records(tmp_path / "in.jsonl", texts)
    records = read_records(infer("bert", "embed", path, "out", workers=0, batch_size=2).output)
    with closing(RUNTIMES["bert"].load(model, LoadOptions(2, "float32"))) as runtime:
        for text, record in zip(texts, records, strict=True):
            outputs = runtime.predict(runtime.text.signature, runtime.text.encode([text], False)[0])
            np.testing.assert_allclose(
                record["embedding"], outputs[runtime.text.output][0], atol=1e-5
            )
    with pytest.raises(ConfigError, match="needs a classifier or language model"):
        infer("bert", "predict_with_aux", path, "out", workers=0, batch_size=2)


def test_t5_gives_transformers_predictions_and_scores(tmp_path):
    expected = json.loads((REPOSITORY / "tests/expected/t5.json").read_text())
    cases = expected["t5-small"][:3]
    source = str(published_t5("t5-small"))
    write_config(tmp_path, t5={"type": "t5", "source": source, "precision": "float32"})
    pairs = [{"inputs": case["prompt"], "targets": case["target"]} for case in cases]
    path = write_records(tmp_path / "in.jsonl", pairs)

    def run(mode, **options):
        summary = infer("t5", mode, path, "out", workers=0, batch_size=2, **options)
        return zip(read_records(summary.output), cases, strict=True)

    for record, case in run("predict_with_aux", max_tokens=expected["new_tokens"], output_ids=True):
        assert (record["prediction"], record["prediction_tokens"]) == (case["text"], case["ids"])
        penalty = ((5 + len(case["ids"])) / 6) ** 0.6 if case["ids"][-1] == END else 1
        assert record["aux"]["scores"] == pytest.approx(sum(case["logprobs"]) / penalty, abs=1e-3)
    for record, case in run("score"):
        assert record["score"] == pytest.approx(case["score"], abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("gpt2", {"temperature": 1}), pytest.param("t5", {"num_beams": 2}, marks=pytest.mark.long)],
)
def test_two_core_groups_write_what_one_does(tmp_path, monkeypatch, kind, options):
    (folder := tmp_path / "gpt2").mkdir()
    source = write_tiny_gpt2(folder) if kind == "gpt2" else published_t5("t5-small")
    config = {"type": kind, "source": str(source), "precision": "int8"}
    write_config(tmp_path, model=config)
    texts = [f"English to German: {n} cards{' and' * (n % 4)}." for n in range(9)]
    path = write_records(tmp_path / "in.jsonl", [*texts, {"inputs": 1}, "a " * 2000])
    engines, submit = set(), Engine.submit
    monkeypatch.setattr(Engine, "submit", lambda *call: (engines.add(call[0]), submit(*call)))

    def run(cores):
        monkeypatch.setattr("modelyard.backends.int8.decoder.usable_threads", lambda *_: cores)
        settings = {"workers": 0, "batch_size": 2, "max_tokens": 12, **options}
        return read_records(infer("model", "predict_with_aux", path, f"{cores}", **settings).output)

    alone = run(1)
    assert ["error" in record for record in alone] == [False] * 9 + [True] * 2
    assert run(2) == alone
    assert len(engines) == 1 + 2


def test_an_exported_gpt2_takes_text_or_with_a_signature_tensors(tmp_path):
    folder = shutil.copytree(tiny_gpt2_tflite(), tmp_path / "lite")
    write_config(tmp_path, lite={"type": "tflite", "source": "lite/model.tflite"})
    case = json.loads((REPOSITORY / "tests/expected/gpt2.json").read_text())["tiny"][0]
    text = write_records(tmp_path / "text.jsonl", [{"inputs": case["prompt"], "targets": "a"}])
    ids = write_records(tmp_path / "ids.jsonl", [{"inputs": [5] * 64}])

    def run(mode, path, **options):
        return read_records(infer("lite", mode, path, path.stem, workers=0, **options).output)[0]

    assert run("predict", text, max_tokens=20)["prediction"] == case["text"]
    assert run("score", text)["score"] < 0
    with pytest.raises(ConfigError, match="no use for: max_tokens"):
        run("predict", ids, signature="serving_default", max_tokens=20)
    assert np.shape(run("predict", ids, signature="serving_default")["prediction"]) == (64, 260)
    (folder / "tokenizer.json").write_text("{}")
    with pytest.raises(ConfigError, match=r"model tokenizer\.json: was"):
        run("score", text)
