"""Offline jobs of a user's Python."""

from pathlib import Path

import pytest

from modelyard.core.errors import ConfigError
from modelyard.offline import infer
from tests.fixtures.offline_jobs import read_records, write_config, write_records
from tests.fixtures.tflite_models import half_plus_two_tflite

STATELESS = "MODELYARD = {'stateful': False}"


def run(inputs, keys=None, **options):
    """Each record's prediction, or the cause of its error."""
    write_config(Path(), m={"type": "python", "source": "m"} | (keys or {}))
    infer("m", "predict", str(inputs), "out", workers=0, **options)
    (output,) = Path("out").glob("*.jsonl-*-00001")
    records = read_records(output)
    return [one["error"]["cause"] if "error" in one else one["prediction"] for one in records]


def test_records_keep_their_own_types_and_faults(write_model):
    write_model("assert x.ndim < 3, 'too deep'", "return {'y': x + x}", top=STATELESS)
    values = [[1, 2], {"x": 0.25}, "007", [[1]], {"z": 1}]
    answers = run(write_records(Path("in.jsonl"), [{"inputs": value} for value in values]))
    assert answers[:4] == [[2, 4], 0.5, "007007", "predict failed: AssertionError: too deep"]
    assert "There is no input 'x'" in answers[4]


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_number_in_a_table_needs_a_declared_input(write_model, write, is_declared):
    declared = "MODELYARD = {'stateful': False, 'inputs': {'x': 'int32[?]', 'z': 'string[?]'}}"
    write_model("return {'y': x + x, 'z': inputs['z']}", top=declared if is_declared else STATELESS)
    (answer,) = run(write("in.csv", "x,z\n21,a\n"), inputs_key=["x", "z"])
    if is_declared:
        assert answer == {"y": 42, "z": "a"}
    else:
        assert "does not say whether '21' is text or a number" in answer


@pytest.mark.parametrize("changed", ["hooks.py", "scale.py"])
def test_a_job_runs_the_hooks_and_does_not_resume_under_others(write, changed):
    write("scale.py", "FACTOR = 10\n")
    write("hooks.py", "import scale\npostprocess = lambda o: {'y': o['y'] * scale.FACTOR}\n")
    keys = {"type": "tflite", "source": str(half_plus_two_tflite()), "hooks": "hooks.py"}
    inputs = write_records(Path("in.jsonl"), [{"inputs": [2]}])
    assert run(inputs, keys) == [[30]]
    write("notes.txt", "Nothing reads this.")
    assert run(inputs, keys) == [[30]]
    write(changed, Path(changed).read_text() + "FACTOR = 11\n")
    with pytest.raises(ConfigError, match=changed.removesuffix(".py")):
        run(inputs, keys)


def test_a_job_does_not_resume_with_other_requirements(write_model, write):
    write_model("return {'y': x}")
    inputs = write_records(Path("in.jsonl"), ["a"])
    assert run(inputs) == ["a"]
    write("m/__pycache__/model.cpython-311.pyc", "")
    assert run(inputs) == ["a"]
    with pytest.raises(ConfigError, match="requirements") as caught:
        run(inputs, {"requirements": ["theirs @ http://me:hunter2@127.0.0.1:9/t.whl"]})
    assert "hunter2" not in str(caught.value)
