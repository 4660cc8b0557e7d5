import hashlib
import json
import shutil
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from modelyard.config.schema import Limits, parse_model
from modelyard.core.contracts import ignore_progress
from modelyard.core.errors import LoadError
from modelyard.hosting.loading import load_runtime
from modelyard.inspection.examination import examine
from modelyard.offline import infer
from modelyard.offline.model import choose_model
from modelyard.offline.settings import Settings
from modelyard.sources import store
from modelyard.sources.fetch import fetch
from modelyard.sources.hub_exports import exported_from
from modelyard.sources.model_files import ONNX
from modelyard.sources.uri import split_hub_model
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.offline_jobs import write_config, write_records
from tests.fixtures.tfhub_server import http_server

USED = {"config.json": b"{}", "model.safetensors": b"weights", "1_Pooling/config.json": b"{}"}
LATER = {"chat_template.jinja": b"{{ messages }}", "2_Dense/pytorch_model.bin": b"dense"}
UNUSED = {"pytorch_model.bin": b"pickle", "onnx/config.json": b"{}", "README.md": b"#"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    state = SimpleNamespace(files=USED | UNUSED, commit="a" * 40, status=200, noise=b"")

    def describe(name, content):
        lfs = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        return {"rfilename": name, "lfs": lfs | {"pointerSize": 130}}

    def answer(handler):
        if handler.path.startswith("/api/models/org/name"):
            files = [describe(*item) for item in state.files.items()]
            model = {"id": "org/name", "sha": state.commit, "siblings": files}
            handler.reply(state.status, json.dumps(model).encode())
        else:
            name = handler.path.removeprefix(f"/org/name/resolve/{state.commit}/")
            handler.reply(200, state.files[name] + state.noise)

    with http_server(answer) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "shared"))
        state.requests = server.requests
        yield state


def test_only_the_files_that_are_used_are_downloaded(hub, contents):
    assert contents(fetch("hf://org/name@v2")) == USED
    assert any(path.startswith("/api/models/org/name/revision/v2") for path in hub.requests)


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        (["pytorch_model.bin"], ["training_args.bin", "pytorch_model.fp16.bin", "tf_model.h5"]),
        (["pytorch_model.bin.index.json", "pytorch_model-00001-of-00002.bin"], []),
        (
            ["model.safetensors.index.json", "model-00001-of-00002.safetensors"],
            ["pytorch_model-00001-of-00002.bin", "consolidated.safetensors"],
        ),
        (["model.safetensors", *LATER], ["pytorch_model.bin", "onnx/chat_template.jinja"]),
    ],
)
def test_each_folders_weights_are_downloaded_in_one_format(hub, contents, used, unused):
    hub.files = dict.fromkeys(["config.json", *used, *unused], b"{}")
    assert contents(fetch("hf://org/name")).keys() == {"config.json", *used}


@pytest.fixture
def released_copy(hub, cache):
    """What the first release cached of a repository that has files which it did not fetch."""
    shutil.copytree(REPOSITORY / "tests/released/stored/cache", cache)
    [config] = cache.glob("sources/*/*/files/config.json")
    hub.files = {"config.json": b"{}", "model.safetensors": b"{}"} | LATER
    return config.parent


def test_a_copy_from_the_first_release_gains_only_what_it_lacks(hub, released_copy, contents):
    for _ in range(2):
        assert fetch("hf://org/name") == released_copy
    assert contents(released_copy) == hub.files
    assert sum("/resolve/" in path for path in hub.requests) == len(LATER)

    (released_copy / "chat_template.jinja").write_bytes(b"damaged")
    assert contents(fetch("hf://org/name")) == hub.files


@pytest.mark.parametrize("fault", ["hub down", "bad download", "read-only"])
def test_a_copy_that_cannot_be_completed_still_opens(
    hub, released_copy, contents, monkeypatch, caplog, fault
):
    def refuse(*_):
        raise PermissionError("read-only")

    before = contents(released_copy)
    if fault == "read-only":
        monkeypatch.setattr(store, "FileLock", refuse)
    vars(hub).update({"hub down": {"status": 503}, "bad download": {"noise": b"!"}}.get(fault, {}))
    assert fetch("hf://org/name") == released_copy
    assert contents(released_copy) == before
    assert "cached copy" in caplog.text


