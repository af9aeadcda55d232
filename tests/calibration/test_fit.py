"""The fit of a study's calibration to simulated servings."""

from dataclasses import replace

import numpy as np
import pytest

from platelog.diet.prediction_intervals import SMALL_KCAL
from platelog.diet.study_calibration import calibrate_items
from platelog.errors import PlatelogError
from platelog.schemas.study_calibration import EstimatorVersions
from platelog.training.study_calibration.fit import fit_calibration
from platelog.training.study_calibration.servings import DishEstimate, Estimate, Serving, require_plausible_units
from tests.support import make_item

VERSIONS = EstimatorVersions(food_model=1, heads="abc", portion_method="fused")
KCAL_PER_GRAM = 1.5
HALF_WIDTH = 0.4


def make_serving(estimated_grams, scale="guessed", participant_id=None, site=None, **weighed):
    dish = DishEstimate(estimated_grams, {"grams": estimated_grams, "kcal": KCAL_PER_GRAM * estimated_grams})
    return Serving(f"line {estimated_grams:g}", weighed, (Estimate(scale, (dish,), HALF_WIDTH),), participant_id, site)


def make_servings(factor, count=10, **fields):
    return [make_serving(grams, grams=factor * grams, **fields) for grams in np.geomspace(100, 400, count)]


def fit_servings(servings, warn=pytest.fail):
    return fit_calibration(servings, "photos", VERSIONS, warn)


def get_correction(calibration, **owner):
    return calibration.resolve_participant(**owner).corrections["guessed"]


@pytest.mark.parametrize("factor", [0.4, 1, 2.5])
def test_factor_approaches_the_truth_with_more_servings(factor):
    few, many = (get_correction(fit_servings(make_servings(factor, count))).factor for count in (3, 30))
    assert few == pytest.approx(factor, rel=0.1)
    assert many == pytest.approx(factor, rel=0.01)
    assert abs(np.log(few)) <= abs(np.log(many)) + 1e-9 <= abs(np.log(factor)) + 2e-9


def test_further_photos_of_a_serving_change_nothing():
    servings = [make_serving(100, grams=250), make_serving(200, grams=280), make_serving(300, grams=500)]
    repeated = [replace(servings[0], estimates=servings[0].estimates * 7), *servings[1:]]
    expected, actual = (fit_servings(variant).scales["guessed"] for variant in (servings, repeated))
    assert actual.study.factor == pytest.approx(expected.study.factor)
    assert actual.study.interval_factor == pytest.approx(expected.study.interval_factor)
    assert actual.cross_validation["grams"].after.error == pytest.approx(expected.cross_validation["grams"].after.error)


def test_mistyped_weight_is_reported_and_has_little_influence():
    warnings = []
    calibration = fit_servings([*make_servings(1.5, 9), make_serving(210, grams=3150)], warnings.append)
    assert get_correction(calibration).compute_factor(210) == pytest.approx(1.5, rel=0.06)
    assert len(warnings) == 1
    assert "line 210 gives 3150 grams" in warnings[0]


def test_exponent_is_fitted_but_not_extrapolated():
    servings = [make_serving(grams, grams=200 * (grams / 200) ** 1.4) for grams in np.geomspace(50, 500, 20)]
    correction = get_correction(fit_servings(servings))
    assert correction.exponent == pytest.approx(1.4, abs=0.05)
    assert correction.compute_factor(5000) == pytest.approx(correction.compute_factor(500))
    assert get_correction(fit_servings(servings[::7])).exponent == 1


def test_factor_lies_between_those_of_grams_and_kcal():
    servings = [
        make_serving(grams, grams=1.4 * grams, kcal=1.8 * KCAL_PER_GRAM * grams) for grams in range(100, 400, 20)
    ]
    assert get_correction(fit_servings(servings)).factor == pytest.approx(1.6, abs=0.04)


