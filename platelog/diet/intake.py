"""Estimates what the wearer was served and left in a meal, without the dishes of companions and serving dishes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt
from statistics import median_high

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.diet.compartments import join_compartments
from platelog.diet.evidence import score_helping
from platelog.diet.food_votes import drop_outvoted_foods
from platelog.diet.helpings import Helping, split_helpings
from platelog.diet.item_pooling import scale_items
from platelog.diet.mixtures import sum_kcal
from platelog.diet.ownership import pool_owner_probabilities
from platelog.diet.similarity import compute_food_overlap
from platelog.diet.track_scale import find_reference_plates, pool_track_width, scale_track
from platelog.diet.tracks import Track, View, track_dishes
from platelog.schemas.records import Item, OwnerProbabilities, VesselPooling

_MIN_TRACKED_VISIBLE_FRACTION = 0.4
_MEAL_END_RAMP = (0.08, 0.2)  # The fraction eaten of all food on the table. Less may be an occluded side dish.
_MIN_SEEN_END_PROBABILITY = 0.75
_REMAINING_FRACTION_STD = 0.1  # For a full dish. It falls to 0 for an empty one.
_MIN_OTHER_FOOD_KCAL = 100
_MIN_STABLE_TRACK_LENGTH = 3
_INITIAL_VIEW_COUNT = 3
_PLATE_KINDS = ("plate", "bowl")
_SERVING_DISH_GRAMS = 1300
_LIKELY_SERVING_DISH_GRAMS = 650  # Applies to a wide dish, and to one behind the wearer's own plate.
_SERVING_DISH_WIDTH_CM = 40
_MIN_OWN_PLATE_RATIO, _MAX_OWN_PLATE_RATIO = 0.15, 0.6  # Grams on the wearer's plate over grams on a serving dish.
_MIN_SAME_FOOD_OVERLAP = 0.5
_EPSILON_KCAL = 1e-9
_MIN_SHARED_KCAL_RATIO = 0.5  # A shared dish with less of the energy of the wearer's own is a side, such as bread.
# Each ramp is a pair of input values and the pair of factors that they map to.
_OWNERSHIP_RAMP = (0.3, 0.7), (0.3, 1)  # The probability that a dish has the owner that it is counted for.
_PRESENCE_RAMP = (0.1, 0.4), (0.4, 1)  # The fraction of the views with food that show a dish of the wearer's.
_NEAREST_DISH_RAMP = (0.42, 0.58), (0.3, 1)  # The bottom of the lowest box, as a fraction of the image height.
_HELPING_WEIGHT_RAMP = (1, 3), (0.5, 1)  # By its number of views, so that a stray frame does not void a meal.
_DOUBTFUL_HELPING_RAMP = (0.1, 0.3), (0, 1)  # A helping's evidence, and the fraction of it that counts.


@dataclass(frozen=True)
class Portion:
    """One food of one helping."""

    helping_number: int
    """Starts at 1."""
    view_index: int
    item: Item
    remaining_fraction: float
    """The fraction of `item` in the last views."""
    end_probability: float
    """The probability that `remaining_fraction` was left, and not eaten later."""
    vessel_factor: float = 1.0
    vessel_interval_factor: float = 1.0
    """These two factors of `VesselPooling` are included in `item`."""

    @property
    def leftover_grams(self) -> float | None:
        """The expected grams left, or None if the end of the helping was not seen at all."""
        return self.item.grams * self.remaining_fraction * self.end_probability if self.end_probability else None

    @property
    def leftover_fraction_std(self) -> float:
        """The standard deviation of the fraction of `item` that was left."""
        end_variance = (1 - self.end_probability) * self.remaining_fraction**2
        return sqrt(self.end_probability * (end_variance + self.remaining_fraction * _REMAINING_FRACTION_STD**2))


@dataclass(frozen=True)
class MealIntake:
    helpings: list[Helping]
    portions: list[Portion]
    flags: list[str]
    evidence: float
    """How well the views support the amounts of food, from 0 to 1. It is 0 without food, whatever the drinks."""
    recognized_items: list[Item]
    """The foods and drinks that may be the wearer's, counted or not, in descending order of evidence."""

    def apply_poolings(self, poolings: Sequence[VesselPooling]) -> "MealIntake":
        """Return the intake with `poolings` applied to the portions whose scale is guessed."""
        poolings_by_helping = {pooling.helping: pooling for pooling in poolings}
        portions = []
        for portion in self.portions:
            _, factor, interval_factor = poolings_by_helping.get(portion.helping_number, (0, 1.0, 1.0))
            if portion.item.scale == "known":
                factor = interval_factor = 1.0
            (item,) = scale_items([portion.item], factor)
            item = replace(item, log_interval_half_width=item.log_interval_half_width * interval_factor)
            portions.append(replace(portion, item=item, vessel_factor=factor, vessel_interval_factor=interval_factor))
        return replace(self, portions=portions)


