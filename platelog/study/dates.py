"""Parses dates and times as people type them, and rejects ambiguous ones.

A general parser such as dateutil's guesses at what it does not understand, and a wrong guess moves an exclusion.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache

from dateutil.parser import parserinfo

from platelog.schemas.settings import DateOrder

DateOrders = Mapping[str, frozenset[str]]
"""For each date layout in a sheet, such as `n/n/yyyy`, the field orders that the sheet and `date_order` allow."""

_CALENDAR_NAMES = parserinfo()
_FORMAT_HINT = "write it like 2026-06-01 13:30"
_VALID_YEARS = range(1970, 2200)
MAX_UTC_OFFSET = timedelta(hours=14)
_MAX_CELL_LENGTH = 100

_MONTH = rf"(?:{'|'.join(name.lower() for names in _CALENDAR_NAMES.MONTHS for name in names)})(?![a-z])"
_WEEKDAY = "|".join(name.lower() for names in _CALENDAR_NAMES.WEEKDAYS for name in names)
_SEPARATOR = r"(?:[-/.,_年月년월] ?| |(?<=[a-z])|(?=[a-z]))"
_DATE = re.compile(
    rf"(?:(?P<weekday>{_WEEKDAY})\b\.?,? ?)?(?:"
    r"(?P<compact>\d{8}|\d{4}:\d\d:\d\d)"
    rf"|(?P<first>\d{{4}}|\d\d?|{_MONTH})(?P<separator>{_SEPARATOR})(?P<second>\d\d?|{_MONTH}){_SEPARATOR}"
    r"(?P<third>\d{4}|\d\d?)(?!\d)(?:[.日일](?!\d)|日)?"
    r")"
)
_TIME = re.compile(
    r"(?P<prefix>t|,? (?:at |- )?|[,_:]|)"
    r"(?:(?P<hour>\d\d?)(?:(?P<mark>[:.h])(?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"|(?P<compact>\d{4}(?:\d\d)?))"
    r" ?(?:(?P<meridiem>[ap])\.? ?m\.?|(?P<unit>h|hrs|uhr))?"
    r" ?(?:(?P<utc>z|utc|gmt)|(?P<sign>[+-])(?P<offset_hours>\d\d?)(?::?(?P<offset_minutes>00|30|45))?)?"
)
_TIME_BEFORE_DATE = re.compile(r"^(\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?),? (?:on )?(.{6,})$")
_PARTIAL_DATE_OR_TIME = re.compile(
    rf"\b\d\d?(?:[:h]\d\d(?::\d\d)?(?: ?[ap]m)?| ?[ap]m)(?=z|\b)|\b\d\d?\.? ?{_MONTH}|\b{_MONTH} \d\d?\b"
)
_FILLER = re.compile(r"\b(?:from|to|until|till|and|at|on|t|z|utc|gmt)\b|[\W\d_]")


class AmbiguousDateError(ValueError):
    """A date is valid in several field orders."""


@dataclass(frozen=True)
class _DateMatch:
    layout: str
    dates_by_order: Mapping[str, date]
    """The date for each field order in which it is valid."""
    weekday: int | None
    remainder: str


def infer_date_orders(cells: Iterable[str], date_order: DateOrder | None = None) -> DateOrders:
    """Return the orders in which all `cells` of a layout are valid, limited to `date_order` if it is set.

    Dates of another layout are no evidence, because someone else may have typed them.
    """
    orders: dict[str, frozenset[str]] = {}
    for cell in cells:
        match = _match_date(_normalize_cell(cell))
        if match and match.dates_by_order:
            allowed = frozenset(match.dates_by_order)
            orders[match.layout] = orders.get(match.layout, allowed) & allowed
    for layout, allowed in orders.items():
        if date_order:
            # A month-first locale writes 6/2/26, but also 02-Jun-26.
            orders[layout] &= {"dmy" if date_order == "mdy" and "month" in layout else date_order}
        elif "." in layout and "dmy" in allowed:  # No locale puts the month first in a date with dots.
            orders[layout] -= {"mdy"}
    return orders


def parse_sheet_time(text: str, date_orders: DateOrders | None, is_end: bool) -> datetime:
    """Return the time in `text`. A date alone is the day's last instant if `is_end`, and otherwise its first.

    `date_orders` comes from `infer_date_orders`. Raises ValueError unless `text` has exactly one meaning.
    """
    match = _match_date(_normalize_cell(text))
    if not match:
        raise ValueError(f"{text!r} is no whole date; {_FORMAT_HINT}")
    day = _select_date(text, match, date_orders or infer_date_orders([text]))
    if not match.remainder:
        return datetime.combine(day, time.max if is_end else time.min)
    try:
        return _add_time(day, match.remainder)
    except ValueError as error:
        raise ValueError(f"{text!r} cannot be read as a time: {error}; {_FORMAT_HINT}") from error


def has_date(text: str) -> bool:
    """Return whether `text` starts with a year, month and day, in any order."""
    match = _match_date(_normalize_cell(text))
    return bool(match and match.dates_by_order)


def contains_date_or_time(text: str) -> bool:
    """Return whether a date or a time of day occurs anywhere in `text`."""
    text = _normalize_cell(text)
    return _remove_dates_and_times(text) != text


def is_date_or_time(text: str) -> bool:
    """Return whether `text` has dates or times of day, and no prose."""
    return contains_date_or_time(text) and not _FILLER.sub("", _remove_dates_and_times(_normalize_cell(text)))


def _remove_dates_and_times(text: str) -> str:
    without_dates = _DATE.sub(lambda match: " " if has_date(match[0]) else match[0], text)
    return _PARTIAL_DATE_OR_TIME.sub(" ", re.sub(r"(?<= )t(?=\d)", " ", without_dates))


@lru_cache(maxsize=4096)
def _normalize_cell(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split()).lstrip("'")
    text = re.sub("[\u2010-\u2015\u2212]", "-", text)
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b(?: of)?", "", text)
    text = re.sub(r"[ t]00:00:00 (?=\d\d?:\d\d)", " ", text)  # A date cell saved with midnight, then a time cell.
    return _TIME_BEFORE_DATE.sub(r"\2 \1", text) if _DATE.search(text, 4) else text


@lru_cache(maxsize=4096)
def _match_date(text: str) -> _DateMatch | None:
    """Return the date at the start of the normalized `text`, or None."""
    match = _DATE.match(text) if len(text) <= _MAX_CELL_LENGTH else None
    if not match:
        return None
    fields = match.group("first", "second", "third")
    remainder = text[match.end() :]
    if match["compact"]:
        digits = match["compact"].replace(":", "")
        fields = (digits[:4], digits[4:6], digits[6:])
    elif len(fields[2]) < 4 and remainder.startswith(":"):
        return None  # In "2 June 12:10:30" the 12 is an hour.
    dates_by_order = {}
    for order in ("dmy", "mdy", "ymd"):
        with suppress(ValueError):
            dates_by_order[order] = _build_date(dict(zip(order, fields, strict=True)))
    layout = (match["separator"] or "").join(map(_classify_field, fields))
    weekday = _CALENDAR_NAMES.weekday(match["weekday"]) if match["weekday"] else None
    return _DateMatch(layout, dates_by_order, weekday, remainder)


def _classify_field(field: str) -> str:
    """Return the placeholder for a date `field` in a layout."""
    if field.isalpha():
        return "month"
    return "yyyy" if len(field) == 4 else "n"


def _build_date(fields: Mapping[str, str]) -> date:
    """Return the date with the `fields` y, m and d, or raise ValueError."""
    year = int(fields["y"]) + (2000 if len(fields["y"]) == 2 else 0)
    if year not in _VALID_YEARS:
        raise ValueError(year)
    return date(year, _CALENDAR_NAMES.month(fields["m"]) or int(fields["m"]), int(fields["d"]))


def _select_date(text: str, match: _DateMatch, date_orders: DateOrders) -> date:
    """Return the only date in `match` that `date_orders` allows, or raise ValueError. `text` is for messages."""
    dates = set(match.dates_by_order.values())
    if not dates:
        raise ValueError(f"{text!r} is no valid date from {_VALID_YEARS[0]} to {_VALID_YEARS[-1]}; {_FORMAT_HINT}")
    allowed_orders = date_orders.get(match.layout, match.dates_by_order)
    allowed_dates = {day for order, day in match.dates_by_order.items() if order in allowed_orders}
    if len(dates) > 1 and len(allowed_dates) != 1:
        fields = "the day, the month or the year" if "ymd" in match.dates_by_order else "the day or the month"
        candidates = " or ".join(map(str, sorted(allowed_dates or dates)))
        conflict = "" if allowed_dates else ", and the file's dates contradict each other or `date_order`"
        raise AmbiguousDateError(f"{text!r} may have {fields} first ({candidates}){conflict}; {_FORMAT_HINT}")
    (day,) = allowed_dates or dates
    if match.weekday not in (None, day.weekday()):
        raise ValueError(f"{text!r} has the wrong weekday, since {day} is a {day:%A}; {_FORMAT_HINT}")
    return day


def _add_time(day: date, text: str) -> datetime:
    """Return `day` at the time of day in `text`, which may have a UTC offset."""
    match = _TIME.fullmatch(text)
    if not match or not any(match.group("minute", "compact", "meridiem", "unit")):
        raise ValueError("expected hours and minutes, and no zone but Z or an offset such as +02:00")
    digits = match["compact"] or ""
    hour = int(match["hour"] or digits[:2])
    minute = int(match["minute"] or digits[2:4] or 0)
    second = float((match["second"] or digits[4:] or "0").replace(",", "."))
    if (match["hour"], match["mark"]) == ("0", "."):
        raise ValueError("it may be a fraction of a day")
    if meridiem := match["meridiem"]:
        if hour > 23 or (hour > 12 and meridiem == "a") or (hour == 0 and meridiem == "p"):
            raise ValueError(f"the hour {hour} contradicts {meridiem}m")
        hour = hour % 12 + (12 if meridiem == "p" else 0)
    elapsed = timedelta(hours=hour, minutes=minute, seconds=second)
    if minute >= 60 or second >= 60 or elapsed > timedelta(days=1):
        raise ValueError("expected 00:00 to 24:00")
    offset = timedelta(hours=int(match["offset_hours"] or 0), minutes=int(match["offset_minutes"] or 0))
    is_iso = match["prefix"] == "t" or match["second"]
    if offset > MAX_UTC_OFFSET or (match["sign"] == "-" and offset > elapsed and not is_iso):
        raise ValueError("it looks like a range, whose end belongs in its own cell")
    zone = timezone(-offset if match["sign"] == "-" else offset) if match["sign"] or match["utc"] else None
    return datetime.combine(day, time.min, zone) + elapsed
