"""Builds and writes a run's row in `runs`."""

import unicodedata
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.schemas.signatures import SCENE, SCREEN
from platelog.schemas.tables import FILE_TABLES, MEALS, PARTICIPANTS, REJECTS
from platelog.store.log import LogStore
from platelog.store.withdrawals import load_withdrawal_dates
from platelog.study.directory import Study

_MAX_TOLERATED_NEW_REJECTS = 20


@dataclass(frozen=True)
class Run:
    run_id: str
    started_at: datetime
    study: str
    settings: Settings
    previous_run: Row
    """The last row of `runs` when this run started."""
    calibration: str | None = None
    """The value of `runs.calibration`. It starts as that of `previous_run`."""

    @classmethod
    def start_now(cls, study_directory: Directory, store: LogStore, settings: Settings) -> "Run":
        """Return a run that starts at the current time. Nothing is written."""
        started_at = datetime.now(UTC)
        run_id = f"{started_at:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"
        previous_run = store.load_last_run() or {"frames": 0, "rejects": 0}
        return cls(
            run_id, started_at, study_directory.location, settings, previous_run, previous_run.get("calibration")
        )

    def write_row(self, store: LogStore, has_failures: bool = False) -> Row:
        """Write the run's row with the log's current counts, and return it. A watcher calls this periodically."""
        row_counts = {table.name: store.count_rows(table) for table in (*FILE_TABLES, MEALS, PARTICIPANTS)}
        versions = store.load_versions()
        if versions is None:
            raise PlatelogError(f"{store.directory.name} has lost _state/versions.json. Restore it, or name a new log.")
        has_failed = has_failures or self._has_too_many_rejects(store, row_counts)
        row = row_counts | {
            "run_id": self.run_id,
            "started_at": self.started_at,
            "ended_at": datetime.now(UTC),
            "status": "failed" if has_failed else "succeeded",
            "study": self.study,
            "files_found": _count_files_found(store, row_counts),
            "new_frames": self._count_new_rows(row_counts, "frames"),
            "enrolled_without_card": self._count_enrolled_without_card(store),
            "code_version": version("platelog"),
            "screen_version": versions.models[SCREEN.model],
            "food_version": versions.models[SCENE.model],
            "catalogue_version": versions.catalogue,
            "log_format": versions.log_format,
            "settings": self.settings.model_dump_json(),
            "calibration": self.calibration,
        }
        store.add_run(row)
        return row

    def _count_enrolled_without_card(self, store: LogStore) -> int | None:
        """Return how many enrolled ids have neither rows nor a withdrawal; without the study, the last count."""
        try:
            enrolled_ids = list_enrolled_ids(Study(Directory(self.study)))
        except (PlatelogError, OSError):
            return self.previous_run.get("enrolled_without_card")
        logged_ids = store.read_table(PARTICIPANTS, ["participant_id"])[0].to_pylist() if enrolled_ids else []
        known_ids = (*logged_ids, *load_withdrawal_dates(store.directory))
        return len(enrolled_ids - {unicodedata.normalize("NFC", known_id) for known_id in known_ids})

    def _count_new_rows(self, row_counts: Mapping[str, int], table_name: str) -> int:
        return max(0, row_counts[table_name] - self.previous_run[table_name])

    def _has_too_many_rejects(self, store: LogStore, row_counts: Mapping[str, int]) -> bool:
        """Return whether most images of the log, or most new images, were rejected.

        A shared frame counts as a valid image. A few rejects in a small upload do not fail the run of a valid log.
        """
        shared_count = store.read_table(REJECTS, ["reason"])["reason"].to_pylist().count("shared_frame")
        if row_counts["rejects"] - shared_count > row_counts["frames"] + shared_count:
            return True
        new_reject_count = self._count_new_rows(row_counts, "rejects") - shared_count
        return new_reject_count > max(self._count_new_rows(row_counts, "frames"), _MAX_TOLERATED_NEW_REJECTS)


def list_enrolled_ids(study: Study) -> set[str]:
    """Return the ids in participants.csv, whether or not they have a directory."""
    sheet = study.read_enrolment_sheet()
    return {unicodedata.normalize("NFC", row.cells["participant_id"]) for row in sheet.rows} if sheet else set()


def _count_files_found(store: LogStore, row_counts: Mapping[str, int]) -> int:
    """Return the number of files in the study's listings or, after a watcher, which has none, in the file tables."""
    file_counts = [
        provenance.files_found for manifest in store.load_manifests() for provenance in manifest.sources.values()
    ]
    if None in file_counts:
        return sum(row_counts[table.name] for table in FILE_TABLES)
    return sum(filter(None, file_counts))
