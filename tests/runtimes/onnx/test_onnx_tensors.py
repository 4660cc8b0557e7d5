"""Graphs on tensors. Expected values are ONNX's own, or worked out by hand."""

import os
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests

from modelyard.batching.runner import BatchRunner, Work
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError, ModelUnavailable
from modelyard.core.tensors import string_tensor
from modelyard.runtimes.onnx import session
from modelyard.runtimes.onnx.files import files_beside
from tests.fixtures.onnx_cases import check_case, stored_data

DEFAULT = "serving_default"
DOUBLE = "(float[N, 2] x) => (float[N, 2] y) { y = Add (x, x) }"
SCALED = "(float[N, 2] x) => (float[N, 2] y) <float[2] w = {0, 0}> { y = Mul (x, w) }"
# ONNX Runtime has no Gradient.
CASES = [case for case in load_model_tests(kind="simple") if not case.name.startswith("test_grad")]


def floats(*rows):
    return np.array(rows, np.float32)


def run_together(runtime, *requests):
    works = [Work(runtime.signatures[DEFAULT], {"x": x}) for x in requests]
    runner = BatchRunner(runtime, 8)
    return [answer["y"].tolist() for answer in runner.run(works)], runner.warnings


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_onnxs_backend_models_give_their_stored_answers(load, case):
    check_case(load(Path(case.model_dir)), *stored_data(case))


def test_a_fixed_batch_is_filled_and_split(load, write):
    runtime = load(write(DOUBLE.replace("N", "2")))
    assert runtime.signatures[DEFAULT].fixed_batch == 2
    answers, _ = run_together(runtime, floats([1, 2]), floats([3, 4], [5, 6], [7, 8], [9, 0]))
    assert answers == [[[2, 4]], [[6, 8], [10, 12], [14, 16], [18, 0]]]


def test_rows_that_affect_each_other_are_not_joined(load, write):
    runtime = load(write("(float[N, 2] x) => (float[N, 2] y) { y = Softmax <axis = 0> (x) }"))
    answers, warnings = run_together(runtime, floats([1, 2]), floats([3, 4]))
    assert answers == [[[1, 1]], [[1, 1]]]
    assert "is not batched" in warnings[0]


def test_an_axis_named_batch_counts_the_rows(load, write):
    ends = "(float[2, batch] x) => (float[batch] y) <int64[1] a = {0}>"
    runtime = load(write(ends + "{ y = ReduceSum <keepdims = 0> (x, a) }"))
    assert run_together(runtime, floats([1], [2]), floats([3, 4], [5, 6])) == ([[3], [8, 10]], [])


def test_a_scalar_is_told_from_a_tensor_of_any_rank(load, write):
    runtime = load(write("(float a, float[] b) => (float[] y) { y = Add (a, b) }"))
    assert [spec.shape for spec in runtime.signatures[DEFAULT].inputs] == [(), None]
    assert runtime.predict(DEFAULT, {"a": floats(1)[0, ...], "b": floats([2])})["y"].tolist() == [
        [3]
    ]


def test_an_initializer_that_is_listed_as_an_input_is_not_asked_for(load, write):
    runtime = load(write("(float[N] x, float w = {3}) => (float[N] y) { y = Mul (x, w) }"))
    assert [spec.name for spec in runtime.signatures[DEFAULT].inputs] == ["x"]
    assert runtime.predict(DEFAULT, {"x": floats(2)})["y"].tolist() == [6]


def test_strings_are_utf8_both_ways(load, write):
    runtime = load(write("(string[N] x) => (string[N] y) { y = StringConcat (x, x) }"))
    texts = ["é東", "", "a\0b"]
    answer = runtime.predict(DEFAULT, {"x": string_tensor(texts)})["y"]
    assert answer.tolist() == [2 * text.encode() for text in texts]
    with pytest.raises(InvalidRequest, match="expected UTF-8"):
        runtime.predict(DEFAULT, {"x": string_tensor([b"\xff"])})


def test_a_sequence_is_a_tensor_if_its_items_have_one_shape(load, write):
    graph = "(float[N] x) => (seq(float[]) y) <int64 n = {2}> { y = SplitToSequence (x, n) }"
    runtime = load(write(graph))
    assert runtime.predict(DEFAULT, {"x": floats(1, 2, 3, 4)})["y"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InferenceFailed, match="'y' is a sequence whose items differ in shape"):
        runtime.predict(DEFAULT, {"x": floats(1, 2, 3)})


@pytest.mark.parametrize(
    ("nodes", "stateful"),
    [
        ("y = RandomUniformLike (x)", True),
        ("y = Dropout (x, r, on)", True),
        ("y = Dropout (x, r, off)", False),
        ("y = Dropout (x)", False),
        (
            "y = If (on) <then_branch = a () => (float[N] p) { p = RandomNormalLike (x) },"
            " else_branch = b () => (float[N] q) { q = Neg (x) }>",
            True,
        ),
    ],
)
def test_a_graph_that_draws_random_numbers_is_stateful(load, write, nodes, stateful):
    constants = "<float r = {0.5}, bool on = {1}, bool off = {0}>"
    runtime = load(write(f"(float[N] x) => (float[N] y) {constants} {{ {nodes} }}"))
    assert runtime.signatures[DEFAULT].stateful == stateful


