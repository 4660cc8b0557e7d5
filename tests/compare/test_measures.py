"""The measures alone. Each expected value is worked out by hand, or by SciPy."""

import io
import json

import ml_dtypes
import numpy as np
import pytest
from scipy.stats import kendalltau

from modelyard.comparison import Summary, Tolerances, compare_answers
from modelyard.comparison.documents import compare_documents
from modelyard.comparison.embeddings import compare_embedding, neighbour_overlap
from modelyard.comparison.scores import (
    compare_entities,
    compare_labels,
    compare_ranking,
    compare_score,
    rank_agreement,
)
from modelyard.comparison.tensors import compare_tensor, compare_tensors
from modelyard.comparison.texts import Generated, compare_generated
from modelyard.core.calls import Completions, Embeddings, Entity, LabelScore, Prediction
from modelyard.core.errors import InvalidRequest
from modelyard.core.generation import Piece
from modelyard.core.tensors import PackedTensor, string_tensor

DEFAULT = Tolerances()
NAN, INF = float("nan"), float("inf")
f32 = np.float32


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (f32([1, 0]), f32([1.00001, 1e-5]), "same"),
        (f32([1, 0]), f32([1.001, 0]), "different"),
        (f32([1e-9, 2e-9]), f32([2e-9, 1e-9]), "different"),
        (f32([1000, 0.5]), f32([1000, 0.501]), "different"),
        (f32([0, 0]), f32([0, -0.0]), "same"),
        (f32([1, 2]), f32([1, NAN]), "different"),
        (f32([1, NAN]), f32([1, 2]), "different"),
        (f32([1, NAN]), f32([NAN, 1]), "different"),
        (f32([1, NAN]), f32([1, NAN]), "same"),
        (f32([1, NAN]), f32([2, NAN]), "different"),
        (f32([NAN, NAN]), f32([NAN, NAN]), "unknown"),
        (f32([INF, 1]), f32([INF, 1]), "same"),
        (f32([INF, 1]), f32([-INF, 1]), "different"),
        (f32([INF, 1]), f32([3e38, 1]), "different"),
        (np.array([1.7e308]), np.array([-1.7e308]), "different"),
        (f32([[1, 1]]), f32([1, 1]), "different"),
        (f32([1, 1]), f32([1]), "different"),
        (np.zeros((0, 4)), np.zeros((0, 4)), "same"),
        (np.zeros((0, 4)), np.zeros((0, 5)), "different"),
        (f32([1]), np.float64([1]), "different"),
        (np.int64([2**62]), np.int64([2**62 + 1]), "different"),
        (np.int64([-(2**63)]), np.int64([0]), "different"),
        (np.uint8([0]), np.uint8([255]), "different"),
        (np.array(True), np.array(False), "different"),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), "different"),
        (np.float16([1]), np.float16([1.001]), "same"),
        (np.float16([1]), np.float16([1.01]), "different"),
        (np.array([1], ml_dtypes.bfloat16), np.array([1.1], ml_dtypes.bfloat16), "different"),
        (string_tensor([b"a\0"]), string_tensor([b"a"]), "different"),
        (string_tensor([b"\xff"]), string_tensor([b"\xff"]), "same"),
        (string_tensor(["1"]), f32([1]), "different"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_tensors(a, b, verdict):
    outcome = compare_tensor(a, b, DEFAULT)
    assert (outcome.verdict, bool(outcome.reason)) == (verdict, verdict != "same")
    json.dumps(dict(outcome.measures), allow_nan=False)


def test_a_tensors_errors_and_their_place():
    outcome = compare_tensors({"y": f32([[1, 2, 3, 4]])}, {"y": f32([[1, 2, 5, 4.5]])}, DEFAULT)
    assert outcome.measures == {"largest_error": 2, "typical_error": 0.625, "argmax_changed": 1}
    assert outcome.reason == "y: 3.0 became 5.0 at [0, 2]"


def test_an_output_that_one_side_lacks_is_a_difference_and_no_outputs_are_no_evidence():
    one = {"y": f32([1])}
    assert compare_tensors(one, one | {"z": f32([1])}, DEFAULT).verdict == "different"
    assert compare_tensors({}, {}, DEFAULT).verdict == "unknown"


def test_a_share_is_no_tolerance_for_ids_and_zero_asks_for_equality():
    assert compare_tensor(np.int32([9000]), np.int32([9001]), Tolerances(rtol=0.1)).reason
    assert not compare_tensor(np.uint8([9]), np.uint8([8]), Tolerances(atol=1)).reason
    assert compare_tensor(f32([1]), f32([1.0000001]), Tolerances(rtol=0)).reason


def test_ids_stay_exact_when_one_side_gives_them_as_floats():
    ids, untyped = np.int64([123456]), Tolerances(same_dtypes=False)
    verdicts = [compare_tensor(ids, f32([one]), untyped).verdict for one in (123456, 123460)]
    assert verdicts == ["same", "different"]
    assert compare_tensor(f32([123460]), ids, untyped).verdict == "different"


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([3, 4], [3.001, 4], "same"),
        ([3, 4], [4, 3], "different"),
        ([3, 4], [0.6, 0.8], "different"),
        ([3, 4], [0, 0], "different"),
        ([0, 0], [3, 4], "different"),
        ([3, 4], [3, NAN], "different"),
        ([3, NAN], [3, NAN], "unknown"),
        ([3, 4], [3, 4, 0], "different"),
    ],
)
def test_embeddings(a, b, verdict):
    assert compare_embedding(f32(a), f32(b), DEFAULT).verdict == verdict


