"""Finds and reads a user's Python without running it."""

import ast
import symtable
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from modelyard.core.errors import LoadError, summarize
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature
from modelyard.runtimes.python.declarations import VARIABLE, Declarations, read_declarations

MODEL_FILE = "model.py"
HOOKS = ("preprocess", "postprocess")
_KEYS = ("inputs", "outputs", "stateful")
_MODEL_FORM = "Write a class Model, with __init__(self, folder) and predict(self, inputs)."
_HOOKS_FORM = "Define preprocess(inputs), postprocess(outputs) or both."


@dataclass(frozen=True)
class SourceFile:
    path: Path
    text: str
    declared: Declarations


def is_python_model(path: Path) -> bool:
    """Any Python file counts, so that a fault in it is reported as that, not as a wrong type."""
    return path.suffix.lower() == ".py" if path.is_file() else (path / MODEL_FILE).is_file()


def read_model(path: Path) -> SourceFile:
    """`path` is the file, or a folder with model.py. Raises `LoadError`."""
    if not is_python_model(path):
        raise LoadError(
            f"{path} is neither a .py file nor a folder with a {MODEL_FILE}",
            f"Name the file as the source, or call it {MODEL_FILE}.",
        )
    file = path if path.is_file() else path / MODEL_FILE
    text, module = _parse(file)
    if "Model" not in _top_level_names(text) and not _imports_everything(module):
        raise LoadError(f"{file} has no class Model", _MODEL_FORM)
    for node in module.body:
        if isinstance(node, ast.ClassDef) and node.name == "Model" and _lacks_predict(node):
            raise LoadError(f"The class Model in {file} has no method predict", _MODEL_FORM)
    return SourceFile(file, text, _declarations(file, module, _KEYS))


def read_hooks(file: Path) -> SourceFile:
    """Raises `LoadError`."""
    if not file.is_file():
        fault = "is not a file" if file.exists() else "does not exist"
        raise LoadError(f"{file} {fault}", "Name a Python file as `hooks`.")
    text, module = _parse(file)
    names = _top_level_names(text)
    # With the other hook in place, a misspelt one would be left out in silence.
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            meant = node.name.lower().replace("_", "")
            if meant in HOOKS and meant not in names:
                raise LoadError(f"{file} has {node.name}, but no {meant}", "Rename it.")
    if names.isdisjoint(HOOKS) and not _imports_everything(module):
        raise LoadError(f"{file} has neither preprocess nor postprocess", _HOOKS_FORM)
    return SourceFile(file, text, _declarations(file, module, (*_KEYS, "signatures")))


def signatures_of(model: SourceFile) -> dict[str, Signature]:
    undeclared = Signature(DEFAULT_SIGNATURE, (), (), any_inputs=True, any_outputs=True)
    return {DEFAULT_SIGNATURE: model.declared.over(undeclared)}


def read_signatures(path: Path) -> dict[str, Signature]:
    return signatures_of(read_model(path))


def code_beside(file: Path) -> dict[str, Path]:
    """What a file imports from its folder, or names in it, and so on for each of those modules.

    The whole folder would not do: it is often a project's, where logs and results come and go.
    """
    folder, found, waiting = file.parent, {file}, [file]
    while waiting:
        with suppress(LoadError):  # If it matters, loading says so.
            mentioned = set(_mentioned(_parse(waiting.pop())[1], folder)) - found
            found |= mentioned
            waiting += [path for path in mentioned if path.suffix == ".py"]
    return {
        f"{path.relative_to(folder)} beside {file.name}": path for path in sorted(found - {file})
    }


def _mentioned(module: ast.Module, folder: Path) -> Iterator[Path]:
    for node in ast.walk(module):
        match node:
            case ast.ImportFrom(module=str(name)):
                yield from _module_files(folder, name)
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    yield from _module_files(folder, alias.name)
            case ast.Constant(value=str(name)):
                yield from filter(Path.is_file, _inside(folder, name))
            # A folder counts only where it is joined to a path: "outputs" is also a dict's key.
            case ast.BinOp(op=ast.Div(), right=ast.Constant(value=str(name))) | ast.Call(
                ast.Attribute(attr="join"), [_, ast.Constant(value=str(name)), *_]
            ):
                yield from _inside(folder, name)


def _module_files(folder: Path, module: str) -> Iterator[Path]:
    top = module.partition(".")[0]
    yield from _inside(folder, f"{top}.py")
    for package in _inside(folder, top):
        yield from package.rglob("*.py")


def _inside(folder: Path, name: str) -> Iterator[Path]:
    relative = Path(name.lstrip("/"))  # as in f"{folder}/weights.npy"
    with suppress(OSError, ValueError):  # Most strings are no file's name.
        if relative.parts and ".." not in relative.parts and (folder / relative).exists():
            yield folder / relative


def _parse(file: Path) -> tuple[str, ast.Module]:
    try:
        text = decode_source(file.read_bytes())
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text, file.name)
            compile(module, file.name, "exec", dont_inherit=True)  # finds more than parsing does
    except OSError as error:
        raise LoadError(
            f"Cannot read {file}: {error.strerror}", "Check its permissions."
        ) from error
    except (SyntaxError, ValueError, RecursionError) as error:
        raise LoadError(
            f"{file} is not valid Python: {summarize(error)}", "Correct it, and save it as UTF-8."
        ) from error
    return text, module


def _top_level_names(text: str) -> set[str]:
    with warnings.catch_warnings(action="ignore"):
        symbols = symtable.symtable(text, "", "exec").get_symbols()
    return {one.get_name() for one in symbols if one.is_assigned() or one.is_imported()}


def _imports_everything(module: ast.Module) -> bool:
    return any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(module))


def _lacks_predict(model: ast.ClassDef) -> bool:
    """For certain: it inherits nothing, and nothing in it has that name."""
    for node in ast.walk(model):
        match node:
            case (
                ast.FunctionDef("predict")
                | ast.Name("predict")
                | ast.Attribute(_, "predict", ast.Store())
            ):
                return False
    return not (model.bases or model.decorator_list)


def _declarations(file: Path, module: ast.Module, keys: tuple[str, ...]) -> Declarations:
    try:
        return read_declarations(module, keys)
    except ValueError as error:
        raise LoadError(f"{VARIABLE} in {file} {error}", "Correct it, or leave it out.") from None
