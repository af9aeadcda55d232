"""Decides whose files to screen and whose rows to update next, so that no participant delays another."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from math import inf
from typing import NamedTuple

from platelog.incremental.events import FileChangeEvent
from platelog.incremental.participant_state import TRANSIENT_REJECT_REASONS
from platelog.schemas.records import FileInfo
from platelog.store.journal import JournalEntry

Acknowledge = Callable[[], object]

MAX_PARTICIPANT_BACKOFF_SECONDS = 300.0
_MAX_OUTAGE_BACKOFF_SECONDS = 15.0
_MAX_BACKOFF_EXPONENT = 10
_PENDING_MEAL_RECHECK_SECONDS = 20.0
_REREAD_DELAY_SECONDS = 60.0
_IDLE_MARGIN_SECONDS = 0.1

_MAX_FILES_PER_BATCH = 256
_MAX_URGENT_FRAME_COUNT = 24
_MAX_ROUTINE_FRAME_COUNT = 240


class Priority(Enum):
    """The watcher has one thread for each."""

    URGENT = "A few new frames with food in view, or a correction"
    ROUTINE = "Other new frames, and meals that may have ended"
    BULK = "A late sync, or all of a participant's files"


MAX_PARTICIPANTS_PER_BATCH = {Priority.URGENT: 8, Priority.ROUTINE: 8, Priority.BULK: 32}


@dataclass(frozen=True)
class WorkItem:
    """One participant's part of a micro-batch."""

    participant_id: str
    files: tuple[FileInfo, ...] | None
    """The files to screen. None asks for a full refresh."""
    acknowledgements: Sequence[Acknowledge]
    oldest_change_at: float = inf


class Backlog(NamedTuple):
    unscreened_file_count: int
    stale_participant_count: int
    oldest_change_age_seconds: float


@dataclass
class _ParticipantQueue:
    """One participant's outstanding work. A time of `inf` is unset."""

    files: dict[str, FileInfo] = field(default_factory=dict)
    acknowledgements: list[Acknowledge] = field(default_factory=list)
    requires_full_refresh: bool = False
    screened_frame_count: int = 0
    """The frames that are screened and not yet in an update."""
    is_urgent: bool = False
    """Food is in view, or a meal has been corrected."""
    oldest_change_at: float = inf
    """When the oldest change that is not in the tables arrived."""
    screened_at: float = inf
    recheck_at: float = inf
    idle_at: float = inf
    """When a pending meal will be closed, unless more frames arrive."""
    reread_at: float = inf
    is_updating: bool = False
    failure_count: int = 0
    has_own_failure: bool = False
    """The last failure was not an outage, so the retry gets a micro-batch of its own."""
    cooldown_until: float = 0

    @property
    def has_files_to_screen(self) -> bool:
        """False if a full refresh is due, which includes the new files."""
        return bool(self.files or self.acknowledgements) and not self.requires_full_refresh

    @property
    def update_due_at(self) -> float:
        return min(self.screened_at, self.recheck_at, self.idle_at)

    @property
    def priority(self) -> Priority:
        if self.requires_full_refresh or self.screened_frame_count + len(self.files) > _MAX_ROUTINE_FRAME_COUNT:
            return Priority.BULK
        if self.is_urgent and self.screened_frame_count <= _MAX_URGENT_FRAME_COUNT:
            return Priority.URGENT
        return Priority.ROUTINE

    def is_due(self, priority: Priority | None, now: float) -> bool:
        if self.is_updating:
            return False
        if priority is None:
            return self.update_due_at < inf and not self.requires_full_refresh
        return self.priority is priority and (self.requires_full_refresh or self.update_due_at <= now)

    def is_deferrable(self, now: float) -> bool:
        """Return whether the only outstanding work is frames without food."""
        return not (self.is_urgent or self.requires_full_refresh or min(self.recheck_at, self.idle_at) <= now)

    def pop_acknowledgements(self) -> list[Acknowledge]:
        acknowledgements = self.acknowledgements
        self.acknowledgements = []
        return acknowledgements


def get_backoff_seconds(failure_count: int, max_seconds: float) -> float:
    """Return the delay before a retry: 1 s after the first failure, doubling up to `max_seconds`."""
    return min(2 ** min(failure_count - 1, _MAX_BACKOFF_EXPONENT), max_seconds)


