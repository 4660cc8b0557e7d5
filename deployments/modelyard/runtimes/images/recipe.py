"""The steps from a decoded image to a model's input."""

from dataclasses import dataclass
from typing import Literal

MAX_PIXELS = 64_000_000
MAX_REQUEST_PIXELS = 512_000_000
LONGEST_SIDE = 65_535
"""JPEG's own limit. Resizing a longer side takes gigabytes, however few the pixels."""

Resample = Literal[
    "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming",
    "opencv-bilinear", "opencv-bicubic",
]  # fmt: skip
Channels = Literal["rgb", "bgr", "grey"]
Layout = Literal["channels_first", "channels_last"]
Alpha = Literal["white", "black", "drop"]
Size = tuple[int, int]
"""Height, then width."""


class Unusable(Exception):
    """Why a model's settings cannot be followed, as a clause."""


@dataclass(frozen=True)
class Recipe:
    """In the order of its steps. None leaves the choice to the input's declared shape."""

    alpha: Alpha = "white"
    channels: Channels | None = None
    size: Size | None = None
    shortest_edge: int | None = None
    resample: Resample = "bilinear"
    crop: Size | None = None
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    """Both apply after `scale`, and are in the order of `channels`."""
    layout: Layout | None = None

    @property
    def normalises(self) -> bool:
        return self.scale != 1 or any(self.mean) or set(self.std) != {1}

    def resized(self, size: Size) -> Size:
        if not (edge := self.shortest_edge):
            return self.size or size
        height, width = size
        longer = int(edge * max(size) / min(size))
        return (longer, edge) if width <= height else (edge, longer)

    def final(self, size: Size) -> Size:
        return self.crop or self.resized(size)

    def __str__(self) -> str:
        """With the config's keys."""
        steps = {key: value for key, value in vars(self).items() if value is not None}
        if not self.normalises:
            del steps["scale"], steps["mean"], steps["std"]
        shown = (f"{k}: {list(v) if isinstance(v, tuple) else v}" for k, v in steps.items())
        return f"{{{', '.join(shown)}}}"