def test_gaining_a_chat_template_does_not_make_it_another_model_to_a_job(
    hub, released_copy, tmp_path
):
    del hub.files["2_Dense/pytorch_model.bin"]
    config = write_config(tmp_path, m={"type": "gpt2", "source": "hf://org/name"})
    model = choose_model("m", config, Settings(mode="predict"))
    hub.status = 503
    before = model.identity(ignore_progress)
    hub.status = 200
    assert model.identity(ignore_progress) == before
    assert (released_copy / "chat_template.jinja").is_file()


def test_a_model_is_downloaded_again_when_its_revision_moves(hub):
    fetch("hf://org/name")
    hub.files["model.safetensors"] = b"newer"
    assert (fetch("hf://org/name") / "model.safetensors").read_bytes() == b"weights"
    hub.commit = "b" * 40
    assert (fetch("hf://org/name") / "model.safetensors").read_bytes() == b"newer"


def test_a_cached_model_loads_when_the_hub_is_unreachable(hub, monkeypatch):
    folder = fetch("hf://org/name")
    monkeypatch.setattr(constants, "ENDPOINT", "http://127.0.0.1:9")
    assert fetch("hf://org/name") == folder
    (folder / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(LoadError, match=r"cannot be reached.*no cached copy.*HF_ENDPOINT"):
        fetch("hf://org/name")


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_the_hub_clients_own_cache_serves_when_the_hub_is_down(hub, tmp_path, weights):
    repository = tmp_path / "shared/models--org--name"
    snapshot = repository / "snapshots" / hub.commit
    for folder in (snapshot, repository / "refs"):
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text(hub.commit)
    for name in ("config.json", weights):
        (snapshot / name).write_bytes(hub.files[name])
    hub.status = 503
    assert fetch("hf://org/name") == snapshot


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"status": 404}, r"answered 404.*HF_TOKEN"),
        ({"files": {"config.json": b"{}", "tf_model.h5": b""}}, "no weights in safetensors"),
        ({"files": {"config.json": b"{}"}}, "no weights in safetensors or pytorch_model.bin"),
        ({"files": {"pytorch_model.bin": b""}}, "without its config.json"),
        ({"noise": b"!"}, "does not match its published checksum"),
    ],
)
def test_a_model_that_cannot_be_used_is_explained(hub, change, message):
    vars(hub).update(change)
    with pytest.raises(LoadError, match=message):
        fetch("hf://org/name")


@pytest.mark.parametrize(
    ("kind", "model_type", "message"),
    [
        ("gpt2", "mamba", "'mamba', which is not supported"),
        ("bert", "gpt2", "Set `type: gpt2`"),
        ("tensorflow", "roberta", "Set `type: bert`"),
    ],
)
def test_another_architecture_is_refused_before_its_weights_are_downloaded(
    hub, tmp_path, kind, model_type, message
):
    hub.files = {
        "a.safetensors": b"weights",
        "config.json": b'{"model_type": "%s"}' % model_type.encode(),
    }
    config = write_config(tmp_path, m={"type": kind, "source": "hf://org/name"})
    records = write_records(tmp_path / "in.jsonl", ["a"])
    with pytest.raises(LoadError, match=message):
        infer("m", "predict", records, tmp_path / "out", config=config, workers=0)
    assert not any("safetensors" in path for path in hub.requests)


def test_inspect_refuses_an_unsupported_architecture_before_its_weights_are_downloaded(hub):
    hub.files["config.json"] = b'{"model_type": "mamba"}'
    with pytest.raises(LoadError, match="'mamba', which is not supported"):
        examine("hf://org/name")
    assert not any("safetensors" in path for path in hub.requests)


