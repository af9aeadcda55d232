import html
import json
import re
import shutil

import pandas as pd
import pytest

from platelog.diet.hei import compute_population_hei
from tests.logs import UNSAFE_ID, get_time, invoke_cli, make_cohort, make_participant, write_log
from tests.report.files import update_rows, write_withdrawal

PARTICIPANT_IDS = [f"Q{index:02}" for index in range(12)]


@pytest.fixture(scope="module")
def source_log_directory(tmp_path_factory):
    menus = ({8: {"oatmeal": 300}, 13: {"pizza": 200 + 40 * index}} for index in range(len(PARTICIPANT_IDS)))
    states = [
        make_participant(participant_id, {0: menu, 1: menu})
        for participant_id, menu in zip(PARTICIPANT_IDS, menus, strict=True)
    ]
    return write_log(tmp_path_factory.mktemp("log"), states)


@pytest.fixture
def log_directory(source_log_directory, tmp_path):
    return shutil.copytree(source_log_directory, tmp_path / "log")


def render_report(log_directory, options=("--cohort-only",)):
    """Return the text of the cohort's page, with that of its charts."""
    output_directory = log_directory.parent / f"report{len(options)}"
    invoke_cli("report", log_directory, output_directory, *options)
    page = (output_directory / "index.html").read_text()
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", page)).split())


def update_participants(log_directory, participant_ids, **values):
    for table in ("days", "participants"):
        update_rows(
            log_directory / table, lambda row: row | values if row["participant_id"] in participant_ids else row
        )


def evaluate_log(log_directory, participant_ids, extra_lines=()):
    meals = pd.read_parquet(log_directory / "meals").query("participant_id in @participant_ids")
    lines = [f"{meal.participant_id},{meal.local_start},{meal.kcal / 1.02:.2f}" for meal in meals.itertuples()]
    (log_directory.parent / "w.csv").write_text("\n".join(["id,time,kcal", *lines, *extra_lines]))
    invoke_cli("evaluate", log_directory, "--weighed", log_directory.parent / "w.csv")


def test_failed_expectations_reveal_no_id_date_or_path(tmp_path):
    log_directory = write_log(tmp_path / "log", make_cohort())
    update_rows(log_directory / "days", lambda row: row | {"wear_hours": 99})
    update_rows(log_directory / "frames", lambda row: row | {"food_score": 2})
    assert "2026-06-0" in render_report(log_directory, ())
    text = render_report(log_directory)
    assert "wear_hours is in range" in text
    for identifier in ("P01", "007", "7", UNSAFE_ID, "participant_id", "2026", ".jpg"):
        assert not re.search(rf"(?<!\w){re.escape(identifier)}(?!\w)", text), identifier


def test_cohort_of_four_has_no_figures(log_directory):
    for participant_id in PARTICIPANT_IDS[4:]:
        write_withdrawal(log_directory, participant_id)
    text = render_report(log_directory)
    figures = text[text.index("by subtraction.") : text.index("Methods Frames")]
    assert re.findall(r"\d+", figures) == ["5", "12"]  # The threshold, and those enrolled.


def test_large_groups_are_published_and_bins_have_five_participants(log_directory):
    text = render_report(log_directory)
    assert f"Energy (kcal) {pd.read_parquet(log_directory / 'participants').mean_kcal.mean():,.0f}" in text
    assert "Enrolled 12 24 Withdrawn 0 Camera worn 12 24" in text
    counts = list(map(int, re.search(r"Mean kcal on a valid day ((?:\d+ )+)", text)[1].split()))
    assert sum(counts) == 12
    assert min(counts) >= 5


@pytest.mark.parametrize("wave_size", [1, 4])
def test_small_wave_follows_from_no_subtraction(log_directory, wave_size):
    update_participants(log_directory, PARTICIPANT_IDS[:wave_size], wave="pilot")
    text = render_report(log_directory)
    participants = pd.read_parquet(log_directory / "participants").query("wave == '1'")
    assert f"Energy (kcal) {participants.mean_kcal.mean():,.0f} Protein" in text  # An interval would give the count.
    assert "Valid day: analysed 12 24" in text
    assert "Wave 1 Participants suppressed Valid days suppressed" in text
    assert "pilot" not in text
    assert "Mean kcal on a valid day" not in text


