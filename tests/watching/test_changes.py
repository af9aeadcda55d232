"""The events that ChangeDetector derives from a local study. No frame is decoded, so no model is needed."""

import shutil

import pytest

from platelog.filesystem import Directory, StorageError
from platelog.pipelines.watching import changes
from platelog.pipelines.watching.changes import ChangeDetector
from platelog.schemas.settings import Settings
from platelog.store.log import LogStore
from platelog.study.directory import NO_PARTICIPANT, Study
from platelog.transforms.context import PipelineContext
from tests.watching.support import copy_files


@pytest.fixture
def frame_paths(source_directory):
    """The paths of A's frames, relative to the study."""
    return [f"A/{path.name}" for path in sorted(source_directory.glob("A/*"))]


@pytest.fixture
def start_detector(source_directory, study_directory, log_directory, frame_paths, monkeypatch):
    """Return a function that creates a detector which has seen A's first frame."""
    monkeypatch.setattr(changes, "_MIN_LISTING_CYCLE_PAUSE_SECONDS", 0)
    monkeypatch.setattr(changes, "_LISTING_BUDGET_SECONDS", 60)
    copy_files([source_directory / frame_paths[0]], source_directory, study_directory)
    study = Study(Directory(study_directory), is_growing=True)
    context = PipelineContext(study, LogStore(Directory(log_directory)), Settings(), "", None)

    def create_detector(listing_pause_ratio):
        detector = ChangeDetector(context, pytest.fail, listing_pause_ratio)
        assert poll_paths(detector) == {NO_PARTICIPANT: None, "A": None}
        return detector

    return create_detector


def poll_paths(detector, *notified_paths):
    """Return the file paths of each participant's event, or None for a full refresh."""
    events = detector.poll_changes(notified_paths)
    return {event.participant_id: event.files and sorted(file.path for file in event.files) for event in events}


def test_notified_file_is_reported_once(start_detector, source_directory, study_directory, frame_paths):
    detector = start_detector(None)
    shutil.copy(source_directory / frame_paths[1], study_directory / "A")
    assert poll_paths(detector) == {}
    assert poll_paths(detector, *frame_paths[:2]) == {"A": [frame_paths[1]]}
    assert poll_paths(detector, frame_paths[1]) == {}


def test_notified_directory_reports_its_files(start_detector, source_directory, study_directory):
    detector = start_detector(None)
    card_directory = shutil.copytree(source_directory / "B", study_directory / "A/card")
    assert poll_paths(detector, "A/card") == {"A": sorted(f"A/card/{path.name}" for path in card_directory.iterdir())}


def test_listing_finds_added_and_deleted_files(start_detector, source_directory, study_directory, frame_paths):
    detector = start_detector(0)
    shutil.copy(source_directory / frame_paths[1], study_directory / "A")
    assert poll_paths(detector) == {"A": [frame_paths[1]]}
    (study_directory / frame_paths[0]).unlink()
    assert poll_paths(detector) == {"A": None}
    assert poll_paths(detector) == {}


def test_changed_sheet_requests_full_refresh(start_detector, study_directory):
    detector = start_detector(None)
    (study_directory / "exclusions.csv").write_text("id,start,end\nA,2026-06-01 08:00,2026-06-01 08:05\n")
    assert poll_paths(detector) == {"A": None}


def test_notified_path_survives_storage_error(
    start_detector, source_directory, study_directory, frame_paths, monkeypatch
):
    def raise_storage_error(*_):
        raise StorageError("outage")

    detector = start_detector(None)
    shutil.copy(source_directory / frame_paths[1], study_directory / "A")
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Directory, "list_entries", raise_storage_error)
        poll_paths(detector, frame_paths[1])
    assert poll_paths(detector) == {"A": [frame_paths[1]]}
