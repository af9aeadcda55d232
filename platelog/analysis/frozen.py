"""Exports the frozen data set of a paper: the tables, a data dictionary, a manifest and checksums."""

import hashlib
import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from pydantic import TypeAdapter

from platelog.analysis.cohort import (
    MANIFEST_FILE_NAME,
    WithdrawalCounts,
    count_participant_flow,
    get_provenance,
    query_count,
)
from platelog.analysis.reader import get_view_schema
from platelog.analysis.spreadsheets import escape_relation
from platelog.schemas.dictionary import list_dictionary_rows
from platelog.schemas.tables import TABLES, Table
from platelog.store.day_samples import DaySample

_DICTIONARY_FILE_NAME = "dictionary.csv"
_CHECKSUMS_FILE_NAME = "SHA256SUMS"
_ROWS_PER_BATCH = 100_000


def write_frozen_dataset(
    connection: DuckDBPyConnection,
    output_directory: Path,
    file_format: str,
    withdrawals: WithdrawalCounts,
    sample: DaySample | None,
) -> None:
    """Write the files of `list_frozen_files` to the empty `output_directory`. `file_format` is "csv" or "parquet".

    No file records the time of the export, so the same log gives the same checksums.
    """
    for table in TABLES:
        _write_table(connection, table, output_directory / f"{table.name}.{file_format}")
    dictionary = connection.from_arrow(pa.Table.from_pylist(list_dictionary_rows()))
    escape_relation(dictionary).write_csv(str(output_directory / _DICTIONARY_FILE_NAME))
    manifest = get_provenance(connection) | {
        "exported_by": version("platelog"),
        "counts": count_participant_flow(connection, withdrawals),
        "withdrawn": asdict(withdrawals),
        "rows": {table.name: query_count(connection, f"select count(*) from {table.name}") for table in TABLES},
    }
    if sample:
        manifest["sample"] = TypeAdapter(DaySample).dump_python(sample, mode="json")
    (output_directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest, indent=2) + "\n")
    checksum_lines = [f"{_compute_sha256(path)}  {path.name}\n" for path in sorted(output_directory.iterdir())]
    (output_directory / _CHECKSUMS_FILE_NAME).write_text("".join(checksum_lines))


def list_frozen_files(file_format: str) -> list[str]:
    """Return the names of the files of a frozen data set whose tables are in `file_format`."""
    table_file_names = [f"{table.name}.{file_format}" for table in TABLES]
    return [*table_file_names, _DICTIONARY_FILE_NAME, MANIFEST_FILE_NAME, _CHECKSUMS_FILE_NAME]


def _write_table(connection: DuckDBPyConnection, table: Table, path: Path) -> None:
    """Write `table`, sorted by its key, in the format that the suffix of `path` names."""
    sorted_rows = connection.table(table.name).order(", ".join(table.key))
    if path.suffix == ".csv":
        escape_relation(sorted_rows).write_csv(str(path))
        return
    schema = get_view_schema(connection, table)
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in sorted_rows.to_arrow_reader(_ROWS_PER_BATCH):
            writer.write_batch(batch.cast(schema))


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
