"""`defaults` in a model's config: its own fields, or its checkpoint's."""

import json
from pathlib import Path

import httpx
import pytest
import yaml
from typer.testing import CliRunner

from modelyard import ConfigError, InvalidRequest, LoadError, offline
from modelyard.checkpoints.generation_config import read_defaults
from modelyard.cli.main import app
from modelyard.client import Client
from modelyard.config.schema import parse_model
from modelyard.generation.defaults import usable_defaults
from tests.fixtures.chat import write_tiny_chat
from tests.fixtures.checkpoints import update_json
from tests.fixtures.cluster import config_with
from tests.fixtures.tiny_bert import write_tiny_bert
from tests.released.without_ray import serving

SAVED = {"do_sample": True, "temperature": 0.5, "repetition_penalty": 1.3, "max_new_tokens": 7}
# transformers samples from the best 50 unless told otherwise.
AS_FIELDS = {"temperature": 0.5, "top_k": 50, "repetition_penalty": 1.3, "max_tokens": 7}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = write_tiny_chat(tmp_path_factory.mktemp("defaults"))
    update_json(folder / "generation_config.json", **SAVED)
    llama = {"type": "llama", "source": str(folder), "precision": "int8", "max_batch_size": 2}
    encoder = write_tiny_bert(tmp_path_factory.mktemp("encoder") / "bert")
    bert = {"type": "bert", "source": str(encoder), "precision": "int8"}
    models = {
        "plain": llama,
        "own": llama | {"defaults": AS_FIELDS},
        "saved": llama | {"defaults": "checkpoint"},
        "cutting": bert | {"defaults": {"truncate": True, "dimensions": 3}},
    }
    path = tmp_path_factory.mktemp("config") / "serve_config.yaml"
    path.write_text(yaml.safe_dump(config_with(models=models)))
    return path


@pytest.fixture(scope="module")
def url(config):
    with serving(config) as url:
        yield url


@pytest.mark.parametrize("model", ["own", "saved"])
@pytest.mark.parametrize("given", [{}, {"max_tokens": 30, "temperature": 2.0}, {"top_k": 0}])
def test_defaults_fill_what_a_request_leaves_out_and_nothing_else(url, model, given):
    yard, asked = Client(url), {"seed": 3, "ignore_eos": True, **given}
    assert yard.generate(model, "a", **asked) == yard.generate("plain", "a", **AS_FIELDS | asked)
    assert yard.chat(model, HELLO, **asked) == yard.chat("plain", HELLO, **AS_FIELDS | asked)


@pytest.mark.parametrize("model", ["own", "saved"])
def test_sampling_defaults_give_way_to_beams(url, model):
    yard, asked = Client(url), {"num_beams": 2, "max_tokens": 4}
    assert yard.generate(model, "a", **asked) == yard.generate("plain", "a", **asked)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"temperature": 0}, ["num_beams", "length_penalty", "ignore_eos"]),
        ({"num_beams": 1}, ["ignore_eos"]),
        ({"top_p": 0.9}, ["ignore_eos"]),
        ({"json_schema": "{}"}, []),
    ],
)
def test_beam_defaults_give_way_to_what_beams_cannot_do(given, kept):
    defaults = {"num_beams": 3, "length_penalty": 2, "ignore_eos": True}
    assert list(usable_defaults(defaults, given)) == kept


def test_a_config_without_them_ignores_the_checkpoints(url):
    body = {"model": "plain", "prompt": "a", "ignore_eos": True}
    usage = httpx.post(f"{url}/v1/completions", json=body, trust_env=False).json()["usage"]
    assert usage["completion_tokens"] == 16


def test_an_encoder_truncates_and_shortens_unless_told_not_to(url):
    yard, long = Client(url), "the cat " * 500
    assert yard.embed("cutting", [long]).shape == (1, 3)
    assert yard.embed("cutting", [long], dimensions=5).shape == (1, 5)
    assert len(yard.similarity("cutting", long, ["a"])) == 1
    with pytest.raises(InvalidRequest, match="truncate"):
        yard.embed("cutting", [long], truncate=False)


def test_an_offline_job_takes_them_too(config, tmp_path):
    (rows := tmp_path / "rows.txt").write_text("the cat\n")

    def run(model, **options):
        summary = offline.infer(
            model, "predict", rows, tmp_path / model, config=config, workers=0, **options
        )
        return json.loads(Path(summary.output).read_text())["prediction"]

    assert run("own") == run("saved") == run("plain", **AS_FIELDS)
    with pytest.raises(ConfigError, match="defaults"):
        run("saved", temperature=0.0)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"temperature": 0.6, "top_p": 0.9}, {}),
        ({"num_beams": 4, "length_penalty": 2.0}, {"num_beams": 4, "length_penalty": 2.0}),
        ({"max_length": 50}, {"max_length": 50}),
    ],
)
def test_a_checkpoint_that_does_not_sample_is_greedy(tmp_path, saved, expected):
    update_json(tmp_path / "generation_config.json", **saved)
    assert read_defaults(tmp_path, print) == {"temperature": 0, "repetition_penalty": 1} | expected


def test_a_checkpoints_setting_that_is_wrong_or_not_applied_is_named(tmp_path):
    update_json(file := tmp_path / "generation_config.json", min_p=0.1)
    read_defaults(tmp_path, (warnings := []).append)
    assert "min_p" in warnings[0]
    update_json(file, num_beams=3, repetition_penalty=1.2)
    with pytest.raises(LoadError, match="repetition_penalty cannot be combined"):
        read_defaults(tmp_path, print)
    update_json(file, do_sample=True, top_p="0.9")
    with pytest.raises(LoadError, match=r"top_p '0\.9'"):
        read_defaults(tmp_path, print)


@pytest.mark.parametrize(
    ("kind", "defaults", "message"),
    [
        ("gpt2", {"temprature": 0}, "defaults.temprature: unknown key; did you mean 'temperature'"),
        ("gpt2", {"top_p": 2}, "defaults.top_p: should be less"),
        ("gpt2", {"truncate": True}, "defaults.truncate: does not apply"),
        ("gpt2", {"num_beams": 2, "top_p": 0.5}, "top_p cannot be combined with num_beams"),
        ("gpt2", {"n": 2}, "defaults.n: changes"),
        ("gpt2", "checkpiont", "should be checkpoint, or request fields"),
        ("bert", {"temperature": 0}, "defaults.temperature: does not apply"),
        ("bert", "checkpoint", "for language models"),
    ],
)
def test_a_mistake_in_them_is_found_in_the_config(kind, defaults, message):
    with pytest.raises(ConfigError, match=message):
        parse_model({"type": kind, "source": "model", "defaults": defaults})


def test_inspect_points_out_a_checkpoint_whose_own_differ(tmp_path):
    def said():
        return " ".join(CliRunner().invoke(app, ["inspect", str(tmp_path)]).output.split())

    write_tiny_chat(tmp_path)
    assert "llama" in said() and "defaults: checkpoint" not in said()
    update_json(tmp_path / "generation_config.json", **SAVED)
    assert "temperature 0.5" in said() and "defaults: checkpoint" in said()
