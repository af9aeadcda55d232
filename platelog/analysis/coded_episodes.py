"""Parses a study's coded episodes: a CSV file with a row for each episode that a coder found."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import get_args

from platelog.analysis.reader import LogReader
from platelog.errors import PlatelogError
from platelog.schemas.settings import DateOrder
from platelog.study.dates import AmbiguousDateError, has_date, parse_sheet_time
from platelog.study.roster import ranges
from platelog.study.sheets import CsvRow, parse_sheet

EATING_KINDS = ("meal", "snack")
CONSUMED_KINDS = (*EATING_KINDS, "drink")

_COLUMNS = ranges.COLUMNS | {"kind": ("episode_kind", "episode_type"), "sure": ("certain", "is_sure")}
_REJECTED_HEADINGS = "^(unsure|uncertain|doubt)"
_CALENDAR_DATES_SQL = "select participant_id, unnest([local_date, last_wear::date]) as date from days"
_KINDS = {kind: kind for kind in (*CONSUMED_KINDS, "seen_only", "none")}
_KINDS |= dict.fromkeys(("breakfast", "lunch", "dinner"), "meal")
# Excel writes TRUE and FALSE in the language of its locale.
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"), False)


@dataclass(frozen=True)
class CodedEpisode:
    """`start` and `end` are in the participant's local time, unless they have a UTC offset."""

    source_location: str
    participant_id: str
    start: datetime
    end: datetime
    kind: str
    """One of `CONSUMED_KINDS`, or `seen_only` or `none` for a time in which nothing was consumed."""
    sure: bool = True

    @property
    def is_whole_day(self) -> bool:
        """Whether the row has dates without times of day."""
        return self.start.time() == time.min and self.end.time() == time.max


def read_coded_episodes(file_name: str, data: bytes, reader: LogReader) -> list[CodedEpisode]:
    """Return the episodes in the CSV `data`, which codes days of the log `reader`. `file_name` is for messages.

    A date such as 07/06/2026 is read by the log's `date_order`, or else in the only order that fits the log's days.
    """
    runs = reader.query("select settings from runs order by run_id desc limit 1").to_pylist()
    date_order = json.loads(runs[0]["settings"]).get("date_order") if runs else None
    try:
        return _parse_file(file_name, data, date_order)
    except PlatelogError as error:
        if isinstance(error.__cause__, AmbiguousDateError) and not date_order:
            readings = _find_readings_on_logged_days(file_name, data, reader)
            if len(readings) == 1:
                return list(readings.pop())
        raise


def _find_readings_on_logged_days(file_name: str, data: bytes, reader: LogReader) -> set[tuple[CodedEpisode, ...]]:
    """Return the distinct readings of `data`, over all date orders, whose episodes all start on a date with frames."""
    logged_dates = {(row["participant_id"], row["date"]) for row in reader.query(_CALENDAR_DATES_SQL).to_pylist()}
    readings = set()
    for date_order in get_args(DateOrder):
        with suppress(PlatelogError):
            episodes = _parse_file(file_name, data, date_order)
            if all((episode.participant_id, episode.start.date()) in logged_dates for episode in episodes):
                readings.add(tuple(episodes))
    return readings


def _parse_file(file_name: str, data: bytes, date_order: DateOrder | None) -> list[CodedEpisode]:
    rows = parse_sheet(file_name, data, _COLUMNS, _REJECTED_HEADINGS, date_order=date_order).rows
    if not rows:
        raise PlatelogError(f"{file_name} has no episodes; expected rows of participant_id, start, end and kind.")
    episodes: dict[tuple, CodedEpisode] = {}
    for episode in map(_parse_episode, rows):
        first = episodes.setdefault((episode.participant_id, episode.start, episode.end, episode.kind), episode)
        if first is not episode:
            raise PlatelogError(f"{episode.source_location} repeats {first.source_location}; expected each once.")
    return list(episodes.values())


def _parse_episode(row: CsvRow) -> CodedEpisode:
    participant_id = row.cells["participant_id"]
    if not participant_id:
        raise PlatelogError(f"{row.source_location} has no participant_id.")
    kind = row.parse_value("kind", _parse_kind)
    if not kind:
        raise PlatelogError(f"{row.source_location} has no kind; expected one of {', '.join(_KINDS)}.")
    start, end = _parse_bounds(row)
    if kind in CONSUMED_KINDS and (_is_date_only(row, "start") or _is_date_only(row, "end")):
        raise PlatelogError(f"{row.source_location} has a {kind} without times; write them like 2026-06-01 13:30.")
    is_sure = row.parse_value("sure", _parse_boolean) is not False
    return CodedEpisode(row.source_location, participant_id, start, end, kind, is_sure)


def _parse_bounds(row: CsvRow) -> tuple[datetime, datetime]:
    """Return the start and the end of `row`. They may be equal, for an episode in a single frame."""
    start, end = ranges.read_bound(row, "start"), ranges.read_bound(row, "end")
    if not (start or end) and row.get_text("date"):
        day = ranges.read_time_range(row)
        start, end = day.start, day.end
    if not (start and end):
        raise PlatelogError(f"{row.source_location} has no {'end' if start else 'start'}.")
    if bool(start.tzinfo) != bool(end.tzinfo):
        raise PlatelogError(
            f"{row.source_location} has a UTC offset in only one of start and end; expected both or none."
        )
    duration = end - start
    has_end_date = has_date(row.get_text("end")) or row.get_text("end_date")
    if not has_end_date and duration < -timedelta(hours=12):  # As from 23:50 to 00:10.
        return start, end + timedelta(days=1)
    if duration < timedelta():
        raise PlatelogError(f"{row.source_location} ends at {end:%F %T}, which is before its start at {start:%F %T}.")
    return start, end


def _is_date_only(row: CsvRow, column: str) -> bool:
    """Return whether the cell in `column` is empty, or is a date without a time of day."""
    text = row.get_text(column)
    return not text or (has_date(text) and parse_sheet_time(text, row.date_orders, is_end=True).time() == time.max)


def _parse_kind(text: str) -> str:
    key = "_".join(text.lower().replace("-", " ").split())
    if key not in _KINDS:
        raise ValueError(f"expected one of {', '.join(_KINDS)}, not {text!r}")
    return _KINDS[key]


def _parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"expected true or false, not {text!r}")
    return _BOOLEANS[text.lower()]
