"""Adds to a tensor runtime what its clients leave to the server: decoding images, naming labels."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from modelyard.config.images import ImageConfig
from modelyard.config.schema import ModelConfig
from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import LoadError
from modelyard.core.signatures import LABELS_SIGNATURE, Signature
from modelyard.core.tensors import STRING, Tensors
from modelyard.hosting.image_settings import (
    FILES_REMEDY,
    image_interface,
    recipe_in,
    settings_folder,
)
from modelyard.runtimes.images.interface import ImageInterface
from modelyard.runtimes.images.recipe import Unusable
from modelyard.runtimes.images.stock_handler import is_stock_vision
from modelyard.runtimes.model_archive import declared_inputs, find_handler
from modelyard.runtimes.top_labels import TopLabels, with_top_labels


@dataclass(frozen=True)
class Conventions:
    """What a model's files and config say of its requests, besides its signatures."""

    images: ImageInterface = field(default_factory=ImageInterface)
    why_no_images: str = "To have images decoded, give the model an `image` key in its config."
    why_no_invocations: str | None = None
    """Set where an archive's own code would have answered otherwise than the graph alone."""
    why_no_labels: str | None = None
    """Set where a client that sends an image expects labels, and would get bare scores."""
    declared_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


class WithConventions:
    """The runtime, with `conventions` and perhaps a signature for its labels."""

    def __init__(self, runtime: TensorRuntime, labelled: TensorRuntime, conventions: Conventions):
        self._runtime, self._labelled, self.conventions = runtime, labelled, conventions

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._labelled.signatures

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        return self._labelled.predict(signature, inputs)

    @property
    def for_probe(self) -> Callable[[], AbstractContextManager[TensorRuntime]]:
        """Absent where the runtime's is."""
        own = self.__getattr__("for_probe")

        @contextmanager
        def with_labels() -> Iterator[TensorRuntime]:
            with own() as model:
                is_ours = self._labelled is not self._runtime
                yield cast(TopLabels, self._labelled).around(model) if is_ours else model

        return with_labels

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)


def conventions_of(runtime: TensorRuntime) -> Conventions:
    return getattr(runtime, "conventions", None) or Conventions()


def for_clients(runtime: Any, path: Path, config: ModelConfig, warn: Callable[[str], None]) -> Any:
    """Closes the runtime if it raises. Files that are at fault cost only what they describe."""
    if config.runtime.kind != "tensor" or config.handler:
        return runtime
    folder = settings_folder(path)
    try:
        conventions, labelled = _read_conventions(runtime, folder, config, warn)
    except BaseException:
        runtime.close()
        raise
    if conventions == Conventions():
        return runtime
    return WithConventions(runtime, labelled, conventions)


def _read_conventions(
    runtime: TensorRuntime, folder: Path, config: ModelConfig, warn: Callable[[str], None]
) -> tuple[Conventions, TensorRuntime]:
    image = config.image or ImageConfig()
    asked = config.image is not None
    is_stock, refusal = _examine_handler(folder, config)
    conventions = Conventions()
    with suppress(LoadError):  # A runtime that needs this file has refused it already.
        conventions = Conventions(declared_shapes=declared_inputs(folder))
    if refusal and (image.only_limits or not asked):
        if config.hooks:  # They stand in for the handler, whose resizing stays unknown.
            return conventions, runtime
        warn(refusal)
        return replace(conventions, why_no_images=refusal, why_no_invocations=refusal), runtime
    if not (asked or _takes_numbers(runtime)):
        return conventions, runtime
    try:
        from_files = recipe_in(folder, is_stock) if image.from_files else None
        if not (asked or from_files):
            return conventions, runtime
        labelled, why_no_labels = _with_labels(runtime, folder, is_stock, warn)
        images = image_interface(labelled, image, from_files, asked)
    except (Unusable, LoadError) as error:
        cause = error.cause if isinstance(error, LoadError) else error
        if asked:
            remedy = "Correct `image`. With `from_files: false`, no file's settings are read."
            raise LoadError(f"It cannot take images: {cause}", remedy) from None
        warn(why := f"The model takes tensors, but no images: {cause}. {FILES_REMEDY}")
        return replace(conventions, why_no_images=why), runtime
    return replace(conventions, images=images, why_no_labels=why_no_labels), labelled


def _with_labels(
    runtime: TensorRuntime, folder: Path, is_stock: bool, warn: Callable[[str], None]
) -> tuple[TensorRuntime, str | None]:
    try:
        labelled = with_top_labels(runtime, folder, warn)
    except LoadError as error:
        why = f"The model's labels cannot be read: {error}"
    else:
        if not is_stock or LABELS_SIGNATURE in labelled.signatures:
            return labelled, None
        why = "The stock vision handler needs one output, and a synset.txt with a line a score."
    warn(why)
    return runtime, why


def _examine_handler(folder: Path, config: ModelConfig) -> tuple[bool, str | None]:
    """Whether it is the stock vision handler, and why requests that were meant for it must fail."""
    try:
        handler = find_handler(folder)
        is_stock = handler is not None and is_stock_vision(handler, folder)
    except (LoadError, OSError) as error:
        return False, f"The archive's handler is not known, so only tensors are taken: {error}"
    if handler and not is_stock:
        return False, (
            f"The archive's handler {handler} is not run, and is not a stock one, so /predictions "
            "and /invocations cannot answer as it did. To run it, set `handler: true` with "
            "`type: mxnet`. To replace it, set `image` or `hooks`. Tensors work on other routes."
        )
    is_for_default = is_stock or (folder / "model-shapes.json").exists()
    if is_for_default and config.epoch is None and len([*folder.glob("[!.]*.params")]) > 1:
        return is_stock, (
            "The archive has several epochs, and its former server may not have run the last. "
            "For /predictions and /invocations, set `epoch`."
        )
    return is_stock, None


def _takes_numbers(runtime: TensorRuntime) -> bool:
    inputs = (spec for signature in runtime.signatures.values() for spec in signature.inputs)
    return any(spec.dtype != STRING for spec in inputs)
