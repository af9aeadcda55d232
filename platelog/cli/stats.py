"""`platelog stats`."""

import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from platelog.cli.display import escape_cell, print_table
from platelog.cli.parameters import LogArgument, split_names
from platelog.errors import PlatelogError
from platelog.schemas.records import Row


def print_statistics(
    log_directory: LogArgument,
    group_names: Annotated[
        str,
        typer.Option("--by", metavar="COLUMNS", help="Group by site, wave, sex, age_group or the study's own columns."),
    ] = "",
    measure_names: Annotated[
        str,
        typer.Option(
            "--measures", metavar="COLUMNS", help="Print only these columns of `days`; `all` prints every one."
        ),
    ] = "",
    weighed_path: Annotated[
        Path | None,
        typer.Option("--weighed", metavar="CSV", help="Correct by these weighed days, not by the reviewed sample."),
    ] = None,
    weight_column: Annotated[
        str | None,
        typer.Option("--weights", metavar="COLUMN", help="The column of participants.csv with sampling weights."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every measure and statistic, as CSV.")] = False,
) -> None:
    """Print the cohort's means with 95% intervals, usual intakes, changes between waves and bias-corrected means."""
    from platelog.analysis.reader import open_log
    from platelog.analysis.spreadsheets import format_csv
    from platelog.analysis.statistics import compute_statistics
    from platelog.analysis.statistics.cohort_days import MEASURES
    from platelog.analysis.wording import MAIN_MEASURES, describe_correction
    from platelog.study.sheets import suggest_nearest_name

    measures: Sequence[str] = split_names(measure_names) or (MEASURES if as_csv else list(MAIN_MEASURES))
    measures = MEASURES if measures == ["all"] else measures
    for measure in set(measures) - set(MEASURES):
        raise PlatelogError(f"--measures: `days` has no measure {measure!r}{suggest_nearest_name(measure, MEASURES)}.")
    group_columns = split_names(group_names)
    statistics = compute_statistics(open_log(log_directory), group_columns, weighed_path, weight_column, measures)
    all_rows = statistics.table.to_pylist()
    rows = [row for row in all_rows if row["measure"] in measures]
    if as_csv:
        sys.stdout.write(format_csv([statistics.table.column_names, *(row.values() for row in rows)]))
    else:
        energy_rows = (row for row in all_rows if row["measure"] == "kcal")
        groups = groupby(rows, lambda row: [row[column] for column in group_columns])
        for (key, group_rows), energy_row in zip(groups, energy_rows, strict=True):
            labels = (f"{column} {escape_cell(value)}" for column, value in zip(group_columns, key, strict=True))
            _print_group(", ".join(labels) or "The whole cohort", energy_row, list(group_rows))
            print(f"{describe_correction(energy_row)}\n")
        print("Each participant counts once. Intervals are 95%. --csv has every measure and statistic.")
    for note in statistics.notes:
        print(note, file=sys.stderr if as_csv else sys.stdout)


def _print_group(title: str, energy_row: Row, rows: Sequence[Row]) -> None:
    """Print the columns that have a value in any of `rows`."""
    from platelog.analysis.wording import format_interval, format_value

    print(f"{title}: {energy_row['n']:,} participants with {energy_row['days']:,} valid days")
    change_header = f"Change from {escape_cell(energy_row['change_from'])}"
    observed = {
        "Mean on valid days": [format_interval(row, "mean", "ci_") for row in rows],
        "SD": [format_value(row["sd"]) for row in rows],
        "Per 1,000 kcal": [format_value(row["per_1000_kcal"]) for row in rows],
        "Usual P50 (P5 to P95)": [format_interval(row, "usual_p50", "usual_p", ("5", "95")) for row in rows],
    }
    adjusted = {
        "Imputed mean": [format_interval(row, "imputed_mean", "imputed_ci_") for row in rows],
        "Corrected mean": [format_interval(row, "corrected_mean", "corrected_ci_") for row in rows],
        change_header: [format_interval(row, "change", "change_") for row in rows],
        "Imputed change": [format_interval(row, "imputed_change", "imputed_change_") for row in rows],
    }
    for cells_by_header in (observed, adjusted):
        if columns := {
            header: cells for header, cells in cells_by_header.items() if set(cells) != {format_value(None)}
        }:
            print()
            table_rows = zip([row["measure"] for row in rows], *columns.values(), strict=True)
            print_table(["Measure", *columns], table_rows, range(1, len(columns) + 1))
    if all(row["mean"] is None for row in rows):
        print("No mean is known on valid days: there is no such day, or a food lacks the figure.")
