import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import tensorflow as tf
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.core.contracts import LoadOptions
from modelyard.core.tensors import string_tensor
from modelyard.export import savedmodel
from modelyard.export.errors import ExportFailed
from modelyard.export.savedmodel import export_savedmodel
from modelyard.export.versions import publish, staged_version
from modelyard.runtimes.tensorflow import runtime
from modelyard.sources.versions import list_versions
from tests.fixtures.public_data import public_data
from tests.fixtures.saved_models import WORD_VECTORS, counter, half_plus_two, tf1_hub_module
from tests.fixtures.tfhub_server import tfhub_server
from tests.fixtures.use_model import use_saved_model

TEXTS = ["a cat", "dog unheard"]
VECTORS = [WORD_VECTORS[0] + WORD_VECTORS[1], WORD_VECTORS[2] + WORD_VECTORS[5]]
SAVED_MODEL_CLI = [Path(sys.executable).with_name("saved_model_cli")]
# As docs/models/tensorflow.md gives it.
WITH_TEXT_OPS = [
    sys.executable,
    "-c",
    "import tensorflow_text; from tensorflow.python.tools.saved_model_cli import main; main()",
]


def run_tool(tool, version, scratch):
    arguments = ["--dir", version, "--tag_set", "serve", "--signature_def", "serving_default"]
    arguments += ["--input_exprs", f"text={TEXTS}", "--outdir", scratch]
    result = subprocess.run([*tool, "run", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return np.load(scratch / "embeddings.npy")


def call(version, signature="serving_default", **inputs):
    model = tf.saved_model.load(str(version))
    outputs = model.signatures[signature](**{key: tf.constant(v) for key, v in inputs.items()})
    return {key: tensor.numpy() for key, tensor in outputs.items()}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.long
def test_a_tf1_module_runs_in_saved_model_cli_without_its_source(tmp_path):
    module = shutil.copytree(tf1_hub_module(), tmp_path / "module")
    version = export_savedmodel(str(module), tmp_path / "out").folder
    shutil.rmtree(module)
    moved = version.rename(tmp_path / "moved")
    np.testing.assert_allclose(run_tool(SAVED_MODEL_CLI, moved, tmp_path), VECTORS)
    np.testing.assert_allclose(call(moved, text=TEXTS)["embeddings"], VECTORS)
    np.testing.assert_allclose(call(moved, "default", sentences=TEXTS)["doubled"] / 2, VECTORS)
    with closing(runtime.load(moved, LoadOptions())) as served:
        outputs = served.predict("serving_default", {"text": string_tensor(TEXTS)})
    np.testing.assert_allclose(outputs["embeddings"], VECTORS)


def test_a_handle_is_exported_and_then_exported_as_the_next_version(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_CACHE", str(tmp_path / "cache"))
    base = tmp_path / "models [new]" / "words"
    with tfhub_server({"words/1": tf1_hub_module()}) as server:
        monkeypatch.setenv("MODELYARD_TFHUB_URL", server.url)
        command = ["export", "savedmodel", "https://tfhub.dev/words/1", str(base)]
        results = [CliRunner().invoke(app, command) for _ in range(2)]
    assert [result.exit_code for result in results] == [0, 0], results[0].output
    assert "serving_default(text: string[?]) -> (embeddings: float32[?, 4])" in results[0].stdout
    assert names_in(base) == ["00000001", "00000002"]


def test_the_sentence_encoder_runs_in_saved_model_cli_with_its_ops(tmp_path):
    version = export_savedmodel(str(use_saved_model()), tmp_path / "use").folder
    expected = call(use_saved_model(), inputs=TEXTS)["outputs"]
    np.testing.assert_allclose(run_tool(WITH_TEXT_OPS, version, tmp_path), expected, atol=1e-5)


def test_a_tf2_callable_keeps_its_table_and_asset(tmp_path):
    (tmp_path / "words.txt").write_text("a\ncat\ndog\n")
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    model = tf.Module()
    model.table, model.vectors = tf.lookup.StaticHashTable(lines, 5), tf.Variable(WORD_VECTORS)
    model.__call__ = tf.function(
        lambda words: tf.gather(model.vectors, model.table.lookup(words)),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(model, str(tmp_path / "module"), signatures={})
    version = export_savedmodel(str(tmp_path / "module"), tmp_path / "out").folder
    shutil.rmtree(tmp_path / "module")
    (tmp_path / "words.txt").unlink()
    vectors = call(version, text=["dog", "unheard"])["embeddings"]
    np.testing.assert_array_equal(vectors, WORD_VECTORS[[2, 5]])
    assert set(call(version, "source_default", inputs=["a"])) == {"outputs"}


def test_a_callable_on_a_dictionary_keeps_its_keys(tmp_path):
    spec = tf.TensorSpec([None], tf.float32)
    model = tf.Module()
    model.__call__ = tf.function(
        lambda pair: {"gap": pair["high"] - pair["low"]},
        input_signature=[{"low": spec, "high": spec}],
        autograph=False,
    )
    tf.saved_model.save(model, str(tmp_path / "module"), signatures={})
    version = export_savedmodel(str(tmp_path / "module"), tmp_path / "out").folder
    assert call(version, low=[1.0], high=[5.0])["gap"] == [4.0]


def test_tf_hubs_own_module_gets_a_default_signature(tmp_path):
    archive = public_data("savedmodels/hub/half_plus_two_v1.tar.gz")
    export = export_savedmodel(str(archive), tmp_path)
    assert set(export.verdicts.values()) == {"gives the source's outputs"}
    (spec,) = next(iter(export.verdicts)).inputs
    (output,) = call(export.folder, **{spec.name: [1.0, 4.0]}).values()
    assert output.tolist() == [2.5, 4.0]


def test_what_could_not_be_compared_is_said(tmp_path):
    export = export_savedmodel(str(half_plus_two()), tmp_path / "half")
    verdicts = {signature.method: verdict for signature, verdict in export.verdicts.items()}
    assert verdicts["predict"] == "gives the source's outputs"
    assert verdicts["classify"].startswith("not compared")

    export = export_savedmodel(str(counter()), tmp_path / "counter")
    assert all("values were not compared" in verdict for verdict in export.verdicts.values())
    assert "requests must name one" in export.notes[0]
    assert call(export.folder, "get_counter")["output"] == 0


def test_an_export_that_answers_differently_leaves_nothing(tmp_path, monkeypatch):
    write_graph = savedmodel.write_graph

    def with_other_weights(meta_graph, routes, source, target):
        write_graph(meta_graph, routes, half_plus_two(b=2.01), target)

    monkeypatch.setattr(savedmodel, "write_graph", with_other_weights)
    with pytest.raises(ExportFailed, match="serving_default differs from the source in output y"):
        export_savedmodel(str(half_plus_two()), tmp_path / "new" / "model")
    assert names_in(tmp_path) == []


def test_an_export_whose_tables_stay_empty_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("modelyard.export.graph_writer._add_init_op", lambda meta_graph: None)
    with pytest.raises(ExportFailed, match="Table not initialized"):
        export_savedmodel(str(tf1_hub_module()), tmp_path)
    assert names_in(tmp_path) == []


def test_a_server_sees_no_version_until_it_is_whole(tmp_path):
    seen = []
    export_savedmodel(
        str(tf1_hub_module()), tmp_path, lambda _: seen.extend(list_versions(str(tmp_path)))
    )
    assert (seen, list(list_versions(str(tmp_path)))) == ([], [1])


def test_exports_that_choose_the_same_number_each_get_their_own(tmp_path, monkeypatch):
    (tmp_path / "7").mkdir()
    everyone_has_listed, iterdir = Barrier(4, timeout=30), Path.iterdir

    def list_then_wait(folder):
        children = list(iterdir(folder))
        everyone_has_listed.wait()
        return children

    def add_version(mark):
        with staged_version(tmp_path) as staged:
            (staged / mark).touch()
            return publish(staged, tmp_path)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(Path, "iterdir", list_then_wait)
        versions = list(pool.map(add_version, "abcd"))
    assert [names_in(version) for version in versions] == [["a"], ["b"], ["c"], ["d"]]
    assert names_in(tmp_path) == ["00000008", "00000009", "00000010", "00000011", "7"]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("nowhere", "out", "There is no file or folder"),
        ("model/saved_model.pb", "out", "is not a folder that holds saved_model.pb"),
        ("model", "out", "truncated or is not a SavedModel"),
        ("model", "model", "is a SavedModel"),
        ("model", "model/saved_model.pb/out", "is a file"),
    ],
)
def test_a_wrong_path_gets_one_sentence(tmp_path, monkeypatch, source, target, message):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    Path("model/saved_model.pb").write_text("<html>")
    result = CliRunner().invoke(app, ["export", "savedmodel", source, target])
    assert result.exit_code == 1
    assert message in result.stderr
    assert names_in(tmp_path) == ["model"]
