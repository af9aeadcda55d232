"""Loads a participant's state from its files, one for each camera day, and saves the days that have changed."""

from collections import defaultdict
from collections.abc import Collection

from platelog.filesystem import Directory
from platelog.incremental.displacement import insert_frame
from platelog.incremental.participant_state import ParticipantState
from platelog.schemas.records import Frame
from platelog.store import journal
from platelog.store.state import (
    StoredDay,
    delete_day,
    get_camera_day,
    list_camera_days,
    list_stored_participants,
    read_day,
    write_day,
)


def list_logged_participants(log_directory: Directory) -> set[str]:
    """Return the ids of the participants who have a stored state or a journal entry."""
    return {*list_stored_participants(log_directory), *journal.list_dirty_participants(log_directory)}


def load_state(
    log_directory: Directory, participant_id: str, camera_days: Collection[str] | None = None
) -> ParticipantState:
    """Return the stored frames and inferences of `camera_days` (ISO dates), or of all days if it is None."""
    days = [
        read_day(log_directory, participant_id, camera_day)
        for camera_day in list_camera_days(log_directory, participant_id)
        if camera_days is None or camera_day in camera_days
    ]
    frames: dict[str, Frame] = {}
    for day in days:
        for frame in day.frames:
            insert_frame(frames, frame)  # A partial update may have reused a path that another day holds.
    inferences = {inference.frame_id: inference for day in days for inference in day.inferences}
    return ParticipantState(participant_id, frames, inferences)


def load_state_with_journal(log_directory: Directory, participant_id: str) -> ParticipantState:
    """Return the stored state, merged with the frames that are still in the participant's journal."""
    # The journal is read first, because a concurrent update moves frames from it into the state.
    entries = journal.read_entries(log_directory, participant_id).values()
    return load_state(log_directory, participant_id).merge_results(frame for entry in entries for frame in entry.frames)


def save_state(log_directory: Directory, state: ParticipantState, previous_state: ParticipantState) -> None:
    """Write the days of `state` that differ from those of `previous_state`, and delete those that it lacks."""
    days = _group_by_camera_day(state)
    previous_days = _group_by_camera_day(previous_state)
    for camera_day, day in days.items():
        if day != previous_days.get(camera_day):
            write_day(log_directory, state.participant_id, camera_day, day)
    for camera_day in previous_days.keys() - days.keys():
        delete_day(log_directory, state.participant_id, camera_day)


def _group_by_camera_day(state: ParticipantState) -> dict[str, StoredDay]:
    days: dict[str, StoredDay] = defaultdict(StoredDay)
    for _, frame in sorted(state.frames.items()):
        day = days[get_camera_day(frame)]
        day.frames.append(frame)
        if inference := state.inferences.get(frame.frame_id):
            day.inferences.append(inference)
    return dict(days)
