"""Scores, from 0 to 1, how well the views of a dish support an estimate of its amount.

Every score is a product of linear ramps, so one weak property lowers it and further views can make up for that.
"""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import scipy

from platelog.diet.helpings import Helping
from platelog.diet.similarity import compute_cosine_similarity, compute_food_overlap, compute_name_confidence
from platelog.schemas.records import DishObservation, ImageStatistics

MIN_MEASURED_EVIDENCE = 0.5

# Each ramp is a pair of input values and the pair of factors that they map to.
_LUMA_RAMP = (40, 85), (0, 1)  # The mean of the frame's 75th and 99th percentiles, out of 255.
_SIZE_RAMP = (0.05, 0.2), (0, 1)  # The geometric mean of the sides of the box.
_ASPECT_RATIO_RAMP = (0.15, 0.5), (0.15, 1)  # The sides' ratio is about the sine of the camera's tilt.
_VISIBLE_FRACTION_RAMP = (0.3, 0.8), (0.4, 1)
_UNFAMILIAR_FRACTION_RAMP = (0, 1), (1, 0.6)
_NAME_CONFIDENCE_RAMP = (0.1, 0.6), (0, 1)
_SIMILARITY_RAMP = (0.85, 0.94), (0, 1)
_FOOD_OVERLAP_RAMP = (0.3, 0.8), (0, 1)
_AGREEING_NAME_RAMP = (0.05, 0.3), (0, 1)  # Two views that name no food have similar candidates, too.
_UNCONFIRMED_NAME_RAMP = (1, 4), (1, 0.6)  # By the meal's number of views, which might have confirmed it.
_RESIDUAL_FRACTION_RAMP = (0.3, 0.7), (1, 0.3)
_ENERGY_RATIO_RAMP = (0.25, 1), (0.4, 1)

_FLAT_KINDS = ("plate", "bowl", "box")
_MAX_COUNTED_VIEWS = 4  # Further views of one dish repeat the errors of these.
_MIN_KCAL_PER_MINUTE = 8
_MAX_EATING_MINUTES = 20  # A longer meal is taken to include conversation.


def score_lighting(statistics: ImageStatistics) -> float:
    """Return 1 for a frame that is bright enough to show the colours of food, falling to 0 for a dark one."""
    return float(np.interp(np.mean(statistics.color_quantiles[3:5]), *_LUMA_RAMP))


def score_helping(helping: Helping, lighting_scores: Sequence[float]) -> float:
    """Return the evidence that `helping` is food in about its amount. `lighting_scores` is by view index."""
    dishes = [helping.track.observations[index] for index in helping.view_indices]
    view_scores = [_score_view(dish) for dish in dishes] * np.take(lighting_scores, helping.view_indices)
    # Leftovers say little about what was served, so each view counts by its amount.
    grams = np.array([dish.grams for dish in dishes])
    view_scores *= np.minimum(1, 2 * grams / helping.grams)
    visibility = 1 - np.prod(1 - np.sort(view_scores)[-_MAX_COUNTED_VIEWS:])
    recognition_scores = [_score_recognition(index, dishes, len(lighting_scores)) for index in range(len(dishes))]
    recognition = np.average(recognition_scores, weights=grams)
    return float(visibility * recognition * _score_monotonicity(grams))


def score_energy_rate(served_kcal: float, duration: timedelta) -> float:
    """Return 1 if `served_kcal` can fill a meal of `duration`, and less if most of the food was probably not seen."""
    minutes = min(duration / timedelta(minutes=1), _MAX_EATING_MINUTES)
    return float(np.interp(served_kcal / (_MIN_KCAL_PER_MINUTE * minutes), *_ENERGY_RATIO_RAMP)) if minutes else 1.0


def _score_view(dish: DishObservation) -> float:
    """Return how far `dish` is large, complete, seen from above, and like the food that the models know."""
    short_side, long_side = sorted((dish.box.width, dish.box.height))
    unfamiliar_grams = sum(item.grams for item in dish.items if "unfamiliar" in item.flags)
    return float(
        np.interp(np.sqrt(short_side * long_side), *_SIZE_RAMP)
        * np.interp(short_side / long_side if dish.kind in _FLAT_KINDS else 1, *_ASPECT_RATIO_RAMP)
        * np.interp(dish.visible_fraction, *_VISIBLE_FRACTION_RAMP)
        * np.interp(unfamiliar_grams and unfamiliar_grams / dish.grams, *_UNFAMILIAR_FRACTION_RAMP)
    )


def _score_recognition(index: int, dishes: Sequence[DishObservation], meal_view_count: int) -> float:
    """Return how far another of `dishes` has the look or the foods of `dishes[index]`, or its names are confident."""
    dish = dishes[index]
    confidence = compute_name_confidence(dish.items)
    scores = [np.interp(confidence, *_NAME_CONFIDENCE_RAMP) * np.interp(meal_view_count, *_UNCONFIRMED_NAME_RAMP)]
    for other_index, other in enumerate(dishes):
        if other_index != index and other.items:
            similarity = compute_cosine_similarity(dish.appearance_embedding, other.appearance_embedding)
            overlap = compute_food_overlap(dish.items, other.items)
            scores.append(np.interp(similarity, *_SIMILARITY_RAMP))
            scores.append(np.interp(overlap, *_FOOD_OVERLAP_RAMP) * np.interp(confidence, *_AGREEING_NAME_RAMP))
    return float(max(scores))


def _score_monotonicity(grams: np.ndarray) -> float:
    """Return 1 if the successive `grams` only decrease, as food that is eaten does, and less the more they scatter."""
    fitted_grams = scipy.optimize.isotonic_regression(grams, increasing=False).x
    return float(np.interp(np.abs(grams - fitted_grams).sum() / grams.sum(), *_RESIDUAL_FRACTION_RAMP))
