"""Withdrawals and corrections, applied by whoever holds the lease."""

import gzip
import shutil
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from platelog.cli import app
from platelog.filesystem import Directory
from platelog.incremental.republish import Republisher
from platelog.schemas.corrections import Correction
from platelog.schemas.tables import FRAMES, PARTICIPANTS, SKIPPED
from platelog.store.check import check_log
from platelog.store.corrections import add_record
from platelog.store.log import LogStore
from platelog.store.orderings import add_ordering, read_orderings
from tests.support import MORNING, assert_same_log
from tests.watching.support import has_caught_up, read_rows, run_watcher, write_breakfast

pytestmark = pytest.mark.slow

PARTICIPANT_ID = "Quillfeather"


@pytest.fixture
def log(cards, tmp_path, run):
    """A log of `cards` and two days of a third participant."""
    for days in (30, 31):
        write_breakfast(cards / PARTICIPANT_ID, start=MORNING + timedelta(days=days))
    (cards / PARTICIPANT_ID / "notes_20260702.txt").touch()
    run(cards, tmp_path / "log")
    return tmp_path / "log"


def run_forget(*arguments, stdin=None):
    return CliRunner().invoke(app, ["forget", *map(str, arguments)], input=stdin)


def mark_not_eaten(log, meal):
    fields = {name: meal[name] for name in ("participant_id", "local_date")}
    anchors, duration = {meal["served_frame_id"]: timedelta()}, timedelta(minutes=2)
    add_record(Directory(log), Correction(who="R", verdict="not_eaten", anchors=anchors, duration=duration, **fields))


def find_files_containing(log, text):
    def read_content(path):
        if path.is_dir() or "withdrawal-" in path.name:
            return ""
        if path.suffix == ".parquet":
            return str(pq.read_table(path).to_pylist())
        if path.suffix == ".arrows":
            return str(pa.ipc.open_stream(path.read_bytes()).read_all().to_pylist())
        return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()

    return [path for path in log.rglob("*") if text in path.name + read_content(path)]


def read_meals(log, participant_id=PARTICIPANT_ID):
    return [meal for meal in read_rows(log) if meal["participant_id"] == participant_id]


def test_forget_asks_first_and_leaves_only_receipt(log, cards, tmp_path, run, asked):
    mark_not_eaten(log, read_meals(log)[0])
    assert (run_forget(log, PARTICIPANT_ID, stdin="n\n").exit_code, len(read_meals(log))) == (1, 2)
    assert "no participant 'Quill'" in str(run_forget(log, "Quill", "--yes").exception)
    assert "12 frames" in run_forget(log, PARTICIPANT_ID, stdin="y\n").output
    assert (find_files_containing(log, PARTICIPANT_ID), check_log(LogStore(Directory(log)))) == ([], [])
    assert len(list(cards.glob(f"{PARTICIPANT_ID}/*"))) == 13
    write_breakfast(cards / PARTICIPANT_ID, start=MORNING + timedelta(days=32))
    run(cards, log)
    assert (find_files_containing(log, PARTICIPANT_ID), asked.total()) == ([], 0)
    assert_same_log(log, tmp_path / "expected")


def test_forget_from_date_keeps_earlier_days(log, cards, run):
    for meal in read_meals(log):
        mark_not_eaten(log, meal)
    assert run_forget(log, PARTICIPANT_ID, "--from", "2026-07-02", "--yes").exit_code == 0
    for _ in range(2):
        assert [meal["review"] for meal in read_meals(log)] == ["not_eaten"]
        assert find_files_containing(log, "20260702") == find_files_containing(log, "2026-07-02") == []
        assert check_log(LogStore(Directory(log))) == []
        run(cards, log)


def test_forget_excludes_copies_under_another_participant(log, cards, run):
    shutil.copy(min(cards.glob(f"{PARTICIPANT_ID}/*")), cards / "A")
    run(cards, log)
    run_forget(log, PARTICIPANT_ID, "--yes")
    run(cards, log)
    assert ([row["reason"] for row in read_rows(log, SKIPPED)], find_files_containing(log, PARTICIPANT_ID)) == (
        ["excluded"],
        [],
    )


def test_forget_works_without_study(log, cards, tmp_path):
    shutil.rmtree(cards)
    assert run_forget(log, PARTICIPANT_ID, "--yes").exit_code == 0
    assert find_files_containing(log, PARTICIPANT_ID) == []
    assert_same_log(log, tmp_path / "expected")


def test_watcher_applies_corrections_and_withdrawals(log, cards, tmp_path, server, run, asked):
    with run_watcher(cards, log, server) as watcher:
        watcher.wait_until(lambda: watcher.statuses)
        mark_not_eaten(log, read_meals(log, "A")[0])
        assert not Republisher(LogStore(Directory(log)))(["A"])
        watcher.wait_until(lambda: read_meals(log, "A")[0]["review"] == "not_eaten")
        assert "Noted" in run_forget(log, PARTICIPANT_ID, "--yes").output
        watcher.wait_until(lambda: len(read_rows(log, PARTICIPANTS)) == 2 and has_caught_up(log, 12))
    assert (find_files_containing(log, PARTICIPANT_ID), len(read_rows(log, FRAMES)), asked.total()) == ([], 12, 0)
    shutil.copytree(log, tmp_path / "again")
    run(cards, tmp_path / "again", reprocess=True)
    assert_same_log(log, tmp_path / "again")


def test_forget_deletes_orderings_that_reference_participant(log):
    store = LogStore(Directory(log))
    meals = [(meal["participant_id"], meal["served_frame_id"]) for meal in read_rows(log)]
    add_ordering(store, "D", meals, [1, 2, 3, 4])
    add_ordering(store, "D", [("A", f"frame-{index}") for index in range(4)], [1, 2, 3, 4])
    run_forget(log, PARTICIPANT_ID, "--yes")
    assert (len(read_orderings(store)), find_files_containing(log, PARTICIPANT_ID)) == (1, [])
