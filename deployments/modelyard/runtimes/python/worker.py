"""The child process that runs a user's file. Its environment may have NumPy and nothing else."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import re
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

MOST_MESSAGE_CHARACTERS = 1000
# XGBoost, TorchScript and others put one in an exception's message.
STACK_TRACE = re.compile(
    r"Traceback \(most recent|Traceback of Torch|Stack trace:|Exception raised from"
)


class WrongForm(Exception):
    """The user's code does not have the form that Modelyard asks for."""


class MissingInput(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Inputs(dict):  # type: ignore[type-arg]
    """An array that a client sent without a name takes the first name that is asked for."""

    unnamed: str | None = None
    sought: object = None
    """A name that the code could do without, and did not find."""

    def __contains__(self, name: object) -> bool:
        if not (found := super().__contains__(name)):
            self.sought = name
        return found

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __missing__(self, name: str) -> Any:
        if self.unnamed in self:
            self[name], self.unnamed = self.pop(self.unnamed), None
            return self[name]
        given = ", ".join(repr(key)[:60] for key in list(self)[:8]) or "none"
        raise MissingInput(f"There is no input {name!r}. The request has: {given}.")

    def __getitem__(self, name: str) -> Any:
        if name == self.unnamed:
            self.unnamed = None
        return super().__getitem__(name)


class Worker:
    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.running = ""
        self.folder = Path()

    def handle(self, message: dict[str, Any], tensors: list[Any]) -> tuple[Any, list[Any]]:
        self.running = message.get("function", "")
        if not self.running:
            self.load(Path(message["path"]), message["text"], message["hooks"])
            return {"functions": list(self.functions)}, []
        given: Any = {name: tensors[index] for index, name in enumerate(message["names"])}
        if self.running != "postprocess":
            given = Inputs(given)
            given.unnamed = message["unnamed"]
        result = self.functions[self.running](given)
        if self.running == "predict" and given.sought and given.unnamed:
            # Its answer is that for no input at all.
            raise MissingInput(f"The code looked for {given.sought!r}. Give the array a name.")
        if not (isinstance(result, Mapping) and result and all(isinstance(n, str) for n in result)):
            came = f"the keys {list(result)[:8]}" if isinstance(result, Mapping) else None
            raise WrongForm(
                f"It should return a dict of arrays by name, got {came or kind(result)}"
            )
        return {"names": list(result)}, [as_tensor(name, value) for name, value in result.items()]

    def load(self, path: Path, text: str, hooks: list[str]) -> None:
        self.folder = path.parent
        module = import_text(path, text)
        if hooks:
            self.functions = {
                name: getattr(module, name) for name in hooks if hasattr(module, name)
            }
        else:
            self.functions = {"predict": module.Model(self.folder).predict}
        if not (self.functions and all(map(callable, self.functions.values()))):
            raise WrongForm(f"{' or '.join(self.functions or hooks)} should be a function")

    def explain(self, error: BaseException) -> tuple[str, bool]:
        """A `ValueError` blames the request. A client never sees where an error was raised."""
        words = " ".join(STACK_TRACE.split(str(error))[0].split())[:MOST_MESSAGE_CHARACTERS]
        words = words.encode(errors="backslashreplace").decode()
        if not isinstance(error, (WrongForm, MissingInput)):
            words = f"{kind(error)}: {words}".rstrip(": ")
        blames_request = isinstance(error, (ValueError, MissingInput))
        if not (self.running and blames_request):
            # Without the message, which may quote the request.
            frames = "".join(traceback.format_tb(error.__traceback__))
            print(f"{kind(error)} in {self.running or 'loading'}:\n{frames}", file=sys.stderr)
        if self.running:
            return f"{self.running} failed: {words}", blames_request
        return words + self.place_of(error), False

    def place_of(self, error: BaseException) -> str:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if Path(frame.filename).parent == self.folder:
                return f" ({Path(frame.filename).name}, line {frame.lineno})"
        return ""


def import_text(path: Path, text: str) -> Any:
    """Under the file's own name, which pickles of its classes give. Its folder is its package."""
    sys.path.insert(0, str(path.parent))
    is_free = path.stem.isidentifier() and path.stem not in sys.modules
    name = path.stem if is_free else "user_code"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(
        name, path, loader=loader, submodule_search_locations=[str(path.parent)]
    )
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    return module


def as_tensor(name: str, value: Any) -> Any:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OSUT":
            # Again as objects: NumPy turns numbers among strings into text, and drops zero bytes.
            items = np.asarray(value, dtype=object).reshape(-1).tolist()
            if all(isinstance(item, (str, bytes)) for item in items):
                return strings(items).reshape(array.shape)
            array = np.array(items).reshape(array.shape)
    except ValueError as error:
        raise WrongForm(f"{name!r} is no array of numbers or strings: {error}") from None
    if array.dtype.name == "bfloat16":
        return array.astype("float32")
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        found = sorted({kind(item) for item in np.asarray(value, dtype=object).reshape(-1)[:100]})
        raise WrongForm(
            f"{name!r} should hold only numbers or only strings, got {', '.join(found)}"
        )
    return array.astype(array.dtype.name, copy=False)  # in this machine's byte order


def strings(items: list[Any]) -> Any:
    array = np.empty(len(items), object)
    array[:] = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    return array


def kind(value: object) -> str:
    return type(value).__name__


if __name__ == "__main__":
    worker = Worker()
    wire = runpy.run_path(str(Path(__file__).parents[1] / "isolation" / "wire.py"))
    wire["answer_calls"](worker.handle, worker.explain)
