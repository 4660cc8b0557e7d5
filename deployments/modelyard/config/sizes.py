"""A number of bytes, written with its unit."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from modelyard.core.errors import excerpt

_UNITS = {
    f"{prefix}{binary}B".lower(): (1024 if binary else 1000) ** power
    for power, prefix in enumerate("KMGT", 1)
    for binary in ("", "i")
}


def _as_bytes(size: object) -> object:
    """Also in Kubernetes' spelling, which has no B."""
    if not isinstance(size, str):
        return size
    if found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT]i?)B?", size, re.IGNORECASE):
        return int(float(found[1]) * _UNITS[f"{found[2].lower()}b"])
    raise ValueError(f"should be a size such as 2GiB or 500MB, got {excerpt(size)}")


Size = Annotated[int, BeforeValidator(_as_bytes)]


def at_least(least: str) -> AfterValidator:
    """A smaller size has most likely lost its unit."""
    least_bytes = _as_bytes(least)
    assert isinstance(least_bytes, int)

    def check(size: int) -> int:
        if size < least_bytes:
            raise ValueError(f"should be {least} or more, with its unit, got {size} bytes")
        return size

    return AfterValidator(check)
