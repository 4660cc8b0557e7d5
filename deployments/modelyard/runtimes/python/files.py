"""Finds and reads a user's Python without running it."""

from pathlib import Path

MODEL_FILE = "model.py"


def is_python_model(path: Path) -> bool:
    """Any Python file counts, so that a fault in it is reported as that, not as a wrong type."""
    return path.suffix == ".py" if path.is_file() else (path / MODEL_FILE).is_file()