class UpdateScheduler:
    """Thread-safe. It never hands out two updates of one participant at once. Each `now` is a `time.time()`."""

    def __init__(self, idle_timeout_seconds: float, min_food_score: float) -> None:
        self._idle_timeout_seconds = idle_timeout_seconds
        self._min_food_score = min_food_score
        self._lock = threading.Lock()
        self._queues: dict[str, _ParticipantQueue] = defaultdict(_ParticipantQueue)

    def add_events(
        self, events: Iterable[FileChangeEvent], acknowledgements: Iterable[tuple[str, Acknowledge]], now: float
    ) -> None:
        """Queue `events`, and the `acknowledgements` (each with its participant id) of the messages behind them."""
        with self._lock:
            for event in events:
                queue = self._queues[event.participant_id]
                queue.files |= {file.path: file for file in event.files or ()}
                queue.oldest_change_at = min(queue.oldest_change_at, now)
                if event.files is None:
                    queue.requires_full_refresh = True
                elif not event.files:  # A correction or a withdrawal, which needs no screening.
                    queue.is_urgent = True
                    queue.screened_at = min(queue.screened_at, now)
                if not event.files and queue.has_own_failure:  # A changed sheet or a removed file may be the repair.
                    queue.cooldown_until = 0
            for participant_id, acknowledge in acknowledgements:
                self._queues[participant_id].acknowledgements.append(acknowledge)

    def take_screening_batch(self, now: float) -> list[WorkItem]:
        """Return an equal share of files for each participant. Acknowledgements go with a participant's last file."""
        with self._lock:
            waiting_ids = [
                participant_id for participant_id, queue in self._queues.items() if queue.has_files_to_screen
            ]
            participant_ids = self._select_batch(waiting_ids, now, _MAX_FILES_PER_BATCH)
            items = []
            for participant_id in participant_ids:
                queue = self._queues.pop(participant_id)
                self._queues[participant_id] = queue  # Moves it to the end, for round-robin order.
                paths = list(islice(queue.files, _MAX_FILES_PER_BATCH // len(participant_ids)))
                files = tuple(map(queue.files.pop, paths))
                items.append(WorkItem(participant_id, files, () if queue.files else queue.pop_acknowledgements()))
            return items

    def record_screening(self, participant_id: str, new_entries: Collection[JournalEntry], now: float) -> None:
        with self._lock:
            queue = self._queues[participant_id]
            frames = [frame for entry in new_entries for frame in entry.frames]
            if any(unused.reason in TRANSIENT_REJECT_REASONS for entry in new_entries for unused in entry.unused):
                queue.reread_at = min(queue.reread_at, now + _REREAD_DELAY_SECONDS)
            if frames and queue.idle_at < inf:
                queue.idle_at = now + self._idle_timeout_seconds
            queue.screened_frame_count += len(frames)
            queue.is_urgent |= any(frame.food_score >= self._min_food_score for frame in frames)
            queue.oldest_change_at = min(queue.oldest_change_at, now)
            queue.screened_at = min(queue.screened_at, now)

    def take_update_batch(self, priority: Priority | None, now: float, skip_deferrable: bool = False) -> list[WorkItem]:
        """Return the due updates of `priority`: deferrable ones last, and otherwise the oldest first.

        A `priority` of None drains: it returns incremental updates of any priority, even those that are not due yet.
        """
        with self._lock:
            for queue in self._queues.values():
                if priority and queue.reread_at <= now:
                    queue.requires_full_refresh = True
                    queue.reread_at = inf
            ranks = {
                participant_id: (queue.is_deferrable(now), queue.update_due_at)
                for participant_id, queue in self._queues.items()
                if queue.is_due(priority, now) and not (skip_deferrable and queue.is_deferrable(now))
            }
            max_count = MAX_PARTICIPANTS_PER_BATCH[priority or Priority.ROUTINE]
            participant_ids = self._select_batch(sorted(ranks, key=ranks.__getitem__), now, max_count)
            return [self._start_update(participant_id) for participant_id in participant_ids]

    def record_update(self, participant_id: str, remaining_entries: Collection[JournalEntry], now: float) -> None:
        with self._lock:
            queue = self._queues[participant_id]
            queue.is_updating = False
            queue.has_own_failure = False
            queue.failure_count = 0
            if any(entry.dates for entry in remaining_entries):
                last_frame_received_at = max(entry.last_frame_received_at for entry in remaining_entries)
                queue.idle_at = last_frame_received_at + self._idle_timeout_seconds + _IDLE_MARGIN_SECONDS
            if any(entry.has_unmeasured_meal for entry in remaining_entries):
                queue.recheck_at = min(queue.recheck_at, now + _PENDING_MEAL_RECHECK_SECONDS)

    def record_failure(self, item: WorkItem, *, is_update: bool, is_outage: bool, now: float) -> None:
        """Queue `item` again, after an exponential back-off."""
        with self._lock:
            queue = self._queues[item.participant_id]
            queue.files = {file.path: file for file in item.files or ()} | queue.files
            queue.acknowledgements += item.acknowledgements
            queue.requires_full_refresh |= item.files is None
            queue.oldest_change_at = min(queue.oldest_change_at, item.oldest_change_at)
            queue.has_own_failure = not is_outage
            queue.failure_count += 1
            max_seconds = _MAX_OUTAGE_BACKOFF_SECONDS if is_outage else MAX_PARTICIPANT_BACKOFF_SECONDS
            queue.cooldown_until = now + get_backoff_seconds(queue.failure_count, max_seconds)
            if is_update:
                queue.is_updating = False
                queue.recheck_at = min(queue.recheck_at, now)

    def get_backlog(self, now: float) -> Backlog:
        with self._lock:
            stale = [queue for queue in self._queues.values() if queue.is_updating or queue.oldest_change_at < inf]
            oldest_change_at = min((queue.oldest_change_at for queue in stale), default=now)
            return Backlog(sum(len(queue.files) for queue in stale), len(stale), max(0, now - oldest_change_at))

    def _select_batch(self, participant_ids: Iterable[str], now: float, max_count: int) -> list[str]:
        """Return the first `max_count` ids that are past their cooldown. One whose own data failed goes alone."""
        ready_ids = [
            participant_id for participant_id in participant_ids if self._queues[participant_id].cooldown_until <= now
        ]
        if ready_ids and self._queues[ready_ids[0]].has_own_failure:
            return ready_ids[:1]
        healthy_ids = [
            participant_id for participant_id in ready_ids if not self._queues[participant_id].has_own_failure
        ]
        return healthy_ids[:max_count]

    def _start_update(self, participant_id: str) -> WorkItem:
        queue = self._queues[participant_id]
        item = WorkItem(participant_id, (), (), queue.oldest_change_at)
        if queue.requires_full_refresh:
            item = WorkItem(participant_id, None, queue.pop_acknowledgements(), queue.oldest_change_at)
            queue.files = {}
        queue.is_updating = True
        queue.requires_full_refresh = queue.is_urgent = False
        queue.screened_frame_count = 0
        queue.screened_at = queue.recheck_at = queue.idle_at = inf
        if not queue.files:
            queue.oldest_change_at = inf
        return item
