"""The output formats: how to write a chunk's records, and how to merge chunks."""

import base64
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from modelyard.core.errors import Unsupported, summarize
from modelyard.offline.records import OutputRecord

WriteFunction = Callable[[Path, Sequence[OutputRecord]], None]
"""Writes one chunk's records to the file at that path."""
MergeFunction = Callable[[Sequence[Path], Path], None]
"""Joins the chunks' files, of which there may be none, into the file at that path."""


def write_json_lines(path: Path, records: Sequence[OutputRecord]) -> None:
    with path.open("wb") as file:
        file.writelines(_json(record) + b"\n" for record in records)


def concatenate(chunks: Sequence[Path], destination: Path) -> None:
    with destination.open("wb") as merged:
        for path in chunks:
            with path.open("rb") as chunk:
                shutil.copyfileobj(chunk, merged)


def write_parquet(path: Path, records: Sequence[OutputRecord]) -> None:
    rows = [{**record, "inputs": _as_texts(record["inputs"])} for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    try:
        table = pa.table({name: [_for_arrow(row.get(name)) for row in rows] for name in names})
    except (pa.ArrowException, TypeError) as error:
        raise _no_common_schema(error) from None
    pq.write_table(table, path)


def merge_parquet(chunks: Sequence[Path], destination: Path) -> None:
    """A chunk lacks the columns that none of its records has, such as `error`."""
    schema = pa.schema({"inputs": pa.null()})
    try:
        for path in chunks:
            schema = pa.unify_schemas([schema, pq.read_schema(path)], promote_options="permissive")
    except pa.ArrowException as error:
        raise _no_common_schema(error) from None
    with pq.ParquetWriter(destination, schema) as writer:
        for path in chunks:
            table = pq.ParquetFile(path).read()
            for name in set(schema.names) - set(table.column_names):
                table = table.append_column(name, pa.nulls(len(table), schema.field(name).type))
            writer.write_table(table.select(schema.names).cast(schema))


FORMATS: dict[str, tuple[WriteFunction, MergeFunction]] = {
    "jsonl": (write_json_lines, concatenate),
    "parquet": (write_parquet, merge_parquet),
}


def _json(value: object) -> bytes:
    try:
        text = orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY)
        if not any(null in text for null in (b":null", b",null", b"[null")):
            return text
    except TypeError:
        pass
    # orjson writes NaN as null, and refuses long integers and lone surrogates.
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.ndim else value[()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, complex):
        return [value.real, value.imag]
    raise Unsupported(f"JSON cannot carry a value of type {type(value).__name__}.")


def _as_texts(inputs: dict[str, Any]) -> dict[str, str] | None:
    """A column has one type, and a file's field need not: what is not text is given as JSON."""

    def as_text(value: object) -> str:
        value = _plain(value) if isinstance(value, bytes) else value
        return value if isinstance(value, str) else _json(value).decode()

    return {_for_arrow(name): as_text(value) for name, value in inputs.items()} or None


def _for_arrow(value: Any) -> Any:
    """Arrow takes vectors, but not arrays of any other rank."""
    if isinstance(value, dict):
        return {name: _for_arrow(item) for name, item in value.items()}
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.name == "bfloat16":
        value = value.astype(np.float32)
    if value.ndim > 1:
        return [_for_arrow(row) for row in value]
    return value if value.ndim else value[()]


def _no_common_schema(error: Exception) -> Unsupported:
    return Unsupported(f"The answers fit no Parquet schema ({summarize(error)}). Use JSON Lines.")
