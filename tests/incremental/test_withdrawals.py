"""`forget` and `rename` on logs whose study is archived. No model runs."""

import gzip
import json
from dataclasses import replace
from datetime import date, timedelta

import pyarrow.parquet as pq
import pytest

from benchmarks.synthetic_logs import SETTINGS, Meal, build_state, build_tables
from platelog.analysis.reader import open_log
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state, save_state
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.republish import Republisher
from platelog.schemas.corrections import CorrectedFood, Correction, UnblurAuditRecord
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.schemas.records import Candidate
from platelog.schemas.signatures import SCENE, SCREEN
from platelog.schemas.tables import SHARDED_TABLES
from platelog.store import journal
from platelog.store.check import check_log
from platelog.store.commit import ParticipantChangeSet, commit_changes
from platelog.store.corrections import add_record, read_corrections
from platelog.store.denylist import list_withdrawals_by_holder, load_denylist
from platelog.store.log import InputProvenance, LogStore, Versions
from platelog.store.orderings import add_ordering, read_orderings
from platelog.store.retractions import list_retracted_paths, retract_path
from platelog.store.runs import Run
from platelog.store.shared_frames import CLAIMS_PATH, WITHDRAWN_CLAIMANT, load_claims, update_claims
from platelog.store.snapshots import EnrolmentSnapshot, save_snapshot
from platelog.store.withdrawals import load_withdrawal_dates
from tests.logs import get_time, invoke_cli, make_participant

OATMEAL, PIZZA, SALMON = {"oatmeal": 300}, {"pizza": 400}, {"grilled salmon": 200}


def create_log(directory, states, with_snapshots=True, settings=SETTINGS):
    """Return a log of `states`. If `with_snapshots` is false, it has the layout of release 0.1.0."""
    log = LogStore(Directory(directory / "log"))
    log.save_versions(Versions({SCREEN.model: 1, SCENE.model: 1}, "catalogue"))
    for state in states:
        save_state(log.directory, state, ParticipantState(state.participant_id, {}, {}))
        commit_changes(
            log,
            [
                ParticipantChangeSet(
                    state.participant_id, build_tables(state), InputProvenance(1, "inputs", len(state.frames))
                )
            ],
        )
        if with_snapshots:
            snapshot = EnrolmentSnapshot.from_participant(state.participant, settings)
            save_snapshot(log.directory, state.participant_id, snapshot)
    Run.start_now(Directory(directory / "study"), log, settings).write_row(log)
    return log


def add_frames(state, source, directory=None):
    """Return `state` with copies of the frames of `source`, as from an unwiped card."""
    directory = directory or state.participant_id
    paths = {path: f"{directory}/{path.rpartition('/')[2]}" for path in source.frames}
    frames = {
        paths[path]: replace(frame, file=replace(frame.file, path=paths[path])) for path, frame in source.frames.items()
    }
    return replace(state, frames=state.frames | frames, inferences=state.inferences | source.inferences)


def copy_state(source, participant_id, directory=None):
    return add_frames(ParticipantState(participant_id, {}, {}), source, directory)


def get_frame_ids(state, since=date.min):
    return {frame.frame_id for frame in state.frames.values() if frame.camera_time.date() >= since}


