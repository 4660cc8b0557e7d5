import subprocess
import sys

import numpy as np
import pytest

import modelyard
from tests.fixtures.isolation import REPOSITORY


def test_embed_and_similarity(handle):
    vectors = handle.embed.remote("minilm", ["a sentence", "another"]).result()
    assert (vectors.shape, vectors.dtype) == ((2, 384), np.float32)
    (score,) = handle.similarity.remote("minilm", "a sentence", ["another"]).result()
    assert score == pytest.approx(vectors[0] @ vectors[1], abs=2e-3)


def test_classify(handle):
    (results,) = handle.classify.remote("intent", ["I forgot my passcode"]).result()
    assert (len(results), results[0].label) == (5, "passcode_forgotten")
    assert results[0].score > 0.5


@pytest.mark.parametrize("inputs", [np.array([2.0, 4.0]), {"x": [2, 4]}])
def test_predict_takes_an_array_or_a_dict(handle, inputs):
    outputs = handle.predict.remote("half", inputs, version=1).result()
    np.testing.assert_array_equal(outputs["y"], np.array([3, 4], np.float32), strict=True)


def test_generate_stream_and_score(handle):
    options = {"max_tokens": 6, "temperature": 0}
    whole = handle.generate.remote("gpt2", "Once upon a", **options).result()
    assert whole.text.startswith(" time")
    assert whole.finish_reason == "length"
    pieces = handle.options(stream=True).stream.remote("gpt2", "Once upon a", **options)
    assert "".join(piece.text for piece in pieces) == whole.text
    likely, unlikely = handle.score.remote("gpt2", ["Once upon a"] * 2, [" time", " fork"]).result()
    assert 0 > likely > unlikely


def test_failures_are_the_packages_own_errors(handle):
    with pytest.raises(modelyard.NotFound, match="minilm"):
        handle.embed.remote("nobody", ["a"]).result()
    with pytest.raises(modelyard.InvalidRequest, match="did you mean 'max_tokens'"):
        handle.generate.remote("gpt2", "a", max_token=1).result()
    with pytest.raises(modelyard.InvalidRequest, match="truncate"):
        handle.embed.remote("minilm", ["a"], truncate="false").result()
    with pytest.raises(modelyard.InvalidRequest, match="lone surrogate"):
        handle.embed.remote("minilm", ["\ud800"]).result()


@pytest.mark.parametrize("number", [1, 2])
def test_the_manuals_example_runs_as_a_program_of_its_own(cluster, number):
    section = (REPOSITORY / "docs" / "python.md").read_text().split("## Inside the cluster")[1]
    program = section.split("```python")[number].split("```")[0] + "print('shape', vectors.shape)"
    env = {name: value for name, value in cluster.env.items() if name != "RAY_ADDRESS"}
    output = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert "shape (1, 384)" in output
