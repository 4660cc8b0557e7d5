"""Recognises multi-model-server's own vision handler by its code, since its copies get edited."""

import ast
import hashlib
from pathlib import Path

from modelyard.runtimes.model_archive import Handler

_MODULE = "mxnet_vision_service"
_PACKAGED_MODULE = f"mms.model_service.{_MODULE}"
_CLASS = "MXNetVisionService"
# Each file's `fingerprint`, for the forms of the packaged service and of the 1.0 template.
_VISION_SERVICES = {
    *("4cdaef3c09b0fb78", "8e05a4b8d9f9ac1b", "d4f2c007a6ca2d12"),  # before 1.0
    *("e6eb89a1ad0aa360", "bbc0ac8d0f8e16b0"),
}
_IMPORTED = {
    "model_handler.py": {
        *("08b91a3452c44997", "f02dcdff3d9e2272", "0cf47818a652500e"),
        *("dc326aa40270181c", "9667e5ba70445b90"),
    },
    "mxnet_model_service.py": {"0874f67eb66e5268"},
    "mxnet_utils/__init__.py": {"d044270cb3d3c326"},
    "mxnet_utils/image.py": {"ec23466f66f00b06"},
    "mxnet_utils/ndarray.py": {"10e70281a2d235ac"},
}


def is_stock_vision(handler: Handler, folder: Path) -> bool:
    if handler.server != "multi-model-server" or handler.function not in (None, "handle"):
        return False
    if handler.file is None:
        return handler.module in (_MODULE, _PACKAGED_MODULE)
    try:
        code = _parsed(handler.file)
        return _only_renames_stock(code) or (
            fingerprint(code) in _VISION_SERVICES
            and all(
                fingerprint(_parsed(folder / name)) in known
                for name, known in _IMPORTED.items()
                if (folder / name).exists()
            )
        )
    except (SyntaxError, ValueError, RecursionError):
        return False


def fingerprint(code: ast.Module) -> str:
    """The same whatever the comments, docstrings, layout and version of Python."""
    return hashlib.sha256(repr(_essence(code)).encode()).hexdigest()[:16]


def _parsed(file: Path) -> ast.Module:
    return ast.parse(file.read_bytes())


def _essence(node: object) -> object:
    if isinstance(node, list):
        return [_essence(item) for item in node if not _does_nothing(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _essence(value)) for name, value in ast.iter_fields(node) if name != "kind"]
    return type(node).__name__, [field for field in fields if field[1] not in (None, [])]


def _does_nothing(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _only_renames_stock(code: ast.Module) -> bool:
    """The packaged class is imported, and at most subclassed with an empty body."""
    match [node for node in code.body if not _does_nothing(node)]:
        case [ast.ImportFrom(module=module, names=[ast.alias(name=name, asname=None)]), *rest]:
            return (module, name) == (_PACKAGED_MODULE, _CLASS) and all(map(_is_renaming, rest))
    return False


def _is_renaming(node: ast.stmt) -> bool:
    match node:
        case ast.ClassDef(bases=[ast.Name(id=base)], keywords=[], decorator_list=[], body=body):
            return base == _CLASS and all(map(_does_nothing, body))
    return False
