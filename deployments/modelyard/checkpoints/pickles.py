"""Reads a pickle as data. It imports nothing, and calls only the functions that it is given.

Python's own unpickler is not used, since even with an allow-list a file can set attributes on
whatever is allowed, and can make it allocate any amount of memory.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import Any

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "INT", "LONG", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class ForbiddenName(Exception):
    """The pickle names a class or function that is not allowed."""


def read_pickle(
    stream: Any, allowed: Mapping[str, Any], persistent: Callable[[Any], Any] = lambda _: None
) -> Any:
    """The next pickle in `stream`. `allowed` has what stands for each `module.name`.

    A damaged one raises ValueError, LookupError, TypeError or AttributeError.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        """The top of the stack: so many, or all since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    argument: Any
    for opcode, argument, _ in pickletools.genops(stream):
        match name := opcode.name:
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if name in _TUPLE_SIZES or name == "TUPLE":
                stack.append(tuple(take(_TUPLE_SIZES.get(name))))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "MARK":
                marks.append(len(stack))
            case "APPEND" | "APPENDS":
                items = take(1 if name == "APPEND" else None)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = take(2 if name == "SETITEM" else None)
                dict.update(stack[-1], as_dict(zip(items[::2], items[1::2], strict=True)))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL" | "STACK_GLOBAL":
                if (path := ".".join(argument.split() if argument else take(2))) not in allowed:
                    raise ForbiddenName(path)
                stack.append(allowed[path])
            case "REDUCE":
                function, arguments = take(2)
                stack.append(function(*arguments))
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case "BUILD":
                stack.pop()  # An object's attributes, such as a state dict's version numbers.
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"the pickle has the opcode {name}")
    return stack.pop()


def as_dict(pairs: Any = ()) -> dict[Any, Any]:
    """Keys are plain, because hashing a deep tuple overflows the C stack."""
    pairs = list(pairs)
    if not all(isinstance(key, str | int) for key, _ in pairs):
        raise ValueError("the pickle has a key that is not a name or a number")
    return dict(pairs)
