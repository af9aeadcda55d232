"""Data augmentation that imitates a wearable camera: crops, flips, degradation and compositing."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from platelog.schemas.records import Box
from platelog.schemas.signatures import INPUT_SIZE
from platelog.vision.crops import PADDING_COLOR, paste_window

_DOWNSAMPLE_PROBABILITY = 0.35
_BLUR_PROBABILITY = 0.15
_NOISE_PROBABILITY = 0.3
_JPEG_PROBABILITY = 0.25
_KEEP_VESSEL_PROBABILITY = 0.25
_PLAIN_BACKGROUND_PROBABILITY = 0.4


def make_rng(*key: object) -> Generator:
    """Return a generator seeded by `key` alone, so that adding other views leaves cached features valid."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


@dataclass(frozen=True)
class View:
    """A geometric transform: a crop to `window`, an optional horizontal flip, anticlockwise quarter turns, a roll."""

    window: Box
    is_mirrored: bool = False
    quarter_turns: int = 0
    roll_degrees: float = 0
    """`transform_box` ignores it."""

    @classmethod
    def from_window(
        cls, window: Box, rng: Generator, rotation_probability: float = 0.15, roll_degrees: float = 0
    ) -> "View":
        """Return a view of `window` with a random flip and rotation."""
        is_mirrored = bool(rng.random() < 0.5)
        quarter_turns = int(rng.integers(4)) if rng.random() < rotation_probability else 0
        return cls(window, is_mirrored, quarter_turns, roll_degrees)

    def transform_image(self, image: np.ndarray, background: np.ndarray | None = None) -> np.ndarray:
        """Return the view of `image` as RGB [SIDE, SIDE, 3], with `background` or padding outside the image."""
        if background is None:
            canvas = Image.new("RGB", (INPUT_SIZE, INPUT_SIZE), PADDING_COLOR)
        else:
            canvas = Image.fromarray(cv2.resize(background, (INPUT_SIZE, INPUT_SIZE)))
        return self.orient_array(np.asarray(paste_window(Image.fromarray(image), self.window, canvas)))

    def transform_mask(self, mask: np.ndarray, side: int) -> np.ndarray:
        """Return the view [side, side] of the labels in `mask`, by nearest-neighbour sampling."""
        canvas = Image.new("L", (side, side))
        labels = paste_window(Image.fromarray(mask.astype(np.uint8)), self.window, canvas, Image.Resampling.NEAREST)
        return self.orient_array(np.asarray(labels), cv2.INTER_NEAREST)

    def transform_values(self, values: np.ndarray, side: int) -> np.ndarray:
        """Return the view [side, side] of the map `values`. Each pixel is the mean of those that it covers."""
        canvas = Image.new("F", (side, side))
        means = paste_window(Image.fromarray(values.astype(np.float32)), self.window, canvas, Image.Resampling.BOX)
        return self.orient_array(np.asarray(means))

    def transform_box(self, box: Box) -> Box:
        """Return `box` in fractions of the view, without clipping."""
        origin = np.tile(self.window[:2], 2)
        size = np.tile((self.window.width, self.window.height), 2)
        left, top, right, bottom = ((box - origin) / size).tolist()
        if self.is_mirrored:
            left, right = 1 - right, 1 - left
        for _ in range(self.quarter_turns):
            left, top, right, bottom = top, 1 - right, bottom, 1 - left
        return Box(left, top, right, bottom)

    def orient_array(self, array: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        """Return the square `array`, which spans `window`, flipped and rotated."""
        side = len(array)
        rotation = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, 90 * self.quarter_turns + self.roll_degrees, 1)
        flipped = cv2.flip(array, 1) if self.is_mirrored else array
        return cv2.warpAffine(flipped, rotation, (side, side), flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def sample_window(rng: Generator, min_width: float) -> Box:
    """Return a random box inside the image, whose width is at least the fraction `min_width` of the image's."""
    width = rng.uniform(min_width, 1)
    height = min(1.0, width * rng.uniform(0.8, 1.25))
    left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
    return Box(left, top, left + width, top + height)


def degrade_image(image: np.ndarray, rng: Generator, strength: float = 1) -> np.ndarray:
    """Return `image` with a random gamma, exposure and colour cast, and sometimes blur, noise and compression."""
    gamma = np.exp(rng.normal(0, 0.2 * strength))
    gains = np.exp(strength * (rng.normal(-0.08, 0.2) + rng.normal(0, 0.05, 3)))
    tone_curves = (np.linspace(0, 1, 256)[:, None, None] ** gamma * gains * 255).clip(0, 255).round()
    pixels = cv2.LUT(image.astype(np.uint8), tone_curves.astype(np.uint8))
    if rng.random() < _DOWNSAMPLE_PROBABILITY * strength:
        side = int(INPUT_SIZE * rng.uniform(0.3, 0.8))
        pixels = cv2.resize(cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA), (INPUT_SIZE, INPUT_SIZE))
    if rng.random() < _BLUR_PROBABILITY * strength:
        pixels = cv2.blur(pixels, (int(rng.integers(1, 7)), int(rng.integers(1, 4))))
    if rng.random() < _NOISE_PROBABILITY * strength:
        noise = rng.standard_normal((INPUT_SIZE, INPUT_SIZE), np.float32) * np.float32(rng.uniform(0, 6))
        pixels = cv2.add(pixels, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    if rng.random() < _JPEG_PROBABILITY * strength:
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 90))])
        pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return pixels


