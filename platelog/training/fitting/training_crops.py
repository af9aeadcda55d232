"""Crops of the labelled dishes, both as inference would cut them and with augmentation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from platelog.schemas.records import Box
from platelog.training.fitting.augmentation import View, degrade_image, sample_window
from platelog.training.fitting.labels import MASKED_SOURCE, GroundTruth, LabelledDish, TrainingPhoto
from platelog.vision.crops import Crop, compute_crop_window

_MIN_DISH_PIXELS = 40
_MAX_DISH_KCAL = 2500  # More is a whole cake or a pan for a party.
_BACKGROUND_PROBABILITY = 0.4
_QUARTER_TURN_PROBABILITY = 0.3  # A camera may lie on its side, and a view from above has no upright.
_ROLL_PROBABILITY = 0.5
_ROLL_STD_DEGREES = 10
_DEGRADATION_STRENGTHS = (0, 0.4, 0.7, 1)
_MARGIN_SCALE = 0.03  # The mean further margin, in crop widths.
_CLOSE_UP_PROBABILITY = 0.4
_MIN_CLOSE_UP_WIDTH = 0.6


@dataclass(frozen=True)
class TrainingCrop:
    """The RGB `image` [SIDE, SIDE, 3] that `view` cuts from `photo` around one of its dishes."""

    photo: TrainingPhoto
    dish_index: int
    view: View
    image: np.ndarray

    @classmethod
    def from_dish(cls, photo: TrainingPhoto, dish_index: int) -> "TrainingCrop":
        """Return the crop as inference cuts it."""
        view = View(photo.locate_crop(dish_index).window)
        return cls(photo, dish_index, view, view.transform_image(photo.image))

    @classmethod
    def from_random_view(
        cls, photo: TrainingPhoto, dish_index: int, rng: Generator, backgrounds: Sequence[np.ndarray] = ()
    ) -> "TrainingCrop":
        """Return an augmented crop. `backgrounds` may surround the photo, as if it were part of a wider frame."""
        window = _sample_crop_window(photo, dish_index, rng)
        roll_degrees = rng.normal(0, _ROLL_STD_DEGREES) * (rng.random() < _ROLL_PROBABILITY)
        view = View.from_window(window, rng, _QUARTER_TURN_PROBABILITY, roll_degrees)
        has_background = backgrounds and rng.random() < _BACKGROUND_PROBABILITY
        image = view.transform_image(
            photo.image, backgrounds[int(rng.integers(len(backgrounds)))] if has_background else None
        )
        return cls(photo, dish_index, view, degrade_image(image, rng, rng.choice(_DEGRADATION_STRENGTHS)))

    @property
    def is_augmented(self) -> bool:
        return self.view != View(self.photo.locate_crop(self.dish_index).window)

    @property
    def dish(self) -> LabelledDish:
        return self.photo.dishes[self.dish_index]

    @property
    def ground_truth(self) -> GroundTruth:
        return self.dish.ground_truth

    @property
    def geometry(self) -> Crop:
        """The crop's position, without the view's flip and rotation."""
        return Crop(self.photo.locate_crop(self.dish_index).dishes, self.dish_index, self.view.window)


def iter_usable_dishes(photos: Iterable[TrainingPhoto]) -> Iterator[tuple[TrainingPhoto, int]]:
    """Yield each photo with the index of each of its dishes that is large enough to learn from, and one person's."""
    for photo in photos:
        for index, dish in enumerate(photo.dishes):
            dish_pixels = max(dish.box.width * photo.size[0], dish.box.height * photo.size[1])
            if dish_pixels >= _MIN_DISH_PIXELS and not dish.ground_truth.kcal > _MAX_DISH_KCAL:
                yield photo, index


def _sample_crop_window(photo: TrainingPhoto, dish_index: int, rng: Generator) -> Box:
    """Return the crop window of a dish as if it were detected with noise, or seen at another zoom."""
    box = photo.dishes[dish_index].box
    origin, size = np.tile(box[:2], 2), np.tile((box.width, box.height), 2)
    if photo.source == MASKED_SOURCE and rng.random() < _CLOSE_UP_PROBABILITY:  # It has no amount that a cut falsifies.
        noisy_box = origin + size * sample_window(rng, _MIN_CLOSE_UP_WIDTH)
    else:
        noisy_box = np.add(box, size * rng.normal(0, 0.025, 4))
    window = compute_crop_window(Box(*noisy_box.clip(0, 1)), photo.size)
    margins = rng.exponential(_MARGIN_SCALE) * np.array([-window.width, -window.height, window.width, window.height])
    return Box(*(window + margins).tolist())
