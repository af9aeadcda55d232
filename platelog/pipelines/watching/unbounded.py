"""The unbounded graph, for a cluster. Its durable state is in the log, so it can restart without a checkpoint."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

import apache_beam as beam
from apache_beam.runners.runner import PipelineState
from apache_beam.transforms.error_handling import ErrorHandler
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from platelog.errors import PlatelogError
from platelog.incremental.events import FileChangeEvent
from platelog.pipelines.batch import ScreenFrames, UpdateParticipants, WriteTables
from platelog.pipelines.options import Runner
from platelog.pipelines.watching.changes import ChangeDetector, build_events
from platelog.pipelines.watching.maintenance import PeriodicMaintenance
from platelog.pipelines.watching.notifications import parse_notification
from platelog.pipelines.watching.roster_cache import RosterCache
from platelog.pipelines.watching.scheduler import MAX_PARTICIPANT_BACKOFF_SECONDS, get_backoff_seconds
from platelog.store.lease import RENEWAL_SECONDS
from platelog.store.log import MANIFESTS_PATH
from platelog.study.roster import Roster
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import UpdateRequest
from platelog.transforms.failures import WriteFailures, describe_retry, pop_failures
from platelog.transforms.timers import BatchByShard, DebounceByParticipant, DeduplicateInBundle

_LISTING_PAUSE_RATIO = 3
_BACKOFF_RESET_SECONDS = 3600
_log_error = logging.getLogger(__name__).error


def build_unbounded_graph(pipeline: beam.Pipeline, context: PipelineContext, subscription: str | None) -> None:
    """Add all stages to `pipeline`. Changes come from the Pub/Sub `subscription`, or without one from listings."""
    ticks = pipeline | PeriodicImpulse(fire_interval=RENEWAL_SECONDS)
    events = ticks | beam.ParDo(WatchFiles(context, None if subscription else _LISTING_PAUSE_RATIO))
    if subscription:
        messages = pipeline | beam.io.ReadFromPubSub(subscription=subscription, with_attributes=True)
        events = (events, messages | beam.ParDo(ReadNotifications(context))) | "MergeEvents" >> beam.Flatten()
    with ErrorHandler(WriteFailures(context.log.directory)) as error_handler:
        _ = (
            events
            | ScreenFrames(context, error_handler)
            | DebounceByParticipant(context.idle_timeout_seconds)
            | beam.ParDo(DeduplicateInBundle()).with_output_types(str)
            | beam.ParDo(RequestUpdates(context))
            | UpdateParticipants(context, error_handler)
            | BatchByShard()
            | WriteTables(context, error_handler)
        )


def submit_job(
    runner: Runner,
    context: PipelineContext,
    maintenance: PeriodicMaintenance,
    subscription: str | None,
    stop: threading.Event,
) -> None:
    """Submit the unbounded job, block until `stop` is set, and cancel the job. Raise if it ends before that."""
    pipeline = runner.create_unbounded_pipeline()
    build_unbounded_graph(pipeline, context, subscription)
    result = pipeline.run()
    previous_manifests = None
    try:
        while not PipelineState.is_terminal(result.state) and not stop.wait(RENEWAL_SECONDS):
            context.log.check_lease()
            _, manifests = context.log.directory.list_entries(MANIFESTS_PATH)
            if manifests != previous_manifests:
                previous_manifests = manifests
                maintenance.record_change()
            try:
                maintenance.run_if_due()
            except (PlatelogError, OSError) as error:
                _log_error(error)
    finally:
        has_ended = PipelineState.is_terminal(result.state)
        if not has_ended:
            result.cancel()
    if has_ended:
        with runner.simplify_errors():
            result.wait_until_finish()
        raise PlatelogError(f"The job has ended in state {result.state}. Start it again to resume from the log.")


class RetrySchedule:
    """Exponential back-off for each participant who has failed. Each `now` is in seconds."""

    def __init__(self) -> None:
        self._failure_counts: Counter[str] = Counter()
        self._failed_at: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}

    def add_failures(self, participant_ids: Iterable[str], now: float) -> None:
        for participant_id in set(participant_ids) - self._retry_at.keys():
            if now - self._failed_at.get(participant_id, -inf) > _BACKOFF_RESET_SECONDS:
                self._failure_counts[participant_id] = 0
            self._failure_counts[participant_id] += 1
            self._failed_at[participant_id] = now
            backoff_seconds = get_backoff_seconds(self._failure_counts[participant_id], MAX_PARTICIPANT_BACKOFF_SECONDS)
            self._retry_at[participant_id] = now + backoff_seconds

    def pop_due_ids(self, now: float) -> list[str]:
        due_ids = [participant_id for participant_id, retry_at in self._retry_at.items() if retry_at <= now]
        for participant_id in due_ids:
            del self._retry_at[participant_id]
        return due_ids


class WatchFiles(beam.DoFn):
    """On each tick, emits the study's changes and a full refresh for each failed participant whose retry is due.

    Its state is only in this instance. A new instance starts by comparing the study with the log.
    """

    def __init__(self, context: PipelineContext, listing_pause_ratio: float | None) -> None:
        self._context = context
        self._listing_pause_ratio = listing_pause_ratio

    def setup(self) -> None:
        self._change_detector = ChangeDetector(self._context, _log_error, self._listing_pause_ratio)
        self._retries = RetrySchedule()

    def process(self, _: Any) -> Iterator[FileChangeEvent]:
        self._context.log.renew_lease()  # The job may outlive the process that submitted it.
        try:
            yield from self._change_detector.poll_changes()
            yield from self._retry_failures()
        except (PlatelogError, OSError) as error:
            _log_error(error)

    def _retry_failures(self) -> list[FileChangeEvent]:
        """The graph has no cycles, so failures return to its source through files in the log."""
        roster = self._change_detector.roster_cache.get_roster()
        causes = pop_failures(self._context.log.directory)
        for participant_id, cause in causes.items():
            _log_error(describe_retry(participant_id, cause))
        self._retries.add_failures(causes, time.monotonic())
        return [
            FileChangeEvent(participant_id, roster[participant_id])
            for participant_id in self._retries.pop_due_ids(time.monotonic())
            if participant_id in roster
        ]


class _RosterFn(beam.DoFn):
    """Reads the roster once for each bundle."""

    def __init__(self, context: PipelineContext) -> None:
        self._context = context

    def setup(self) -> None:
        self._roster_cache = RosterCache(self._context.study, self._context.log)

    def start_bundle(self) -> None:
        self._roster = self._roster_cache.get_roster()

    def _get_roster(self, participant_id: str) -> Roster:
        """Return the bundle's roster, or a newer one if that lacks `participant_id`. A refresh lists the study."""
        return self._roster if participant_id in self._roster else self._roster_cache.get_roster()


class ReadNotifications(_RosterFn):
    """Maps a Pub/Sub message to a FileChangeEvent. Dataflow acknowledges it once this stage's output is durable."""

    def process(self, message: Any) -> Iterator[FileChangeEvent]:
        study = self._context.study
        path = parse_notification(study, self._context.log, message.data, message.attributes or {})
        if path and (participant_id := study.get_owner_id(path)) is not None:
            roster = self._get_roster(participant_id)
            if file := study.directory.get_file_info(path):
                yield from build_events(self._context, roster, [file], [], _log_error)
            else:  # A deletion needs a full refresh.
                yield from build_events(self._context, roster, [], [participant_id], _log_error)


class RequestUpdates(_RosterFn):
    """Maps a participant id to an UpdateRequest with their current enrolment."""

    def process(self, participant_id: str) -> Iterator[UpdateRequest]:
        roster = self._get_roster(participant_id)
        if participant_id in roster:
            yield UpdateRequest(participant_id, roster[participant_id])
