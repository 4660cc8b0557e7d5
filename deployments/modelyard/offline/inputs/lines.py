"""Bytes -> numbered lines of text, in whichever encoding the file was saved."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from modelyard.core.errors import ConfigError, excerpt
from modelyard.offline.inputs.locations import GZIP_ERRORS, Location, describe_gzip_error

Line = tuple[int, str, str | None]
"""Its number, its text without the line end, and why that text cannot be trusted, if it cannot."""

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_REMEDY = "name the file's encoding with --encoding"
_UNDECODED = re.compile("[\ud800-\udfff]")
_DECODED_BEYOND_ASCII = re.compile("[^\0-\x7f\ud800-\udfff]")
# Nearly any bytes decode as Windows-1252, but Western text does not hold these.
_NOT_WESTERN = re.compile(
    r"""[À-ÿ]{4} | [^\0-\x7f\xa0‘’“”«»…–—•]{5}  # another script
    | â€ | [a-z][ÂÃ] | [ÂÃ][\xa1-\xbf] | (?<![A-Z])Ã(?![A-Za-z])  # UTF-8, whole or cut
    | ÿþ | þÿ | (?<![A-Za-z])ÿ  # binary data""",
    re.VERBOSE,
)


def _mark_undecoded(error: UnicodeError) -> tuple[str, int]:
    """Like `surrogateescape`, which gives up on UTF-16."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("modelyard.mark", _mark_undecoded)


@dataclass(frozen=True)
class TextFile:
    location: Location
    encoding: str
    newline: str
    is_guess: bool = False
    """Whether the encoding is Windows-1252 only because the file is not UTF-8."""

    @property
    def path(self) -> str:
        return self.location.path

    def lines(self) -> Iterator[Line]:
        number = 0
        with (
            self.location.open() as stream,
            io.TextIOWrapper(stream, self.encoding, "modelyard.mark", self.newline) as text,
        ):
            try:
                for number, line in enumerate(text, 1):
                    # Files that were joined have a byte-order mark at each seam.
                    line = line.rstrip("\r\n").lstrip("\ufeff")
                    if line == "\x1a":  # The end-of-file mark of DOS tools.
                        continue
                    is_plain = line.isascii() and "\0" not in line
                    yield number, line, None if is_plain else self._fault(line)
            except GZIP_ERRORS as error:
                yield number + 1, "", describe_gzip_error(error)

    def filled_lines(self) -> Iterator[Line]:
        return (line for line in self.lines() if line[2] or line[1].strip())

    def _fault(self, line: str) -> str | None:
        if "\0" in line:
            return "the line holds zero bytes, so it is damaged or is not text"
        if undecoded := _UNDECODED.search(line):
            byte, column = ord(undecoded[0]) & 0xFF, undecoded.start() + 1
            return (
                f"byte 0x{byte:02X} at character {column} is not valid {self.encoding.upper()}; "
                f"mend the line, or {_REMEDY}"
            )
        if self.is_guess and _NOT_WESTERN.search(line):
            return (
                "the file is not valid UTF-8, and this line does not read as Windows-1252; "
                f"mend the line, or {_REMEDY}"
            )
        return None


def open_text(location: Location, head: bytes, encoding: str | None) -> TextFile:
    known = _known_encoding(head, encoding)
    start = head.decode(known or "utf-8", "replace")
    if start.count("\0") * 20 > len(start):
        raise ConfigError(
            f"{location.path} holds zero bytes, so it is not text. Check --format, or {_REMEDY}"
        )
    # A lone CR ends lines only in a file without LF; elsewhere it would shift the line numbers.
    newline = "\r" if "\r" in start and start.count("\n") * 2 < start.count("\r") - 1 else "\n"
    if "\r" in start and "\n" not in start:
        newline = "\r"
    text = TextFile(location, known or "utf-8", newline)
    return text if known or _is_utf8(location) else _choose_by_lines(text)


def _known_encoding(head: bytes, asked: str | None) -> str | None:
    """The encoding that the file's first bytes give, or else the one that the user gave."""
    if asked:
        try:
            "".encode(asked)
        except LookupError as error:
            raise ConfigError(f"--encoding: {excerpt(asked)} is not a text encoding") from error
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    if asked and codecs.lookup(asked).name not in ("utf-16", "utf-32"):
        return asked
    # In UTF-16, every ASCII character has a zero byte on the same side.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) * 50 > len(head) and max(even, odd) > 4 * min(even, odd) + 1:
        return "utf-16-be" if even > odd else "utf-16-le"
    return f"{codecs.lookup(asked).name}-le" if asked else None


def _is_utf8(location: Location) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for block in location.blocks():
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _choose_by_lines(utf8: TextFile) -> TextFile:
    """Tell a Windows-1252 file from a UTF-8 file with damaged lines, by the whole of it."""
    for_utf8 = against_utf8 = 0
    for _, line, fault in utf8.lines():
        if _DECODED_BEYOND_ASCII.search(line):
            for_utf8 += 1
        elif fault and not line.isascii():
            against_utf8 += 1
    # Windows-1252 is valid UTF-8 only by rare accident, so a little of it is strong evidence.
    is_utf8 = for_utf8 * 20 >= against_utf8
    text = utf8 if is_utf8 else replace(utf8, encoding="windows-1252", is_guess=True)
    total = faulty = 0
    for _, _, fault in text.filled_lines():
        total += 1
        faulty += fault is not None
    if faulty > 1 and faulty * 2 > total:
        raise ConfigError(
            f"{text.path} is neither UTF-8, UTF-16 nor Windows-1252: {faulty} of its {total} "
            f"lines cannot be read. Save it as UTF-8, or {_REMEDY}"
        )
    return text
