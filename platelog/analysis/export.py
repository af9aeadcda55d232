"""Writes an export completely or not at all, and replaces an existing one only on request."""

from pathlib import Path
from tempfile import TemporaryDirectory

from platelog.analysis import asa24
from platelog.analysis.cohort import count_withdrawals, load_day_sample, open_consistent_snapshot, query_rows
from platelog.analysis.frozen import list_frozen_files, write_frozen_dataset
from platelog.analysis.outputs import OutputGuard
from platelog.analysis.reader import LogReader, translate_duckdb_errors
from platelog.errors import PlatelogError

_DAY_COUNTS_SQL = "select invalid_reason, count(*) as day_count from days group by all order by all"


def export_log(
    reader: LogReader, output_directory: Path, export_format: str, all_days: bool, overwrite: bool
) -> dict[str | None, int]:
    """Export the log and return the number of days for each `invalid_reason`, with None for valid days.

    `export_format` is "asa24", "csv" or "parquet". `all_days` adds the invalid days to an ASA24 export.
    """
    output_directory = OutputGuard(reader).resolve_output_path(output_directory)
    file_names = asa24.FILE_NAMES if export_format == "asa24" else list_frozen_files(export_format)
    existing_names = [name for name in file_names if (output_directory / name).exists()]
    if existing_names and not overwrite:
        raise PlatelogError(
            f"{output_directory} already holds {existing_names[0]}. Name another directory, or add --overwrite."
        )
    with open_consistent_snapshot(reader) as connection, translate_duckdb_errors():
        output_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=output_directory) as temporary_path:
            staging_directory = Path(temporary_path)
            if export_format == "asa24":
                asa24.write_asa24(connection, staging_directory, all_days)
            else:
                write_frozen_dataset(
                    connection, staging_directory, export_format, count_withdrawals(reader), load_day_sample(reader)
                )
            for name in file_names:
                (staging_directory / name).replace(output_directory / name)
        return {row["invalid_reason"]: row["day_count"] for row in query_rows(connection, _DAY_COUNTS_SQL)}
