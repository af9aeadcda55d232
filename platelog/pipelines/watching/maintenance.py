"""Maintenance that reads a whole log, and that a watcher therefore runs only periodically."""

import time

from platelog.filesystem import Directory
from platelog.incremental.study_calibration import attach_calibration
from platelog.store.log import LogStore
from platelog.store.runs import Run
from platelog.store.shared_frames import update_claims
from platelog.study.directory import Study

_MIN_INTERVAL_SECONDS = 5
_INTERVAL_RATIO = 50
"""The interval between two runs, as a multiple of the duration of the first."""


class PeriodicMaintenance:
    """Limits the maintenance of `log` to a small fraction of the watcher's time."""

    def __init__(self, run: Run, log: LogStore) -> None:
        self._run = run
        self._log = log
        self._has_changed = True
        self._due_at = 0.0

    def record_change(self) -> None:
        self._has_changed = True

    def run_if_due(self) -> None:
        """Run the maintenance if the log has changed and the interval has elapsed."""
        started_at = time.monotonic()
        if not self._has_changed or started_at < self._due_at:
            return
        self._has_changed = False
        self._due_at = started_at + _MIN_INTERVAL_SECONDS
        try:
            self.run_now()
        except Exception:
            self._has_changed = True
            raise
        self._due_at = max(self._due_at, started_at + _INTERVAL_RATIO * (time.monotonic() - started_at))

    def run_now(self) -> None:
        """Store which frames two participants share, and rewrite the watcher's row in `runs`."""
        self._log.check_lease()
        update_claims(self._log, Directory(self._run.study))
        self._run = attach_calibration(self._run, Study(Directory(self._run.study)), self._log)
        self._run.write_row(self._log)
