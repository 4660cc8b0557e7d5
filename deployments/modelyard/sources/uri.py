"""What kind of place a `source` names. Nothing here touches the network or the user's files."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from modelyard.core.errors import excerpt

SCHEMES = ("https", "http", "hf", "s3", "gs", "example")
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HUB_MODEL = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+?))?/?")
_HUB_FILE = re.compile(
    r"(\w[\w.-]*/\w[\w.-]*(?:@(?:refs/\w+/)?[^/\s]+)?)/(.+\.(?i:onnx|keras|h5|hdf5))"
)


def split_scheme(source: str) -> tuple[str, str]:
    """The scheme in lower case, and what follows it. A path's scheme is empty."""
    match = _SCHEME.match(source)
    return (match[1].lower(), source[match.end() :]) if match else ("", source)


def is_local(source: str) -> bool:
    """Whether the source is a path, whose meaning depends on the machine and the working folder."""
    return not split_scheme(source)[0]


def check_source(source: str) -> None:
    """Raise `ValueError` for a source that could not be fetched on any machine."""
    if not source.strip() or re.search(r"[\x00-\x1f]", source):
        raise ValueError("expected a path or a URL on one line")
    scheme, rest = split_scheme(source)
    if scheme and scheme not in SCHEMES:
        known = ", ".join(f"{name}://" for name in SCHEMES)
        raise ValueError(f"unknown scheme {excerpt(scheme + '://')}; use a path, or {known}")
    if scheme == "example" and rest.rstrip("/") not in example_names():
        known = ", ".join(example_names()) or "none"
        raise ValueError(f"unknown example {excerpt(rest)}; the examples are: {known}")
    if scheme == "hf":
        split_hub_model(source)
    if scheme in ("http", "https") and not _has_host(source):
        raise ValueError(f"expected a valid host and port in {excerpt(redact(source))}")
    if scheme in ("s3", "gs") and not re.fullmatch(r"[\w.-]+", rest.partition("/")[0]):
        raise ValueError(
            f"expected {scheme}://BUCKET/PATH, with any credentials in the environment, "
            f"got {excerpt(redact(source))}"
        )


def example_names() -> list[str]:
    folders = (path for path in EXAMPLES.glob("*") if path.is_dir())
    return sorted(path.name for path in folders if not path.name.startswith(("_", ".")))


def split_hub_model(source: str) -> tuple[str, str]:
    """The repository and the revision of an `hf://` source."""
    rest = split_scheme(source)[1]
    with_file = _HUB_FILE.fullmatch(rest)
    match = _HUB_MODEL.fullmatch(with_file[1] if with_file else rest)
    if not match:
        raise ValueError(
            f"expected hf://ORG/NAME[@REVISION], got {excerpt(redact(source))}; "
            "only the path of an ONNX or Keras file may follow"
        )
    return match[1], match[2] or "main"


def hub_file(source: str) -> str | None:
    """The file that `hf://ORG/NAME[@REVISION]/FILE` names."""
    match = _HUB_FILE.fullmatch(split_scheme(source)[1])
    return match[2] if match else None


def redact(source: str) -> str:
    """The source as it may be shown: without a user, a password, or a query that may sign it."""
    scheme, rest = split_scheme(source)
    if not scheme:
        return source
    # A password may hold an unescaped `/`, `?` or `#`, so it runs to the last `@`.
    rest = re.sub(r"^[^/@]*:.*@" if scheme == "hf" else r"^(?:[^/]*:.*|[^/]*)@", "", rest)
    return f"{scheme}://{re.split('[?#]', rest)[0]}"


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
