"""An exclusion deletes the reviewers' records of the meals that it purges. No model runs."""

from dataclasses import replace
from datetime import timedelta

import pytest

from benchmarks.synthetic_logs import SETTINGS
from platelog.filesystem import Directory
from platelog.incremental.updates import open_update
from platelog.schemas.corrections import Correction, UnblurAuditRecord
from platelog.schemas.enrolment import Participant, TimeRange
from platelog.store import journal
from platelog.store.corrections import add_record, read_corrections, read_records
from platelog.store.orderings import add_ordering, read_orderings
from platelog.study.directory import Study
from tests.incremental.test_withdrawals import OATMEAL, correct_meal, create_log, read_rows, search_log
from tests.logs import get_time, make_participant

FIRST_DAY_EXCLUDED = Participant(exclusions=(TimeRange(get_time(0, 0), get_time(1, 0)),))


@pytest.fixture
def log(tmp_path):
    """Four meals on two days. The first is corrected to bacon and the last to toast, and all are in an ordering."""
    (tmp_path / "study/A").mkdir(parents=True)
    menu = {8: OATMEAL, 13: OATMEAL}
    log = create_log(tmp_path, [make_participant("A", {0: menu, 1: menu})])
    meals = read_rows(log, "meals", "A")
    correct_meal(log, meals[0], "bacon")
    correct_meal(log, meals[-1], "toast")
    add_ordering(log, "D", [("A", meal["served_frame_id"]) for meal in meals], [1, 2, 3, 4])
    return log


def run_full_refresh(tmp_path, log, participant):
    journal.append_entry(log.directory, "A", journal.JournalEntry(requires_full_refresh=True))
    open_update(Study(Directory(tmp_path / "study")), log, "A", participant, SETTINGS)


def count_records(log):
    unblur_records = read_records(log.directory, UnblurAuditRecord, "A")
    return len(read_corrections(log.directory, "A")), len(unblur_records), len(read_orderings(log))


def test_exclusion_deletes_records_of_excluded_meal(tmp_path, log):
    run_full_refresh(tmp_path, log, FIRST_DAY_EXCLUDED)
    assert count_records(log) == (1, 1, 0)
    assert search_log(tmp_path / "log", {"bacon", "toast"}) == {"toast"}


def test_retraction_keeps_records(tmp_path, log):
    run_full_refresh(tmp_path, log, replace(FIRST_DAY_EXCLUDED, retracted=("A",)))
    assert count_records(log) == (2, 2, 1)


def test_exclusion_keeps_correction_with_remaining_frame(tmp_path, log):
    first_row, *_, last_row = read_rows(log, "frames", "A")
    duration = last_row["captured_at"] - first_row["captured_at"]
    correction = Correction(
        who="R",
        participant_id="A",
        local_date=first_row["local_date"],
        verdict="not_eaten",
        anchors={first_row["frame_id"]: timedelta(), last_row["frame_id"]: duration},
        duration=duration,
    )
    add_record(log.directory, correction)
    run_full_refresh(tmp_path, log, FIRST_DAY_EXCLUDED)
    assert correction in read_corrections(log.directory, "A")
