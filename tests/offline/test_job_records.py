import json
import math
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from modelyard import ConfigError, InferenceFailed, InvalidRequest, ModelUnavailable
from modelyard.core.signatures import TensorSpec
from modelyard.generation.runtime import EngineRuntime
from tests.fixtures.fake_runtime import FakeRuntime
from tests.fixtures.offline_jobs import contents, finished_chunks, read_records, write_records

IN, OUT = Path("in.jsonl"), Path("out")


def predictions(summary):
    return [r.get("prediction", r.get("error")) for r in read_records(summary.output)]


def test_files_and_records_are_those_of_t5x_in_input_order(job):
    write_records(IN, [{"inputs": "x", "targets": "y", "id": 1}, "a longer w", "v"])
    job(task="wmt", output_ids=True)
    name = "wmt-predict.jsonl-00000-of-00001"
    assert contents(OUT).keys() == {
        name,
        f"{name}.COMPLETED",
        "summary-wmt-predict-00000-of-00001.json",
    }
    first, *others = read_records(OUT / name)
    assert first == {
        "inputs": {"inputs_pretokenized": "x", "targets_pretokenized": "y"},
        "prediction": "yz",
        "prediction_tokens": [121, 122, 123],
    }
    assert [record["prediction"] for record in others] == ["xyz", "wxyz"]


def test_a_score_sums_the_targets_and_aux_has_the_brevity_penalty_only_after_an_end_token(job):
    write_records(IN, [{"inputs": "ax", "targets": "yz"}])
    assert read_records(job("score").output)[0]["score"] == -2 - 3
    ended = read_records(job("predict_with_aux").output)[0]
    assert ended["aux"]["scores"] == pytest.approx((-2 - 3 - 4) / (8 / 6) ** 0.6)
    cut_short = read_records(job("predict_with_aux", max_tokens=2, task="short").output)[0]
    assert cut_short["aux"] == {"scores": -2 - 3}


def test_input_fields_are_copied_as_asked_and_unchanged(job):
    fields = {"inputs": "x", "id": "007", "big": 2**70, "none": None}
    write_records(IN, [fields])
    (everything,) = read_records(job(include_all_inputs=True).output)
    assert everything["inputs"] == {"inputs_pretokenized": "x", **fields}
    assert read_records(job(input_fields=["id"], task="id").output)[0]["inputs"] == {"id": "007"}
    with pytest.raises(ConfigError, match="no record has 'di'"):
        job(input_fields=["di"], task="typo")


def test_shards_split_records_or_whole_files_and_may_be_empty(job):
    def inputs_of(files, shard_id, num_shards):
        summary = job(
            inputs=files, output_dir=f"{num_shards}", shard_id=shard_id, num_shards=num_shards
        )
        return [record["inputs"]["inputs_pretokenized"] for record in read_records(summary.output)]

    write_records(Path("a.jsonl"), "abc")
    write_records(Path("b.jsonl"), "de")
    assert [inputs_of("?.jsonl", n, 2) for n in range(2)] == [["a", "b", "c"], ["d", "e"]]
    assert [inputs_of("?.jsonl", n, 3) for n in range(3)] == [["a", "d"], ["b", "e"], ["c"]]
    assert inputs_of("?.jsonl", 8, 9) == []
    assert Path("9/infer-predict.jsonl-00008-of-00009.COMPLETED").exists()


BAD_LINES = [
    ('{"inputs": ', "JSON"),
    ('{"other": "x"}', "inputs"),
    ('{"inputs": 5}', "should be text, got 5"),
    (json.dumps({"inputs": "a" * 90}), "too long"),
    ('{"inputs": "no!"}', "bad prompt"),
    ('{"inputs": "a#"}', "bad step"),
]


@pytest.mark.parametrize(("line", "cause"), BAD_LINES)
def test_a_bad_record_gets_an_error_record_and_harms_no_other(job, line, cause):
    IN.write_text(f'{{"inputs": "v"}}\n\n{line}\n{{"inputs": "w"}}\n')
    summary = job()
    before, error, after = predictions(summary)
    assert (before, after) == ("wxyz", "xyz")
    assert (Path(error["file"]).name, error["line"]) == ("in.jsonl", 3)
    assert cause in error["cause"]
    assert (summary.records, summary.errors) == (3, 1)
    assert job().first_errors == summary.first_errors


def test_strict_stops_at_the_first_bad_record_and_the_job_can_go_on_without_it(job):
    write_records(IN, [*"abcde", {"inputs": 5}, {"inputs": 6}, *"fgh"])
    with pytest.raises(InvalidRequest, match=r"in\.jsonl:6: inputs: should be text"):
        job(strict=True)
    assert len(finished_chunks(OUT)) == 1
    summary = job()
    assert (summary.resumed, summary.errors) == (4, 2)


