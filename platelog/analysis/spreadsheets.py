"""CSV output that is escaped against formula injection in spreadsheets."""

import csv
import io
import re
import sys
from collections.abc import Iterable

from duckdb import DuckDBPyRelation

from platelog.analysis.reader import quote_identifier

_FORMULA_PREFIX_PATTERN = r"^([\t\r]|\s*[=+@-])"
_ROWS_PER_BATCH = 10_000


def escape_formula(text: str) -> str:
    """Return `text`, with a leading apostrophe if it starts like a formula."""
    return re.sub(_FORMULA_PREFIX_PATTERN, r"'\1", text)


def escape_relation(relation: DuckDBPyRelation) -> DuckDBPyRelation:
    """Return `relation` with its text and column names escaped as by `escape_formula`, and nested values as JSON.

    Numeric columns are unchanged, so a negative number gets no apostrophe.
    """
    expressions = []
    for position, (name, column_type) in enumerate(zip(relation.columns, relation.types, strict=True), start=1):
        alias = quote_identifier(escape_formula(name))
        expressions.append(f"{_build_escape_sql(position, column_type.id)} as {alias}")
    return relation.project(", ".join(expressions))


def print_csv(relation: DuckDBPyRelation) -> None:
    """Stream `relation` to standard output as escaped CSV with a header."""
    batches = escape_relation(relation).project("columns(*)::varchar").to_arrow_reader(_ROWS_PER_BATCH)
    sys.stdout.write(format_csv([relation.columns]))
    for batch in batches:  # One write for each, since standard output may be unbuffered.
        sys.stdout.write(_join_rows(zip(*(column.to_pylist() for column in batch.columns), strict=True)))


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV with their text escaped. None is an empty cell."""
    return _join_rows([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _join_rows(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _build_escape_sql(position: int, type_id: str) -> str:
    """Return the SQL that escapes the column at the 1-based `position`, whose DuckDB type is `type_id`."""
    if type_id in ("varchar", "enum"):
        return rf"regexp_replace(#{position}::varchar, '{_FORMULA_PREFIX_PATTERN}', '''\1')"
    if type_id in ("list", "array", "struct", "map"):
        return f"to_json(#{position})"
    return f"#{position}"
