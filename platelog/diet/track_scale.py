"""Gives each dish one width in all views of a meal: pooled over the views, or derived from the wearer's plate."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, log
from typing import NamedTuple

import numpy as np

from platelog.diet.item_pooling import scale_items
from platelog.diet.prediction_intervals import scale_to_vessel
from platelog.diet.tracks import Track, View, compute_view_weights
from platelog.schemas.records import VESSELS, DishObservation, Item

_EMPTY_VIEW_WEIGHT = 0.2  # An empty vessel is more often matched to the wrong track.
_OUTLIER_LOG_RATIO = 0.25
_REWEIGHTING_ITERATIONS = 3
_MAX_LOG_CORRECTION = 0.4  # A view that differs more has a wrong outline, and not only a wrong scale.
_MIN_SAME_PLATE_RATIO = 0.75  # A narrower plate than this fraction of the wearer's widest is a side plate.
_KNOWN_WIDTH_LOG_STD = 0.05


class PooledWidth(NamedTuple):
    width_cm: float
    log_std: float


def pool_track_width(track: Track) -> PooledWidth:
    """Return the robust weighted mean width of the dish.

    Its log std is the views' mean: they show the same food in the same vessel, so their errors do not cancel.
    """
    dishes = list(track.observations.values())
    dishes = [dish for dish in dishes if track.is_vessel_view(dish)] or dishes
    log_widths = np.log([dish.width_cm for dish in dishes])
    view_weights = compute_view_weights(dishes) * [1 if dish.items else _EMPTY_VIEW_WEIGHT for dish in dishes]
    weights = view_weights
    for _ in range(_REWEIGHTING_ITERATIONS):
        residuals = log_widths - np.average(log_widths, weights=weights)
        weights = view_weights / (1 + (residuals / _OUTLIER_LOG_RATIO) ** 2)
    log_std = np.average([dish.width_log_std or 0 for dish in dishes], weights=weights)
    return PooledWidth(exp(np.average(log_widths, weights=weights)), float(log_std))


def find_reference_plates(own_tracks: Sequence[Track]) -> list[Track]:
    """Return the plates among the wearer's `own_tracks` that have the participant's known width.

    They are the widest plate, and those of about its width that are never seen beside a wider one.
    """
    widths_cm = {track: pool_track_width(track).width_cm for track in own_tracks if track.kind == "plate"}
    references: list[Track] = []
    for track in sorted(widths_cm, key=lambda track: -widths_cm[track]):
        is_wide = widths_cm[track] >= _MIN_SAME_PLATE_RATIO * max(widths_cm.values())
        if is_wide and not any(track.observations.keys() & other.observations.keys() for other in references):
            references.append(track)
    return references


def scale_track(track: Track, views: Sequence[View], references: Sequence[Track], plate_cm: float | None) -> Track:
    """Return `track` with the amounts for one width of its vessel in all of `views`.

    That width is known if `track` is one of the plates `references`, which are `plate_cm` wide, or is seen beside one.
    """
    pooled_cm = pool_track_width(track).width_cm
    known_factor = _compute_known_factor(track, pooled_cm, references, plate_cm) if plate_cm else None
    if known_factor is None and not track.is_scalable:
        return track
    observations = {}
    for view_index, dish in track.observations.items():
        log_correction = log(pooled_cm / dish.width_cm) if track.is_vessel_view(dish) else 0
        factor = exp(np.clip(log_correction, -_MAX_LOG_CORRECTION, _MAX_LOG_CORRECTION))
        if known_factor is None:
            scaled = replace(dish, width_cm=dish.width_cm * factor, items=scale_items(dish.items, factor**3))
        else:
            scaled = _apply_known_scale(dish, views[view_index], factor * known_factor)
        observations[view_index] = scaled
    return Track(observations)


def _compute_known_factor(track: Track, pooled_cm: float, references: Sequence[Track], plate_cm: float) -> float | None:
    """Return the true width of the dish divided by `pooled_cm`, or None if no view shows it with a reference."""
    if track in references:
        return plate_cm / pooled_cm
    pairs = [
        (dish, reference.observations[view_index])
        for reference in references
        for view_index, dish in track.observations.items()
        if view_index in reference.observations
    ]
    if not pairs:
        return None
    dishes, plates = zip(*pairs, strict=True)
    # Food without a vessel shrinks as it is eaten, so its pooled width says nothing about one view.
    log_factors = [
        log(plate_cm / plate.width_cm * (dish.width_cm / pooled_cm if track.kind in VESSELS else 1))
        for dish, plate in pairs
    ]
    return exp(np.average(log_factors, weights=compute_view_weights(dishes) * compute_view_weights(plates)))


def _apply_known_scale(dish: DishObservation, view: View, factor: float) -> DishObservation:
    """Return `dish` of `view` with the amounts for a true width of `factor` times its estimated one."""

    def scale_item(item: Item) -> Item:
        # The stored amounts refer to the image's own scale reference, which may be a companion's plate.
        kind = item.unit_scale_amounts.kind if item.unit_scale_amounts else None
        candidates = (other for other in view if other.kind == kind)
        if image_reference := min(candidates, key=lambda other: other.is_out_of_reach, default=None):
            return scale_to_vessel(item, image_reference.width_cm * factor)
        return replace(scale_items([item], factor**3)[0], scale="known")

    return replace(
        dish,
        width_cm=dish.width_cm * factor,
        width_log_std=None if dish.width_log_std is None else _KNOWN_WIDTH_LOG_STD,
        items=tuple(map(scale_item, dish.items)),
    )
