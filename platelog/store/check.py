"""Validates a stored log, in batches of bounded size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from platelog.errors import LogNotFoundError
from platelog.schemas.constraints import format_row_key, validate_file_accounting, validate_table
from platelog.schemas.invariants import DataFrames
from platelog.schemas.tables import DAYS, FILE_TABLES, FRAMES, MEALS, PARTICIPANTS, RUNS, SHARDED_TABLES, TABLES, Table
from platelog.schemas.violations import Violation, merge_violations
from platelog.store.denylist import Denylist, load_denylist
from platelog.store.lease import has_writer
from platelog.store.log import CorruptFileError, LogStore, match_participants
from platelog.store.withdrawals import load_withdrawal_dates

TableValidator = Callable[[Table, DataFrames], list[Violation]]

CELLS_PER_BATCH = 10_000_000
_DIET_TABLES = tuple(table for table in SHARDED_TABLES if table not in FILE_TABLES)
_READABLE_CONSTRAINT = "each file is readable Parquet"
_NULL_TYPE_NAMES = ("null", "list<item: null>")  # How pandas writes a column without values.
_SKIPPED_FOR_FILES = "the rows and the file accounting, which need readable files of the declared types"
_SKIPPED_FOR_WRITER = (
    "the file accounting (files found = frames + rejects + skipped) and the row counts of meals and participants, "
    "because a job is writing to the log. Check again when it has ended"
)


@dataclass(frozen=True)
class CheckResult:
    violations: list[Violation]
    skipped_checks: tuple[str, ...] = ()
    """Each says what was not checked, and why."""


def check_log(store: LogStore) -> list[Violation]:
    """Return a violation for each constraint that `store` fails, evaluated without Great Expectations."""
    return validate_log(store, validate_table).violations


def validate_log(store: LogStore, validate_rows: TableValidator) -> CheckResult:
    """Return the result of validating the files, rows, withdrawals and row counts of `store`.

    `validate_rows` evaluates one table's constraints on one batch. Raises PlatelogError if there is no log.
    """
    if not any(store.list_table_files(table) for table in TABLES):
        raise LogNotFoundError(store.directory.name)
    store.load_versions()  # Raises for a newer log format.
    violations = [violation for table in TABLES for violation in _validate_files(store, table)]
    if violations:
        return CheckResult(merge_violations(violations), (_SKIPPED_FOR_FILES,))
    withdrawal_dates = load_withdrawal_dates(store.directory)
    denylist = load_denylist(store.directory)
    try:
        for tables, dataframes in _read_batches(store):
            for table in tables:
                violations += validate_rows(table, dataframes)
                violations += _validate_withdrawals(table, dataframes, withdrawal_dates, denylist)
    except CorruptFileError as error:
        return CheckResult([Violation("files", _READABLE_CONSTRAINT, 1, str(error))], (_SKIPPED_FOR_FILES,))
    if has_writer(store.directory):  # The counts of the last run lag behind the tables.
        return CheckResult(merge_violations(violations), (_SKIPPED_FOR_WRITER,))
    return CheckResult(merge_violations(violations + _validate_row_counts(store)))


def _validate_files(store: LogStore, table: Table) -> Iterator[Violation]:
    """Yield a violation for each unreadable file of `table`, and for each column of a file with the wrong type."""
    paths = store.list_table_files(table)
    if not paths:
        yield Violation(table.name, "the table has a file", 1, f"{table.name}/ holds no Parquet file")
    for path in paths:
        try:
            with store.directory.open_file(path) as file:
                schema = pq.read_schema(file)
        except (OSError, pa.ArrowException) as error:
            yield Violation(table.name, _READABLE_CONSTRAINT, 1, f"{path} cannot be read: {error}")
            continue
        stored_types = dict(zip(schema.names, schema.types, strict=True))
        for column in table.columns:
            if column.name not in stored_types and not column.required:
                continue  # An older log lacks the newer optional columns.
            actual = _format_type(stored_types.get(column.name))
            is_widened = actual == "double" and pa.types.is_integer(column.type) and not column.required  # By pandas.
            if actual not in (_format_type(column.type), *_NULL_TYPE_NAMES) and not is_widened:
                example = f"file {path}, column {column.name}, type {actual}, declared {column.type}"
                yield Violation(table.name, f"{column.name} has its declared type", 1, example)


def _format_type(data_type: pa.DataType | None) -> str:
    """Return the name of `data_type` without what Parquet does not preserve: large variants and list field names."""
    return "missing" if data_type is None else str(data_type).replace("large_", "").replace("<element:", "<item:")


def _validate_row_counts(store: LogStore) -> list[Violation]:
    """Return the violations from comparing the tables' row counts with those that the last run recorded."""
    row_counts = {table.name: store.count_rows(table) for table in SHARDED_TABLES}
    last_run = store.load_last_run() or {}
    violations = validate_file_accounting(last_run.get("files_found") or 0, row_counts)
    for name in (MEALS.name, PARTICIPANTS.name):
        expected_count = last_run.get(name) or 0
        if difference := abs(row_counts[name] - expected_count):
            example = f"{row_counts[name]:,} rows, but the last run that finished left {expected_count:,}"
            violations.append(Violation(name, "the row count equals that of the last run", difference, example))
    return violations


