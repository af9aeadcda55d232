"""Applies a study's calibration to items. Stored measurements are never calibrated."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from platelog.schemas.records import Item
from platelog.schemas.study_calibration import ParticipantCalibration


def calibrate_items(
    items: Sequence[Item], dish_keys: Sequence[int], calibration: ParticipantCalibration | None
) -> list[Item]:
    """Return `items` with calibrated amounts and intervals. Those with equal `dish_keys` are on the same dish.

    No composition changes. A drink is not corrected: its amount comes from its cup, not from the fitted estimators.
    """
    if calibration is None:
        return list(items)
    grams_by_dish: dict[int, float] = defaultdict(float)
    for item, dish_key in zip(items, dish_keys, strict=True):
        if not item.is_assumed_drink:
            grams_by_dish[dish_key] += item.grams

    calibrated_items = []
    for item, dish_key in zip(items, dish_keys, strict=True):
        correction = calibration.corrections.get(item.scale)
        if correction is None or item.is_assumed_drink:
            calibrated_items.append(item)
            continue
        factor = correction.compute_factor(grams_by_dish[dish_key])
        half_width = correction.compute_half_width(item.log_interval_half_width)
        calibrated_items.append(
            replace(
                item, grams=item.grams * factor, volume_ml=item.volume_ml * factor, log_interval_half_width=half_width
            )
        )
    return calibrated_items