def test_neighbour_overlap_follows_the_geometry_and_not_the_coordinates():
    random = np.random.RandomState(0)
    a, b = random.normal(size=(2, 60, 8))
    rotation = np.linalg.qr(random.normal(size=(12, 12)))[0][:8]
    assert neighbour_overlap(a, 3 * a @ rotation) == 1

    def nearest(vectors, row):
        cosines = vectors @ vectors[row] / np.linalg.norm(vectors, axis=1)
        return set(np.argsort(-cosines)[1:11])

    shared = sum(len(nearest(a, row) & nearest(b, row)) for row in range(60))
    assert neighbour_overlap(a, b) == pytest.approx(shared / 600)
    assert neighbour_overlap(a, np.ones_like(a)) < 0.2
    repeated = np.repeat(a[:4], 15, axis=0)
    assert neighbour_overlap(repeated, repeated + random.normal(0, 1e-7, repeated.shape)) == 1


@pytest.mark.parametrize(
    ("a", "b", "verdict", "changed"),
    [
        ({"x": 0.7, "y": 0.3}, {"x": 0.705, "y": 0.295}, "same", 0),
        ({"x": 0.501, "y": 0.499}, {"y": 0.501, "x": 0.499}, "different", 1),
        ({"x": 0.9, "y": 0.1}, {"x": 0.6, "y": 0.4}, "different", 0),
        ({"stars": 4.5}, {"stars": 1.5}, "different", 0),
        ({"x": 0.7, "y": 0.2, "z": 0.1}, {"x": 0.7, "w": 0.2, "z": 0.1}, "different", 0),
        ({"x": 0.9, "y": 0.001}, {"x": 0.9, "z": 0.001}, "same", 0),
        ({"x": 0.9, "y": 0.1}, {"x": NAN, "y": 0.1}, "different", 0),
        ({"x": NAN}, {"x": NAN}, "unknown", 0),
    ],
)
def test_labels(a, b, verdict, changed):
    outcome = compare_labels(*([LabelScore(*one) for one in s.items()] for s in (a, b)), DEFAULT)
    assert (outcome.verdict, outcome.measures["label_changed"]) == (verdict, changed)


def test_entities_must_keep_their_spans_labels_and_scores():
    ada = Entity("PER", 0.9, 0, 3, "Ada")
    others = [], [ada._replace(end=2)], [ada._replace(label="LOC")], [ada._replace(score=0.5)]
    assert all(compare_entities([ada], one, DEFAULT).verdict == "different" for one in others)
    assert compare_entities([ada], [ada._replace(score=0.901)], DEFAULT).verdict == "same"


def test_rank_agreement_is_kendalls_tau_rescaled():
    a, noise = np.random.RandomState(0).normal(size=(2, 40))
    assert rank_agreement(a, a + noise) == pytest.approx((kendalltau(a, a + noise)[0] + 1) / 2)
    assert rank_agreement([1, 2, 3], [5, 5, 5]) == 0
    assert rank_agreement([1, 1, 3], [1, 1.000001, 3]) == 1


def test_scores_too_small_for_their_tolerance_must_still_keep_their_order():
    outcome = compare_ranking([3e-4, 2e-4, 1e-4], [2e-4, 3e-4, 1e-4], DEFAULT)
    assert outcome.reason == "the best document was 0, and is 1"
    assert outcome.measures["rank_agreement"] == pytest.approx(2 / 3)
    assert compare_ranking([0.9, 0.1], [0.6, 0.1], DEFAULT).verdict == "different"
    assert compare_ranking([0.9, 0.1], [NAN, 0.1], DEFAULT).verdict == "different"


