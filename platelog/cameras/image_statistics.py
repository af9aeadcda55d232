"""Statistics for detecting darkness, blur, a motionless camera and a change of location.

They are too few to reconstruct the image from.
"""

import numpy as np
from PIL import Image

from platelog.schemas.records import ImageStatistics

_THUMBNAIL_SIZE = 16
_LAYOUT_DIMENSIONS = 16
_LAYOUT_QUANTIZATION_SCALE = 16
_CONTRAST_FLOOR = 10  # In grey levels. Without it, normalization would amplify the noise of a flat image.
# Random signs from the legacy generator, whose stream is the same in every NumPy version.
_LAYOUT_PROJECTION = np.random.RandomState(0).choice([-1, 1], (_THUMBNAIL_SIZE**2, _LAYOUT_DIMENSIONS))

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.99)
_COLOR_DOWNSAMPLING_FACTOR = 7


def compute_image_statistics(pixels: np.ndarray) -> ImageStatistics:
    """Return the statistics of `pixels`, a uint8 RGB array of shape (height, width, 3)."""
    image = Image.fromarray(pixels)
    grayscale = image.convert("L")
    return ImageStatistics(_compute_layout(grayscale), _compute_color_quantiles(image), _compute_sharpness(grayscale))


def _compute_layout(grayscale: Image.Image) -> tuple[int, ...]:
    """Return a quantized random projection of the contrast-normalized thumbnail."""
    thumbnail = grayscale.convert("F").resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.BOX)
    intensities = np.asarray(thumbnail).ravel()
    normalized = (intensities - intensities.mean()) / np.hypot(intensities.std(), _CONTRAST_FLOOR)
    projection = normalized @ _LAYOUT_PROJECTION
    return tuple(np.rint(_LAYOUT_QUANTIZATION_SCALE * projection).astype(int).tolist())


def _compute_color_quantiles(image: Image.Image) -> tuple[int, ...]:
    """Return the `_QUANTILES` of the Y channel, then of Cb, then of Cr."""
    colors = np.asarray(image.reduce(_COLOR_DOWNSAMPLING_FACTOR).convert("YCbCr")).reshape(-1, 3)
    indices = (np.array(_QUANTILES) * len(colors)).astype(int)
    return tuple(np.sort(colors, axis=0)[indices].T.ravel().tolist())


def _compute_sharpness(grayscale: Image.Image) -> float:
    """Return the mean absolute second difference along the smoother axis, since motion blurs only one direction."""
    intensities = np.asarray(grayscale, np.int16)
    sharpness = min(np.abs(np.diff(intensities, n=2, axis=axis)).mean() for axis in (0, 1))
    return round(float(sharpness), 2)
