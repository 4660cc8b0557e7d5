"""`modelyard init`: writes the shipped config, or the equivalent of TF Serving's."""

from importlib.resources import files
from pathlib import Path

from modelyard.cli.tf_serving_config import translate
from modelyard.core.errors import ConfigError


def write_config(path: Path, tf_serving_config: Path | None, force: bool) -> list[str]:
    """Returns what the user should know about the result."""
    notes: list[str] = []
    if tf_serving_config is None:
        text = (files("modelyard.cli") / "serve_config.yaml").read_text("utf-8")
    else:
        text, notes = translate(tf_serving_config)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if path.is_file() and not force:
            raise ConfigError(f"{path} exists. Pass --force to replace it.") from None
        raise ConfigError(f"Could not write {path}: {error.filename}: {error.strerror}") from None
    return notes
