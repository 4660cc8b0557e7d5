"""Reads transformers' preprocessor_config.json, as its Pillow image processors do."""

import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from modelyard.core.errors import excerpt
from modelyard.runtimes.images.recipe import LONGEST_SIDE, Recipe, Resample, Size, Unusable
from modelyard.runtimes.text_files import read_json

PREPROCESSOR_FILE = "preprocessor_config.json"

_FILTERS: tuple[Resample, ...] = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_TYPE_ENDING = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")
# These concern labels, or the form of a call's arguments and result.
_WITHOUT_EFFECT = {
    *_TYPE_KEYS,
    *("processor_class", "_processor_class", "_valid_processor_keys", "transformers_version"),
    *("data_format", "input_data_format", "return_tensors", "device", "disable_grouping"),
    *("do_reduce_labels", "reduce_labels", "do_convert_rgb", "image_seq_length"),
}
_CONVNEXT_CROPS_BELOW = 384

_Side = Annotated[int, Field(gt=0, le=LONGEST_SIDE)]
_Sizes = _Side | tuple[_Side, _Side] | dict[str, _Side | None]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    do_resize: bool = True
    size: _Sizes
    default_to_square: bool = True
    resample: int = Field(default=3, ge=0, lt=len(_FILTERS))
    do_center_crop: bool = False
    crop_size: _Sizes = 224
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: float | tuple[float, ...] = 0.5
    image_std: PositiveFloat | tuple[PositiveFloat, ...] = 0.5


class _Processor(NamedTuple):
    defaults: dict[str, Any]
    model_types: tuple[str, ...]
    """Of the config.json that implies it, since old files do not name their processor."""


_BY_EDGE = {"default_to_square": False, "do_center_crop": True}
_CLIP_COLOURS = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_CLIP = {"size": 224, **_BY_EDGE, **_CLIP_COLOURS}
_MOBILENET = {"size": 256, "resample": 2, **_BY_EDGE}
_PROCESSORS = {
    "Beit": _Processor({"size": 224}, ("beit", "data2vec-vision")),
    "Bit": _Processor(_CLIP, ("bit", "dinov2", "focalnet")),
    "Blip": _Processor({"size": 384, **_CLIP_COLOURS}, ("blip",)),
    "CLIP": _Processor(_CLIP, ("clip",)),
    "ConvNext": _Processor(
        {"size": 384, "default_to_square": False, "crop_pct": 0.875},
        ("convnext", "convnextv2", "cvt", "regnet", "resnet"),
    ),
    "DeiT": _Processor({"size": 256, "do_center_crop": True}, ("deit",)),
    "MobileNetV1": _Processor(_MOBILENET, ("mobilenet_v1",)),
    "MobileNetV2": _Processor(_MOBILENET, ("mobilenet_v2",)),
    "Siglip": _Processor({"size": (224, 224), "default_to_square": False}, ("siglip",)),
    "ViT": _Processor({"size": 224, "resample": 2}, ("vit", "vit_mae", "swin", "swinv2")),
}


def read_preprocessor(path: Path) -> Recipe | None:
    """None if the file is for sound. Raises `Unusable` for a setting that is not followed."""
    document = read_json(path)
    if not isinstance(document, dict):
        raise Unusable(f"{path.name} is not an object of settings")
    if "sampling_rate" in document:
        return None
    name = _processor_name(document, path)
    given = {k: v for k, v in document.items() if v is not None and k not in _WITHOUT_EFFECT}
    try:
        settings = _Settings.model_validate(_PROCESSORS[name].defaults | given)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise Unusable(f"{path.name} has {key}: {excerpt(given[key])}, which is wrong") from None
    extra = dict(settings.model_extra or {})
    fraction = extra.pop("crop_pct") if name == "ConvNext" else None
    if stray := [key for key, value in extra.items() if value is not False]:
        raise Unusable(f"{path.name} sets {excerpt(stray[0])}, which is not supported")
    if fraction is not None and settings.do_center_crop:
        raise Unusable(f"{path.name} sets both crop_pct and do_center_crop")
    return Recipe(
        resample=_FILTERS[settings.resample],
        scale=settings.rescale_factor if settings.do_rescale else 1.0,
        mean=_per_channel(settings.image_mean if settings.do_normalize else 0.0),
        std=_per_channel(settings.image_std if settings.do_normalize else 1.0),
        **_geometry(settings, fraction),
    )


def _processor_name(document: dict[str, Any], path: Path) -> str:
    if named := next(filter(None, map(document.get, _TYPE_KEYS)), None):
        if (name := _TYPE_ENDING.sub("", str(named))) not in _PROCESSORS:
            known = ", ".join(_PROCESSORS)
            raise Unusable(f"{path.name} is for {excerpt(named)}; the supported ones are {known}")
        return name
    config = read_json(beside) if (beside := path.with_name("config.json")).is_file() else None
    if not isinstance(config, dict) or "model_type" not in config:
        return "ViT"  # It only follows the settings, as their names say.
    for name, processor in _PROCESSORS.items():
        if config["model_type"] in processor.model_types:
            return name
    raise Unusable(f"{path.name} has no image_processor_type")


def _geometry(settings: _Settings, fraction: object) -> dict[str, Any]:
    crop = _exact("crop_size", settings.crop_size) if settings.do_center_crop else None
    if not settings.do_resize:
        return {"crop": crop}
    size = settings.size
    if isinstance(size, int) and not settings.default_to_square:
        size = {"shortest_edge": size}
    edge = size.get("shortest_edge") if isinstance(size, dict) and len(_set(size)) == 1 else None
    if fraction is None:
        return {"crop": crop} | (
            {"shortest_edge": edge} if edge else {"size": _exact("size", size)}
        )
    if not (edge and isinstance(fraction, int | float) and 0 < fraction <= 1):
        raise Unusable(f"{PREPROCESSOR_FILE} needs a shortest_edge, and a crop_pct up to 1")
    if edge >= _CONVNEXT_CROPS_BELOW:
        return {"size": (edge, edge)}
    return {"shortest_edge": int(edge / fraction), "crop": (edge, edge)}


def _exact(key: str, size: _Sizes) -> Size:
    if not isinstance(size, dict):
        return (size, size) if isinstance(size, int) else size
    if (sides := _set(size)).keys() != {"height", "width"}:
        raise Unusable(f"{PREPROCESSOR_FILE} has {key}: {excerpt(sides)}, which is not supported")
    return sides["height"], sides["width"]


def _set(sizes: dict[str, int | None]) -> dict[str, int]:
    return {key: side for key, side in sizes.items() if side}


def _per_channel(values: float | tuple[float, ...]) -> tuple[float, ...]:
    return values if isinstance(values, tuple) else (values,)
