import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from modelyard import ConfigError
from modelyard.offline.inputs import open_inputs, rows
from tests.fixtures.public_data import public_data

HEADER = ["id", "inputs", "note"]
ROWS = [["007", "Où, ça; là", "NA"], ["2", 'A "big"\n\nnew\tline', ""], ["3", " 1.50 ", "null"]]


def written(rows, **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **options}).writerows(rows)
    return text.getvalue()


CLEAN = written([HEADER, *ROWS])
SEMICOLONS = written([HEADER, *ROWS], delimiter=";")
SAVED_FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "windows-1252": CLEAN.encode("cp1252"),
    "unicode text": written([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "semicolons": SEMICOLONS,
    "sep line": "sep=^\n" + written([HEADER, *ROWS], delimiter="^"),
    "all quoted": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "blank rows": written([[], HEADER, [], ROWS[0], ["", "", ""], *ROWS[1:], [" "]]),
    "title": "Requests, March\n\n" + SEMICOLONS,
    "title named like a column": "Inputs,,\n" + CLEAN,
    "header case": CLEAN.replace("inputs", " INPUTS "),
    "empty columns": written([[*row, "", ""] for row in [HEADER, *ROWS]]),
    "joined files": written([HEADER, ROWS[0]]) + "\ufeff" + written([HEADER, *ROWS[1:]]),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_people_save_it_gives_the_clean_records(read, form):
    records = read("a.csv", SAVED_FORMS[form])
    assert [record.fields for record in records] == [
        dict(zip(HEADER, r, strict=True)) for r in ROWS
    ]


def test_a_record_has_the_line_on_which_it_starts(read):
    assert [record.line for record in read("a.csv", "Title\n\n" + CLEAN)] == [4, 5, 8]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a ,;"\n\té', max_size=8), max_size=5), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(inputs, texts, delimiter):
    table = written([["id", "inputs"], *enumerate(texts)], delimiter=delimiter)
    assert inputs("a.csv", table) == texts


def test_banking77_is_read_as_the_csv_module_reads_it():
    path = public_data("banking77/train.csv")
    [file] = open_inputs([str(path)], required_keys=["text"])
    with path.open(encoding="utf-8") as text:
        assert [record.fields for record in file.records()] == list(csv.DictReader(text))


@pytest.mark.parametrize(
    ("last", "text"),
    [("3,c", "c"), ('3,"c, d"', "c, d"), ('3,a 12"', 'a 12"'), ('3,"c\nd"', "c\nd")],
)
def test_a_stray_quote_costs_only_its_own_record(inputs, last, text):
    assert inputs("a.csv", f'id,inputs\n1,"a\n2,b\n{last}\n') == [2, "b", text]


def test_the_end_of_a_quote_is_looked_for_only_so_far(inputs, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_LINES", 2)
    assert inputs("a.csv", 'inputs\n"a\nb\nc\nd"\n') == [2, "b", "c", 'd"']


def test_lines_that_quotes_may_have_joined_are_warned_of(inputs, caplog):
    assert inputs("a.csv", 'inputs\n"a\nb"\n') == ["a\nb"]
    assert "line 2: quotes join several lines" in caplog.text


def test_a_cell_of_several_lines_may_hold_commas(inputs):
    assert inputs("a.csv", 'inputs,label\n"Hi, you\nthere",x\n') == ["Hi, you\nthere"]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hello."', '"Open', "middle", 'shut"', '"Hi," she said', 'a "" b'],
        ['"Hello."', "plain"],
        ['"Open', "middle", 'shut"'],
    ],
)
def test_quotes_in_a_tsv_of_raw_sentences_are_text(inputs, texts):
    assert inputs("a.tsv", "inputs\tlabel\n" + "".join(f"{t}\tx\n" for t in texts)) == texts
    assert inputs("a.tsv", "label\tinputs\n" + "".join(f"x\t{t}\n" for t in texts)) == texts


def test_a_tsv_is_unquoted_when_a_writer_quoted_it_however_late(inputs):
    texts = ["plain"] * 2000 + ['say "hi"']
    assert inputs("a.tsv", written([["id", "inputs"], *enumerate(texts)], delimiter="\t")) == texts


@pytest.mark.parametrize("required", [["inputs"], []])
def test_one_column_keeps_its_commas_and_semicolons(inputs, required):
    texts = ["a, b", "c,d", "e;f", '"g", he said', "h,", "inputs"]
    assert inputs("a.csv", "\n".join(["inputs", *texts, '"i, j"']), required) == [*texts, "i, j"]


def test_a_row_of_another_width_is_a_bad_record(read):
    long, short, good = read("a.csv", "inputs,label\na, b,x\nc\nd,y\n")
    assert "3 cells and the header has 2" in long.error
    assert "1 cell and" in short.error
    assert good.fields == {"inputs": "d", "label": "y"}


def test_a_cell_may_be_very_long(inputs):
    text = 'word, "word" ' * 200_000
    assert inputs("a.csv", written([["id", "inputs"], [1, text], [2, "b"]])) == [text, "b"]


def test_unnamed_and_repeated_columns_are_all_kept(read):
    [record] = read("a.csv", ",inputs,x,x\n0,a,b,c\n")
    assert record.fields == {"column_1": "0", "inputs": "a", "x": "b", "x_4": "c"}


def test_the_header_is_found_when_no_key_is_required(read):
    records = read("a.csv", "Measurements\n\nx;y\n1,5;2\n3;4\n", [])
    assert [record.fields for record in records] == [{"x": "1,5", "y": "2"}, {"x": "3", "y": "4"}]


def test_the_delimiter_can_be_named(inputs):
    assert inputs("a.dat", "id^inputs\n1^a,b\n", delimiter="^") == ["a,b"]


@pytest.mark.parametrize(
    ("content", "required", "message"),
    [
        ("Title\nid;text\n1;a\n", ["inputs"], "line 2 has no column 'inputs'; it has 'id', 'text'"),
        ("id,text\n1,a\n2,b\n3,inputs\n4,c\n", ["inputs"], "no column 'inputs'"),
        ("text\na\nb\nInputs\nc\n", ["inputs"], "no column 'inputs'"),
        ("Inputs,INPUTS\na,b\n", ["inputs"], "more than one column 'inputs'"),
        ("1,2.5\n3,4\n", [], "only numbers"),
    ],
)
def test_a_table_without_a_usable_header_is_refused(read, content, required, message):
    with pytest.raises(ConfigError, match=message):
        read("a.csv", content, required)
