"""Turns a can, bottle, carton, pot or packet into an item, from its standard sizes and the look of its label.

A pack hides its contents, so every number here is an assumption. No data validates the sizes or their priors.
"""

from typing import NamedTuple

import numpy as np

from platelog.diet.catalogue import Catalogue, load_shipped_catalogue
from platelog.schemas.records import DRINK_CONTAINERS, Item
from platelog.vision.candidates import FoodMixture
from platelog.vision.scale import ScaledDish
from platelog.vision.segmentation import FoodInstance


class PackSize(NamedTuple):
    length_cm: float
    """The longest side."""
    serving: float
    """Millilitres of a drink or grams of a food. It is 0 for a sachet, and for a pack that is poured into cups."""
    prior: float


_SIZES = {
    "can": (PackSize(13.3, 250, 0.2), PackSize(12, 330, 0.6), PackSize(16.8, 500, 0.2)),
    "bottle": (PackSize(20, 330, 0.25), PackSize(22, 500, 0.5), PackSize(32, 0, 0.25)),
    "carton": (PackSize(12, 200, 0.45), PackSize(14, 330, 0.2), PackSize(22, 0, 0.35)),
    "pot": (PackSize(4.5, 0, 0.2), PackSize(8, 125, 0.5), PackSize(11, 200, 0.3)),
    "packet": (PackSize(6, 0, 0.2), PackSize(13, 30, 0.4), PackSize(18, 45, 0.3), PackSize(28, 60, 0.1)),
}
_LENGTH_LOG_STD = 0.2  # Of a pack's projected length, apart from the error of the image's scale.
_CONSUMED_LOG_STD = 0.4  # Of the fraction that is consumed, and of the contents of a pack of a given size.
_Z_80_PERCENT = 1.28

# The catalogue's foods are in groups. Each pair is the first and the last food of a run that the kind may hold.
_CONTENTS = {
    "can": (("iced coffee",) * 2, ("iced tea",) * 2, ("orange juice", "energy drink"), ("beer",) * 2),
    "bottle": (("water", "chocolate milk"), ("fruit smoothie", "protein shake"), ("iced tea", "whiskey")),
    "carton": (("milk", "chocolate milk"), ("iced coffee",) * 2, ("iced tea",) * 2, ("orange juice", "fruit punch")),
    "pot": (("plain yogurt", "yogurt parfait"), ("ice cream", "gelatin dessert"), ("instant noodles",) * 2),
    "packet": (("chocolate chip cookie", "biscotti"), ("chocolate", "pumpkin seeds"), ("raisins", "banana chips")),
}
_CONDIMENTS = ("ketchup", "honey")
_CONDIMENT_KINDS = ("bottle", "pot", "packet")


def estimate_pack(pack: ScaledDish, instance: FoodInstance, catalogue: Catalogue) -> Item | None:
    """Return one serving of the contents of `pack`, or None if it is probably a condiment or no single serving."""
    crop = pack.prediction.crop
    is_condiment = _select_foods(catalogue, _CONDIMENTS) & (crop.kind in _CONDIMENT_KINDS)
    probabilities = instance.probabilities * _select_contents(catalogue, crop.kind)
    condiment_probability = instance.probabilities @ is_condiment
    lengths_cm, servings, priors = np.transpose(_SIZES[crop.kind])
    log_ratios = np.log(pack.crop_width_cm * max(crop.box_size) / lengths_cm)
    posterior = priors * np.exp(-0.5 * (log_ratios / np.hypot(_LENGTH_LOG_STD, pack.width_log_std)) ** 2)
    is_serving = servings > 0
    if condiment_probability >= probabilities.sum() or posterior @ is_serving <= posterior @ ~is_serving:
        return None

    serving = float(np.average(servings[is_serving], weights=posterior[is_serving]))
    log_variance = np.average(np.log(servings[is_serving] / serving) ** 2, weights=posterior[is_serving])
    mixture = FoodMixture.from_probabilities(probabilities / probabilities.sum(), catalogue)
    if is_drink := crop.kind in DRINK_CONTAINERS:
        mixture = mixture.reweight_for_drink()
    density = mixture.compute_mean(catalogue.density)
    left, top, right, bottom = np.round(crop.box, 4).tolist()
    return Item(
        dish=crop.dish_index,
        candidates=mixture.to_candidates(catalogue),
        volume_ml=serving if is_drink else serving / density,
        grams=serving * density if is_drink else serving,
        outlines=(((left, top), (right, top), (right, bottom), (left, bottom)),),  # No mask was trained on packs.
        log_interval_half_width=float(_Z_80_PERCENT * np.sqrt(log_variance + _CONSUMED_LOG_STD**2)),
        flags=("drink_assumed",),
    )


def _select_contents(catalogue: Catalogue, kind: str) -> np.ndarray:
    """Return whether a pack of `kind` may hold each food. A study's own drink or food may be in any pack for such."""
    is_custom = ~np.isin(catalogue.names, load_shipped_catalogue().names)
    return _select_foods(catalogue, *_CONTENTS[kind]) | is_custom & (catalogue.is_drink == (kind in DRINK_CONTAINERS))


def _select_foods(catalogue: Catalogue, *runs: tuple[str, ...]) -> np.ndarray:
    """Return whether each food of `catalogue` is in one of `runs` of the shipped catalogue."""
    shipped = load_shipped_catalogue()
    names = [
        name for first, last in runs for name in shipped.names[shipped.get_index(first) : shipped.get_index(last) + 1]
    ]
    return np.isin(catalogue.names, names)
