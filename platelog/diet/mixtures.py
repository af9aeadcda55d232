"""Computes an item's nutrients and food groups: its grams times the weighted composition of its candidate foods."""

from collections.abc import Iterable
from math import isnan

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.schemas.nutrients import CONSTITUENT_NAMES, GDQS_GROUPS, USDA_CONSTITUENTS
from platelog.schemas.records import Item, Row

_KCAL_INDEX = CONSTITUENT_NAMES.index("kcal")
_DRINK_WEIGHT_EXPONENT = 3
_IS_GDQS_GROUP = np.isin(CONSTITUENT_NAMES, [group.name for group in GDQS_GROUPS])


def compute_weights(food_indices: np.ndarray, probabilities: np.ndarray, catalogue: Catalogue) -> np.ndarray:
    """Return the weights of the candidates `food_indices`: their descending `probabilities`, normalized.

    A candidate that lacks a nutrient which the first one has would make that nutrient unknown, however improbable it
    is. Its weight goes to the first candidate, so that no food but the named one gains by it.
    """
    is_unknown = np.isnan(catalogue.per_gram[food_indices, : len(USDA_CONSTITUENTS)])
    lacks_nutrient = (is_unknown & ~is_unknown[0]).any(1)
    weights = np.where(lacks_nutrient, 0, probabilities)
    weights[0] += probabilities[lacks_nutrient].sum()
    return weights / weights.sum()


def sharpen_drink_weights(weights: np.ndarray) -> np.ndarray:
    """Return `weights` concentrated on the most probable candidates.

    Many drinks look alike and no labels calibrate their probabilities, so plain weights would add kcal to all water.
    """
    sharpened = weights**_DRINK_WEIGHT_EXPONENT
    return sharpened / sharpened.sum()


def sum_kcal(items: Iterable[Item], catalogue: Catalogue) -> float:
    """Return the total energy of `items` as served."""
    return float(
        sum(
            item.grams * candidate.weight * catalogue.per_gram[catalogue.get_index(candidate.food), _KCAL_INDEX]
            for item in items
            for candidate in item.candidates
            if candidate.weight
        )
    )


def build_item_columns(item: Item, grams: float, catalogue: Catalogue) -> Row:
    """Return the food and amount columns of the `items` table for `grams` of `item`."""
    candidates = [
        {"food": candidate.food, "food_code": catalogue.codes[catalogue.get_index(candidate.food)]}
        | candidate._asdict()
        for candidate in item.candidates
    ]
    amounts = zip(CONSTITUENT_NAMES, (grams * _compute_composition(item, catalogue)).tolist(), strict=True)
    return {
        "food": item.food,
        "food_code": candidates[0]["food_code"],
        "stand_in": bool(catalogue.is_stand_in[catalogue.get_index(item.food)]),
        "candidates": candidates,
        "scale": item.scale,
        "volume_ml": item.volume_ml,
        "grams": grams,
        "healthiness": item.healthiness,
        **{name: None if isnan(amount) else amount for name, amount in amounts},
    }


def _compute_composition(item: Item, catalogue: Catalogue) -> np.ndarray:
    """Return the amounts in one gram of `item`, in the order of `CONSTITUENT_NAMES`. An unknown amount is NaN.

    The named food stands in for a candidate that lacks a nutrient. It alone gives the GDQS groups, whose cut points are
    so low that the shares of improbable candidates would score as variety.
    """
    candidates = [candidate for candidate in item.candidates if candidate.weight]
    amounts = catalogue.per_gram[[catalogue.get_index(candidate.food) for candidate in candidates]]
    named_amounts = catalogue.per_gram[catalogue.get_index(item.food)]
    weights = np.array([candidate.weight for candidate in candidates])
    mixture = weights @ np.where(np.isnan(amounts), named_amounts, amounts)
    return np.where(_IS_GDQS_GROUP | np.isnan(named_amounts), named_amounts, mixture)
