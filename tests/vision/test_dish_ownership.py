"""Which dishes are the wearer's, from their boxes through to a meal's intake."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.intake import estimate_intake
from platelog.schemas.records import Box, DishDetection, OwnerProbabilities
from platelog.vision.crops import Crop, compute_crop_window
from platelog.vision.dish_ownership import estimate_visible_fraction, flag_out_of_reach_dishes
from platelog.vision.segmentation import PlatePrediction
from tests.support import make_item, make_observation

OWN_PLATE = DishDetection("plate", Box(0.3, 0.6, 0.7, 0.9))
OPPOSITE_PLATE = DishDetection("plate", Box(0.3, 0.2, 0.7, 0.42))
BEHIND = Box(0.35, 0.42, 0.65, 0.58)


def make_prediction(detection):
    """Return a plate prediction for a square frame. Ownership depends on the crop alone."""
    return PlatePrediction(
        Crop((detection,), 0, Box(0, 0, 1, 1)), rim=None, crop_width_cm=30, ood_score=0, instances=()
    )


def classify_out_of_reach(*dishes):
    """Return whether each of `dishes`, a detection with the frame's width in cm at its distance, is out of reach."""
    predictions = [make_prediction(detection) for detection, _ in dishes]
    frame_widths_cm = np.array([width_cm for _, width_cm in dishes])
    return flag_out_of_reach_dishes(predictions, frame_widths_cm).tolist()


@pytest.mark.parametrize(
    ("detection", "frame_cm", "is_out_of_reach"),
    [
        (OWN_PLATE, 70, False),
        (OWN_PLATE, 160, True),
        (DishDetection("plate", Box(0.4, 0.2, 0.6, 0.35)), 120, True),
        (DishDetection("hand", Box(0.4, 0.2, 0.6, 0.35)), 120, False),
        (DishDetection("plate", Box(0.25, 0.6, 0.75, 0.7)), 70, True),
        (DishDetection("plate", Box(0.25, 0.9, 0.75, 1)), 70, False),
    ],
    ids=["near", "beyond_reach", "small_and_high", "handheld", "seen_edge_on", "cut_by_frame"],
)
def test_ownership_of_single_dish(detection, frame_cm, is_out_of_reach):
    assert classify_out_of_reach((detection, frame_cm)) == [is_out_of_reach]


@pytest.mark.parametrize(
    ("detection", "frame_cm", "is_out_of_reach"),
    [
        (OPPOSITE_PLATE, 70, True),
        (DishDetection("plate", Box(0.75, 0.65, 0.95, 0.85)), 130, False),
        (DishDetection("plate", BEHIND), 75, False),
        (DishDetection("plate", BEHIND), 130, True),
        (DishDetection("bowl", BEHIND), 130, False),
    ],
    ids=["across_gap", "side_plate", "adjoining", "distant_plate", "small_bowl"],
)
def test_ownership_beside_own_plate(detection, frame_cm, is_out_of_reach):
    assert classify_out_of_reach((OWN_PLATE, 70), (detection, frame_cm)) == [False, is_out_of_reach]


@pytest.mark.parametrize(
    ("detection", "owners", "is_out_of_reach"),
    [
        (OPPOSITE_PLATE, (0.95, 0.05, 0), False),
        (OPPOSITE_PLATE, (0.7, 0.2, 0.1), True),
        (OPPOSITE_PLATE, (0.2, 0.1, 0.7), False),
        (DishDetection("plate", BEHIND), (0.7, 0.2, 0.1), False),
        (DishDetection("plate", BEHIND), (0.2, 0.7, 0.1), True),
    ],
)
def test_layout_decides_where_the_detector_is_not_confident(detection, owners, is_out_of_reach):
    own_plate = OWN_PLATE._replace(owner_probabilities=OwnerProbabilities(1, 0, 0))
    other_plate = detection._replace(owner_probabilities=OwnerProbabilities(*owners))
    assert classify_out_of_reach((own_plate, 70), (other_plate, 70)) == [False, is_out_of_reach]


def test_adjoining_dishes_are_owned_in_any_order():
    for dishes in permutations([OWN_PLATE, DishDetection("bowl", BEHIND), OPPOSITE_PLATE]):
        assert classify_out_of_reach(*((detection, 70) for detection in dishes)) == [False] * 3


def test_dish_cut_by_frame_is_partly_visible():
    bottoms = [DishDetection("plate", Box(0.3, top, 0.7, 1)) for top in (0.7, 0.8, 0.95)]
    whole, partial, sliver = (estimate_visible_fraction(make_prediction(detection)) for detection in bottoms)
    assert estimate_visible_fraction(make_prediction(OWN_PLATE)) == whole == 1
    assert sliver < 0.1 < 0.5 < partial < 1


@pytest.mark.parametrize(("far_view_count", "expected_foods"), [(1, ["white rice", "steak"]), (2, ["white rice"])])
def test_intake_excludes_dish_that_is_far_in_most_views(far_view_count, expected_foods):
    own = make_observation(make_item("white rice", 200), box=OWN_PLATE.box)
    other = make_observation(make_item("steak", 150), box=OPPOSITE_PLATE.box)
    views = [[own, replace(other, is_out_of_reach=index < far_view_count)] for index in range(3)]
    intake = estimate_intake(views, None, load_shipped_catalogue())
    assert [portion.item.food for portion in intake.portions] == expected_foods
    assert ("companions_dish" in intake.flags) == ("steak" not in expected_foods)


def predict_rotated_table(detections, quarter_turns):
    """Return a prediction for each of `detections` of a 640 x 480 frame, after anticlockwise `quarter_turns`."""
    size = (480, 640) if quarter_turns % 2 else (640, 480)
    for _ in range(quarter_turns):
        detections = tuple(
            dish._replace(box=Box(dish.box.top, 1 - dish.box.right, dish.box.bottom, 1 - dish.box.left))
            for dish in detections
        )
    crops = [Crop(detections, index, compute_crop_window(dish.box, size)) for index, dish in enumerate(detections)]
    return [replace(make_prediction(detections[0]), crop=crop) for crop in crops], size[0] / 640


@pytest.mark.parametrize("quarter_turns", [1, 3])
def test_frame_on_its_side_has_same_ownership_and_visibility(quarter_turns):
    side_bowl, cut_plate = (
        DishDetection("bowl", Box(0.8, 0.7, 0.95, 0.84)),
        DishDetection("plate", Box(0.05, 0.9, 0.28, 1)),
    )
    detections = (OWN_PLATE, OPPOSITE_PLATE._replace(box=Box(0.32, 0.15, 0.68, 0.4)), side_bowl, cut_plate)

    def classify_dishes(turns):
        predictions, relative_width = predict_rotated_table(detections, turns)
        is_out_of_reach = flag_out_of_reach_dishes(predictions, np.full(4, 70 * relative_width))
        visible_fractions = [round(estimate_visible_fraction(prediction), 6) for prediction in predictions]
        return is_out_of_reach.tolist(), visible_fractions

    assert classify_dishes(0)[0] == [False, True, False, False]
    assert classify_dishes(quarter_turns) == classify_dishes(0)


def test_visibility_is_continuous_in_extent():
    detections = [DishDetection("plate", Box(0.03, top, 0.97, 1)) for top in np.linspace(0.2, 0.8, 200)]
    assert np.abs(np.diff([estimate_visible_fraction(make_prediction(dish)) for dish in detections])).max() < 0.02
