"""Pydantic's findings as sentences: the field, what was expected and what came."""

import difflib
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from modelyard.core.errors import InvalidRequest, excerpt

MOST_UNKNOWN_KEYS = 20

Location = tuple[str | int, ...]


class Mistake(NamedTuple):
    location: Location
    problem: str

    def __str__(self) -> str:
        path = ".".join(_plain(part) for part in self.location)
        return f"{path}: {self.problem}" if path else self.problem

    def under(self, *parents: str | int) -> "Mistake":
        return Mistake((*parents, *self.location), self.problem)


class Strict(BaseModel):
    """Refuses unknown keys by naming the nearest known one, and converts nothing."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _name_nearest_key(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        # Wording a mistake is slow, and a request could hold millions of them.
        surplus = len(value) - MOST_UNKNOWN_KEYS if isinstance(value, dict) else 0
        if surplus > 0 and surplus > len(cls.model_fields):
            raise ValueError(
                f"has {len(value)} keys; the known ones are {', '.join(cls.model_fields)}"
            )
        try:
            return handler(value)
        except ValidationError as error:
            raise_mistakes(_reworded(one, cls.model_fields) for one in error.errors()[:200])
            raise


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint for a word that is not among the known ones."""
    known = list(known)
    if close := difflib.get_close_matches(word[:100].lower(), known, n=1, cutoff=0.5):
        return f"did you mean {close[0]!r}?"
    return f"the known ones are {', '.join(known)}"


def mistakes_in(error: ValidationError) -> list[Mistake]:
    return [Mistake(found["loc"], _problem(found)) for found in error.errors()]


def raise_mistakes(mistakes: Iterable[Mistake]) -> None:
    """For a validator that knows where, within its own value, each mistake is."""
    if details := [_worded(mistake) for mistake in mistakes]:
        raise ValidationError.from_exception_data("mistakes", details)


Fields = TypeVar("Fields", bound=BaseModel)


def parse_request(schema: type[Fields], value: object) -> Fields:
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        raise InvalidRequest("; ".join(map(str, mistakes_in(error)[:5]))) from None


def _reworded(found: ErrorDetails, known: Iterable[str]) -> Mistake:
    if found["type"] == "extra_forbidden":
        return Mistake(found["loc"], f"unknown key; {nearest(str(found['loc'][-1]), known)}")
    return Mistake(found["loc"], _problem(found))


def _worded(mistake: Mistake) -> InitErrorDetails:
    kind = PydanticCustomError("worded", "{problem}", {"problem": mistake.problem})
    return InitErrorDetails(type=kind, loc=mistake.location, input=None)


def _problem(found: ErrorDetails) -> str:
    match found["type"]:
        case "worded":
            return found["msg"]
        case "missing":
            return "is required"
        case "value_error":
            return str(found["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"should be an object of keys and values, got {excerpt(found['input'])}"
    return f"{found['msg'].removeprefix('Input ')}, got {excerpt(found['input'])}"


def _plain(part: str | int) -> str:
    text = str(part)
    return text if text.isprintable() and len(text) <= 60 else excerpt(text)
