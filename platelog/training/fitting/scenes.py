"""Whole frames for training: photos with dish boxes, dishes pasted into rooms, and scenes without a meal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from platelog.schemas.records import Box, DishDetection
from platelog.training.datasets import TrainingDatasets, compute_bounding_box
from platelog.training.fitting.augmentation import (
    View,
    degrade_image,
    extract_cutout,
    make_rng,
    paste_cutout,
    sample_background,
    sample_window,
)
from platelog.training.fitting.labels import WEIGHED_SOURCES, LabelledDish, TrainingPhoto
from platelog.training.simulator import render_random_room
from platelog.vision.detection import FULL_IMAGE_BOX

_COMPOSITE_COUNT = 1000
_SIMULATED_ROOM_COUNT = 60
_MIN_VISIBLE_SIDE = 0.03  # Of a dish's box, as a fraction of the view.
_MAX_PASTE_OVERLAP = 0.08  # As a fraction of the pasted dish.


@dataclass(frozen=True)
class AnnotatedFrame:
    """An RGB image, and the kind and box of every dish in it."""

    image: np.ndarray
    dishes: Sequence[DishDetection] = ()

    @classmethod
    def from_photo(cls, photo: TrainingPhoto) -> "AnnotatedFrame":
        return cls(photo.image, [DishDetection(dish.kind, dish.box) for dish in photo.dishes])

    def sample_view(self, rng: Generator, min_width: float) -> "AnnotatedFrame":
        """Return a random degraded view with the dishes that remain visible. `min_width` is as in `sample_window`."""
        view = View.from_window(sample_window(rng, min_width), rng)
        dishes = (DishDetection(kind, Box(*np.clip(view.transform_box(box), 0, 1))) for kind, box, *_ in self.dishes)
        visible_dishes = [dish for dish in dishes if min(dish.box.width, dish.box.height) > _MIN_VISIBLE_SIDE]
        return AnnotatedFrame(degrade_image(view.transform_image(self.image), rng), visible_dishes)


def iter_dish_frames(
    datasets: TrainingDatasets, real_photos: Sequence[TrainingPhoto], simulated_photos: Sequence[TrainingPhoto]
) -> Iterator[AnnotatedFrame]:
    """Yield frames of meals: views of the photos, then composites of real dishes and first-person scenes."""
    for photo in [*real_photos, *simulated_photos[::3]]:
        frame = AnnotatedFrame.from_photo(photo)
        if photo.source in WEIGHED_SOURCES:
            yield AnnotatedFrame(View(FULL_IMAGE_BOX).transform_image(photo.image), frame.dishes)
        else:
            rng = make_rng("boxed", photo.name)
            is_full_table = photo.name.startswith(("tableware", "leftovers", "plate-waste")) and len(photo.dishes) > 1
            for min_width in (0.85, 1, 0.7, 0.5) if is_full_table else (0.85,):
                yield frame.sample_view(rng, min_width)

    backgrounds = list(datasets.iter_images("first-person"))
    cutouts = [
        (dish.kind, _extract_dish(photo, dish))
        for photo in real_photos
        for dish in photo.dishes
        if _is_extractable(photo, dish)
    ]
    for index in range(datasets.scale_count(_COMPOSITE_COUNT)):
        rng = make_rng("pasted", index)
        canvas = sample_background(backgrounds, rng, min_width=0.3)
        if index % 3 == 0 and cutouts:
            yield _paste_dishes(canvas, cutouts, rng)
        else:
            photo = real_photos[int(rng.integers(len(real_photos)))]
            yield _paste_frame(canvas, AnnotatedFrame.from_photo(photo), rng)


def iter_non_meal_frames(datasets: TrainingDatasets, view_count: int = 1) -> Iterator[np.ndarray]:
    """Yield `view_count` views of each image of daily life, including cooking and shopping. The first is unchanged."""
    first_person_images = datasets.iter_images("first-person")
    rooms = (render_random_room(seed, (320, 240)) for seed in range(datasets.scale_count(_SIMULATED_ROOM_COUNT)))
    for index, image in enumerate(chain(first_person_images, datasets.iter_images("not-a-meal"), rooms)):
        yield View(FULL_IMAGE_BOX).transform_image(image)
        for view_index in range(view_count - 1):
            yield AnnotatedFrame(image).sample_view(make_rng("no meal", index, view_index), min_width=0.6).image


def _is_extractable(photo: TrainingPhoto, dish: LabelledDish) -> bool:
    is_wholly_in_view = min(dish.box) > 0.005 and max(dish.box) < 0.995
    return dish.vessel_mask is not None and is_wholly_in_view and dish.box.width > 0.1 and photo.source != "ecustfd"


def _extract_dish(photo: TrainingPhoto, dish: LabelledDish) -> np.ndarray:
    mask = cv2.resize(np.asarray(dish.vessel_mask, np.uint8), photo.image.shape[1::-1]) > 0
    return extract_cutout(photo.image, mask)


def _paste_dishes(canvas: np.ndarray, cutouts: list[tuple[str, np.ndarray]], rng: Generator) -> AnnotatedFrame:
    """Return `canvas` with up to nine of `cutouts`, each a kind and an RGBA image, that hardly overlap."""
    occupied = np.zeros(canvas.shape[:2], bool)
    dishes = []
    plate_width = rng.uniform(0.14, 0.5)
    for _ in range(rng.integers(1, 10)):
        kind, cutout = cutouts[rng.integers(len(cutouts))]
        aspect = np.array(cutout.shape[1::-1]) / max(cutout.shape) * (1, rng.uniform(0.8, 1.4))
        size = plate_width * rng.uniform(0.7, 1.2) * (1 if kind == "plate" else 0.7) * aspect
        center = rng.uniform(0.1, 0.9, 2)
        candidate = canvas.copy()
        mask = paste_cutout(candidate, cutout, np.concatenate([center - size / 2, center + size / 2]))
        if mask.any() and (mask & occupied).sum() < _MAX_PASTE_OVERLAP * mask.sum():
            canvas = candidate
            occupied |= mask
            dishes.append(DishDetection(kind, Box(*compute_bounding_box(mask))))
    return AnnotatedFrame(degrade_image(canvas, rng), dishes)


def _paste_frame(canvas: np.ndarray, frame: AnnotatedFrame, rng: Generator) -> AnnotatedFrame:
    """Return `canvas` with a reduced copy of `frame`, as if its table were further away."""
    size = rng.uniform(0.3, 0.8) * np.array([1, rng.uniform(0.7, 1.2)])
    corner = rng.uniform(0, 1 - size)
    cutout = np.asarray(Image.fromarray(frame.image).convert("RGBA"))
    paste_cutout(canvas, cutout, np.concatenate([corner, corner + size]))
    dishes = [DishDetection(kind, Box(*np.tile(corner, 2) + box * np.tile(size, 2))) for kind, box, *_ in frame.dishes]
    return AnnotatedFrame(degrade_image(canvas, rng), dishes)
