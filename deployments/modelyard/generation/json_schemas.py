"""llguidance departs from JSON Schema in places, so schemas are narrowed and answers checked."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, TypeGuard

Schema = dict[str, Any]

_EXACT_INTEGERS = 2**53  # llguidance holds every number as a float
_DATA = ("const", "enum", "default", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_ESCAPED_CONTROL = re.compile("[\0-\7\v\x0e-\x1f\x7f]")
# Branches of references can multiply without end.
_MOST_REFERENCES_CHECKED = 50_000


class Unenforceable(Exception):
    """Its message is the cause."""


def narrowed(schema: Schema) -> Schema:
    """One that llguidance enforces exactly, and whose answers all fit the given one."""
    result = {
        key: value if key in _DATA else _narrow_within(value, key in _NAMED_SCHEMAS)
        for key, value in schema.items()
        if key != "$schema"  # It would change the validator that `why_invalid` has chosen.
    }
    _check_literals([schema.get(key) for key in ("const", "enum", "required")])
    _check_literals([*names] if isinstance(names := schema.get("properties"), dict) else [])
    # A grammar cannot stop a key from coming twice, which would count for two.
    least, required = schema.get("minProperties"), schema.get("required")
    named = len(set(map(str, required))) if isinstance(required, list) else 0
    if _is_number(least) and least > max(named, 1):
        raise Unenforceable("minProperties is above the number of required properties")
    _narrow_bound(result, "minimum", "exclusiveMinimum", 1)
    _narrow_bound(result, "maximum", "exclusiveMaximum", -1)
    return result


def _narrow_within(value: Any, holds_names: bool = False) -> Any:
    if isinstance(value, list):
        return [_narrow_within(item) for item in value]
    if isinstance(value, dict) and holds_names:
        return {name: _narrow_within(item) for name, item in value.items()}
    return narrowed(value) if isinstance(value, dict) else value


def _narrow_bound(schema: Schema, inclusive: str, exclusive: str, inward: int) -> None:
    """llguidance lets 0 through for (0, 0.5], so every bound becomes an inclusive one."""
    bounds = [schema[inclusive]] if _is_number(schema.get(inclusive)) else []
    open_bound = schema.pop(exclusive, None)
    open_bound = bounds[0] if open_bound is True and bounds else open_bound  # as in draft 4
    if _is_number(open_bound):
        is_whole = schema.get("type") == "integer" and abs(open_bound) >= 1e6
        bounds.append(open_bound + inward * (1 if is_whole else abs(open_bound) * 1e-9 or 1e-9))
    if bounds:
        tightest = max(inward * bound for bound in bounds)
        if tightest > _EXACT_INTEGERS:
            raise Unenforceable(f"{inclusive} is beyond {_EXACT_INTEGERS:,}")
        schema[inclusive] = inward * max(tightest, -_EXACT_INTEGERS)


def _check_literals(value: object) -> None:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            _check_literals(item)
    elif isinstance(value, str) and _ESCAPED_CONTROL.search(value):
        raise Unenforceable("a name or a value in it holds a control character")
    elif isinstance(value, int) and abs(value) > _EXACT_INTEGERS:
        raise Unenforceable(f"{value} is beyond {_EXACT_INTEGERS:,}")


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)


def why_invalid(text: str, schema: Schema) -> str | None:
    """Of a `narrowed` schema, by another library than llguidance. None too if it cannot tell."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    stock, followed = Draft202012Validator.VALIDATORS, count()

    def follow(*arguments: Any) -> Iterator[Any]:
        if next(followed) > _MOST_REFERENCES_CHECKED:
            raise RecursionError
        yield from stock["$ref"](*arguments)

    def additional(validator: Any, value: Any, instance: Any, own: Schema) -> Iterator[Any]:
        if "patternProperties" not in own:
            yield from stock["additionalProperties"](validator, value, instance, own)

    # Python's regular expressions can hold its lock for hours, and its 0.3 is no multiple of 0.1.
    skipped = dict.fromkeys(("pattern", "patternProperties", "multipleOf"))
    changed = {"$ref": follow, "additionalProperties": additional, "oneOf": stock["anyOf"]}
    checker = validators.extend(Draft202012Validator, skipped | changed)
    try:
        answer = json.loads(text)
        # Without a registry of its own it would fetch references over the network.
        validator = checker(schema, registry=Registry())
        error = next(validator.iter_errors(answer), None)
    except json.JSONDecodeError as fault:
        return f"it is not JSON ({fault.msg})"
    except Exception:  # A limit, or an older draft's form of a keyword.
        return None
    return error and f"{error.json_path} breaks {error.validator}"
