"""Derives each table's constraints from its declaration, and evaluates them directly with pandas.

This is the validation before each commit. `expectations` runs the same constraints through Great Expectations.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from platelog.schemas.invariants import GROUPED_COLUMNS, INVARIANTS, DataFrames, Invariant
from platelog.schemas.tables import FILE_TABLES, TABLES, Column, Table, Tables
from platelog.schemas.violations import Violation


@dataclass(frozen=True)
class NotNull:
    column: str

    @property
    def description(self) -> str:
        return f"{self.column} is not null"

    def evaluate_rows(self, rows: pd.DataFrame, dataframes: DataFrames) -> np.ndarray:
        return ~pd.isna(rows[self.column].array)


@dataclass(frozen=True)
class InRange:
    """Both bounds are inclusive. A null passes."""

    column: str
    min_value: float
    max_value: float

    @property
    def description(self) -> str:
        return f"{self.column} is in range"

    def evaluate_rows(self, rows: pd.DataFrame, dataframes: DataFrames) -> np.ndarray:
        values = rows[self.column].to_numpy(float)
        return ~((values < self.min_value) | (values > self.max_value))


@dataclass(frozen=True)
class InSet:
    """A null passes."""

    column: str
    values: tuple[str, ...]

    @property
    def description(self) -> str:
        return f"{self.column} is a known value"

    def evaluate_rows(self, rows: pd.DataFrame, dataframes: DataFrames) -> pd.Series:
        return rows[self.column].isin(self.values) | rows[self.column].isna()


@dataclass(frozen=True)
class UniqueKey:
    """Every row of a duplicated key fails. A key with a null part passes, because it fails `NotNull`."""

    columns: tuple[str, ...]

    @property
    def description(self) -> str:
        return f"{', '.join(self.columns)} is unique"

    def evaluate_rows(self, rows: pd.DataFrame, dataframes: DataFrames) -> pd.Series:
        keys = rows[list(self.columns)]
        return ~keys.duplicated(keep=False) | keys.isna().any(axis=1)


Constraint = NotNull | InRange | InSet | UniqueKey | Invariant
"""`evaluate_rows` returns whether each row passes. `description` never holds data."""


def list_ungrouped_columns(table: Table) -> list[Column]:
    """Return the columns of `table` that have constraints of their own."""
    return [column for column in table.columns if column.name not in GROUPED_COLUMNS]


@cache
def list_constraints(table: Table) -> tuple[Constraint, ...]:
    """Return the constraints on the rows of `table`: its key, its columns' declarations and its invariants."""
    constraints: list[Constraint] = [UniqueKey(table.key)]
    for column in list_ungrouped_columns(table):
        if column.required:
            constraints.append(NotNull(column.name))
        if column.values:
            constraints.append(InSet(column.name, column.values))
        if column.bounds:
            min_value, max_value = column.bounds
            # The largest finite float stands for no upper bound, so that infinity still fails.
            constraints.append(InRange(column.name, min_value, sys.float_info.max if max_value is None else max_value))
    return (*constraints, *(invariant for invariant in INVARIANTS if invariant.table == table.name))


def validate_tables(tables: Tables) -> list[Violation]:
    """Return a violation for each constraint that fails.

    `tables` maps table names to all the rows of some participants, or holds only `runs`.
    """
    dataframes = {name: rows.to_pandas() for name, rows in tables.items()}
    present_tables = (table for table in TABLES if table.name in tables)
    return [violation for table in present_tables for violation in validate_table(table, dataframes)]


def validate_table(table: Table, dataframes: DataFrames) -> list[Violation]:
    """Return a violation for each constraint of `table` that its rows in `dataframes` fail."""
    rows = dataframes[table.name]
    if rows.empty:
        return []
    violations = []
    for constraint in list_constraints(table):
        failing_indices = np.flatnonzero(~np.asarray(constraint.evaluate_rows(rows, dataframes), bool))
        if len(failing_indices):
            example = format_row_key(table, rows, failing_indices[0])
            violations.append(Violation(table.name, constraint.description, len(failing_indices), example))
    return violations


def validate_file_accounting(files_found: int, row_counts: Mapping[str, int]) -> list[Violation]:
    """Return a violation unless the `row_counts` of frames, rejects and skipped sum to `files_found`."""
    counts = {table.name: row_counts[table.name] for table in FILE_TABLES}
    difference = abs(files_found - sum(counts.values()))
    example = ", ".join(f"{name} {count}" for name, count in {"found": files_found, **counts}.items())
    return [Violation("files", "files found = frames + rejects + skipped", difference, example)] if difference else []


def format_row_key(table: Table, rows: pd.DataFrame, row_index: int) -> str:
    """Return the key columns and their values for the row at position `row_index` of `rows`."""
    return ", ".join(f"{name} {rows[name].iat[row_index]}" for name in table.key)