def search_log(log_directory, texts):
    """Return those of `texts` that are in any name or decompressed byte of the log, except in its receipts."""
    contents = []
    for path in (path for path in log_directory.rglob("*") if path.parent.name != "_corrections" or path.is_dir()):
        contents.append(str(path.relative_to(log_directory)))
        if path.suffix == ".parquet":
            contents.append(str(pq.read_table(path).to_pylist()))
        elif path.is_file():
            contents.append(
                (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
            )
    content = "\n".join(contents)
    return {text for text in texts if text in content}


def read_rows(log, table_name, participant_id):
    return log.read_participant_rows(
        next(table for table in SHARDED_TABLES if table.name == table_name), participant_id
    ).to_pylist()


def assert_rows_equal(log, state, table_names=("frames", "meals", "items", "days", "participants"), ignored_columns=()):
    for name in table_names:
        ignored = dict.fromkeys(ignored_columns)
        expected = [row | ignored for row in build_tables(state)[name].to_pylist()]
        assert [row | ignored for row in read_rows(log, name, state.participant_id)] == expected, name


def correct_meal(log, meal, food="bacon"):
    foods = (CorrectedFood(candidates=(Candidate(food, 1, 1),), grams_served=50, volume_ml=50),)
    owner = {"who": "R", "participant_id": meal["participant_id"], "local_date": meal["local_date"]}
    anchors, duration = {meal["served_frame_id"]: timedelta()}, meal["ended_at"] - meal["started_at"]
    add_record(log.directory, Correction(verdict="corrected", anchors=anchors, duration=duration, foods=foods, **owner))
    add_record(log.directory, UnblurAuditRecord(frame_ids=tuple(anchors), **owner))


def run_forget(log, *arguments):
    return invoke_cli("forget", log.directory.name, *arguments, "--yes")


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_forget_from_a_date_needs_only_the_log(tmp_path, with_snapshots):
    body = Participant(sex="female", age=40, weight_kg=60)
    state = replace(make_participant("A", {0: {8: OATMEAL}, 1: {8: PIZZA}, 2: {8: PIZZA}}), participant=body)
    log = create_log(tmp_path, [state], with_snapshots)
    journal.append_entry(
        log.directory, "A", journal.JournalEntry(tuple(make_participant("A", {3: {}}).frames.values()))
    )
    correct_meal(log, read_rows(log, "meals", "A")[1])
    run_forget(log, "A", "--from", "2026-06-02")
    withdrawn_ids = get_frame_ids(state, date(2026, 6, 2)) | get_frame_ids(make_participant("A", {3: {}}))
    assert search_log(tmp_path / "log", {*withdrawn_ids, "pizza", "bacon", "20260602", "20260604"}) == set()
    assert_rows_equal(
        log, replace(make_participant("A", {0: {8: OATMEAL}}), participant=body), ("frames", "items", "days")
    )
    (row,), (expected,) = read_rows(log, "participants", "A"), read_rows(log, "days", "A")
    assert (row["days"], row["mean_kcal"]) == (1, expected["kcal"])
    assert row["goldberg_ratio"] == pytest.approx(expected["kcal"] / (8.126 * 60 + 845.6))
    assert check_log(log) == []


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_meal_across_midnight_loses_the_foods_of_withdrawn_frames(tmp_path, with_snapshots):
    meals = [Meal(get_time(0, 13), OATMEAL), Meal(get_time(0, 23.7), {}, 17), Meal(get_time(1, 0), PIZZA, 15)]
    state = build_state("A", [(get_time(0, 12), get_time(1, 1))], meals)
    log = create_log(tmp_path, [state], with_snapshots)
    assert [(item["food"], item["local_date"].day) for item in read_rows(log, "items", "A")][1] == ("pizza", 1)
    run_forget(log, "A", "--from", "2026-06-02")
    assert search_log(tmp_path / "log", {*get_frame_ids(state, date(2026, 6, 2)), "pizza"}) == set()
    assert_rows_equal(
        log, build_state("A", [(get_time(0, 12), get_time(0, 23.99))], meals), ignored_columns=["confidence"]
    )
    assert read_rows(log, "meals", "A")[1]["confidence"] is None  # It rested on the withdrawn frames too.
    assert check_log(log) == []


def test_forget_from_a_date_removes_frames_of_a_reset_clock(tmp_path):
    state = make_participant("A", {0: {8: OATMEAL}, 1: {19: PIZZA}})
    frames = {}
    for index, frame in enumerate(state.frames.values()):
        error = timedelta(days=3650 * (frame.camera_time >= get_time(1, 12)))
        path = f"A/IMG_{index:04}.jpg"
        frames[path] = replace(frame, file=replace(frame.file, path=path), camera_time=frame.camera_time - error)
    log = create_log(tmp_path, [replace(state, frames=frames)])
    run_forget(log, "A", "--from", "2026-06-02")
    assert search_log(tmp_path / "log", {*get_frame_ids(state, date(2026, 6, 2)), "pizza"}) == set()
    assert [day["local_date"] for day in read_rows(log, "days", "A")] == [date(2026, 6, 1)]


@pytest.mark.parametrize("holder", ["published", "outside_period", "shared_frame", "journal"])
def test_forget_removes_the_frames_from_another_holder(tmp_path, holder):
    first, second = (
        make_participant("Alba", {0: {8: PIZZA, 13: PIZZA}}),
        make_participant("B", {7: {8: OATMEAL, 13: SALMON}}),
    )
    enrolments = {
        "outside_period": Participant(periods=(Period(time=TimeRange(get_time(7, 0), get_time(8, 0))),)),
        "shared_frame": Participant(shared=dict.fromkeys(get_frame_ids(first), "Alba")),
    }
    unwiped = replace(add_frames(second, first), participant=enrolments.get(holder, Participant()))
    log = create_log(tmp_path, [first, second if holder == "journal" else unwiped])
    journal.append_entry(
        log.directory, "B", journal.JournalEntry(tuple(unwiped.frames.values()) if holder == "journal" else ())
    )
    update_claims(log)
    meals = [*read_rows(log, "meals", "Alba"), *read_rows(log, "meals", "B")[-2:]]
    correct_meal(log, meals[0] | {"participant_id": "B"})
    correct_meal(log, meals[-1], "toast")
    add_ordering(log, "D", [("B", meal["served_frame_id"]) for meal in meals], [1, 2, 3, 4])
    log.directory.write_bytes("_validation/weighed.json", b"{}")
    assert f"{len(first.frames)} frames also go from B" in run_forget(log, "Alba")
    texts = {*get_frame_ids(first), "Alba", "pizza", "bacon", "_validation"}
    assert search_log(tmp_path / "log", texts) == set()
    assert_rows_equal(log, second)
    assert len(read_corrections(log.directory, "B")) == 1
    assert list(list_withdrawals_by_holder(log.directory)) == ["B"]
    assert check_log(log) == []


@pytest.mark.parametrize("with_snapshots", [True, False])
def test_forget_spares_frames_outside_the_periods_and_retracted_ones(tmp_path, with_snapshots):
    first, second, third = (
        make_participant("A", {0: {8: OATMEAL}}),
        make_participant("B", {7: {8: PIZZA}}),
        make_participant("C", {8: {8: SALMON}}),
    )
    periods = (Period(time=TimeRange(get_time(7, 0), get_time(9, 0))),)
    unwiped = replace(add_frames(add_frames(second, first), third, "B/other"), participant=Participant(periods=periods))
    log = create_log(tmp_path, [first, unwiped, third], with_snapshots)
    retract_path(log, "B/other", "study")
    assert "also go" not in run_forget(log, "B")
    assert_rows_equal(log, first)
    assert_rows_equal(log, third)
    assert search_log(tmp_path / "log", {*get_frame_ids(second), "pizza", "B/other"}) == set()


def test_reader_hides_the_frames_of_another_holder_until_they_are_purged(tmp_path):
    first, second = make_participant("A", {0: {8: PIZZA}}), make_participant("B", {7: {8: OATMEAL}})
    log = create_log(tmp_path, [first, add_frames(second, first)])
    with log.open_for_writing():
        assert "Noted" in run_forget(log, "A")
        reader = open_log(tmp_path / "log")
        assert reader.arrow("items")["food"].to_pylist() == ["oatmeal"]
        assert set(reader.arrow("frames")["frame_id"].to_pylist()) == get_frame_ids(second)
        assert len(read_rows(log, "items", "B")) == 2
    assert Republisher(log)([])
    assert search_log(tmp_path / "log", {*get_frame_ids(first), "pizza"}) == set()


def test_frame_ids_that_the_release_kept_in_the_claims_are_hashed_and_purged(tmp_path):
    first, second = make_participant("A", {0: {8: PIZZA}}), make_participant("B", {7: {8: OATMEAL}})
    shared = dict.fromkeys(get_frame_ids(first), WITHDRAWN_CLAIMANT)
    log = create_log(tmp_path, [replace(add_frames(second, first), participant=Participant(shared=shared))], False)
    log.directory.write_bytes(CLAIMS_PATH, json.dumps({"B": shared}).encode())
    Republisher(log).apply_withdrawals()
    assert search_log(tmp_path / "log", {*shared, "pizza"}) == set()
    assert all(frame_id in load_denylist(log.directory) for frame_id in shared)


def test_correction_without_the_study_fails_clearly_and_loses_nothing(tmp_path):
    log = create_log(tmp_path, [state := make_participant("A", {0: {8: OATMEAL}})])
    correct_meal(log, read_rows(log, "meals", "A")[0])
    with pytest.raises(PlatelogError, match=r"The study is not at .*study"):
        Republisher(log)(["A"])
    assert_rows_equal(log, state)
    assert len(read_corrections(log.directory, "A")) == 1


def test_claimant_whose_files_are_gone_keeps_frames_that_were_theirs_alone(tmp_path):
    first = build_state("A", [(get_time(0, 8), get_time(0, 8))], [])
    log = create_log(tmp_path, [first, copy_state(first, "B")])
    study, (name,) = Directory(tmp_path / "study"), (path[2:] for path in first.frames)

    def get_rejected_ids(*present_ids):
        study.remove_directory("")
        for participant_id in present_ids:
            study.write_bytes(f"{participant_id}/{name}", b"")
        update_claims(log)
        return sorted(load_claims(log))

    assert get_rejected_ids("B") == get_rejected_ids() == get_rejected_ids("A") == ["B"]
    assert get_rejected_ids("A", "B") == ["A", "B"]
    assert get_rejected_ids("A") == get_rejected_ids("B") == ["A", "B"]


def create_reviewed_log(directory, others=(), participant_depth=None):
    """Return a log in which `P_1` has a correction, an ordering, a retraction and a partial withdrawal."""
    prefix = "north/P_1" if participant_depth else "P_1"
    state = copy_state(
        make_participant("P_1", {0: {8: OATMEAL, 13: SALMON}, 1: {8: SALMON, 13: SALMON}}), "P_1", prefix
    )
    settings = SETTINGS.model_copy(update={"participant_depth": participant_depth})
    log = create_log(
        directory, [add_frames(state, make_participant("P_1", {2: {8: PIZZA}}), prefix)], settings=settings
    )
    retract_path(log, max(read_rows(log, "frames", "P_1"), key=lambda row: row["path"])["path"], "study")
    run_forget(log, "P_1", "--from", "2026-06-03")
    meals = read_rows(log, "meals", "P_1")
    correct_meal(log, meals[0])
    add_ordering(log, "D", [("P_1", meal["served_frame_id"]) for meal in meals], [1, 2, 3, 4])
    return create_log(directory, [create(state) for create in others], settings=settings), state


def assert_renamed(tmp_path, log, state, directory="P01"):
    assert search_log(tmp_path / "log", ["P_1"]) == set()
    assert load_state(log.directory, "P01") == copy_state(state, "P01", directory)
    assert [item["food"] for item in read_rows(log, "items", "P01")] == ["oatmeal", *["grilled salmon"] * 3]
    assert load_withdrawal_dates(log.directory) == {"P01": date(2026, 6, 3)}
    assert list_retracted_paths(log) == [f"{directory}/20260603_210000.jpg"]
    assert len(read_corrections(log.directory, "P01")) == len(read_orderings(log)) == 1
    assert (load_claims(log), check_log(log)) == ({}, [])


@pytest.mark.parametrize(("participant_depth", "directory"), [(None, "P01"), (2, "north/P01")])
def test_rename_carries_everything_to_the_new_id(tmp_path, participant_depth, directory):
    log, state = create_reviewed_log(tmp_path, participant_depth=participant_depth)
    invoke_cli("rename", tmp_path / "log", "P_1", "P01")
    assert_renamed(tmp_path, log, state, directory)
    run_forget(log, "P01")
    assert search_log(tmp_path / "log", ["P01"]) == set()


@pytest.mark.parametrize("operation_count", [3, 9, 15, 21, 24])
def test_interrupted_rename_can_be_repeated(tmp_path, monkeypatch, operation_count):
    def copy_as_shared(state):
        shared = dict.fromkeys(get_frame_ids(state), "P_1")
        return replace(copy_state(state, "P01"), participant=Participant(shared=shared))

    log, state = create_reviewed_log(tmp_path, [copy_as_shared])
    remaining = iter(range(operation_count))

    def inject_failure(method):
        def call(directory, path, *arguments):
            if "lease" not in path and next(remaining, None) is None:
                raise RuntimeError(path)
            return method(directory, path, *arguments)

        return call

    with monkeypatch.context() as patch:
        for name in ("write_bytes", "remove_file"):
            patch.setattr(Directory, name, inject_failure(getattr(Directory, name)))
        with pytest.raises(RuntimeError):
            Republisher(log).rename_participant("P_1", "P01")
    invoke_cli("rename", tmp_path / "log", "P_1", "P01")
    assert_renamed(tmp_path, log, state)


def test_rename_refuses_to_merge_two_people_unless_told(tmp_path):
    first, second = make_participant("A", {0: {8: OATMEAL}}), make_participant("B", {7: {8: PIZZA}})
    log = create_log(tmp_path, [first, add_frames(second, first), make_participant("C", {3: {8: SALMON}})])
    for new_id, message in (("B", "different people"), ("C", "different people"), ("x/y", "NEW is 'x/y'")):
        with pytest.raises(PlatelogError, match=message):
            invoke_cli("rename", tmp_path / "log", "A", new_id)
    assert_rows_equal(log, first)
    invoke_cli("rename", tmp_path / "log", "A", "C", "--merge")
    assert_rows_equal(log, make_participant("C", {0: {8: OATMEAL}, 3: {8: SALMON}}), ["days", "participants"])
    assert check_log(log) == []
