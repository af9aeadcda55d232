"""Decodes image files to upright RGB pixels, at the lowest sufficient resolution."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from platelog.errors import PlatelogError
from platelog.schemas.signatures import INPUT_SIZE

MAX_PIXELS = 200_000_000
"""The limit for a baseline JPEG, which is decoded at an eighth of its size."""
MAX_FULL_SCALE_PIXELS = 70_000_000
"""The limit for every other image, whose decoder holds all pixels at 4 bytes each."""
MAX_BYTES = 200_000_000
CROP_SOURCE_SIZE = 3 * INPUT_SIZE
"""The short side, in pixels, of the image that dishes are cropped from. It suffices for a dish a third as wide."""

# Pillow supports many more formats, but some of their decoders start subprocesses.
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "TIFF", "BMP")
_DECODER_BLOCK_BYTES = 4 << 20  # With Pillow's default of 64 kB, a thread waits for the GIL after each block.
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.

_LARGE_PIXEL_COUNT = 16_000_000
_LARGE_IMAGE_LOCK = threading.Lock()  # Bounds a process's memory, whatever its number of threads.

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `open_image` enforces MAX_PIXELS instead.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # Corrupt metadata in a valid image.


class BadImageError(PlatelogError):
    """A file cannot be used as a frame. `reason` and `detail` become the columns of its row in `rejects`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    @classmethod
    def from_os_error(cls, error: OSError) -> "BadImageError":
        return cls("unreadable", f"The file cannot be read: {error.strerror or error}.")

    def __str__(self) -> str:
        return self.detail


def check_size(size_bytes: int) -> None:
    """Raise BadImageError if a file of `size_bytes` is empty or exceeds `MAX_BYTES`."""
    if size_bytes == 0:
        raise BadImageError("empty_file", "The file is empty.")
    if size_bytes > MAX_BYTES:
        raise BadImageError("too_large", f"The file has {size_bytes:,} bytes; the limit is {MAX_BYTES:,}.")


@contextmanager
def open_image(data: bytes | IO[bytes]) -> Iterator[ImageFile.ImageFile]:
    """Yield the image with only its header read. A decoding error within the context is raised as BadImageError."""
    if isinstance(data, bytes):
        check_size(len(data))
        data = io.BytesIO(data)
    try:
        with Image.open(data, formats=_FORMATS) as image:
            is_scalable = image.format in ("JPEG", "MPO") and not image.info.get("progressive")
            max_pixel_count = MAX_PIXELS if is_scalable else MAX_FULL_SCALE_PIXELS
            if image.width * image.height > max_pixel_count:
                size = f"{image.width} x {image.height}"
                raise BadImageError(
                    "too_large", f"The picture has {size} pixels; the limit for its format is {max_pixel_count:,}."
                )
            yield image
    except UnidentifiedImageError as error:
        raise BadImageError("not_a_picture", "The file is no JPEG, PNG, HEIC, WebP, TIFF or BMP picture.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise BadImageError("damaged", f"The picture cannot be decoded: {error}") from error


def decode_upright(image: ImageFile.ImageFile, min_size: int, quarter_turns: int = 0) -> Image.Image:
    """Return `image` upright in RGB, at the smallest scale of its format that has `min_size` pixels on each side.

    `quarter_turns` is the anticlockwise rotation from a sidecar. It is ignored if the EXIF already has a rotation.
    """
    source_pixel_count = image.width * image.height
    image.draft("RGB", (min_size, min_size))
    image.decodermaxblock = _DECODER_BLOCK_BYTES
    decoded_pixel_count = source_pixel_count if image.info.get("progressive") else image.width * image.height
    if decoded_pixel_count <= _LARGE_PIXEL_COUNT:
        return _rotate_upright(image, quarter_turns)
    with _LARGE_IMAGE_LOCK, closing(image):
        image.load()
        # Downsampling first avoids full-size copies. Palette, bilevel and 16-bit modes do not support averaging.
        factor = max(1, min(image.size) // (2 * min_size))
        size = image.width // factor, image.height // factor
        can_average = image.mode in ("L", "RGB", "CMYK")
        reduced = image.resize(size, Image.Resampling.BOX if can_average else Image.Resampling.NEAREST)
        return _rotate_upright(reduced, quarter_turns)


def _rotate_upright(image: Image.Image, quarter_turns: int) -> Image.Image:
    if quarter_turns and image.getexif().get(ExifTags.Base.Orientation, 1) < 2:
        return image.convert("RGB").rotate(90 * quarter_turns, expand=True)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey instead of scaling it.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
    return image.convert("RGB")


def to_model_input(image: Image.Image) -> np.ndarray:
    """Return `image` resized without cropping, as a uint8 array of shape (INPUT_SIZE, INPUT_SIZE, 3)."""
    return np.asarray(image.resize((INPUT_SIZE, INPUT_SIZE), Image.Resampling.BILINEAR))


def decode_model_input(data: bytes) -> np.ndarray:
    """Return the image file `data` in the format of `to_model_input`."""
    with open_image(data) as image:
        return to_model_input(decode_upright(image, INPUT_SIZE))


def decode_image(data: bytes, min_size: int = CROP_SOURCE_SIZE, quarter_turns: int = 0) -> Image.Image:
    """Return the image file `data` upright in RGB. The parameters are those of `decode_upright`."""
    with open_image(data) as image:
        return decode_upright(image, min_size, quarter_turns)


def read_upright_size(data: bytes) -> tuple[int, int]:
    """Return the (width, height) of the image file `data` after its EXIF rotation, without decoding it."""
    with open_image(data) as image:
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSED_ORIENTATIONS
        return (image.height, image.width) if is_transposed else image.size
