"""A continuous-time hidden Markov model of the wearer's activity, with one step for each epoch.

A frame shows only a part of an activity: during a meal, many frames show a wall or a companion. So each activity emits
several appearances, and a frame without food is weak evidence against a meal. All evidence is in units of looks: one
look is one frame that stands for at least `LOOK_DURATION` of wear, and that resembles no other frame.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm
from scipy.special import expit, logit

from platelog.diet.epochs import EPOCH_DURATION, Epoch
from platelog.schemas.records import ACTIVITIES, DRINK_CONTAINERS, ActivityProbabilities, ScenePrediction, TimedFrame

EATING, DRINKING, PREPARING, SHOPPING, OTHER = range(len(ACTIVITIES))
LOOK_DURATION = timedelta(seconds=15)

# The mean number of minutes until the activity of the row changes to that of the column.
_TRANSITION_MINUTES = np.array(
    [
        [np.inf, 300, 200, 600, 20],
        [300, np.inf, 600, 600, 25],
        [60, 400, np.inf, 600, 25],
        [400, 600, 600, np.inf, 20],
        [400, 240, 300, 600, np.inf],
    ]
)
# For each activity, the fraction of its frames with each appearance. `table` is a scene of eating without visible food.
_APPEARANCE_FRACTIONS = np.array(
    [
        # food, table, drink, preparing, shopping, other
        [0.360, 0.250, 0.100, 0.090, 0.010, 0.190],
        [0.008, 0.180, 0.530, 0.010, 0.012, 0.260],
        [0.012, 0.010, 0.018, 0.740, 0.020, 0.200],
        [0.010, 0.010, 0.050, 0.030, 0.680, 0.220],
        [0.004, 0.016, 0.010, 0.020, 0.010, 0.940],
    ]
)
_APPEARANCE_PRIORS = np.array([0.06, 0.1, 0.12, 0.2, 0.1, 0.42])
"""The appearances' frequencies that the scene model's probabilities assume."""
_CUP_DRINK_FRACTION = 0.8  # Of the probability of `other`, if a cup is certainly in view.

# Distances are the RMS difference of two frames' layouts. Unrelated frames are about 300 apart.
_MOTIONLESS_DISTANCE = 6
_SIMILAR_DISTANCE = 150
_SIMILAR_REDUNDANCY = 0.25  # So that any number of similar frames within minutes add up to four looks.
_SIMILARITY_DECAY_SECONDS = 180
_MAX_REDUNDANCY_LAG = 60  # In looks.
_UNEVALUATED_WEIGHT = 0.3  # Of a frame that only the frame classifier has scored.

_HELD_FOOD_LOOKS = 1.5
_HELD_FOOD_MAX_GAP = timedelta(minutes=5)
_SHRUNK_AREA_RATIO = 0.75

_CONFIDENCE_TEMPERATURE = 1.5  # Minimises the log loss of the episodes of real and composite days.
_MIN_PROBABILITY = 1e-9


class Observation(NamedTuple):
    """Consecutive `frames` of `epoch`, and the `scene` predicted for `view`, which is one of them. It may be None."""

    epoch: Epoch
    frames: Sequence[TimedFrame]
    view: TimedFrame
    scene: ScenePrediction | None


def estimate_activities(scene: ScenePrediction) -> ActivityProbabilities:
    """Return the activities of `scene`. For models without that head they follow from the three separate scores."""
    if scene.activities:
        return scene.activities
    eating = scene.eating * (1 - scene.handling)
    drinking = scene.drinking * (1 - scene.handling - eating)
    other = 1 - scene.handling - eating - drinking
    return ActivityProbabilities(eating, drinking, scene.handling / 2, scene.handling / 2, other)


def compute_log_likelihoods(view: TimedFrame, scene: ScenePrediction | None) -> np.ndarray:
    """Return the log likelihood of one look at `view` under each activity, relative to that under `other`."""
    likelihoods = _APPEARANCE_FRACTIONS @ (_compute_appearance(view.frame.food_score, scene) / _APPEARANCE_PRIORS)
    return np.log(likelihoods / likelihoods[OTHER])


def compute_posteriors(observations: Sequence[Observation]) -> dict[int, np.ndarray]:
    """Return the probability of each activity by epoch index, given all `observations`, which are in time order.

    The activity is `other` one epoch before the first observation, and one epoch after the last.
    """
    log_likelihoods: dict[int, np.ndarray] = {}
    weights = np.maximum(_count_looks(observations), _HELD_FOOD_LOOKS * _find_eaten_held_food(observations))
    for (epoch, _, view, scene), weight in zip(observations, weights, strict=True):
        evidence = weight * compute_log_likelihoods(view, scene) if weight else np.zeros(len(ACTIVITIES))
        log_likelihoods[epoch.index] = log_likelihoods.get(epoch.index, 0) + evidence
    indices = list(log_likelihoods)
    likelihoods = np.exp(list(log_likelihoods.values()))
    transitions = [_compute_transitions(later - earlier) for earlier, later in pairwise(indices)]

    forward = [_compute_transitions(1)[OTHER] * likelihoods[0]]
    for transition, likelihood in zip(transitions, likelihoods[1:], strict=True):
        forward.append(forward[-1] @ transition * likelihood / forward[-1].sum())
    backward = [_compute_transitions(1)[:, OTHER]]
    for transition, likelihood in zip(transitions[::-1], likelihoods[:0:-1], strict=True):
        backward.append(transition @ (backward[-1] * likelihood) / backward[-1].sum())
    joint = np.array(forward) * backward[::-1]
    return dict(zip(indices, joint / joint.sum(1, keepdims=True), strict=True))


def calibrate_confidence(posterior: float) -> float:
    """Return the confidence of an episode whose activity peaks at `posterior`.

    The model takes looks for independent, so its posteriors are too extreme.
    """
    return float(expit(logit(np.clip(posterior, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)) / _CONFIDENCE_TEMPERATURE))


@lru_cache(maxsize=256)
def _compute_transitions(epoch_count: int) -> np.ndarray:
    """Return the probability that the activity of each row has become that of each column after `epoch_count`."""
    rates = 1 / _TRANSITION_MINUTES
    return expm((rates - np.diag(rates.sum(1))) * (epoch_count * EPOCH_DURATION / timedelta(minutes=1)))


def _compute_appearance(food_score: float, scene: ScenePrediction | None) -> np.ndarray:
    """Return the probability of each column of `_APPEARANCE_FRACTIONS`."""
    if scene is None:  # Also if the scene model failed: an unmeasured meal is better than a lost one.
        return np.array([food_score**2, 0, 0, 0, 0, 1 - food_score**2])
    eating, drinking, preparing, shopping, other = estimate_activities(scene)
    food = eating * scene.shows_food * np.sqrt(food_score)
    cup_score = max((dish.score for dish in scene.dishes if dish.kind == "cup"), default=0)
    cup = other * _CUP_DRINK_FRACTION * cup_score
    return np.array([food, eating - food, drinking + cup, preparing, shopping, other - cup])


def _count_looks(observations: Sequence[Observation]) -> np.ndarray:
    """Return the number of independent looks in each of `observations`.

    Looks that resemble each other or share a scene prediction are partly redundant, and motionless ones wholly.
    """
    looks = [
        (index, frame, size)
        for index, observation in enumerate(observations)
        for frame, size in _sample_looks(observation.frames)
    ]
    if not looks:
        return np.zeros(len(observations))
    owners, frames, sizes = zip(*looks, strict=True)
    owner_indices, look_sizes = np.array(owners), np.array(sizes)
    seconds = np.array([frame.captured_at.timestamp() for frame in frames])
    layouts = np.array([frame.frame.statistics.layout for frame in frames], float)
    multiplicities = np.ones(len(looks))
    squared_steps = np.mean(np.diff(layouts, axis=0) ** 2, 1)
    largest_steps = np.zeros(len(looks))  # Between each look and the one `lag` later.
    for lag in range(1, min(len(looks), _MAX_REDUNDANCY_LAG + 1)):
        squared_distances = np.mean((layouts[lag:] - layouts[:-lag]) ** 2, 1)
        ages = (seconds[lag:] - seconds[:-lag]) / _SIMILARITY_DECAY_SECONDS
        similarities = np.exp(-squared_distances / _SIMILAR_DISTANCE**2 - ages)
        similarities[owner_indices[lag:] == owner_indices[:-lag]] = 1
        largest_steps = np.maximum(largest_steps[:-1], squared_steps[lag - 1 :])
        is_motionless = np.exp(-largest_steps / _MOTIONLESS_DISTANCE**2)
        redundancies = np.maximum(is_motionless, _SIMILAR_REDUNDANCY * similarities)
        multiplicities[lag:] += redundancies * look_sizes[:-lag]
        multiplicities[:-lag] += redundancies * look_sizes[lag:]
    counts = np.bincount(owner_indices, look_sizes / multiplicities, len(observations))
    return counts * [_get_trust(observation) for observation in observations]


def _get_trust(observation: Observation) -> float:
    """Return the weight of a look in `observation`."""
    if observation.scene or observation.epoch.passed_classifier:
        return 1
    return 0 if observation.epoch.is_stationary else _UNEVALUATED_WEIGHT


def _sample_looks(frames: Sequence[TimedFrame]) -> list[tuple[TimedFrame, float]]:
    """Return a frame for each `LOOK_DURATION` of wear in `frames`, with the fraction of a look that it stands for."""
    looks: list[tuple[TimedFrame, float]] = []
    for frame in frames:
        size = min(1, frame.sampling_interval / LOOK_DURATION)
        if looks and looks[-1][1] + size <= 1:
            looks[-1] = looks[-1][0], looks[-1][1] + size
        elif size:
            looks.append((frame, size))
    return looks


def _find_eaten_held_food(observations: Sequence[Observation]) -> np.ndarray:
    """Return the mask of the `observations` of food in the hand that came back into view or shrank, however briefly."""
    is_eaten = np.zeros(len(observations), bool)
    areas = {index: area for index, item in enumerate(observations) if (area := _measure_held_area(item.scene))}
    for earlier_index, later_index in pairwise(areas):
        earlier, later = observations[earlier_index].view, observations[later_index].view
        elapsed = later.captured_at - earlier.captured_at
        passed = (item for item in observations[earlier_index : later_index + 1] if item.epoch.passed_classifier)
        frames = (frame for item in passed for frame in item.frames)
        between = (frame for frame in frames if earlier.captured_at <= frame.captured_at < later.captured_at)
        in_view_duration = sum((frame.wear_duration for frame in between), timedelta())
        has_shrunk = areas[later_index] < _SHRUNK_AREA_RATIO * areas[earlier_index]
        if elapsed <= _HELD_FOOD_MAX_GAP and (in_view_duration < elapsed or has_shrunk):
            is_eaten[[earlier_index, later_index]] = True
    return is_eaten


def _measure_held_area(scene: ScenePrediction | None) -> float:
    """Return the fraction of the frame that the largest food covers, or 0 if none is in the hand."""
    dishes = scene.dishes if scene and scene.shows_held_food else ()
    return max((dish.box.width * dish.box.height for dish in dishes if dish.kind not in DRINK_CONTAINERS), default=0)
