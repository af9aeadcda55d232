"""`run --reprocess` upgrades a log of format 1, whose pinned versions these tests leave as they are."""

import json
import shutil
from dataclasses import replace
from datetime import datetime

import pytest

from platelog import open_log
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental import reprocessing
from platelog.incremental.checkpoints import load_state
from platelog.pipelines.run import IncompleteRunError
from platelog.schemas.signatures import PLATE, SCREEN
from platelog.store import journal
from platelog.store.check import check_log
from platelog.store.log import LogStore, Versions
from platelog.transforms import meals as meal_transforms
from tests.logs import invoke_cli
from tests.stored_formats.test_stored_log import assert_same_meal, read_json_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("release_food_heads")]

STORED_VERSION = "2181070587-f02a5e0950e2-fused-0eeb2ad0cd34"
ARCHIVED_MEALS = {("P01", 1, 16), ("P01", 1, 19)}


def read_meals(stored):
    """Return the meals by participant id, day of the month and hour."""
    meals = open_log(stored / "log").arrow("meals").to_pylist()
    return {(meal["participant_id"], meal["local_start"].day, meal["local_start"].hour): meal for meal in meals}


def list_kept_meals(stored):
    """Return the keys of the meals with the stored version, after asserting that all others have the last run's."""
    store = LogStore(Directory(stored / "log"))
    last_run = store.load_last_run()
    versions = {key: meal["model_version"] for key, meal in read_meals(stored).items()}
    assert set(versions.values()) <= {STORED_VERSION, f"{last_run['food_version']}-{last_run['catalogue_version']}"}
    assert check_log(store) == []
    return {key for key, version in versions.items() if version == STORED_VERSION}


def read_dishes(stored):
    inferences = load_state(Directory(stored / "log"), "P01").inferences
    return {frame_id: inference.dishes for frame_id, inference in inferences.items() if inference.dishes}


def get_frame_path(stored, time):
    return stored / f"study/P01/card1/B00000000_21TEST_20260601_{time}E.JPG"


def test_reprocess_keeps_corrections_and_archived_meals(stored, run, asked, tmp_path):
    store = LogStore(Directory(stored / "log"))
    before = read_meals(stored)
    paths_before = set(open_log(stored / "log").arrow("frames")["path"].to_pylist())
    corrections_before = read_json_files(store, "_corrections/")

    assert run(stored / "study", stored / "log", reprocess=True)["status"] == "succeeded"

    assert list_kept_meals(stored) == ARCHIVED_MEALS
    assert not journal.list_dirty_participants(store.directory)
    assert read_json_files(store, "_corrections/") == corrections_before
    # Excluded, retracted, withdrawn and shared frames stay out. Those in the journal are not screened again.
    new_paths = set(open_log(stored / "log").arrow("frames")["path"].to_pylist()) ^ paths_before
    assert [path.split("/")[1] for path in new_paths] == ["card3"] * 5
    assert asked[SCREEN.name] <= 1  # P03's pending reject is retried.

    after = read_meals(stored)
    assert after.keys() - before.keys() == {("P01", 3, 12)}
    assert after["P01", 3, 12]["local_start"] == datetime(2026, 6, 3, 12)
    for key in (*ARCHIVED_MEALS, ("P01", 1, 11), ("P01", 1, 13)):
        assert_same_meal(before[key], after[key])
    assert after["P01", 1, 8]["review"] == "accepted"
    assert (after["P02", 1, 12]["review"], after["P02", 1, 12]["grams"]) == ("corrected", 250)  # It was pending.

    asked.clear()
    output = invoke_cli("run", stored / "study", stored / "log")
    assert "2 meals keep the measurements of earlier models" in output
    invoke_cli("report", stored / "log", tmp_path / "report")
    assert STORED_VERSION in (tmp_path / "report/index.html").read_text()
    assert not asked


@pytest.mark.parametrize("fault", ["deleted", "dangling link", "overwritten"])
def test_a_meal_with_one_lost_key_frame_is_kept_whole(stored, run, fault):
    before = read_meals(stored)["P01", 1, 8]
    path = get_frame_path(stored, "080300")
    original = path.read_bytes()
    path.unlink()
    if fault == "dangling link":
        path.symlink_to(stored / "absent")
    elif fault == "overwritten":
        path.write_bytes(b"not an image")
    run(stored / "study", stored / "log", reprocess=True)
    assert list_kept_meals(stored) == ARCHIVED_MEALS | {("P01", 1, 8)}
    assert_same_meal(before, read_meals(stored)["P01", 1, 8])

    if fault == "deleted":
        path.write_bytes(original)
        run(stored / "study", stored / "log")
        assert list_kept_meals(stored) == ARCHIVED_MEALS


