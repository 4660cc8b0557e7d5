"""Resizing as Pillow does it, or as OpenCV does, which does not smooth what it shrinks.

A model learns its resizer's artefacts, so the two are not interchangeable.
"""

import numpy as np
from PIL import Image

from modelyard.core.tensors import Tensor
from modelyard.runtimes.images.recipe import Resample, Size

_OPENCV_TAPS = {"opencv-bilinear": 2, "opencv-bicubic": 4}
_CUBIC_SHARPNESS = -0.75
_WEIGHT_UNIT = 2048  # OpenCV rounds the weights of 8-bit images to 11 bits.


def resize(image: Image.Image, size: Size, resample: Resample) -> Image.Image:
    height, width = size
    if image.size == (width, height):
        return image
    if not (taps := _OPENCV_TAPS.get(resample)):
        return image.resize((width, height), Image.Resampling[resample.upper()])
    pixels = np.asarray(image)
    # The order with the smaller image in between: a thin strip could make a huge one.
    for axis in (0, 1) if height * image.width <= width * image.height else (1, 0):
        pixels = _resample_axis(pixels, axis, size[axis], taps)
    return Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))


def crop_centre(image: Image.Image, size: Size) -> Image.Image:
    """A smaller image is padded with black."""
    height, width = size
    top, left = (image.height - height) // 2, (image.width - width) // 2
    return image.crop((left, top, left + width, top + height))


def _resample_axis(pixels: Tensor, axis: int, count: int, taps: int) -> Tensor:
    stored = pixels.shape[axis]
    centres = ((np.arange(count) + 0.5) * (stored / count) - 0.5).astype(np.float32)
    shape = [count if each == axis else 1 for each in range(pixels.ndim)]
    total: Tensor = np.zeros((), np.float32)
    for offset in range(1 - taps // 2, 1 + taps // 2):
        sources = np.floor(centres) + offset
        distances = np.abs(centres - sources)
        weights = _cubic(distances) if taps == 4 else 1 - distances
        weights = np.rint(weights * _WEIGHT_UNIT) / _WEIGHT_UNIT
        nearby = pixels.take(sources.astype(np.intp), axis, mode="clip")
        total = total + nearby * weights.reshape(shape)
    return total


def _cubic(distances: Tensor) -> Tensor:
    """Keys's kernel, for distances up to 2."""
    a, x = _CUBIC_SHARPNESS, distances
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (x - 1) * (x - 2) ** 2)
