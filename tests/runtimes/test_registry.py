"""A type is one registry entry and its module."""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import modelyard
from modelyard.config.schema import parse_model
from modelyard.core.errors import ConfigError, LoadError
from modelyard.inspection.detection import detect_type
from modelyard.inspection.examination import examine
from modelyard.inspection.suggestions import example_request
from modelyard.runtimes.architectures import require_type
from modelyard.runtimes.registry import RUNTIMES, RuntimeEntry

SOURCE = Path(modelyard.__file__).parent
MAY_NAME_TYPES = (
    "runtimes/",
    "checkpoints/",  # There "bert" and "t5" are values of config.json's model_type.
    "cli/check_mxnet.py",  # It compares MXNet's two engines.
    "cli/tf_serving_config.py",  # It writes config entries.
)


def type_names_in(code):
    """Anywhere in the code, since a table keyed by type is a comparison too."""
    # `python` is a config key too, so it counts only on a line that speaks of a type.
    code = re.sub(r"(?m)^(?!.*\btype\b).*$", lambda line: line[0].replace('"python"', ""), code)
    return re.findall(rf"""(?<!getLogger\()["']({"|".join(RUNTIMES)})["']""", code)


def test_no_code_outside_runtimes_names_a_type():
    assert type_names_in('model.type.startswith("mxnet")') == ["mxnet"]
    assert type_names_in('model.type == "python"\nkeys["python"]') == ["python"]
    files = (str(file.relative_to(SOURCE)) for file in SOURCE.rglob("*.py"))
    outside = (file for file in files if not file.startswith(MAY_NAME_TYPES))
    assert not {f: names for f in outside if (names := type_names_in((SOURCE / f).read_text()))}


def test_the_registry_imports_no_framework():
    program = (
        "import sys, modelyard.runtimes.registry\n"
        "frameworks = {'jax', 'tensorflow', 'ai_edge_litert', 'onnx', 'transformers'}\n"
        "assert not frameworks & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_hook_names_a_function():
    for entry in RUNTIMES.values():
        for hook in filter(None, (entry.detect, entry.details, entry.side_files)):
            assert callable(pkgutil.resolve_name(f"modelyard.runtimes.{hook}"))


def folder_with(folder, *names, model_type):
    for name in names:
        (folder / name).touch()
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["saved_model.pb", "model.safetensors"], "tensorflow"),
        (["model.safetensors", "m.tflite", "m-0000.params"], "t5"),
        (["m.tflite", "m-0000.params", "checkpoint"], "tflite"),
        (["m-0000.params", "checkpoint"], "mxnet"),
        (["m.tflite", "m.h5", "m.onnx"], "tflite"),
        (["model.safetensors", "m.keras", "m.onnx"], "t5"),
        (["m.keras", "m.onnx"], "tensorflow"),
        (["m.onnx", "m.pt"], "onnx"),
        (["model.py", "m.pt"], "python"),
    ],
)
def test_a_folder_in_several_formats_gets_the_first_type(tmp_path, names, expected):
    assert detect_type(folder_with(tmp_path, *names, model_type="t5")) == expected


def test_one_entry_is_enough_to_detect_inspect_and_configure_a_type(tmp_path, monkeypatch):
    entry = RuntimeEntry("new", "language", "jax", 4, model_types=("novel",), keys=("partitions",))
    monkeypatch.setitem(RUNTIMES, "new", entry)
    folder = folder_with(tmp_path, "model.safetensors", model_type="novel")

    findings = examine(str(folder))
    assert (findings.type, findings.tasks) == ("new", ["complete", "score"])
    assert example_request("m", findings).path == "/v1/completions"
    require_type("new", folder / "config.json")
    with pytest.raises(LoadError, match="Set `type: new`"):
        require_type("gpt2", folder / "config.json")

    keys = {"type": "new", "source": str(folder)}
    assert parse_model(keys | {"precision": "int8", "partitions": 2}).batch_size == 4
    with pytest.raises(ConfigError, match="does not apply to type new"):
        parse_model(keys | {"epoch": 1})
