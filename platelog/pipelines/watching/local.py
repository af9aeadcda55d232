"""`platelog watch` on one machine. Beam's local runners cannot stream, so the transforms run on micro-batches."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue

import apache_beam as beam
from apache_beam.transforms.error_handling import ErrorHandler

from platelog.errors import PlatelogError
from platelog.incremental.events import FileChangeEvent
from platelog.pipelines.batch import ScreenFrames, UpdateParticipants, WriteTables, run_batch
from platelog.pipelines.options import Runner
from platelog.pipelines.watching.changes import ChangeDetector
from platelog.pipelines.watching.maintenance import PeriodicMaintenance
from platelog.pipelines.watching.microbatch import MicroBatchPipeline
from platelog.pipelines.watching.scheduler import MAX_PARTICIPANTS_PER_BATCH, Priority, UpdateScheduler, WorkItem
from platelog.pipelines.watching.sources import PathEvent, receive_notifications, watch_file_system
from platelog.store import journal
from platelog.store.lease import LeaseLostError
from platelog.study.directory import STARTUP_FILE_NAMES
from platelog.transforms import progress
from platelog.transforms.context import PipelineContext
from platelog.transforms.elements import UpdateRequest
from platelog.transforms.failures import JOB_ERRORS, FailureCollector, describe_retry
from platelog.transforms.frames import SCREENING_STAGE
from platelog.vision.artifacts import ArtifactMismatchError

SHUTDOWN_GRACE_SECONDS = 8.0  # Docker kills a container 10 s after SIGTERM.
_SCHEDULER_POLL_SECONDS = 0.2
_IDLE_POLL_SECONDS = 1.0
_REPORT_INTERVAL_SECONDS = 10

# Pauses, as multiples of the time that the work before them took.
_LISTING_PAUSE_RATIO = 3
_BACKUP_LISTING_PAUSE_RATIO = 150  # Where listings only find what a source of events has missed.
_DEFERRAL_PAUSE_RATIO = 2  # Frames without food can wait, and cost less in larger batches.

BatchProcessor = Callable[[Sequence[WorkItem]], dict[str, str]]
"""Processes a micro-batch, and returns the cause for the id of each participant who failed."""


@dataclass(frozen=True)
class Status:
    screened_file_count: int
    """The count of files screened since the start."""
    unscreened_file_count: int
    stale_participant_count: int
    max_delay_seconds: float
    """The longest time, in seconds, that a change has waited for its commit since the last report."""


class Watcher:
    """One thread screens new files, and one thread for each Priority updates participants."""

    def __init__(
        self,
        runner: Runner,
        context: PipelineContext,
        maintenance: PeriodicMaintenance,
        subscription: str | None,
        warn: Callable[[str], None],
    ) -> None:
        context.load_artifacts()  # Now, so that a later edit of foods.csv cannot affect this watcher.
        self._startup_files = context.study.read_configuration_files(STARTUP_FILE_NAMES)
        self._runner = runner
        self._context = context
        self._maintenance = maintenance
        self._subscription = subscription
        self._warn = warn
        has_events = context.study.directory.is_local or subscription
        self._change_detector = ChangeDetector(
            context, warn, _BACKUP_LISTING_PAUSE_RATIO if has_events else _LISTING_PAUSE_RATIO
        )
        self._scheduler = UpdateScheduler(context.idle_timeout_seconds, context.settings.screen_threshold)
        self._incoming_events: SimpleQueue[PathEvent] = SimpleQueue()
        self._unscheduled_events: list[PathEvent] = []
        self._wakeups = {priority: threading.Event() for priority in Priority}
        self._stop = threading.Event()
        self._fatal_errors: list[Exception] = []
        self._screened_count = 0
        self._max_delay_seconds = 0.0

    def run(self, stop: threading.Event, report: Callable[[Status], None]) -> None:
        """Process changes until `stop` is set. Unfinished work stays in the journal for the next run."""
        self._stop = stop
        threads = [
            threading.Thread(target=self._run_update_loop, args=(priority,), name=priority.name, daemon=True)
            for priority in Priority
        ]
        threads.append(threading.Thread(target=self._run_screening_loop, name="screening", daemon=True))
        with progress.add_progress_listener(self._count_screened_files), self._open_event_source():
            for thread in threads:
                thread.start()
            last_status = None
            while not stop.wait(_REPORT_INTERVAL_SECONDS if last_status else _IDLE_POLL_SECONDS):
                status = self._pop_status()
                if status != last_status:
                    report(status)
                    last_status = status
                self._call_and_warn(self._warn_of_changed_settings)
            self._drain_and_stop(threads)
        if self._fatal_errors:
            raise self._fatal_errors[0]
        report(self._pop_status())

    def _open_event_source(self) -> AbstractContextManager:
        if self._subscription:
            return receive_notifications(
                self._context, self._subscription, self._incoming_events, self._stop_with_error
            )
        if self._context.study.directory.is_local:
            return watch_file_system(self._context, self._incoming_events, self._warn)
        return nullcontext()

    def _run_screening_loop(self) -> None:
        items: Sequence[WorkItem] = ()
        with MicroBatchPipeline(FileChangeEvent, partial(_expand_screening, self._context)) as pipeline:
            while not self._stop.is_set():
                if self._call_and_warn(partial(self._schedule_changes, 0 if items else _IDLE_POLL_SECONDS)):
                    self._stop.wait(_IDLE_POLL_SECONDS)
                if items := self._scheduler.take_screening_batch(time.time()):
                    self._process_batch(items, partial(self._screen_files, pipeline), is_update=False)
                for wakeup in self._wakeups.values():
                    wakeup.set()

    def _schedule_changes(self, timeout_seconds: float) -> None:
        with suppress(Empty):
            self._unscheduled_events.append(self._incoming_events.get(timeout=timeout_seconds))
            while True:
                self._unscheduled_events.append(self._incoming_events.get_nowait())
        changes = self._change_detector.poll_changes(event.path for event in self._unscheduled_events)
        acknowledgements = [
            (self._context.study.get_owner_id(event.path) or "", event.acknowledge)
            for event in self._unscheduled_events
            if event.acknowledge
        ]
        self._scheduler.add_events(changes, acknowledgements, time.time())
        self._unscheduled_events = []

    def _run_update_loop(self, priority: Priority) -> None:
        defer_until = 0.0
        wakeup = self._wakeups[priority]
        with _open_update_pipeline(self._context) as pipeline:
            while not self._stop.is_set():
                wakeup.clear()
                started_at = time.time()
                if items := self._scheduler.take_update_batch(priority, started_at, started_at < defer_until):
                    self._process_batch(items, partial(self._update_participants, pipeline), is_update=True)
                    if priority is Priority.ROUTINE:
                        defer_until = time.time() + _DEFERRAL_PAUSE_RATIO * (time.time() - started_at)
                else:
                    wakeup.wait(_SCHEDULER_POLL_SECONDS)
                if priority is Priority.BULK:
                    self._call_and_warn(self._maintenance.run_if_due)

    def _screen_files(self, pipeline: MicroBatchPipeline, items: Sequence[WorkItem]) -> dict[str, str]:
        roster = self._change_detector.roster_cache.get_roster()
        started_at_ns = time.time_ns()
        events = [
            FileChangeEvent(item.participant_id, roster[item.participant_id], item.files)
            for item in items
            if item.files and item.participant_id in roster
        ]
        with self._runner.simplify_errors():
            causes = pipeline.run(events)
        return self._record_successes(events, causes, self._scheduler.record_screening, started_at_ns)

    def _update_participants(self, pipeline: MicroBatchPipeline, items: Sequence[WorkItem]) -> dict[str, str]:
        roster = self._change_detector.roster_cache.get_roster()
        enrolled = [item for item in items if item.participant_id in roster]
        full_refreshes = {item.participant_id: roster[item.participant_id] for item in enrolled if item.files is None}
        requests = [
            UpdateRequest(item.participant_id, roster[item.participant_id])
            for item in enrolled
            if item.files is not None
        ]
        causes = run_batch(self._runner, self._context, full_refreshes) if full_refreshes else {}
        with self._runner.simplify_errors():
            causes |= pipeline.run(requests)
        self._maintenance.record_change()
        oldest_change_at = min(item.oldest_change_at for item in items)
        self._max_delay_seconds = max(self._max_delay_seconds, time.time() - oldest_change_at)
        return self._record_successes(items, causes, self._scheduler.record_update)

    def _record_successes(
        self, items: Sequence[WorkItem | FileChangeEvent], causes: dict[str, str], record: Callable, since_ns: int = 0
    ) -> dict[str, str]:
        """Pass `record` the journal entries of each participant without a failure, and return all failures' causes.

        All journals are read first, so that an outage cannot leave a micro-batch partly recorded.
        """
        failures = FailureCollector()
        journals = {}
        for participant_id in {item.participant_id for item in items} - causes.keys():
            with failures.capture_errors(participant_id):
                journals[participant_id] = journal.read_entries(self._context.log.directory, participant_id, since_ns)
        for participant_id, entries in journals.items():
            record(participant_id, entries.values(), time.time())
        return causes | {failure.participant_id: failure.cause for failure in failures.values()}

    def _process_batch(self, items: Sequence[WorkItem], process: BatchProcessor, *, is_update: bool) -> None:
        """Run `process` on `items`, and queue again those that fail."""
        causes: dict[str, str] = {}
        if error := self._call_and_warn(lambda: causes.update(process(items))):
            is_outage = isinstance(error, JOB_ERRORS)
            for item in items:
                self._scheduler.record_failure(item, is_update=is_update, is_outage=is_outage, now=time.time())
            return
        for item in items:
            # After a participant's own failure too: their messages would otherwise fill the subscriber's flow
            # control and block everyone. Their files stay queued, and a restart finds them by listing.
            for acknowledge in item.acknowledgements:
                acknowledge()
            if item.participant_id in causes:
                self._warn(describe_retry(item.participant_id, causes[item.participant_id]))
                retry = replace(item, acknowledgements=())
                self._scheduler.record_failure(retry, is_update=is_update, is_outage=False, now=time.time())

    def _call_and_warn(self, function: Callable[[], None]) -> Exception | None:
        """Return the error of `function`, if any. A watcher outlives an outage, a full disk or a malformed sheet."""
        try:
            function()
        except (LeaseLostError, ArtifactMismatchError) as error:
            self._stop_with_error(error)
            return error
        except progress.StopRequestedError as error:
            return error
        except Exception as error:
            cause = error if isinstance(error, PlatelogError | OSError) else repr(error)
            self._warn(f"{cause}\nNothing is lost, and it will be tried again.")
            return error
        return None

    def _stop_with_error(self, error: Exception) -> None:
        self._fatal_errors.append(error)
        self._stop.set()

    def _drain_and_stop(self, threads: Sequence[threading.Thread]) -> None:
        """Commit the screened frames and close pending meals, for at most SHUTDOWN_GRACE_SECONDS."""
        deadline_timer = threading.Timer(SHUTDOWN_GRACE_SECONDS, progress.stop_requested.set)
        deadline_timer.start()
        if self._fatal_errors:
            progress.stop_requested.set()
        try:
            for thread in threads:
                thread.join()
            with _open_update_pipeline(replace(self._context, idle_timeout_seconds=0)) as pipeline:
                while not progress.stop_requested.is_set():
                    items = self._scheduler.take_update_batch(None, time.time())
                    if not items:
                        break
                    self._process_batch(items, partial(self._update_participants, pipeline), is_update=True)
        finally:
            deadline_timer.cancel()
            progress.stop_requested.clear()

    def _warn_of_changed_settings(self) -> None:
        files = self._context.study.read_configuration_files(STARTUP_FILE_NAMES)
        if files != self._startup_files:
            self._startup_files = files
            self._warn(f"{' or '.join(STARTUP_FILE_NAMES)} has changed. Start the watcher again to apply that.")

    def _count_screened_files(self, stage: str, added_count: int, completed_count: int) -> None:
        if stage == SCREENING_STAGE:
            self._screened_count += completed_count

    def _pop_status(self) -> Status:
        """Return the current status, and start a new interval for its delay."""
        backlog = self._scheduler.get_backlog(time.time())
        delay_seconds = round(max(self._max_delay_seconds, backlog.oldest_change_age_seconds), 1)
        self._max_delay_seconds = 0
        return Status(
            self._screened_count, backlog.unscreened_file_count, backlog.stale_participant_count, delay_seconds
        )


def _expand_screening(
    context: PipelineContext, events: beam.PCollection, error_handler: ErrorHandler
) -> beam.PCollection:
    return events | ScreenFrames(context, error_handler, reshuffle=False)


def _expand_update(
    context: PipelineContext, requests: beam.PCollection, error_handler: ErrorHandler
) -> beam.PCollection:
    batch_size = max(MAX_PARTICIPANTS_PER_BATCH.values())
    return (
        requests
        | UpdateParticipants(context, error_handler)
        | beam.BatchElements(min_batch_size=batch_size, max_batch_size=batch_size)
        | WriteTables(context, error_handler)
    )


def _open_update_pipeline(context: PipelineContext) -> MicroBatchPipeline:
    return MicroBatchPipeline(UpdateRequest, partial(_expand_update, context))
