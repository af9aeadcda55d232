"""Splits the track of one dish into helpings: what was served each time that it was filled, and what was left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from platelog.diet.consumption import AmountSeries, estimate_consumption
from platelog.diet.item_pooling import pool_items, scale_items, select_representative_view
from platelog.diet.similarity import (
    compute_cosine_similarity,
    compute_food_overlap,
    compute_food_similarity,
    measure_displacement,
    normalize_embeddings,
)
from platelog.diet.tracks import Track, compute_reliabilities, compute_view_weights, compute_visibilities
from platelog.schemas.records import USUAL_DRINK_LEVEL, DishObservation, Item

_MIN_VISIBLE_FRACTION = 0.8  # A less visible dish is cut off by the frame.
_MIN_REFILL_RELIABILITY = 0.5
_MIN_VISIBLE_PEAK_LEVEL = 0.45
# The following are fractions of the served amount.
_MAX_FRACTION_BEFORE_REFILL = 0.5  # A hand over a distant dish hides a third of it.
_MAX_EMPTY_FRACTION = 0.1
_MIN_REFILL_FRACTION = 0.3
_MIN_CONFIRMING_FRACTION = 0.1
_MIN_RETURNED_FRACTION = 0.75

_MIN_RETURNED_SIMILARITY = 0.92
_MIN_LEFTOVER_FOOD_OVERLAP = 0.5
_CONTINUOUS_DISPLACEMENT_RAMP = (0.06, 0.15)
_CONTINUOUS_OVERLAP_RAMP = (0.3, 0.6)
_UNMATCHED_SIMILARITY = 0.001  # It fades in the division of leftovers that match no item.
_EPSILON_GRAMS = 1e-9


@dataclass(frozen=True, eq=False)
class Helping:
    """One filling of a dish."""

    track: Track
    view_index: int
    """A view that shows `items` as served."""
    items: tuple[Item, ...]
    """Averaged over the views that show the helping full."""
    view_indices: tuple[int, ...]
    remaining_fraction: float
    """The fraction of the helping in the last of `view_indices`."""
    end_probability: float
    """The probability that `remaining_fraction` was left, and not eaten later."""
    leftovers: tuple[Item, ...]
    """The items of the last views, each scaled by the weight of its view."""
    is_cut_off: bool
    was_refilled: bool = False

    @property
    def grams(self) -> float:
        return sum(item.grams for item in self.items)

    def compute_leftover_grams(self) -> list[float]:
        """Return the grams left of each of `items`. Leftovers that match no item are divided among all, by weight."""
        served_grams = np.array([item.grams for item in self.items])
        # Shape (leftovers + 1, items). The last row has a negligible weight, and applies if there are no leftovers.
        similarities = [[compute_food_similarity(left, item) ** 2 for item in self.items] for left in self.leftovers]
        matches = np.array([*similarities, 0 * served_grams]) + _UNMATCHED_SIMILARITY * served_grams / self.grams
        row_grams = np.array([item.grams for item in self.leftovers] + [_EPSILON_GRAMS])
        matched_grams = row_grams @ (matches / matches.sum(axis=1, keepdims=True))

        total_grams = self.grams * self.remaining_fraction
        capped_grams = np.minimum(served_grams, total_grams * matched_grams / matched_grams.sum())
        # The excess over an item's served grams goes to the other items, in proportion to what they can still take.
        excess_grams = total_grams - capped_grams.sum()
        capacity_grams = max(self.grams - capped_grams.sum(), _EPSILON_GRAMS)
        leftover_grams = capped_grams + (served_grams - capped_grams) * excess_grams / capacity_grams
        return leftover_grams.clip(0, served_grams).tolist()


def split_helpings(track: Track, view_minutes: Sequence[float]) -> list[Helping]:
    """Return the helpings of `track` in time order. `view_minutes` has the time of each view of the meal."""
    if not any(dish.grams for dish in track.observations.values()):
        return []
    if track.is_pack:  # A pack hides its contents, and is not refilled.
        filled_indices = [index for index, dish in track.observations.items() if dish.grams]
        return [_build_helping(track, dict.fromkeys(filled_indices, 1.0), view_minutes)]
    levels = _read_drink_levels(track)
    if levels and max(levels.values()) < _MIN_VISIBLE_PEAK_LEVEL:
        # Its wall hides the drink, or it was first seen late. Either way a whole filling is the better estimate.
        track, levels = _fill_to_usual_level(track, levels), {}
    groups = _split_at_refills(track, levels or _drop_interruptions(track, _measure_amounts(track)))
    if track.is_drink and not levels:
        # Nothing shows how much was left, and an empty cup only separates the fillings.
        filled_groups = ({index: amount for index, amount in group.items() if amount} for group in groups)
        return [_build_helping(track, group, view_minutes) for group in filled_groups]
    *refilled, last = (_build_helping(track, group, view_minutes) for group in groups)
    # What was on the dish when it was refilled is part of the next helping, and must not count twice.
    return [*(replace(helping, was_refilled=True, end_probability=1.0) for helping in refilled), last]


def _fill_to_usual_level(track: Track, levels: Mapping[int, float]) -> Track:
    """Return the cup `track` with its amounts scaled from `levels` to the usual one, wherever it is not empty."""
    filled_dishes = {
        index: replace(dish, items=scale_items(dish.items, USUAL_DRINK_LEVEL / level))
        for index, dish in track.observations.items()
        if (level := levels.get(index))
    }
    return Track(track.observations | filled_dishes)


def _read_drink_levels(track: Track) -> dict[int, float]:
    """Return a cup's level by view index, for the views in which it was read or is empty. Empty if none was read."""
    observations = track.observations
    if not (track.is_drink and any(dish.drink_level and dish.grams for dish in observations.values())):
        return {}
    levels = {index: dish.drink_level if dish.grams else 0.0 for index, dish in observations.items()}
    return {index: level for index, level in levels.items() if level is not None}