def test_a_repository_in_another_format_is_told_how_to_convert(hub):
    hub.files = {"config.json": b"{}", "model.pt": b"pickle"}
    with pytest.raises(LoadError, match=r"hf://org/name is a PyTorch model.*torch.onnx.export"):
        fetch("hf://org/name")


EXPORTS = {
    "onnx/model.onnx": b"graph",
    "onnx/model_int8.onnx": b"\n\x08location\x12\x07weights",
    "onnx/weights": b"external",
    "onnx/tokenizer.json": b"the export's",
    "tokenizer.json": b"{}",
    "preprocessor_config.json": b"{}",
}
SETTINGS = {"config.json", "tokenizer.json", "preprocessor_config.json", "1_Pooling/config.json"}


def test_one_onnx_file_is_downloaded_with_its_settings_and_cached_apart(hub, contents):
    hub.files |= EXPORTS
    for hub.status in (200, 503):
        export = contents(fetch("hf://org/name", formats=[ONNX]))
        assert export.keys() == {"model.onnx", *SETTINGS}
        assert export["tokenizer.json"] == b"the export's"
        assert "model.safetensors" in contents(fetch("hf://org/name"))
    assert not any("int8" in path for path in hub.requests)


def test_serving_its_export_does_not_make_it_another_model_to_a_job(hub, released_copy, tmp_path):
    hub.files = {"config.json": b"{}", "model.safetensors": b"{}"} | EXPORTS
    del hub.files["tokenizer.json"], hub.files["preprocessor_config.json"]
    config = write_config(tmp_path, m={"type": "gpt2", "source": "hf://org/name"})
    model = choose_model("m", config, Settings(mode="predict"))
    hub.status = 503
    before = model.identity(ignore_progress)
    hub.status = 200
    assert (fetch("hf://org/name", formats=[ONNX]) / "model.onnx").is_file()
    for hub.status in (200, 503):
        assert model.identity(ignore_progress) == before


def test_a_type_decides_whether_the_export_or_the_weights_are_loaded(hub):
    hub.files |= EXPORTS
    config = parse_model({"type": "onnx", "source": "hf://org/name"})
    with pytest.raises(LoadError, match=r"model\.onnx is truncated"):
        load_runtime(config, config.source, Limits(), 0, print)
    assert not any(path.endswith("model.safetensors") for path in hub.requests)


@pytest.mark.parametrize("revision", ["", "@v2", "@refs/pr/1"])
def test_another_file_may_be_named_and_brings_its_external_data(hub, contents, revision):
    hub.files |= EXPORTS
    source = f"hf://org/name{revision}/onnx/model_int8.onnx"
    assert split_hub_model(source) == ("org/name", revision[1:] or "main")
    assert contents(fetch(source)).keys() == {"model_int8.onnx", "weights", *SETTINGS}


@pytest.mark.parametrize(
    ("source", "formats", "message"),
    [
        ("hf://org/name", [], "Set `type: onnx`"),
        ("hf://org/name/a.onnx", [], "Set `type: onnx`"),
        ("hf://org/name", [ONNX], "holds 2 models.*such as hf://org/name/a.onnx"),
        ("hf://org/name/c.onnx", [ONNX], "has no file 'c.onnx'.*'a.onnx', 'b.onnx'"),
    ],
)
def test_no_onnx_file_is_downloaded_on_a_guess(hub, source, formats, message):
    hub.files = dict.fromkeys(["config.json", "a.onnx", "b.onnx"], b"{}")
    with pytest.raises(LoadError, match=message):
        fetch(source, formats=formats)
    assert not any(path.endswith(".onnx") for path in hub.requests)


def test_a_keras_file_is_downloaded_whole(hub, contents):
    hub.files = {"net.keras": b"PK\x03\x04", "labels.txt": b"a"}
    assert contents(fetch("hf://org/name")) == hub.files


def test_an_export_takes_its_pooling_from_its_original_but_a_fine_tune_does_not():
    assert exported_from("me/Net-ONNX", ["them/net"]) == "them/net"
    assert exported_from("me/net-tuned", "them/net") is None
    assert exported_from("me/net", None) is None
