"""`modelyard compare` on a cluster's tensor models. conftest.py says how each differs."""

import base64
import gzip
import re
import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.compare.conftest import ROWS


def test_two_versions_that_differ_by_rounding_are_the_same(compare):
    run = compare("m@stable", "m@2")
    assert (run.status, run.json["same"], run.json["warnings"]) == (0, 4, [])
    assert [run.json[side]["name"] for side in "ab"] == ["m@1", "m@2"]
    assert run.json["measures"]["largest_error"]["worst"] == pytest.approx(1e-6, rel=0.1)
    assert all(run.json[side]["latency_ms"]["p50"] > 0 for side in "ab")
    assert "4/4" in run.err


def test_a_changed_weight_is_measured_and_its_worst_records_come_first(compare):
    """The last output moves by a quarter of the second input."""
    run = compare("m@1", "m@3", "--worst", "2")
    assert (run.status, run.json["verdict"], run.json["different"]) == (1, "different", 3)
    errors = run.json["measures"]
    assert (errors["largest_error"]["worst"], errors["largest_error"]["median"]) == (0.75, 0.375)
    assert errors["typical_error"]["median"] == pytest.approx(0.125)
    first, second = run.json["worst"]
    assert (first["line"], first["reason"]) == (1, "y: 0.0 became 0.5 at [0, 2]")
    assert (second["line"], second["input"]) == (4, "[4, 3]")


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["--atol", "0.75"], 0),
        (["--atol", "0.74"], 1),
        (["--max-differing", "75"], 0),
        (["--max-differing", "74"], 1),
        (["--task", "embed", "--min-cosine", "0.97", "--max-length-change", "0.1"], 0),
        (["--task", "embed", "--max-length-change", "0.1"], 1),
        (["--min-cosine", "nan"], 2),
        (["--atol", "inf"], 2),
    ],
)
def test_tolerances_decide_the_exit_status(compare, options, status):
    assert compare("m@1", "m@3", *options).status == status


@pytest.mark.parametrize(
    ("model", "reason", "remedy"),
    [
        ("renamed", "only A has 'y', only B has 'z'", ["--output-name", "y=z"]),
        ("double", "float32 became float64", ["--ignore-dtypes"]),
    ],
)
def test_equal_values_under_another_name_or_dtype_differ_until_told(compare, model, reason, remedy):
    run = compare("m@1", model)
    assert (run.json["different"], reason in run.json["worst"][0]["reason"]) == (4, True)
    assert remedy[0] in run.json["warnings"][0]
    assert compare("m@1", model, *remedy).status == 0


def test_shapes_are_never_broadcast(compare):
    run = compare("narrow", "m@1", "--squeeze", "--atol", "100")
    assert run.json["worst"][0]["reason"] == "y: shape [] became [3]"


def test_nan_is_a_difference_on_one_side_and_no_evidence_on_both(compare):
    assert compare("m@1", "void", "--atol", "1e30").json["different"] == 4
    for options in ([], ["--skip-bad-records", "--max-differing", "100"]):
        assert compare("void", "void", *options).json["verdict"] == "inconclusive"
    partly = compare("root", "root", records=[[1, 3], [1, 1]])
    assert partly.status == 0
    assert "1 of the records that agree have NaN in both answers." in partly.json["warnings"]


def test_a_record_that_fails_on_one_side_is_a_difference(compare):
    assert "--allow-stateful" in compare("m@1", "picky").err
    run = compare("m@1", "picky", "--allow-stateful", "--skip-bad-records")
    assert (run.status, run.json["different"], run.json["b"]["failed"]) == (1, 1, 1)
    assert re.match("B failed: .*no fours", run.json["worst"][0]["reason"])


