"""Reads the time range of a row of `periods.csv` or `exclusions.csv`."""

import re
from datetime import UTC, datetime, time, timedelta

from platelog.errors import PlatelogError
from platelog.schemas.enrolment import TimeRange
from platelog.study.dates import MAX_UTC_OFFSET, AmbiguousDateError, has_date, is_date_or_time, parse_sheet_time
from platelog.study.sheets import NOTE_PREFIX, CsvRow

COLUMNS = {
    "start": ("from", "begin", "start_time", "starts", "started_at", "time_from", "from_time", "start_datetime"),
    "end": ("to", "until", "stop", "end_time", "ends", "ended_at", "time_to", "to_time", "end_datetime"),
    "start_date": ("date_from", "from_date", "date_start"),
    "end_date": ("date_to", "to_date", "date_end"),
    "date": ("day",),
}

_RANGE_HEADING = re.compile(r"^(start|end|from|to|until|begin|stop|date|time)_?\d+$|repeat|recur|every|daily|weekday")
_BOUND_HEADING = re.compile(r"date|time|duration|length|(^|_)(from|to|until|till|since|begin|first|last|days)(_|$)")
_SPREADSHEET_DATE = re.compile(r"4\d{4}([.,]\d+)?")
_TIMES_IN_PROSE = re.compile(r"(\d\d?[:.]\d\d) ?(?:[-\u2013]|to|until|till) ?(\d\d?[:.]\d\d)")


def read_time_range(row: CsvRow) -> TimeRange:
    """Return the range of `row`. A blank bound is open, but a `date` with no bound is that whole day."""
    start, end = read_bound(row, "start"), read_bound(row, "end")
    if date_text := row.get_text("date"):
        day_start = _read_time(row, "date", date_text, is_end=False)
        day_end = _read_time(row, "date", date_text, is_end=True)
        if day_start == day_end and not start:
            raise PlatelogError(f"{row.source_location}, date: {date_text!r} has a time, which belongs in start.")
        if start and start.date() != day_start.date():
            raise PlatelogError(
                f"{row.source_location} starts on {start:%Y-%m-%d}, but its date is {day_start:%Y-%m-%d}."
            )
        if not (start or end):
            start, end = day_start, day_end
    _check_unknown_cells(row, is_open=not (start and end))
    if start and end:
        duration = end.replace(tzinfo=end.tzinfo or UTC) - start.replace(tzinfo=start.tzinfo or UTC)
        if duration <= timedelta():
            raise PlatelogError(f"{row.source_location} ends at {end:%Y-%m-%d %H:%M}, which is not after its start.")
        # Depending on the wearer's zone, such a range could be empty.
        if bool(start.tzinfo) != bool(end.tzinfo) and duration <= MAX_UTC_OFFSET and end.time() != time.max:
            raise PlatelogError(
                f"{row.source_location} has a UTC offset in only one of start and end; expected both or none."
            )
    return TimeRange(start, end)


def read_bound(row: CsvRow, column: str) -> datetime | None:
    """Return the `start` or the `end`. A time of day takes its date from the row's date columns."""
    text = row.get_text(column)
    bound_date_text = row.get_text(f"{column}_date")
    is_end = column == "end"
    if not text:
        return _read_time(row, f"{column}_date", bound_date_text, is_end) if bound_date_text else None
    if not has_date(text):
        date_text = bound_date_text or row.get_text("date") or row.get_text("start_date")
        return _read_time(row, column, f"{date_text} {text}", is_end)
    bound = _read_time(row, column, text, is_end)
    if bound_date_text and _read_time(row, f"{column}_date", bound_date_text, is_end).date() != bound.date():
        raise PlatelogError(f"{row.source_location} has {column} {text!r}, but {column}_date {bound_date_text!r}.")
    return bound


def _read_time(row: CsvRow, column: str, text: str, is_end: bool) -> datetime:
    try:
        return parse_sheet_time(text.strip(), row.date_orders, is_end)
    except ValueError as error:
        advice = ', or set `date_order` to "dmy", "mdy" or "ymd"' if isinstance(error, AmbiguousDateError) else ""
        raise PlatelogError(f"{row.source_location}, {column}: {error}{advice}.") from error


def _check_unknown_cells(row: CsvRow, is_open: bool) -> None:
    """Raise if a cell that is not read may hold another range, or the missing bound of a range that `is_open`."""
    bounds = " ".join(map(row.get_text, COLUMNS))
    for heading, text in row.unknown_cells:
        if heading.startswith(NOTE_PREFIX) or text.lower() in ("no", "false", "0"):
            continue
        may_be_bound = _BOUND_HEADING.search(heading) or _SPREADSHEET_DATE.fullmatch(text)
        has_other_range = any(bound not in bounds for times in _TIMES_IN_PROSE.findall(text) for bound in times)
        if is_date_or_time(text) or has_other_range or _RANGE_HEADING.search(heading) or (is_open and may_be_bound):
            raise PlatelogError(
                f"{row.source_location} has {text!r} in the column {heading!r}, which would be ignored. "
                "Give each range its own line, under start and end. "
                f"If the column is only a note, name it {NOTE_PREFIX}{heading}."
            )