def test_bad_inputs_are_the_requests_fault_and_the_next_run_works(load, write):
    graph = "(int64[N] x) => (float[N] y) <float[2] w = {5, 6}> { y = Gather (w, x) }"
    runtime = load(write(graph))
    for wrong, message in ([9], "out of data bounds"), ([[0]], "Invalid rank"):
        with pytest.raises(InvalidRequest, match=message) as refusal:
            runtime.predict(DEFAULT, {"x": np.array(wrong)})
        assert "onnxruntime" not in str(refusal.value).lower()
    assert runtime.predict(DEFAULT, {"x": np.array([1])})["y"].tolist() == [6]
    runtime.close()
    with pytest.raises(ModelUnavailable):
        runtime.predict(DEFAULT, {"x": np.array([1])})


def stored_in(location):
    def change(model):
        (weight,) = model.graph.initializer
        weight.ClearField("float_data")
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=location)

    return change


def test_external_data_is_read_once_and_counts_as_part_of_the_model(load, write, tmp_path):
    file = write(SCALED, change=stored_in("m.data"))
    with pytest.raises(LoadError, match=r"'m\.data', which is missing"):
        load(file)
    (tmp_path / "m.data").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(LoadError, match=r"m\.data is a Git LFS pointer"):
        load(file)
    floats(3, 4).tofile(tmp_path / "m.data")
    runtime = load(file)
    floats(0, 0).tofile(tmp_path / "m.data")
    assert runtime.predict(DEFAULT, {"x": floats([1, 2])})["y"].tolist() == [[3, 8]]
    assert list(files_beside(file).values()) == [tmp_path / "m.data"]


@pytest.mark.parametrize("location", ["../other", "{}/other", "link"])
def test_external_data_outside_the_folder_is_refused(load, write, tmp_path, location):
    floats(3, 4).tofile(tmp_path / "other")
    file = write(SCALED, "m/m.onnx", stored_in(location.format(tmp_path)))
    file.with_name("link").symlink_to(tmp_path / "other")
    with pytest.raises(LoadError, match="outside the model's folder"):
        load(file)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"\x3a\x7f", "truncated"), (b"version https://git-lfs", "git lfs pull")],
)
def test_a_file_that_is_no_model_is_explained(load, tmp_path, content, message):
    with pytest.raises(LoadError, match=r"no \.onnx file"):
        load(tmp_path)
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(LoadError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (DOUBLE.replace("Add", "Novel"), "cannot load m.onnx.*Novel"),
        (
            "(bfloat16[N] x) => (bfloat16[N] y) { y = Identity (x) }",
            r"'x' has type tensor\(bfloat16",
        ),
    ],
)
def test_what_cannot_run_is_named(load, write, graph, message):
    with pytest.raises(LoadError, match=message):
        load(write(graph))


def test_an_opset_that_is_too_new_is_named_with_the_remedy(load, write):
    file = write(DOUBLE, change=lambda model: setattr(model.opset_import[0], "version", 99))
    with pytest.raises(LoadError, match=r"opset 99 of ai.onnx, and \d+ is the newest.*convert"):
        load(file)


def test_a_gpu_replica_asks_for_cuda_at_full_precision(load, write, monkeypatch):
    asked = []

    def without_a_driver(file, settings, providers, **options):
        asked.extend(providers)
        raise RuntimeError("CUDA failure 35: CUDA driver version is insufficient")

    monkeypatch.setattr(session.ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(session.ort, "preload_dlls", lambda: asked.append("libraries"))
    monkeypatch.setattr(session.ort, "InferenceSession", without_a_driver)
    with pytest.raises(LoadError, match=r"CUDA failure 35.*Check NVIDIA's driver"):
        load(write(DOUBLE), gpu=True)
    first, (name, options), for_other_operators = asked
    assert (first, name, options["use_tf32"]) == ("libraries", "CUDAExecutionProvider", "0")
    assert for_other_operators == "CPUExecutionProvider"


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_replica_does_not_fall_back_to_the_cpu(load, write, monkeypatch):
    if "CUDAExecutionProvider" in session.ort.get_available_providers():
        pytest.skip("This ONNX Runtime has CUDA")
    assert load(write(DOUBLE)).device == "cpu"
    with pytest.raises(LoadError, match=r"has no CUDA.*onnxruntime-gpu"):
        load(write(DOUBLE), gpu=True)
    # As when the provider is installed and the driver is not: the session then opens without it.
    monkeypatch.setattr(session.ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(session.ort, "preload_dlls", lambda: None)
    with pytest.raises(LoadError, match="could not start CUDA"):
        load(write(DOUBLE), gpu=True)


def test_threads_follow_the_config_and_telemetry_is_off(load, write):
    settings = load(write(DOUBLE), threads=3)._session.get_session_options()
    assert settings.intra_op_num_threads == 3
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
