"""Removes faces, text and screens from a frame, and keeps its measured dishes sharp."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from platelog.schemas.records import FrameInference

BackgroundFilter = Callable[[Image.Image], Image.Image]
"""Returns a small image from which no filter can restore the detail of its argument."""

_COLORS_SIDE_PIXELS = 12
_SHAPES_SIDE_PIXELS = 112
_SHAPES_KERNEL_PIXELS = 9
_SHAPES_PASS_COUNT = 2
_SHAPES_GAMMA = 0.75  # Indoor frames are dark, and a shape needs contrast to be seen.
_MASK_FEATHER_PIXELS = 2
_MASK_OPAQUE = 255


def keep_colors(image: Image.Image) -> Image.Image:
    """Return only the coarse colours of `image`, for a report that leaves the reviewer's machine."""
    return image.resize((_COLORS_SIDE_PIXELS, _COLORS_SIDE_PIXELS), Image.Resampling.BOX)


def keep_shapes(image: Image.Image) -> Image.Image:
    """Return the large shapes of `image`, such as a hand, a table or a person, without anything within them.

    A median filter erases what is thinner than half its kernel, as eyes, lips and letters are even in a close-up, but
    keeps the edges between large areas. A blur that hid a face as well would hide the activity too.
    """
    scale = _SHAPES_SIDE_PIXELS / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    pixels = np.asarray(image.resize(size, Image.Resampling.BOX))
    for _ in range(_SHAPES_PASS_COUNT):
        pixels = cv2.medianBlur(pixels, _SHAPES_KERNEL_PIXELS)
    return Image.fromarray((255 * (pixels / 255) ** _SHAPES_GAMMA).astype(np.uint8))


def obscure_background(
    image: Image.Image, inference: FrameInference | None, filter_background: BackgroundFilter
) -> Image.Image:
    """Return `image` with `filter_background` applied everywhere but on the dishes and food of `inference`.

    The corners of a round dish's box are obscured too. Of food in a hand, only the inside of its outline stays sharp.
    """
    background = filter_background(image).resize(image.size, Image.Resampling.BICUBIC)
    if not (inference and inference.dishes):
        return background
    width, height = image.size
    mask = Image.new("L", image.size)
    canvas = ImageDraw.Draw(mask)
    for dish in inference.dishes:
        box = (dish.box.left * width, dish.box.top * height, dish.box.right * width, dish.box.bottom * height)
        if dish.kind in ("plate", "bowl", "cup"):
            canvas.ellipse(box, _MASK_OPAQUE)
        elif dish.kind in ("box", "compartment"):
            canvas.rectangle(box, _MASK_OPAQUE)
        for item in dish.items:
            for outline in item.outlines:
                if len(outline) > 2:
                    canvas.polygon([(x * width, y * height) for x, y in outline], _MASK_OPAQUE)
    return Image.composite(image, background, mask.filter(ImageFilter.BoxBlur(_MASK_FEATHER_PIXELS)))