def test_records_that_fail_on_both_sides_pass_only_when_asked_and_never_alone(compare):
    bad = [[1, 2, 3], "text", {"other": 1}]
    run = compare("m@1", "m@2", records=[*ROWS, *bad])
    assert (run.json["verdict"], run.json["not_compared"]) == ("inconclusive", 3)
    assert [one["line"] for one in run.json["first_not_compared"]] == [5, 6, 7]
    assert compare("m@1", "m@2", "--skip-bad-records", records=[*ROWS, *bad]).status == 0
    alone = compare("m@1", "m@2", "--skip-bad-records", records=bad)
    assert alone.json["reasons"] == ["No record could be compared."]
    assert alone.json["a"]["latency_ms"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m@1", "m@9"], "B: Model 'm' has no version 9. It serves: 1, 2, 3."),
        (["m@canary", "m@1"], "A: Model 'm' has no label 'canary'"),
        (["m@", "m@1"], "A: There is no model 'm@'"),
        (["nobody", "nobody"], "A: There is no model 'nobody'"),
        (["split", "m@1"], "A: 'split' shares its traffic among versions 1, 3"),
        (["at", "narrow"], "A: Another model is called 'at@1'"),
        (["m@1", "m@2", "--task", "tag"], "--task 'tag' does not suit both"),
        (["m@1", "m@2", "--signature", "other"], "There is no signature 'other'"),
        (["m@1", "m@2", "--output-name", "q"], "A has no output 'q'"),
    ],
)
def test_what_cannot_be_compared_fails_with_its_cause(compare, arguments, message):
    run = compare(*arguments)
    assert (run.status, run.out, message in run.err) == (1, "", True), run.err


def test_a_cluster_that_is_down_is_named(compare):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        run = compare("m@1", "m@2", "--url", address)
    assert (run.status, run.out, f"A: No answer from {address}" in run.err) == (1, "", True)


def test_a_name_means_the_version_that_has_all_its_traffic(compare):
    assert compare("held", "m@1").json["a"]["name"] == "held@1"


@pytest.mark.parametrize(
    ("name", "text"), [("a.jsonl", ""), ("a.txt", "\n\n"), ("a.csv", "inputs\n")]
)
def test_a_file_without_records_is_a_failure(compare, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    run = compare("m@1", "m@2", file=tmp_path / name)
    assert (run.status, "There is no record in" in run.err) == (1, True), run.err


def test_a_column_without_values_is_a_failure(compare):
    run = compare("m@1", "m@2", records=["", " "])
    assert (run.status, run.err) == (1, "inputs: is empty in every record.\n")


def test_a_comparison_that_shows_little_says_so(compare):
    assert "A and B are both m@3" in compare("m", "m@3").json["warnings"][0]
    assert "every record the same answer" in compare("constant", "constant").json["warnings"][1]
    assert compare("at@1", "narrow").json["a"]["name"] == "at@1@1"


def test_tables_parquet_and_gzip_give_the_same_result(compare, tmp_path):
    table = "u;v\n" + "".join(f"{u};{v}\n" for u, v in ROWS)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(table.encode("utf-16")))
    pq.write_table(pa.table({"Inputs": ROWS}), tmp_path / "a.parquet")
    keys = "--inputs-key", "u", "--inputs-key", "v"
    expected = compare("m@1", "m@3").json["measures"]
    assert compare("m@1", "m@3", *keys, file=tmp_path / "a.csv.gz").json["measures"] == expected
    assert compare("m@1", "m@3", file=tmp_path / "a.parquet").json["measures"] == expected
    assert compare("m@1", "m@3", "--limit", "3").json["records"] == 3


def test_the_reports_show_the_figures_and_keep_a_records_text_as_text(compare, tmp_path):
    records, page = [*ROWS, "<script>$x^$\x1b[2J"], tmp_path / "report.html"
    run = compare("m@1", "m@3", "--html", str(page), records=records, as_json=False)
    assert re.search(r"Largest error +0.75 +0.375", run.out)
    assert re.search(r"records.jsonl:1: y: 0.0 became 0.5 at \[0, 2\]\n +\[1, 2\]", run.out)
    assert run.out.splitlines()[-1].startswith("Different: 3 of 4 records differ (75%).")
    assert "\x1b" not in run.out
    html = page.read_text()
    assert "<td>0.75</td>" in html
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    plots = dict(re.findall(r'alt="([^"]+)" src="data:image/svg\+xml;base64,([^"]+)"', html))
    assert [*plots][1:] == [
        "Largest error of each record (1 of 4 have none)",
        "Latency of the answers",
    ]
    assert all(b"<svg" in base64.b64decode(plot) for plot in plots.values())
