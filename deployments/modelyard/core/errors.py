"""The kinds of failure. They carry no status code: each protocol maps them to its own."""


class ModelyardError(Exception):
    """A failure whose message is written for the user, and is safe to send to a client."""


class InvalidRequest(ModelyardError):
    """The request is wrong. The message gives the field, what was expected and what came."""

    model: str | None = None
    """The one that a refused body names."""


class Unauthorized(ModelyardError):
    """The API key is missing or wrong."""


class NotFound(ModelyardError):
    """There is no such model or version. The message lists the known ones."""


class TooLarge(ModelyardError):
    """A size limit was passed. The message gives the limit and the setting that raises it."""


class Unsupported(ModelyardError):
    """The request is valid, but the protocol cannot carry it."""


class Overloaded(ModelyardError):
    """The model's queue is full; the same request may succeed shortly."""


class ModelUnavailable(ModelyardError):
    """The model is not loaded. The message gives the cause and the remedy."""


class DeadlineExceeded(ModelyardError):
    """The request was not answered in time."""


class InferenceFailed(ModelyardError):
    """The model failed on a request that looked valid."""

    is_crash = False
    """The model's own process ended with it."""


class ConfigError(ModelyardError):
    """The config has mistakes: one a line, each naming its key."""


class LoadError(ModelyardError):
    """A model could not be fetched or loaded."""

    def __init__(self, cause: str, remedy: str) -> None:
        # Both go to the base class, so that the error survives pickling.
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"


def crash(message: str) -> InferenceFailed:
    error = InferenceFailed(message)
    error.is_crash = True
    return error


def excerpt(value: object, limit: int = 60) -> str:
    """Quote a user's value for a message: escaped, on one line, and short."""
    text = repr(value[: limit + 1] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def summarize(error: BaseException, limit: int = 400) -> str:
    """One line about any exception. A framework's message often goes on with a stack trace."""
    if isinstance(error, ModelyardError):
        return str(error)
    first_line = next((line for line in str(error).splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {first_line.strip()[:limit]}".rstrip(": ")


def error_kind(error: BaseException) -> str:
    """A name for logs and metrics, which holds nothing of the request."""
    return type(error).__name__ if isinstance(error, ModelyardError) else "InternalError"
