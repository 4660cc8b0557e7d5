"""A model's `requirements` key: packages for an environment of its own."""

from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator

from modelyard.core.errors import excerpt

_EXAMPLE = "such as [xgboost-cpu==3.0.0, scipy]"


def _check_is_a_list(value: object) -> object:
    if isinstance(value, str):
        raise ValueError(f"should be a list of packages, {_EXAMPLE}; no file is read")
    return value


def _check_requirement(text: str) -> str:
    """Nothing else may reach the installer's command line, where it could be an option."""
    try:
        name = Requirement(text).name
    except InvalidRequirement:
        raise ValueError(
            f"should be a package as pip names it, {_EXAMPLE}, or NAME @ URL, got {excerpt(text)}"
        ) from None
    # These are valid names too, under which an index may have anyone's code.
    if name.endswith((".txt", ".in", ".toml", ".whl", ".tar.gz", ".zip")):
        raise ValueError(
            f"{excerpt(name)} is a file's name; list its packages, or write NAME @ file:///PATH"
        )
    return text.strip()


Requirements = Annotated[
    list[Annotated[str, AfterValidator(_check_requirement)]], BeforeValidator(_check_is_a_list)
]
