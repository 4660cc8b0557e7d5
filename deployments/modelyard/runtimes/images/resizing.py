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
    # The order of the sums and their rounding are OpenCV's: one level can reorder close labels.
    pixels = np.atleast_3d(np.asarray(image))
    across = _taps(image.width, width, taps)
    total = np.zeros((height, width, pixels.shape[2]), np.float32)
    for rows, down in _taps(image.height, height, taps):
        line = np.zeros(total.shape, np.int32)
        for columns, weights in across:
            line += pixels[np.ix_(rows, columns)] * weights[:, None]
        if taps == 4:
            total += line.astype(np.float32) * (down / _WEIGHT_UNIT**2).astype("f4")[:, None, None]
        else:
            total += ((line >> 4) * down[:, None, None]) >> 16  # in quarters of a level
    levels = (np.rint(total) if taps == 4 else (total + 2) // 4).clip(0, 255).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if image.mode == "L" else levels)


def crop_centre(image: Image.Image, size: Size) -> Image.Image:
    """A smaller image is padded with black."""
    height, width = size
    top, left = (image.height - height) // 2, (image.width - width) // 2
    return image.crop((left, top, left + width, top + height))


def _taps(stored: int, count: int, taps: int) -> list[tuple[Tensor, Tensor]]:
    """For each tap along one axis: the stored pixel that each new one reads, and its weight."""
    centres = ((np.arange(count) + 0.5) * (1 / (count / stored)) - 0.5).astype(np.float32)
    before = np.floor(centres)
    past = centres - before
    weights = _cubic(past) if taps == 4 else [1 - past, past]
    first = before.astype(np.intp) + 1 - taps // 2
    return [
        ((first + tap).clip(0, stored - 1), np.rint(weight * _WEIGHT_UNIT).astype(np.int32))
        for tap, weight in enumerate(weights)
    ]


def _cubic(past: Tensor) -> list[Tensor]:
    """Keys's kernel at the four pixels around a point, which is `past` the second."""
    a = _CUBIC_SHARPNESS
    x = past + 1
    first = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    second, third = (((a + 2) * x - (a + 3)) * x * x + 1 for x in (past, 1 - past))
    return [first, second, third, 1 - first - second - third]
