"""Each type of model, from a folder whose only weights are PyTorch's."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from modelyard.checkpoints import gpt2, llama
from modelyard.checkpoints.safetensors_files import read_checkpoint
from modelyard.checkpoints.t5 import weights as t5
from modelyard.core.errors import ModelyardError
from modelyard.export.tflite.gpt2 import export_gpt2
from modelyard.export.tflite.settings import Settings
from modelyard.inspection.detection import detect_type
from modelyard.models.operations import map_layers
from modelyard.offline import infer
from modelyard.sources.fetch import fetch
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.offline_jobs import read_records, write_config, write_records
from tests.fixtures.pytorch_files import STORED, WRITERS, write_with_pytorch_weights
from tests.fixtures.tiny_bert import TEXTS


def expected(kind):
    return json.loads((REPOSITORY / f"tests/expected/{kind}.json").read_text())


def read_gpt2(folder):
    return gpt2.read_model(folder, gpt2.read_config(folder), pytest.fail)


def read_t5(folder):
    config, tensors = t5.open_checkpoint(folder)
    return t5.read_model(tensors, config, pytest.fail)


@pytest.mark.parametrize(("kind", "read"), [("gpt2", read_gpt2), ("t5", read_t5)])
def test_a_language_model_has_the_layers_that_it_has_from_safetensors(tmp_path, kind, read):
    ours = read(write_with_pytorch_weights(tmp_path / "pytorch", kind))
    theirs = read(WRITERS[kind](tmp_path))
    np.testing.assert_equal(map_layers(vars, ours), map_layers(vars, theirs))


def test_shards_in_bfloat16_load_and_a_tied_table_is_held_once(tmp_path):
    folder = write_with_pytorch_weights(tmp_path / "pytorch", "llama")
    model = llama.read_model(folder, llama.read_config(folder), pytest.fail)
    assert model.head.output.weight is model.weights.tokens.table
    ours = read_checkpoint(folder)
    for shard in WRITERS["llama"](tmp_path).glob("*.safetensors"):
        for name, tensor in load_file(shard).items():
            np.testing.assert_array_equal(
                ours[name], tensor.astype(ml_dtypes.bfloat16), strict=True
            )
    assert len(ours) == len(read_checkpoint(tmp_path)) + 1


def test_safetensors_are_preferred(tmp_path):
    shutil.copy(STORED / "views.bin", tmp_path / "pytorch_model.bin")
    save_file({"newer": np.zeros(1)}, tmp_path / "model.safetensors")
    assert list(read_checkpoint(tmp_path)) == ["newer"]


def test_a_job_embeds_as_sentence_transformers_does_and_notices_new_weights(tmp_path):
    folder = write_with_pytorch_weights(tmp_path / "model", "bert")
    config = write_config(
        tmp_path, m={"type": "bert", "source": str(folder), "precision": "float32"}
    )
    job = "m", "embed", write_records(tmp_path / "in.jsonl", TEXTS[:4]), tmp_path / "out"
    with compiling_on_demand():
        infer(*job, config=config, workers=0)
    [output] = (tmp_path / "out").glob("*.jsonl-00000-of-00001")
    vectors = [record["embedding"] for record in read_records(output)]
    np.testing.assert_allclose(vectors, expected("bert")["tiny"]["dense"][:4], atol=1e-4)

    content = (folder / "pytorch_model.bin").read_bytes()
    (folder / "pytorch_model.bin").write_bytes(content[:-4] + bytes(4))
    with pytest.raises(ModelyardError, match="weights"):
        infer(*job, config=config, workers=0)


def test_an_archive_of_one_exports_the_same_tflite_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_CACHE", str(tmp_path / "cache"))
    folder = write_with_pytorch_weights(tmp_path / "pytorch", "gpt2")
    unpacked = fetch(shutil.make_archive(folder, "zip", folder))
    for source, name in ((unpacked, "ours"), (WRITERS["gpt2"](tmp_path), "theirs")):
        export_gpt2(str(source), tmp_path / name / "m.tflite", Settings(length=8))
    assert (tmp_path / "ours/m.tflite").read_bytes() == (tmp_path / "theirs/m.tflite").read_bytes()


@pytest.mark.parametrize("kind", WRITERS)
def test_its_type_is_detected(tmp_path, kind):
    assert detect_type(write_with_pytorch_weights(tmp_path, kind)) == kind