def simulate_poor_capture(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` as a tilted, misaimed and shaking camera would take it, sometimes in poor light."""
    warp = cv2.getRotationMatrix2D((INPUT_SIZE / 2, INPUT_SIZE / 2), rng.normal(0, 20), rng.uniform(0.8, 1.3)).astype(
        float
    )
    warp[:, 2] += INPUT_SIZE * rng.uniform((-0.4, -0.2), (0.4, 0.55)) * (rng.random(2) < (0.4, 0.6))
    border = int(rng.choice([cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT]))
    warped = cv2.warpAffine(
        image, warp, (INPUT_SIZE, INPUT_SIZE), borderMode=border, borderValue=[rng.uniform(0, 160)] * 3
    )
    if rng.random() < 0.5:
        warped = cv2.GaussianBlur(warped, (0, 0), rng.uniform(0.5, 3.5), sigmaY=rng.uniform(0.5, 2.5))
    brightness = rng.choice([1, rng.uniform(0.15, 0.6)])
    return degrade_image(warped * brightness, rng)


def replace_background(
    image: np.ndarray, food_mask: np.ndarray, vessel_mask: np.ndarray, backgrounds: Sequence[np.ndarray], rng: Generator
) -> np.ndarray:
    """Return the food of `image`, sometimes with its vessel, on a plain colour or a crop of one of `backgrounds`.

    `food_mask` and `vessel_mask` have values from 0 to 1.
    """
    foreground = np.maximum(food_mask, vessel_mask) if rng.random() < _KEEP_VESSEL_PROBABILITY else food_mask
    alpha = (4 * cv2.resize(foreground.astype(np.float32), (INPUT_SIZE, INPUT_SIZE))[..., None] - 1.5).clip(0, 1)
    if rng.random() < _PLAIN_BACKGROUND_PROBABILITY:
        background = rng.uniform(0, 255) + rng.normal(0, rng.choice([5, 70]), 3)
    else:
        background = sample_background(backgrounds, rng, min_width=0.3)
    return (alpha * image + (1 - alpha) * background).clip(0, 255).round().astype(np.uint8)


def sample_background(images: Sequence[np.ndarray], rng: Generator, min_width: float) -> np.ndarray:
    """Return a writable random view of one of `images`. `min_width` is as in `sample_window`."""
    view = View.from_window(sample_window(rng, min_width), rng)
    return view.transform_image(images[int(rng.integers(len(images)))]).copy()


def extract_cutout(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `image` in `mask` as RGBA, cropped to their bounding box."""
    rows, columns = _get_nonzero_range(mask.max(1)), _get_nonzero_range(mask.max(0))
    return np.dstack([image, mask * np.uint8(255)])[np.ix_(rows, columns)]


def paste_cutout(canvas: np.ndarray, cutout: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Draw the RGBA `cutout` into `box`, in fractions of `canvas`, and return the mask of the pixels that it covers."""
    left, top, right, bottom = (box * np.tile(canvas.shape[1::-1], 2)).round().astype(int)
    layer = Image.fromarray(cutout).resize((right - left, bottom - top), Image.Resampling.BILINEAR)
    image, mask = Image.fromarray(canvas), Image.new("L", canvas.shape[1::-1])
    image.paste(layer, (left, top), layer)
    mask.paste(layer.getchannel("A"), (left, top))
    canvas[:] = image
    return np.asarray(mask) > 127


def _get_nonzero_range(values: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(values)
    return np.arange(indices[0], indices[-1] + 1)
