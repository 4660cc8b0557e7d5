"""Where downloads, environments and compiled programs are kept between runs."""

import os
from pathlib import Path


def cache_folder(kind: str) -> Path:
    """The folder for one kind of cached thing, under `MODELYARD_CACHE`. It is created."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "modelyard"
    folder = Path(os.environ.get("MODELYARD_CACHE") or default).expanduser() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder
