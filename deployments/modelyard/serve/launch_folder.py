"""Making relative sources mean what they meant where the user typed the command."""

from pathlib import Path

import psutil
import ray

from modelyard.config.schema import ClusterConfig
from modelyard.sources.uri import is_local


def anchor_relative_paths(config: ClusterConfig) -> ClusterConfig:
    folder = _launch_folder()
    if folder is None:
        return config
    models = {}
    for name, model in config.models.items():
        paths = {"source": model.source} if is_local(model.source) else {}
        if model.python:
            paths["python"] = model.python
        anchored = {key: str(folder / Path(path).expanduser()) for key, path in paths.items()}
        models[name] = model.model_copy(update=anchored)
    return config.model_copy(update={"models": models})


def _launch_folder() -> Path | None:
    """None where the user gave a `working_dir`: every replica then starts in its own copy."""
    if not ray.is_initialized():
        return Path.cwd()
    environment = ray.get_runtime_context().runtime_env
    if not environment.get("working_dir"):
        return Path.cwd()
    if "uv run" not in (environment.get("py_executable") or "").replace("'", ""):
        return None
    # Under `uv run` Ray moves its workers to a copy of the folder, without the files that git
    # ignores, as models usually are. The raylet that started them has not moved.
    raylets = (parent for parent in psutil.Process().parents() if parent.name() == "raylet")
    return next((Path(raylet.cwd()) for raylet in raylets), None)
