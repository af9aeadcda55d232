"""Parses a CSV file, as a spreadsheet program or a person writes it, into rows of named cells."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypeVar

from platelog.errors import PlatelogError
from platelog.schemas.settings import DateOrder
from platelog.study.dates import DateOrders, infer_date_orders

NOTE_PREFIX = "note_"
"""A column whose heading starts with this is ignored, regardless of its content."""

NO_HEADING_PATTERN = "(?!)"
"""As `rejected_headings`, it accepts every unknown column."""

_PARTICIPANT_ID_COLUMN = {"participant_id": ("id", "participant", "subject", "subject_id")}
DELIMITERS = ",;\t"
_MISSING_VALUES = ("", "na", "n/a", "nan", "null", "-", ".")
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # Its mark may be a thousands separator.
_MAX_LISTED_COLUMNS = 20
MAX_FILE_BYTES = 50_000_000

Value = TypeVar("Value")
ColumnAliases = Mapping[str, Collection[str]]
"""The alternative headings of each column, by its standard name."""


@dataclass(frozen=True)
class CsvRow:
    source_location: str
    """The file name and the line number, for messages."""
    cells: Mapping[str, str]
    date_orders: DateOrders
    decimal_marks: frozenset[str]
    """The decimal marks that occur in the sheet's unambiguous numbers."""
    unknown_cells: Sequence[tuple[str, str]] = ()
    """The heading and text of each cell that has a value and is in no known column."""

    def get_text(self, column: str) -> str:
        """Return the cell in `column`, or an empty string if it is absent or a missing value such as NA."""
        text = self.cells.get(column, "")
        return "" if text.lower() in _MISSING_VALUES else text

    def parse_value(self, column: str, parse_cell: Callable[[str], Value]) -> Value | None:
        """Return `parse_cell` of the cell in `column`, or None if it is missing.

        A ValueError is raised as a PlatelogError that names the file, the line and the column.
        """
        text = self.get_text(column)
        try:
            return parse_cell(text) if text else None
        except ValueError as error:
            raise PlatelogError(f"{self.source_location}, {column}: {error}.") from error

    def parse_number(self, column: str, min_value: float, max_value: float) -> float | None:
        """Return the number in `column`, which must be within the inclusive bounds, or None. A trace counts as 0."""

        def parse_cell(text: str) -> float:
            value = 0.0 if text.lower() in ("tr", "trace") else parse_decimal(text, self.decimal_marks)
            if not min_value <= value <= max_value:
                raise ValueError(f"it must be {min_value:g} to {max_value:,.10g}, not {text}")
            return value

        return self.parse_value(column, parse_cell)


@dataclass(frozen=True)
class Sheet:
    header: Sequence[str]
    """A known column has its standard name, and any other its heading in snake case."""
    rows: list[CsvRow]
    unread_lines: Sequence[tuple[str, str]]
    """The location and text of each line of the file that is above the header or continues an unknown cell."""


class _RawRow(NamedTuple):
    line_number: int
    cells: list[str]


def read_sheet(
    file_name: str,
    data: bytes,
    columns: ColumnAliases,
    rejected_headings: str,
    key: ColumnAliases = _PARTICIPANT_ID_COLUMN,
) -> list[CsvRow]:
    """Return only the rows of `parse_sheet`, which takes the same arguments."""
    return parse_sheet(file_name, data, columns, rejected_headings, key).rows


def parse_sheet(
    file_name: str,
    data: bytes,
    columns: ColumnAliases,
    rejected_headings: str,
    key: ColumnAliases = _PARTICIPANT_ID_COLUMN,
    date_order: DateOrder | None = None,
) -> Sheet:
    """Return the table in `data`, whose header is the first line with the `key` column. `file_name` is for messages.

    A heading that is not in `columns` is an error if it matches the regular expression `rejected_headings`.
    """
    text = decode_text(file_name, data)
    (key_column,) = key
    columns_by_alias = {alias: column for column, aliases in {**key, **columns}.items() for alias in (column, *aliases)}
    header_row, *raw_rows = _detect_table(file_name, text, columns_by_alias, key_column)
    _validate_header(file_name, header_row, columns, columns_by_alias, rejected_headings)
    header = header_row.cells
    raw_rows = list(_select_data_rows(file_name, raw_rows, header, columns_by_alias, key_column))

    known_cells = {
        cell for _, cells in raw_rows for column, cell in zip(header, cells, strict=True) if column in columns
    }
    numbers = {cell for cell in known_cells if _NUMBER.fullmatch(cell)}
    decimal_marks = infer_decimal_marks(numbers)
    date_orders = infer_date_orders(known_cells - numbers, date_order)

    unknown_headings = {
        index: heading or f"column_{index + 1}"
        for index, heading in enumerate(header)
        if heading not in columns_by_alias
    }
    rows = []
    for line_number, cells in raw_rows:
        unknown_cells = [
            (heading, cells[index])
            for index, heading in unknown_headings.items()
            if cells[index].lower() not in _MISSING_VALUES
        ]
        cells_by_column = dict(zip(header, cells, strict=True))
        location = f"{file_name}, line {line_number}"
        rows.append(CsvRow(location, cells_by_column, date_orders, decimal_marks, unknown_cells))
    return Sheet(header, rows, list(_iter_unread_lines(file_name, text, header_row.line_number, rows)))


