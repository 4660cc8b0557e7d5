"""Files as cameras and editors save them, and files that must be refused."""

import asyncio
import base64
import struct
import threading
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from modelyard.core.errors import InvalidRequest, TooLarge
from modelyard.gateway.arguments import as_predict_call
from modelyard.hosting.decoding_queue import DecodingQueue
from modelyard.runtimes.images import image_input
from modelyard.serve.predictor import Predictor
from tests.fixtures.images import photo, saved

UPRIGHT = np.asarray(photo(6, 9))
# How a camera stores that picture, from the EXIF standard's table of row 0 and column 0.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: UPRIGHT[:, ::-1].swapaxes(0, 1),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: UPRIGHT[::-1].swapaxes(0, 1),
}


def oriented(number):
    exif = Image.Exif()
    exif[0x0112] = number
    return exif


def claiming(height, width):
    """A PNG whose header gives that size, with far too few pixels after it."""
    data = saved(photo(1, 1))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.fixture
def pixels(mirror):
    return mirror(image=True).pixels


@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone(pixels, orientation):
    file = saved(Image.fromarray(STORED[orientation]), exif=oriented(orientation))
    np.testing.assert_array_equal(pixels(file)[0], UPRIGHT)


def test_a_jpeg_is_turned_before_it_is_resized_and_damaged_exif_is_passed_over(mirror, pixels):
    turned = saved(photo(20, 40), "JPEG", exif=oriented(6))
    assert mirror(image={"shortest_edge": 10}).pixels(turned).shape == (1, 20, 10, 3)
    damaged = saved(photo(20, 40), "JPEG", exif=b"Exif\0\0nonsense")
    np.testing.assert_array_equal(pixels(damaged), pixels(saved(photo(20, 40), "JPEG")))


def test_grey_of_any_depth_fills_three_channels(pixels):
    grey = UPRIGHT[..., 0]
    for image in (Image.fromarray(grey), Image.fromarray(grey.astype(np.uint16) * 257)):
        np.testing.assert_array_equal(pixels(saved(image))[0], np.dstack([grey] * 3))
    assert pixels(saved(Image.fromarray(np.array([[True, False]]))))[0, 0, :, 0].tolist() == [
        255,
        0,
    ]


def test_cmyk_and_progressive_jpegs_keep_their_colour(pixels):
    cyan = saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG")
    progressive = saved(Image.new("RGB", (8, 8), (0, 255, 255)), "JPEG", progressive=True)
    np.testing.assert_allclose(pixels(cyan, progressive)[:, 4, 4], [[0, 255, 255]] * 2, atol=2)


@pytest.mark.parametrize(("alpha", "clear"), [("white", 255), ("black", 0), ("drop", 60)])
def test_every_kind_of_transparency_shows_the_background(mirror, alpha, clear):
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([60] * 3 + [90] * 3)
    files = [
        saved(Image.fromarray(np.uint8([[[60, 60, 60, 0], [90, 90, 90, 255]]]))),
        saved(Image.fromarray(np.uint8([[[60, 0], [90, 255]]]))),
        saved(palette, transparency=0),
        saved(Image.fromarray(np.uint8([[60, 90]])), transparency=60),
        saved(Image.fromarray(np.uint16([[60, 90]]) * 257), transparency=60 * 257),
    ]
    got = mirror(image={"alpha": alpha}).pixels(*files)
    assert got.tolist() == [[[[clear] * 3, [90] * 3]]] * len(files)


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_file_that_is_cut_anywhere_is_refused_by_its_place(pixels, form):
    whole = saved(photo(), form)
    for length in range(10, len(whole) - 8, 97):
        with pytest.raises(InvalidRequest, match=r"inputs\.1: the image is damaged or cut short"):
            pixels(whole, whole[:length])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (saved(photo(), "GIF"), "should be a JPEG or PNG file, got b'GIF8"),
        (b"", "got no bytes"),
        (base64.b64encode(saved(photo())), "base64 text"),
    ],
    ids=["gif", "empty", "base64"],
)
def test_other_bytes_are_named(pixels, data, words):
    with pytest.raises(InvalidRequest, match=words):
        pixels(data)


@pytest.mark.parametrize(
    ("image", "sizes", "words"),
    [
        ({}, [(30_000, 30_000)], "30,000 x 30,000.*raise image.max_pixels"),
        ({}, [(1, 5_000_000)], "no side may be longer"),
        ({"shortest_edge": 256, "crop": 224}, [(1, 9000)], "resized to 2,304,000 x 256"),
        ({"size": 8}, [(7000, 7000)] * 11, "raise image.max_request_pixels"),
        ({"size": 224}, [(1, 1)] * 2000, "At the model's size.*image.max_pixels"),
        ({"max_pixels": 99}, [(10, 10)], "more than 99 pixels"),
    ],
)
def test_too_many_pixels_are_refused_from_the_headers(mirror, image, sizes, words):
    with pytest.raises(TooLarge, match=words):
        mirror(image=image).pixels(*(claiming(*size) for size in sizes))


def test_images_that_stay_different_in_size_cannot_share_a_request(pixels):
    with pytest.raises(InvalidRequest, match="request of its own"):
        pixels(saved(photo(4, 5)), saved(photo(5, 4)))


async def test_a_tiny_image_is_decoded_off_the_loop_and_a_bad_one_fails_alone(mirror, monkeypatch):
    threads, decode = set(), image_input.decode

    def watched(*arguments):
        threads.add(threading.current_thread())
        return decode(*arguments)

    monkeypatch.setattr(image_input, "decode", watched)
    model = type("Loaded", (), {"tensor": mirror(image=True).model, "metric_labels": ("m", "1")})
    files = [saved(photo(3, 3, seed)) for seed in range(6)]
    files[2] = files[2][:-30]
    predictor = Predictor(8, 60)
    calls = (predictor.answer(model, as_predict_call([file])) for file in files)
    answers = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(answers[2], InvalidRequest)
    for seed in (0, 1, 3, 4, 5):
        np.testing.assert_array_equal(answers[seed].outputs["y"].unpack()[0], photo(3, 3, seed))
    assert threads
    assert threading.current_thread() not in threads


async def test_requests_wait_in_order_for_room_and_an_oversized_one_goes_alone():
    queue, seen = DecodingQueue(10), SimpleNamespace(inside=set(), together=[])

    async def use(size):
        async with queue.room_for(size):
            seen.inside.add(size)
            seen.together.append(sorted(seen.inside))
            await asyncio.sleep(0)
            seen.inside.remove(size)

    await asyncio.gather(*map(use, [4, 5, 50, 1, 2]))
    assert seen.together == [[4], [4, 5], [50], [1], [1, 2]]
