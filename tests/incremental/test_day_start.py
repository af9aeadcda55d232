"""`day_starts_at`, and imputations across days, in full refreshes, partial updates and withdrawals. No model runs."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from benchmarks.synthetic_logs import SETTINGS, Meal, build_state, build_tables
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.days import summarize_days
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.tables import ParticipantTables
from platelog.incremental.updates import open_update
from platelog.report import charts
from platelog.schemas.enrolment import Participant, TimeRange
from platelog.schemas.settings import Settings, parse_settings
from platelog.store import journal
from platelog.store.check import check_log
from platelog.store.commit import commit_changes
from platelog.store.journal import JournalEntry
from platelog.store.log import LogStore
from platelog.study.roster import participants
from tests.incremental.test_withdrawals import assert_rows_equal, correct_meal, create_log, read_rows
from tests.logs import confirm_fast, get_time, invoke_cli, write_log
from tests.support import make_frame, resolve_timed_frames

PIZZA = {"pizza": 300}
NIGHT_WORKER = Participant(day_starts_at=time(15))
JUNE_1, JUNE_2 = date(2026, 6, 1), date(2026, 6, 2)


def make_night_shifts(participant=NIGHT_WORKER, last_hour=56):
    """Return two shifts from 18:00 to 08:00, with meals at 21:00 and 03:00. The first at 03:00 is unmeasured."""
    wear_sessions = [(get_time(0, start), get_time(0, min(start + 14, last_hour))) for start in (18, 42)]
    meals = [Meal(get_time(0, hour), {} if hour == 27 else PIZZA, minutes=9) for hour in (21, 27, 45, 51)]
    return replace(build_state("P", wear_sessions, meals), participant=participant)


def commit_partial_update(log, state, frames):
    journal.append_entry(log.directory, "P", JournalEntry.from_results(frames))
    update = open_update(None, log, "P", state.participant, SETTINGS)
    inferences = [state.inferences[frame.frame_id] for frame in update.state.frames.values()]
    update = update.checkpoint_results(log, inferences)
    commit_changes(log, [update.build_change_set(log, load_shipped_catalogue(), update.detect_episodes())])


def test_night_shift_is_one_day_in_every_table():
    tables = build_tables(make_night_shifts())
    assert tables["meals"]["local_date"].to_pylist() == [JUNE_1, JUNE_1, JUNE_2, JUNE_2]
    assert tables["items"]["local_date"].to_pylist() == [JUNE_1, JUNE_2, JUNE_2]
    assert tables["frames"]["local_date"].to_pylist() == [JUNE_1] * 281 + [JUNE_2] * 281
    day = tables["days"].to_pylist()[1]
    assert (day["day_start"], day["last_wear"]) == (get_time(1, 15), get_time(2, 8))
    assert (day["wear_hours"], day["meals"], day["valid"]) == (14, 2, True)


@pytest.mark.parametrize(("own_start", "expected_date"), [(None, date(2026, 5, 31)), (time(0), JUNE_1)])
def test_participant_overrides_study_setting(own_start, expected_date):
    (frame,) = resolve_timed_frames([make_frame(0)], Participant(day_starts_at=own_start), day_starts_at="15:00")
    assert frame.local_date == expected_date


@pytest.mark.parametrize("day_starts_at", ["02:00", "02:30", "03:00", "15:00", "23:30"])
@pytest.mark.parametrize(
    ("zone", "change_date", "expected_hours"),
    [("Europe/Berlin", (3, 29), 23), ("Europe/Berlin", (10, 25), 25), ("America/Nuuk", (3, 29), 23)],
)
def test_days_partition_time_across_dst_change(zone, change_date, expected_hours, day_starts_at):
    instants = [datetime(2026, *change_date, tzinfo=UTC) + timedelta(minutes=m) for m in range(-3601, 3600, 40)]
    frames = [replace(make_frame(index), camera_time=instant) for index, instant in enumerate(instants)]
    timed_frames = resolve_timed_frames(frames, timezone=zone, day_starts_at=day_starts_at, unworn_gap_minutes=60)
    dates = [frame.local_date for frame in timed_frames]
    assert dates == sorted(dates)
    whole_days = summarize_days("P", timed_frames, [], [], Settings())[1:-1]
    assert [day["wear_hours"] for day in whole_days if day["wear_hours"] != 24] == [expected_hours]
    assert timed_frames[0].local_time.tzinfo == ZoneInfo(zone)


def test_exclusion_keeps_its_calendar_date():
    exclusion = TimeRange(get_time(1, 0), datetime.combine(JUNE_2, time.max))
    tables = build_tables(make_night_shifts(replace(NIGHT_WORKER, exclusions=(exclusion,))))
    assert tables["meals"]["local_start"].to_pylist() == [get_time(0, 21), get_time(2, 3)]


def test_fast_covers_whole_shift():
    state = replace(build_state("P", [(get_time(0, 18), get_time(1, 8))], []), participant=NIGHT_WORKER)
    fast = confirm_fast(build_tables(state)["frames"].to_pylist(), "R")
    tables = ParticipantTables.from_state(state, SETTINGS).add_meals(load_shipped_catalogue(), corrections=[fast])
    (day,) = tables.add_days().rows["days"]
    assert (day["local_date"], day["valid"], day["fast_confirmed_by"]) == (JUNE_1, True, "R")


@pytest.mark.parametrize(("seed", "day_starts_at"), [(0, time(15)), (1, time(3, 5))])
def test_partial_updates_equal_full_refresh(tmp_path, seed, day_starts_at):
    state = make_night_shifts(Participant(day_starts_at=day_starts_at))
    frames = list(state.frames.values())
    batches = [frames[start : start + 91] for start in range(0, len(frames), 91)]
    random.Random(seed).shuffle(batches)
    log = LogStore(Directory(tmp_path))
    for batch in batches:
        commit_partial_update(log, state, batch)
    assert_rows_equal(log, state)


def test_later_donor_updates_imputation_of_published_day(tmp_path):
    state = make_night_shifts()
    frames = list(state.frames.values())
    log = LogStore(Directory(tmp_path))
    commit_partial_update(log, state, frames[:281])
    assert [(meal["kind"], meal["kcal_imputed"]) for meal in read_rows(log, "meals", "P")][1] == ("snack", None)
    commit_partial_update(log, state, frames[281:])
    _, unmeasured, _, donor = read_rows(log, "meals", "P")
    assert (unmeasured["kind"], unmeasured["kcal_imputed"]) == ("meal", pytest.approx(donor["kcal"]))


def test_partial_update_after_change_of_day_start_moves_all_days(tmp_path):
    log = LogStore(Directory(tmp_path))
    state = make_night_shifts()
    commit_partial_update(log, replace(state, participant=Participant()), list(state.frames.values()))
    commit_partial_update(log, state, list(state.frames.values())[:1])
    assert_rows_equal(log, state)


def test_withdrawal_starts_at_calendar_midnight_and_removes_donor(tmp_path):
    log = create_log(tmp_path, [make_night_shifts()])
    correct_meal(log, read_rows(log, "meals", "P")[-1])
    output = invoke_cli("forget", tmp_path / "log", "P", "--from", "2026-06-03", "--yes")
    assert "161 frames, 1 meals, 1 items," in output
    assert_rows_equal(log, make_night_shifts(last_hour=47.99))
    assert not list((tmp_path / "log/_corrections").glob("P/*"))
    assert not check_log(log)


def test_asa24_recall_spans_the_shifted_day(tmp_path):
    invoke_cli("export", write_log(tmp_path / "log", [make_night_shifts()]), tmp_path / "out", "--format", "asa24")
    for path in (tmp_path / "out").glob("*.csv"):
        if "IntakeEndDateTime" in (rows := pd.read_csv(path)):
            bounds = rows[["IntakeStartDateTime", "IntakeEndDateTime"]].iloc[0].tolist()
    assert bounds == ["06/02/2026 15:00", "06/03/2026 14:59"]


def test_timeline_axis_starts_with_the_day():
    meals = build_tables(make_night_shifts())["meals"].to_pylist()
    (axes,) = charts.draw_timeline([JUNE_1, JUNE_2], [], meals, time(15)).axes
    assert axes.get_xlim() == (15, 39)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["18:00", "00:00", "06:00", "12:00"]
    assert axes.collections[1].get_offsets().tolist() == [[21, 0], [21, 1], [27, 1]]


@pytest.mark.parametrize("value", ['"15:00"', "15:00:00", '"3 pm"'])
def test_setting_survives_json(value):
    settings = parse_settings(f"day_starts_at = {value}".encode(), {})
    assert Settings.model_validate_json(settings.model_dump_json()).day_starts_at == time(15)


@pytest.mark.parametrize("value", ["15", '"24:00"', '"15:60"', '"15:00+02:00"', '"0.25"', '"15:00 am"'])
def test_invalid_setting_is_refused(value):
    with pytest.raises(PlatelogError, match="Setting day_starts_at: expected a time of day"):
        parse_settings(f"day_starts_at = {value}".encode(), {})


@pytest.mark.parametrize(("cell", "expected"), [("3:00:00 PM", time(15)), ("12:30 am", time(0, 30)), ("", None)])
def test_sheet_gives_day_start(cell, expected):
    sheet = participants.parse_file(f"id;Day starts at\nP;{cell}\n".encode(), None)
    assert participants.read_fields(sheet.rows).get("day_starts_at") == expected
