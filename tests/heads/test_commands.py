"""`modelyard inspect` and `modelyard infer` on checkpoints with heads."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from modelyard import ConfigError
from modelyard.cli.main import app
from modelyard.offline import infer
from tests.fixtures.checkpoints import update_json
from tests.fixtures.head_answers import EXPECTED, assert_entities
from tests.fixtures.offline_jobs import read_records, write_records
from tests.fixtures.tiny_heads import DOCUMENTS, QUERIES, TEXTS


def modelyard(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("model", "tasks"),
    [
        ("single", ["classify"]),
        ("number", ["classify", "rerank"]),
        ("pair", ["rerank", "classify"]),
        ("tags", ["tag"]),
    ],
)
def test_inspect_names_the_heads_tasks_and_a_request_that_works(config, post, model, tasks):
    report = modelyard("inspect", config.with_name(model))
    assert (report["tasks"], report["warnings"]) == ([*tasks, "embed", "predict"], [])
    assert report["request"]["path"] == f"/v1/{tasks[0]}"
    assert post(report["request"]["path"], **report["request"]["body"])["results"]


def test_inspect_names_prompts_and_a_head_that_is_not_served(config, tmp_path):
    details = modelyard("inspect", config.with_name("prompts"))["details"]
    assert details["prompts"] == "query, passage, bare"
    folder = shutil.copytree(config.with_name("single"), tmp_path / "choice")
    update_json(folder / "config.json", architectures=["BertForMultipleChoice"])
    assert "is not served" in modelyard("inspect", folder)["warnings"][0]


@pytest.fixture
def job(config, tmp_path):
    def run(model, mode, records, **options):
        inputs = write_records(tmp_path / "in.jsonl", records)
        options = {"config": config, "workers": 0, "truncate": True, **options}
        return infer(model, mode, inputs, tmp_path / "out", **options).output

    return run


def column(output, name):
    return [record.get(name) for record in read_records(output)]


def test_a_classifier_predicts_its_best_label(job):
    best = [row[0][0] for row in EXPECTED["bert"]["single"]]
    assert column(job("single", "predict", TEXTS), "prediction") == best


def test_a_job_that_the_first_release_began_goes_on_writing_vectors(job, tmp_path):
    """That release wrote what `--signature serving_default` does, and recorded no signature."""
    chunked = {"batch_size": 1, "checkpoint_period": 1}
    chunks = job("single", "predict", TEXTS, signature="serving_default", merge=False, **chunked)
    vectors = [column(file, "prediction")[0] for file in sorted(chunks.glob("*chunk?????"))]
    [summary] = (tmp_path / "out").glob("*.json")
    update_json(summary, job=json.loads(summary.read_text())["job"] | {"signature": None})
    max(chunks.glob("*chunk?????")).unlink()
    assert len(vectors) == len(TEXTS)
    assert column(job("single", "predict", TEXTS, **chunked), "prediction") == vectors


def test_a_regression_predicts_its_number(job):
    numbers = [row[0][1] for row in EXPECTED["bert"]["number"]]
    assert column(job("number", "predict", TEXTS), "prediction") == pytest.approx(numbers, abs=2e-5)


def test_a_tagger_predicts_entities_that_parquet_can_hold(job):
    output = job(
        "tags", "predict", TEXTS, output_format="parquet", batch_size=1, checkpoint_period=1
    )
    rows = pq.read_table(output)["prediction"].to_pylist()
    keys = "label", "score", "start", "end", "text"
    found = [[[one[key] for key in keys] for one in row] for row in rows]
    assert_entities(found, EXPECTED["bert"]["tags"], TEXTS)


def test_a_cross_encoder_scores_each_pair_and_a_bad_one_fails_alone(job):
    pairs = [{"inputs": query, "targets": text} for query in QUERIES for text in DOCUMENTS]
    bad, *scores = column(job("pair", "score", [{"inputs": "a", "targets": 3}, *pairs]), "score")
    assert bad is None
    assert scores == pytest.approx(np.ravel(EXPECTED["bert"]["pair"]), abs=2e-5)


def test_embed_takes_a_prompt_and_dimensions(config, tmp_path):
    inputs = write_records(tmp_path / "in.jsonl", TEXTS[:3])
    options = "--model prompts --mode embed --workers 0 --prompt-name passage --dimensions 2"
    files = "--config", config, "--input", inputs, "--output-dir", tmp_path
    modelyard("infer", *options.split(), *files)
    start = np.array(EXPECTED["prompts"]["passage"])[:, :2]
    vectors = column(tmp_path / "infer-embed.jsonl-00000-of-00001", "embedding")
    np.testing.assert_allclose(vectors, start / np.linalg.norm(start, axis=1)[:, None], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "mode", "options", "message"),
    [
        ("single", "score", {}, "needs a cross-encoder"),
        ("single", "predict", {"dimensions": 2}, "no use for: dimensions"),
        ("prompts", "embed", {"dimensions": 9}, "gives only 5"),
        ("prompts", "embed", {"prompt_name": "legal"}, "no prompt 'legal'"),
    ],
)
def test_what_the_model_cannot_do_ends_the_job(job, model, mode, options, message):
    with pytest.raises(ConfigError, match=message):
        job(model, mode, [{"inputs": "a", "targets": "b"}], **options)
