"""A SavedModel under another text interface, which may need a function that the file lacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from modelyard.core.contracts import TensorRuntime, TextInterface
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensors
from modelyard.runtimes.tensorflow.trials import Run


class Added(NamedTuple):
    signature: Signature
    run: Run
    source: str
    """The file's signature in which its rows run together."""
    source_inputs: Callable[[Tensors], Tensors | None]
    """None if no row goes there."""

    def hints_from(self, source: Any) -> Any:
        """It pads rows wherever its source does, and the batch probe must know."""

        def padded_widths(inputs: Tensors) -> Any:
            fed = self.source_inputs(inputs)
            return source.padded_widths(fed) if fed else {}

        return replace(source, padded_widths=padded_widths) if source.padded_widths else source


class TextRuntime:
    """A `TensorRuntime` around another."""

    def __init__(
        self, model: TensorRuntime, text: TextInterface, added: Added | None = None
    ) -> None:
        self.device, self.text = model.device, text
        self.signatures = _Signatures(model.signatures)
        self.signatures.unlisted = {added.signature.name: added.signature} if added else {}
        self.string_samples = getattr(model, "string_samples", {})
        self.hints = dict(getattr(model, "hints", {}))
        if added and added.source in self.hints:
            self.hints[added.signature.name] = added.hints_from(self.hints[added.source])
        self._model, self._added = model, added

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if self._added and signature == self._added.signature.name:
            return self._added.run(inputs)
        return self._model.predict(signature, inputs)

    def close(self) -> None:
        self.hints.clear()
        self._model.close()


class _Signatures(dict[str, Signature]):
    """Metadata and exports list the file's own signatures. An added one is found only by name."""

    unlisted: dict[str, Signature]

    def __missing__(self, name: str) -> Signature:
        return self.unlisted[name]
