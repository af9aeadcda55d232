"""`LOG/_state/assignments`: the meal or day that each running review app has open, so that others get different work.

An assignment is advice, not a lock. It holds hashes, so that a withdrawal need not look for it.
"""

import hashlib
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

from platelog.filesystem import Directory
from platelog.store.serialization import read_record, write_record

_ROOT = "_state/assignments"
_LIFETIME = timedelta(minutes=15)
_RENEWAL_INTERVAL = timedelta(minutes=1)  # A bucket takes one write a second for each object.


@dataclass(frozen=True)
class Assignment:
    who: str
    day_hash: str
    meal_hash: str | None
    """None stands for the whole day."""
    renewed_at: datetime

    def covers_work(self, participant_id: str, local_date: date, meal_id: str | None = None) -> bool:
        """Return whether it overlaps the meal `meal_id` or, if that is None, any work on the day."""
        is_same_day = self.day_hash == _hash_key(participant_id, local_date)
        return is_same_day and (meal_id is None or self.meal_hash in (None, _hash_key(meal_id)))


class Assignments:
    """The assignment of one app, whose reviewer is `who`."""

    def __init__(self, log_directory: Directory, who: str) -> None:
        self._log_directory = log_directory
        self._who = who
        self._path = f"{_ROOT}/{uuid.uuid4().hex}.json"
        self._current: Assignment | None = None

    def list_others(self) -> list[Assignment]:
        """Return the current assignments of the other apps, and delete those that a killed app has left."""
        assignments = []
        for path in self._log_directory.list_files(_ROOT, ".json"):
            if path != self._path and (assignment := read_record(self._log_directory, path, Assignment, "Remove it.")):
                if datetime.now(UTC) - assignment.renewed_at < _LIFETIME:
                    assignments.append(assignment)
                else:
                    self._log_directory.remove_file(path)
        return assignments

    def take_work(self, participant_id: str, local_date: date, meal_id: str | None = None) -> list[str]:
        """Assign the meal or day to this app, and return the names of the others who have it open.

        The assignment is written before the others are read, so of two concurrent apps at least one sees the other.
        """
        now = datetime.now(UTC)
        assignment = Assignment(self._who, _hash_key(participant_id, local_date), meal_id and _hash_key(meal_id), now)
        current = self._current
        if (
            not current
            or replace(current, renewed_at=now) != assignment
            or now - current.renewed_at > _RENEWAL_INTERVAL
        ):
            write_record(self._log_directory, self._path, assignment)
            self._current = assignment
        others = self.list_others()
        return sorted({other.who for other in others if other.covers_work(participant_id, local_date, meal_id)})

    def release_work(self) -> None:
        if self._current:
            self._log_directory.remove_file(self._path)
            self._current = None


def _hash_key(*parts: object) -> str:
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()
