"""From a `source` URI to a verified local path."""
