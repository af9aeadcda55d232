"""Averages the items in several views of one helping into one item for each food.

The totals of grams and of each nutrient are the weighted means of the views' totals, however the items are matched.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from platelog.diet.similarity import compute_food_similarity
from platelog.schemas.records import Candidate, Item

_MIN_RELATIVE_VIEW_WEIGHT = 0.5
_AMOUNT_SIMILARITY_WEIGHT = 0.3  # It matches items whose names differ between the views.
_AMOUNT_DECIMALS = 9  # Equal views then give their own amount, for any number of them.
_MAX_LISTED_CANDIDATES = 10
_MIN_UNLISTED_WEIGHT = 0.002  # A candidate beyond that count is kept only from this weight on.


def select_representative_view(views: Sequence[Sequence[Item]], weights: np.ndarray) -> int:
    """Return the index of the first view with a high weight and the most usual number of items."""
    item_counts = np.array([len(items) for items in views])
    weights = weights * (item_counts > 0)
    weights = weights * (item_counts == np.bincount(item_counts, weights).argmax())
    return int(np.argmax(weights >= _MIN_RELATIVE_VIEW_WEIGHT * weights.max()))


def pool_items(
    views: Sequence[Sequence[Item]], weights: np.ndarray, representative_items: Sequence[Item]
) -> tuple[Item, ...]:
    """Return each of `representative_items` averaged with its matches in `views`, whose `weights` sum to 1."""
    groups: list[list[Item]] = [[] for _ in representative_items]
    for items, weight in zip(views, weights.tolist(), strict=True):
        if weight and items:
            for item, index in zip(scale_items(items, weight), _match_items(items, representative_items), strict=True):
                groups[index].append(item)
    return tuple(map(_sum_items, representative_items, groups))


def scale_items(items: Sequence[Item], factor: float) -> tuple[Item, ...]:
    """Return `items` with their grams and volumes multiplied by `factor`."""
    return tuple(replace(item, grams=item.grams * factor, volume_ml=item.volume_ml * factor) for item in items)


def _match_items(items: Sequence[Item], targets: Sequence[Item]) -> list[int]:
    """Return an index into `targets` for each of `items`. Only surplus items share a target."""
    food_similarities = np.array([[compute_food_similarity(item, target) for target in targets] for item in items])
    grams = np.array([item.grams for item in items])[:, None]
    target_grams = np.array([target.grams for target in targets])
    amount_similarities = np.minimum(grams, target_grams) / np.maximum(grams, target_grams).clip(1e-9)
    scores = food_similarities + _AMOUNT_SIMILARITY_WEIGHT * amount_similarities
    target_indices = scores.argmax(1)
    item_indices, assigned_indices = scipy.optimize.linear_sum_assignment(scores, maximize=True)
    target_indices[item_indices] = assigned_indices
    return target_indices.tolist()


def _sum_items(representative: Item, parts: Sequence[Item]) -> Item:
    """Return `representative` with the summed amounts of `parts`, and their other values averaged by grams."""
    grams = sum(part.grams for part in parts)
    if not grams:
        return representative
    shares = [(part, part.grams / grams) for part in parts]
    scored_parts = [part for part in parts if part.healthiness is not None and part.grams]
    score_sum = sum((part.healthiness or 0) * part.grams for part in scored_parts)
    flags = dict.fromkeys(flag for part in parts for flag in part.flags)
    return replace(
        representative,
        candidates=_pool_candidates(shares),
        volume_ml=round(sum(part.volume_ml for part in parts), _AMOUNT_DECIMALS),
        grams=round(grams, _AMOUNT_DECIMALS),
        log_interval_half_width=sum(part.log_interval_half_width * share for part, share in shares),
        flags=tuple(flag for flag in flags if sum(share for part, share in shares if flag in part.flags) > 0.5),
        unit_scale_amounts=None,
        healthiness=score_sum / sum(part.grams for part in scored_parts) if scored_parts else None,
    )


def _pool_candidates(shares: Sequence[tuple[Item, float]]) -> tuple[Candidate, ...]:
    """Return the mixture of the candidates of the items in `shares`, in descending order of probability."""
    weights: dict[str, float] = defaultdict(float)
    probabilities: dict[str, float] = defaultdict(float)
    for item, share in shares:
        for candidate in item.candidates:
            weights[candidate.food] += share * candidate.weight
            probabilities[candidate.food] += share * candidate.probability
    ranked_foods = sorted(probabilities, key=lambda food: -probabilities[food])
    foods = [
        food
        for rank, food in enumerate(ranked_foods)
        if rank < _MAX_LISTED_CANDIDATES or weights[food] >= _MIN_UNLISTED_WEIGHT
    ]
    total_weight = sum(weights[food] for food in foods)
    return tuple(Candidate(food, weights[food] / total_weight, min(1.0, probabilities[food])) for food in foods)
