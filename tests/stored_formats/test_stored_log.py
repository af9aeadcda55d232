"""A log of format 1 opens with no value lost."""

import gzip
import json
from dataclasses import replace
from datetime import date

import pyarrow.parquet as pq
import pytest

from platelog import open_log
from platelog.analysis.validation import load_validation, store_validation
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state, save_state
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.scan import load_roster
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.corrections import Correction, UnblurAuditRecord
from platelog.schemas.settings import Settings
from platelog.store import journal
from platelog.store.corrections import add_record, read_corrections, read_records
from platelog.store.log import SHARD_COUNT, LogStore
from platelog.store.orderings import collect_comparisons, list_orderable_meals, read_orderings
from platelog.store.retractions import list_retracted_paths
from platelog.store.shared_frames import load_claims
from platelog.store.withdrawals import Withdrawal, load_withdrawal_dates
from platelog.study.custom_foods import load_study_catalogue
from platelog.study.directory import Study

PARTICIPANT_IDS = ("P01", "P02", "P03")
TABLE_NAMES = ("frames", "rejects", "skipped", "meals", "items", "days", "participants", "runs")


@pytest.fixture
def store(stored):
    return LogStore(Directory(stored / "log"))


@pytest.fixture
def output(tmp_path):
    """An empty log, into which loaded records are serialized again."""
    (tmp_path / "output/_state").mkdir(parents=True)
    return LogStore(Directory(tmp_path / "output"))


def read_json_files(store, prefix):
    """Return the raw JSON of the files whose path starts with `prefix`, in path order, without the product's types."""
    paths = sorted(file.path for file in store.directory.walk_files("") if file.path.startswith(prefix))
    assert paths, f"no file starts with {prefix}"
    documents = []
    for path in paths:
        data = store.directory.read_bytes(path)
        documents.append(json.loads(gzip.decompress(data) if path.endswith(".gz") else data))
    return documents


def assert_preserved(expected, actual, location="$"):
    """Assert that `actual` has every value of `expected`. It may add keys, and elements at the end of an array."""
    if isinstance(expected, list):
        assert isinstance(actual, list), f"{location} is {actual!r}, expected an array"
        expected, actual = dict(enumerate(expected)), dict(enumerate(actual))
    if not isinstance(expected, dict):
        assert actual == expected, f"{location} is {actual!r}, expected {expected!r}"
        return
    for key, value in expected.items():
        assert key in actual, f"{location}.{key} is missing"
        assert_preserved(value, actual[key], f"{location}.{key}")


def assert_round_trip(store, output, prefix):
    assert_preserved(read_json_files(store, prefix), read_json_files(output, prefix), prefix)


def read_raw_rows(directory):
    return [row for path in sorted(directory.glob("*.parquet")) for row in pq.read_table(path).to_pylist()]


def test_participant_state_round_trips(store, output):
    for participant_id in PARTICIPANT_IDS:
        state = load_state(store.directory, participant_id)
        save_state(output.directory, state, ParticipantState(participant_id, {}, {}))
    assert_round_trip(store, output, "_state/participants/")


def test_array_records_keep_their_field_order(store):
    """A named tuple is stored as an array, so a round trip does not detect reordered fields."""
    raw_day = read_json_files(store, "_state/participants/P01/")[0]
    state = load_state(store.directory, "P01")
    raw_frame = raw_day["frames"][0]
    frame = state.frames[raw_frame["file"]["path"]]
    assert_preserved(
        raw_frame["glance"],
        [list(frame.statistics.layout), list(frame.statistics.color_quantiles), frame.statistics.sharpness],
    )
    assert_preserved(
        raw_frame["note"], [frame.metadata.time.isoformat(), frame.metadata.source, frame.metadata.quarter_turns]
    )

    raw_inference = next(
        inference for inference in raw_day["looks"] if inference["dishes"] and inference["dishes"][0]["items"]
    )
    inference = state.inferences[raw_inference["frame_id"]]
    dish = inference.scene.dishes[0]
    box = dish.box
    assert_preserved(
        raw_inference["scene"]["dishes"][0], [dish.kind, [box.left, box.top, box.right, box.bottom], dish.score]
    )
    raw_item = raw_inference["dishes"][0]["items"][0]
    item = inference.dishes[0].items[0]
    assert_preserved(
        raw_item["candidates"],
        [[candidate.food, candidate.weight, candidate.probability] for candidate in item.candidates],
    )
    amounts = item.unit_scale_amounts
    assert_preserved(
        raw_item["on_ruler"], [amounts.kind, amounts.volume_ml, amounts.grams, amounts.log_interval_half_width]
    )


