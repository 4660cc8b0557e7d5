"""`hooks` around each type that takes tensors."""

import io

import numpy as np
import pytest
from onnx import TensorProto, helper, save
from PIL import Image

from modelyard.core.calls import ClassifyCall, EmbedCall, PredictCall
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError
from modelyard.core.tensors import pack_all, string_tensor, unpack_all
from tests.fixtures.saved_models import half_plus_two
from tests.fixtures.tflite_models import half_plus_two_tflite
from tests.fixtures.tiny_bert import write_tiny_bert
from tests.fixtures.tiny_heads import HEADS, write_tiny_head

# From text to text, around y = x / 2 + 2.
AROUND = """
    def preprocess(inputs):
        return {"x": [[float(text)] for text in inputs["text"]]}
    def postprocess(outputs):
        return {"said": [f"it is {y:g}" for y in outputs["y"].reshape(-1)]}
"""
PLAIN = "return {'y': x / 2 + 2}"


def write_onnx(path, rows="rows"):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 1]) for name in "xy")
    nodes = [
        helper.make_node("Constant", [], ["two"], value_float=2.0),
        helper.make_node("Div", ["x", "two"], ["half"]),
        helper.make_node("Add", ["half", "two"], ["y"]),
    ]
    graph, opsets = helper.make_graph(nodes, "g", [x], [y]), [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


@pytest.mark.parametrize("kind", ["tensorflow", "tflite", "onnx", "python"])
def test_hooks_change_what_clients_send_and_get(kind, write, write_model, load):
    source = {
        "tensorflow": half_plus_two,
        "tflite": half_plus_two_tflite,
        "onnx": lambda: write_onnx("m.onnx"),
        "python": lambda: write_model(PLAIN),
    }[kind]()
    model = load(source, kind, hooks=write("hooks.py", AROUND).name)
    texts = [["2"], ["4", "6"], ["many"], ["8"]]
    first, second, bad, last = model.together(*({"text": string_tensor(one)} for one in texts))
    said = [text for one in (first, second, last) for text in one["said"]]
    assert said == [b"it is 3", b"it is 4", b"it is 5", b"it is 6"]
    assert isinstance(bad, InvalidRequest)
    assert "preprocess failed: ValueError: could not convert string to float" in str(bad)
    assert model.warnings == ""


@pytest.mark.parametrize("kind", ["mxnet", "mxnet-jax"])
def test_hooks_around_mxnet(kind, write, load):
    write("hooks.py", "postprocess = lambda outputs: {n: t / 4 for n, t in outputs.items()}")
    call = ClassifyCall(("I am still waiting for my new card",), False, 1)
    models = (load("example://banking77", kind, hooks=hooks) for hooks in (None, "hooks.py"))
    plain, hooked = (next(iter(model.answer(call).rows()))[0] for model in models)
    assert plain.label == hooked.label == "card_arrival"
    assert hooked.score == pytest.approx(plain.score / 4)


def test_the_rows_that_preprocess_makes_are_fitted_to_a_fixed_batch(write, load):
    write("hooks.py", "def preprocess(inputs): return {'x': inputs['x'].reshape(-1, 1)}")
    model = load(write_onnx("m.onnx", rows=2), "onnx", hooks="hooks.py")
    assert model(x=np.int64([[2, 4, 6]]))["y"].tolist() == [[3], [4], [5]]


@pytest.mark.parametrize("hook", ["preprocess", "postprocess"])
def test_a_hook_that_mixes_rows_stops_batching(hook, write, load):
    write("hooks.py", f"def {hook}(given): return {{k: t - t.max() for k, t in given.items()}}")
    model = load(write_onnx("m.onnx"), "onnx", hooks="hooks.py")
    answers = model.together(*({"x": np.float32([[value]])} for value in (1, 5, 9)))
    assert [one["y"].item() for one in answers] == [2 if hook == "preprocess" else 0] * 3
    assert "not batched" in model.warnings


def test_what_preprocess_gives_must_fit_the_model(write, load):
    write("hooks.py", "def preprocess(inputs): return inputs")
    model = load(write_onnx("m.onnx"), "onnx", hooks="hooks.py")
    with pytest.raises(InvalidRequest, match=r"After preprocess: .*'x' is missing"):
        model(z=np.ones((1, 1)))


def test_hooks_may_wrap_some_signatures_only(write, load):
    hooks = "MODELYARD = {'signatures': ['%s']}\npostprocess = lambda o: {'y': -o['y']}"
    write("hooks.py", hooks % "serving_default")
    model, x = load(half_plus_two(), "tensorflow", hooks="hooks.py"), np.float32([[2]])
    assert model(x=x)["y"].item() == -3
    assert not model.runtime.signatures["regress_x_to_y"].any_outputs
    write("hooks.py", hooks % "other")
    with pytest.raises(LoadError, match="unknown signature 'other'"):
        load(half_plus_two(), "tensorflow", hooks="hooks.py")


def test_embeddings_go_through_both_hooks(tmp_path, write, load):
    folder = write_tiny_bert(tmp_path / "bert")
    plain = load(folder, "bert", precision="float32")
    text = plain.runtime.text
    hooks = """
        def preprocess(inputs):
            return inputs | {"lengths": inputs["lengths"] - 1}
        def postprocess(outputs):
            return {name: -tensor for name, tensor in outputs.items()}
    """
    hooked = load(folder, "bert", precision="float32", hooks=write("hooks.py", hooks).name)
    encoded, _ = text.encode(["a b c"], False)
    cut = PredictCall(pack_all(encoded | {"lengths": encoded["lengths"] - 1}), text.signature)
    expected = -unpack_all(plain.answer(cut).outputs)[text.output]
    vectors = hooked.answer(EmbedCall(("a b c",), False)).vectors.unpack()
    np.testing.assert_allclose(vectors, expected, atol=1e-6)
    assert hooked.answer(EmbedCall(("a b c",), False, 3)).vectors.shape == (1, 3)


def test_labels_are_chosen_after_postprocess_and_must_still_fit(tmp_path, write, load):
    hooks = """
        import numpy as np
        MODELYARD = {"stateful": True}
        changes = iter([lambda t: t * 0 + np.arange(t.shape[1]), lambda t: t[:, :1], None])
        def postprocess(outputs):
            change = next(changes)
            return {name: change(t) for name, t in outputs.items()} if change else {"other": 1}
    """
    folder = write_tiny_head(tmp_path / "bert", "bert", "single")
    model = load(folder, "bert", precision="float32", hooks=write("hooks.py", hooks).name)
    call, labels = ClassifyCall(("a",), False, 1), HEADS["single"]["labels"]
    ((best,),) = model.answer(call).rows()
    assert (best.label, best.score) == (labels[-1], len(labels) - 1)
    with pytest.raises(InferenceFailed, match="labels, but gave 1 scores"):
        model.answer(call)
    with pytest.raises(InferenceFailed, match="postprocess must give numbers as the output"):
        model.answer(call)


@pytest.mark.parametrize("image", [None, {"size": 2, "layout": "channels_last", "scale": 1}])
def test_preprocess_gets_an_image_decoded_only_if_the_config_asks(image, write, load):
    hooks = """
        def preprocess(inputs):
            (photo,) = inputs["photo"]
            return {"x": [[len(photo) if isinstance(photo, bytes) else photo[0, 0, 0]]]}
    """
    model = load(write_onnx("m.onnx"), "onnx", hooks=write("hooks.py", hooks).name, image=image)
    Image.new("RGB", (4, 4), (200, 0, 0)).save(file := io.BytesIO(), "PNG")
    x = 200 if image else len(file.getvalue())
    assert model(photo=string_tensor([file.getvalue()]))["y"].item() == x / 2 + 2