def test_one_withdrawal_follows_from_no_subtraction(log_directory):
    write_withdrawal(log_directory, PARTICIPANT_IDS[0])
    assert "Enrolled suppressed 22 Withdrawn suppressed Camera worn 11 22" in render_report(log_directory)


def test_days_lost_by_one_participant_follow_from_no_subtraction(tmp_path):
    menu = {13: {"pizza": 300}}
    states = [make_participant(participant_id, {0: menu}) for participant_id in PARTICIPANT_IDS[:5]]
    states.append(make_participant("Q99", dict.fromkeys(range(7), menu), range(1, 7)))
    text = render_report(write_log(tmp_path / "log", states))
    assert "Enrolled 6 suppressed Withdrawn 0 Camera worn 6 suppressed" in text
    assert "analysed 6 6 Days that are not valid: short wear, suppressed." in text
    assert "Hours worn" not in text


def test_hei_standards_are_never_pooled(log_directory):
    update_participants(log_directory, PARTICIPANT_IDS[:4], hei_standard="HEI-Toddlers-2020")
    days = pd.read_parquet(log_directory / "days")
    adults, toddlers = (group.to_dict("records") for _, group in days.groupby("hei_standard"))
    adult_row = f"HEI-2020 {compute_population_hei(adults)['hei_total']:.1f}"
    toddler_row = f"HEI-Toddlers-2020 {compute_population_hei(toddlers, 'HEI-Toddlers-2020')['hei_total']:.1f}"
    assert f"{adult_row} {toddler_row}" in render_report(log_directory, ())
    text = render_report(log_directory)
    assert adult_row in text
    assert "Toddlers" not in text


def test_log_without_hei_standard_is_scored_as_hei_2020(log_directory):
    expected_text = render_report(log_directory)
    update_participants(log_directory, PARTICIPANT_IDS, hei_standard=None)
    assert render_report(log_directory) == expected_text


def test_validation_of_four_participants_is_suppressed(log_directory):
    evaluate_log(log_directory, PARTICIPANT_IDS[:4])
    text = render_report(log_directory)
    assert "not validated in this study's population. The comparison with weighed records has too few" in text
    assert "+2.0%" not in text
    assert "Mean weighed" not in text


def test_validation_states_sample_size_and_agreement(log_directory):
    evaluate_log(log_directory, PARTICIPANT_IDS)
    text = render_report(log_directory)
    assert "is validated in this study's population. The total bias of the logged energy was +2.0%" in text
    assert "48 weighed meals of 12 participants" in text
    assert "Measured 48" in text


def test_meal_missed_by_one_participant_follows_from_no_subtraction(log_directory):
    evaluate_log(log_directory, PARTICIPANT_IDS, [f"Q00,{get_time(0, 16)},777"])
    assert "Missed 1 777" in render_report(log_directory, ())
    text = render_report(log_directory)
    assert "49 weighed meals" in text
    assert not any(suppressed_text in text for suppressed_text in ("777", "Weighed kcal", "Mean weighed"))


def test_intake_of_the_one_participant_without_records_follows_from_no_subtraction(log_directory):
    evaluate_log(log_directory, PARTICIPANT_IDS[1:])
    text = render_report(log_directory)
    assert "was +2.0%" in text
    assert not any(suppressed_text in text for suppressed_text in ("11 participants", "Logged kcal", "Mean weighed"))


def test_summary_without_total_bias_opens_and_validates_nothing(log_directory):
    evaluate_log(log_directory, PARTICIPANT_IDS)
    path = log_directory / "_validation/weighed.json"
    path.write_text(json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "total"}))
    for options in ((), ("--cohort-only",)):
        assert "not validated in this study's population. The stored comparison" in render_report(
            log_directory, options
        )
    assert "are not validated" in (log_directory.parent / "report0/participants/Q00.html").read_text()