def _validate_withdrawals(
    table: Table, dataframes: DataFrames, withdrawal_dates: dict[str, date], denylist: Denylist
) -> list[Violation]:
    """Return a violation if `table` has rows of a withdrawn participant or period, or frames on the `denylist`.

    `withdrawal_dates` has each participant's first withdrawn date, which is `date.min` for a whole withdrawal.
    """
    if table is RUNS:
        return []
    rows = dataframes[table.name]
    is_withdrawn = rows.participant_id.isin(withdrawal_dates).to_numpy(copy=True)
    candidates = rows[is_withdrawn]
    # Only a whole withdrawal covers a row without a date.
    local_dates = candidates.get("local_date", [None] * len(candidates))
    is_withdrawn[np.flatnonzero(is_withdrawn)] = [
        (local_date or date.min) >= withdrawal_dates[participant_id]
        for participant_id, local_date in zip(candidates.participant_id, local_dates, strict=True)
    ]
    if denylist and table is FRAMES:
        is_withdrawn |= np.fromiter((frame_id in denylist for frame_id in rows.frame_id), bool)
    if not is_withdrawn.any():
        return []
    example = format_row_key(table, rows, int(is_withdrawn.argmax()))
    return [Violation(table.name, "no row is of a withdrawn participant or period", int(is_withdrawn.sum()), example)]


def _read_batches(store: LogStore) -> Iterator[tuple[Sequence[Table], DataFrames]]:
    """Yield the tables to validate, with a batch of their rows and of the tables that they refer to.

    The file tables are batched separately. They have most of the rows, while the others have most of the
    expectations, each of which has a fixed cost for every batch.
    """
    for dataframes in _read_participant_batches(store, (*FILE_TABLES, DAYS)):
        yield FILE_TABLES, dataframes
    for dataframes in _read_participant_batches(store, _DIET_TABLES):
        yield _DIET_TABLES, dataframes
    yield (RUNS,), {RUNS.name: store.read_table(RUNS).to_pandas()}


def _read_participant_batches(store: LogStore, tables: Sequence[Table]) -> Iterator[DataFrames]:
    """Yield every row of `tables` once, in batches of whole participants with about `CELLS_PER_BATCH` values.

    Participants are batched in file order, so that few files are read for more than one batch.
    """
    cell_counts: Counter[str] = Counter()
    ids_by_path: dict[str, dict[str, set[str]]] = {table.name: {} for table in tables}
    for table in tables:
        for path in store.list_table_files(table):
            row_ids = store.read_table_file(path, table, ["participant_id"])["participant_id"].fill_null("")
            row_counts = {entry["values"]: entry["counts"] for entry in row_ids.value_counts().to_pylist()}
            for participant_id, row_count in row_counts.items():
                cell_counts[participant_id] += row_count * len(table.columns)
            ids_by_path[table.name][path] = set(row_counts)
    batches: dict[int, set[str]] = defaultdict(set)
    for participant_id, cumulative_count in zip(cell_counts, accumulate(cell_counts.values()), strict=True):
        batches[cumulative_count // CELLS_PER_BATCH].add(participant_id)

    def read_rows(table: Table, participant_ids: set[str]) -> pa.Table:
        parts = [table.build_arrow([])]
        for path, stored_ids in ids_by_path[table.name].items():
            if stored_ids & participant_ids:
                rows = store.read_table_file(path, table)
                parts.append(rows.filter(match_participants(rows, list(participant_ids))))
        return pa.concat_tables(parts)

    for participant_ids in batches.values():
        yield {table.name: read_rows(table, participant_ids).to_pandas() for table in tables}
