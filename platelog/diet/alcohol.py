"""Removes the alcoholic candidates of an item, unless they are well supported and the wearer is not a child.

It applies when rows are derived, because the stored measurements do not depend on a participant's age.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from platelog.diet.catalogue import Catalogue, load_shipped_catalogue
from platelog.diet.mixtures import compute_weights, sharpen_drink_weights
from platelog.schemas.nutrients import CONSTITUENT_NAMES
from platelog.schemas.records import Candidate, Item

UNIDENTIFIED_FLAG = "unidentified_item"
"""Marks a meal or photo in which an item's most probable name was alcoholic, and was rejected."""

_MIN_ALCOHOL_PROBABILITY = 0.9  # High, because a juice can look like a cocktail.
_MIN_ALCOHOL_MASS_FRACTION = 0.004  # 0.5% by volume, the usual limit for a drink that is sold as alcohol-free.
_ALCOHOL_INDEX = CONSTITUENT_NAMES.index("alcohol_g")


def apply_alcohol_threshold(item: Item, catalogue: Catalogue) -> Item:
    """Return `item` without alcohol, unless its name is alcoholic and the alcoholic candidates are probable in total.

    An item whose candidates are all alcoholic is returned unchanged.
    """
    alcoholic = [candidate for candidate in item.candidates if is_alcoholic(candidate.food, catalogue)]
    is_probable = sum(candidate.probability for candidate in alcoholic) >= _MIN_ALCOHOL_PROBABILITY
    if is_probable and item.candidates[0] in alcoholic:
        return item
    return remove_alcohol(item, catalogue) or item


def remove_alcohol(item: Item, catalogue: Catalogue) -> Item | None:
    """Return `item` with no weight on alcoholic candidates, or None if it has no other candidate.

    Those that rank above all others are dropped, so that the item gets the most probable name without alcohol.
    """
    is_allowed = np.array([not is_alcoholic(candidate.food, catalogue) for candidate in item.candidates])
    if is_allowed.all():
        return item
    if not is_allowed.any():
        return None
    first_index = int(is_allowed.argmax())
    candidates, is_allowed = item.candidates[first_index:], is_allowed[first_index:]
    weights = is_allowed * [candidate.weight for candidate in candidates]
    if first_index or not weights.any():  # The stored weights depend on the stored name.
        weights = _recompute_weights(candidates, is_allowed, item.is_assumed_drink, catalogue)
    weighted = zip(candidates, (weights / weights.sum()).tolist(), strict=True)
    return replace(item, candidates=tuple(candidate._replace(weight=weight) for candidate, weight in weighted))


def is_alcoholic(food: str, catalogue: Catalogue) -> bool:
    """Return whether `food` is alcoholic. A custom food without `alcohol_g` is like the shipped food of its name."""
    mass_fraction = catalogue.per_gram[catalogue.get_index(food), _ALCOHOL_INDEX]
    if np.isnan(mass_fraction):
        shipped = load_shipped_catalogue()
        return food in shipped.names and is_alcoholic(food, shipped)
    return bool(mass_fraction > _MIN_ALCOHOL_MASS_FRACTION)


def _recompute_weights(
    candidates: Sequence[Candidate], is_allowed: np.ndarray, is_drink: bool, catalogue: Catalogue
) -> np.ndarray:
    """Return the weights that follow from the probabilities of the allowed `candidates`."""
    food_indices = np.array([catalogue.get_index(candidate.food) for candidate in candidates])
    weights = compute_weights(food_indices, is_allowed * [candidate.probability for candidate in candidates], catalogue)
    return sharpen_drink_weights(weights) if is_drink else weights
