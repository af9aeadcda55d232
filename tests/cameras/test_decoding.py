import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from platelog.cameras.decoding import BadImageError, decode_image, decode_model_input, read_upright_size
from platelog.training.simulator import render_random_room
from tests.support import encode_jpeg

ROOM = render_random_room(1, (320, 240))


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def compute_mean_error(actual, expected):
    """Return the mean absolute difference of two images, in grey levels."""
    return np.abs(np.asarray(actual, float) - expected).mean()


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("WEBP", "RGB"), ("HEIF", "RGB"), ("TIFF", "RGB")],
)
def test_supported_formats_decode_to_same_pixels(image_format, mode):
    data = encode_image(Image.fromarray(ROOM).convert(mode), image_format)
    assert compute_mean_error(decode_image(data), ROOM) < 5


def test_16_bit_grayscale_is_scaled_without_clipping():
    grey = ROOM[..., 1]
    data = encode_image(Image.fromarray(grey * np.uint16(257)), "PNG")
    assert compute_mean_error(np.asarray(decode_image(data))[..., 0], grey) < 1


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode_image(Image.fromarray(np.rot90(ROOM, turns)), "JPEG", exif=exif)
    assert read_upright_size(data) == (320, 240)
    assert compute_mean_error(decode_image(data), ROOM) < 5


def test_real_camera_files_decode_upright(data):
    files = {path.name: path.read_bytes() for path in (data / "camera-formats").iterdir()}
    for name, content in files.items():
        assert read_upright_size(content) == decode_image(content, min_size=100_000).size, name
    upright = decode_model_input(files["Landscape_1.jpg"])
    for orientation in range(9):
        assert compute_mean_error(decode_model_input(files[f"Landscape_{orientation}.jpg"]), upright) < 5


def make_oversized_png():
    """Return a PNG file whose header declares 30,000 x 30,000 pixels."""
    data = bytearray(encode_image(Image.new("L", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty_file"),
        (b"<html>", "not_a_picture"),
        (encode_jpeg(ROOM)[:4000], "damaged"),
        (make_oversized_png(), "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_reason(content, reason):
    with pytest.raises(BadImageError) as raised:
        decode_model_input(content)
    assert raised.value.reason == reason


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF"]), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255))))
def test_corrupt_file_decodes_or_raises_bad_image_error(image_format, byte_edits):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make] = "A camera"
    data = bytearray(encode_image(Image.fromarray(ROOM[:64, :64]), image_format, exif=exif))
    for position, value in byte_edits:
        data[position % len(data)] = value
    try:
        assert decode_model_input(bytes(data)).shape == (224, 224, 3)
    except BadImageError as error:
        assert error.reason in ("damaged", "not_a_picture", "too_large")


def test_large_image_is_downsampled_before_rotation():
    image = Image.new("L", (5000, 4000))
    image.paste(255, (0, 0, 5000, 2000))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright_image = decode_image(encode_image(image, "PNG", exif=exif, compress_level=1), min_size=500)
    assert upright_image.size == (1000, 1250)
    assert [upright_image.getpixel((x, 600)) for x in (10, 990)] == [(0, 0, 0), (255, 255, 255)]
