"""From the `plate` signature's outputs to items, on inputs whose correct result is known."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from platelog.schemas.choices import PortionMethod
from platelog.schemas.records import Box, DishDetection
from platelog.schemas.signatures import NOMINAL_CROP_WIDTH_CM, REFERENCE_ML
from platelog.vision.artifacts import get_artifacts
from platelog.vision.crops import Crop
from platelog.vision.detection import FULL_IMAGE_BOX
from platelog.vision.photos import Measurement
from platelog.vision.rims import Rim
from platelog.vision.segmentation import AmountEstimates, FoodInstance, PlatePrediction, postprocess_plate

PLATE = DishDetection("plate", Box(0.1, 0.1, 0.7, 0.7))


def make_probabilities(**probability_by_food):
    catalogue = get_artifacts().catalogue
    probabilities = np.full(len(catalogue), 1e-9)
    for name, probability in probability_by_food.items():
        probabilities[catalogue.get_index(name.replace("_", " "))] = probability
    return probabilities


def make_rice(grams=200.0, /, **overrides):
    """Return an instance of white rice on which all estimators agree, apart from `overrides`."""
    catalogue = get_artifacts().catalogue
    index = catalogue.get_index("white rice")
    volume_ml = grams / catalogue.density[index]
    kcal = grams * catalogue.per_gram[index, 0]
    estimates = AmountEstimates(volume_ml, grams, kcal, 0.28 * grams, volume_ml, volume_ml, kcal)._replace(**overrides)
    return FoodInstance((0,), make_probabilities(white_rice=1), (), estimates, np.zeros(768))


def make_prediction(*instances, detections=(PLATE,), dish_index=0, crop_width_cm=NOMINAL_CROP_WIDTH_CM, ood_score=0.2):
    crop = Crop(detections, dish_index, detections[dish_index].box)
    return PlatePrediction(crop, Rim(0.9, 0.02, 45), crop_width_cm, ood_score, instances)


def measure_dishes(*predictions, plate_cm=None, method="fused"):
    return Measurement(predictions, (), plate_cm, get_artifacts(method)).to_row()


def test_food_in_two_crops_counts_once():
    detections = (DishDetection("plate", Box(0, 0, 0.6, 1)), DishDetection("plate", Box(0.4, 0, 1, 1)))
    outputs = {
        "masks": np.full((1, 56, 56), 255),
        "vessel": np.full((56, 56), 255),
        "embeddings": np.ones((2, 768)) / 28,
        "amounts": np.full((1, 4), 100.0),
        "volume_classes": np.eye(len(REFERENCE_ML))[[30]],
        "depth": np.full((28, 28, 2), 0.01),
        "energy_map": np.ones((28, 28)),
        "energy_kcal": 300.0,
        "span_cm": 25,
        "strangeness": 0.2,
    }
    totals = np.array([100, 100, 100, 100, REFERENCE_ML[30], 0.01 * NOMINAL_CROP_WIDTH_CM**3, 300])
    for dish_index in (0, 1):
        crop = Crop(detections, dish_index, FULL_IMAGE_BOX)
        (instance,) = postprocess_plate(crop, outputs, get_artifacts().classifier).instances
        assert instance.estimates == pytest.approx(totals / 2, rel=1e-3)


@given(st.floats(10, 40), st.floats(20, 900), st.floats(20, 2000), st.sampled_from(get_args(PortionMethod)[:-1]))
def test_amounts_scale_with_cube_of_known_plate_diameter(plate_cm, grams, reference_ml, method):
    prediction = make_prediction(make_rice(grams, reference_ml=reference_ml))
    row = measure_dishes(prediction, plate_cm=plate_cm, method=method)
    baseline = measure_dishes(prediction, plate_cm=20, method=method)
    for name in ("volume_ml", "grams", "kcal"):
        assert row[name] == pytest.approx(baseline[name] * (plate_cm / 20) ** 3)


def test_scale_source_is_recorded_and_guessed_scale_widens_interval():
    known = measure_dishes(make_prediction(make_rice()), plate_cm=0.9 * NOMINAL_CROP_WIDTH_CM)
    guessed = measure_dishes(make_prediction(make_rice()))
    assert known["grams"] == pytest.approx(200, rel=0.01)
    assert [row["items"][0]["scale"] for row in (known, guessed)] == ["known", "guessed"]
    assert known["kcal_high"] / known["kcal"] < guessed["kcal_high"] / guessed["kcal"]


def test_plate_diameter_is_ignored_without_vessel():
    handheld = make_prediction(make_rice(), detections=(PLATE._replace(kind="hand"),))
    assert measure_dishes(handheld, plate_cm=40) == measure_dishes(handheld)


@pytest.mark.parametrize(
    ("doubled_method", "field"),
    [
        ("direct", "grams"),
        ("reference", "reference_ml"),
        ("reconstruction", "reconstruction_ml"),
        ("energy", "map_kcal"),
    ],
)
def test_each_method_depends_only_on_its_own_estimator(doubled_method, field):
    baseline = make_prediction(make_rice())
    doubled = make_prediction(make_rice(**{field: 2 * getattr(make_rice().estimates, field)}))
    for method in get_args(PortionMethod)[1:]:
        ratio = measure_dishes(doubled, method=method)["grams"] / measure_dishes(baseline, method=method)["grams"]
        assert ratio == pytest.approx(2 if method == doubled_method else 1, rel=0.01)


def test_outlier_estimate_is_flagged_and_clipped():
    consistent, outlier, extreme = (
        measure_dishes(make_prediction(make_rice(map_kcal=kcal))) for kcal in (260, 2000, 200_000)
    )
    assert consistent["flags"] == []
    assert outlier["flags"] == ["disagreement"]
    assert extreme["kcal"] == pytest.approx(outlier["kcal"])


def test_high_ood_score_is_flagged_as_unfamiliar():
    assert measure_dishes(make_prediction(make_rice(), ood_score=0.95))["flags"] == ["unfamiliar"]


def test_close_candidates_are_weighted_by_estimated_energy_density():
    def measure_ambiguous_food(kcal):
        probabilities = make_probabilities(cauliflower=0.48, white_rice=0.52)
        instance = replace(make_rice(100, kcal=kcal, carb_g=kcal / 5), probabilities=probabilities)
        return measure_dishes(make_prediction(instance))["items"][0]

    low_energy = measure_ambiguous_food(35)
    high_energy = measure_ambiguous_food(125)
    assert (low_energy["food"], high_energy["food"]) == ("cauliflower", "white rice")
    assert low_energy["kcal"] / low_energy["grams"] < high_energy["kcal"] / high_energy["grams"]
    for item in (low_energy, high_energy):
        assert 0.55 < item["candidates"][0]["probability"] < 0.72
        assert sum(candidate["weight"] for candidate in item["candidates"]) == pytest.approx(1)


def test_scale_of_loose_food_is_pooled_with_adjacent_plate():
    detections = (PLATE, DishDetection("loose", Box(0.75, 0.3, 0.95, 0.5)))
    plate = make_prediction(detections=detections)
    loose_food = make_prediction(make_rice(), detections=detections, dish_index=1, crop_width_cm=16)
    unpooled_cm = Measurement((loose_food,)).dishes[-1].crop_width_cm
    pooled_cm = Measurement((plate, loose_food)).dishes[-1].crop_width_cm
    assert NOMINAL_CROP_WIDTH_CM / 3 < pooled_cm < 0.8 * unpooled_cm


def test_food_below_minimum_grams_is_dropped():
    assert measure_dishes(make_prediction(make_rice(1)), method="direct")["items"] == []


def test_drink_volume_follows_cup_height_and_is_flagged_as_assumed():
    def measure_with_cup(height):
        detections = (PLATE, DishDetection("cup", Box(0.75, 0.3, 0.93, 0.3 + height)))
        juice = FoodInstance((8,), make_probabilities(orange_juice=1), (), None, np.zeros(768))
        cup = make_prediction(juice, detections=detections, dish_index=1)
        square_crop = replace(cup.crop, window=Box(0.64, 0.25, 1.04, 0.65))
        return measure_dishes(make_prediction(make_rice(), detections=detections), replace(cup, crop=square_crop))

    short = measure_with_cup(0.26)
    tall = measure_with_cup(0.36)
    assert [item["food"] for item in tall["items"]] == ["white rice", "orange juice"]
    assert 150 < short["items"][1]["volume_ml"] < tall["items"][1]["volume_ml"] < 450
    assert tall["flags"] == ["drink_assumed"]
    assert tall["kcal"] == pytest.approx(sum(item["kcal"] for item in tall["items"]))


def test_grams_absorb_a_small_difference_in_energy_density_but_not_a_gross_one():
    def measure_grams(energy_factor):
        kcal = energy_factor * make_rice().estimates.kcal
        return measure_dishes(make_prediction(make_rice(kcal=kcal, map_kcal=kcal)), plate_cm=24)["grams"]

    assert measure_grams(1.2) > 1.05 * measure_grams(1)
    assert measure_grams(4) < 1.3 * measure_grams(1)
