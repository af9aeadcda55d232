"""Reads a log as Arrow, pandas or DuckDB. pandas and `pyarrow.dataset` are imported only by calls that need them."""

import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from platelog.analysis.snapshot import SnapshotFileSystem
from platelog.errors import LogNotFoundError, PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.tables import LOG_FORMAT, PARTICIPANTS, TABLES, Table

if TYPE_CHECKING:
    import pandas as pd

TableName = Literal["frames", "rejects", "skipped", "meals", "items", "days", "participants", "runs"]
_TABLES_BY_NAME = {table.name: table for table in TABLES}


def open_log(location: str | Path) -> "LogReader":
    """Return a reader of the log, or Parquet export, at `location`: a directory or a URL such as gs://bucket/log."""
    return LogReader(Directory(location))


class LogReader:
    """Reads the tables of a log. Each call takes a new snapshot, and is safe while another process writes."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        if not (directory.exists("_state") or any(map(self._list_table_files, TABLES))):
            raise LogNotFoundError(directory.name)

    def arrow(self, table: TableName, columns: Sequence[str] = (), participant: str | None = None) -> pa.Table:
        """Return `table` sorted by its key, with each column's unit and meaning as metadata.

        By default it has all `columns`, and the rows of every `participant`.
        """
        definition = _get_table_definition(table)
        with self.duckdb(table) as connection, translate_duckdb_errors():
            view_schema = get_view_schema(connection, definition)
            for name in columns:
                if name not in view_schema.names:
                    raise PlatelogError(f"{table} has no column {name!r}.")
            schema = pa.schema(map(view_schema.field, columns or view_schema.names), view_schema.metadata)
            select_list = ", ".join(map(quote_identifier, schema.names))
            where_clause = "" if participant is None else "where participant_id = ?"
            sql = f"select {select_list} from {table} {where_clause} order by {', '.join(definition.key)}"
            return (
                connection.sql(sql, params=[] if participant is None else [participant]).to_arrow_table().cast(schema)
            )

    def pandas(self, table: TableName, columns: Sequence[str] = (), participant: str | None = None) -> "pd.DataFrame":
        """Return the result of `arrow` as a data frame. An unknown number is NaN, which pandas omits from a sum."""
        return self.arrow(table, columns, participant).to_pandas()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """Return the result of `sql`, with `parameters` bound to its `?` placeholders."""
        with self.duckdb(*find_table_names(sql)) as connection, translate_duckdb_errors():
            result = connection.sql(sql, params=parameters)
            return pa.table({}) if result is None else result.to_arrow_table()

    def stats(
        self, by: Sequence[str] = (), weighed: str | Path | None = None, weights: str | None = None
    ) -> "pd.DataFrame":
        """Return the rows of `platelog stats`, for the groups of the columns `by` of `participants`.

        With the path of `weighed` records, those correct the means, and otherwise the signed-off days of the sample.
        `weights` names the study's own column with each participant's sampling weight.
        """
        from platelog.analysis.statistics import compute_statistics

        return compute_statistics(
            self, [by] if isinstance(by, str) else by, Path(weighed) if weighed else None, weights
        ).table.to_pandas()

    def duckdb(self, *tables: str) -> DuckDBPyConnection:
        """Return a connection with a view of each of `tables`, by default all. It sees no later change to the log."""
        connection = _connect_duckdb()
        # Read before the files are pinned: a purge in between would otherwise leave withdrawn rows visible.
        has_withdrawals = self._register_withdrawals(connection)
        snapshot = SnapshotFileSystem(self.directory)
        connection.register_filesystem(snapshot)
        urls_by_table = {
            name: self._pin_table_files(_get_table_definition(name), snapshot) for name in tables or _TABLES_BY_NAME
        }
        for name, urls in urls_by_table.items():
            with translate_duckdb_errors(f"{self.directory.name}/{name} cannot be read. "):
                # To unite schemas, DuckDB opens every file each time that it binds a query.
                files = connection.read_parquet(urls, union_by_name=not snapshot.has_one_schema(urls)) if urls else None
                _create_view(connection, _TABLES_BY_NAME[name], files, has_withdrawals)
        for urls in urls_by_table.values():
            if urls:
                self._require_supported_format(snapshot.get_buffer(urls[0]))
        return connection

    def _register_withdrawals(self, connection: DuckDBPyConnection) -> bool:
        """Create the tables of the dates and frames to hide, and return whether the log has a withdrawal.

        A withdrawal applies as soon as it is filed, although a run in progress purges its rows only at the end.
        """
        if not self.directory.list_with_prefix("_corrections/", ".json"):
            return False
        from platelog.store.withdrawals import find_unpurged_rows, load_withdrawal_dates

        unpurged_dates, frame_ids = find_unpurged_rows(self.directory)
        start_dates = load_withdrawal_dates(self.directory)
        date_ranges = [(participant_id, start_date, date.max) for participant_id, start_date in start_dates.items()]
        date_ranges += [(participant_id, local_date, local_date) for participant_id, local_date in unpurged_dates]
        connection.execute(
            "create schema withdrawn;"
            "create table withdrawn.date_ranges as select unnest(?::varchar[]) as withdrawn_participant_id,"
            " unnest(?::date[]) as range_start, unnest(?::date[]) as range_end",
            [
                [participant_id for participant_id, _, _ in date_ranges],
                [str(range_start) for _, range_start, _ in date_ranges],
                [str(range_end) for _, _, range_end in date_ranges],
            ],
        )
        connection.execute(
            "create table withdrawn.frame_ids as select unnest(?::varchar[]) as withdrawn_frame_id", [list(frame_ids)]
        )
        return True

    def _pin_table_files(self, table: Table, snapshot: SnapshotFileSystem) -> list[str]:
        """Pin the files of `table` in `snapshot` and return their URLs."""

        def pin_existing_file(path: str) -> str | None:
            try:
                return snapshot.pin_file(path)
            except FileNotFoundError:  # The shard's last participant was forgotten after the listing.
                return None

        urls = self.directory.map_concurrently(pin_existing_file, self._list_table_files(table))
        return [url for url in urls if url]

    def _list_table_files(self, table: Table) -> list[str]:
        """Return the paths of the files of `table`: a directory of them in a log, and a single file in an export."""
        paths = self.directory.list_files(table.name, ".parquet")
        if paths:
            return paths
        export_path = f"{table.name}.parquet"
        return [export_path] if self.directory.exists(export_path) else []

    def _require_supported_format(self, parquet_file: pa.Buffer) -> None:
        metadata = pq.read_schema(parquet_file).metadata or {}
        log_format = int(metadata.get(b"platelog_format", LOG_FORMAT))
        if log_format > LOG_FORMAT:
            raise PlatelogError(
                f"{self.directory.name} has format {log_format}, which needs a newer Platelog; "
                f"expected at most {LOG_FORMAT}."
            )


def require_participants(reader: LogReader, source_locations: Mapping[str, str]) -> None:
    """Raise PlatelogError if the log lacks a participant. `source_locations` has a file and line by participant id."""
    known_ids = set(reader.arrow("participants", ["participant_id"])[0].to_pylist())
    for participant_id, source_location in source_locations.items():
        if participant_id not in known_ids:
            hint = f" Its ids are like {min(known_ids)!r}." if known_ids else ""
            raise PlatelogError(f"{source_location}: the log has no participant {participant_id!r}.{hint}")


def get_view_schema(connection: DuckDBPyConnection, table: Table) -> pa.Schema:
    """Return the schema of the view of `table`, which for `participants` ends with the study's own columns."""
    own_names = connection.table(table.name).columns[len(table.columns) :]
    return pa.schema([*table.schema, *((name, pa.string()) for name in own_names)], table.schema.metadata)


