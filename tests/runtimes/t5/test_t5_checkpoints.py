import gzip
import json
import shutil
from contextlib import closing

import ml_dtypes
import msgpack
import numpy as np
import pytest
from safetensors.numpy import load_file

from modelyard.checkpoints.t5.config import read_config
from modelyard.checkpoints.t5.t5x_format import NativeCheckpoint, find_checkpoint
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.transformer.t5 import load, open_checkpoint
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import complete
from tests.fixtures.public_data import public_data
from tests.fixtures.t5 import inline, published_t5, t5x_arrays, write_t5x, write_vocabulary

QUERY = "decoder/layers_1/self_attention/query/kernel"


@pytest.fixture
def tensors(tiny_folder):
    return load_file(tiny_folder / "model.safetensors")


@pytest.fixture
def step(tensors, tmp_path):
    step = write_t5x(tmp_path / "checkpoint_10", t5x_arrays(tensors))
    write_vocabulary(step / "spiece.model")
    return step


def chunked(array):
    return {
        "__msgpack_chunked_array__": True,
        "shape": {str(axis): size for axis, size in enumerate(array.shape)},
        "chunks": {str(n): inline(part) for n, part in enumerate(np.split(array.ravel(), 2))},
    }


@pytest.mark.parametrize("leaf", [None, inline, chunked])
def test_t5x_arrays_give_the_config_and_every_tensor(tiny_folder, tensors, tmp_path, leaf):
    config, read = open_checkpoint(write_t5x(tmp_path / "run", t5x_arrays(tensors), leaf=leaf))
    assert config == read_config(tiny_folder).model_copy(update={"n_positions": 512})
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(read.require(name, tensor.shape), tensor)


@pytest.mark.parametrize(("version", "saved_as"), [(2, np.uint16), (3, ml_dtypes.bfloat16)])
def test_bfloat16_is_read_from_both_versions(tmp_path, version, saved_as):
    array = np.array([1.5, -2], ml_dtypes.bfloat16)
    step = write_t5x(tmp_path / "run", {"scale": array.view(saved_as)}, version)
    assert NativeCheckpoint(step / "checkpoint").read("target/scale").tolist() == [1.5, -2]


def test_an_array_is_found_by_a_path_beside_its_store(step, tensors):
    def move_path(node):
        if "kvstore" in node:
            node["path"] = node["kvstore"].pop("path")
        return node

    file = step / "checkpoint"
    file.write_bytes(msgpack.packb(msgpack.unpackb(file.read_bytes(), object_hook=move_path)))
    read = NativeCheckpoint(file).read(f"target/{QUERY}")
    np.testing.assert_array_equal(read, t5x_arrays(tensors)[QUERY])


def test_the_last_finished_step_is_chosen(step, tmp_path):
    for name in ("checkpoint_9", "checkpoint_11.tmp-1700000000"):
        shutil.copytree(step, tmp_path / name)
    assert find_checkpoint(tmp_path) == step / "checkpoint"


def test_tensorstore_arrays_that_t5x_wrote_are_read():
    step = public_data("t5x/tiny_t5") / "checkpoint_1"
    kernel = NativeCheckpoint(find_checkpoint(step.parent)).read("state/param_states/kernel")
    assert kernel.shape == (10, 5)
    assert kernel.tobytes() == gzip.decompress(
        (step / "state.param_states.kernel/0.0").read_bytes()
    )


def test_a_checkpoint_that_t5x_wrote_runs():
    file = public_data("t5x/test_t5_tiny.checkpoint_0")
    config, _ = open_checkpoint(file)
    assert (config.d_model, config.num_heads, config.d_kv, config.d_ff) == (8, 4, 3, 16)
    options = LoadOptions(2, "float32", vocabulary=published_t5() / "spiece.model")
    with compiling_on_demand(), closing(load(file, options)) as runtime:
        [result] = complete(runtime, Request("Hello", max_tokens=5, temperature=0, logprobs=0))
    assert len(result.token_ids) == 5
    assert all(-np.log(config.vocab_size) < entry.logprob < 0 for entry in result.logprobs)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("checkpoint_5/state/manifest.ocdbt", "Orbax"),
        ("checkpoint_5/_CHECKPOINT_METADATA", "Orbax"),
        ("model.ckpt-1000000.index", "Mesh-TensorFlow"),
        ("checkpoint_5.tmp-1/checkpoint", "nor a finished T5X checkpoint"),
        ("checkpoint_5/checkpoint", "not a T5X checkpoint"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, file, message):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("text")
    with pytest.raises(LoadError, match=message):
        load(tmp_path, LoadOptions())


@pytest.mark.parametrize("damage", [lambda f: f.unlink(), lambda f: f.write_bytes(b"\x1f\x8b")])
def test_a_lost_or_damaged_chunk_is_refused(step, damage):
    damage(step / f"target.{QUERY.replace('/', '.')}" / "0.1")
    with pytest.raises(LoadError, match=f"Cannot read target/{QUERY}"):
        load(step, LoadOptions())


def test_a_missing_array_is_named(tensors, tmp_path, tiny_folder):
    arrays = t5x_arrays(tensors)
    del arrays[QUERY]
    options = LoadOptions(vocabulary=tiny_folder / "spiece.model")
    with pytest.raises(LoadError, match=f"no array target/{QUERY}"):
        load(write_t5x(tmp_path / "run", arrays), options)


def test_a_vocabulary_that_is_absent_or_does_not_match_is_refused(step, tmp_path):
    def refused(path, vocabulary, message):
        with pytest.raises(LoadError, match=message):
            load(path, LoadOptions(vocabulary=vocabulary))

    other = write_vocabulary(tmp_path / "other.model", "ABC")
    refused(step, other, "differs from the model's own")
    refused(published_t5(), other, "has 10 pieces, and the model has 32128")
    refused(step, published_t5() / "spiece.model", "has 32000 pieces, and the model has 64")
    refused(step, step / "checkpoint", "Cannot read checkpoint")
    (step / "spiece.model").unlink()
    refused(step, None, "holds no vocabulary")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gpt2"}, "model_type 'gpt2'"),
        ({"num_heads": 0}, "num_heads"),
        ({"num_layers": 2}, "encoder has more layers"),
        ({"d_ff": 8}, "wi_0.weight has shape"),
        ({"feed_forward_proj": "gated-mish"}, "gated-mish"),
        ({"decoder_start_token_id": 64}, "decoder_start_token_id"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tiny_folder, tmp_path, settings, message):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    with pytest.raises(LoadError, match=message):
        load(folder, LoadOptions(vocabulary=folder / "spiece.model"))
