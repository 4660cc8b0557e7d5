"""`check` on numbers that YAML changes, and on what a source holds."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelyard.checkpoints.bert import config as bert_config
from modelyard.cli.check import check_config, config_warnings
from modelyard.cli.main import app
from modelyard.config.file import ConfigFile
from modelyard.runtimes.registry import RUNTIMES, RuntimeEntry

CONFIG = """\
applications:
  - {name: modelyard, import_path: "modelyard.app:build"}
  - {name: theirs, route_prefix: /theirs, import_path: "theirs:app", args: {mode: 0644}}
  - name: m
    route_prefix: null
    import_path: modelyard.app:model
    args:
      type: %s
      source: %s
      %s
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELYARD_CACHE", str(tmp_path / "cache"))
    for version in ("00000007", "00000008", "00000010"):
        write("versions", f"{version}/saved_model.pb")


def write(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text("{}")


def mistakes(keys="", source="versions", kind="tensorflow"):
    Path("c.yaml").write_text(CONFIG % (kind, source, keys))
    result = CliRunner().invoke(app, ["check", "c.yaml", "--json"])
    found = json.loads(result.stdout)["mistakes"]
    assert result.exit_code == bool(found)
    return "\n".join(f"{one['line']}: {one['message']}" for one in found)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("labels: {stable: 00000010}", "octal, which is 8; drop the leading zeros: write 10"),
        ("labels: {stable: 00000008}", "drop the leading zeros: write 8"),
        ("traffic: {00000010: 1}", "octal, which is 8"),
        ("traffic: {7: 90, 8: 010}", "octal, which is 8"),
        ("versions: [7, 0_10]", "octal, which is 8"),
        ("max_batch_size: +064", "octal, which is 52"),
        ("idle_seconds: 1:30", "in base 60, as 90"),
        ("idle_seconds: 1:30.5", "in base 60, as 90.5"),
        ("idle_seconds: 1e3", "write 1.0e+3"),
        ("traffic: {7: 90, 007: 10}", "traffic.007: is given twice"),
        ("traffic: {8: 90, 00000008: 10}", "traffic.00000008: is given twice"),
    ],
)
def test_a_number_that_yaml_would_change_is_a_mistake_on_its_line(keys, message):
    [line] = mistakes(keys).splitlines()
    assert line.startswith("10: m.args.")
    assert message in line


@pytest.mark.parametrize(
    "keys",
    [
        "labels: {stable: 00000007, next: 10}",
        "traffic: {00000008: 1, '00000010': 0}",
        "idle_seconds: 1_000",
        "idle_seconds: 010.5",
        "max_batch_size: 0x10",
    ],
)
def test_a_number_that_means_what_it_says_is_taken(keys):
    assert mistakes(keys) == ""


@pytest.mark.parametrize(
    ("keys", "where"),
    [
        ("labels: {stable: 9, canary: 10}", "labels.stable"),
        ("traffic: {9: 95, 10: 5}", "traffic.9"),
        ("versions: [9, 10]", "versions"),
    ],
)
def test_a_named_version_that_the_source_lacks_is_a_mistake(tmp_path, keys, where):
    message = f"m.args.{where}: version 9 is not in {tmp_path}/versions; it has 7, 8, 10"
    assert mistakes(keys) == f"10: {message}"
    # `up` still starts the cluster, since the folder may be on its way.
    file = ConfigFile.read(Path("c.yaml"))
    assert list(check_config(file).models) == ["m"]
    assert message in config_warnings(file)


def test_a_source_without_numbered_folders_is_version_1():
    assert mistakes("labels: {stable: 1}", "versions/00000007") == ""
    assert "no numbered folders" in mistakes("labels: {stable: 7}", "versions/00000007")


def test_a_bucket_is_not_asked_for_its_versions():
    assert mistakes("labels: {stable: 9}", "s3://bucket/m") == ""


