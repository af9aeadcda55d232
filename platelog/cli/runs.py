"""The commands that run the pipeline to update a log: `run`, `watch` and `retract`."""

import signal
import sys
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from platelog.cli.display import show_progress
from platelog.cli.parameters import LogArgument, ServingOption
from platelog.errors import LogNotFoundError, PlatelogError

if TYPE_CHECKING:
    from platelog.pipelines.watching.local import Status

StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help="The study directory, with a directory of frames for each participant.")
]
TimezoneOption = Annotated[
    str | None, typer.Option("--timezone", metavar="TZ", help="The participants' time zone, such as Europe/Berlin.")
]


def update_log(
    context: typer.Context,
    study_directory: StudyArgument,
    log_directory: LogArgument,
    timezone: TimezoneOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the study's contents, and write nothing.")] = False,
    reprocess: Annotated[
        bool,
        typer.Option(
            "--reprocess", help="Measure again with the current models. Archived cards keep their measurements."
        ),
    ] = False,
    accept_clock_change: Annotated[
        bool,
        typer.Option(
            "--accept-clock-change", help="Apply a new time zone or clock correction that moves excluded times."
        ),
    ] = False,
    serving: ServingOption = None,
) -> None:
    """Turn a study's frames into a dietary log, processing only what is new. Beam options may follow."""
    _reject_leading_flags(study_directory, log_directory)
    overrides = {"timezone": timezone}
    if dry_run:
        _execute_dry_run(study_directory, log_directory, overrides, serving, context.args, reprocess)
    else:
        run_and_summarize(
            study_directory, log_directory, overrides, serving, context.args, reprocess, accept_clock_change
        )


def run_and_summarize(
    study_directory: str,
    log_directory: str,
    overrides: Mapping[str, Any],
    serving: str | None,
    beam_flags: list[str],
    reprocess: bool = False,
    accept_clock_change: bool = False,
) -> None:
    """Run the batch pipeline and print a summary of the log. `overrides` take precedence over study.toml."""
    from platelog.cli.summary import print_summary
    from platelog.filesystem import Directory
    from platelog.incremental.clock_changes import load_settings
    from platelog.pipelines.run import IncompleteRunError, run_study
    from platelog.store.log import LogStore
    from platelog.study.directory import Study
    from platelog.transforms.progress import add_progress_listener

    study = Study(Directory(study_directory))
    store = LogStore(Directory(log_directory))
    settings = load_settings(study, store, overrides)
    try:
        with show_progress() as report_progress, add_progress_listener(report_progress):
            run_row = run_study(
                study, store, settings, serving, beam_flags, _print_to_stderr, reprocess, accept_clock_change
            )
    except IncompleteRunError as error:
        if error.run:
            print_summary(store, error.run)
        raise
    print_summary(store, run_row)
    if run_row["status"] == "failed":
        raise PlatelogError(f"Most of the new images were rejected. {log_directory}/rejects has the cause for each.")


def _execute_dry_run(
    study_directory: str,
    log_directory: str,
    overrides: Mapping[str, Any],
    serving: str | None,
    beam_flags: list[str],
    reprocess: bool,
) -> None:
    """Print the study's contents and problems. Raise PlatelogError if a run would fail or stop a participant."""
    from platelog.cli.summary import print_preview
    from platelog.filesystem import Directory
    from platelog.incremental.clock_changes import load_settings
    from platelog.incremental.preflight import format_failures
    from platelog.incremental.preview import preview_study
    from platelog.incremental.scan import load_roster
    from platelog.incremental.versions import check_artifacts
    from platelog.pipelines.run import check_beam_flags, check_locations
    from platelog.store.log import LogStore
    from platelog.study.directory import Study

    check_beam_flags(beam_flags, serving)
    study = Study(Directory(study_directory))
    store = LogStore(Directory(log_directory))
    check_locations(study, store)
    roster, warnings = load_roster(study, store)
    settings = load_settings(study, store, overrides)
    check_artifacts(study, store, settings, reprocess)
    previews = preview_study(study, store, roster, settings)
    print_preview(previews, warnings)
    failures = {preview.participant_id: preview.failure for preview in previews if preview.failure}
    if failures:
        raise PlatelogError(f"A run would stop these participants:\n{format_failures(failures)}")


def run_watcher(
    context: typer.Context,
    study_directory: StudyArgument,
    log_directory: LogArgument,
    timezone: TimezoneOption = None,
    subscription: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Pub/Sub subscription to the notifications of STUDY's bucket.")
    ] = None,
    serving: ServingOption = None,
) -> None:
    """Keep the log up to date while cameras sync. Beam options may follow."""
    _reject_leading_flags(study_directory, log_directory)
    # The handlers are installed before the slow imports, so that a signal during startup also stops cleanly.
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())

    from platelog.filesystem import Directory
    from platelog.incremental.clock_changes import load_settings
    from platelog.pipelines.watching.watch import watch_study
    from platelog.store.log import LogStore
    from platelog.study.directory import Study

    study = Study(Directory(study_directory))
    store = LogStore(Directory(log_directory))
    settings = load_settings(study, store, {"timezone": timezone})
    watch_study(
        study, store, settings, stop_event, serving, context.args, subscription, _print_to_stderr, _print_status
    )
    _print_to_stderr("Stopped.")


def _print_status(status: "Status") -> None:
    print(
        f"{time.strftime('%H:%M:%S')}  frames {status.screened_file_count:,}  "
        f"backlog {status.unscreened_file_count:,} files, "
        f"{status.stale_participant_count:,} participants  delay {status.max_delay_seconds:.1f} s",
        flush=True,
    )


def retract_frames(
    log_directory: LogArgument,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A directory or file in the study, such as P01/card2.")],
    undo: Annotated[bool, typer.Option("--undo", help="Undo the retraction of PATH.")] = False,
    serving: ServingOption = None,
) -> None:
    """Remove frames that were filed under the wrong participant from the log. Later runs skip them too."""
    from platelog.filesystem import Directory
    from platelog.store import retractions
    from platelog.store.lease import LeaseHeldError
    from platelog.store.log import LogStore

    store = LogStore(Directory(log_directory))
    last_run = store.load_last_run()
    if not last_run:
        raise LogNotFoundError(log_directory)
    study_directory = last_run["study"]
    if undo:
        retractions.undo_retraction(store, path, study_directory)
    else:
        file_count = retractions.retract_path(store, path, study_directory)
        print(f"Retracting {file_count:,} files. The study's own stay as they are.")
    if not Directory(study_directory).exists():
        raise PlatelogError(
            f"The change is recorded, but the study is no longer in {study_directory}. "
            "Use `platelog run` with its new location to update the log."
        )
    try:
        run_and_summarize(study_directory, log_directory, {}, serving, [])
    except LeaseHeldError:
        print("Another job is writing to the log. A watcher applies this within seconds; after a run, run again.")


def _reject_leading_flags(*positional_arguments: str) -> None:
    """Raise PlatelogError if an unknown option preceded STUDY or LOG, and so was parsed as one of them."""
    for argument in positional_arguments:
        if argument.startswith("-"):
            raise PlatelogError(f"{argument} is not a Platelog option. Beam options must follow STUDY and LOG.")


def _print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