def test_a_killed_reprocess_loses_nothing_and_resumes(stored, run, asked, monkeypatch):
    def save_all_but_p01(study, log, update):
        if update.state.participant_id == "P01":
            raise KeyboardInterrupt
        return reprocessing.save_replaced_inferences(study, log, update)

    dishes_before = read_dishes(stored)
    meals_before = read_meals(stored)
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, RuntimeError)):
        patch.setattr(meal_transforms, "save_replaced_inferences", save_all_but_p01)
        run(stored / "study", stored / "log", reprocess=True)
    assert asked[PLATE.name]
    assert read_dishes(stored) == dishes_before
    assert read_meals(stored) == meals_before

    shutil.rmtree(stored / "study/P01")  # The card is archived before the second attempt.
    run(stored / "study", stored / "log", reprocess=True)
    assert list_kept_meals(stored) == {key for key in meals_before if key[0] == "P01"}
    assert read_dishes(stored) == dishes_before


def test_only_an_unfinished_reprocess_is_resumed(stored, run, asked, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("platelog.pipelines.run.finish_reprocess", lambda log: None)  # As if killed at the end.
        run(stored / "study", stored / "log", reprocess=True)
    dish_count = asked.pop(PLATE.name)
    run(stored / "study", stored / "log", reprocess=True)
    assert asked[PLATE.name] == 0
    run(stored / "study", stored / "log", reprocess=True)
    assert asked[PLATE.name] == dish_count
    assert list_kept_meals(stored) == ARCHIVED_MEALS


def test_a_card_that_leaves_during_a_reprocess_loses_nothing(stored, run, monkeypatch):
    def drop_then_delete_file(study, update):
        update = reprocessing.drop_outdated_inferences(study, update)
        if update.state.participant_id == "P01":
            get_frame_path(stored, "080300").unlink()
        return update

    dishes_before = read_dishes(stored)
    monkeypatch.setattr(meal_transforms, "drop_outdated_inferences", drop_then_delete_file)
    with pytest.raises(IncompleteRunError, match=r"080300E\.JPG' left the study"):
        run(stored / "study", stored / "log", reprocess=True)
    assert read_dishes(stored) == dishes_before


def test_a_new_frame_classifier_scores_the_remaining_frames_again(stored, run, asked, tmp_path):
    expected_directory = shutil.copytree(stored / "log", tmp_path / "expected")
    run(stored / "study", expected_directory, reprocess=True)
    store = LogStore(Directory(stored / "log"))
    versions = store.load_versions()
    store.save_versions(replace(versions, models=versions.models | {SCREEN.model: 1}))
    asked.clear()
    run(stored / "study", stored / "log", reprocess=True)
    frames = load_state(store.directory, "P01").frames
    present_paths = {path for path in frames if (stored / "study" / path).exists()}
    assert {path for path, frame in frames.items() if not frame.has_outdated_score} == present_paths
    assert asked[SCREEN.name] >= len(present_paths)
    assert list_kept_meals(stored) == ARCHIVED_MEALS
    assert read_meals(stored) == read_meals(shutil.copytree(expected_directory, tmp_path / "other/log").parent)


def test_a_new_exclusion_purges_an_archived_meal_and_a_reviewed_one(stored, run):
    with (stored / "study/exclusions.csv").open("a") as sheet:
        sheet.write("P01,2026-06-01 10:30,2026-06-01 11:30\nP01,2026-06-01 15:30,2026-06-01 16:30\n")
    corrected_frame_id = read_meals(stored)["P01", 1, 11]["served_frame_id"]
    run(stored / "study", stored / "log", reprocess=True)
    assert {hour for participant_id, day, hour in read_meals(stored) if (participant_id, day) == ("P01", 1)} == {
        8,
        13,
        19,
    }
    assert corrected_frame_id not in json.dumps(read_json_files(LogStore(Directory(stored / "log")), "_corrections/P"))


def test_reprocess_refuses_a_catalogue_without_a_food_of_an_archived_meal(stored, run):
    before = read_json_files(LogStore(Directory(stored / "log")), "_state/participants/P01/")
    with pytest.raises(PlatelogError, match="name foods that the catalogue no longer has"):
        run(stored / "study", stored / "log", reprocess=True, menu_only=True)
    assert read_json_files(LogStore(Directory(stored / "log")), "_state/participants/P01/") == before


def test_run_finishes_the_reset_that_an_earlier_release_was_killed_in(stored, run):
    LogStore(Directory(stored / "log")).save_versions(Versions({}, ""))
    run(stored / "study", stored / "log")
    assert list_kept_meals(stored) == set()
    assert not ARCHIVED_MEALS & read_meals(stored).keys()
