"""Making relative sources mean what they meant where the user typed the command."""

import os.path
from pathlib import Path

import psutil
import ray

from modelyard.config.schema import ClusterConfig, ModelConfig
from modelyard.sources.uri import is_local


def anchor_relative_paths(config: ClusterConfig) -> ClusterConfig:
    models = {name: anchor_model(model) for name, model in config.models.items()}
    return config.model_copy(update={"models": models})


def anchor_model(model: ModelConfig) -> ModelConfig:
    folder = _launch_folder()
    if folder is None:
        return model
    sources = {"source": model.source, "vocabulary": model.vocabulary, "hooks": model.hooks}
    paths = {key: source for key, source in sources.items() if source and is_local(source)}
    if model.python and not _is_command(model.python, folder):
        paths["python"] = model.python
    # Path's own would raise at an unknown user, and so fail every model.
    anchored = {k: str(folder / os.path.expanduser(p)) for k, p in paths.items()}  # noqa: PTH111
    if model.capture:
        path = str(folder / os.path.expanduser(model.capture.path))  # noqa: PTH111
        capture = model.capture.model_copy(update={"path": path})
        model = model.model_copy(update={"capture": capture})
    return model.model_copy(update=anchored)


def _is_command(name: str, folder: Path) -> bool:
    """A bare name that is not in the folder is left for each replica to find on its PATH."""
    return "/" not in name and not (folder / name).exists()


def _launch_folder() -> Path | None:
    """None where the user gave a `working_dir`: every replica then starts in its own copy."""
    if not ray.is_initialized():
        return Path.cwd()
    environment = ray.get_runtime_context().runtime_env
    if not (working_dir := environment.get("working_dir")):
        return Path.cwd()
    under_uv = "uv run" in (environment.get("py_executable") or "").replace("'", "")
    # Ray's own upload is at gcs://. A config's `working_dir` is an archive somewhere else.
    if not (under_uv and working_dir.startswith("gcs://")):
        return None
    # Under `uv run` Ray moves its workers to a copy of the folder, without the files that git
    # ignores, as models usually are. The raylet that started them has not moved.
    raylets = (parent for parent in psutil.Process().parents() if parent.name() == "raylet")
    return next((Path(raylet.cwd()) for raylet in raylets), None)
