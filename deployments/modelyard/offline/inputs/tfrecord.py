"""TFRecord files of `tf.Example`, without TensorFlow.

A record is its length (8 bytes), the length's checksum (4), the data, and the data's checksum (4).
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO

import google_crc32c
from google.protobuf.message import DecodeError

from modelyard.core.errors import ConfigError
from modelyard.offline.inputs.locations import GZIP_ERRORS, Location, describe_gzip_error
from modelyard.offline.inputs.records import Record, keyed_record
from modelyard.offline.inputs.tf_example import parse_example

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_MAX_MESSAGE_BYTES = 2 << 30  # Protocol buffers' own limit.
_CUT_SHORT = "the file is cut short inside this record"


class _LostPlace(Exception):
    """Where the next record starts is unknown, so the file ends here."""


@dataclass(frozen=True)
class TFRecords:
    location: Location
    required: tuple[str, ...]

    def records(self) -> Iterator[Record]:
        path = self.location.path
        with self.location.open() as stream:
            for number in count(1):
                try:
                    body = _read_body(stream)
                except (_LostPlace, *GZIP_ERRORS) as error:
                    is_ours = isinstance(error, _LostPlace)
                    cause = str(error) if is_ours else describe_gzip_error(error)
                    yield Record(path, number, {}, cause)
                    return
                if body is None:
                    return
                yield self._parse(body, number)

    def _parse(self, body: bytes, number: int) -> Record:
        path, data = self.location.path, body[:-_CHECKSUM_BYTES]
        if _checksum(data) != int.from_bytes(body[-_CHECKSUM_BYTES:], "little"):
            return Record(path, number, {}, "the record is damaged: its checksum does not match")
        try:
            return keyed_record(path, number, parse_example(data), self.required)
        except DecodeError:
            return Record(path, number, {}, "the record is not a tf.Example")


def open_tfrecords(location: Location, head: bytes, required: Sequence[str]) -> TFRecords:
    if head and not starts_with_header(head):
        raise ConfigError(
            f"{location.path} does not start like a TFRecord file, plain or gzip. Check --format"
        )
    return TFRecords(location, tuple(required))


def starts_with_header(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _checksum(data[:8]) == _HEADER.unpack_from(data)[1]


def _read_body(stream: BinaryIO) -> bytes | None:
    """The next record's data and checksum, or None at the end."""
    header = stream.read(_HEADER.size)
    if not header:
        return None
    if len(header) < _HEADER.size:
        raise _LostPlace(_CUT_SHORT)
    length = _HEADER.unpack(header)[0]
    if not starts_with_header(header) or length > _MAX_MESSAGE_BYTES:
        raise _LostPlace("the record's length is damaged, so the rest of the file cannot be read")
    body = stream.read(length + _CHECKSUM_BYTES)
    if len(body) < length + _CHECKSUM_BYTES:
        raise _LostPlace(_CUT_SHORT)
    return body


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as the format requires."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
