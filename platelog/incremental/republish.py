"""Applies corrections, withdrawals and renames from the stored measurements, with no model and no pipeline."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from platelog.errors import LogNotFoundError, ParticipantError, PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.incremental.clock_changes import load_last_settings
from platelog.incremental.events import append_review_entry
from platelog.incremental.holdings import open_last_study
from platelog.incremental.published_rows import PublishedRows
from platelog.incremental.purge import purge_withdrawn_frames
from platelog.incremental.renaming import (
    Renaming,
    check_renaming,
    finish_renaming,
    load_unfinished_renaming,
    rename_participant,
)
from platelog.incremental.scan import load_committed_inputs, load_roster
from platelog.incremental.study_calibration import require_recorded_calibration
from platelog.incremental.updates import open_update
from platelog.incremental.versions import check_artifacts
from platelog.incremental.withdrawal import load_forgotten_ids, migrate_withdrawn_claims
from platelog.schemas.records import UnusedFile
from platelog.schemas.tables import REJECTS, SKIPPED
from platelog.store import journal
from platelog.store.commit import commit_changes, validate_changes
from platelog.store.corrections import is_stretch_path
from platelog.store.denylist import list_pending_purges
from platelog.store.lease import LeaseHeldError
from platelog.store.log import LogStore
from platelog.store.runs import Run, list_enrolled_ids
from platelog.store.withdrawals import load_withdrawal_dates
from platelog.study.custom_foods import load_study_catalogue
from platelog.study.directory import NO_PARTICIPANT, Study


class Republisher:
    """Rewrites a log's rows with the study and the settings of its last run.

    Consecutive operations of one instance share one row in `runs`.
    """

    def __init__(self, log: LogStore) -> None:
        last_run = log.load_last_run()
        settings = load_last_settings(log)
        if not last_run or not settings:
            raise LogNotFoundError(log.directory.name)
        self._log = log
        self._settings = settings
        self._study_directory = Directory(last_run["study"])
        self._run: Run | None = None

    def __call__(self, participant_ids: Collection[str]) -> bool:
        """Commit the corrections of `participant_ids`, and return True, or False if another writer has the lease.

        That writer then applies them: a watcher at once, and a run at its end.
        """
        with suppress(LeaseHeldError), self._open_log() as log:
            self._purge_withdrawn_frames(log)
            errors = self._derive_rows(log, participant_ids)
            self._record_run(log)
            if errors:
                raise ParticipantError("\n".join(errors))
            return True
        return False

    def require_participant(self, participant_id: str) -> None:
        """Raise PlatelogError unless `participant_id` is in the log or the study, or has withdrawn."""
        known_ids = {*load_committed_inputs(self._log), *load_withdrawal_dates(self._log.directory)}
        if participant_id not in known_ids and (study := open_last_study(self._log)):
            with suppress(PlatelogError, OSError):
                known_ids.update(study.list_participants(), list_enrolled_ids(study))
        if participant_id not in known_ids - {NO_PARTICIPANT}:
            raise PlatelogError(f"{self._log.directory.name} has no participant {participant_id!r}.")

    def apply_withdrawals(self) -> None:
        """Purge the withdrawn frames, with or without the study. Raise LeaseHeldError if another job is writing."""
        with self._open_log() as log:
            self._purge_withdrawn_frames(log)

    def rename_participant(self, old_id: str, new_id: str, merge: bool = False) -> bool:
        """Move `old_id` to `new_id`, and return whether the rows could be derived again from the study."""
        renaming = Renaming(old_id, new_id)
        study = open_last_study(self._log)
        with self._open_log() as log:
            unfinished = load_unfinished_renaming(log)
            if unfinished is None:
                if old_id not in load_committed_inputs(log).keys() - {NO_PARTICIPANT}:
                    raise PlatelogError(f"{log.directory.name} has no participant {old_id!r}.")
                check_renaming(log, study, renaming, merge)
            elif unfinished != renaming:
                raise PlatelogError(
                    f"The rename of {unfinished.old_id!r} to {unfinished.new_id!r} was interrupted. Repeat it first."
                )
            purge_withdrawn_frames(log, study)
            rename_participant(log, study, renaming)
            is_derived = self._try_full_refresh(log, [new_id])
            self._record_run(log)
            finish_renaming(log)
        return is_derived

    @contextmanager
    def _open_log(self) -> Iterator[LogStore]:
        """Yield the log with its lease held. A new row in `runs` is started if another job has run meanwhile."""
        with self._log.open_for_writing() as log:
            if not self._run or self._run.run_id != (log.load_last_run() or {}).get("run_id"):
                self._run = Run.start_now(self._study_directory, log, self._settings)
            yield log

    def _record_run(self, log: LogStore) -> None:
        if self._run:
            self._run.write_row(log)

    def _purge_withdrawn_frames(self, log: LogStore) -> None:
        if migrate_withdrawn_claims(log) or list_pending_purges(log.directory):
            purged_ids = purge_withdrawn_frames(log, open_last_study(log))
            self._try_full_refresh(log, purged_ids)
            self._record_run(log)

    def _try_full_refresh(self, log: LogStore, participant_ids: Collection[str]) -> bool:
        """Return whether all rows were derived again. If not, the published rows stay, and the next run says why."""
        try:
            errors = self._derive_rows(log, participant_ids, is_full_refresh=True)
        except (PlatelogError, OSError):
            return False
        return not errors

    def _derive_rows(self, log: LogStore, participant_ids: Collection[str], is_full_refresh: bool = False) -> list[str]:
        """Commit rows derived from the state and the study. Return the error messages of the participants omitted."""
        remaining_ids = set(participant_ids) - load_forgotten_ids(log)
        if not remaining_ids:
            return []
        study = open_last_study(log)
        if not study:
            raise PlatelogError(
                f"The study is not at {self._study_directory.name}, and its sheets and foods are needed to apply "
                "corrections. They are stored in the log: put the study back, or run it from its new location."
            )
        catalogue = load_study_catalogue(study, self._settings)
        roster, _ = load_roster(study, log)
        has_current_version = True
        try:
            check_artifacts(study, log, self._settings)
        except PlatelogError:  # Only a reprocess may change the figures of another version, so corrections keep them.
            if is_full_refresh:
                raise
            has_current_version = False
        require_recorded_calibration(study, log)
        change_sets = []
        errors = []
        for participant_id in sorted(roster.keys() & remaining_ids):
            try:
                # The frames of an excluded stretch are not in the tables, where a partial update would look them up.
                if is_full_refresh or any(map(is_stretch_path, roster[participant_id].corrections)):
                    _request_full_refresh(study, log, participant_id)
                append_review_entry(log, participant_id, roster[participant_id])
                update = open_update(
                    study, log, participant_id, roster[participant_id], self._settings, defers_purge=True
                )
            except ParticipantError as error:
                errors.append(str(error))
                continue
            if update:
                # No fingerprint is stored: frames that a killed run had only classified still need the other models.
                update = replace(update, inputs=None)
                published = None if has_current_version else PublishedRows(log, participant_id)
                change_sets.append(update.build_change_set(log, catalogue, update.detect_episodes(), published, study))
        commit_changes(log, validate_changes(change_sets))
        return errors


def _request_full_refresh(study: Study, log: LogStore, participant_id: str) -> None:
    """Append a full refresh that carries the rejected and skipped images, so that they need not be read again."""
    stored_paths = load_state(log.directory, participant_id).frames.keys()
    files = {file.path: file for file in study.list_complete_files(participant_id) if file.path not in stored_paths}
    unused_files = tuple(
        UnusedFile(files[row["path"]], table is REJECTS, row["reason"], row.get("detail"))
        for table in (REJECTS, SKIPPED)
        for row in log.read_participant_rows(table, participant_id).to_pylist()
        if row["path"] in files
    )
    entry = journal.JournalEntry(unused=unused_files, requires_full_refresh=True)
    journal.append_entry(log.directory, participant_id, entry)
