"""From a file's bytes to an upright, opaque image of 8 bits a channel."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from modelyard.core.errors import InvalidRequest, excerpt, summarize
from modelyard.core.images import JPEG_START, is_image
from modelyard.runtimes.images.recipe import Alpha, Size

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. `ImageOps.exif_transpose` also rewrites the EXIF, and fails on odd tags."""
_BASE64_STARTS = (b"/9j/", b"iVBORw0KGg", b"data:image/")


def stored_size(field: str, data: bytes) -> Size:
    """From the header alone, so before any EXIF rotation."""
    if not is_image(data):
        came = excerpt(data, 40) if data else "no bytes"
        if data.startswith(_BASE64_STARTS):
            came = 'base64 text. In JSON, write it as {"b64": "..."}'
        raise InvalidRequest(f"{field}: should be a JPEG or PNG file, got {came}")
    with _as_damage(field):
        width, height = _open(data).size
    return height, width


def decode(field: str, data: bytes, alpha: Alpha) -> Image.Image:
    """In mode RGB. `stored_size` has accepted the data."""
    with _as_damage(field):
        _open(data).verify()  # Decoding a PNG skips its pixels' checksums.
        stored = _open(data)
        stored.load()
        image = _opaque(_in_8_bits(stored), alpha)
    turn = None
    with suppress(Exception):  # Viewers, too, show a photo with damaged EXIF as it is stored.
        turn = _UPRIGHT.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _open(data: bytes) -> JpegImageFile | PngImageFile:
    """Not `Image.open`, whose own pixel limit is a global that other code may rely on."""
    return (JpegImageFile if data.startswith(JPEG_START) else PngImageFile)(io.BytesIO(data))


@contextmanager
def _as_damage(field: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise a dozen kinds.
        raise InvalidRequest(
            f"{field}: the image is damaged or cut short ({summarize(error)})"
        ) from None


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit grey at 255, which turns nearly all of it white."""
    if image.mode != "I;16":
        return image
    values = np.asarray(image)
    grey = Image.fromarray((values >> 8).astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def _opaque(image: Image.Image, alpha: Alpha) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if alpha != "drop":
            image = Image.alpha_composite(Image.new("RGBA", image.size, alpha), image)
    return image if image.mode == "RGB" else image.convert("RGB")