def test_journal_entries_round_trip(store, output):
    for participant_id in journal.list_dirty_participants(store.directory):
        for entry in journal.read_entries(store.directory, participant_id).values():
            journal.append_entry(output.directory, participant_id, entry)
    assert_round_trip(store, output, "_state/inbox/")


def test_versions_and_manifests_round_trip(store, output):
    output.save_versions(store.load_versions())
    for shard in range(SHARD_COUNT):
        manifest = store.load_manifest(shard)
        if manifest.files:
            output.save_manifest(shard, manifest)
    assert_round_trip(store, output, "_state/versions.json")
    assert_round_trip(store, output, "_state/published/")


@pytest.mark.parametrize(("record_type", "prefix"), [(Correction, "_corrections/P"), (UnblurAuditRecord, "_reveals/")])
def test_review_records_round_trip(store, output, record_type, prefix):
    for participant_id in PARTICIPANT_IDS:
        for record in read_records(store.directory, record_type, participant_id).values():
            add_record(output.directory, record)
    assert_round_trip(store, output, prefix)


def test_validation_summary_round_trips(store, output):
    store_validation(open_log(output.directory.root), load_validation(open_log(store.directory.root)))
    assert_round_trip(store, output, "_validation/")


def test_withdrawals_round_trip_and_apply(store):
    for raw in read_json_files(store, "_corrections/withdrawal-"):
        assert_preserved(raw, Withdrawal.model_validate(raw).model_dump(mode="json", by_alias=True))
    assert load_withdrawal_dates(store.directory) == {"P02": date(2026, 6, 2), "P04": date.min}


def test_orderings_round_trip_and_refer_to_meals(store):
    orderings = read_orderings(store)
    serialized = [ordering.model_dump(mode="json", by_alias=True) for ordering in orderings]
    assert_preserved(read_json_files(store, "_orderings/"), serialized)
    comparisons = collect_comparisons(orderings, "reviewer-1")
    assert {meal for pair in comparisons for meal in pair} == set(list_orderable_meals(store))
    assert set(comparisons.values()) == {-1, 0, 1}


def test_retractions_and_claims_load(store):
    assert list_retracted_paths(store) == ["P01/card2"]
    assert [load_claims(store)] == read_json_files(store, "_state/claims.json")


def test_run_settings_round_trip(store):
    stored_settings = store.load_last_run()["settings"]
    assert_preserved(json.loads(stored_settings), Settings.model_validate_json(stored_settings).model_dump(mode="json"))


@pytest.mark.parametrize("table_name", TABLE_NAMES)
def test_open_log_returns_every_stored_value(stored, table_name):
    expected = read_raw_rows(stored / "log" / table_name)
    actual = open_log(stored / "log").arrow(table_name).to_pylist()
    assert len(actual) == len(expected) > 0

    def sort_rows(rows):
        key_columns = ("run_id", "participant_id", "path", "item_id", "meal_id", "local_date")
        return sorted(rows, key=lambda row: [str(row[column]) for column in key_columns if column in expected[0]])

    assert_preserved(sort_rows(expected), sort_rows(actual), table_name)


def assert_same_meal(expected, actual):
    columns = ("started_at", "ended_at", "status", "review", "reviewed_by", "reviewed_at")
    assert_preserved({column: expected[column] for column in columns}, actual)
    # The catalogue's figures for some candidate foods differ from those of format 1.
    assert actual["kcal"] == (expected["kcal"] and pytest.approx(expected["kcal"], rel=0.01))


def test_stored_state_and_corrections_reproduce_meals_without_models(stored, store):
    study = Study(Directory(stored / "study"))
    settings = study.load_settings({})
    roster, _ = load_roster(study, store)
    state = replace(load_state(store.directory, "P01"), participant=roster["P01"])
    tables = ParticipantTables.from_state(state, settings).add_meals(
        load_study_catalogue(study, settings), corrections=read_corrections(store.directory, "P01")
    )
    meals = {meal["meal_id"]: meal for meal in tables.to_arrow()["meals"].to_pylist()}
    expected_meals = [meal for meal in read_raw_rows(stored / "log/meals") if meal["participant_id"] == "P01"]
    assert {meal["review"] for meal in expected_meals} >= {"accepted", "corrected", "not_eaten"}
    assert meals.keys() == {meal["meal_id"] for meal in expected_meals}
    for expected in expected_meals:
        assert_same_meal(expected, meals[expected["meal_id"]])
