"""`evaluate --episodes` on synthetic logs."""

import json
from dataclasses import replace
from datetime import time

import pyarrow.parquet as pq
import pytest

from benchmarks.meals import score_meals
from benchmarks.synthetic_logs import Meal, build_state
from platelog.analysis.reader import open_log
from platelog.analysis.validation import match_records_to_meals
from platelog.analysis.weighed import read_weighed_records
from platelog.errors import PlatelogError
from platelog.schemas.enrolment import Participant
from tests.logs import get_time, invoke_cli, make_participant, write_log

PIZZA = {"pizza": 300}
HEADER = "participant_id,start,end,kind,sure"
OUTCOMES = ("false", "missed", "split", "merged", "wrong_kind", "doubtful")


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    """P has meals at 08:00, 13:00 and 13:30 and a drink at 16:00, of 12 minutes each, on 1 and 2 June in Berlin."""
    menu = {8: PIZZA, 13: PIZZA, 13.5: {}, 16: {"cola": 300}}
    night_meals = [Meal(get_time(0, hour), PIZZA) for hour in (21, 23.95, 27)]
    night_shift = build_state("N", [(get_time(0, 20), get_time(0, 28))], night_meals)
    states = [
        make_participant("P", {0: menu, 1: menu}),
        make_participant("Q", {0: menu}),
        replace(night_shift, participant=Participant(day_starts_at=time(15))),
        build_state("M", [(get_time(0, 20), get_time(0, 28))], night_meals),
    ]
    return write_log(tmp_path_factory.mktemp("log"), states)


@pytest.fixture
def evaluate_lines(log_directory, tmp_path):
    def run_evaluation(*lines, header=HEADER, log=log_directory):
        path = tmp_path / "episodes.csv"
        path.write_text("\r\n".join([header, *lines]), encoding="utf-8-sig")
        return json.loads(invoke_cli("evaluate", log, "--episodes", path, "--json"))

    return run_evaluation


def format_line(start, end, kind="meal", sure="True", offset=""):
    return f"P,2026-06-01T{start}:00{offset},2026-06-01T{end}:00{offset},{kind},{sure}"


def get_counts(result, group):
    return tuple(result["scores"][group][field] for field in ("coded", "logged", "matched"))


def count_outcomes(result):
    return {outcome: len(result[outcome]) for outcome in OUTCOMES if result[outcome]}


def test_only_coded_participants_and_days_are_scored(evaluate_lines):
    result = evaluate_lines(format_line("07:58", "08:18"), format_line("10:00", "10:05", "snack"))
    assert (result["participants"], result["days"]) == (1, 1)
    assert result["scores"]["eating"] == {
        **{"coded": 2, "logged": 3, "matched": 1, "precision": 1 / 3, "recall": 0.5, "f1": 0.4},
        **{"start_error_minutes": 2, "end_error_minutes": 6, "boundary_error_minutes": 4},
    }
    assert (result["scores"]["snack"]["precision"], result["scores"]["drink"]["recall"]) == (None, None)
    assert [match["logged"]["start"][11:] for match in result["false"]] == ["13:00:00", "13:30:00", "16:00:00"]
    assert result["missed"][0]["coded"]["source_location"].endswith("episodes.csv, line 3")


def test_split_is_a_false_positive_and_merge_a_false_negative(evaluate_lines):
    lines = [format_line("08:00", "08:08"), format_line("08:10", "08:12"), format_line("13:05", "13:45")]
    result = evaluate_lines(*lines, format_line("16:00", "16:12", "drink"))
    assert count_outcomes(result) == {"split": 1, "merged": 1}
    assert (get_counts(result, "meal"), get_counts(result, "drink")) == ((3, 3, 2), (1, 1, 1))
    assert result["split"][0]["logged"]["start"] == "2026-06-01T13:00:00"
    assert result["merged"][0]["coded"]["start"] == "2026-06-01T08:10:00"


def test_matching_maximizes_the_number_of_pairs(evaluate_lines):
    result = evaluate_lines(format_line("13:10", "13:40"), format_line("13:41", "13:50"))
    assert get_counts(result, "meal") == (2, 3, 2)


def test_snack_logged_as_meal_counts_only_as_eating(evaluate_lines):
    result = evaluate_lines(format_line("08:00", "08:12", "snack"), format_line("13:00", "13:12", "drink"))
    counts = [get_counts(result, group) for group in ("meal", "snack", "drink", "eating")]
    assert counts == [(0, 3, 0), (1, 0, 0), (1, 1, 0), (1, 3, 1)]
    assert count_outcomes(result) == {"wrong_kind": 1, "false": 3, "missed": 1}


def test_doubtful_episode_is_neither_missed_nor_false(evaluate_lines):
    doubtful = [format_line(start, end, sure="FALSE") for start, end in (("10:00", "10:10"), ("13:00", "13:40"))]
    result = evaluate_lines(*doubtful, format_line("08:00", "08:12", "seen_only"))
    assert get_counts(result, "eating") == (0, 1, 0)
    assert count_outcomes(result) == {"doubtful": 2, "false": 2}
    assert result["false"][0]["coded"]["kind"] == "seen_only"


