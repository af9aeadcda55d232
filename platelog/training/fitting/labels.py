"""The records of a training photo: its dishes, their ground truth and its masks."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.schemas.nutrients import CONSTITUENT_NAMES
from platelog.schemas.records import Box, DishDetection
from platelog.vision.crops import Crop, compute_crop_window
from platelog.vision.rims import Rim

WEIGHED_SOURCES = ("nutrition5k", "ecustfd", "kenya-atlas", "produce-plate", "pad-see-ew")
JUDGED_SOURCE = "judged"
"""The source of the portions that a language model estimated from the photo."""
MASKED_SOURCE = "masked"
"""The source of the photos that have masks but no amounts."""
REAL_SOURCES = (*WEIGHED_SOURCES, JUDGED_SOURCE)
SIMULATED_SOURCE = "simulated"
PASTED_SOURCE = "pasted"
STUDY_SOURCE = "own"
"""The source of a study's own weighed photos."""

UNKNOWN_LABEL = 255
ANY_FOOD_LABEL = 254
"""In a food mask: food, but it is not known which of the dish's foods."""

FoodAmounts = Mapping[int, float]
"""Grams, or any proportional amounts, by index in the catalogue."""


@dataclass(frozen=True)
class GroundTruth:
    """The labels of one dish. An unknown amount is NaN."""

    volume_ml: float = nan
    grams: float = nan
    kcal: float = nan
    carb_g: float = nan
    width_cm: float = nan
    is_width_measured: bool = False
    foods: FoodAmounts = field(default_factory=dict)
    drink_level: float = nan

    @classmethod
    def from_foods(cls, foods: FoodAmounts, grams: float, **known_fields: Any) -> "GroundTruth":
        """Return the labels of `grams` edible grams of `foods`. The catalogue gives what `known_fields` lacks."""
        if not foods:
            return cls(grams=grams, **known_fields)
        catalogue = load_shipped_catalogue()
        indices = list(foods)
        food_grams = grams * np.array(list(foods.values())) / sum(foods.values())
        derived_fields = {
            "volume_ml": food_grams @ (1 / (catalogue.density * catalogue.edible_share)[indices]),
            "kcal": food_grams @ catalogue.per_gram[indices, 0],
            "carb_g": food_grams @ catalogue.per_gram[indices, CONSTITUENT_NAMES.index("carb_g")],
        }
        return cls(grams=grams, foods=foods, **derived_fields | known_fields)


@dataclass(frozen=True)
class LabelledDish:
    kind: str
    box: Box
    ground_truth: GroundTruth
    vessel_mask: np.ndarray | None = None
    """The vessel together with its food, over the whole photo."""
    rim: Rim | None = None
    """In the dish's crop as inference cuts it."""


@dataclass(frozen=True)
class TrainingPhoto:
    """An RGB image with its labels. Each mask and map covers the whole image, at any resolution."""

    source: str
    group: str
    """Shared by photos of the same serving, which must stay in one cross-validation fold."""
    name: str
    """The set's name, a slash, and the photo's path in the set."""
    image: np.ndarray
    dishes: tuple[LabelledDish, ...]
    has_boxes: bool = True
    """If not, `dishes` has one, whose box is from the teacher or the food mask, or else spans the photo."""
    food_mask: np.ndarray | None = None
    """0 where there is no food, n on the nth food, ANY_FOOD_LABEL or UNKNOWN_LABEL."""
    region_foods: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """For values of `food_mask`, the catalogue foods that the region may be."""
    width_cm: float = nan
    """The width of the image at the dishes, if the camera is fixed."""
    depth_maps: np.ndarray | None = None
    """Only for a simulated photo: `Shot.rise` and `Shot.thickness`, stacked, in cm."""
    pasted_from: tuple["TrainingPhoto", ...] = ()
    """The photos whose foods were pasted into this one."""

    @property
    def set_name(self) -> str:
        return self.name.partition("/")[0]

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    def get_fold(self, fold_count: int) -> int:
        """Return the index of its cross-validation fold, which is the same for all photos of a group."""
        return zlib.crc32(self.group.encode()) % fold_count

    def locate_crop(self, dish_index: int) -> Crop:
        """Return the position of a dish's crop as inference cuts it."""
        detections = tuple(DishDetection(dish.kind, dish.box) for dish in self.dishes)
        return Crop(detections, dish_index, compute_crop_window(detections[dish_index].box, self.size))

    def compute_width_cm(self, dish_index: int) -> float:
        """Return the width of the image at a dish, or NaN if neither the camera nor the vessel's size is known."""
        dish = self.dishes[dish_index]
        if np.isfinite(self.width_cm) or not dish.rim:
            return self.width_cm
        return dish.ground_truth.width_cm / (dish.rim.width * compute_crop_window(dish.box, self.size).width)
