"""`type: python`: a user's class `Model`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from modelyard.core.contracts import LoadOptions, TensorRuntime
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensors
from modelyard.runtimes.python.files import read_model, signatures_of
from modelyard.runtimes.python.state_guard import Call, StateGuard
from modelyard.runtimes.python.user_code import UNNAMED_INPUT, UserCode, find_interpreter


def load(path: Path, options: LoadOptions) -> TensorRuntime:
    file = read_model(path)
    python = find_interpreter(options)
    options.progress(f"running {file.path.name}")
    guard = StateGuard(partial(UserCode, file, python, options), file.declared.stateful)
    # Whether the code uses the card that it was given cannot be seen from here.
    return PythonRuntime("gpu:0" if options.gpu else "cpu", signatures_of(file), guard, guard.call)


@dataclass(frozen=True)
class PythonRuntime:
    device: str
    signatures: Mapping[str, Signature]
    _guard: StateGuard
    _call: Call
    text: None = None

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        return self._call("predict", inputs, UNNAMED_INPUT)

    @contextmanager
    def for_probe(self) -> Iterator[TensorRuntime]:
        with self._guard.for_probe() as call:
            yield replace(self, _call=call)

    def reset(self) -> None:
        self._guard.reset()

    def check_health(self) -> None:
        self._guard.code.check_health()

    def close(self) -> None:
        self._guard.code.close()
