"""Logging inside a replica."""

import logging

from modelyard.core.errors import InferenceFailed, ModelyardError, summarize

logger = logging.getLogger(__name__)


def log_through_serve() -> None:
    """Give the package's log records Serve's files and format. The lower layers know no Ray."""
    serve_logger = logging.getLogger("ray.serve")
    logging.getLogger("modelyard").parent = serve_logger
    serve_logger.addFilter(_drop_quoted_input)


def as_client_error(error: Exception) -> ModelyardError:
    if isinstance(error, ModelyardError):
        return error
    logger.error("A request failed unexpectedly.", exc_info=error)
    return InferenceFailed(f"The model failed: {summarize(error)}")


def _drop_quoted_input(record: logging.LogRecord) -> bool:
    """Serve logs what a handle call raises, and a message for a client may quote its prompt."""
    if record.exc_info and isinstance(record.exc_info[1], ModelyardError):
        record.msg, record.args = f"Request failed: {type(record.exc_info[1]).__name__}", ()
        record.exc_info = None
    return True
