"""Settings from the config and from files, against transformers' own processors."""

import numpy as np
import pytest
import transformers
from PIL import Image

from modelyard.config.schema import parse_model
from modelyard.core.errors import ConfigError, InvalidRequest, LoadError
from tests.fixtures.images import photo, saved

FILE = "preprocessor_config.json"
CHANNELS_FIRST = (None, 3, None, None)
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
NAMES = [
    "Beit",
    "Bit",
    "Blip",
    "CLIP",
    "ConvNext",
    "DeiT",
    "MobileNetV1",
    "MobileNetV2",
    "Siglip",
    "ViT",
]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in NAMES),
        *((name, {"size": 40, "crop_size": 33}) for name in NAMES),
        ("ConvNext", {"size": 224, "crop_pct": 0.875, "resample": 3, **IMAGENET}),
        ("CLIP", {"size": {"shortest_edge": 20}, "crop_size": {"height": 25, "width": 15}}),
        ("ViT", {"size": {"height": 9, "width": 14}, "resample": 1, "do_normalize": False}),
        ("ViT", {"do_resize": False, "do_rescale": False, "image_mean": 100, "image_std": 50}),
        ("ViT", {"size": 30, "resample": 0, "rescale_factor": 0.01, "do_pad": False}),
    ],
)
def test_a_preprocessor_config_gives_transformers_pixels(mirror, name, settings):
    reference = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    saved_settings = settings | {"image_processor_type": f"{name}ImageProcessor"}
    for document in (saved_settings, reference.to_json_string()):
        model = mirror({FILE: document}, shape=CHANNELS_FIRST)
        for image in (photo(45, 70), photo(101, 38)):
            expected = reference(image, return_tensors="np")["pixel_values"]
            np.testing.assert_allclose(model.pixels(saved(image)), expected, atol=2e-6)


def test_an_old_file_has_the_processor_of_its_model_type(mirror):
    files = {FILE: {"size": 32}, "config.json": {"model_type": "resnet"}}
    expected = transformers.ConvNextImageProcessorPil(size=32)(photo())["pixel_values"]
    got = mirror(files).pixels(saved(photo()))  # That model has its channels last.
    np.testing.assert_allclose(got.transpose(0, 3, 1, 2), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"do_pad": True}, "sets 'do_pad'"),
        ({"size_divisor": 32}, "sets 'size_divisor'"),
        ({"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge"),
        ({"image_processor_type": "DetrImageProcessor"}, "DetrImageProcessor"),
        ({"image_std": [0, 1, 1]}, "has image_std"),
        ({"image_mean": [1, 2]}, "does not fit"),
        ("{", "not valid JSON"),
    ],
)
def test_a_setting_that_is_not_followed_stops_images_but_not_tensors(mirror, settings, words):
    model = mirror({FILE: settings})
    with pytest.raises(InvalidRequest, match=words):
        model.pixels(saved(photo()))
    assert words in model.warnings[0]
    np.testing.assert_array_equal(model.pixels(UNIT := np.ones((2, 2, 3)))[0], UNIT)
    with pytest.raises(LoadError, match=words):
        mirror({FILE: settings}, image={"channels": "bgr"})
    by_config = mirror({FILE: settings}, image={"from_files": False})
    np.testing.assert_array_equal(by_config.pixels(saved(photo()))[0], photo())


def test_the_config_gives_order_and_normalisation_over_the_file(mirror):
    image = {"shortest_edge": 45, "channels": "bgr", "mean": [1, 2, 3], "std": 2, "scale": 1}
    got = mirror({FILE: {"size": 8}}, shape=CHANNELS_FIRST, image=image).pixels(saved(photo()))
    red, green, blue = np.moveaxis(np.float32(photo()), -1, 0)
    np.testing.assert_array_equal(got[0], [(blue - 1) / 2, (green - 2) / 2, (red - 3) / 2])


@pytest.mark.parametrize("shape", [(None, 5, 7), (None, 1, 5, 7), (None, 5, 7, 1)])
def test_the_signature_gives_size_channels_and_dtype(mirror, shape):
    got = mirror(dtype="uint8", shape=shape, image=True).pixels(saved(photo()))
    expected = photo().convert("L").resize((7, 5), Image.Resampling.BILINEAR)
    assert (got.dtype, got.shape) == (np.uint8, (1, *shape[1:]))
    np.testing.assert_array_equal(got.squeeze(), expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": (None, 8, 8, 3), "image": {"size": 9}}, "9 x 9 do not fit"),
        ({"shape": None, "image": True}, "set image.layout"),
        ({"shape": (None, 4), "image": True}, "not rows of images"),
        ({"dtype": "uint8", "image": {"scale": 0.5}}, "cannot hold the fractions"),
        ({"image": {"input": "picture"}}, "no numeric input 'picture'"),
    ],
)
def test_a_config_that_does_not_fit_the_model_stops_its_load(mirror, options, words):
    with pytest.raises(LoadError, match=words):
        mirror(**options)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"image": {"means": 1}}, "did you mean 'mean'"),
        ({"image": {"size": 8, "shortest_edge": 8}}, "not both"),
        ({"image": {"std": [1, 2]}}, "one for each channel"),
        ({"image": True, "type": "gpt2"}, "does not apply"),
    ],
)
def test_mistakes_in_the_key_are_named(keys, words):
    with pytest.raises(ConfigError, match=words):
        parse_model({"type": "tflite", "source": "model", **keys})


def test_nothing_is_guessed_without_settings(mirror):
    with pytest.raises(InvalidRequest, match="give the model an `image` key"):
        mirror().pixels(saved(photo()))


def test_a_model_that_takes_strings_gets_the_files_as_they_came(mirror):
    model, file = mirror({FILE: {"size": 8}}, dtype="string", shape=(None,)), saved(photo())
    assert (model.pixels(file).tolist(), model.warnings) == ([file], [])
