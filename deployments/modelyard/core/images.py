"""Tells an image file by its first bytes, since clients label one in many ways or not at all."""

JPEG_START = b"\xff\xd8\xff"
PNG_START = b"\x89PNG\r\n\x1a\n"


def is_image(data: object) -> bool:
    return isinstance(data, bytes) and data.startswith((JPEG_START, PNG_START))
