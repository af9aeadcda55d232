"""Turns notified paths, periodic listings and changes of the roster into FileChangeEvents."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from platelog.cameras.metadata import get_skip_reason, is_card_wide_sidecar
from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import ParticipantError
from platelog.incremental.events import FileChangeEvent, append_review_entry, describe_missing_zone
from platelog.incremental.scan import load_committed_inputs
from platelog.incremental.updates import compute_fingerprint
from platelog.pipelines.watching.roster_cache import RosterCache
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import FileInfo
from platelog.study.directory import NO_PARTICIPANT, require_unicode_name
from platelog.study.misplaced import is_misplaced_sheet
from platelog.study.roster import Roster
from platelog.transforms.context import PipelineContext

_MIN_LISTING_CYCLE_PAUSE_SECONDS = 3.0
"""The shortest pause after the last participant of the roster has been listed."""
_LISTING_BUDGET_SECONDS = 0.05
"""The time after which one poll starts no further listing."""


class SeenFileSet:
    """A set of file versions that stores only their hashes, most of them in a sorted array."""

    def __init__(self, files: Iterable[FileInfo] = ()) -> None:
        self._sorted_hashes = np.sort(_hash_files(files))
        self._added_hashes: set[int] = set()

    def __contains__(self, file: FileInfo) -> bool:
        file_hash = hash(file)
        if file_hash in self._added_hashes:
            return True
        index = self._sorted_hashes.searchsorted(file_hash)
        return file_hash in self._sorted_hashes[index : index + 1]

    def add_file(self, file: FileInfo) -> None:
        self._added_hashes.add(hash(file))

    def compare_listing(self, listing: Sequence[FileInfo]) -> tuple[list[FileInfo], bool]:
        """Return the files of `listing` that are not in the set, and whether any in the set is gone or changed.

        Those that are gone or changed are removed from the set.
        """
        seen_hashes = np.union1d(self._sorted_hashes, np.fromiter(self._added_hashes, np.int64))
        listed_hashes = _hash_files(listing)
        is_seen = np.isin(listed_hashes, seen_hashes)
        self._sorted_hashes = np.sort(listed_hashes[is_seen])
        self._added_hashes = set()
        return list(compress(listing, ~is_seen)), len(self._sorted_hashes) < len(seen_hashes)


def _hash_files(files: Iterable[FileInfo]) -> np.ndarray:
    return np.fromiter(map(hash, files), np.int64)


class _ParticipantScan(NamedTuple):
    seen_files: SeenFileSet
    requires_full_refresh: bool


class ChangeDetector:
    """Finds what has changed in the study since the previous poll. The first poll compares the study with the log.

    The pause between periodic listings is `listing_pause_ratio` times their duration. None disables them.
    """

    def __init__(
        self, context: PipelineContext, warn: Callable[[str], None], listing_pause_ratio: float | None
    ) -> None:
        self.roster_cache = RosterCache(context.study, context.log)
        self._context = context
        self._study = context.study
        self._warn = warn
        self._listing_pause_ratio = listing_pause_ratio
        self._initial_fingerprints = load_committed_inputs(context.log)
        self._roster: Roster = {}
        self._seen_files: dict[str, SeenFileSet] = defaultdict(SeenFileSet)
        self._pending_paths: set[str] = set()
        self._listing_queue: deque[str] = deque()
        self._next_listing_at = 0.0
        self._unlistable_ids: set[str] = set()

    def poll_changes(self, paths: Iterable[str] = ()) -> list[FileChangeEvent]:
        """Return the events since the previous call. `paths` are those that an event source has reported.

        All storage is read before anything is marked as seen, so after an error the next call finds the same changes.
        """
        self._pending_paths.update(paths)
        roster = self.roster_cache.get_roster()
        reviewed_ids, rescan_ids = self._compare_roster(roster)
        for participant_id in reviewed_ids:
            append_review_entry(self._context.log, participant_id, roster[participant_id], self._roster[participant_id])
        scans = {
            participant_id: self._scan_participant(participant_id, roster[participant_id])
            for participant_id in rescan_ids
        }
        listings = {
            participant_id: files
            for participant_id, files in self._list_due_participants(roster)
            if participant_id not in scans
        }
        notified_files, ids_with_missing_paths = self._resolve_pending_paths(roster)

        self._roster = roster
        self._pending_paths = set()
        self._listing_queue.extendleft(ids_with_missing_paths.difference(self._listing_queue))
        listed_files, full_refresh_ids = self._record_listings(listings)
        for participant_id, scan in scans.items():
            self._seen_files[participant_id] = scan.seen_files
            if scan.requires_full_refresh:
                full_refresh_ids.add(participant_id)
        new_files = self._record_new_files(notified_files + listed_files)
        review_events = [FileChangeEvent(participant_id, roster[participant_id], ()) for participant_id in reviewed_ids]
        return review_events + build_events(self._context, roster, new_files, full_refresh_ids, self._warn)

    def _compare_roster(self, roster: Roster) -> tuple[list[str], list[str]]:
        """Return the ids with only a new correction or withdrawal, and the ids of other new or changed entries."""
        reviewed_ids: list[str] = []
        rescan_ids: list[str] = []
        if roster is self._roster:
            return reviewed_ids, rescan_ids
        for participant_id, participant in roster.items():
            previous = self._roster.get(participant_id)
            if participant == previous:
                continue
            if previous is not None and _is_equal_except_for_reviews(previous, participant):
                reviewed_ids.append(participant_id)
            else:
                rescan_ids.append(participant_id)
        return reviewed_ids, rescan_ids

    def _scan_participant(self, participant_id: str, participant: Participant) -> _ParticipantScan:
        """Return the complete files of a new or changed participant, and whether their rows are out of date."""
        was_in_roster = participant_id in self._roster
        if participant.is_forgotten:
            return _ParticipantScan(SeenFileSet(), was_in_roster or participant_id in self._initial_fingerprints)
        listing = self._list_files(participant_id)
        if listing is None:
            self._unlistable_ids.add(participant_id)
            return _ParticipantScan(SeenFileSet(), requires_full_refresh=True)
        files = []
        for file in listing:
            if self._study.is_being_copied(file):
                self._pending_paths.add(file.path)
            else:
                files.append(file)
        if not _check_time_zone(self._context, participant_id, participant, files, self._warn):
            return _ParticipantScan(SeenFileSet(files), requires_full_refresh=False)
        fingerprint = compute_fingerprint(files, participant, self._context.settings)
        is_outdated = was_in_roster or self._initial_fingerprints.get(participant_id) != fingerprint
        return _ParticipantScan(SeenFileSet(files), is_outdated)

    def _list_due_participants(self, roster: Roster) -> Iterator[tuple[str, list[FileInfo] | None]]:
        """Yield the ids and listings of the next few participants, so that a large study never delays a new frame."""
        started_at = time.monotonic()
        if self._listing_pause_ratio is None or started_at < self._next_listing_at:
            return
        if not self._listing_queue:
            self._listing_queue.extend(roster)
        while self._listing_queue and time.monotonic() - started_at < _LISTING_BUDGET_SECONDS:
            participant_id = self._listing_queue.popleft()
            if participant_id in roster:
                yield participant_id, self._list_files(participant_id)
        finished_at = time.monotonic()
        pause_seconds = (finished_at - started_at) * self._listing_pause_ratio
        if not self._listing_queue:
            pause_seconds = max(pause_seconds, _MIN_LISTING_CYCLE_PAUSE_SECONDS)
        self._next_listing_at = finished_at + pause_seconds

    def _list_files(self, participant_id: str) -> list[FileInfo] | None:
        """Return the participant's files, or None if a ParticipantError prevents the listing."""
        try:
            return self._study.list_files(participant_id)
        except ParticipantError:
            return None

    def _resolve_pending_paths(self, roster: Roster) -> tuple[list[FileInfo], set[str]]:
        """Return the files at or under the pending paths, and the participant ids of the paths that have none."""
        files: list[FileInfo] = []
        ids_with_missing_paths = set()
        for path in self._pending_paths:
            is_participant_directory = path.rpartition("/")[2] in roster
            participant_id = self._study.get_owner_id(f"{path}/" if is_participant_directory else path)
            path_files = self._find_files(path, is_recursive=participant_id is not None)
            files += path_files
            if participant_id is not None and not path_files:
                ids_with_missing_paths.add(participant_id)
        return files, ids_with_missing_paths

    def _find_files(self, path: str, *, is_recursive: bool) -> list[FileInfo]:
        """Return the file at `path`, or if `is_recursive` those under it: a moved directory causes only one event."""
        try:
            if file := self._study.directory.get_file_info(path):
                return [file]
            return list(self._study.directory.walk_files(path)) if is_recursive else []
        except OSError:  # The participant's listing reports it.
            return []

    def _record_listings(self, listings: Mapping[str, list[FileInfo] | None]) -> tuple[list[FileInfo], set[str]]:
        """Return the unseen files of `listings`, and the ids of the participants who need a full refresh."""
        unseen_files: list[FileInfo] = []
        full_refresh_ids = set()
        for participant_id, files in listings.items():
            # A full refresh gets the same error as the listing and reports it. Another follows once it is repaired.
            if (files is None) != (participant_id in self._unlistable_ids):
                full_refresh_ids.add(participant_id)
            if files is None:
                self._unlistable_ids.add(participant_id)
                continue
            self._unlistable_ids.discard(participant_id)
            added_files, has_removed_files = self._seen_files[participant_id].compare_listing(files)
            unseen_files += added_files
            if has_removed_files:
                full_refresh_ids.add(participant_id)
        return unseen_files, full_refresh_ids

    def _record_new_files(self, files: Iterable[FileInfo]) -> list[FileInfo]:
        """Return the unseen `files` and mark them as seen. Incomplete files and unknown participants' stay pending."""
        new_files = []
        for file in files:
            participant_id = self._study.get_owner_id(file.path)
            if participant_id is None or file in self._seen_files[participant_id]:
                continue
            if participant_id not in self._roster or self._study.is_being_copied(file):
                self._pending_paths.add(file.path)
            else:
                self._seen_files[participant_id].add_file(file)
                new_files.append(file)
        return new_files


