"""JSON Lines: an object a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from modelyard.core.errors import ConfigError, excerpt
from modelyard.offline.inputs.lines import TextFile
from modelyard.offline.inputs.records import Record, keyed_record

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# An array of objects, or an object that is indented over several lines.
_WHOLE_DOCUMENT = re.compile(r'\s*(\[\s*\{|\{\s*\n\s*")')


@dataclass(frozen=True)
class JsonLines:
    text: TextFile
    required: tuple[str, ...]

    def records(self) -> Iterator[Record]:
        path = self.text.path
        for number, line, fault in self.text.filled_lines():
            if fault:
                yield Record(path, number, {}, fault)
                continue
            try:
                fields = parse_object(line)
            except ValueError as error:
                yield Record(path, number, {}, str(error))
            else:
                yield keyed_record(path, number, fields, self.required)


def open_json_lines(text: TextFile, required: Sequence[str]) -> JsonLines:
    if _WHOLE_DOCUMENT.match("\n".join(line for _, line, _ in islice(text.filled_lines(), 2))):
        raise ConfigError(
            f"{text.path} is a JSON document, not JSON Lines. Put one object on each line: "
            "`jq -c '.[]'` does so for an array, and `jq -c .` for indented objects"
        )
    return JsonLines(text, tuple(required))


def parse_object(line: str) -> dict[str, Any]:
    """Raises `ValueError` with a message for the user."""
    try:
        value = _DECODER.decode(line)
        if _ESCAPED_SURROGATE.search(line):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"not valid JSON: {cause} at character {error.pos + 1}") from error
    except UnicodeEncodeError as error:
        raise ValueError("a \\u escape is half of a surrogate pair, which is not text") from error
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error
    if not isinstance(value, dict):
        raise ValueError(f"expected a JSON object, got {excerpt(line)}")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {excerpt(repeated)} comes more than once")
    return fields


# Not orjson, which rounds integers past 64 bits and keeps only the last of a repeated key.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