def estimate_intake(
    views: Sequence[View],
    shared_dish_share: float | None,
    catalogue: Catalogue,
    plate_cm: float | None = None,
    view_minutes: Sequence[float] | None = None,
    lighting_scores: Sequence[float] | None = None,
) -> MealIntake:
    """Return the wearer's portions in `views`, and the evidence and flags that qualify them.

    `shared_dish_share` is the wearer's fraction of a dish that several people eat from directly. With None, such a
    meal has no evidence. `plate_cm` is the width of the wearer's plate. `view_minutes` has the time of each view, and
    `lighting_scores` its `score_lighting`. By default the views are a minute apart and well lit.
    """
    minutes = view_minutes or range(len(views))
    tracks = track_dishes([_select_visible_dishes(view) for view in join_compartments(views)])
    owners = {track: pool_owner_probabilities(track, views) for track in tracks}
    reachable_tracks = [track for track in tracks if not owners[track].is_companions]
    stable_tracks = [track for track in reachable_tracks if not _is_singleton(track, reachable_tracks)]
    own_tracks, shared_tracks, serving_tracks = _partition_tracks(stable_tracks, owners, catalogue)
    reference_plates = find_reference_plates(own_tracks)

    scores: dict[Helping, float] = {}
    for track in own_tracks + shared_tracks:
        scaled_track = drop_outvoted_foods(scale_track(track, views, reference_plates, plate_cm), minutes)
        wearer, _, shared = owners[track]
        ownership = float(np.interp(wearer + shared * (track in shared_tracks), *_OWNERSHIP_RAMP))
        for helping in split_helpings(scaled_track, minutes):
            score = ownership * score_helping(helping, lighting_scores or [1.0] * len(views))
            share = shared_dish_share if shared_dish_share and track in shared_tracks else 1.0
            scores[replace(helping, items=scale_items(helping.items, share))] = score
    helpings, doubtful_kcal = _discount_doubtful_helpings(scores, catalogue)
    evidence = _pool_evidence(scores, catalogue) * _score_presence(own_tracks, shared_tracks, tracks)
    if shared_tracks and not shared_dish_share:
        helpings, evidence = [], 0.0

    portions = []
    for helping_number, helping in enumerate(helpings, 1):
        end_probability = _estimate_end_probability(helping, helpings)
        for item, grams in zip(helping.items, helping.compute_leftover_grams(), strict=True):
            remaining_fraction = grams and grams / item.grams
            portions.append(Portion(helping_number, helping.view_index, item, remaining_fraction, end_probability))
    singleton_dishes = [track.last_observation for track in reachable_tracks if track not in stable_tracks]
    other_kcal = [doubtful_kcal, *(sum_kcal(dish.items, catalogue) for dish in singleton_dishes)]
    flags = {
        "end_not_seen": any(
            portion.end_probability < _MIN_SEEN_END_PROBABILITY and not portion.item.is_assumed_drink
            for portion in portions
        ),
        "second_helping": any(helping.was_refilled for helping in helpings),
        "dish_cut_off": any(helping.is_cut_off for helping in helpings),
        "other_food_seen": max(other_kcal) > _MIN_OTHER_FOOD_KCAL,
        "companions_dish": any(_has_food(track) for track in tracks if track not in reachable_tracks),
        "serving_dish": bool(serving_tracks),
        "shared_dish": bool(shared_tracks),
    }
    recognized_items = [
        item for helping in sorted(scores, key=lambda helping: -scores[helping]) for item in helping.items
    ]
    return MealIntake(
        helpings, portions, [flag for flag, is_set in flags.items() if is_set], evidence, recognized_items
    )


