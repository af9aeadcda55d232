"""From the detection of a pack to its item, and from owner probabilities to reach."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from platelog.schemas.records import PACKS, Box, DishDetection, OwnerProbabilities
from platelog.training.evaluation import evaluate_measurements
from platelog.training.evaluation.labelled_set import LabelledSet
from platelog.vision.artifacts import get_artifacts
from platelog.vision.photos import Measurement
from platelog.vision.segmentation import FoodInstance
from tests.vision.test_dish_ownership import OPPOSITE_PLATE, OWN_PLATE, classify_out_of_reach
from tests.vision.test_portions import make_prediction, make_probabilities

PLATE = DishDetection("plate", Box(0.1, 0.55, 0.5, 0.95))  # About 24 cm wide, so the image is 60 cm wide.
WEARER, COMPANION, SHARED = (OwnerProbabilities(*row) for row in 0.1 + 0.7 * np.eye(3))


def measure_pack(kind, length_cm, *, beside_plate=True, **probability_by_food):
    length = length_cm / 60
    pack = DishDetection(kind, Box(0.6, 0.75 - length / 2, 0.6 + length / 2, 0.75 + length / 2))
    detections = (PLATE, pack) if beside_plate else (pack,)
    instance = FoodInstance((8,), make_probabilities(**probability_by_food), (), None, np.zeros(768))
    prediction = make_prediction(instance, detections=detections, dish_index=len(detections) - 1)
    window = pack.box._replace(right=0.6 + length)
    prediction = replace(prediction, crop=replace(prediction.crop, window=window))
    plates = [make_prediction(detections=detections)] if beside_plate else []
    return Measurement((*plates, prediction))


def test_can_is_assumed_drink_of_standard_size():
    (item,) = measure_pack("can", 12, cola=0.3, tomato_soup=0.7).items
    assert (item.food, item.is_assumed_drink) == ("cola", True)
    assert item.volume_ml == pytest.approx(330, rel=0.1)
    assert item.log_interval_half_width > 0.4


def test_packet_is_portion_of_snack_food():
    (item,) = measure_pack("packet", 16, potato_chips=0.2, baked_potato=0.8).items
    assert (item.food, item.is_assumed_drink) == ("potato chips", True)
    assert 30 <= item.grams <= 50


@pytest.mark.parametrize("kind", PACKS)
def test_pack_without_scale_is_one_serving(kind):
    (item,) = measure_pack(kind, 40, beside_plate=False, milk=0.25, cola=0.25, fruit_yogurt=0.25, peanuts=0.25).items
    assert 25 < item.grams < 520


@pytest.mark.parametrize(
    ("kind", "length_cm", "food"), [("bottle", 20, "ketchup"), ("packet", 4, "hard_candy"), ("carton", 26, "milk")]
)
def test_condiment_sachet_and_family_pack_are_no_intake(kind, length_cm, food):
    assert measure_pack(kind, length_cm, **{food: 1}).items == []


def test_can_gives_scale_of_image():
    assert measure_pack("can", 30, beside_plate=False, cola=1).dishes[0].width_cm == pytest.approx(6.6)


@pytest.mark.parametrize("food", ["cola", "potato chips"])
def test_pack_is_classified_among_drinks_and_foods(food):
    artifacts = get_artifacts()
    index = artifacts.catalogue.get_index(food)
    weights = artifacts.classifier.weights[index]
    assert artifacts.classifier.classify_pack(weights / np.linalg.norm(weights)).argmax() == index


@pytest.mark.parametrize(
    ("detection", "owners", "frame_cm", "is_out_of_reach"),
    [
        (OWN_PLATE, COMPANION, 70, True),
        (OPPOSITE_PLATE, WEARER, 120, False),
        (OPPOSITE_PLATE, SHARED, 120, False),
        (OWN_PLATE, WEARER, 200, True),
        (DishDetection("plate", Box(0.1, 0.1, 0.9, 0.9)), COMPANION, 30, False),
    ],
)
def test_owner_probabilities_decide_reach(detection, owners, frame_cm, is_out_of_reach):
    assert classify_out_of_reach((detection._replace(owner_probabilities=owners), frame_cm)) == [is_out_of_reach]


def test_evaluation_matches_packs_to_boxes_in_pixels(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "desk.png")
    (tmp_path / "labels.csv").write_text("image\ndesk.png\n")
    (tmp_path / "boxes.csv").write_text("image,x0,y0,x1,y1\ndesk.png,120,65,140,85\ndesk.png,20,55,100,95\n")
    estimates = evaluate_measurements(LabelledSet(tmp_path, "all"), [measure_pack("can", 12, cola=1)])
    # The second box is that of the plate, which is no pack.
    assert [estimate.value for estimate in estimates if estimate.measure == "container AP50"] == [0.5]
