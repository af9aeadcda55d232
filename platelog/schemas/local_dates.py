"""Assigns times to local dates. A day lasts from `day_starts_at` on its date to that time on the next date."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

MIDNIGHT = time()

_TIME_OF_DAY = re.compile(r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::00)?)? ?(?:(?P<meridiem>[ap])\.?m\.?)?")


def parse_time_of_day(text: str) -> time:
    """Return the time in `text`, such as 15:00, 15:00:00 or 3 pm. Raise ValueError for any other text."""
    match = _TIME_OF_DAY.fullmatch(" ".join(text.lower().split()))
    if match:
        hour, minute = int(match["hour"]), int(match["minute"] or 0)
        if match["meridiem"] and 1 <= hour <= 12:
            return time(hour % 12 + (12 if match["meridiem"] == "p" else 0), minute)
        if match["minute"] and not match["meridiem"] and hour < 24:
            return time(hour, minute)
    raise ValueError(f'expected a time of day from "00:00" to "23:59", not {text!r}')


def compute_day_start(local_date: date, day_starts_at: time, zone: tzinfo | None) -> datetime:
    """Return the UTC instant at which the day `local_date` starts in `zone`, which is UTC if it is None.

    At a DST change, a repeated `day_starts_at` means its first occurrence, and a skipped one has the earlier offset.
    """
    return datetime.combine(local_date, day_starts_at, zone or UTC).astimezone(UTC)


def compute_local_date(local_time: datetime, day_starts_at: time) -> date:
    """Return the date of the day that contains `local_time`, which is in the wearer's zone or has no zone."""
    local_date = local_time.date()
    if day_starts_at != MIDNIGHT:
        instant = local_time.replace(tzinfo=local_time.tzinfo or UTC).astimezone(UTC)
        while instant < compute_day_start(local_date, day_starts_at, local_time.tzinfo):
            local_date -= timedelta(days=1)
    return local_date


def get_day_starts_at(day_start: datetime | None) -> time:
    """Return the time of day of a `day_start` in `days`. It is null in tables from before the setting existed."""
    return day_start.time() if day_start else MIDNIGHT


def get_calendar_date(row: dict) -> date:
    """Return the date on the wearer's calendar of a `row` in `frames` or `meals`. Withdrawals apply to that date.

    A row with no time has its `local_date`, and a row with no date has `date.min`.
    """
    local_time = row.get("local_time") or row.get("local_start")
    return local_time.date() if local_time else row.get("local_date", date.min)