@pytest.mark.parametrize(
    ("header", "line"),
    [
        (HEADER, format_line("06:00", "06:12", offset="Z")),
        (HEADER, format_line("01:00", "01:12", offset="-05:00")),
        ("ID;Start;End;Kind;Sure", "P;01.06.2026 08:00;01.06.2026 08:12;Breakfast;WAHR"),
        (HEADER, "P,01/06/2026 08:00,01/06/2026 08:12,meal,TRUE"),
        (HEADER, "P,6/1/26 8:00,6/1/26 8:12,meal,TRUE"),
        ("id,date,start,end,kind", "P,2026-06-01,8:00 AM,8:12 AM,meal"),
    ],
)
def test_spellings_of_one_episode_match_exactly(evaluate_lines, header, line):
    score = evaluate_lines(line, header=header)["scores"]["meal"]
    assert (score["matched"], score["logged"], score["boundary_error_minutes"]) == (1, 3, 0)


def test_older_log_without_local_time_is_scored(evaluate_lines, tmp_path):
    log = write_log(tmp_path / "log", [make_participant("P", {0: {8: PIZZA}})])
    for table_name, column in (("frames", "local_time"), ("days", "day_start")):
        (path,) = (log / table_name).iterdir()
        pq.write_table(pq.read_table(path).drop_columns(column), path)
    assert evaluate_lines(format_line("08:00", "08:12"), log=log)["scores"]["meal"]["boundary_error_minutes"] == 0


@pytest.mark.parametrize(
    ("line", "expected_counts"),
    [
        ("N,2026-06-02,03:00,03:12,meal", (1, 3, 1)),
        ("M,2026-06-02,03:00,03:12,meal", (1, 1, 1)),
        ("M,2026-06-02,00:01,00:10,meal", (1, 2, 1)),
        ("M,2026-06-01,23:55,00:10,meal", (1, 2, 1)),
        ("N,2026-06-01,,,none", (0, 3, 0)),
    ],
)
def test_coded_day_is_the_local_date(evaluate_lines, line, expected_counts):
    assert get_counts(evaluate_lines(line, header="id,date,start,end,kind"), "meal") == expected_counts


def test_coded_day_without_frames_is_missed_and_named(evaluate_lines):
    result = evaluate_lines(format_line("08:00", "08:12"), format_line("08:00", "08:12").replace("06-01", "06-09"))
    assert result["days_without_frames"] == [{"participant_id": "P", "local_date": "2026-06-09"}]
    assert result["scores"]["meal"]["recall"] == 0.5


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "has no episodes"),
        ([format_line("08:00", "08:12", "feast")], "line 2, kind: expected one of meal"),
        ([format_line("08:00", "08:12", sure="maybe")], "line 2, sure: expected true or false"),
        ([format_line("08:12", "08:00")], "before its start"),
        ([format_line("08:00", "08:12")] * 2, "line 3 repeats"),
        (["X,2026-06-01 08:00,2026-06-01 08:12,meal,"], "line 2: the log has no participant 'X'"),
        (["P,2025-06-01 08:00,2025-06-01 08:12,meal,"], "no frame on any coded day"),
        (["P,2026-06-01,2026-06-01,meal,"], "without times"),
        (["P,2026-06-01,2026-06-01 08:12,meal,"], "without times"),
        (["P,2026-06-01 08:00,,meal,"], "has no end"),
        (["P,03/06/2026 08:00,03/06/2026 08:12,meal,"], "day or the month first"),
    ],
)
def test_invalid_file_is_refused(evaluate_lines, lines, message):
    with pytest.raises(PlatelogError, match=message):
        evaluate_lines(*lines)


def test_table_lists_scores_and_episodes(log_directory, tmp_path):
    (tmp_path / "coded.csv").write_text(f"{HEADER}\n{format_line('08:00', '08:12')}")
    output = " ".join(invoke_cli("evaluate", log_directory, "--episodes", tmp_path / "coded.csv").split())
    assert "eating 1 3 1 0.33 1.00 0.50 0.0" in output
    assert "false P drink, 2026-06-01 16:00:00 to 16:12:00" in output


def test_benchmark_counts_missed_meal_as_zero_kcal(log_directory, tmp_path):
    kcal = json.loads(invoke_cli("query", log_directory, "select max(kcal) from meals", "--csv").split()[-1])
    lines = [f"Q,2026-06-01 {hour}:00,2026-06-01 {hour}:12,{kcal}" for hour in ("06", "09")]
    (tmp_path / "truth.csv").write_text("\n".join(["participant_id,start,end,kcal", *lines]))
    scores = score_meals(log_directory, tmp_path / "truth.csv")
    assert (scores["meal F1"], scores["kcal error of weighed meals"]) == pytest.approx((0.4, 0.5))


@pytest.mark.parametrize("start", ["2026-06-02 03:00", "2026-06-02T01:00Z"])
def test_weighed_record_marks_its_shifted_day(log_directory, start):
    (record,) = read_weighed_records("weighed.csv", f"id,time,kcal\nN,{start},500".encode())
    matches = match_records_to_meals(open_log(log_directory), [record])
    assert [match.outcome for match in matches] == ["measured", "extra", "extra"]
