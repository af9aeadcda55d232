"""`platelog run`. Beam and the models are loaded only if a participant's rows are out of date."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from platelog.cameras.timestamps import TimestampResolver
from platelog.errors import PlatelogError
from platelog.incremental.clock_changes import check_clock_change
from platelog.incremental.preflight import (
    check_ranges,
    find_renamed_directories,
    format_failures,
    prepare_log,
    remove_site_participants,
)
from platelog.incremental.purge import purge_withdrawn_frames
from platelog.incremental.reprocessing import finish_reprocess
from platelog.incremental.scan import ABSENT, ScanResult, load_committed_inputs, load_roster, scan_study, split_batches
from platelog.incremental.study_calibration import attach_calibration
from platelog.incremental.versions import check_artifacts
from platelog.pipelines.startup import open_pipeline_context
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.schemas.tables import TABLES
from platelog.store.commit import remove_participants
from platelog.store.log import MANIFESTS_PATH, LogStore
from platelog.store.runs import Run
from platelog.store.shared_frames import update_claims
from platelog.study.directory import Study
from platelog.study.roster import Roster
from platelog.training.recompilation import prepare_study_artifacts

if TYPE_CHECKING:
    from platelog.pipelines.options import Runner
    from platelog.transforms.context import PipelineContext

_LOG_SUBDIRECTORIES = {"_state", *(table.name for table in TABLES)}

_ContextOpener = Callable[[Roster | None], AbstractContextManager[tuple["Runner", "PipelineContext"]]]
"""`open_pipeline_context` with all arguments bound except `reprocessed_roster`."""


class IncompleteRunError(PlatelogError):
    """Some participants failed. If the others were committed, `run` is the new row in `runs`."""

    def __init__(self, failures: Mapping[str, str], run: Row | None = None) -> None:
        outcome = "Everyone else is in the log" if run else "Nothing was written"
        super().__init__(f"These participants were not updated. {outcome}.\n{format_failures(failures)}")
        self.run = run


def run_study(
    study: Study,
    log: LogStore,
    settings: Settings,
    serving: str | None = None,
    beam_flags: Sequence[str] = (),
    warn: Callable[[str], None] = print,
    reprocess: bool = False,
    accept_clock_change: bool = False,
) -> Row:
    """Bring `log` up to date with `study`, and return the new row in `runs`.

    `serving` is the address of the model server, or None for an embedded one. With `reprocess`, stored model
    results are computed again where their files remain. If any participant fails, IncompleteRunError is raised.
    """
    check_locations(study, log)
    check_beam_flags(beam_flags, serving)
    run = Run.start_now(study.directory, log, settings)
    roster, warnings = load_roster(study, log)
    for warning in warnings:
        warn(warning)
    scan_results = scan_study(study, roster, settings)
    failures = {participant_id: result.failure for participant_id, result in scan_results.items() if result.failure}
    is_empty = not any(result.image_count for result in scan_results.values()) and not log.load_versions()
    if failures and (reprocess or is_empty):  # A reprocess would leave their rows at the former version.
        raise IncompleteRunError(failures)
    if is_empty:
        raise PlatelogError(f"The study {study.directory.name} holds no pictures. They belong in STUDY/<participant>/.")
    check_artifacts(study, log, settings, reprocess)

    with log.open_for_writing() as leased_log:
        update = _LogUpdate(study, leased_log, settings, roster, scan_results, failures, reprocess, warn)
        artifacts = prepare_study_artifacts(study, settings, serving, log.directory)
        update.prepare_log(accept_clock_change)
        outdated_ids = update.exclude_renamed_directories(update.find_outdated_participants())
        open_context = partial(open_pipeline_context, study, leased_log, settings, artifacts, serving, beam_flags)
        updated_ids = update.process_participants(outdated_ids, open_context)
        finish_reprocess(leased_log)
        update.warn_of_time_ranges(updated_ids)
        purge_withdrawn_frames(leased_log, study)  # Also those of a participant who failed.
        run = attach_calibration(run, study, leased_log)
        run_row = run.write_row(leased_log, has_failures=bool(update.failures))
    if update.failures:
        raise IncompleteRunError(update.failures, run_row)
    return run_row


def check_beam_flags(beam_flags: Sequence[str], serving: str | None) -> None:
    """Raise PlatelogError for an invalid option in `beam_flags`, even if no pipeline will run."""
    if beam_flags:
        from platelog.pipelines.options import Runner

        Runner(beam_flags, serving).reject_streaming()


def check_locations(study: Study, log: LogStore) -> None:
    """Raise PlatelogError if `log` is inside `study` or another log, or if it would overwrite `study`."""
    if study.directory.contains_directory(log.directory):
        raise PlatelogError(
            f"The log {log.directory.name} must lie outside the study {study.directory.name}, "
            "where it would be read as a participant's directory."
        )
    if log.directory.contains_directory(study.directory):
        subdirectory = study.directory.root.removeprefix(log.directory.root).split("/")[1]
        if subdirectory in _LOG_SUBDIRECTORIES:
            raise PlatelogError(f"The study {study.directory.name} lies in a directory that the log would overwrite.")
    if log.directory.is_local:
        for parent in Path(log.directory.root).parents:
            if (parent / MANIFESTS_PATH).exists():
                raise PlatelogError(f"The log {log.directory.name} must lie outside the log {parent}.")


@dataclass
class _LogUpdate:
    """The steps of a run that need the log's lease, in call order. They update `roster` and `failures`."""

    study: Study
    log: LogStore
    settings: Settings
    roster: Roster
    scan_results: Mapping[str, ScanResult]
    failures: dict[str, str]
    """The cause for the id of each participant who has failed."""
    reprocess: bool
    warn: Callable[[str], None]

    def prepare_log(self, accept_clock_change: bool) -> None:
        """Remove the sites that were logged as participants, then run the preflight steps of every writer."""
        site_ids = remove_site_participants(self.study, self.log)
        self.roster = {
            participant_id: participant
            for participant_id, participant in self.roster.items()
            if participant_id not in site_ids
        }
        prepare_log(self.study, self.log, self.roster, self.settings, accept_clock_change)

    def find_outdated_participants(self) -> list[str]:
        """Return the ids whose inputs differ from the committed ones, or with `reprocess` all ids.

        Committed participants who are not in the roster are removed: they had no frame, and their directory is gone.
        """
        committed_inputs = load_committed_inputs(self.log)
        remove_participants(self.log, committed_inputs.keys() - self.roster.keys())
        participant_ids = [participant_id for participant_id in self.roster if participant_id not in self.failures]
        if self.reprocess:
            for participant_id in participant_ids:
                check_clock_change(self.study, self.log, participant_id, self._create_resolver(participant_id))
            return participant_ids
        return [
            participant_id
            for participant_id in participant_ids
            if committed_inputs.get(participant_id, ABSENT) != self.scan_results[participant_id].inputs
        ]

    def exclude_renamed_directories(self, participant_ids: list[str]) -> list[str]:
        """Return `participant_ids` without those that are only a new directory name of a logged participant."""
        former_ids = find_renamed_directories(self.study, self.log, self.roster, participant_ids)
        for new_id, former_id in former_ids.items():
            command = shlex.join(["platelog", "rename", self.log.directory.name, former_id, new_id])
            self.warn(
                f"{new_id} holds only what the log has under {former_id}, whose directory is gone, so it is left out "
                f"and the meals stay where they are. To carry them and their corrections to the new id: {command}"
            )
        return [participant_id for participant_id in participant_ids if participant_id not in former_ids]

    def process_participants(self, outdated_ids: list[str], open_context: _ContextOpener) -> set[str]:
        """Update `outdated_ids`, then anyone whose roster entry changed meanwhile. Return the ids that succeeded."""
        processed_ids: set[str] = set()
        outdated_ids = outdated_ids or self._refresh_roster()
        if not outdated_ids:
            return processed_ids
        with open_context(self.roster if self.reprocess else None) as (runner, context):
            from platelog.pipelines.batch import run_batch

            while outdated_ids:
                batches = split_batches(outdated_ids, self.scan_results) if runner.is_local else [outdated_ids]
                for batch_ids in batches:
                    batch_roster = {participant_id: self.roster[participant_id] for participant_id in batch_ids}
                    self.failures |= run_batch(runner, context, batch_roster)
                processed_ids.update(outdated_ids)
                outdated_ids = self._refresh_roster()
        return processed_ids - self.failures.keys()

    def warn_of_time_ranges(self, participant_ids: set[str]) -> None:
        for participant_id in sorted(participant_ids):
            for message in check_ranges(self.study, self.log, participant_id, self._create_resolver(participant_id)):
                self.warn(f"{participant_id}: {message}")

    def _refresh_roster(self) -> list[str]:
        """Reload the entries of `roster`, and return the ids of those that changed, except for failed participants.

        A correction or a withdrawal may be stored during the run, and only the new tables show which frames are shared.
        """
        update_claims(self.log, self.study.directory)
        current_roster, _ = load_roster(self.study, self.log)
        changed_entries = {
            participant_id: participant
            for participant_id, participant in current_roster.items()
            if participant_id in self.roster and participant != self.roster[participant_id]
        }
        self.roster = {**self.roster, **changed_entries}
        return [participant_id for participant_id in changed_entries if participant_id not in self.failures]

    def _create_resolver(self, participant_id: str) -> TimestampResolver:
        return TimestampResolver(self.roster[participant_id], self.settings)
