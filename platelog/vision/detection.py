"""Detects dishes in the outputs of the `scene` signature.

A dish is a vessel together with its food, a food that is held or lies loose, or a pack.
"""

from collections.abc import Mapping

import numpy as np

from platelog.schemas.records import (
    DISH_KINDS,
    PACKS,
    ActivityProbabilities,
    Box,
    DishDetection,
    OwnerProbabilities,
    ScenePrediction,
)

FULL_IMAGE_BOX = Box(0.0, 0.0, 1.0, 1.0)
MAX_DISHES = 8

_MEAL_IN_VIEW_THRESHOLD = 0.5
_MIN_VOTER_PROBABILITY = 0.3
_AGREEMENT_IOU = 0.5
_PACK_AGREEMENT_IOU = 0.65  # Packs stand side by side, and a box around two has an IoU of 0.5 with each.
_DUPLICATE_OVERLAP = 0.7  # As a fraction of the smaller box.
# A detection needs votes from this fraction of the patches that it covers, and at least this total weight.
_MIN_VOTE_FRACTION = 0.35
_MIN_VOTE_WEIGHT = 1.2
_SCORE_PRIOR_PATCHES = 2  # Lowers the score of a dish that covers few patches.
_MIN_SCORE = 0.25  # For heads with owners. Those of format 1 have a coarser grid, and so lower scores.


def postprocess_scene(outputs: Mapping[str, np.ndarray]) -> ScenePrediction:
    """Return the scene prediction for one image's `outputs` of the `scene` signature."""
    detections = detect_dishes(
        outputs["on_dish"], outputs["dish_sides"], outputs["dish_kinds"], outputs.get("dish_owners")
    )
    if not detections and outputs["meal_in_view"] > _MEAL_IN_VIEW_THRESHOLD:  # A close-up without a visible rim.
        detections = (DishDetection("loose", FULL_IMAGE_BOX),)
    eating, drinking, handling = (float(outputs[name]) for name in ("eating", "drinking", "handling"))
    if "activities" not in outputs:
        return ScenePrediction(eating, detections, drinking, handling)
    activities = ActivityProbabilities(*outputs["activities"].tolist())
    return ScenePrediction(eating, detections, drinking, handling, activities, float(outputs["held_food"]))


def compute_patch_centers(side: int) -> np.ndarray:
    """Return x and y of each cell of a square grid, [side, side, 2], as fractions of its width."""
    coordinates = (np.arange(side) + 0.5) / side
    return np.stack(np.meshgrid(coordinates, coordinates), -1)


def detect_dishes(
    dish_probabilities: np.ndarray,
    side_distances: np.ndarray,
    kind_probabilities: np.ndarray,
    owner_probabilities: np.ndarray | None = None,
) -> tuple[DishDetection, ...]:
    """Return up to MAX_DISHES detections, largest first, by greedily clustering the boxes that patches vote for.

    The arguments hold, for each patch of a square grid: the probability that it lies on a dish, its distances to that
    dish's left, top, right and bottom, the probability of each of DISH_KINDS, and that of each owner.
    """
    centers = compute_patch_centers(len(dish_probabilities))
    is_voter = dish_probabilities > _MIN_VOTER_PROBABILITY
    boxes = np.concatenate([centers - side_distances[..., :2], centers + side_distances[..., 2:]], -1)
    boxes = boxes[is_voter].clip(0, 1)
    weights = dish_probabilities[is_voter].astype(float)  # Set to 0 once a patch has joined a cluster.
    is_pack = np.isin(np.take(DISH_KINDS, kind_probabilities[is_voter].argmax(1)), PACKS)
    agreement = compute_iou(boxes[:, None], boxes) > np.where(is_pack[:, None], _PACK_AGREEMENT_IOU, _AGREEMENT_IOU)

    detections: list[DishDetection] = []
    while weights.any():
        seed = np.argmax((agreement @ weights) * (weights > 0))
        votes = agreement[seed] * weights
        box = np.average(boxes, 0, votes)
        covered_patch_count = np.pi / 4 * _compute_area(box) * dish_probabilities.size  # By the inscribed ellipse.
        has_support = votes.sum() > max(_MIN_VOTE_FRACTION * covered_patch_count, _MIN_VOTE_WEIGHT)
        support = np.tanh(votes.sum() / (covered_patch_count + _SCORE_PRIOR_PATCHES))
        score = float(np.average(weights, weights=votes) * support)
        if has_support and (score >= _MIN_SCORE or owner_probabilities is None) and _is_distinct(box, detections):
            kind = DISH_KINDS[np.argmax(votes @ kind_probabilities[is_voter])]
            owners = None
            if owner_probabilities is not None:
                owners = OwnerProbabilities(*np.average(owner_probabilities[is_voter], 0, votes).round(3).tolist())
            detections.append(DishDetection(kind, Box(*box.tolist()), score, owners))
        weights[votes > 0] = 0
    detections.sort(key=lambda detection: -detection.box.width * detection.box.height)
    return tuple(detections[:MAX_DISHES])


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of two broadcastable arrays of boxes [..., 4]."""
    intersection = _compute_intersection_area(first, second)
    return intersection / (_compute_area(first) + _compute_area(second) - intersection)


def _is_distinct(box: np.ndarray, detections: list[DishDetection]) -> bool:
    other_boxes = np.reshape([detection.box for detection in detections], (-1, 4))
    smaller_areas = np.minimum(_compute_area(box), _compute_area(other_boxes))
    return bool((_compute_intersection_area(box, other_boxes) < _DUPLICATE_OVERLAP * smaller_areas).all())


def _compute_area(boxes: np.ndarray) -> np.ndarray:
    return np.prod((boxes[..., 2:] - boxes[..., :2]).clip(0), -1)


def _compute_intersection_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    return _compute_area(np.concatenate([top_left, bottom_right], -1))