def _select_visible_dishes(view: View) -> View:
    return [dish for dish in view if dish.visible_fraction >= _MIN_TRACKED_VISIBLE_FRACTION]


def _partition_tracks(
    tracks: Sequence[Track], owners: Mapping[Track, OwnerProbabilities], catalogue: Catalogue
) -> tuple[list[Track], list[Track], list[Track]]:
    """Return the wearer's own dishes, those that several people eat from, and those that are only served from."""
    tracks = [track for track in tracks if not _is_poured(track, tracks)]
    large_tracks = [track for track in tracks if _is_serving_dish(track, tracks)]
    common_tracks = [
        track for track in tracks if track in large_tracks or (owners[track].shared > owners[track].wearer)
    ]
    own_tracks = [track for track in tracks if track not in common_tracks]
    common_tracks = list(filter(_has_food, common_tracks))
    own_items = [item for track in own_tracks if not track.is_drink for item in track.items]
    if not own_items:
        return own_tracks, common_tracks, []

    def sum_initial_kcal(summed_tracks: Sequence[Track]) -> float:
        return sum(
            sum_kcal(track.items, catalogue) / sum(item.grams for item in track.items) * _estimate_initial_grams(track)
            for track in filter(_has_food, summed_tracks)
        )

    # Food that never reaches the wearer's plate, from a dish that the detector finds shared, is eaten directly.
    shared_tracks = [
        track
        for track in common_tracks
        if owners[track].shared > 0.5
        and compute_food_overlap(own_items, track.items) < _MIN_SAME_FOOD_OVERLAP
        and compute_food_overlap(track.items, own_items) < _MIN_SAME_FOOD_OVERLAP
    ]
    if sum_initial_kcal(shared_tracks) < _MIN_SHARED_KCAL_RATIO * sum_initial_kcal(own_tracks):
        shared_tracks = []
    return own_tracks, shared_tracks, [track for track in common_tracks if track not in shared_tracks]


def _is_poured(track: Track, tracks: Sequence[Track]) -> bool:
    """Return whether `track` is a pack whose drink is also in a cup among `tracks`, where it counts."""
    cup_items = [item for other in tracks if other.is_drink and not other.is_pack for item in other.items]
    return track.is_pack and compute_food_overlap(track.items, cup_items) > _MIN_SAME_FOOD_OVERLAP


def _discount_doubtful_helpings(scores: Mapping[Helping, float], catalogue: Catalogue) -> tuple[list[Helping], float]:
    """Return the helpings in `scores`, with the foods of little evidence faded out, and the kcal that this removes."""
    helpings, removed_kcal = [], 0.0
    for helping, score in scores.items():
        factor = 1.0 if helping.track.is_drink else float(np.interp(score, *_DOUBTFUL_HELPING_RAMP))
        removed_kcal += (1 - factor) * sum_kcal(helping.items, catalogue)
        if factor:
            helpings.append(replace(helping, items=scale_items(helping.items, factor)))
    return helpings, removed_kcal


def _pool_evidence(scores: Mapping[Helping, float], catalogue: Catalogue) -> float:
    """Return the mean of the `scores` of the helpings of food, weighted by energy and views, or 0 without any."""
    foods = [helping for helping in scores if not helping.track.is_drink]
    weights = np.array([sum_kcal(helping.items, catalogue) + _EPSILON_KCAL for helping in foods])
    weights *= np.interp([len(helping.view_indices) for helping in foods], *_HELPING_WEIGHT_RAMP)
    return float(np.average([scores[helping] for helping in foods], weights=weights)) if foods else 0.0


