"""TensorFlow's errors, as one line without a stack trace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from modelyard.core.errors import (
    InferenceFailed,
    InvalidRequest,
    LoadError,
    ModelyardError,
    summarize,
)

COPY_AGAIN = "Copy or export the model again."

_MARKUP = re.compile(r"\{\{function_node [^}]*\}\}|\[\[.*?\]\]$|^\s*\(\d+\) [A-Z_]+:")
_PREAMBLE = re.compile(r"\d+ root error\(s\) found\.")
_MAX_CHARACTERS = 400


def cause_of(error: Exception) -> str:
    if isinstance(error, tf.errors.OpError):
        # `Session.run` raises the error again, with a stack trace put before its message.
        original = error.__context__
        message = (original if isinstance(original, tf.errors.OpError) else error).message
    elif isinstance(error, UnicodeDecodeError):
        # TensorFlow could not decode its own message, which quotes a binary input.
        message = error.object.decode(errors="backslashreplace")
    else:
        return summarize(error)
    lines = (_MARKUP.sub("", line).strip() for line in message.splitlines())
    causes = (line for line in lines if line and not _PREAMBLE.match(line))
    return next(causes, type(error).__name__)[:_MAX_CHARACTERS]


def run_failure(error: Exception) -> ModelyardError:
    """The request's fault or the model's, by the kind of the error."""
    refusals = (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, UnicodeDecodeError)
    if isinstance(error, refusals):
        return InvalidRequest(f"The model refused the input: {cause_of(error)}")
    return InferenceFailed(f"The model failed: {cause_of(error)}")


@contextmanager
def load_step(failure: str, remedy: str = COPY_AGAIN) -> Iterator[None]:
    """Report whatever goes wrong as a `LoadError`: a damaged file can raise nearly anything."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(f"{failure}: {cause_of(error)}", remedy) from error
