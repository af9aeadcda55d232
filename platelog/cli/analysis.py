"""The commands for analysts: `query`, `export`, `report` and `hei`."""

import csv
import sys
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from platelog.analysis.outputs import OutputGuard
from platelog.cli.display import escape_cell, print_table, show_progress
from platelog.cli.parameters import LogArgument, MovedStudyOption
from platelog.errors import PlatelogError
from platelog.schemas.records import Row

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_MAX_PRINTED_ROWS = 200
_NUMERIC_TYPE_SUFFIXES = ("int", "integer", "double", "decimal")

OutputDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="The output directory.", show_default=False)
]


class ExportFormat(StrEnum):
    ASA24 = "asa24"
    CSV = "csv"
    PARQUET = "parquet"


def query_log(
    log_directory: LogArgument,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="A DuckDB SQL query; - reads it from standard input.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every row, as CSV.")] = False,
) -> None:
    """Query a log in SQL. Its tables are meals, items, days, participants, frames, rejects, skipped and runs."""
    from platelog.analysis.reader import find_table_names, open_log, translate_duckdb_errors
    from platelog.analysis.spreadsheets import print_csv

    if sql == "-":
        sql = sys.stdin.read()
    with open_log(log_directory).duckdb(*find_table_names(sql)) as connection, translate_duckdb_errors():
        relation = connection.sql(sql)
        if relation is None:
            return
        if as_csv:
            print_csv(relation)
        else:
            _print_relation(relation)


def _print_relation(relation: "DuckDBPyRelation") -> None:
    """Print the first `_MAX_PRINTED_ROWS` rows of `relation` as a table, with doubles rounded to 3 decimals."""
    type_ids = [column_type.id for column_type in relation.types]
    expressions = [
        f"round(#{position}, 3)::varchar" if type_id == "double" else f"#{position}::varchar"
        for position, type_id in enumerate(type_ids, start=1)
    ]
    rows = relation.project(", ".join(expressions)).limit(_MAX_PRINTED_ROWS + 1).fetchall()
    escaped_rows = [list(map(escape_cell, row)) for row in rows[:_MAX_PRINTED_ROWS]]
    numeric_columns = [index for index, type_id in enumerate(type_ids) if type_id.endswith(_NUMERIC_TYPE_SUFFIXES)]
    print_table(relation.columns, escaped_rows, numeric_columns)
    if len(rows) > _MAX_PRINTED_ROWS:
        print(f"These are the first {_MAX_PRINTED_ROWS} rows; --csv prints all.")


def export_tables(
    log_directory: LogArgument,
    output_directory: OutputDirectoryArgument,
    export_format: Annotated[
        ExportFormat, typer.Option("--format", help="ASA24 Items and Totals files, or a frozen data set.")
    ],
    all_days: Annotated[bool, typer.Option("--all-days", help="For asa24: include the invalid days.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export in DIR.")] = False,
) -> None:
    """Export a log as ASA24 files, or as a frozen data set for a paper."""
    from platelog.analysis.export import export_log
    from platelog.analysis.reader import open_log

    day_counts_by_reason = export_log(open_log(log_directory), output_directory, export_format, all_days, overwrite)
    valid_count = day_counts_by_reason.pop(None, 0)
    invalid_count = sum(day_counts_by_reason.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in day_counts_by_reason.items())
    is_asa24 = export_format == ExportFormat.ASA24
    contents = "Items.csv and Totals.csv" if is_asa24 else "every table"
    invalid_days = f"{invalid_count:,} left out" if is_asa24 and not all_days else f"{invalid_count:,} not"
    if reasons:
        invalid_days += f" ({reasons})"
    print(f"Wrote {contents} to {output_directory}. Days: {valid_count:,} valid, and {invalid_days}.")
    if is_asa24 and all_days:
        print("Those that are not valid have RecallStatus 5 and DataComp 2, and what is unknown is blank.")
    elif is_asa24 and invalid_count:
        print("--all-days takes those too.")


