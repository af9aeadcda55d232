"""Votes on the foods of a dish across its views, so that a false mask in one view adds nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from platelog.diet.item_pooling import scale_items
from platelog.diet.similarity import compute_food_similarity
from platelog.diet.tracks import Track, compute_reliabilities
from platelog.schemas.records import Item

_SAME_FOOD_RAMP = (0.2, 0.5)
_LATER_VIEW_MINUTES_RAMP = (2, 4)  # After this long, a food that is missing from a view may have been eaten.
_VOTE_COUNT_RAMP = (1, 2)
_MIN_ITEM_GRAMS = 0.5


def drop_outvoted_foods(track: Track, view_minutes: Sequence[float]) -> Track:
    """Return `track` without the foods that one view shows and two others contradict.

    Only the grams by which that view exceeds its neighbours are removed. Up to their amount, the food is taken to be
    one of theirs under another name.
    """
    indices = [index for index, dish in track.observations.items() if dish.items]
    if len(indices) <= _VOTE_COUNT_RAMP[0] + 1:
        return track
    dishes = [track.observations[index] for index in indices]
    minutes = np.take(view_minutes, indices)
    reliabilities = compute_reliabilities(dishes)
    observations = dict(track.observations)
    for position, dish in enumerate(dishes):
        votes = reliabilities * np.interp(minutes - minutes[position], _LATER_VIEW_MINUTES_RAMP, (1, 0))
        rejection = np.interp(votes.sum() - votes[position], _VOTE_COUNT_RAMP, (0, 1))
        other_items = [item for other in dishes if other is not dish for item in other.items] or dish.items
        rejections = np.array([rejection * (1 - _score_support(item, other_items)) for item in dish.items])
        rejected_grams = rejections @ [item.grams for item in dish.items]
        neighbors = dishes[max(0, position - 1) : position] + dishes[position + 1 : position + 2]
        excess_grams = dish.grams - max(neighbor.grams for neighbor in neighbors)
        if rejected_grams > 0 and excess_grams > 0:
            factors = 1 - rejections * min(1, excess_grams / rejected_grams)
            items = (scale_items([item], factor)[0] for item, factor in zip(dish.items, factors.tolist(), strict=True))
            kept_items = tuple(item for item in items if item.grams >= _MIN_ITEM_GRAMS)
            observations[indices[position]] = replace(dish, items=kept_items)
    return Track(observations)


def _score_support(item: Item, other_items: Sequence[Item]) -> float:
    """Return how far, from 0 to 1, the food of `item` is among `other_items`."""
    return float(np.interp(max(compute_food_similarity(item, other) for other in other_items), _SAME_FOOD_RAMP, (0, 1)))