def build_events(
    context: PipelineContext,
    roster: Roster,
    files: Iterable[FileInfo],
    full_refresh_ids: Iterable[str],
    warn: Callable[[str], None],
) -> list[FileChangeEvent]:
    """Return one event for each participant of `roster` who is in `full_refresh_ids` or owns any of `files`.

    A file that cannot be ingested yet causes a warning and no event. The participant's next full refresh finds it.
    """
    events = {
        participant_id: FileChangeEvent(participant_id, roster[participant_id])
        for participant_id in full_refresh_ids
        if participant_id in roster
    }
    for participant_id, own_files in _group_by_participant(context, files, warn).items():
        participant = roster.get(participant_id)
        if participant is None or participant.is_forgotten or participant_id in events:
            continue
        if _check_time_zone(context, participant_id, participant, own_files, warn):
            event_files = None if any(map(_needs_full_refresh, own_files)) else tuple(own_files)
            events[participant_id] = FileChangeEvent(participant_id, participant, event_files)
    return list(events.values())


def _group_by_participant(
    context: PipelineContext, files: Iterable[FileInfo], warn: Callable[[str], None]
) -> dict[str, list[FileInfo]]:
    """Return `files` by participant id. A file whose name is not valid Unicode is omitted with a warning."""
    files_by_participant = defaultdict(list)
    for file in files:
        try:
            require_unicode_name(file.path)
        except ParticipantError as error:
            warn(str(error))
        else:
            files_by_participant[context.study.get_owner_id(file.path) or NO_PARTICIPANT].append(file)
    return files_by_participant


def _check_time_zone(
    context: PipelineContext,
    participant_id: str,
    participant: Participant,
    files: Sequence[FileInfo],
    warn: Callable[[str], None],
) -> bool:
    """Return False, with a warning, if `files` need a time zone that `participant` does not have."""
    problem = describe_missing_zone(files, TimestampResolver(participant, context.settings))
    if problem:
        warn(f"{participant_id} waits. {problem}")
    return not problem


def _needs_full_refresh(file: FileInfo) -> bool:
    """Return whether `file` can affect all frames of its participant."""
    return is_card_wide_sidecar(file.path) or bool(get_skip_reason(file.path) and is_misplaced_sheet(file.path))


def _is_equal_except_for_reviews(previous: Participant, current: Participant) -> bool:
    return previous == replace(current, corrections=previous.corrections, withdrawn_from=previous.withdrawn_from)
