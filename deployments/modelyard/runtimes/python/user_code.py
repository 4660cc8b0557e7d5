"""A user's file in a child process, where its modules, crashes and hold on the GIL are its own."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

from modelyard.batching.inputs import cast_losslessly
from modelyard.core.calls import SOLE_INPUT
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError
from modelyard.core.signatures import TensorSpec
from modelyard.core.tensors import Tensor, Tensors, dtype_name
from modelyard.runtimes.isolation import environments
from modelyard.runtimes.isolation.child_process import ChildProcess, Launch, StartStep
from modelyard.runtimes.python.files import SourceFile

UNNAMED_INPUT = "inputs"
_PREBUILT = "for `type: python`, name an environment that has them with the `python` key."
_STDERR = 2


def find_interpreter(options: LoadOptions) -> Path:
    """The one that is named, or one built for the requirements, or else ours."""
    if options.python:
        if (python := environments.named_interpreter(options.python)) is None:
            raise LoadError(
                f"The environment {options.python} has no Python interpreter",
                "Correct the `python` key, or list `requirements` in its place.",
            )
        return python
    if not options.requirements:
        return Path(sys.executable)
    requirements = sorted({*options.requirements, "numpy"})
    recipe = environments.Recipe(
        environments.folder_name("python", requirements),
        ", ".join(Requirement(one).name for one in options.requirements),  # A URL may hold a key.
        requirements,
        _PREBUILT,
        install_remedy="Check `requirements` and that this machine reaches a package index",
        room="several GB",
    )
    return environments.build_environment(recipe, options.progress)


class UserCode:
    """For one thread at a time, except `check_health` and `close`."""

    def __init__(
        self, file: SourceFile, python: Path, options: LoadOptions, hooks: Sequence[str] = ()
    ) -> None:
        """With no `hooks` to look for, the file has a `Model`. Raises `LoadError`."""
        self._file = file
        self._process = ChildProcess(_launch(file, python, options, hooks))
        self.functions: list[str] = self._process.description["functions"]
        self.restart, self.check_health = self._process.restart, self._process.check_health

    def call(self, function: str, tensors: Tensors, unnamed: str = UNNAMED_INPUT) -> Tensors:
        """`unnamed` is the name for an array that came without one."""
        declared = self._file.declared
        if function != "postprocess":
            for spec in declared.inputs or ():
                if fault := _shape_fault(spec, tensors[spec.name]):
                    raise InvalidRequest(f"Input {fault}")
        is_unnamed = tensors.keys() == {SOLE_INPUT}
        message = {
            "function": function,
            "names": [unnamed] if is_unnamed else list(tensors),
            "unnamed": unnamed if is_unnamed else None,
        }
        answer, arrays = self._process.call(message, [*map(_in_plain_numpy, tensors.values())])
        result = dict(zip(answer["names"], arrays, strict=True))
        if function == "preprocess" or declared.outputs is None:
            return result
        try:
            return _as_declared(result, declared.outputs)
        except ValueError as error:
            raise InferenceFailed(
                f"{function} did not give its declared outputs: {error}"
            ) from None

    def close(self) -> None:
        self._process.close()


def _launch(file: SourceFile, python: Path, options: LoadOptions, hooks: Sequence[str]) -> Launch:
    is_ours = python == Path(sys.executable)
    load = StartStep(
        # The text that was checked, whatever has happened to the file by a restart.
        {"path": str(file.path), "text": file.text, "hooks": hooks},
        f"{file.path} could not be loaded",
        "Correct the code, and list the packages that it imports in `requirements`.",
    )
    return Launch(
        f"The process that runs {file.path.name}",
        python,
        Path(__file__).with_name("worker.py"),
        dict(os.environ) if is_ours else environments.isolated_variables(),
        [load],
        "Repair or delete that environment.",
        options.threads,
        # -B, because a __pycache__ in a version's folder would look like a new version.
        flags=("-P" if is_ours else "-I", "-B", "-u"),
        stdout=_STDERR,
        call_seconds=options.call_seconds,
    )


def _in_plain_numpy(tensor: Tensor) -> Tensor:
    return tensor.astype(np.float32) if dtype_name(tensor) == "bfloat16" else tensor


def _as_declared(outputs: Tensors, specs: Sequence[TensorSpec]) -> Tensors:
    if outputs.keys() != (names := {spec.name for spec in specs}):
        raise ValueError(f"expected {sorted(names)}, got {sorted(outputs)}")
    for spec in specs:
        if fault := _shape_fault(spec, outputs[spec.name]):
            raise ValueError(fault)
    try:
        return {s.name: cast_losslessly(outputs[s.name], s.name, s.dtype) for s in specs}
    except ValueError as error:
        raise ValueError(str(error).removeprefix("Input ")) from None


def _shape_fault(spec: TensorSpec, tensor: Tensor) -> str | None:
    if spec.shape is None or (
        len(spec.shape) == tensor.ndim
        and all(size in (None, got) for size, got in zip(spec.shape, tensor.shape, strict=True))
    ):
        return None
    return f"{spec} cannot have the shape {list(tensor.shape)}"