def _measure_amounts(track: Track) -> dict[int, float]:
    """Return the amount of food by view index, in a unit that is consistent within `track`.

    The grams of a scalable track are for one width of its vessel, and so are free of the error in each view's scale.
    Those of log format 1 are shrunk towards a typical portion, so the area that food covers takes their place.
    """
    observations = track.observations
    if track.is_drink:
        return {index: float(dish.grams > 0) for index, dish in observations.items()}
    has_areas = all(
        track.is_vessel_view(dish) and dish.food_area_fraction for dish in observations.values() if dish.items
    )
    if has_areas and not track.is_scalable:
        return {index: dish.food_area_fraction if dish.grams else 0.0 for index, dish in observations.items()}
    return {index: dish.grams for index, dish in observations.items()}


def _drop_interruptions(track: Track, amounts: Mapping[int, float]) -> dict[int, float]:
    """Return `amounts` without the views of another vessel, between two that show the dish unchanged.

    A refilled dish is arranged anew, so the same look with the same amount is the same helping, except in a cup.
    """
    kept = dict(amounts)
    full_indices: list[int] = []
    low_indices: list[int] = []
    for index, amount in amounts.items():
        dish = track.observations[index]
        served = max((amounts[full_index] for full_index in full_indices), default=0)
        served_items = [item for full_index in full_indices for item in track.observations[full_index].items]
        has_other_food = compute_food_overlap(dish.items, served_items) < _MIN_LEFTOVER_FOOD_OVERLAP
        if amount <= _MAX_EMPTY_FRACTION * served or (has_other_food and amount < _MIN_RETURNED_FRACTION * served):
            low_indices.append(index)
            continue
        if low_indices and not track.is_drink:
            for earlier_index in full_indices[-2:]:
                earlier = track.observations[earlier_index]
                similarity = compute_cosine_similarity(dish.appearance_embedding, earlier.appearance_embedding)
                smaller, larger = sorted((amount, amounts[earlier_index]))
                if similarity >= _MIN_RETURNED_SIMILARITY and smaller >= _MIN_RETURNED_FRACTION * larger:
                    kept = {key: value for key, value in kept.items() if key not in low_indices}
        full_indices.append(index)
        low_indices = []
    return kept


def _split_at_refills(track: Track, amounts: Mapping[int, float]) -> list[dict[int, float]]:
    """Return the part of `amounts` that belongs to each helping.

    An increase is a refill only after two low views, since a hand or another vessel may explain one, and only if the
    next view confirms it. An increase that is not confirmed is omitted.
    """
    reliabilities = compute_reliabilities([track.observations[index] for index in amounts])
    reliable_indices = np.array(list(amounts))[reliabilities >= _MIN_REFILL_RELIABILITY].tolist()
    next_amounts = dict(zip(reliable_indices, [*map(amounts.__getitem__, reliable_indices[1:]), 0.0], strict=True))
    groups: list[dict[int, float]] = [{}]
    earlier: list[float] = []
    for view_index, amount in amounts.items():
        if view_index in next_amounts:
            if served := max(earlier, default=0):
                remaining = max(earlier[-2:])
                is_low = remaining < _MAX_FRACTION_BEFORE_REFILL * served
                if is_low and amount > remaining + _MIN_REFILL_FRACTION * served:
                    if next_amounts[view_index] <= remaining + _MIN_CONFIRMING_FRACTION * served:
                        continue
                    groups.append({})
                    earlier = []
            earlier.append(amount)
        groups[-1][view_index] = amount
    return groups


def _score_continuity(earlier: DishObservation, later: DishObservation) -> float:
    """Return how far `later` shows the foods of `earlier` in the same position, from 0 to 1."""
    return float(
        np.interp(measure_displacement(later.box, earlier.box), _CONTINUOUS_DISPLACEMENT_RAMP, (1, 0))
        * np.interp(compute_food_overlap(later.items, earlier.items), _CONTINUOUS_OVERLAP_RAMP, (0, 1))
    )


def _build_helping(track: Track, amounts: Mapping[int, float], view_minutes: Sequence[float]) -> Helping:
    """Return the helping that the views of `track` in `amounts` show, from the first with food on."""
    first_index = next(index for index, amount in amounts.items() if amount)
    view_indices = tuple(index for index in amounts if index >= first_index)
    dishes = [track.observations[index] for index in view_indices]
    series = AmountSeries(
        minutes=np.array([view_minutes[index] for index in view_indices]),
        amounts=np.array([amounts[index] for index in view_indices]),
        visibilities=compute_visibilities(dishes),
        reliabilities=compute_reliabilities(dishes),
        weights=compute_view_weights(dishes),
        embeddings=normalize_embeddings([dish.appearance_embedding for dish in dishes]),
        continuities=np.array([0, *(_score_continuity(*pair) for pair in pairwise(dishes))]),
    )
    consumption = estimate_consumption(series)
    views = [dish.items for dish in dishes]
    position = select_representative_view(views, consumption.served_weights)
    leftovers = map(scale_items, views, consumption.leftover_weights.tolist())
    visible_fraction = consumption.served_weights @ [dish.visible_fraction for dish in dishes]
    return Helping(
        track=track,
        view_index=view_indices[position],
        items=pool_items(views, consumption.served_weights, views[position]),
        view_indices=view_indices,
        remaining_fraction=consumption.remaining_fraction,
        end_probability=consumption.end_probability,
        leftovers=tuple(item for items in leftovers for item in items),
        is_cut_off=bool(visible_fraction < _MIN_VISIBLE_FRACTION),
    )
