"""Puts pixels in the place of a request's image files, within the limits."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from modelyard.core.calls import SOLE_INPUT
from modelyard.core.errors import InvalidRequest, TooLarge, excerpt
from modelyard.core.images import is_image
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors
from modelyard.runtimes.images.decoding import stored_size
from modelyard.runtimes.images.image_input import ImageInput
from modelyard.runtimes.images.recipe import LONGEST_SIDE, MAX_PIXELS, MAX_REQUEST_PIXELS, Size

ANY_NAME = "*"
# Three channels of float32. An image that is being decoded has about as much, in three copies.
_BYTES_A_PIXEL = 12


@dataclass(frozen=True)
class ImageInterface:
    """Any thread may use it."""

    inputs: Mapping[str, Mapping[str, ImageInput]] = field(default_factory=dict)
    """By signature, then by name, or by `ANY_NAME` for code that declares no inputs."""
    max_pixels: int = MAX_PIXELS
    max_request_pixels: int = MAX_REQUEST_PIXELS

    def takes(self, signature: Signature, name: str, tensor: Tensor) -> ImageInput | None:
        """How to decode the tensor, if it is to be."""
        if tensor.dtype != object or not (inputs := self.inputs.get(signature.name)):
            return None
        if ANY_NAME in inputs:  # Other strings may be meant as text.
            return inputs[ANY_NAME] if any(map(is_image, tensor.flat)) else None
        is_for_only_input = name == SOLE_INPUT and len(signature.inputs) <= 1
        return next(iter(inputs.values())) if is_for_only_input else inputs.get(name)

    def measure(self, signature: Signature, inputs: Tensors) -> int:
        """Roughly the bytes that `decode` needs, by the files' headers. Raises `TooLarge`."""
        read = largest = made = 0
        for _, taken, files in self._files(signature, inputs):
            for name, data in files.items():
                size = stored_size(name, data)
                pixels = self._checked_pixels(name, size, taken.recipe.resized(size))
                read, largest = read + pixels, max(largest, pixels)
                made += math.prod(taken.recipe.final(size))
                self._check_request(read, made)
        return (largest + made) * _BYTES_A_PIXEL

    def decode(self, signature: Signature, inputs: Tensors) -> Tensors:
        """Inputs that hold no files stay as they are."""
        self.measure(signature, inputs)
        found = self._files(signature, inputs)
        return inputs | {name: taken.tensor(files) for name, taken, files in found}

    def _files(
        self, signature: Signature, inputs: Tensors
    ) -> Iterator[tuple[str, ImageInput, dict[str, bytes]]]:
        for name, tensor in inputs.items():
            if taken := self.takes(signature, name, tensor):
                shown = excerpt(name) if signature.any_inputs else name
                yield name, taken, _by_field(shown if name else "inputs", tensor)

    def _checked_pixels(self, name: str, size: Size, resized: Size) -> int:
        shown = f"{name}: the image is {size[1]:,} x {size[0]:,}"
        remedy = f"more than {self.max_pixels:,} pixels. Send a smaller one"
        if math.prod(size) > self.max_pixels:
            raise TooLarge(f"{shown}, {remedy}, or raise image.max_pixels.")
        if max(size) > LONGEST_SIDE:
            raise TooLarge(f"{shown}, and no side may be longer than {LONGEST_SIDE:,}.")
        if math.prod(resized) > self.max_pixels:
            raise TooLarge(
                f"{shown}, and would be resized to {resized[1]:,} x {resized[0]:,}, "
                f"{remedy} or a squarer one, or raise image.max_pixels."
            )
        return max(math.prod(size), math.prod(resized))

    def _check_request(self, read: int, made: int) -> None:
        if read > self.max_request_pixels:
            raise TooLarge(
                f"The request's images have more than {self.max_request_pixels:,} pixels in all. "
                "Send fewer, or raise image.max_request_pixels."
            )
        if made > self.max_pixels:
            raise TooLarge(
                f"At the model's size, the request's images have more than {self.max_pixels:,} "
                "pixels in all. Send fewer, or raise image.max_pixels."
            )


def _by_field(name: str, tensor: Tensor) -> dict[str, bytes]:
    """Triton's clients give each file a row of one."""
    if not tensor.size or math.prod(tensor.shape[1:]) != 1:
        raise InvalidRequest(
            f"{name}: should be a list of image files, got strings of shape {list(tensor.shape)}"
        )
    return {f"{name}.{index}": data for index, data in enumerate(tensor.flat)}