def test_a_log_probabilitys_tolerance_is_a_share_of_it():
    verdicts = [compare_score(-200, b, DEFAULT).verdict for b in (-201, -203, -INF)]
    assert verdicts == ["same", "different", "different"]


def test_generated_text():
    a = Generated("a b c", ["a", " b", " c"], "length")
    parted = compare_generated(a, Generated("a b d", ["a", " b", " d"], "length"))
    shorter = compare_generated(a, Generated("a", ["a"], "stop"))
    assert [one.measures["first_differing_token"] for one in (parted, shorter)] == [3, 2]
    assert shorter.severity > parted.severity
    assert compare_generated(a, a._replace(tokens=["a b", " c"])).verdict == "same"
    assert compare_generated(a, a._replace(finish_reason="stop")).verdict == "different"
    assert compare_generated(a, a._replace(tool_calls=[("f", "{}")])).verdict == "different"


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ('{"a": [1, 2.0], "b": "x"}', '{\n  "b": "x", "a": [1.0, 2.00001]}', "same"),
        ('{"a": [[1, 2]]}', '{"a": [1, 2]}', "different"),
        ('{"a": 1}', '{"a": 1, "b": null}', "different"),
        ('{"a": true}', '{"a": 1}', "different"),
        ('{"a": "1"}', '{"a": 1}', "different"),
        ('{"a": []}', '{"a": {}}', "different"),
        ('[["x", 0.5], []]', '[["x", 0.6], []]', "different"),
        ("[9007199254740993]", "[9007199254740992]", "different"),
        ("[[123456, 0.9], [7, 0.5]]", "[[123460, 0.9], [7, 0.5]]", "different"),
        ("[[123456, 0.9], [7, 0.5]]", "[[123456, 0.90001], [7, 0.5]]", "same"),
        ("[1, 0]", "[1.00001, 0]", "same"),
        ("[NaN]", "[NaN]", "unknown"),
        ("[NaN]", "[null]", "different"),
        ('[{"class": "x", "probability": 0.9}]', '[{"class": "x", "probability": 0.901}]', "same"),
        ('[{"class": "x", "probability": 0.9}]', '[{"label": "x", "score": 0.9}]', "different"),
        ("a cat", "a cat", "same"),
        ("a cat", "a dog", "different"),
        ("", "", "unknown"),
    ],
)
def test_a_handlers_bodies(a, b, verdict):
    assert compare_documents(a.encode(), b.encode(), DEFAULT).verdict == verdict


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (f32([1, 2]), f32([1, 2.00001]), "same"),
        (f32([1, 2]), np.float64([1, 2]), "different"),
        (np.int64([1, 2]), f32([1, 2]), "different"),
        (np.zeros((0, 4)), np.zeros((0, 5)), "different"),
        (np.float16([1]), np.float16([1.001]), "same"),
        (np.array(["cat"]), np.array(["dog"]), "different"),
    ],
)
def test_a_handlers_arrays_keep_their_dtypes_and_shapes(a, b, verdict):
    files = io.BytesIO(), io.BytesIO()
    np.save(files[0], a)
    np.save(files[1], b)
    assert compare_documents(*(one.getvalue() for one in files), DEFAULT).verdict == verdict


def test_replicas_answers_and_their_running_summary():
    def packed(*rows):
        return PackedTensor.pack(f32(rows))

    def completed(*tokens):
        return Completions([Piece(str(tokens), tokens, finish_reason="length")], 1)

    prediction, refusal = Prediction({"y": packed(1)}, "s", 1), InvalidRequest("no")
    pairs = [
        (prediction, Prediction({"y": packed(1)}, "s", 2)),
        (Embeddings(packed([1, 0], [3, 4]), 0, 1), Embeddings(packed([1, 0], [4, 3]), 0, 2)),
        (completed(5, 6), completed(5, 7)),
        ([-1.0, -2.0], [-1.0]),
        (prediction, refusal),
        (refusal, refusal),
    ]
    summary = Summary()
    for a, b in pairs:
        summary.add(compare_answers(a, b, DEFAULT))
    assert (summary.same, summary.different, summary.unknown, summary.agreement) == (1, 4, 1, 0.2)
    assert summary.measures["cosine"].worst == pytest.approx(24 / 25)
    assert summary.measures["first_differing_token"].mean == 2
