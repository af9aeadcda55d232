"""Crops each dish from its image as a square, so that one length gives the scale of the whole crop."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from platelog.schemas.records import Box, DishDetection, OwnerProbabilities
from platelog.schemas.signatures import INPUT_SIZE
from platelog.vision.detection import compute_patch_centers

EDGE_TOLERANCE = 0.02
"""A side of a box counts as truncated if it is within this fraction of the image's border."""
PADDING_COLOR = (128, 128, 128)
"""The color of the part of a crop that lies outside the image."""
_MARGIN = 0.06  # Around a dish, as a fraction of its longer side.


@dataclass(frozen=True)
class Crop:
    """The position of one dish's crop in its image."""

    dishes: tuple[DishDetection, ...]
    """All detections in the image, largest first."""
    dish_index: int
    window: Box
    """The cropped square. It may extend beyond the image."""

    @property
    def kind(self) -> str:
        return self.dishes[self.dish_index].kind

    @property
    def box(self) -> Box:
        return self.dishes[self.dish_index].box

    @property
    def owner_probabilities(self) -> OwnerProbabilities | None:
        return self.dishes[self.dish_index].owner_probabilities

    @property
    def box_size(self) -> tuple[float, float]:
        """The box's width and height in crop widths. Unlike fractions of the image, these have the same unit."""
        return self.box.width / self.window.width, self.box.height / self.window.height

    @property
    def is_peripheral(self) -> bool:
        """Whether the dish is truncated and not the largest. Such a cup shows neither its size nor its owner."""
        return self.dish_index > 0 and any(find_truncated_sides(self.box))

    def compute_in_image_mask(self, side: int) -> np.ndarray:
        """Return a boolean mask [side, side] of the crop's pixels that lie inside the image."""
        return np.abs(self._compute_pixel_centers(side) - 0.5).max(-1) < 0.5

    def compute_voronoi_mask(self, side: int) -> np.ndarray:
        """Return a boolean mask [side, side] of the image's pixels that are nearer to this dish than to any other.

        Distances are relative to each dish's size. The mask makes food that appears in two crops count once.
        """
        boxes = np.array([detection.box for detection in self.dishes])[:, None, None]
        centers = (boxes[..., :2] + boxes[..., 2:]) / 2
        sizes = boxes[..., 2:] - boxes[..., :2]
        distances = np.linalg.norm((self._compute_pixel_centers(side) - centers) / sizes, axis=-1)
        return (distances.argmin(0) == self.dish_index) & self.compute_in_image_mask(side)

    def _compute_pixel_centers(self, side: int) -> np.ndarray:
        """Return x and y of each pixel [side, side, 2], as fractions of the image."""
        return self.window[:2] + compute_patch_centers(side) * (self.window.width, self.window.height)


def find_truncated_sides(box: Box) -> list[bool]:
    """Return whether the left, top, right and bottom of `box` each touch the image's border."""
    return [min(coordinate, 1 - coordinate) < EDGE_TOLERANCE for coordinate in box]


def crop_dishes(image: Image.Image, detections: tuple[DishDetection, ...]) -> dict[Crop, np.ndarray]:
    """Return the crop of each detection, in order, with its uint8 pixels [SIDE, SIDE, 3]."""
    pixels_by_crop = {}
    for index, detection in enumerate(detections):
        crop = Crop(detections, index, compute_crop_window(detection.box, image.size))
        canvas = Image.new("RGB", (INPUT_SIZE, INPUT_SIZE), PADDING_COLOR)
        pixels_by_crop[crop] = np.asarray(paste_window(image, crop.window, canvas))
    return pixels_by_crop


def compute_crop_window(box: Box, image_size: tuple[int, int]) -> Box:
    """Return a square around `box` and its margin, placed so that as little as possible lies outside the image."""
    corners = np.reshape(box, (2, 2)) * image_size
    margin = _MARGIN * np.ptp(corners, 0).max()
    top_left = np.maximum(corners[0] - margin, 0)
    bottom_right = np.minimum(corners[1] + margin, image_size)
    side = (bottom_right - top_left).max()
    slack = image_size - side
    # On each axis: centered on the box and shifted into the image, or centered on the image if that is too small.
    origin = np.where(side < image_size, np.clip((top_left + bottom_right - side) / 2, 0, slack), slack / 2)
    return Box(*(np.concatenate([origin, origin + side]) / np.tile(image_size, 2)).tolist())


def paste_window(
    image: Image.Image, window: Box, canvas: Image.Image, resampling: Image.Resampling = Image.Resampling.BILINEAR
) -> Image.Image:
    """Paste the part of `image` inside `window` onto the square `canvas`, which spans the window, and return it."""
    origin = np.tile(window[:2], 2)
    extent = np.tile((window.width, window.height), 2)
    target_box = np.round((np.clip(window, 0, 1) - origin) / extent * canvas.width).astype(int)
    is_inside = min(window) >= 0 and max(window) <= 1
    visible_window = window if is_inside else (origin + target_box / canvas.width * extent).clip(0, 1)
    source_box = np.multiply(visible_window, np.tile(image.size, 2))
    left, top, right, bottom = target_box.tolist()
    target_size = (max(right - left, 1), max(bottom - top, 1))
    canvas.paste(image.resize(target_size, resampling, tuple(source_box)), (left, top))
    return canvas
