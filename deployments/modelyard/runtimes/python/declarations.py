"""The optional `MODELYARD = {...}` in a user's file. As a literal, it is read, not run."""

import ast
import re
from dataclasses import dataclass, replace

from modelyard.core.errors import excerpt
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING

VARIABLE = "MODELYARD"
_DTYPES = (
    *(STRING, "bool", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
# As `modelyard inspect` prints one.
_SIZE = r"(?:\?|[0-9]{1,18})"
_TENSOR = re.compile(rf"(\w+)(?:\[(\.\.\.|(?:{_SIZE}(?:,{_SIZE})*)?)\])?")


@dataclass(frozen=True)
class Declarations:
    """None for what is not declared."""

    inputs: tuple[TensorSpec, ...] | None = None
    outputs: tuple[TensorSpec, ...] | None = None
    stateful: bool | None = None
    signatures: tuple[str, ...] | None = None
    """Those that hooks wrap."""

    def over(self, signature: Signature) -> Signature:
        if self.inputs is not None:
            signature = replace(signature, inputs=self.inputs, any_inputs=False)
        if self.outputs is not None:
            signature = replace(signature, outputs=self.outputs, any_outputs=False)
        return replace(signature, stateful=signature.stateful or bool(self.stateful))


def read_declarations(module: ast.Module, keys: tuple[str, ...]) -> Declarations:
    """Raises `ValueError`."""
    declared = _literal(module)
    if unknown := [key for key in declared if key not in keys]:
        raise ValueError(f"has the unknown key {excerpt(unknown[0])}, and takes {', '.join(keys)}")
    stateful, signatures = declared.get("stateful"), declared.get("signatures")
    if not isinstance(stateful, bool | None):
        raise ValueError(f"should have True or False as stateful, got {excerpt(stateful)}")
    if not isinstance(signatures, list | tuple | None) or signatures in ([], ()):
        raise ValueError(f"should have a list of names as signatures, got {excerpt(signatures)}")
    return Declarations(
        _specs("inputs", declared.get("inputs")),
        _specs("outputs", declared.get("outputs")),
        stateful,
        None if signatures is None else tuple(map(str, signatures)),
    )


def _literal(module: ast.Module) -> dict[object, object]:
    uses = [n for n in ast.walk(module) if isinstance(n, ast.Name) and n.id == VARIABLE]
    assigned = [use for use in uses if isinstance(use.ctx, ast.Store)]
    if not assigned:
        return {}
    for statement in module.body:
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value) if (
                assigned == [target]
            ):
                try:
                    return dict(ast.literal_eval(value))
                except (ValueError, TypeError):
                    break
    raise ValueError("should be set once, at the top level, to a dict with no names or calls in it")


def _specs(key: str, tensors: object) -> tuple[TensorSpec, ...] | None:
    if tensors is None:
        return None
    if not (
        isinstance(tensors, dict) and tensors and all(n and isinstance(n, str) for n in tensors)
    ):
        raise ValueError(f"should have a dict by name as {key}, got {excerpt(tensors)}")
    return tuple(_spec(name, text) for name, text in tensors.items())


def _spec(name: str, text: object) -> TensorSpec:
    found = _TENSOR.fullmatch(text.replace(" ", "")) if isinstance(text, str) else None
    if found is None or found[1] not in _DTYPES:
        raise ValueError(
            f'should describe {name!r} like "float32[?, 4]" or "string[?]", got {excerpt(text)}'
        )
    if found[2] in (None, "..."):
        return TensorSpec(name, found[1])
    sizes = filter(None, found[2].split(","))
    return TensorSpec(name, found[1], tuple(None if size == "?" else int(size) for size in sizes))
