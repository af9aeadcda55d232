import gzip
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state, save_state
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.schemas.records import CaptureMetadata, FileInfo, UnitScaleAmounts, UnusedFile
from platelog.schemas.settings import Settings
from platelog.store.state import list_stored_participants
from tests.support import MORNING, make_frame, make_inference, make_item, make_observation

EMPTY_STATE = ParticipantState("P", {}, {})
RICE = make_item(
    "white rice", 100, flags=("unfamiliar",), unit_scale_amounts=UnitScaleAmounts("plate", 0.012, 0.01, 0.3)
)
INFERENCES = [make_inference(minute, observations=[make_observation(RICE)]) for minute in range(10)]


@st.composite
def generate_results(draw):
    """Return rejects and frames, of which some are duplicates or have an unset clock."""
    minutes = draw(st.lists(st.integers(0, 9) | st.none() | st.just(-15e6), max_size=16))
    return [
        UnusedFile(FileInfo(f"P/{index % 3}/{index}.jpg", 0, "0"), True, "empty_file", "")
        if minute is None
        else make_frame(minute, 0.99, path=f"P/{index % 3}/{index}.jpg")
        for index, minute in enumerate(minutes)
    ]


PARTICIPANTS = st.builds(
    Participant,
    periods=st.sampled_from([(Period(),), (Period(time=TimeRange(MORNING + timedelta(minutes=2))),)]),
    exclusions=st.sampled_from([(), (TimeRange(MORNING + timedelta(minutes=4), MORNING + timedelta(minutes=5)),)]),
    shared=st.sampled_from([{}, {"frame-7": "Q"}]),
)


@given(generate_results(), PARTICIPANTS, st.randoms())
def test_tables_account_for_every_file_in_any_result_order(results, participant, random):
    def build_rows(results):
        files = {result.file.path: result.file for result in results} | {"P/Thumbs.db": FileInfo("P/Thumbs.db", 1, "0")}
        state = replace(EMPTY_STATE, files=files, participant=participant).merge_results([*results, *INFERENCES])
        return (
            ParticipantTables.from_state(state, Settings())
            .add_meals(load_shipped_catalogue())
            .add_days()
            .add_scores()
            .rows
        )

    rows = build_rows(results)
    paths = ["P/Thumbs.db", *(result.file.path for result in results)]
    assert sorted(row["path"] for table in ("frames", "rejects", "skipped") for row in rows[table]) == sorted(paths)
    assert build_rows(random.sample(results, len(results))) == rows


def test_rotated_frame_loses_its_inference():
    state = EMPTY_STATE.merge_results([make_frame(0), make_inference(0)])
    assert state.merge_results([make_frame(0)]).inferences
    assert not state.merge_results([replace(make_frame(0), metadata=CaptureMetadata(quarter_turns=1))]).inferences


@pytest.mark.parametrize("location", ["{}", "memory://{}"])
def test_state_round_trips_through_storage(tmp_path, location):
    log_directory = Directory(location.format(tmp_path))
    state = EMPTY_STATE.merge_results(
        [make_frame(0, 0.9), make_frame(1500), make_inference(0, observations=[make_observation(RICE)])]
    )
    save_state(log_directory, state, EMPTY_STATE)
    assert (list_stored_participants(log_directory), load_state(log_directory, "P")) == (["P"], state)

    updated_state = state.merge_results([replace(make_frame(3000), file=make_frame(1500).file)])
    save_state(log_directory, updated_state, state)
    assert load_state(log_directory, "P") == updated_state


def test_second_card_with_same_names_evicts_no_frame():
    def merge_card(state, frames):
        return replace(state, files={frame.file.path: frame.file for frame in frames}).merge_results(frames)

    first_card = [make_frame(minute, path=f"P/IMG_{minute}.jpg") for minute in range(6)]
    second_card = [make_frame(3000 + minute, path=f"P/IMG_{minute}.jpg") for minute in range(3)]
    state = merge_card(merge_card(EMPTY_STATE, first_card), second_card)
    assert [frame.frame_id for frame in state.get_timeline(Settings())[0]] == [
        frame.frame_id for frame in first_card + second_card
    ]
    assert "P/replaced-2026-06-01/IMG_0.jpg" in state.frames
    restored = merge_card(state, first_card)
    assert (len(restored.frames), restored.frames["P/IMG_0.jpg"]) == (9, first_card[0])


@pytest.mark.parametrize("reason", ["unreadable", "empty_file", "damaged", "no_time", "unset_clock"])
def test_rejected_file_evicts_no_frame(reason):
    rewritten = replace(make_frame(0).file, modified="1")
    state = replace(EMPTY_STATE.merge_results([make_frame(0), make_inference(0)]), files={rewritten.path: rewritten})
    state = state.merge_results([UnusedFile(rewritten, True, reason, "")]).purge_private_frames(Settings())
    frames, unused = state.get_timeline(Settings())
    assert ([frame.frame_id for frame in frames], list(state.inferences)) == (["frame-0"], ["frame-0"])
    assert len(frames) + len(unused) == state.files_found


def test_edit_with_same_capture_time_replaces_frame():
    edited = replace(make_frame(0), frame_id="edited")
    assert list(EMPTY_STATE.merge_results([make_frame(0)]).merge_results([edited]).frames.values()) == [edited]


def test_load_state_reads_format_1(tmp_path):
    observation = replace(make_observation(RICE), appearance_embedding=(3, -7))
    day = Path(__file__).with_name("state_format_1.json").read_bytes()
    Directory(tmp_path).write_bytes("_state/participants/P/2026-06-01.json.gz", gzip.compress(day))
    assert load_state(Directory(tmp_path), "P") == EMPTY_STATE.merge_results(
        [make_frame(0, 0.9), make_inference(0, observations=[observation])]
    )


def test_load_state_names_damaged_file(tmp_path):
    Directory(tmp_path).write_bytes("_state/participants/P/2026-06-01.json.gz", b"junk")
    with pytest.raises(PlatelogError, match=r"2026-06-01\.json\.gz is damaged"):
        load_state(Directory(tmp_path), "P")
