import io
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from modelyard import ConfigError


def written(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def test_values_become_json_like_without_loss(read):
    columns = {
        "Inputs": ["007"],
        "nested": [{"ids": [1, None]}],
        "raw": [b"\xff"],
        "price": [Decimal("1.10")],
        "time": pa.array([1], pa.timestamp("ns")),
    }
    [record] = read("part-0", written(columns))
    assert record.fields == {
        "inputs": "007",
        "nested": {"ids": [1, None]},
        "raw": b"\xff",
        "price": "1.10",
        "time": "1970-01-01 00:00:00.000000001",
    }


def test_a_damaged_row_group_costs_only_its_own_rows(inputs):
    texts = ["a", "b", "the third", "d", "e"]
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    content = written({"inputs": texts}, row_group_size=2, **options)
    assert inputs("a.parquet", content) == texts
    assert inputs("a.parquet", content.replace(b"third", b"THIRD")) == ["a", "b", 3, 4, "e"]


def test_a_string_that_is_not_utf8_costs_only_its_own_row(inputs):
    column = pa.array([b"a", b"\xff", b"c"]).view(pa.string())
    assert inputs("a.parquet", written({"inputs": column})) == ["a", 2, "c"]


def test_a_missing_column_and_a_cut_file_are_refused(read):
    content = written({"text": ["a"]})
    with pytest.raises(ConfigError, match="no column 'inputs'; it has 'text'"):
        read("a.parquet", content)
    with pytest.raises(ConfigError, match="cut short"):
        read("a.parquet", content[:-10])