@pytest.mark.parametrize("form", ["folder", "version", "zip", "gztar"])
@pytest.mark.parametrize(
    ("names", "called", "remedy"),
    [
        (["m.ort", "config.json"], "ONNX Runtime's own format", "the .onnx file"),
        (["model.weights.h5"], "weights without its architecture", "load_weights"),
        (["config.json", "tf_model.h5"], "older format", "save_pretrained"),
        (["pytorch_model.bin"], "without its config.json", "save_pretrained"),
        (["checkpoint_best.pt"], "a PyTorch model", "`type: onnx`, or load it in a `type: py"),
        (["checkpoint", "c.index", "c.data-00000-of-00001"], "TensorFlow checkpoint", "save`"),
        (["frozen_inference_graph.pb"], "a frozen TensorFlow graph", "from_frozen_graph"),
        (["adapter_config.json", "adapter_model.safetensors"], "PEFT", "merge_and_unload"),
    ],
)
def test_a_format_that_is_not_served_is_named_with_its_conversion(form, names, called, remedy):
    write("m/3" if form == "version" else "m", *names)
    source = shutil.make_archive("m", form, "m") if form in ("zip", "gztar") else "m"
    inspected = CliRunner().invoke(app, ["inspect", source])
    assert inspected.exit_code == 1
    for message in (mistakes(source=source), inspected.stderr):
        assert called in message
        assert remedy in message


@pytest.mark.parametrize(
    ("name", "content", "called"),
    [
        ("checkpoint.pth", b"\x80\x02", "a PyTorch model"),
        ("blob", b"GGUF\3\0\0\0", "a GGUF model"),
        ("m.joblib", b"\x80\x04", "a Python pickle"),
    ],
)
def test_a_lone_file_is_known_by_its_name_or_its_first_bytes(name, content, called):
    Path(name).write_bytes(content)
    assert called in mistakes(source=name)
    assert called in CliRunner().invoke(app, ["inspect", name]).stderr


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("onnx", ["m.ONNX"]),
        ("onnx", ["config.json", "onnx/model.onnx", "onnx/model_int8.onnx"]),
        ("tensorflow", ["m.h5", "best.weights.h5"]),
        ("tensorflow", ["config.json", "metadata.json", "model.weights.h5"]),
    ],
)
def test_an_onnx_or_keras_model_needs_its_own_type(kind, names):
    write("m/1", *names)
    assert mistakes(source="m", kind=kind) == ""
    assert f"Set `type: {kind}`" in mistakes(source="m", kind="tflite")


def test_a_keras_file_is_known_by_its_first_bytes():
    Path("weights").write_bytes(b"\x89HDF\r\n\x1a\n")
    assert "a Keras model" in mistakes(source="weights", kind="tflite")
    assert mistakes(source="weights", kind="tensorflow") == ""


def test_a_choice_among_several_files_is_left_to_the_user():
    write("m", "a.onnx", "b.onnx")
    assert "holds 2 models" in mistakes(source="m", kind="onnx")
    assert mistakes(source="m/b.onnx", kind="onnx") == ""
    assert "Set `type: onnx`" in mistakes(source="hf://org/name/b.onnx", kind="bert")


def test_a_url_is_judged_by_its_name_and_keeps_its_secrets():
    found = mistakes(source="https://models.example/m.onnx?key=hunter2")
    assert "https://models.example/m.onnx is an ONNX model" in found
    assert "hunter2" not in found
    for no_file in ("s3://models.pt", "s3://models/intent.pt/", "hf://org/m.onnx"):
        assert mistakes(source=no_file) == ""


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("tensorflow", ["saved_model.pb", "keras_metadata.pb", "variables/v.data-00000-of-00001"]),
        ("tflite", ["m.tflite", "m.h5"]),
        ("mxnet", ["m-symbol.json", "m-0000.params", "vocabulary.pkl"]),
        ("gpt2", ["config.json", "pytorch_model.bin", "tf_model.h5"]),
        ("gpt2", ["config.json", "model.safetensors", "pytorch_model.bin", "onnx/m.onnx"]),
        ("t5", ["checkpoint_5/checkpoint", "train_ds-000-of-001.data-00000-of-00001"]),
    ],
)
def test_other_formats_may_lie_beside_a_model_that_is_served(kind, names):
    write("m", *names)
    assert mistakes(source="m", kind=kind) == ""


def test_a_users_own_runtime_may_read_any_format(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "own", RuntimeEntry("own", "tensor", "numpy", 8))
    write("m", "m.onnx")
    assert mistakes(source="m", kind="own") == ""


@pytest.mark.parametrize(
    ("model_type", "message"),
    [("mamba", "'mamba', which is not supported"), ("t5", "Set `type: t5`")],
)
def test_a_checkpoint_of_another_architecture_is_a_mistake(model_type, message):
    write("m", "model.safetensors")
    Path("m/config.json").write_text(json.dumps({"model_type": model_type}))
    assert message in mistakes(source="m", kind="bert")


def test_no_encoder_that_the_runtime_serves_is_refused_beforehand():
    assert set(RUNTIMES["bert"].model_types) == set(bert_config._FAMILIES)
