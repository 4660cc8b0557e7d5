"""Which encoding an editor saved a text file in: a job's input, a vocabulary or labels.

charset-normalizer is asked only about the encodings that the bytes leave open. Its first choice
among all of them reads UTF-8's "£5" as "Â£5", and one damaged line as proof of Windows-1252.
"""

import codecs
import logging
import math
import re
from collections.abc import Iterable

from charset_normalizer import CharsetMatches, from_bytes

logger = logging.getLogger(__name__)

WESTERN = "windows-1252"
UNDECODED = re.compile("[\ud800-\udfff]")
# Nearly any bytes decode as Windows-1252, but Western text does not hold these. The library's
# score cannot refuse a line in their place: it is as high for "£5" as for Cyrillic.
NOT_WESTERN = re.compile(
    r"""[À-ÿ]{4} | [^\0-\x7f\xa0‘’“”«»…–—•]{5}  # another script
    | â€ | [a-z][ÂÃ] | [ÂÃ][\xa1-\xbf] | (?<![A-Z])Ã(?![A-Za-z])  # UTF-8, whole or cut
    | ÿþ | þÿ | (?<![A-Za-z])ÿ  # binary data""",
    re.VERBOSE,
)
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_DECODED_BEYOND_ASCII = re.compile("[^\0-\x7f\ud800-\udfff]")
_SAMPLE_BYTES = 8192
_DOUBTFUL_CHAOS = 0.5


def marked_encoding(head: bytes) -> str | None:
    """The one that a byte-order mark declares."""
    return next((name for name in _MARKED if head.startswith("\ufeff".encode(name))), None)


def unmarked_utf16(head: bytes) -> str | None:
    """Only text with zero bytes is tried, since any two letters are also a Chinese character."""
    sample = head[: min(len(head), _SAMPLE_BYTES) // 2 * 2]
    if len(head) > _SAMPLE_BYTES:  # Not between the halves of a surrogate pair.
        sample = sample[: sample.rfind(b"\0") // 2 * 2]
    if (zeros := sample.count(0)) > max(1, len(sample) / 50):
        for match in _readings(sample, "utf-16-le", "utf-16-be"):
            if sum("\0" < letter <= "\xff" for letter in str(match)) * 2 > zeros:
                return codecs.lookup(match.encoding).name
    return None


def detect_encoding(name: str, head: bytes, lines: Iterable[str]) -> str:
    """`lines` are the whole file's, read as UTF-8 with `surrogateescape`. Few are kept."""
    if known := marked_encoding(head) or unmarked_utf16(head):
        return known
    sample, valid, invalid = b"", 0, 0
    for line in lines:
        if line.isascii():
            continue
        if _DECODED_BEYOND_ASCII.search(line):
            valid += 1
        else:
            invalid += 1
            if len(sample) < _SAMPLE_BYTES:
                sample += line[:_SAMPLE_BYTES].encode(errors="surrogateescape")
    # Windows-1252 is valid UTF-8 only by rare accident, so a little of it shows a damaged file.
    if valid * 20 >= invalid or (match := _readings(sample, WESTERN).best()) is None:
        return "utf-8"
    if match.chaos >= _DOUBTFUL_CHAOS:
        logger.warning("%s is read as Windows-1252, but may not be. If not, save it as UTF-8", name)
    return WESTERN


def _readings(sample: bytes, *encodings: str) -> CharsetMatches:
    """Those that decode, likeliest first."""
    return from_bytes(
        sample, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
