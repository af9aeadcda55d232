"""Tracks each dish through a meal's views by appearance and position, so that it counts once however it moves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy  # Subpackages load on first use, so commands that need none start faster.

from platelog.diet.similarity import (
    compute_cosine_similarity,
    compute_food_overlap,
    compute_name_confidence,
    measure_displacement,
)
from platelog.schemas.records import DRINK_CONTAINERS, PACKS, VESSELS, DishObservation, Item

View = Sequence[DishObservation]
"""The dishes in one key frame."""

# Two views of one dish have a cosine similarity of 0.8 or more, and two dishes from one kitchen of 0.4 to 0.75.
_ASSOCIATION_THRESHOLD = 0.85
_POSITION_BONUS = 0.08
_SAME_KIND_BONUS = 0.04
# Leftovers look less like what was served. The bonuses fade out over a ratio of amounts, and over a displacement.
_LEFTOVER_BONUS = 0.1
_LEFTOVER_RATIO_RAMP = (0.5, 0.8)
_SCRAPS_BONUS = 0.2
_SCRAPS_RATIO_RAMP = (0.1, 0.45)
_SAME_FOOD_BONUS = 0.35
_SAME_FOOD_OVERLAP_RAMP = (0.15, 0.6)  # Unrelated foods share some improbable candidates.
_SAME_FOOD_RATIO_RAMP = (1.1, 1.6)
_SAME_POSITION_RAMP = (0.08, 0.3)
_FALLBACK_WEIGHT = 0.05
_MAX_EMPTY_AREA_FRACTION = 0.04
_EMPTY_POSITION_BONUS = 1.0  # An empty vessel looks unlike the full one, so its position alone must suffice.
_EMPTY_APPEARANCE_BONUS = 0.1
_UNFILLED_TRACK_PENALTY = 0.05
# Eating adds no food, so confidently named foods that a track never had are evidence of another dish.
_NEW_FOOD_PENALTY = 0.3
_NEW_FOOD_OVERLAP_RAMP = (0.3, 0.8)
_NEW_FOOD_CONFIDENCE_RAMP = (0.2, 0.6)
_NEW_FOOD_SIMILARITY_RAMP = (0.85, 0.93)
_MAX_CONTAINER_CONFLICT = 0.8

_RELIABLE_VISIBILITY_RAMP = (0.65, 0.9)
_MIN_RELIABILITY = 0.002
_SHARED_WIDTH_LOG_STD = 0.1  # The part of a view's error that its `width_log_std` does not describe.


@dataclass(eq=False)
class Track:
    """The observations of one dish, by view index."""

    observations: dict[int, DishObservation] = field(default_factory=dict)

    @property
    def last_observation(self) -> DishObservation:
        return self.observations[max(self.observations)]

    @property
    def items(self) -> list[Item]:
        """The items of all observations."""
        return [item for dish in self.observations.values() for item in dish.items]

    @property
    def is_drink(self) -> bool:
        return is_drink_container(self.last_observation)

    @property
    def is_pack(self) -> bool:
        """Whether most observations are of a retail container."""
        return 2 * sum(dish.kind in PACKS for dish in self.observations.values()) > len(self.observations)

    @property
    def kind(self) -> str:
        """The most frequent kind of vessel among the observations, or the first one's kind if none is a vessel."""
        kinds = [dish.kind for dish in self.observations.values()]
        vessel_counts = Counter(kind for kind in kinds if kind in VESSELS)
        return max(vessel_counts, key=vessel_counts.__getitem__, default=kinds[0])

    @property
    def is_scalable(self) -> bool:
        """Whether all amounts are proportional to the cube of their dish's width, unlike those of log format 1."""
        return all(dish.width_log_std is not None for dish in self.observations.values())

    def is_vessel_view(self, dish: DishObservation) -> bool:
        """Return whether `dish` is the vessel: by its kind, or by its box if the detector missed the kind."""
        vessel_boxes = (other.box for other in self.observations.values() if other.kind in VESSELS)
        displacements = (measure_displacement(dish.box, box) for box in vessel_boxes)
        return dish.kind in VESSELS or any(displacement < _SAME_POSITION_RAMP[0] for displacement in displacements)


def track_dishes(views: Sequence[View]) -> list[Track]:
    """Return a track for each distinct dish in `views`, in order of first appearance."""
    tracks: list[Track] = []
    for view_index, view in enumerate(views):
        matches = _match_tracks(view, tracks)
        for dish_index, observation in enumerate(view):
            if dish_index in matches:
                matches[dish_index].observations[view_index] = observation
            else:
                tracks.append(Track({view_index: observation}))
    return tracks


def is_drink_container(observation: DishObservation) -> bool:
    """Return whether `observation` is a cup or a drink's pack that is empty or holds only drinks."""
    return observation.kind in DRINK_CONTAINERS and all(item.is_assumed_drink for item in observation.items)


def compute_visibilities(dishes: Sequence[DishObservation]) -> np.ndarray:
    """Return the visible fraction of each of `dishes`, relative to the best of those with food, and at most 1."""
    best_visibility = max(dish.visible_fraction for dish in [dish for dish in dishes if dish.items] or dishes)
    return np.minimum(1, np.array([dish.visible_fraction for dish in dishes]) / best_visibility)


def compute_reliabilities(dishes: Sequence[DishObservation]) -> np.ndarray:
    """Return how far each of `dishes`, the views of one dish, shows all that the best view shows: above 0, up to 1."""
    return np.interp(compute_visibilities(dishes), _RELIABLE_VISIBILITY_RAMP, (_MIN_RELIABILITY, 1))


