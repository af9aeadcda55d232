"""`periods.csv`: when each participant had a camera, with the wave, the time zones and the clock correction."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

from platelog.errors import PlatelogError
from platelog.schemas.enrolment import Period
from platelog.schemas.records import Row
from platelog.schemas.settings import DateOrder, parse_timezone
from platelog.study.roster import ranges
from platelog.study.sheets import CsvRow, Sheet, parse_sheet

FILE_NAME = "periods.csv"

_UNIT_ALIASES = {
    "seconds": ("s", "sec", "secs", "second"),
    "minutes": ("m", "min", "mins", "minute"),
    "hours": ("h", "hr", "hrs", "hour"),
    "days": ("d", "day"),
}
_CORRECTION_COLUMN = "clock_correction"
_COLUMNS = ranges.COLUMNS | {
    "wave": ("visit",),
    "timezone": ("time_zone", "zone", "tz"),
    "camera_timezone": ("camera_time_zone", "camera_zone"),
    _CORRECTION_COLUMN: ("correction",),
    **{
        f"{_CORRECTION_COLUMN}_{unit}": tuple(f"{_CORRECTION_COLUMN}_{alias}" for alias in aliases)
        for unit, aliases in _UNIT_ALIASES.items()
    },
}
_REJECTED_HEADINGS = "zone|clock|offset|correct|drift|start|^end|_end"

_CLOCK_DURATION = re.compile(r"([+-]?)(\d{1,6}):([0-5]\d)(?::([0-5]\d))?")
_NUMERIC_DURATION = re.compile(r"([+-]?\d{1,10}(?:[.,]\d\d?)?)([a-z]*)")  # Three decimals could be a thousands group.
_MAX_CORRECTION_SECONDS = 4e9


def parse_file(data: bytes, date_order: DateOrder | None) -> Sheet:
    return parse_sheet(FILE_NAME, data, _COLUMNS, _REJECTED_HEADINGS, date_order=date_order)


def read_fields(rows: Sequence[CsvRow]) -> Row:
    """Return the fields of `Participant` that one participant's `rows` give. Periods must not overlap."""
    periods_with_rows = [(_read_period(row), row) for row in rows]
    periods_with_rows.sort(key=lambda pair: _to_sort_key(pair[0].time.start, datetime.min))
    for (earlier, earlier_row), (later, later_row) in pairwise(periods_with_rows):
        if _to_sort_key(earlier.time.end, datetime.max) > _to_sort_key(later.time.start, datetime.min):
            earlier_line = earlier_row.source_location.partition(", ")[2]
            raise PlatelogError(f"{later_row.source_location} overlaps the period in {earlier_line}.")
    return {"periods": tuple(period for period, _ in periods_with_rows)}


def _read_period(row: CsvRow) -> Period:
    # A date alone may be that of a visit, and a period of that one day would purge all other days.
    date_text = row.get_text("date")
    if date_text and not any(row.get_text(column) for column in ranges.COLUMNS.keys() - {"date"}):
        raise PlatelogError(
            f"{row.source_location} has the date {date_text!r}, but no start or end. Put the period's first and last "
            "day under start and end. If the column is only a note, name it note_date."
        )
    return Period(
        wave=row.get_text("wave") or "1",
        correction=_read_correction(row),
        time=ranges.read_time_range(row),
        timezone=row.parse_value("timezone", _validate_zone_name),
        camera_timezone=row.parse_value("camera_timezone", _validate_zone_name),
    )


def _read_correction(row: CsvRow) -> timedelta:
    """Return the sum of the clock correction columns of `row`."""
    corrections = [row.parse_value(_CORRECTION_COLUMN, _parse_duration)]
    for unit in _UNIT_ALIASES:
        corrections.append(row.parse_value(f"{_CORRECTION_COLUMN}_{unit}", partial(_parse_duration, default_unit=unit)))
    return sum(filter(None, corrections), timedelta())


def _validate_zone_name(name: str) -> str:
    """Return `name`, or raise ValueError if it is not a time zone."""
    parse_timezone(name)
    return name


def _parse_duration(text: str, default_unit: str | None = None) -> timedelta:
    """Return the signed duration in `text`. A number without a unit needs `default_unit`, unless it is 0."""
    normalized_text = "".join(text.lower().split()).replace("\N{MINUS SIGN}", "-")
    if match := _CLOCK_DURATION.fullmatch(normalized_text):
        sign, hours, minutes, seconds = match.groups()
        duration = timedelta(hours=int(hours), minutes=int(minutes), seconds=int(seconds or 0))
        return -duration if sign == "-" else duration
    if match := _NUMERIC_DURATION.fullmatch(normalized_text):
        amount_text, unit_text = match.groups()
        amount = float(amount_text.replace(",", "."))
        if amount == 0 and not unit_text:
            return timedelta()
        unit = _find_unit(unit_text) if unit_text else default_unit
        if unit and abs(amount) * timedelta(**{unit: 1}).total_seconds() < _MAX_CORRECTION_SECONDS:
            return timedelta(**{unit: amount})
    raise ValueError(f"{text!r} is not a duration with a unit; write what to add to the clock, like -90 s or +1:00:00")


def _find_unit(text: str) -> str | None:
    """Return the keyword of `timedelta` for the unit `text`, or None."""
    return next((unit for unit, aliases in _UNIT_ALIASES.items() if text in (unit, *aliases)), None)


def _to_sort_key(bound: datetime | None, default: datetime) -> datetime:
    """Return `bound`, or `default` if it is open. A naive time is taken as UTC, so that all keys are comparable."""
    time = bound or default
    return time.replace(tzinfo=time.tzinfo or UTC)
