"""The headline figures, on real photos of the dev splits."""

import json

import pytest

from benchmarks.composite_study import StudySpec, build_composite_study
from benchmarks.meals import score_meals
from tests.logs import invoke_cli


@pytest.mark.soak
@pytest.mark.parametrize(
    ("view", "photo_count", "max_kcal_error", "min_named_right"),
    [  # The model card's figures, rounded outwards.
        ("top", 52, 0.225, 0.82),
        ("side", 173, 0.32, 0.8),
    ],
)
def test_nutrition5k_meets_the_model_card_metrics(data, server, view, photo_count, max_kcal_error, min_named_right):
    output = invoke_cli("evaluate", data / "nutrition5k", "--where", f"view={view}", "--json", "--serving", server)
    metrics = {row["measure"]: row for row in map(json.loads, output.splitlines())}
    assert metrics["kcal error"]["photos"] == photo_count
    assert metrics["kcal error"]["value"] <= max_kcal_error
    assert metrics["largest item named right"]["value"] >= min_named_right
    assert 0.75 <= metrics["kcal inside the 80% interval"]["value"] <= 0.89
    assert metrics["healthiness pairs in order"]["value"] >= 0.835
    assert metrics["healthiness rank correlation"]["value"] >= 0.85
    assert metrics["healthiness AUC, lower half"]["value"] >= 0.9


def test_lunch_on_paper_is_the_wearers_and_the_plates_behind_it_are_not(data, server):
    output = invoke_cli("estimate", data / "first-person/images/289541fd36.jpg", "--json", "--serving", server)
    lunch, *plates = sorted(json.loads(output)["dishes"][:3], key=lambda dish: -dish["box"][3])
    assert [dish["out_of_reach"] for dish in (lunch, *plates)] == [False, True, True]


def score_composite_study(data, server, directory, spec):
    build_composite_study(data, directory, spec)
    invoke_cli("run", directory / "study", directory / "log", "--serving", server)
    return score_meals(directory / "log", directory / "truth.csv")


@pytest.mark.soak
def test_episodes_of_hard_composite_days_are_detected(data, server, tmp_path):
    scores = score_composite_study(data, server, tmp_path, StudySpec(4, hours=6, frame_size=(320, 240)))
    # The model card's figures, less one error each.
    assert scores["meal F1"] >= 0.84
    assert scores["drink F1"] >= 0.85


@pytest.mark.soak
def test_meals_of_plain_composite_days_are_measured(data, server, tmp_path):
    # Small frames, because building them takes longer than the run.
    scores = score_composite_study(data, server, tmp_path, StudySpec(3, hours=13, frame_size=(512, 384), is_plain=True))
    assert scores["kcal error of weighed meals"] <= 0.43
