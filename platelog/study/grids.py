"""Reads the cells of a workbook or a CSV file as text, without interpreting any row as a header."""

import csv
import gzip
import io
import warnings
import zipfile
import zlib
from itertools import islice

from platelog.errors import PlatelogError
from platelog.study.sheets import DELIMITERS, MAX_FILE_BYTES, decode_text

Grid = list[list[str]]

_MAX_UNPACKED_WORKBOOK_BYTES = 200_000_000
_MAX_ROW_COUNT = 100_000
_MAX_COLUMN_COUNT = 1_000
_DELIMITER_SAMPLE_LINES = 50


def read_grids(file_name: str, data: bytes) -> dict[str, Grid]:
    """Return the rows of each sheet, by a location for messages. The suffix of `file_name` gives the format."""
    suffix = file_name.lower().rpartition(".")[2]
    if suffix in ("xls", "ods", "numbers", "pdf"):
        raise PlatelogError(f"{file_name} cannot be read; expected .xlsx, .csv or .csv.gz. Save it as one of those.")
    try:
        if suffix == "xlsx":
            return _read_workbook(file_name, data)
        if suffix == "gz":
            with gzip.open(io.BytesIO(data)) as file:
                data = file.read(MAX_FILE_BYTES + 1)
        return {file_name: _read_csv(decode_text(file_name, data))}
    except (zipfile.BadZipFile, zlib.error, csv.Error, OSError, EOFError, KeyError, SyntaxError, ValueError) as error:
        raise PlatelogError(f"{file_name} is damaged, or is no .{suffix} file: {error}.") from error


def _read_csv(text: str) -> Grid:
    """Return the rows for the delimiter that gives the first lines the most cells with a value."""

    def split_rows(delimiter: str, row_count: int | None = None) -> Grid:
        return list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), row_count))

    def count_cells(delimiter: str) -> int:
        return sum(len(row) for row in split_rows(delimiter, _DELIMITER_SAMPLE_LINES))

    # Of equal counts the last wins: semicolons and tabs are rarer inside a cell than commas.
    return split_rows(max(reversed(DELIMITERS), key=count_cells))


def _read_workbook(file_name: str, data: bytes) -> dict[str, Grid]:
    import openpyxl  # Slow to import.

    unpacked_bytes = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
    if unpacked_bytes > _MAX_UNPACKED_WORKBOOK_BYTES:
        raise PlatelogError(
            f"{file_name} unpacks to {unpacked_bytes:,} bytes; the limit is {_MAX_UNPACKED_WORKBOOK_BYTES:,}."
        )
    grids: dict[str, Grid] = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About styles and extensions.
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the rows.
            location = f"{file_name}, sheet {sheet.title.strip()}"
            grids[location] = grid = []
            for row_index, row in enumerate(sheet.iter_rows(values_only=True)):
                if any(cell is not None for cell in row[_MAX_COLUMN_COUNT if row_index < _MAX_ROW_COUNT else 0 :]):
                    raise PlatelogError(f"{location} exceeds {_MAX_ROW_COUNT:,} rows or {_MAX_COLUMN_COUNT:,} columns.")
                if row_index < _MAX_ROW_COUNT:
                    grid.append(["" if cell is None else str(cell) for cell in row[:_MAX_COLUMN_COUNT]])
    return grids
