"""Turns a change in a participant's files into journal entries and the images that must be read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from platelog.cameras.metadata import DEVICE_NAME_PATTERNS, NARRATIVE
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError
from platelog.incremental.checkpoints import load_state
from platelog.incremental.clock_changes import accept_enrolment
from platelog.incremental.ingestion import PendingImage, classify_new_files, list_pending_images, read_header_times
from platelog.incremental.invalidation import is_discontinuous
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.updates import apply_journal_entries
from platelog.schemas.corrections import Correction
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import FileInfo, UnusedFile
from platelog.schemas.settings import Settings
from platelog.store import journal
from platelog.store.corrections import read_records
from platelog.store.denylist import load_denylist
from platelog.store.journal import JournalEntry
from platelog.store.log import LogStore
from platelog.store.state import get_camera_day, list_camera_days
from platelog.study.directory import Study


@dataclass(frozen=True)
class FileChangeEvent:
    participant_id: str
    participant: Participant
    files: tuple[FileInfo, ...] | None = None
    """The new or changed files, or None if any file may have changed."""


def plan_frame_reads(study: Study, log: LogStore, event: FileChangeEvent, settings: Settings) -> list[PendingImage]:
    """Return the images that `event` requires to be read, and append the rest of the change to the journal."""
    participant_id = event.participant_id
    if event.participant.is_forgotten:
        append_review_entry(log, participant_id, event.participant)
        return []
    resolver = TimestampResolver(event.participant, settings)
    accept_enrolment(study, log, participant_id, resolver)
    # The journal is read before the state, because a concurrent update moves frames from it into the state.
    entries = journal.read_entries(log.directory, participant_id).values()
    if event.files is None:
        return _plan_full_refresh(study, log, participant_id, resolver, entries)

    if any(entry.requires_full_refresh for entry in entries):
        study.list_files(participant_id)  # Raises if a fault in the directory is what keeps that entry pending.
    images, other_files = classify_new_files(study, resolver, event.files)
    if event.participant.has_private_times and _has_discontinuous_days(study, log, participant_id, images, entries):
        return _plan_full_refresh(study, log, participant_id, resolver, entries)
    if other_files:
        journal.append_entry(log.directory, participant_id, JournalEntry(others=tuple(other_files)))
    return images


def append_review_entry(
    log: LogStore, participant_id: str, participant: Participant, previous: Participant | None = None
) -> None:
    """Append a journal entry for the withdrawal or the corrections that `participant` has and `previous` lacks.

    Neither requires an image to be read.
    """
    previous = previous or Participant()
    if participant.withdrawn_from and participant.withdrawn_from != previous.withdrawn_from:
        entry = JournalEntry(requires_full_refresh=True)
    else:
        corrections = read_records(log.directory, Correction, participant_id)
        new_corrections = [correction for path, correction in corrections.items() if path not in previous.corrections]
        entry = JournalEntry(reviewed=tuple(anchor for correction in new_corrections for anchor in correction.anchors))
    journal.append_entry(log.directory, participant_id, entry)


def describe_missing_zone(files: Sequence[FileInfo], resolver: TimestampResolver) -> str | None:
    """Return an error message if `files` need a time zone that `resolver` lacks, and otherwise None."""
    if resolver.has_zone() or not any(DEVICE_NAME_PATTERNS[NARRATIVE].search(file.path) for file in files):
        return None
    return "A Narrative Clip records UTC, so its days need the wearer's zone. Give --timezone, or one in periods.csv."


def _plan_full_refresh(
    study: Study, log: LogStore, participant_id: str, resolver: TimestampResolver, entries: Iterable[JournalEntry]
) -> list[PendingImage]:
    """Request a full refresh, and return every image of the participant that is not stored in its current version."""
    journal.append_entry(log.directory, participant_id, JournalEntry(requires_full_refresh=True))
    files = study.list_complete_files(participant_id)
    if problem := describe_missing_zone(files, resolver):
        raise ParticipantError(problem)
    state = apply_journal_entries(load_state(log.directory, participant_id), entries, resolver.participant, files)
    state = state.drop_frames(load_denylist(log.directory)).purge_private_frames(resolver.settings)
    images = list_pending_images(study, state, resolver.settings)
    if resolver.participant.has_private_times:
        return _reject_clock_faults(study, log, state, resolver, images)
    return images


def _has_discontinuous_days(
    study: Study, log: LogStore, participant_id: str, images: Sequence[PendingImage], entries: Iterable[JournalEntry]
) -> bool:
    """Return whether the days of `images` fail to continue the stored and journaled days, as after a clock jump."""
    journal_days = {get_camera_day(frame) for entry in entries for frame in entry.frames}
    known_days = journal_days.union(list_camera_days(log.directory, participant_id))
    new_days = {time.date().isoformat() for time in read_header_times(study, images).values()}
    return is_discontinuous(known_days, new_days)


def _reject_clock_faults(
    study: Study, log: LogStore, state: ParticipantState, resolver: TimestampResolver, images: list[PendingImage]
) -> list[PendingImage]:
    """Return `images` without those from a faulty clock, which may be private and so must reach no model."""
    camera_times = read_header_times(study, images)
    faults = resolver.find_faults(state.camera_times | camera_times)
    rejects = {}
    for file, metadata, _ in images:
        fault = faults.get(file.path)
        camera_time = camera_times.get(file.path)
        if fault and camera_time and metadata.source != "file_date" and not resolver.find_refusal(file, camera_time):
            rejects[file.path] = UnusedFile(file, True, fault.reason, fault.detail, camera_time=camera_time)
    if rejects:
        journal.append_entry(log.directory, state.participant_id, JournalEntry(unused=tuple(rejects.values())))
    return [image for image in images if image.file.path not in rejects]
