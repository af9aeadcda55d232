"""Saves corrections, and updates the tables in a background thread, so that no request waits for the update."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Self

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.corrections import Correction
from platelog.store.corrections import add_record

Republish = Callable[[Collection[str]], bool]
"""Recomputes the rows of the given participants. Returns False if another writer holds the lease, and so must do it."""

_PUBLISH_INTERVAL_SECONDS = 0.7  # Lets the next meal's page load first, and batches corrections in quick succession.
_RETRY_INTERVAL_SECONDS = 4


class Publisher:
    """A context manager that runs the background thread, and publishes the remaining corrections on exit."""

    def __init__(self, log_directory: Directory, republish: Republish) -> None:
        self._log_directory = log_directory
        self._republish = republish
        self._pending_ids: set[str] = set()
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._publish_until_stopped, daemon=True)
        self.error_message: str | None = None
        """Why the last update failed, or None if it did not."""
        self._scheduled_ids: set[str] = set()
        self._publish_lock = threading.Lock()
        self._last_saved_at = -_PUBLISH_INTERVAL_SECONDS

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self.publish_pending()
        if self.error_message:
            raise PlatelogError(
                f"Every verdict is saved, but some reach the tables only with a run. {self.error_message}"
            )

    def save_corrections(self, corrections: Sequence[Correction]) -> None:
        """Write `corrections` to the log in order, and schedule the update of their participants' rows."""
        for correction in corrections:
            add_record(self._log_directory, correction)
            self._last_saved_at = time.monotonic()
            self.schedule_update([correction.participant_id])

    def schedule_first_update(self, participant_ids: Collection[str]) -> None:
        """Schedule those who have had no update yet: an app that was killed may have left a correction unpublished."""
        self.schedule_update(set(participant_ids) - self._scheduled_ids)

    def schedule_update(self, participant_ids: Collection[str]) -> None:
        with self._lock:
            self._pending_ids.update(participant_ids)
            self._scheduled_ids.update(participant_ids)

    def _publish_until_stopped(self) -> None:
        interval_seconds = _PUBLISH_INTERVAL_SECONDS
        while not self._stop_event.wait(interval_seconds):
            interval_seconds = self._last_saved_at + _PUBLISH_INTERVAL_SECONDS - time.monotonic()
            if interval_seconds <= 0:
                interval_seconds = _PUBLISH_INTERVAL_SECONDS if self.publish_pending() else _RETRY_INTERVAL_SECONDS

    def publish_pending(self) -> bool:
        """Update the rows of the pending participants, and return whether that succeeded.

        They stay pending while another writer holds the lease, because it may exit before it reads their corrections.
        """
        with self._publish_lock:
            with self._lock:
                participant_ids = self._pending_ids
                self._pending_ids = set()
            try:
                is_published = not participant_ids or self._republish(participant_ids)
                self.error_message = None
            except Exception as error:  # The reviewer must see any failure, and the thread must keep running.
                is_published = False
                self.error_message = str(error) or repr(error)
            if not is_published:
                self.schedule_update(participant_ids)
            return is_published
