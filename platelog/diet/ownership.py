"""Pools the owner of a dish over its views, so that it has one owner throughout a meal."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from platelog.diet.tracks import Track, View
from platelog.schemas.records import DRINK_CONTAINERS, DishObservation, OwnerProbabilities

# Over these fractions of the image, a dish comes to be the wearer's, whoever is behind it.
_COMPANION_CLOSE_UP_RAMP = (0.3, 0.4)
_SHARED_CLOSE_UP_RAMP = (0.45, 0.65)
_MAX_EMPTY_GRAMS_RATIO = 0.5  # Of a place setting, relative to the dish beside it.
_MIN_PLATE_WIDTH_RATIO = 0.5
# A companion whose plate stays bare eats from another dish. By the number of such views, the factor on `shared`.
_BARE_PLATE_ODDS_RAMP = (1, 4), (1, 5)


def pool_owner_probabilities(track: Track, views: Sequence[View]) -> OwnerProbabilities:
    """Return the mean owner probabilities of `track`, a dish of `views`. Its views with food decide, if it has any."""
    dishes = list(track.observations.values())
    dishes = [dish for dish in dishes if dish.items] or dishes
    wearer, companion, shared = np.mean([_estimate_owner(dish) for dish in dishes], axis=0).tolist()
    if _is_between_place_settings(track, views):
        return OwnerProbabilities(0.0, companion, wearer + shared)
    weighted_shared = shared * float(np.interp(_count_bare_companion_plates(track, views), *_BARE_PLATE_ODDS_RAMP))
    shared = weighted_shared and (1 - companion) * weighted_shared / (wearer + weighted_shared)
    return OwnerProbabilities(1 - companion - shared, companion, shared)


def _count_bare_companion_plates(track: Track, views: Sequence[View]) -> int:
    """Return the number of companions' bare plates in `views`, less that of their dishes with food besides `track`."""
    max_grams = _MAX_EMPTY_GRAMS_RATIO * max(dish.grams for dish in track.observations.values())
    dishes = (
        dish
        for index, view in enumerate(views)
        for dish in view
        if dish.is_out_of_reach and dish.kind not in DRINK_CONTAINERS and dish != track.observations.get(index)
    )
    return sum(dish.kind == "plate" if dish.grams < max_grams else -1 for dish in dishes)


def _is_between_place_settings(track: Track, views: Sequence[View]) -> bool:
    """Return whether `track` is the only dish served, and the food is between two bare plates then or in two views."""
    foods_by_view = [[dish for dish in view if dish.grams and dish.kind not in DRINK_CONTAINERS] for view in views]
    indices = [index for index, foods in enumerate(foods_by_view) if foods]
    if not indices or foods_by_view[indices[0]] != [track.observations.get(indices[0])]:
        return False
    is_between = [
        _is_between_plates(max(foods_by_view[index], key=lambda dish: dish.grams), views[index]) for index in indices
    ]
    return is_between[0] or sum(is_between) > 1


def _is_between_plates(dish: DishObservation, view: View) -> bool:
    """Return whether `view` has plates with little or no food on two opposite sides of `dish`."""
    offsets = [
        np.reshape(np.subtract(other.box, dish.box), (2, 2)).mean(0)
        for other in view
        if other.kind == "plate"
        and other.grams < _MAX_EMPTY_GRAMS_RATIO * dish.grams
        and other.width_cm > _MIN_PLATE_WIDTH_RATIO * dish.width_cm
    ]
    return any(first @ second < 0 for first, second in combinations(offsets, 2))


def _estimate_owner(dish: DishObservation) -> OwnerProbabilities:
    """Return the detector's probabilities for `dish`. Without them, or for a distant dish, its reach decides."""
    probabilities = dish.owner_probabilities
    if probabilities is None or (dish.is_out_of_reach and not probabilities.is_companions):
        return OwnerProbabilities(float(not dish.is_out_of_reach), float(dish.is_out_of_reach), 0.0)
    area = dish.box.width * dish.box.height
    companion = probabilities.companion * float(np.interp(area, _COMPANION_CLOSE_UP_RAMP, (1, 0)))
    shared = probabilities.shared * float(np.interp(area, _SHARED_CLOSE_UP_RAMP, (1, 0)))
    return OwnerProbabilities(1 - companion - shared, companion, shared)
