"""A request's body as named parts: a form's fields, or one that is called `body`."""

from typing import NamedTuple
from urllib.parse import parse_qsl

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from modelyard.core.calls import BODY
from modelyard.core.errors import InvalidRequest, TooLarge
from modelyard.core.images import is_image

MOST_FIELDS = 1000
URL_ENCODED = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
NPY_START = b"\x93NUMPY"


class Part(NamedTuple):
    name: str
    media_type: str
    """Empty if it was not given."""
    data: bytes


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_form(content_type: str, body: bytes) -> bool:
    """`curl -d` and `--data-binary` label whatever they send as a form."""
    media_type = media_type_of(content_type)
    if media_type != URL_ENCODED:
        return media_type == MULTIPART
    is_file = is_image(body) or body.startswith(NPY_START) or looks_like_json(body)
    return not is_file and b"=" in body


def looks_like_json(data: bytes) -> bool:
    return data[:64].removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"[", b"{"))


def read_parts(content_type: str, body: bytes) -> list[Part]:
    media_type = media_type_of(content_type)
    if not is_form(content_type, body):
        return [Part(BODY, "" if media_type == URL_ENCODED else media_type, body)]
    if media_type == URL_ENCODED:
        return url_encoded_parts(body)
    return _Multipart(content_type).read(body)


def url_encoded_parts(text: bytes) -> list[Part]:
    _check_count(text.count(b"&") + 1)
    # Latin-1 maps each byte to itself, so a field may hold a file.
    fields = parse_qsl(text.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    return [
        Part(_name(name.encode("latin-1")), "", data.encode("latin-1")) for name, data in fields
    ]


def _name(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _check_count(fields: int) -> None:
    if fields > MOST_FIELDS:
        raise TooLarge(f"The form has more than {MOST_FIELDS:,} fields. Send fewer.")


class _Multipart:
    """Not Starlette's parser, which decodes fields as text and writes files to disk."""

    def __init__(self, content_type: str) -> None:
        self._boundary = parse_options_header(content_type)[1].get(b"boundary")
        self._parts: list[Part] = []
        self._headers: dict[bytes, bytes] = {}
        self._name, self._value, self._data = bytearray(), bytearray(), bytearray()
        self._ended = False

    def read(self, body: bytes) -> list[Part]:
        if not self._boundary:
            raise InvalidRequest(f"Content-Type: {MULTIPART} needs a boundary")
        try:
            MultipartParser(
                self._boundary,
                {
                    "on_header_field": lambda data, i, j: self._name.extend(data[i:j]),
                    "on_header_value": lambda data, i, j: self._value.extend(data[i:j]),
                    "on_header_end": self._end_header,
                    "on_part_data": lambda data, i, j: self._data.extend(data[i:j]),
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            ).write(body)
        except FormParserError as error:
            raise InvalidRequest(f"The form is not valid: {error}") from None
        if not self._ended:
            raise InvalidRequest("The form is cut short: its last boundary is missing.")
        return self._parts

    def _end_header(self) -> None:
        self._headers[bytes(self._name).lower()] = bytes(self._value)
        self._name, self._value = bytearray(), bytearray()

    def _end_part(self) -> None:
        _check_count(len(self._parts) + 1)
        options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        if b"name" not in options:
            raise InvalidRequest("The form is not valid: a part has no name")
        media_type = media_type_of(self._headers.get(b"content-type", b"").decode("latin-1"))
        self._parts.append(Part(_name(options[b"name"]), media_type, bytes(self._data)))
        self._headers, self._data = {}, bytearray()

    def _end(self) -> None:
        self._ended = True
