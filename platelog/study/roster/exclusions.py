"""`exclusions.csv`: the time ranges that participants have asked to exclude."""

from collections.abc import Sequence

from platelog.errors import PlatelogError
from platelog.schemas.enrolment import TimeRange
from platelog.schemas.records import Row
from platelog.schemas.settings import DateOrder
from platelog.study.roster import ranges
from platelog.study.sheets import CsvRow, Sheet, parse_sheet

FILE_NAME = "exclusions.csv"
_REJECTED_HEADINGS = "zone|utc|offset|^tz$"


def parse_file(data: bytes, date_order: DateOrder | None) -> Sheet:
    return parse_sheet(FILE_NAME, data, ranges.COLUMNS, _REJECTED_HEADINGS, date_order=date_order)


def read_fields(rows: Sequence[CsvRow]) -> Row:
    """Return the fields of `Participant` that one participant's `rows` give."""
    return {"exclusions": tuple(map(_read_exclusion, rows))}


def _read_exclusion(row: CsvRow) -> TimeRange:
    time_range = ranges.read_time_range(row)
    if not (time_range.start and time_range.end):
        raise PlatelogError(f"{row.source_location} needs both a start and an end.")
    return time_range
