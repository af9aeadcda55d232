"""The `check` command, which validates a log."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from platelog.cli.parameters import LogArgument
from platelog.errors import PlatelogError

if TYPE_CHECKING:
    from platelog.store.log import LogStore


def check_log_tables(
    log_directory: LogArgument,
    suites_directory: Annotated[
        str | None,
        typer.Option("--suites", metavar="DIRECTORY", help="Write each table's expectation suite there, as JSON."),
    ] = None,
    data_docs_directory: Annotated[
        str | None,
        typer.Option(
            "--data-docs",
            metavar="DIRECTORY",
            help="Write Data Docs there. They can show row values, and load scripts from outside hosts.",
        ),
    ] = None,
) -> None:
    """Validate a log's tables with Great Expectations. Exits with 1 if an expectation fails."""
    from platelog.filesystem import Directory
    from platelog.schemas.suite_runner import SuiteRunner, require_data_docs_directory
    from platelog.store.check import validate_log
    from platelog.store.log import LogStore

    store = LogStore(Directory(log_directory))
    if suites_directory:
        _require_output_directory("--suites", suites_directory, store)
    if data_docs_directory:
        _require_output_directory("--data-docs", data_docs_directory, store)
        require_data_docs_directory(Path(data_docs_directory))
    runner = SuiteRunner(keep_results=bool(data_docs_directory))
    result = validate_log(store, runner.validate_table)
    if suites_directory:
        runner.write_suites(Path(suites_directory))
        print(f"Expectation suites: {suites_directory}")
    if data_docs_directory:
        runner.write_data_docs(Path(data_docs_directory))
        print(f"Data Docs: {Path(data_docs_directory) / 'index.html'}")
    skipped_lines = [f"Not checked: {description}." for description in result.skipped_checks]
    if result.violations:
        raise PlatelogError(
            "\n  ".join([f"{log_directory} is not valid:", *map(str, result.violations), *skipped_lines])
        )
    if skipped_lines:
        print(f"{log_directory} is only partly checked. No expectation on its rows fails.", *skipped_lines, sep="\n  ")
    else:
        print(f"{log_directory} is valid: every expectation holds.")


def _require_output_directory(option: str, location: str, store: "LogStore") -> None:
    """Raise PlatelogError unless `location`, the value of `option`, is local and outside the log and its studies."""
    from platelog.filesystem import Directory
    from platelog.schemas.tables import RUNS

    if "://" in location or Path(location).is_file():
        raise PlatelogError(f"{option} is {location}, but must be a directory on this machine.")
    study_locations = set(store.read_table(RUNS, ["study"])["study"].drop_null().to_pylist())
    protected_directories = [("log", store.directory)]
    protected_directories += [("study", Directory(study)) for study in study_locations if "://" not in study]
    for kind, directory in protected_directories:
        if directory.contains_directory(Directory(location)):
            raise PlatelogError(f"{option} is {location}, but must be outside the {kind} {directory.name}.")