def _score_presence(own_tracks: Sequence[Track], shared_tracks: Sequence[Track], tracks: Sequence[Track]) -> float:
    """Return less than 1 if `own_tracks` may be companions' dishes.

    That is so if few of the views of the food in `tracks` show them or `shared_tracks`, or if they are always high in
    the image: the wearer's food is then in front of them, and was missed.
    """

    def count_views(counted_tracks: Sequence[Track]) -> int:
        return len({index for track in filter(_has_food, counted_tracks) for index in track.observations})

    view_fraction = count_views([*own_tracks, *shared_tracks]) / max(1, count_views(tracks))
    bottoms = (dish.box.bottom for track in filter(_has_food, own_tracks) for dish in track.observations.values())
    return float(np.interp(view_fraction, *_PRESENCE_RAMP) * np.interp(max(bottoms, default=1), *_NEAREST_DISH_RAMP))


def _is_singleton(track: Track, tracks: Sequence[Track]) -> bool:
    """Return whether the dish appears once, beside a long track: a false detection, or a dish that is handed past."""
    if len(track.observations) > 1:
        return False
    (view_index,) = track.observations
    return any(
        view_index in other.observations and len(other.observations) >= _MIN_STABLE_TRACK_LENGTH for other in tracks
    )


def _is_serving_dish(track: Track, tracks: Sequence[Track]) -> bool:
    """Return whether the dish of `track` holds food for several people."""
    grams = _estimate_initial_grams(track)
    is_behind_own_plate = any(
        other.kind in _PLATE_KINDS
        and _MIN_OWN_PLATE_RATIO * grams < _estimate_initial_grams(other) < _MAX_OWN_PLATE_RATIO * grams
        and _is_nearer(other, track)
        for other in tracks
    )
    is_wide = pool_track_width(track).width_cm > _SERVING_DISH_WIDTH_CM and track.kind in _PLATE_KINDS
    return grams > (_LIKELY_SERVING_DISH_GRAMS if is_behind_own_plate or is_wide else _SERVING_DISH_GRAMS)


def _is_nearer(track: Track, other: Track) -> bool:
    """Return whether `track` is lower in the image than `other` in their first common view. False without one."""
    common_indices = track.observations.keys() & other.observations.keys()
    if not common_indices:
        return False
    view_index = min(common_indices)
    box, other_box = track.observations[view_index].box, other.observations[view_index].box
    return box.top + box.bottom > other_box.top + other_box.bottom


def _has_food(track: Track) -> bool:
    return bool(_estimate_initial_grams(track)) and not track.is_drink


def _estimate_initial_grams(track: Track) -> float:
    """Return the median grams of the first views of `track` that show food, or 0 if none does."""
    grams = [dish.grams for dish in track.observations.values() if dish.items]
    return median_high(grams[:_INITIAL_VIEW_COUNT]) if grams else 0.0


def _estimate_end_probability(helping: Helping, helpings: Sequence[Helping]) -> float:
    """Return the probability that the last views of `helping` show what was left of it.

    An unchanged dish shows no end, unless other `helpings` beside it have ended: then it was left untouched. That says
    nothing of a drink, which often outlasts the food.
    """
    last_index = helping.view_indices[-1]
    concurrent = [
        other
        for other in helpings
        if abs(other.view_indices[-1] - last_index) <= 1
        and len({*other.view_indices} & {*helping.view_indices}) > 1
        and not (other.track.is_drink or other.track.is_pack or other.was_refilled)
    ]
    if helping not in concurrent:
        return helping.end_probability
    others = [other for other in concurrent if other is not helping]
    eaten_grams = sum(other.grams * (1 - other.remaining_fraction) * other.end_probability for other in others)
    meal_end_probability = np.interp(eaten_grams / sum(other.grams for other in concurrent), _MEAL_END_RAMP, (0, 1))
    return max(helping.end_probability, float(meal_end_probability))
