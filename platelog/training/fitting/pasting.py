"""Pastes weighed foods, at their true size, on plates of other sizes, so that a plate's size cannot be assumed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from platelog.schemas.signatures import AMOUNTS
from platelog.training.datasets import compute_bounding_box
from platelog.training.fitting.augmentation import extract_cutout, paste_cutout
from platelog.training.fitting.labels import (
    ANY_FOOD_LABEL,
    PASTED_SOURCE,
    UNKNOWN_LABEL,
    WEIGHED_SOURCES,
    GroundTruth,
    TrainingPhoto,
)

_PLATE_CM_RANGE = (16, 32)
_SOURCE_WEIGHTS = {"nutrition5k": 3, "ecustfd": 2}  # The others have 1. These have the most certain scale.
_FOOD_COUNT_PROBABILITIES = (0.45, 0.3, 0.15, 0.1)
_REAL_PLATE_PROBABILITY = 0.3
_SIZE_LOG_STD = 0.06  # Foods also vary in size, and their amounts with its cube.
_MAX_ASPECT_DIFFERENCE = 0.25  # Between the outline of a food's own plate and that of the new one.
_MIN_CUTOUT_PIXELS = 150
_PLACEMENT_ATTEMPTS = 6
_MIN_ON_FREE_PLATE = 0.93  # As a fraction of a pasted food.


@dataclass(frozen=True)
class _Cutout:
    pixels: np.ndarray
    """RGBA."""
    cm_per_pixel: float
    aspect_ratio: float
    """The height over the width of a circle on its table."""
    photo: TrainingPhoto


class FoodPaster:
    """Cuts the foods out of `photos` whose scale is known, and pastes them on their empty plates or on `settings`."""

    def __init__(self, photos: Sequence[TrainingPhoto], settings: Sequence[TrainingPhoto]) -> None:
        self._settings = settings
        self._real_plates = list(_iter_empty_plates(photos))
        pairs = [(photo.source, cutout) for photo in photos if (cutout := _extract_food(photo))]
        source_sizes = Counter(source for source, _ in pairs)
        self._cutouts = [cutout for _, cutout in pairs]
        self._weights = np.array([_SOURCE_WEIGHTS.get(source, 1) / source_sizes[source] for source, _ in pairs])
        self._aspect_ratios = np.array([cutout.aspect_ratio for cutout in self._cutouts])

    def sample_photo(self, rng: Generator) -> TrainingPhoto:
        """Return a plate with up to four foods. It stays empty if none fits."""
        plate = self._sample_plate(rng)
        (dish,) = plate.dishes
        assert dish.vessel_mask is not None, "a plate needs `vessel_mask`"
        aspect_ratio = _compute_aspect_ratio(plate)
        cm_per_pixel = plate.compute_width_cm(0) / plate.size[0]
        weights = self._weights * (np.abs(self._aspect_ratios - aspect_ratio) < _MAX_ASPECT_DIFFERENCE)
        food_count = (1 + rng.choice(4, p=_FOOD_COUNT_PROBABILITIES)) * weights.any()
        image = plate.image.copy()
        food_mask = np.zeros(image.shape[:2], np.uint8)
        light_offset = rng.normal(0, 0.5, 2) / cm_per_pixel
        amounts = np.zeros(len(AMOUNTS))
        foods: Counter[int] = Counter()
        pasted_from: tuple[TrainingPhoto, ...] = ()
        for label in range(1, food_count + 1):
            cutout = self._cutouts[rng.choice(len(weights), p=weights / weights.sum())]
            size_factor = np.exp(rng.normal(0, _SIZE_LOG_STD))
            # A food is neither flat nor a ball, so it is foreshortened half as much as its plate.
            scales = size_factor * np.array([1, np.sqrt(aspect_ratio / cutout.aspect_ratio)])
            size = scales * cutout.pixels.shape[1::-1] * cutout.cm_per_pixel / cm_per_pixel
            pixels = cv2.resize(cutout.pixels, size.round().astype(int).clip(1), interpolation=cv2.INTER_AREA)
            pixels = np.ascontiguousarray(pixels[:, :: rng.choice([-1, 1])])
            corner = _find_position(pixels[..., 3] > 127, dish.vessel_mask, food_mask > 0, rng)
            if corner is None:
                continue
            box = np.concatenate([corner, corner + pixels.shape[1::-1]])
            _draw_shadow(image, pixels[..., 3], corner + light_offset, rng)
            truth = cutout.photo.dishes[0].ground_truth
            pasted_from += (cutout.photo,)
            is_covered = paste_cutout(image, pixels, box / np.tile(plate.size, 2))
            is_new_food = len(truth.foods) == 1 and not foods.keys() & truth.foods.keys()
            food_mask[is_covered] = label if is_new_food else ANY_FOOD_LABEL
            amounts += size_factor**3 * np.array([getattr(truth, name) for name in AMOUNTS])
            grams_per_unit = size_factor**3 * truth.grams / sum(truth.foods.values())
            foods.update({food: amount * grams_per_unit for food, amount in truth.foods.items()})
        volume_ml, grams, kcal, carb_g = amounts.tolist()
        truth = replace(dish.ground_truth, volume_ml=volume_ml, grams=grams, kcal=kcal, carb_g=carb_g, foods=foods)
        dishes = (replace(dish, ground_truth=truth),)
        plate = replace(plate, source=PASTED_SOURCE, depth_maps=None, pasted_from=pasted_from)
        return replace(plate, image=image, dishes=dishes, food_mask=food_mask)

    def _sample_plate(self, rng: Generator) -> TrainingPhoto:
        """Return a simulated setting, or a real plate that is declared to have a random size."""
        if not self._real_plates or rng.random() > _REAL_PLATE_PROBABILITY:
            return self._settings[int(rng.integers(len(self._settings)))]
        plate = self._real_plates[rng.integers(len(self._real_plates))]
        truth = GroundTruth(width_cm=rng.uniform(*_PLATE_CM_RANGE), is_width_measured=True)
        return replace(plate, dishes=(replace(plate.dishes[0], ground_truth=truth),))


def _iter_empty_plates(photos: Iterable[TrainingPhoto]) -> Iterator[TrainingPhoto]:
    for photo in photos:
        dish, *other_dishes = photo.dishes
        has_mask = dish.vessel_mask is not None and dish.vessel_mask.any()
        if dish.kind == "plate" and dish.ground_truth.grams == 0 and has_mask and not other_dishes:
            yield photo


def _extract_food(photo: TrainingPhoto) -> _Cutout | None:
    """Return the food of a weighed photo, or None if its mask or its scale is unknown."""
    dish = photo.dishes[0]
    if photo.source not in WEIGHED_SOURCES or photo.food_mask is None or dish.kind != "plate":
        return None
    mask = (photo.food_mask > 0) & (photo.food_mask != UNKNOWN_LABEL)
    cm_per_pixel = photo.compute_width_cm(0) / photo.size[0]
    if mask.sum() < _MIN_CUTOUT_PIXELS or np.isnan(cm_per_pixel) or not dish.ground_truth.foods:
        return None
    pixels = extract_cutout(photo.image, mask)
    pixels[..., 3] = cv2.GaussianBlur(pixels[..., 3].copy(), (3, 3), 0)
    return _Cutout(pixels, cm_per_pixel, _compute_aspect_ratio(photo), photo)


def _compute_aspect_ratio(photo: TrainingPhoto) -> float:
    box = photo.dishes[0].box
    return min(1.0, box.height * photo.size[1] / (box.width * photo.size[0]))


def _find_position(
    shape: np.ndarray, plate_mask: np.ndarray, is_taken: np.ndarray, rng: Generator
) -> np.ndarray | None:
    """Return a top left corner at which the mask `shape` lies on the free part of the plate, or None."""
    image_size, size = np.array(plate_mask.shape[::-1]), np.array(shape.shape[::-1])
    plate_corners = compute_bounding_box(plate_mask).reshape(2, 2) * image_size
    slack = np.ptp(plate_corners, 0) - size
    if slack.min() < 0 or not shape.any():
        return None
    is_free = plate_mask & ~is_taken
    for _ in range(_PLACEMENT_ATTEMPTS):
        left, top = corner = (plate_corners[0] + slack * rng.uniform(0.15, 0.85, 2)).astype(int)
        if is_free[top : top + size[1], left : left + size[0]][shape].mean() > _MIN_ON_FREE_PLATE:
            return corner
    return None


def _draw_shadow(image: np.ndarray, alpha: np.ndarray, corner: np.ndarray, rng: Generator) -> None:
    """Darken `image` under a blurred copy of `alpha`, whose top left is at `corner`."""
    shadow = cv2.warpAffine(alpha, np.column_stack([np.eye(2), corner]), image.shape[1::-1])
    darkness = cv2.convertScaleAbs(cv2.blur(shadow, (int(rng.integers(5, 17)),) * 2), alpha=rng.uniform(0.1, 0.5))
    image[:] = cv2.multiply(image, cv2.merge([255 - darkness] * 3), scale=1 / 255)
