"""MXNet's own Python environment. It needs a NumPy too old to share with the other frameworks."""

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from modelyard.core.contracts import LoadOptions, Progress
from modelyard.core.errors import LoadError
from modelyard.runtimes.isolation import environments
from modelyard.runtimes.isolation.environments import Recipe
from modelyard.runtimes.mxnet.native import cuda

REQUIREMENTS = ("mxnet==1.9.1", "numpy==1.23.5")
PYTHON_VARIABLE = "MODELYARD_MXNET_PYTHON"
CUDA_PYTHON_VARIABLE = "MODELYARD_MXNET_CUDA_PYTHON"
PREBUILT_REMEDY = (
    f"install {' and '.join(REQUIREMENTS)} in a virtual environment, and name it with the "
    f"model's `python` key or {PYTHON_VARIABLE}."
)

# MXNet's wheel links to these without bringing them, and slim images lack them. Each is given
# with a wheel that does bring it, so that no one needs to be root.
SYSTEM_LIBRARIES = {"libgomp.so.1": "scikit-learn==1.3.2", "libquadmath.so.0": "numpy==1.23.5"}
_LIBRARY_FOLDER = "system-libraries"
# MXNet imports distutils, which 3.12 removed, and NumPy 1.23.5 has wheels for these alone.
_PYTHON_VERSIONS = ">=3.8,<3.12"


def find_interpreter(options: LoadOptions, extra: Sequence[str] = ()) -> Path:
    """The Python that has MXNet: a prebuilt one if named, else ours, built at its first use."""
    if options.python:
        return _prebuilt_interpreter(options.python)
    if options.gpu and (named := os.environ.get(CUDA_PYTHON_VARIABLE)):
        cuda.check_card()
        return _prebuilt_interpreter(named)
    if named := os.environ.get(PYTHON_VARIABLE):
        return _prebuilt_interpreter(named)
    if options.gpu:
        cuda.check_card()  # before gigabytes are downloaded
    return built_interpreter(options.gpu, options.progress, extra)


def built_interpreter(gpu: bool, progress: Progress, extra: Sequence[str] = ()) -> Path:
    """Needs no card even for the CUDA build, so that an image can be made on any machine."""
    missing = sorted(name for name in SYSTEM_LIBRARIES if not _system_has(name))
    requirements = (*(cuda.REQUIREMENTS if gpu else REQUIREMENTS), *extra)
    recipe = Recipe(
        environments.folder_name("mxnet", requirements, missing),
        "MXNet",
        requirements,
        PREBUILT_REMEDY,
        room="8 GB" if gpu else "1 GB",
        other_python=_PYTHON_VERSIONS if sys.version_info >= (3, 12) else None,
        finish=partial(_finish, gpu, missing),
    )
    return environments.build_environment(recipe, progress)


def process_variables(python: Path) -> dict[str, str]:
    """This process's variables, less any that would show that interpreter our packages."""
    variables = environments.isolated_variables()
    root = python.parent.parent
    if libraries := [*root.glob(_LIBRARY_FOLDER), *sorted(root.glob(cuda.LIBRARY_FOLDERS))]:
        paths = (*map(str, libraries), variables.get("LD_LIBRARY_PATH"))
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    return variables


def _prebuilt_interpreter(named: str) -> Path:
    if (python := environments.named_interpreter(named)) is None:
        raise LoadError(
            f"The MXNet environment {named} has no Python interpreter",
            f"Leave it unnamed to have one built, or {PREBUILT_REMEDY}",
        )
    return python


def _system_has(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _finish(gpu: bool, missing_libraries: Sequence[str], recipe: Recipe, python: Path) -> None:
    for library in missing_libraries:
        _borrow_library(recipe, python, library)
    if gpu and not _system_has(cuda.DRIVER):
        return  # That build links to the driver, so it cannot be tried here.
    command = [str(python), "-I", "-c", "import mxnet"]
    if fault := environments.run_step(command, python.parent, process_variables(python)):
        raise LoadError(
            f"MXNet was installed, but cannot be imported: {fault}",
            f"Install any system library that this names, or {PREBUILT_REMEDY}",
        )


def _borrow_library(recipe: Recipe, python: Path, library: str) -> None:
    folder = python.parent.parent
    with tempfile.TemporaryDirectory(dir=folder) as wheel:
        arguments = ["--no-deps", "--target", wheel, SYSTEM_LIBRARIES[library]]
        environments.install(recipe, python, arguments)
        (folder / _LIBRARY_FOLDER).mkdir(exist_ok=True)
        for copy in Path(wheel).glob(f"*.libs/{library.partition('.')[0]}-*"):
            shutil.copy(copy, folder / _LIBRARY_FOLDER / library)
