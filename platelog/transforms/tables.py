"""The stages from updates to validated Parquet."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import apache_beam as beam

from platelog.store.commit import ParticipantChangeSet, commit_changes, validate_changes
from platelog.transforms import metrics
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import UpdateWithEpisodes
from platelog.transforms.failures import FailureCollector, Stage, tag_failures


class BuildTables(Stage):
    """Maps an UpdateWithEpisodes to the participant's change set: their new rows in every table."""

    def expand(self, updates: beam.PCollection) -> beam.PCollection:
        return self.apply_isolated(updates, _build_change_set, ParticipantChangeSet)


class Validate(Stage):
    """Removes the invalid change sets from each list. Validation has a high fixed cost, so it takes lists."""

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return self.split_failures(batches, "validate_batch", beam.FlatMap(_validate_batch), list[ParticipantChangeSet])


class WriteLog(Stage):
    """Commits each list of change sets. No two workers may hold change sets of the same shard at once."""

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return self.split_failures(batches, "commit_batch", beam.FlatMap(_commit_batch, self.context), str)


def _build_change_set(element: UpdateWithEpisodes, context: PipelineContext) -> list[ParticipantChangeSet]:
    catalogue = context.load_artifacts().catalogue
    return [element.update.build_change_set(context.log, catalogue, element.episodes, study=context.study)]


def _validate_batch(change_sets: Sequence[ParticipantChangeSet]) -> list[Any]:
    """Return one list with each participant's latest change set if it is valid, then the tagged failures."""
    latest_by_participant = {
        change_set.participant_id: change_set
        for change_set in sorted(change_sets, key=lambda change_set: change_set.provenance.opened_at)
    }
    failures = FailureCollector()
    valid = _apply_with_bisection(validate_changes, list(latest_by_participant.values()), failures)
    return [valid, *tag_failures(failures)]


def _commit_batch(change_sets: Sequence[ParticipantChangeSet], context: PipelineContext) -> list[Any]:
    """Return the ids of the committed participants, and the tagged failures of the others."""
    if not change_sets:
        return []
    failures = FailureCollector()
    started_at = time.monotonic()
    committed = _apply_with_bisection(partial(commit_changes, context.log), change_sets, failures)
    metrics.commit_milliseconds.update(round(1000 * (time.monotonic() - started_at)))
    metrics.updates_committed.inc(len(committed))
    return [*(change_set.participant_id for change_set in committed), *tag_failures(failures)]


def _apply_with_bisection(
    function: Callable[[Sequence[ParticipantChangeSet]], object],
    change_sets: Sequence[ParticipantChangeSet],
    failures: FailureCollector,
) -> list[ParticipantChangeSet]:
    """Return the change sets for which the idempotent `function` succeeds, and add the others to `failures`.

    It is called on all of them at once, and after an error on each half in turn.
    """
    if not change_sets:
        return []
    is_single = len(change_sets) == 1
    with (failures if is_single else FailureCollector()).capture_errors(change_sets[0].participant_id):
        function(change_sets)
        return list(change_sets)
    if is_single:
        return []
    middle = len(change_sets) // 2
    halves = change_sets[:middle], change_sets[middle:]
    return [change_set for half in halves for change_set in _apply_with_bisection(function, half, failures)]
