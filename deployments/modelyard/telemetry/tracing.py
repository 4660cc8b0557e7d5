"""Whether OpenTelemetry's variables ask for spans. Its SDK is imported only if they do."""

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from modelyard.core.errors import excerpt, summarize

if TYPE_CHECKING:
    from modelyard.telemetry.spans import SpanWriter

logger = logging.getLogger(__name__)

_EXPORTER = "OTEL_TRACES_EXPORTER"
_ENDPOINTS = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"
_PROTOCOLS = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"


def start_tracing(warnings: list[str]) -> "SpanWriter | None":
    """A mistake in the variables is added to `warnings`, and stops no model from being served."""

    def warn(text: str) -> None:
        logger.warning(text)
        warnings.append(text)

    if _value("OTEL_SDK_DISABLED") == "true" or not any(map(_value, (_EXPORTER, *_ENDPOINTS))):
        return None
    named = (name.strip() for name in _value(_EXPORTER).split(","))
    exporters = {_choice(_EXPORTER, name, ("otlp", "console", "none"), warn) for name in named}
    if "none" in exporters:
        return None
    variable = next(filter(_value, _PROTOCOLS), _PROTOCOLS[-1])
    protocol = _choice(variable, _value(variable), ("http/protobuf", "grpc"), warn)
    try:
        from modelyard.telemetry.spans import SpanWriter

        return SpanWriter([protocol if name == "otlp" else name for name in exporters])
    except Exception as error:
        warn(f"No spans are exported. Check the OTEL_* variables: {summarize(error)}")
        return None


def _value(variable: str) -> str:
    """By the specification, an empty variable is an unset one, and choices have no case."""
    return os.environ.get(variable, "").strip().lower()


def _choice(variable: str, value: str, known: tuple[str, ...], warn: Callable[[str], None]) -> str:
    """The first is the default."""
    if value and value not in known:
        warn(f"{variable}: should be {' or '.join(known)}, got {excerpt(value)}. Using {known[0]}.")
    return value if value in known else known[0]