def compute_view_weights(dishes: Sequence[DishObservation]) -> np.ndarray:
    """Return the weight of each of `dishes`, the views of one dish, from its visibility, size and uncertainty."""
    sizes = np.sqrt([dish.box.width * dish.box.height for dish in dishes])
    variances = np.array([dish.width_log_std or 0 for dish in dishes]) ** 2 + _SHARED_WIDTH_LOG_STD**2
    return compute_reliabilities(dishes) * sizes / variances


def _match_tracks(view: View, tracks: Sequence[Track]) -> dict[int, Track]:
    """Return the optimal assignment of `tracks` to the dishes of `view`, by dish index, without unmatched dishes."""
    scores = np.array([[_score_association(observation, track) for track in tracks] for observation in view])
    margins = (scores - _ASSOCIATION_THRESHOLD).clip(0).reshape(len(view), len(tracks))
    dish_indices, track_indices = scipy.optimize.linear_sum_assignment(margins, maximize=True)
    pairs = zip(dish_indices, track_indices, strict=True)
    return {dish_index: tracks[track_index] for dish_index, track_index in pairs if margins[dish_index, track_index]}


def _score_association(observation: DishObservation, track: Track) -> float:
    """Return a score that exceeds `_ASSOCIATION_THRESHOLD` if `observation` can continue `track`."""
    if is_drink_container(observation) != track.is_drink:
        return 0.0
    last = track.last_observation
    similarity = max(
        compute_cosine_similarity(observation.appearance_embedding, earlier.appearance_embedding)
        for earlier in track.observations.values()
    )
    displacement = measure_displacement(observation.box, last.box)
    is_same_kind = observation.kind == last.kind
    score = similarity + _POSITION_BONUS * np.exp(-2 * displacement) + _SAME_KIND_BONUS * is_same_kind
    # Of two candidates, food continues the track that has held food.
    score -= _UNFILLED_TRACK_PENALTY * bool(observation.items and not track.items)
    conflict = _score_new_food(observation, track) * np.interp(similarity, _NEW_FOOD_SIMILARITY_RAMP, (1, 0))
    is_container = track.is_drink or (is_same_kind and observation.kind in PACKS)
    if is_container and observation.items:
        # Its content is barely visible, so it takes any free track unless the names clearly differ.
        rank = np.exp(score - 1 - displacement - (not is_same_kind) - (not track.items))
        return _ASSOCIATION_THRESHOLD + _FALLBACK_WEIGHT * rank * (conflict < _MAX_CONTAINER_CONFLICT)
    score -= _NEW_FOOD_PENALTY * conflict
    is_empty = observation.food_area_fraction < _MAX_EMPTY_AREA_FRACTION or not observation.items
    if is_empty and observation.kind in VESSELS and track.kind in VESSELS:
        is_same_position = float(np.interp(displacement, _SAME_POSITION_RAMP, (1, 0)))
        bonus = _EMPTY_APPEARANCE_BONUS + _EMPTY_POSITION_BONUS * is_same_position
    else:
        bonus = _score_leftover(observation, track, displacement)
    # Leftovers and empty vessels take a track only from a dish that is a worse match by its appearance.
    return max(score, _ASSOCIATION_THRESHOLD + _FALLBACK_WEIGHT * (score + bonus - _ASSOCIATION_THRESHOLD))


def _score_new_food(observation: DishObservation, track: Track) -> float:
    """Return how far, from 0 to 1, `observation` holds more than scraps of foods that `track` never had."""
    if not (observation.grams and track.items):
        return 0.0
    confidence = min(compute_name_confidence(observation.items), compute_name_confidence(track.items))
    amount_ratio = observation.grams / max(dish.grams for dish in track.observations.values())
    return float(
        np.interp(compute_food_overlap(observation.items, track.items), _NEW_FOOD_OVERLAP_RAMP, (1, 0))
        * np.interp(confidence, _NEW_FOOD_CONFIDENCE_RAMP, (0, 1))
        * np.interp(amount_ratio, _SCRAPS_RATIO_RAMP, (0, 1))
    )


def _score_leftover(observation: DishObservation, track: Track, displacement: float) -> float:
    """Return the evidence that `observation` is what remains of `track`: less food, of the same kinds, in its position.

    Without it, a dish that looks different is a further course.
    """
    last = track.last_observation
    if not last.grams:
        return 0.0
    amount_ratio = observation.grams / last.grams
    is_vessel = track.is_vessel_view(last) and track.is_vessel_view(observation)
    if is_vessel and last.food_area_fraction:
        amount_ratio = np.sqrt(amount_ratio * observation.food_area_fraction / last.food_area_fraction)
    is_same_food = np.interp(compute_food_overlap(observation.items, track.items), _SAME_FOOD_OVERLAP_RAMP, (0, 1))
    same_position_bonus = _SCRAPS_BONUS * np.interp(amount_ratio, _SCRAPS_RATIO_RAMP, (1, 0))
    same_position_bonus += _SAME_FOOD_BONUS * is_same_food * np.interp(amount_ratio, _SAME_FOOD_RATIO_RAMP, (1, 0))
    bonus = _LEFTOVER_BONUS * is_vessel * np.interp(amount_ratio, _LEFTOVER_RATIO_RAMP, (1, 0))
    return float(bonus + same_position_bonus * np.interp(displacement, _SAME_POSITION_RAMP, (1, 0)))
