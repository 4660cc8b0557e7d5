"""`type: python`: what the code gets, how it is batched, and what its faults cost."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.errors import (
    DeadlineExceeded,
    InferenceFailed,
    InvalidRequest,
    LoadError,
    ModelUnavailable,
)
from modelyard.core.tensors import string_tensor
from modelyard.hosting import loading
from modelyard.hosting.host import ModelHost
from modelyard.runtimes.isolation import child_process

STATELESS = "MODELYARD = {'stateful': False}"


def rows(*values):
    return [{"x": np.float64([[value, 1]])} for value in values]


def firsts(answers):
    return [one["y"].flat[0] if isinstance(one, dict) else type(one) for one in answers]


def test_arrays_of_every_kind_come_back_as_they_went(write_model, load):
    model = load(write_model("inputs['x'] += 0", "return inputs"))
    inputs = {
        "x": np.arange(6, dtype=np.float16).reshape(2, 3).T,
        "large": np.uint64([2**64 - 1]),
        "flag": np.array(True),
        "none": np.zeros((0, 3), np.int8),
        "text": string_tensor([b"a\0", b"", "é", b"\xff"]),
    }
    outputs = model(**inputs)
    assert outputs.keys() == inputs.keys()
    for name, sent in inputs.items():
        np.testing.assert_array_equal(outputs[name], sent, strict=True)


def test_requests_are_joined_and_get_their_own_rows(write_model, load):
    log = "open(self.folder / 'sizes', 'a').write(f'{len(x)} ')"
    file = write_model(log, "return {'y': x * 2}")
    model = load(file)
    assert firsts(model.together(*rows(*range(7)))) == [0, 2, 4, 6, 8, 10, 12]
    (sizes := file.with_name("sizes")).unlink()
    assert firsts(model.together(*rows(3, 2, 1))) == [6, 4, 2]
    assert sizes.read_text() == "3 "
    assert model.warnings == ""


def test_code_that_mixes_rows_is_not_joined(write_model, load):
    model = load(write_model("return {'y': x / abs(x).max()}"))
    assert firsts(model.together(*rows(2, 4, 8))) == [1, 1, 1]
    assert "not batched" in model.warnings


@pytest.mark.parametrize("top", ["", "MODELYARD = {'inputs': {'x': 'float64[?, 2]'}}"])
def test_code_with_state_sees_only_real_requests(write_model, load, top):
    model = load(write_model("self.calls += 1", "return {'y': x * 0 + self.calls}", top=top))
    assert firsts(model.together(*rows(5, 6, 7))) == [1, 2, 3]
    assert "has state" in model.warnings


def test_requests_with_other_dtypes_or_names_are_not_joined(write_model, load):
    model = load(write_model("return {'y': x + len(inputs)}", top=STATELESS))
    one = np.int64([2**53])
    answers = model.together({"x": one}, {"x": np.float64([0.5])}, {"x": one, "z": one})
    assert [answer["y"].tolist() for answer in answers] == [[2**53 + 1], [1.5], [2**53 + 2]]


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("raise ValueError('too cold')", InvalidRequest, "ValueError: too cold"),
        ("raise OSError('no disk\\nStack trace:\\n [bt] lib.so')", InferenceFailed, "no disk"),
        ("sys.exit('bye')", InferenceFailed, "SystemExit: bye"),
        ("os.kill(os.getpid(), 9)", InferenceFailed, "signal 9 (Killed)."),
    ],
)
def test_a_fault_fails_its_own_request_alone(write_model, load, fault, kind, words):
    model = load(write_model(f"if (x == 13.5).any(): {fault}", "return {'y': x}", top=STATELESS))
    model.together(*rows(1, 2))
    answers = model.together(*rows(1, 13.5, 3))
    assert firsts(answers) == [1, kind, 3]
    assert str(answers[1]).endswith(words)
    assert 'model.py"' not in str(answers[1])


def test_a_wrong_result_is_described(write_model, load):
    results = "[x, {}, {1: x}, {'y': None}, {'y': [[1], [1, 2]]}, {'y': [1, 'a']}]"
    model = load(write_model(f"return {results}[int(x)]"))
    expected = ["got ndarray", "keys []", "keys [1]", "NoneType", "is no array", "got int, str"]
    for index, words in enumerate(expected):
        with pytest.raises(InferenceFailed) as caught:
            model(x=np.array(index))
        assert words in str(caught.value)
    with pytest.raises(InvalidRequest, match=r"no input 'x'\. The request has: 'z'"):
        model(z=np.ones(1))


def test_a_hang_ends_the_process_and_the_next_request_is_answered(write_model, load, monkeypatch):
    monkeypatch.setattr(loading, "LEAST_CALL_SECONDS", 0)
    file = write_model("time.sleep(x[0])", "return {'y': [os.getpid()]}")
    model = load(file, limits=Limits(deadline_seconds=1))
    (before,) = model(x=np.zeros(1))["y"]
    with pytest.raises(DeadlineExceeded, match="no answer in 1 s"):
        model(x=np.float64([600]))
    assert not psutil.pid_exists(before)
    assert model(x=np.zeros(1))["y"] != [before]


def test_code_that_hangs_as_it_loads_is_ended(write_model, load, monkeypatch):
    monkeypatch.setattr(loading, "LEAST_CALL_SECONDS", 0)
    monkeypatch.setattr(child_process, "LEAST_START_SECONDS", 0.5)
    before = set(psutil.Process().children())
    with pytest.raises(LoadError, match=r"could not be loaded.*no answer in 0\.5 s"):
        load(write_model("return {}", top="time.sleep(60)"), limits=Limits(deadline_seconds=0.1))
    assert set(psutil.Process().children()) <= before


def test_code_that_cannot_start_again_makes_its_replica_unhealthy(write_model, write, load):
    sibling = write("m/sibling.py", "")
    model = load(write_model("os._exit(3)", top="import sibling"))
    sibling.unlink()
    with pytest.raises(InferenceFailed, match="status 3"):
        model(x=np.ones(1))
    with pytest.raises(ModelUnavailable, match="sibling"):
        model(x=np.ones(1))
    with pytest.raises(ModelUnavailable):
        model.model.check_health()


def test_prints_go_to_the_log_and_spoil_no_answer(write_model, load, capfd):
    body = "print('from Python')", "os.write(1, b'from C')", "return {'y': x}"
    assert load(write_model(*body, top="print('loading')"))(x=np.int32([7]))["y"] == [7]
    logged = capfd.readouterr()
    assert (logged.out, logged.err) == ("", "loading\nfrom Python\nfrom C")


def test_two_models_have_their_own_modules_of_one_name(write_model, write, load):
    for name, factor, top in (("a", 2, "import utils"), ("b", 3, "from . import utils")):
        write(f"{name}/utils.py", f"FACTOR = {factor}")
        write_model("return {'y': x * utils.FACTOR}", top=top, name=f"{name}/model.py")
    first, second = load("a"), load("b")
    assert (first(x=np.ones(1))["y"], second(x=np.ones(1))["y"]) == (2, 3)
    assert "utils" not in sys.modules
    assert sorted(path.name for path in Path("a").iterdir()) == ["model.py", "utils.py"]


def test_an_archive_loads_with_a_pickle_of_its_own_class(write_model, load):
    top = "import pickle\nclass Scale:\n  factor = 4"
    body = "return {'y': x * pickle.loads((self.folder / 'scale.pkl').read_bytes()).factor}"
    file = write_model(body, top=top)
    file.with_name("scale.pkl").write_bytes(pickle.GLOBAL + b"model\nScale\n" + pickle.STOP)
    assert load(shutil.make_archive("packed", "zip", "m"))(x=np.ones(1))["y"] == 4


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
)
def test_a_file_is_read_as_python_reads_it(write_model, load, saved):
    file = write_model("return {'y': ['''é\n''']}", name="MODEL.PY")
    file.write_bytes(saved(file.read_text(encoding="utf-8")))
    assert load(file)(x=np.ones(1))["y"].tolist() == ["é\n".encode()]


def test_declared_tensors_are_enforced(write_model, load):
    top = "MODELYARD = {'inputs': {'x': 'float32[?, 2]'}, 'outputs': {'y': 'int8[?]'}}"
    model = load(
        write_model("assert x.dtype == 'f4'", "return {'y': x.astype(int)[:, 0]}", top=top)
    )
    np.testing.assert_array_equal(model(x=np.int64([[5, 6]]))["y"], np.int8([5]), strict=True)
    with pytest.raises(InvalidRequest, match=r"cannot have the shape \[1, 3\]"):
        model(x=np.ones((1, 3)))
    with pytest.raises(InferenceFailed, match="300, which does not fit int8"):
        model(x=np.int64([[300, 0]]))


def test_a_fault_in_loading_names_its_line_and_the_remedy(write_model, load):
    with pytest.raises(LoadError, match=r"'absent_package' \(model.py, line 3\).*`requirements`"):
        load(write_model("return {}", top="import absent_package"))


def test_a_new_version_replaces_the_old_unless_it_is_broken(write_model):
    def write_version(number, top=""):
        body = f"return {{'y': [{number}, os.getpid()]}}"
        write_model(body, top=top, name=f"m/{number}/model.py")

    def answer():
        for _ in range(2):  # Files count once they are the same at two looks.
            host.refresh()
        with host.lease(None) as runtime:
            return runtime.predict("serving_default", {"x": np.ones(1)})["y"].tolist()

    write_version(1)
    host = ModelHost("m", ModelConfig(type="python", source="m"), Limits(), lambda _, one: one)
    try:
        first = answer()
        write_version(2, top="1 / 0")
        assert answer() == first
        assert "ZeroDivisionError" in host.status.failed_versions[2]
        write_version(3)
        assert (first[0], answer()[0]) == (1, 3)
        assert not psutil.pid_exists(first[1])
    finally:
        host.close()
