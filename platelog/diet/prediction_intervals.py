"""Rescales items to a known vessel width, and computes the prediction intervals and flags of a set of items."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, hypot, log1p

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.diet.mixtures import sum_kcal
from platelog.schemas.records import Item, Row

INTERVAL_STDS = 1.28
"""The half-width of an 80% interval, in standard deviations."""
SMALL_KCAL = 20.0
"""Errors are ratios of kcal plus this offset, since a plain ratio is uninformative for a very small portion."""
_OFFSETS_BY_COLUMN = {"kcal": SMALL_KCAL, "carb_g": SMALL_KCAL / 4}
_MIN_FLAGGED_ENERGY_FRACTION = 0.25


def scale_to_vessel(item: Item, width_cm: float | None) -> Item:
    """Return `item` rescaled for a scale reference of `width_cm`, or unchanged if either is unknown.

    The scale reference is the largest plate in the item's image, or else the largest other vessel.
    """
    unit_amounts = item.unit_scale_amounts
    if not width_cm or not unit_amounts:
        return item
    volume_factor = width_cm**3
    return replace(
        item,
        volume_ml=unit_amounts.volume_ml * volume_factor,
        grams=unit_amounts.grams * volume_factor,
        log_interval_half_width=unit_amounts.log_interval_half_width,
        scale="known",
    )


def pool_interval_half_width(items: Sequence[Item], catalogue: Catalogue) -> float:
    """Return the energy-weighted mean log half-width of `items`. They share a scale, so their errors do not cancel."""
    weights = [sum_kcal([item], catalogue) for item in items]
    if not any(weights):
        return 0.0
    return float(np.average([item.log_interval_half_width for item in items], weights=weights))


def widen_interval(log_interval_half_width: float, kcal: float, kcal_std: float) -> float:
    """Return `log_interval_half_width` of `kcal` with a further, independent error of `kcal_std`."""
    return hypot(log_interval_half_width, log1p(INTERVAL_STDS * kcal_std / (kcal + SMALL_KCAL)))


def compute_intervals(totals: Row, log_interval_half_width: float) -> Row:
    """Return the `_low` and `_high` columns for `kcal` and `carb_g` in `totals`. They are None for an unknown total."""
    factor = exp(log_interval_half_width) if totals["kcal"] else 1
    bounds = {}
    for column, offset in _OFFSETS_BY_COLUMN.items():
        amount = totals[column]
        bounds[f"{column}_low"] = None if amount is None else max(0.0, amount - (amount + offset) * (1 - 1 / factor))
        bounds[f"{column}_high"] = None if amount is None else amount + (amount + offset) * (factor - 1)
    return bounds


def collect_item_flags(items: Sequence[Item], catalogue: Catalogue) -> list[str]:
    """Return the sorted flags of `items` that affect enough of their energy. `drink_assumed` is always included."""
    min_kcal = _MIN_FLAGGED_ENERGY_FRACTION * sum_kcal(items, catalogue)

    def is_significant(flag: str) -> bool:
        flagged_items = (item for item in items if flag in item.flags)
        return flag == "drink_assumed" or sum_kcal(flagged_items, catalogue) >= min_kcal

    flags = {flag for item in items for flag in item.flags}
    return sorted(filter(is_significant, flags))
