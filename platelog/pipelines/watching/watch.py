"""`platelog watch`: starts the watcher on this machine, or the unbounded job on a cluster."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from platelog.errors import PlatelogError
from platelog.incremental.preflight import prepare_log, remove_site_participants
from platelog.incremental.scan import load_roster
from platelog.incremental.versions import check_artifacts
from platelog.pipelines.options import Runner
from platelog.pipelines.run import check_locations
from platelog.pipelines.startup import open_pipeline_context
from platelog.pipelines.watching.local import Status, Watcher
from platelog.pipelines.watching.maintenance import PeriodicMaintenance
from platelog.pipelines.watching.notifications import check_subscription
from platelog.pipelines.watching.unbounded import submit_job
from platelog.schemas.settings import Settings
from platelog.store.log import LogStore
from platelog.store.runs import Run
from platelog.study.directory import Study
from platelog.training.recompilation import prepare_study_artifacts

DEFAULT_IDLE_TIMEOUT_SECONDS = 30.0
_WARNING_INTERVAL_SECONDS = 60


def watch_study(
    study: Study,
    log: LogStore,
    settings: Settings,
    stop: threading.Event,
    serving: str | None = None,
    beam_flags: Sequence[str] = (),
    subscription: str | None = None,
    print_message: Callable[[str], None] = print,
    report_status: Callable[[Status], None] = print,
    idle_timeout_seconds: float = DEFAULT_IDLE_TIMEOUT_SECONDS,
) -> None:
    """Keep `log` up to date with `study` until `stop` is set.

    `serving` is the address of the model server, or None for an embedded one. `subscription` names the Pub/Sub
    subscription of the study's bucket. A camera's last meal is measured after `idle_timeout_seconds` without a frame.
    """
    check_locations(study, log)
    _check_options(study, serving, beam_flags, subscription)
    study = Study(study.directory, is_growing=True)
    run = Run.start_now(study.directory, log, settings)
    roster, warnings = load_roster(study, log)
    for warning in warnings:
        print_message(warning)
    check_artifacts(study, log, settings)
    with log.open_for_writing() as leased_log:
        remove_site_participants(study, leased_log)
        prepare_log(study, leased_log, roster, settings)
        artifacts = prepare_study_artifacts(study, settings, serving, log.directory)
        with open_pipeline_context(study, leased_log, settings, artifacts, serving, beam_flags) as (runner, context):
            context = replace(context, idle_timeout_seconds=idle_timeout_seconds, is_unbounded=not runner.is_local)
            maintenance = PeriodicMaintenance(run, leased_log)
            print_message(f"Watching {study.directory.name}. Stop with Ctrl-C or SIGTERM.")
            if runner.is_local:
                warn = _limit_repetitions(print_message)
                Watcher(runner, context, maintenance, subscription, warn).run(stop, report_status)
            else:
                submit_job(runner, context, maintenance, subscription, stop)
            maintenance.run_now()


def _check_options(study: Study, serving: str | None, beam_flags: Sequence[str], subscription: str | None) -> None:
    """Raise PlatelogError if `beam_flags` are invalid, or if their runner cannot read `subscription`."""
    runner = Runner(beam_flags, serving)
    if subscription:
        check_subscription(subscription, study)
        if not (runner.is_local or runner.is_dataflow):
            raise PlatelogError("Beam's Python SDK reads Pub/Sub only on Dataflow. Leave out --subscription.")


def _limit_repetitions(print_message: Callable[[str], None]) -> Callable[[str], None]:
    """Return a function that passes each distinct message to `print_message` once in _WARNING_INTERVAL_SECONDS."""
    printed_at_by_message: dict[str, float] = {}

    def print_if_new(message: str) -> None:
        now = time.monotonic()
        # Several threads call this, hence the copy and the default.
        for old_message, printed_at in list(printed_at_by_message.items()):
            if now - printed_at > _WARNING_INTERVAL_SECONDS:
                printed_at_by_message.pop(old_message, None)
        if message not in printed_at_by_message:
            printed_at_by_message[message] = now
            print_message(message)

    return print_if_new
