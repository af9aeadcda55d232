"""Tables that lack a newer column keep opening, and the first writer adds it to every file."""

import duckdb
import pyarrow.parquet as pq
import pytest

from platelog import open_log
from platelog.filesystem import Directory
from platelog.schemas.tables import TABLES
from platelog.store.check import check_log
from platelog.store.log import LogStore


def read_globs(log_directory):
    """Return each table's rows as a plain DuckDB glob gives them, which fails if a file lacks a column of the first."""
    return {
        table.name: duckdb.sql(f"from '{log_directory}/{table.name}/*.parquet'").to_arrow_table().to_pylist()
        for table in TABLES
    }


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_a_column_added_since_format_1_is_nullable(stored, table):
    stored_names = pq.read_schema(next((stored / "log" / table.name).iterdir())).names
    new_columns = [column for column in table.columns if column.name not in stored_names]
    assert [column.name for column in new_columns if column.required] == []
    rows = open_log(stored / "log").arrow(table.name)
    assert all(rows[column.name].null_count == rows.num_rows for column in new_columns)


def test_first_writer_migrates_every_file_and_changes_no_value(stored):
    for path in (stored / "log/runs").iterdir():  # As if this column were newer than the log.
        pq.write_table(pq.read_table(path).drop_columns("new_frames"), path)
    before = read_globs(stored / "log")
    with LogStore(Directory(stored / "log")).open_for_writing():
        after = read_globs(stored / "log")
    for table in TABLES:
        for path in (stored / "log" / table.name).iterdir():
            assert pq.read_schema(path).names == table.schema.names, path
        assert after[table.name] == [dict.fromkeys(table.schema.names) | row for row in before[table.name]]


def test_a_glob_works_wherever_the_migration_is_killed(stored, monkeypatch):
    write_table_file = LogStore.write_table_file
    store = LogStore(Directory(stored / "log"))
    written_paths = []

    def write_once(self, path, rows):
        if written_paths:
            raise InterruptedError
        written_paths.append(path)
        write_table_file(self, path, rows)

    monkeypatch.setattr(LogStore, "write_table_file", write_once)
    kill_count = 0
    while True:
        try:
            with store.open_for_writing():
                break
        except InterruptedError:
            kill_count += 1
            written_paths.clear()
            read_globs(stored / "log")
    assert kill_count > 5
    assert check_log(store) == []