def find_table_names(sql: str) -> list[str]:
    """Return the names of the tables that `sql` may read. Opening only those saves time, above all in a bucket."""
    return sorted(_TABLES_BY_NAME.keys() & set(re.findall(r"\w+", sql.lower())))


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def translate_duckdb_errors(message_prefix: str = "") -> Iterator[None]:
    """Raise any DuckDB error as a PlatelogError whose message starts with `message_prefix`."""
    try:
        yield
    except duckdb.Error as error:
        raise PlatelogError(f"{message_prefix}{error}") from error


def _get_table_definition(name: str) -> Table:
    if name not in _TABLES_BY_NAME:
        raise PlatelogError(f"A log has no table {name!r}; expected one of {', '.join(_TABLES_BY_NAME)}.")
    return _TABLES_BY_NAME[name]


def _connect_duckdb() -> DuckDBPyConnection:
    """Return an in-memory connection that downloads no extension and spills to a directory of its own."""
    spill_directory = Path(tempfile.gettempdir(), f"platelog-{uuid.uuid4().hex}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(spill_directory)})
    connection.execute(
        "set global TimeZone = 'UTC'; set enable_progress_bar = false; set parquet_metadata_cache = true"
    )
    return connection


def _create_view(
    connection: DuckDBPyConnection, table: Table, files: DuckDBPyRelation | None, has_withdrawals: bool
) -> None:
    """Create the view of `table` over its `files`. A column that an older file lacks is null in its rows."""
    relation = connection.sql("select 1 limit 0") if files is None else files
    stored_columns = set(relation.columns)
    column_types = connection.from_arrow(pa.Table.from_batches([], table.schema)).types
    expressions = [
        quote_identifier(name) if name in stored_columns else f"null::{column_type} as {quote_identifier(name)}"
        for name, column_type in zip(table.schema.names, column_types, strict=True)
    ]
    if table is PARTICIPANTS and files is not None:
        expressions += [quote_identifier(name) for name in relation.columns if name not in table.schema.names]
    relation = relation.project(", ".join(expressions))
    if has_withdrawals:
        relation = _filter_withdrawn_rows(relation, table)
    relation.create_view(table.name)


def _filter_withdrawn_rows(relation: DuckDBPyRelation, table: Table) -> DuckDBPyRelation:
    """Return the rows of `relation` that no withdrawal covers. Only a full withdrawal covers a row without a date."""
    if "participant_id" in table.schema.names:
        date_sql = "local_date" if "local_date" in table.schema.names else f"date '{date.min}'"
        relation = relation.filter(
            "not exists (from withdrawn.date_ranges"
            f" where withdrawn_participant_id = participant_id and {date_sql} between range_start and range_end)"
        )
    if "frame_id" in table.schema.names:
        relation = relation.filter("not exists (from withdrawn.frame_ids where withdrawn_frame_id = frame_id)")
    return relation
