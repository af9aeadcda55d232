"""Deletes the corrections, unblur audit records and orderings that describe frames which must leave the log."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import date, datetime

from platelog.diet.anchors import locate_corrections
from platelog.incremental.checkpoints import load_state
from platelog.incremental.clock_changes import load_last_participant_depth
from platelog.incremental.participant_state import ParticipantState
from platelog.schemas.corrections import Correction, ReviewRecord, UnblurAuditRecord
from platelog.schemas.local_dates import get_calendar_date
from platelog.schemas.records import Row
from platelog.schemas.tables import FRAMES
from platelog.store.corrections import ROOTS, read_records
from platelog.store.day_samples import delete_sampled_days
from platelog.store.denylist import load_denylist
from platelog.store.log import LogStore
from platelog.store.machine_rows import delete_machine_rows
from platelog.store.orderings import Anchor, delete_orderings
from platelog.store.retractions import forget_retractions
from platelog.store.withdrawals import load_withdrawal_dates

VALIDATION_DIRECTORY = "_validation"

_QUOTED_FRAME_ID_PATTERN = re.compile(rb'"([0-9a-f]{32})"')


def delete_withdrawn_records(log: LogStore, participant_ids: Iterable[str]) -> None:
    """Delete the review records, orderings and validation summary that depend on withdrawn frames.

    `participant_ids` are those who withdrew or hold such frames. Anyone's record that names one is deleted too.
    """
    denylist = load_denylist(log.directory)
    withdrawal_dates = load_withdrawal_dates(log.directory)
    kept_ids: dict[str, set[str]] = {}
    for participant_id in set(participant_ids):
        since = withdrawal_dates.get(participant_id, date.max)
        delete_machine_rows(log, participant_id)
        if since == date.min:
            for root in ROOTS.values():
                log.directory.remove_directory(f"{root}/{participant_id}")
            forget_retractions(log, participant_id, load_last_participant_depth(log))
        columns = ["frame_id", "captured_at", "local_date", "local_time"]
        frame_rows = log.read_participant_rows(FRAMES, participant_id, columns).to_pylist()
        if participant_id in withdrawal_dates:
            kept_ids[participant_id] = {row["frame_id"] for row in frame_rows if get_calendar_date(row) < since}
        _delete_records_by_time(log, participant_id, frame_rows, since, denylist)
    _delete_records_by_frame_id(log, denylist)

    def is_withdrawn(meal: Anchor) -> bool:
        has_withdrawn = meal.participant_id in kept_ids
        is_on_withdrawn_day = has_withdrawn and meal.served_frame_id not in kept_ids[meal.participant_id]
        return is_on_withdrawn_day or meal.served_frame_id in denylist

    delete_orderings(log, is_withdrawn)
    delete_sampled_days(log, withdrawal_dates)
    log.directory.remove_directory(VALIDATION_DIRECTORY)


def delete_excluded_records(log: LogStore, state: ParticipantState, purged_state: ParticipantState) -> None:
    """Delete the review records whose last frame an exclusion purges, and the orderings that name a purged frame.

    `purged_state` is the result of `state.purge_private_frames`. Call this before it is saved, so that a retry after a
    crash still finds the frames. A retracted frame is not private, so its records are kept.
    """
    participant_id = state.participant_id
    purged_paths = state.frames.keys() - purged_state.frames.keys()
    excluded_paths = {path for path in purged_paths if not state.participant.has_retracted(path)}
    if not excluded_paths:
        return
    delete_machine_rows(log, participant_id)
    # The state of a partial update lacks the other days, which may hold frames of the same records.
    frames = {**load_state(log.directory, participant_id).frames, **state.frames}
    kept_ids = {frame.frame_id for path, frame in frames.items() if path not in purged_paths}
    excluded_ids = {frames[path].frame_id for path in excluded_paths} - kept_ids
    for path, record in _read_review_records(log, participant_id).items():
        frame_ids = _get_frame_ids(record)
        if frame_ids & excluded_ids and not frame_ids & kept_ids:
            log.directory.remove_file(path)
    delete_orderings(log, lambda meal: meal.participant_id == participant_id and meal.served_frame_id in excluded_ids)


def _get_frame_ids(record: ReviewRecord) -> set[str]:
    if isinstance(record, Correction):
        return set(record.anchors)
    return set(record.frame_ids) if isinstance(record, UnblurAuditRecord) else set()


def _read_review_records(log: LogStore, participant_id: str) -> dict[str, ReviewRecord]:
    """Return the participant's corrections and unblur audit records, by path."""
    records: dict[str, ReviewRecord] = {}
    for record_type in ROOTS:
        records |= read_records(log.directory, record_type, participant_id)
    return records


def _delete_records_by_time(
    log: LogStore, participant_id: str, frame_rows: Sequence[Row], since: date, denylist: Container[str]
) -> None:
    """Delete the participant's records from `since` on, and the corrections of meals with a frame in `denylist`."""
    capture_times = {row["frame_id"]: row["captured_at"] for row in frame_rows}
    withdrawn_times = [time for frame_id, time in capture_times.items() if frame_id in denylist]
    for path, record in _read_review_records(log, participant_id).items():
        if record.local_date >= since or _is_correction_at(record, withdrawn_times, capture_times):
            log.directory.remove_file(path)


def _is_correction_at(record: ReviewRecord, times: Sequence[datetime], capture_times: Mapping[str, datetime]) -> bool:
    """Return whether `record` corrects a meal that spans any of `times`. `capture_times` is keyed by frame id.

    A correction describes the whole meal, although its anchors are only some of the meal's frames.
    """
    located = locate_corrections([record], capture_times) if isinstance(record, Correction) else []
    return any(correction.intersects_span(time, time) for correction in located for time in times)


def _delete_records_by_frame_id(log: LogStore, denylist: Container[str]) -> None:
    """Delete every participant's review records that name a frame in `denylist`."""

    def delete_if_withdrawn(path: str) -> None:
        frame_ids = _QUOTED_FRAME_ID_PATTERN.findall(log.directory.read_bytes(path))
        if any(frame_id.decode() in denylist for frame_id in frame_ids):
            log.directory.remove_file(path)

    paths = [file.path for root in ROOTS.values() for file in log.directory.walk_files(root)]
    list(log.directory.map_concurrently(delete_if_withdrawn, paths))
