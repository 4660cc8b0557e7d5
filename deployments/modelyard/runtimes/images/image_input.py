"""One input of a signature, with a recipe that fits its dtype and shape."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from modelyard.core.errors import InvalidRequest
from modelyard.core.signatures import TensorSpec
from modelyard.core.tensors import Tensor, numpy_dtype
from modelyard.runtimes.images.decoding import decode
from modelyard.runtimes.images.recipe import Layout, Recipe, Unusable
from modelyard.runtimes.images.resizing import crop_centre, resize

_NOT_PIXELS = ("bool", "int8", "string")


@dataclass(frozen=True)
class ImageInput:
    recipe: Recipe
    dtype: str
    has_channel_axis: bool = True

    def tensor(self, files: Mapping[str, bytes]) -> Tensor:
        """A row for each file. Their keys name them in errors."""
        rows: Tensor | None = None
        for index, (field, data) in enumerate(files.items()):
            row = self._row(field, data)
            if rows is None:
                rows = np.empty((len(files), *row.shape), numpy_dtype(self.dtype))
            elif row.shape != rows.shape[1:]:
                raise InvalidRequest(
                    f"{field}: has the shape {list(row.shape)}, but the first image has "
                    f"{list(rows.shape[1:])}. Send each in a request of its own, "
                    "or set image.size or image.crop."
                )
            rows[index] = row
        assert rows is not None
        return rows

    def _row(self, field: str, data: bytes) -> Tensor:
        recipe = self.recipe
        image = decode(field, data, recipe.alpha)
        if recipe.channels == "grey":
            image = image.convert("L")
        image = resize(image, recipe.resized((image.height, image.width)), recipe.resample)
        if recipe.crop:
            image = crop_centre(image, recipe.crop)
        pixels: Tensor = np.atleast_3d(np.asarray(image))
        if recipe.channels == "bgr":
            pixels = pixels[..., ::-1]
        if recipe.normalises:
            mean, std = (np.array(values, np.float32) for values in (recipe.mean, recipe.std))
            pixels = (pixels * np.float32(recipe.scale) - mean) / std
        if not self.has_channel_axis:
            return pixels[..., 0]
        return pixels.transpose(2, 0, 1) if recipe.layout == "channels_first" else pixels


def fit(recipe: Recipe, spec: TensorSpec, usual_layout: Layout | None = None) -> ImageInput:
    """Fills in from `spec` what the recipe leaves open. Raises `Unusable` if they disagree."""
    shape = (None,) * 4 if spec.shape is None else spec.shape
    if spec.dtype in _NOT_PIXELS or spec.batch_axis or len(shape) not in (3, 4):
        raise Unusable(f"the input {spec} is not rows of images")
    if recipe.normalises and numpy_dtype(spec.dtype).kind in "iu":
        raise Unusable(f"the input {spec} cannot hold the fractions of scale, mean and std")
    count: int | None
    sides: tuple[int | None, ...]
    if len(shape) == 3:
        if 3 in (shape[0], shape[-1]):
            raise Unusable(f"the input {spec} has no axis for rows")
        layout, count, sides = None, 1, shape[1:]
    elif (layout := recipe.layout or _layout_of(shape) or usual_layout) is None:
        raise Unusable(f"the input {spec} does not show where its channels are: set image.layout")
    elif layout == "channels_first":
        count, sides = shape[1], shape[2:]
    else:
        count, sides = shape[3], shape[1:3]

    channels = recipe.channels or ("grey" if count == 1 else "rgb")
    made = 1 if channels == "grey" else 3
    if count not in (None, made) or not {len(recipe.mean), len(recipe.std)} <= {1, made}:
        raise Unusable(f"{channels}, with its mean and std, does not fit the input {spec}")
    recipe = _with_sides(replace(recipe, channels=channels, layout=layout), sides, spec)
    return ImageInput(recipe, spec.dtype, len(shape) == 4)


def _layout_of(shape: tuple[int | None, ...]) -> Layout | None:
    first, last = shape[1] in (1, 3), shape[3] in (1, 3)
    return None if first == last else "channels_first" if first else "channels_last"


def _with_sides(recipe: Recipe, sides: tuple[int | None, ...], spec: TensorSpec) -> Recipe:
    height, width = sides
    if made := recipe.crop or recipe.size:
        if height not in (None, made[0]) or width not in (None, made[1]):
            raise Unusable(f"images of {made[0]} x {made[1]} do not fit the input {spec}")
    elif height and width:
        fixed = (height, width)
        return replace(recipe, crop=fixed) if recipe.shortest_edge else replace(recipe, size=fixed)
    elif height or width:
        raise Unusable(f"the input {spec} fixes only one side: set image.size")
    return recipe