def generate_report(
    log_directory: LogArgument,
    output_directory: OutputDirectoryArgument,
    cohort_only: Annotated[bool, typer.Option("--cohort-only", help="Omit all data on individuals.")] = False,
    participant_id: Annotated[
        str | None, typer.Option("--participant", metavar="ID", help="Write only a page to give to this participant.")
    ] = None,
    with_images: Annotated[
        bool, typer.Option("--photos", help="Show an image of each meal, with everything but the food blurred.")
    ] = False,
    study_directory: MovedStudyOption = None,
) -> None:
    """Write a report on the cohort and each participant, as web pages that open offline."""
    from platelog.analysis.reader import open_log
    from platelog.report import write_cohort_report, write_participant_report, write_report
    from platelog.report.images import FrameImages
    from platelog.store.log import LogStore

    if cohort_only and (with_images or participant_id is not None):
        raise PlatelogError("--cohort-only omits all data on individuals, so it takes no --photos or --participant.")
    reader = open_log(log_directory)
    guard = OutputGuard(reader, study_directory)
    resolved_directory = guard.resolve_output_path(output_directory)
    guard.resolve_output_path(
        output_directory / "participants"
    )  # This subdirectory may itself be a symbolic link, or the log.
    images = FrameImages.from_log(LogStore(reader.directory), study_directory) if with_images else None
    missing_photo_count = 0
    if participant_id is not None:
        missing_photo_count = write_participant_report(reader, resolved_directory, participant_id, images)
    elif cohort_only:
        write_cohort_report(reader, resolved_directory)
    else:
        with show_progress() as report_progress:
            missing_photo_count = write_report(
                reader, resolved_directory, images, partial(report_progress, "Participants' pages")
            )
    if missing_photo_count:
        print(f"The study no longer has the photos of {missing_photo_count:,} meal(s), which are shown without.")
    print(f"The report is in {output_directory / 'index.html'}")


def score_recalls(
    totals_path: Annotated[Path, typer.Argument(metavar="TOTALS.csv", show_default=False)],
    population: Annotated[
        bool, typer.Option("--population", help="Print one row for the whole file, by the population ratio method.")
    ] = False,
) -> None:
    """Print HEI-2020 for each row of an ASA24 Totals file, as CSV."""
    from platelog.analysis.recalls import read_recalls

    recalls, warnings = read_recalls(str(totals_path), totals_path.read_bytes())
    for warning in warnings:
        print(warning, file=sys.stderr)
    if population:
        rows = [_score_population(recalls, totals_path)]
    else:
        rows = [_score_recall(labels, amounts) for labels, amounts in recalls]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def _score_recall(labels: Row, amounts: Row) -> Row:
    """Return the output row of one recall: its identifying `labels`, its energy and its HEI scores."""
    from platelog.analysis.spreadsheets import escape_formula
    from platelog.diet.hei import compute_hei_scores

    escaped_labels: Row = {column: escape_formula(cell) for column, cell in labels.items()}
    return escaped_labels | {"kcal": amounts["kcal"]} | compute_hei_scores(amounts)


def _score_population(recalls: Sequence[tuple[Row, Row]], totals_path: Path) -> Row:
    """Return the population's HEI scores over those (labels, amounts) of `recalls` that have no unknown amount."""
    from platelog.diet.hei import compute_population_hei

    days = [amounts | {"participant_id": labels.get("UserName") or labels.get("UserID")} for labels, amounts in recalls]
    if not all(day["participant_id"] for day in days):
        raise PlatelogError(f"--population counts each person once, so each row of {totals_path} needs a UserName.")
    complete_days = [day for day in days if None not in day.values()]
    participant_ids = {day["participant_id"] for day in complete_days}
    return {"people": len(participant_ids), "days": len(complete_days)} | compute_population_hei(complete_days)
