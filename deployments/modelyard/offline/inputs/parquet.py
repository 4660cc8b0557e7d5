"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from modelyard.core.errors import ConfigError, summarize
from modelyard.offline.inputs.locations import BLOCK_BYTES, GZIP_ERRORS, Location
from modelyard.offline.inputs.records import KeyMismatch, Record, respell

_BATCH_ROWS = 512
_DAMAGE = (pa.ArrowException, OSError, *GZIP_ERRORS)


@dataclass(frozen=True)
class Parquet:
    location: Location
    keys: list[str]

    def records(self) -> Iterator[Record]:
        path, done = self.location.path, 0
        with _open(self.location) as file:
            for group in range(file.num_row_groups):
                end = done + file.metadata.row_group(group).num_rows
                try:
                    for batch in file.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                        yield from self._convert(batch, done + 1)
                        done += batch.num_rows
                except _DAMAGE as error:
                    cause = f"row group {group + 1} is damaged ({summarize(error)})"
                    yield from (Record(path, row + 1, {}, cause) for row in range(done, end))
                done = end

    def _convert(self, batch: Any, first: int) -> list[Record]:
        path = self.location.path
        try:
            columns = [_values(column) for column in batch.columns]
        except (ValueError, OverflowError) as error:
            if batch.num_rows == 1:
                return [Record(path, first, {}, f"a value cannot be read ({summarize(error)})")]
            rows = range(batch.num_rows)
            return [self._convert(batch.slice(row, 1), first + row)[0] for row in rows]
        return [
            Record(path, number, dict(zip(self.keys, values, strict=True)))
            for number, values in enumerate(zip(*columns, strict=True), first)
        ]


def open_parquet(location: Location, required: Sequence[str]) -> Parquet:
    with _open(location) as file:
        names = file.schema_arrow.names
    try:
        # Asking for every name as well finds one that is repeated.
        keys = respell(names, required, "column")
        return Parquet(location, respell(keys, keys, "column"))
    except KeyMismatch as mismatch:
        raise ConfigError(f"{location.path} has {mismatch}") from mismatch


@contextmanager
def _open(location: Location) -> Iterator[Any]:
    with location.open(seekable=True) as stream:
        try:
            # With a buffer, a large row group is not read whole.
            file = pq.ParquetFile(
                stream, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except _DAMAGE as error:
            raise ConfigError(
                f"{location.path} is not Parquet, or is cut short ({summarize(error)})"
            ) from error
        yield file


def _values(column: Any) -> list[Any]:
    kind = column.type
    if pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind):
        column = column.cast(pa.string())  # Python's own types would drop nanoseconds.
    return [_json_like(value) for value in column.to_pylist()]


def _json_like(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, list | tuple):
        return [_json_like(item) for item in value]
    if isinstance(value, dict):
        return {key: _json_like(item) for key, item in value.items()}
    return str(value)
