"""Messages between a runtime and its child: a JSON header, then each tensor's bytes.

The child runs this file too, with `runpy`, so it uses only NumPy, and only what old Pythons have.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from io import BufferedIOBase
from typing import Any

import numpy as np

_LENGTH = struct.Struct("<Q")
_STRINGS = np.dtype(object).str


def send(stream: BufferedIOBase, header: Mapping[str, Any], tensors: Sequence[Any] = ()) -> None:
    """A tensor holds numbers, or has dtype `object` and holds `bytes`."""
    _write(stream, _encode(header, tensors))


def receive(stream: BufferedIOBase) -> tuple[dict[str, Any], list[Any]]:
    """Raises `EOFError` when the other side has gone."""
    (length,) = _LENGTH.unpack(_read(stream, _LENGTH.size))
    header = json.loads(_read(stream, length))
    return header, [
        _decode(_read(stream, size), dtype, shape) for dtype, shape, size in header.pop("tensors")
    ]


def answer_calls(
    handle: Callable[[dict[str, Any], list[Any]], tuple[Mapping[str, Any], Sequence[Any]]],
    explain: Callable[[BaseException], tuple[str, bool]],
) -> None:
    """A child's main loop, which ends with its parent.

    `explain` gives the message for what `handle` raised, and whether the request was at fault.
    """
    descriptor, parent = map(int, sys.argv[1:])
    del sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    threading.Thread(target=exit_with, args=(parent,), daemon=True).start()
    # If a process that this one starts held the socket, the parent would not see this one die.
    os.set_inheritable(descriptor, False)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(nothing, descriptor, inheritable=False))
    stream = socket.socket(fileno=descriptor).makefile("rwb")
    try:
        while True:
            message, tensors = receive(stream)
            try:
                answer = _encode(*handle(message, tensors))
            except BaseException as error:  # `sys.exit()` too
                words, request_at_fault = explain(error)
                answer = _encode({"error": words, "request_at_fault": request_at_fault}, ())
            _write(stream, answer)
    except (EOFError, ConnectionError):
        os._exit(0)


def exit_with(parent: int) -> None:
    # PR_SET_PDEATHSIG would also fire when the parent's starting thread ends.
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


def _encode(header: Mapping[str, Any], tensors: Sequence[Any]) -> list[bytes]:
    blobs = [_join_strings(t) if t.dtype == object else t.tobytes() for t in tensors]
    layouts = [(t.dtype.str, t.shape, len(blobs[index])) for index, t in enumerate(tensors)]
    text = json.dumps({**header, "tensors": layouts}).encode()
    return [_LENGTH.pack(len(text)) + text, *blobs]


def _join_strings(tensor: Any) -> bytes:
    """Each one's length, then all their bytes."""
    items = tensor.reshape(-1)
    return np.fromiter(map(len, items), "<u8", len(items)).tobytes() + b"".join(items)


def _decode(data: bytearray, dtype: str, shape: Sequence[int]) -> Any:
    if dtype != _STRINGS:
        return np.frombuffer(data, dtype).reshape(shape)
    tensor = np.empty(shape, object)
    items, view, start = tensor.reshape(-1), memoryview(data), tensor.size * _LENGTH.size
    for index, length in enumerate(np.frombuffer(data, "<u8", tensor.size).tolist()):
        items[index] = bytes(view[start : start + length])
        start += length
    return tensor


def _write(stream: BufferedIOBase, parts: Sequence[bytes]) -> None:
    for part in parts:
        stream.write(part)
    stream.flush()


def _read(stream: BufferedIOBase, size: int) -> bytearray:
    """Not `bytes`, since a user's code may work on its inputs in place."""
    data = bytearray(size)
    if size and stream.readinto(data) < size:
        raise EOFError
    return data