def test_parquet_has_one_schema_although_only_a_late_chunk_has_an_error(job):
    write_records(IN, [*"wwww", {"inputs": 5}])
    rows = pq.read_table(job(output_format="parquet").output).to_pylist()
    assert rows[0] == {"inputs": {"inputs_pretokenized": "w"}, "prediction": "xyz", "error": None}
    assert (rows[4]["prediction"], rows[4]["error"]["line"]) == (None, 5)
    empty = job(output_dir="empty", output_format="parquet", shard_id=7, num_shards=8)
    assert pq.read_table(empty.output).num_rows == 0


def test_a_caller_can_write_and_merge_in_its_own_way(job):
    def write(path, records):
        path.write_text(f"{len(records)}")

    def merge(chunks, destination):
        destination.write_text("+".join(path.read_text() for path in chunks))

    assert job(write_fn=write, merge_fn=merge).output.read_text() == "4+4+2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"shard_id": 1}, "not below num_shards 1"),
        ({"task": "../up"}, "task: a name"),
        ({"top_k": 5}, "need a temperature"),
        ({"include_all_inputs": True, "input_fields": ["id"]}, "not both"),
        ({"mode": "embed"}, "cannot embed"),
        ({"mode": "score", "temperature": 1}, "no use for: temperature"),
        ({"max_tokens": 500}, "No record could be run"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(job, options, message):
    with pytest.raises(ConfigError, match=message):
        job(**options)


def identity(dtype, shape=None):
    return FakeRuntime(lambda x: x, [TensorSpec("x", dtype, shape)], rowwise=True)


@pytest.mark.parametrize(
    ("dtype", "cell", "expected"),
    [
        ("int64", "9007199254740993", 9007199254740993),
        ("float32", " 0.1", 0.1),
        ("float32", "-inf", -math.inf),
        ("int32", "[[1, 2], [3, 4]]", [[1, 2], [3, 4]]),
        ("bool", "TRUE", True),
        ("string", "007", "007"),
    ],
)
def test_a_cell_is_read_as_the_signature_says(job, dtype, cell, expected):
    Path("in.csv").write_text(f'id,inputs\n1,"{cell}"\n')
    assert predictions(job(inputs="in.csv", runtime=identity(dtype))) == [expected]


@pytest.mark.parametrize(
    ("dtype", "cell"),
    [
        ("int8", "300"),
        ("int32", "1.5"),
        ("float32", "1e60"),
        ("float64", "[1e999]"),
        ("float32", "1,5"),
        ("float32", "1_0"),
        ("float32", ""),
        ("float32", "[1, [2]]"),
        ("float32", "[1, true]"),
    ],
)
def test_a_cell_is_never_cast_lossily(job, dtype, cell):
    Path("in.csv").write_text(f'id,inputs\n1,"{cell}"\n2,7\n')
    error, good = predictions(job(inputs="in.csv", runtime=identity(dtype)))
    assert (error["line"], good) == (2, 7)


def test_several_keys_are_several_inputs_or_the_elements_of_one(job):
    Path("in.csv").write_text("a,b\n5,2\n1,4\n")
    options = {"inputs": "in.csv", "inputs_key": ["b", "a"]}
    assert predictions(job(runtime=identity("int32", (None, 2)), **options)) == [[2, 5], [4, 1]]
    specs = [TensorSpec("a", "float32"), TensorSpec("b", "float32")]
    both = FakeRuntime(lambda a, b: {"less": a - b, "more": a + b}, specs, ("less", "more"))
    expected = [{"less": 3, "more": 7}, {"less": -3, "more": 5}]
    assert predictions(job(runtime=both, task="both", **options)) == expected
    both.closed = False
    table = pq.read_table(job(runtime=both, task="pq", output_format="parquet", **options).output)
    assert table["prediction"].to_pylist() == expected


def test_a_model_that_mixes_rows_sees_one_record_at_a_time(job):
    write_records(IN, [{"inputs": number} for number in (1, 2, 3)])
    assert predictions(job(runtime=FakeRuntime(lambda x: np.cumsum(x)))) == [1, 2, 3]


def test_a_runtime_that_is_lost_spoils_no_record(job):
    write_records(IN, [{"inputs": 1}])
    faults = [InferenceFailed("its process was killed"), ModelUnavailable("it cannot restart")]

    def failing(x):
        if faults:
            raise faults.pop()
        return x

    with pytest.raises(ModelUnavailable):
        job(runtime=FakeRuntime(failing, rowwise=True))
    assert predictions(job(runtime=FakeRuntime(failing, rowwise=True))) == [1]


def test_a_language_runtime_needs_no_lanes(job, monkeypatch):
    expected = read_records(job().output)
    monkeypatch.delattr(EngineRuntime, "lanes")
    assert read_records(job(output_dir="without").output) == expected


def test_a_stateful_model_is_refused(job):
    with pytest.raises(ConfigError, match="changes the model as it runs"):
        job(runtime=FakeRuntime(lambda x: x, stateful=True))


def test_an_input_field_is_found_in_a_header_of_other_letter_case(job):
    Path("in.csv").write_text("Order ID,INPUTS\n007,x\n")
    (record,) = read_records(job(inputs="in.csv", input_fields=["order_id"]).output)
    assert record["inputs"] == {"order_id": "007"}
