"""GDQS, MDD-W and the share of ultra-processed energy."""

import numpy as np
import pytest

from benchmarks.synthetic_logs import build_tables
from platelog.diet.diet_scores import compute_diet_scores, is_mddw_population
from platelog.schemas.nutrients import GDQS_GROUP_NAMES
from tests.logs import make_participant

LIMITED_GROUPS = GDQS_GROUP_NAMES[GDQS_GROUP_NAMES.index("processed_meat") :]


def score_grams(**grams):
    totals = {f"gdqs_{group}_g": grams.get(group, 0) for group in GDQS_GROUP_NAMES}
    return compute_diet_scores(totals | {"kcal": 2000, "ultra_processed_kcal": 500})


def test_gdqs_spans_its_published_range():
    best = score_grams(**{group: 200 for group in GDQS_GROUP_NAMES if group not in LIMITED_GROUPS} | {"red_meat": 20})
    assert (best["gdqs"], best["gdqs_plus"], best["gdqs_minus"], best["mddw_groups"]) == (49, 32, 17, 10)
    assert score_grams(**dict.fromkeys((*LIMITED_GROUPS, "red_meat", "high_fat_dairy"), 800))["gdqs"] == 0


@pytest.mark.parametrize(
    ("group", "grams", "expected_points"),
    [
        ("legumes", (8.9, 9, 42, 42.1), (0, 2, 2, 4)),
        ("high_fat_dairy", (34, 35, 143, 735), (0, 1, 2, 0)),
        ("juice", (35, 36, 145), (0, -1, -2)),
    ],
)
def test_cut_points(group, grams, expected_points):
    assert tuple(score_grams(**{group: amount})["gdqs"] - score_grams()["gdqs"] for amount in grams) == expected_points


def test_mddw_needs_15_grams_of_five_groups_and_a_woman_of_reproductive_age():
    four_groups = {"legumes": 15, "eggs": 15, "nuts": 15, "fish": 8, "poultry": 7}
    assert [score_grams(**four_groups, citrus=grams)["mddw"] for grams in (14, 15)] == [0, 1]
    people = [("female", 15), ("female", 49.9), (None, None), ("female", 50), ("female", 14), ("male", 30)]
    assert [is_mddw_population(*person) for person in people] == [True] * 3 + [False] * 3


def test_unknown_group_makes_score_unknown():
    assert np.isnan([score_grams(eggs=np.nan)[name] for name in ("gdqs", "mddw", "mddw_groups")]).all()


def test_day_is_scored_from_its_foods():
    menu = {
        8: {"ugali": 300, "cooked kale": 100},
        13: {"kidney beans": 100, "boiled egg": 50},
        19: {"potato chips": 50},
    }
    tables = build_tables(make_participant("P", {0: menu}))
    (day,) = tables["days"].to_pylist()
    groups = ("refined_grains", "dark_green_leafy", "legumes", "eggs")
    assert [day[f"gdqs_{group}_g"] for group in groups] == pytest.approx([300, 100, 100, 50])
    chips_kcal = tables["items"].to_pandas().set_index("food").kcal["potato chips"]
    assert day["ultra_processed_percent"] == pytest.approx(100 * chips_kcal / day["kcal"])
    assert (day["mddw_groups"], day["mddw"]) == (4, 0)
    assert tables["participants"]["gdqs"][0].as_py() == day["gdqs"]