def test_sites_get_their_own_factors_and_an_unweighed_site_a_wider_interval():
    calibration = fit_servings([*make_servings(0.7, site="north"), *make_servings(1.6, site="south")])
    north, south, east = (get_correction(calibration, site=site) for site in ("north", "south", "east"))
    assert [north.factor, south.factor] == pytest.approx([0.7, 1.6], rel=0.04)
    assert north.factor < east.factor < south.factor
    assert east.compute_half_width(HALF_WIDTH) > HALF_WIDTH > north.compute_half_width(HALF_WIDTH)


def test_only_site_and_participant_give_the_study_its_factor():
    labelled = fit_servings(make_servings(2, site="north", participant_id="P01"))
    assert get_correction(labelled).factor == pytest.approx(get_correction(fit_servings(make_servings(2))).factor)
    assert get_correction(labelled).added_half_width == 0


def test_participant_with_one_serving_is_shrunk_more_than_one_with_many():
    others = [serving for name in "ABCD" for serving in make_servings(1, 5, participant_id=name)]
    deviants = [*make_servings(1.4, 1, participant_id="few"), *make_servings(1.4, 8, participant_id="many")]
    calibration = fit_servings(others + deviants)
    factors = [get_correction(calibration, participant_id=name).factor for name in ("A", "few", "many")]
    assert factors == sorted(factors)
    assert factors[2] == pytest.approx(1.4, abs=0.07)


def test_cross_validation_does_not_see_the_held_out_serving():
    servings = [make_serving(200, grams=grams) for grams in (150, 200, 270)]
    result = fit_servings(servings).scales["guessed"].cross_validation["grams"]
    assert result.before.error == pytest.approx(120 / 620)
    assert result.after.error > 1.3 * result.before.error


@pytest.mark.parametrize(("serving_count", "log_std"), [(3, 0.3), (10, 0.2), (10, 0.45)])
def test_new_servings_are_unbiased_and_covered(serving_count, log_std):
    rng = np.random.default_rng(0)
    ratios, coverages = [], []
    for _ in range(25):
        estimated = rng.lognormal(5.3, 0.4, serving_count + 200)
        kcal = KCAL_PER_GRAM * estimated * rng.lognormal(0, 0.4) * rng.lognormal(0, log_std, len(estimated))
        servings = [make_serving(estimated[index], kcal=kcal[index]) for index in range(serving_count)]
        correction = get_correction(fit_servings(servings, warn=lambda message: None))
        predicted = np.array([KCAL_PER_GRAM * grams * correction.compute_factor(grams) for grams in estimated])
        errors = np.log((kcal + SMALL_KCAL) / (predicted + SMALL_KCAL))[serving_count:]
        ratios.append(predicted[serving_count:].sum() / kcal[serving_count:].sum())
        coverages.append(np.mean(abs(errors) < correction.compute_half_width(HALF_WIDTH)))
    assert np.mean(ratios) == pytest.approx(1, abs=0.06)
    assert 0.74 < np.mean(coverages) < 0.89


def test_guessed_scale_factor_changes_neither_a_known_scale_nor_a_drink():
    calibration = fit_servings(make_servings(2)).resolve_participant()
    items = [
        make_item("toast", 100),
        make_item("toast", 100, scale="known"),
        make_item("water", 200, flags=("drink_assumed",)),
    ]
    guessed, *others = calibrate_items(items, range(3), calibration)
    assert guessed.grams == pytest.approx(200, rel=0.03)
    assert guessed.volume_ml == pytest.approx(1.2 * guessed.grams)
    assert guessed.candidates == items[0].candidates
    assert others == items[1:]


@pytest.mark.parametrize(
    ("servings", "expected_message"),
    [
        ([*make_servings(1), make_serving(250, grams=0.25)], "line 250 gives 0.25 grams .* not kg"),
        (make_servings(1 / 28.35), "typically 0.035 times .* ounces"),
        ([make_serving(200, kcal=4.184 * 300)] * 3, "not kJ"),
        ([make_serving(200, grams=120, kcal=4.184 * 180)] * 3, "not kJ"),
    ],
)
def test_wrong_unit_is_refused(servings, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        require_plausible_units(servings, "labels.csv")
