"""Partial updates give the same tables as one full refresh. The inferences are synthetic."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.episodes import EpisodeDetector
from platelog.filesystem import Directory
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.incremental.updates import open_update
from platelog.schemas.enrolment import Participant, Period
from platelog.schemas.records import FileInfo, UnusedFile
from platelog.schemas.settings import Settings
from platelog.store import journal
from platelog.store.commit import ParticipantChangeSet, commit_changes
from platelog.store.journal import JournalEntry
from platelog.store.log import InputProvenance, LogStore
from tests.support import assert_same_log, make_frame, make_inference, make_item, make_observation, read_log

MINUTES_PER_DAY = 1440
CATALOGUE = load_shipped_catalogue()
SETTINGS = Settings(valid_day_hours=0.1)
RICE = [make_observation(make_item("white rice", 300))]
# Around both midnights of a wearer nine hours from the camera's clock, and in the next week.
START_MINUTES = st.sampled_from(
    [0, 30, 405, 420, 440, 945, 960, 975, MINUTES_PER_DAY, 2 * MINUTES_PER_DAY + 415, 7 * MINUTES_PER_DAY]
)
WEAR_SESSIONS = st.lists(
    st.tuples(START_MINUTES, st.integers(1, 12), st.sampled_from([0.0, 0.99])), min_size=1, max_size=6
)
TOKYO_PARTICIPANT = Participant(periods=(Period(timezone="Asia/Tokyo", camera_timezone="UTC"),))


def add_inferences(state):
    for select_frames in (
        EpisodeDetector.select_sampled_frames,
        EpisodeDetector.select_refinement_frames,
        EpisodeDetector.select_meal_boundary_frames,
    ):
        selected_frames = select_frames(state.create_episode_detector(SETTINGS))
        state = state.merge_results(
            replace(make_inference(0, observations=RICE), frame_id=frame.frame_id) for frame in selected_frames
        )
    return state


def run_partial_update(log, results, participant=Participant()):  # noqa: B008
    journal.append_entry(log.directory, "P", JournalEntry.from_results(results))
    update = open_update(None, log, "P", participant, SETTINGS)
    update = update.checkpoint_results(log, list(add_inferences(update.state).inferences.values()))
    return update.build_change_set(log, CATALOGUE, update.detect_episodes())


def commit_full_refresh(directory, results, participant=Participant()):  # noqa: B008
    files = {result.file.path: result.file for result in results}
    state = add_inferences(ParticipantState("P", {}, {}, files, participant).merge_results(results))
    tables = ParticipantTables.from_state(state, SETTINGS).add_meals(CATALOGUE).add_days().add_scores().to_arrow()
    commit_changes(LogStore(Directory(directory)), [ParticipantChangeSet("P", tables, InputProvenance(0))])


@pytest.mark.slow
@settings(max_examples=20)
@given(WEAR_SESSIONS, st.sampled_from([Participant(), TOKYO_PARTICIPANT]), st.randoms(use_true_random=True))
def test_partial_updates_ignore_order_and_repetition(tmp_path_factory, wear_sessions, participant, random):
    directory = tmp_path_factory.mktemp("logs")
    minutes = {start + 2 * step: score for start, count, score in wear_sessions for step in range(count)}
    frames = [make_frame(minute, score) for minute, score in minutes.items()]
    frames.append(
        replace(make_frame(9 * MINUTES_PER_DAY), frame_id=frames[0].frame_id)
    )  # The same bytes under another date.
    queued_frames = random.sample(frames, len(frames)) + random.sample(frames, 2)
    log = LogStore(Directory(directory / "actual"))
    while queued_frames:
        count = random.randint(1, 12)
        commit_changes(log, [run_partial_update(log, queued_frames[:count], participant)])
        queued_frames = queued_frames[count:]
    commit_full_refresh(directory / "expected", frames, participant)
    assert_same_log(directory / "actual", directory / "expected")


@pytest.mark.parametrize(
    "successor",
    [
        make_frame(5 * MINUTES_PER_DAY, path=make_frame(2).file.path),
        UnusedFile(replace(make_frame(2).file, size=2), True, "damaged", ""),
    ],
)
def test_overwritten_file_keeps_its_frame(tmp_path, successor):
    log = LogStore(Directory(tmp_path / "actual"))
    frames = [make_frame(minute, 0.99) for minute in range(3)]
    for results in (frames, [successor]):
        commit_changes(log, [run_partial_update(log, results)])
    commit_full_refresh(tmp_path / "expected", [*frames, successor])
    assert_same_log(tmp_path / "actual", tmp_path / "expected")
    assert read_log(tmp_path / "actual")["meals"].frames[0] == 3


@settings(max_examples=6)
@given(st.randoms(use_true_random=False))
def test_clock_reset_is_rejected_in_any_arrival_order(tmp_path_factory, random):
    directory = tmp_path_factory.mktemp("logs")
    minutes = [*range(5), *range(-3800 * MINUTES_PER_DAY, -3800 * MINUTES_PER_DAY + 4)]
    frames = [make_frame(minute, 0.99, path=f"P/IMG_{index:04}.jpg") for index, minute in enumerate(minutes)]
    log = LogStore(Directory(directory / "actual"))
    shuffled = random.sample(frames, len(frames))
    for start in range(0, len(frames), 3):
        commit_changes(log, [run_partial_update(log, shuffled[start : start + 3])])
    commit_full_refresh(directory / "expected", frames)
    assert_same_log(directory / "actual", directory / "expected")
    assert list(read_log(directory / "actual")["rejects"].reason) == ["clock_jump"] * 4


def test_new_frame_touches_only_its_day_and_week(tmp_path, monkeypatch):
    log = LogStore(Directory(tmp_path))
    accesses = []
    commit_changes(
        log,
        [
            run_partial_update(
                log, [make_frame(day * MINUTES_PER_DAY + minute, 0.99) for day in range(30) for minute in range(4)]
            )
        ],
    )

    def record_calls(method):
        def call_method(directory, path, *arguments):
            accesses.append((method.__name__, path))
            return method(directory, path, *arguments)

        return call_method

    for method in (Directory.read_bytes, Directory.write_bytes):
        monkeypatch.setattr(Directory, method.__name__, record_calls(method))
    commit_changes(log, [run_partial_update(log, [make_frame(29 * MINUTES_PER_DAY + 5)])])
    assert {path for _, path in accesses if "participants/P" in path} == {"_state/participants/P/2026-06-30.json.gz"}
    assert [path[-16:] for method_name, path in accesses if method_name == "write_bytes" and "frames/" in path] == [
        "2026-W27.parquet"
    ]
    assert len(read_log(tmp_path)["meals"]) == 30


def test_stale_or_retried_update_changes_nothing(tmp_path):
    log = LogStore(Directory(tmp_path / "actual"))
    frames = [make_frame(minute, 0.99) for minute in range(6)]
    first, second = run_partial_update(log, frames[:3]), run_partial_update(log, frames[3:])
    for change_set in (second, first, second):
        commit_changes(log, [change_set])
    commit_full_refresh(tmp_path / "expected", frames)
    assert_same_log(tmp_path / "actual", tmp_path / "expected")


def test_meal_is_pending_until_meal_gap_has_passed(tmp_path):
    def list_pending_flags(*minutes):
        journal.append_entry(
            log.directory,
            "P",
            JournalEntry.from_results([make_frame(minute, 0.99 * (minute < 5)) for minute in minutes], True),
        )
        update = open_update(
            None, log, "P", Participant(), SETTINGS, idle_timeout_seconds=timedelta(hours=1).total_seconds()
        )
        return [episode.is_pending for episode in replace(update, state=add_inferences(update.state)).detect_episodes()]

    log = LogStore(Directory(tmp_path))
    assert [list_pending_flags(0, 1, 2, 3), list_pending_flags(18), list_pending_flags(19)] == [[True], [True], [False]]


def test_sidecar_row_is_stored_in_week_of_its_name(tmp_path):
    log = LogStore(Directory(tmp_path))
    names = ["P/2026/06/01/meta/120000.json", "P/B_20260609_1.RES", "P/notes.txt"]
    journal.append_entry(log.directory, "P", JournalEntry(others=tuple(FileInfo(name, 1, "0") for name in names)))
    commit_changes(log, [run_partial_update(log, [])])
    assert sorted(path.stem[9:] for path in (tmp_path / "skipped").iterdir()) == ["", "-2026-W23", "-2026-W24"]
