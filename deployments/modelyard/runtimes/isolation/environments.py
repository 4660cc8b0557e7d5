"""Virtual environments in the cache, each built once, for packages that cannot be in ours."""

import errno
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from modelyard.core.cache import cache_folder
from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError, summarize

_STEP_TIMEOUT_S = 1200
_DISK_FULL = {os.strerror(code): code for code in (errno.ENOSPC, errno.EDQUOT)}


@dataclass(frozen=True)
class Recipe:
    folder_name: str
    subject: str
    """What is installed, for messages: `MXNet`."""
    requirements: Sequence[str]
    prebuilt_remedy: str
    """How to do without the build. It follows `or`."""
    install_remedy: str = "Let this machine reach a package index"
    room: str = "1 GB"
    other_python: str | None = None
    """The versions that it needs, such as `<3.12`, if this interpreter is not one of them."""
    finish: Callable[["Recipe", Path], None] | None = None
    """Gets the new interpreter, before the environment is put in place."""


def folder_name(prefix: str, *ingredients: object) -> str:
    """It changes with the ingredients, and with the interpreter that does the building."""
    recipe = repr((*ingredients, sys.version, sys.base_prefix))
    return f"{prefix}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def build_environment(recipe: Recipe, progress: Progress) -> Path:
    """Its interpreter, at once if it has been built before."""
    try:
        folder = cache_folder("environments") / recipe.folder_name
        if not _python(folder).exists():
            _build_once(folder, recipe, progress)
    except OSError as error:
        remedy = f"Set MODELYARD_CACHE to a writable folder with {recipe.room} free"
        if error.errno in _DISK_FULL.values():
            remedy = f"Free {recipe.room} of disk space for MODELYARD_CACHE, TMPDIR and uv's cache"
        raise LoadError(
            f"The environment for {recipe.subject} could not be written: {summarize(error)}",
            f"{remedy}, or {recipe.prebuilt_remedy}",
        ) from error
    return _python(folder)


def named_interpreter(named: str) -> Path | None:
    """That of an environment that a user built, given its folder, its path or a command."""
    # Not resolved: a virtual environment's interpreter is a link out of that environment.
    path = Path(named).expanduser().absolute()
    python = shutil.which(_python(path) if path.is_dir() else path) or shutil.which(named)
    return Path(python).absolute() if python else None


def isolated_variables() -> dict[str, str]:
    """This process's variables, less any that would show another interpreter our packages."""
    return {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}


def install(recipe: Recipe, python: Path, arguments: Sequence[str]) -> None:
    """With uv, which is quick; failing that with pip, which reads the user's pip.conf."""
    here = python.parent
    uv_fault = run_step([*_uv(), "pip", "install", "--python", python, *arguments], here)
    if uv_fault is None:
        return
    pip = [str(python), "-I", "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    pip_fault = run_step([python, "-I", "-m", "ensurepip"], here)
    if pip_fault := pip_fault or run_step([*pip, *arguments], here):
        _raise_if_disk_full(uv_fault, pip_fault)
        raise LoadError(
            f"{recipe.subject} could not be installed. uv: {uv_fault.rstrip('.')}. "
            f"pip: {pip_fault}",
            f"{recipe.install_remedy}, or {recipe.prebuilt_remedy}",
        )


def run_step(
    command: Sequence[str | Path], folder: Path, variables: Mapping[str, str] | None = None
) -> str | None:
    """None if the command succeeds, else its last words, or the system's for a full disk."""
    try:
        result = subprocess.run(
            command,
            # uv would break its message over several lines.
            env={**(variables or isolated_variables()), "UV_NO_WRAP": "1"},
            cwd=folder,  # Away from any project whose uv settings would apply.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_STEP_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return f"no result in {_STEP_TIMEOUT_S} s"
    if result.returncode == 0:
        return None
    output = result.stderr + result.stdout  # ensurepip's last line does not give the cause.
    if disk_full := next((words for words in _DISK_FULL if words in output), None):
        return disk_full
    # uv may end on a hint.
    words = re.split(r"\n\s*hint:", result.stderr.strip() or result.stdout.strip())[0]
    causes = [line for line in words.splitlines() if line.strip()]
    return causes[-1].strip()[:300] if causes else f"exit status {result.returncode}"


def _build_once(folder: Path, recipe: Recipe, progress: Progress) -> None:
    """The folder appears whole or not at all. The system frees the lock of a killed builder."""
    progress(f"waiting for the environment for {recipe.subject}")
    with filelock.FileLock(f"{folder}.lock"):
        if _python(folder).exists():
            return
        for abandoned in (folder, *folder.parent.glob(f"{folder.name}.partial-*")):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A name of its own, because a killed builder's installer may still be writing.
        partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial-", dir=folder.parent))
        try:
            progress(f"installing {recipe.subject} in its own environment")
            _create(partial, recipe)
            install(recipe, _python(partial), recipe.requirements)
            if recipe.finish:
                recipe.finish(recipe, _python(partial))
            partial.chmod(0o755)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _create(folder: Path, recipe: Recipe) -> None:
    if recipe.other_python is None:
        venv.create(folder, symlinks=True)
        return
    # uv takes an interpreter from the PATH, or downloads one.
    command = [*_uv(), "venv", "--no-project", "--python", recipe.other_python, str(folder)]
    if fault := run_step(command, folder.parent):
        _raise_if_disk_full(fault)
        raise LoadError(
            f"{recipe.subject} needs Python {recipe.other_python}, and uv could neither find nor "
            f"download one: {fault}",
            f"Put such a Python on the PATH, or with one {recipe.prebuilt_remedy}",
        )


def _raise_if_disk_full(*faults: str) -> None:
    for fault in _DISK_FULL.keys() & faults:
        raise OSError(_DISK_FULL[fault], fault)


def _python(folder: Path) -> Path:
    return folder / "bin" / "python"


def _uv() -> list[str]:
    return [sys.executable, "-m", "uv"]
