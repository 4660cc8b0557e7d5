"""A model's `image` key: how JPEG and PNG bytes become its input."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from modelyard.config.mistakes import Strict
from modelyard.runtimes.images.recipe import (
    LONGEST_SIDE,
    MAX_PIXELS,
    MAX_REQUEST_PIXELS,
    Alpha,
    Channels,
    Layout,
    Resample,
)

_LIMITS = {"max_pixels", "max_request_pixels"}


def _listed(copies: int) -> BeforeValidator:
    return BeforeValidator(lambda value: [value] * copies if type(value) in (int, float) else value)


Side = Annotated[int, Field(gt=0, le=LONGEST_SIDE)]
HeightAndWidth = Annotated[list[Side], Field(min_length=2, max_length=2), _listed(2)]


class ImageConfig(Strict):
    """What is left out comes from the files beside the model, or else from its signature."""

    input: str | None = None
    from_files: bool = True
    size: HeightAndWidth | None = None
    shortest_edge: Side | None = None
    crop: HeightAndWidth | None = None
    resample: Resample | None = None
    channels: Channels | None = None
    layout: Layout | None = None
    alpha: Alpha | None = None
    scale: PositiveFloat | None = None
    mean: Annotated[list[float], _listed(1)] | None = None
    std: Annotated[list[PositiveFloat], _listed(1)] | None = None
    max_pixels: PositiveInt = MAX_PIXELS
    max_request_pixels: PositiveInt = MAX_REQUEST_PIXELS

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return {} if value is True else value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.size and self.shortest_edge:
            raise ValueError("should have size or shortest_edge, not both")
        counts = (1,) if self.channels == "grey" else (1, 3)
        for key, values in (("mean", self.mean), ("std", self.std)):
            if values is not None and len(values) not in counts:
                raise ValueError(
                    f"{key} should be one number, or one for each channel, got {len(values)}"
                )
        return self

    @property
    def recipe_fields(self) -> dict[str, Any]:
        """Those that are set, as a `Recipe` takes them."""
        others = {"input", "from_files", *_LIMITS}
        given = self.model_dump(exclude=others, exclude_none=True)
        fields = {key: tuple(v) if isinstance(v, list) else v for key, v in given.items()}
        resizes = self.size or self.shortest_edge
        return {"size": None, "shortest_edge": None} | fields if resizes else fields

    @property
    def steps(self) -> dict[str, Any]:
        """What decides the pixels. A job may go on after a limit is raised."""
        return self.model_dump(exclude=_LIMITS, exclude_none=True)

    @property
    def only_limits(self) -> bool:
        """Raising a limit does not say that the key replaces an archive's handler."""
        changed = self.model_dump(exclude_defaults=True).keys()
        return bool(changed) and changed <= _LIMITS
