import json
import shutil
from statistics import mean, stdev

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.synthetic_logs import FIRST_DAY
from platelog import PlatelogError, open_log
from platelog.analysis.validation import MealMatch, load_validation, match_records_to_meals, summarize_matches
from platelog.analysis.weighed import AMOUNT_COLUMNS, WeighedRecord, read_weighed_records
from tests.logs import get_time, invoke_cli

STORED_KEYS = [
    "total",
    "made_on",
    "participants",
    "matched",
    "unmeasured",
    "missed",
    "missed_kcal",
    "extra",
    "agreement",
    "day_agreement",
    "subgroups",
    "fitted",
]
RECORDS_CSV = """participant_id,time,kcal,grams
P01,2026-06-01 07:45,300,400
P01,2026-06-01 13:00,200,
P01,2026-06-01 13:10,100,150
P01,2026-06-01 16:00,80,50
P01,2026-06-02T06:00Z,350,380
P01,2026-06-02 13:05,500,500
P01,2026-06-02 19:40,250,300
"""


def test_evaluate_matches_meals_by_time_and_summarizes_differences(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    (tmp_path / "w.csv").write_text(RECORDS_CSV)
    assert load_validation(open_log(log_copy)) is None
    result = json.loads(invoke_cli("evaluate", log_copy, "--weighed", tmp_path / "w.csv", "--json"))
    assert [result[name] for name in ("matched", "unmeasured", "missed", "missed_kcal", "extra")] == [5, 1, 1, 80, 1]
    logged_kcal = (
        open_log(log_directory).pandas("meals", participant="P01").sort_values("started_at").kcal.iloc[[0, 1, 3, 5]]
    )
    differences = list(logged_kcal - [300, 300, 350, 250])
    kcal_agreement = result["agreement"]["kcal"]
    assert kcal_agreement["bias"] == pytest.approx(mean(differences))
    assert kcal_agreement["high"] == pytest.approx(mean(differences) + 1.96 * stdev(differences))
    assert (result["agreement"]["grams"]["meals"], set(result["agreement"])) == (3, {"kcal", "grams"})
    total_logged_kcal = open_log(log_directory).pandas("days", participant="P01").kcal_measured[:2].sum()
    assert result["total"]["bias"] == pytest.approx(total_logged_kcal / 1780 - 1)
    assert list(result) == [*STORED_KEYS, "validated"]
    assert result["validated"] is False
    assert list(json.loads((log_copy / "_validation/weighed.json").read_text())) == [*STORED_KEYS, "calibration_id"]
    assert Image.open(tmp_path / "w-bland-altman.png").width > 500
    assert load_validation(open_log(log_copy)).agreement["kcal"].bias == kcal_agreement["bias"]
    assert "P01" not in (log_copy / "_validation/weighed.json").read_text()


def test_evaluate_stores_nothing_if_no_record_matches(log_directory, tmp_path):
    for line, message in (
        ("07,2026-06-01 13:00", "line 2: the log has no participant '07'"),
        ("P01,2020-01-01 8:00", "None of the 1 weighed meals"),
    ):
        (tmp_path / "w.csv").write_text(f"id,time,kcal\n{line},300")
        with pytest.raises(PlatelogError, match=message):
            invoke_cli("evaluate", log_directory, "--weighed", tmp_path / "w.csv")
    assert load_validation(open_log(log_directory)) is None


def make_match(participant_id, weighed_kcal, logged_kcal):
    """`weighed_kcal` is None for an extra meal. `logged_kcal` is "missed" for a missed meal."""
    amounts = dict.fromkeys(AMOUNT_COLUMNS)
    meal = {"participant_id": participant_id, "kcal": logged_kcal, "flags": [], "status": "measured", "kind": "meal"}
    records = (
        []
        if weighed_kcal is None
        else [WeighedRecord("", participant_id, get_time(0, 8), amounts | {"kcal": weighed_kcal})]
    )
    meals = [] if logged_kcal == "missed" else [amounts | meal]
    return MealMatch(records, meals, get_time(0, 0).date())


def test_output_leads_with_total_bias_when_measured_meals_have_the_opposite_sign(log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    kcal = (
        open_log(log_directory).pandas("meals", participant="P01").sort_values("started_at").kcal.iloc[[3, 5]].tolist()
    )
    records = {"08:00": kcal[0] / 1.25, "13:00": 300, "16:00": 200, "19:00": kcal[1] / 1.25}
    lines = (f"P01,2026-06-02 {time},{value:.4f}" for time, value in records.items())
    (tmp_path / "w.csv").write_text("\n".join(["id,time,kcal", *lines]))
    output = invoke_cli("evaluate", log_copy, "--weighed", tmp_path / "w.csv")
    expected_bias = sum(kcal) / sum(records.values()) - 1
    assert expected_bias < 0 < load_validation(open_log(log_copy)).agreement["kcal"].bias
    assert output.startswith(f"Total bias     {expected_bias:+.1%}")
    assert "Not validated" in output


def test_only_unmeasured_meals_give_a_total_bias_of_minus_100_percent(log_directory, tmp_path):
    (tmp_path / "w.csv").write_text("id,time,kcal\n7,2026-06-01 13:00,500")
    output = invoke_cli("evaluate", shutil.copytree(log_directory, tmp_path / "log"), "--weighed", tmp_path / "w.csv")
    assert output.startswith("Total bias     -100.0%")


@pytest.mark.parametrize(
    ("participant_count", "meals", "relative_error", "expected"),
    [
        (10, [(500, 510)] * 3, 0.05, True),
        (9, [(500, 500)] * 4, 0, False),
        (14, [(500, 500)] * 2, 0, False),
        (20, [(500, 560)] * 3, 0, False),
        (10, [(500, 500)] * 3, 0.3, False),
        (20, [(500, 500)] * 6 + [(500, None)], 0, False),
        (20, [(500, 500), (500, "missed"), (None, 500)], 0, False),
    ],
    ids=["agrees", "few_participants", "few_meals", "biased", "imprecise", "unmeasured", "extra_offsets_missed"],
)
def test_validated_requires_sample_size_and_agreement(participant_count, meals, relative_error, expected):
    matches = [
        make_match(f"P{index}", weighed_kcal and weighed_kcal * (1 + relative_error * (-1) ** index), logged_kcal)
        for index in range(participant_count)
        for weighed_kcal, logged_kcal in meals
    ]
    result = summarize_matches(matches)
    assert result.is_validated == expected
    assert sum(component.bias for component in result.total.components.values()) == pytest.approx(result.total.bias)
    matches[0].meals[0]["flags"].append("calibration_serving")
    assert not summarize_matches(matches).is_validated


def test_confidence_interval_covers_the_true_bias_despite_clustered_errors():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(300):
        matches = [
            make_match(f"P{index}", kcal, kcal * ratio)
            for index, ratio in enumerate(rng.normal(0.8, 0.15, 12).tolist())
            for kcal in rng.uniform(200, 800, 4).tolist()
        ]
        total = summarize_matches(matches).total
        covered_count += total.ci_low <= -0.2 <= total.ci_high
    assert 0.92 <= covered_count / 300 <= 0.98


@settings(max_examples=15)
@given(st.lists(st.integers(0, 24 * 12 - 1), min_size=1, max_size=12))
def test_matching_counts_each_record_and_meal_once(log_directory, five_minute_offsets):
    amounts = {"kcal": 1.0} | dict.fromkeys(("grams", "protein_g", "carb_g", "fat_g"))
    matches = match_records_to_meals(
        open_log(log_directory),
        [WeighedRecord("", "P01", get_time(0, offset / 12), amounts) for offset in five_minute_offsets],
    )
    assert sum(len(match.records) for match in matches) == len(five_minute_offsets)
    assert sorted(meal["local_start"].hour for match in matches for meal in match.meals) == [8, 13, 19]
    result = summarize_matches(matches)
    assert result.matched + result.missed + result.extra == len(matches)


@pytest.mark.parametrize(
    "text",
    [
        "ID;Date;Time;Energy (kcal);Fat\nP01;01.06.2026;13:00;1.250;3,5\n",
        'id,start,calories,fat_g\nP01,2026-06-01 1:00 PM,"1,250",3.5 g\n',
        'id,time,kcal,fat\nP01,2026-06-01T13:00:00,"1 250,0","3,5"\n',
    ],
)
def test_read_weighed_accepts_spreadsheet_formats(text):
    (record,) = read_weighed_records("w.csv", text.encode())
    assert (record.start, record.amounts["kcal"], record.amounts["fat_g"]) == (FIRST_DAY.replace(hour=13), 1250, 3.5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("P01,2026-06-01,300", "no time of day"),
        ("P01,2026-06-01 13:00,", "line 2 has no kcal"),
        ("P01,2026-06-01 13:00,1.250", "decimal or a thousands mark"),
        ("P01,2026-06-01 13:00,-4", "must be a number"),
        ("P01,01/06/2026 13:00,300", "day or the month first"),
        ("", "no records"),
    ],
)
def test_read_weighed_rejects_missing_or_ambiguous_values(line, message):
    with pytest.raises(PlatelogError, match=message):
        read_weighed_records("w.csv", f"id,time,kcal\n{line}".encode())
