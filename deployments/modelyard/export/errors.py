"""How an export fails."""

from modelyard.core.errors import ModelyardError


class ExportFailed(ModelyardError):
    """Nothing was written. The message gives the cause."""