def suggest_nearest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a suffix for an error message that names the closest of `known_names`, or "" if none is close."""
    matches = difflib.get_close_matches(unknown_name.lower(), list(known_names), 1)
    return f"; the nearest is {matches[0]!r}" if matches else ""


def parse_decimal(text: str, decimal_marks: frozenset[str]) -> float:
    """Return the number `text` of a sheet that uses `decimal_marks`, or raise ValueError."""
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r} is no plain number")
    if (match := _AMBIGUOUS_NUMBER.fullmatch(text)) and (decimal_marks or {"."}) != {match[1]}:
        raise ValueError(f"{text!r} may be {text.replace(match[1], '')}; write that, or {text}0 for a decimal")
    return float(text.replace(",", "."))


def decode_text(file_name: str, data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise PlatelogError(f"{file_name} has {len(data):,} bytes; the limit is {MAX_FILE_BYTES:,}.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PlatelogError(f"{file_name} is not UTF-8 text. Save it as “CSV UTF-8”.") from error


def _detect_table(file_name: str, text: str, columns_by_alias: Mapping[str, str], key_column: str) -> list[_RawRow]:
    """Return the result of `_split_table` for the delimiter that gives the most known columns."""
    tables = [_split_table(file_name, text, delimiter, columns_by_alias, key_column) for delimiter in DELIMITERS]
    if not any(tables):
        raise PlatelogError(f"{file_name} needs a line of column names with {key_column!r} in it.")
    return max(filter(None, tables), key=lambda table: len(columns_by_alias.keys() & table[0].cells))


def _split_table(
    file_name: str, text: str, delimiter: str, columns_by_alias: Mapping[str, str], key_column: str
) -> list[_RawRow]:
    """Return the standardized header and all rows below it, or an empty list if no line has `key_column`."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[_RawRow] = []
    try:
        for cells in reader:
            if rows:
                rows.append(_RawRow(reader.line_num, [cell.strip() for cell in cells]))
                continue
            header = _standardize_headings(cells, columns_by_alias)
            if key_column in header:
                rows.append(_RawRow(reader.line_num, header))
    except csv.Error as error:
        if rows:  # Before a header is found, the cause may be a wrong delimiter.
            raise PlatelogError(f"{file_name}, line {reader.line_num}: {error}.") from error
    return rows


def _validate_header(
    file_name: str,
    header_row: _RawRow,
    columns: ColumnAliases,
    columns_by_alias: Mapping[str, str],
    rejected_headings: str,
) -> None:
    """Raise PlatelogError for a duplicate column, or for an unknown heading that matches `rejected_headings`."""
    for column in columns_by_alias:
        if header_row.cells.count(column) > 1:
            raise PlatelogError(f"{file_name} has two columns for {column}.")
    for heading in header_row.cells:
        # A trailing delimiter produces a blank heading.
        is_accepted = not heading or heading in columns_by_alias or heading.startswith(NOTE_PREFIX)
        if is_accepted or not re.search(rejected_headings, heading):
            continue
        if len(columns) > _MAX_LISTED_COLUMNS:
            advice = suggest_nearest_name(heading, columns)
        else:
            advice = f". The known columns are {', '.join(columns)}"
        raise PlatelogError(
            f"{file_name}, line {header_row.line_number} has a column {heading!r}, which would be ignored{advice}."
        )


def _select_data_rows(
    file_name: str, rows: Iterable[_RawRow], header: Sequence[str], columns_by_alias: Mapping[str, str], key_column: str
) -> Iterator[_RawRow]:
    """Yield `rows` padded to the width of `header`, without blank rows and repetitions of the header."""
    for line_number, raw_cells in rows:
        location = f"{file_name}, line {line_number}"
        if any(raw_cells[len(header) :]):
            raise PlatelogError(f"{location} has more cells than the header. Is a comma unquoted?")
        cells = (raw_cells + [""] * len(header))[: len(header)]
        has_key_heading = any(
            columns_by_alias.get(_to_snake_case(cell)) == key_column for cell in cells if not cell[:1].isdigit()
        )
        headings = _standardize_headings(cells, columns_by_alias) if has_key_heading else []
        if headings == header:
            continue
        if len(columns_by_alias.keys() & headings) > 1:
            raise PlatelogError(f"{location} starts a second table with other columns; expected one table.")
        if any(cells):
            yield _RawRow(line_number, cells)


def infer_decimal_marks(cells: Iterable[str]) -> frozenset[str]:
    """Return the decimal marks that occur in the unambiguous numbers among `cells`."""
    unambiguous_text = "".join(
        cell for cell in cells if _NUMBER.fullmatch(cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell)
    )
    return frozenset(mark for mark in ".," if mark in unambiguous_text)


def _iter_unread_lines(
    file_name: str, text: str, header_line_number: int, rows: Iterable[CsvRow]
) -> Iterator[tuple[str, str]]:
    """Yield the entries of `Sheet.unread_lines`."""
    preamble = islice(io.StringIO(text, newline=None), header_line_number - 1)
    for line_number, line in enumerate(preamble, 1):
        yield f"{file_name}, line {line_number}", line.strip()
    for row in rows:
        for _, cell in row.unknown_cells:
            yield from ((row.source_location, line) for line in cell.splitlines()[1:])


def _standardize_headings(cells: Iterable[str], columns_by_alias: Mapping[str, str]) -> list[str]:
    """Return `cells` in the form of `Sheet.header`."""
    return [columns_by_alias.get(heading, heading) for heading in map(_to_snake_case, cells)]


@lru_cache(maxsize=4096)
def _to_snake_case(heading: str) -> str:
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", heading))
    return re.sub(r"[\W_]+", "_", separated.lower()).strip("_")
