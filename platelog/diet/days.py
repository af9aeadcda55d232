"""Builds a participant's rows in `days` from their frames, meals and items."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from math import isnan
from typing import NamedTuple

from platelog.diet.diet_scores import compute_diet_scores, is_mddw_population
from platelog.diet.hei import compute_hei_scores, select_hei_standard
from platelog.schemas.corrections import Correction
from platelog.schemas.enrolment import Participant
from platelog.schemas.local_dates import compute_day_start, compute_local_date
from platelog.schemas.nutrients import CONSTITUENT_NAMES
from platelog.schemas.records import Row, TimedFrame
from platelog.schemas.settings import Settings

_WEAR_HOURS_DECIMALS = 9  # So that the rounding error of a sum cannot put a day under `valid_day_hours`.


class _WearSpan(NamedTuple):
    """A period of wear within one day, in the wearer's time zone."""

    local_date: date
    start: datetime
    end: datetime


def summarize_days(
    participant_id: str,
    timed_frames: Sequence[TimedFrame],
    meals: Iterable[Row],
    items: Iterable[Row],
    settings: Settings,
    participant: Participant | None = None,
    fasts: Mapping[date, Correction] | None = None,
) -> list[Row]:
    """Return a row for each date of `timed_frames`. `fasts` has the reviewers' confirmations of a fast, by date."""
    first_frames = {frame.local_date: frame for frame in reversed(timed_frames)}
    assumed_zone_dates = {frame.local_date for frame in timed_frames if frame.zone_assumed}
    spans_by_date = defaultdict(list)
    for frame in timed_frames:
        for span in _split_wear_by_day(frame):
            spans_by_date[span.local_date].append(span)
    meals_by_date = group_by_date(meals)
    items_by_date = group_by_date(items)

    rows = []
    for local_date, first_frame in sorted(first_frames.items()):
        row = {
            "participant_id": participant_id,
            "local_date": local_date,
            "day_start": datetime.combine(local_date, first_frame.day_starts_at),
            "wave": first_frame.wave,
            "zone_assumed": local_date in assumed_zone_dates,
            **_summarize_wear(spans_by_date[local_date]),
        }
        totals = sum_amounts(items_by_date[local_date])
        fast = fasts.get(local_date) if fasts else None
        wearer = participant and participant.select_wave(first_frame.wave)
        row |= summarize_intake(row["wear_hours"], meals_by_date[local_date], totals, settings, wearer, fast)
        rows.append(row)
    return rows


def build_hei_columns(totals: Row, age_years: float | None = None) -> Row:
    """Return the HEI columns for `totals`, or none for an infant or for 0 kcal, which has no diet quality."""
    standard = select_hei_standard(age_years)
    return {"hei_standard": standard, **compute_hei_scores(totals, standard)} if standard and totals["kcal"] > 0 else {}


def sum_amounts(rows: Sequence[Row]) -> Row:
    """Return the sums of `grams` and of each constituent over `rows`. A sum with an unknown term is None."""
    totals = {}
    for column in ("grams", *CONSTITUENT_NAMES):
        amounts = [row[column] for row in rows]
        totals[column] = None if None in amounts else float(sum(amounts))
    return totals


def list_amounts(totals: Row) -> list[Row]:
    """Return `totals` in the form of the columns `measured` and `machine_measured`."""
    return [{"measure": column, "amount": amount} for column, amount in totals.items()]


def group_by_date(rows: Iterable[Row]) -> dict[date, list[Row]]:
    """Return `rows` by `local_date`. Any other date maps to an empty list."""
    rows_by_date = defaultdict(list)
    for row in rows:
        rows_by_date[row["local_date"]].append(row)
    return rows_by_date


def summarize_intake(
    wear_hours: float,
    occasions: Sequence[Row],
    totals: Row,
    settings: Settings,
    participant: Participant | None = None,
    fast: Correction | None = None,
) -> Row:
    """Return one day's counts, validity and totals. `occasions` are its rows in `meals`."""
    occasions = [occasion for occasion in occasions if occasion["status"] != "seen_only"]
    meals = [occasion for occasion in occasions if occasion["kind"] != "drink"]
    drinks = [occasion for occasion in occasions if occasion["kind"] == "drink"]
    is_complete = all(meal["status"] == "measured" for meal in meals)
    is_worn = wear_hours >= settings.valid_day_hours and bool(wear_hours or occasions)
    has_eaten = not is_complete or any(meal["grams"] for meal in meals)
    if has_eaten or not is_worn:
        fast = None
    failures = {"short_wear": not is_worn, "unmeasured_meal": not is_complete, "no_eating": not (has_eaten or fast)}
    invalid_reason = next((reason for reason, has_failed in failures.items() if has_failed), None)
    unmeasured_drink_count = sum(drink["status"] == "unmeasured" for drink in drinks)
    # The content of an unmeasured drink is unknown, so each may hold energy that the totals lack.
    flags = {"no_eating": (is_worn or wear_hours) and not has_eaten, "unmeasured_drink": unmeasured_drink_count}
    row = {
        "meals": len(meals),
        "drinks": len(drinks),
        "unmeasured_drinks": unmeasured_drink_count,
        "complete": is_complete,
        "valid": invalid_reason is None,
        "invalid_reason": invalid_reason,
        "fast_confirmed_by": fast.who if fast else None,
        "flags": [flag for flag, is_set in flags.items() if is_set],
        "kcal_measured": totals["kcal"],
    }
    has_totals = invalid_reason is None or (invalid_reason == "short_wear" and is_complete and totals["grams"])
    if not has_totals:
        return row | {"measured": list_amounts(totals)}
    participant = participant or Participant()
    return row | totals | build_hei_columns(totals, participant.age) | _build_score_columns(totals, participant)


def _build_score_columns(totals: Row, participant: Participant) -> Row:
    """Return the diet scores of a day, or none for a fast, which has no diet quality."""
    scores = compute_diet_scores(totals, is_mddw_population(participant.sex, participant.age)) if totals["kcal"] else {}
    return {column: None if isnan(score) else float(score) for column, score in scores.items()}


def _split_wear_by_day(frame: TimedFrame) -> Iterator[_WearSpan]:
    """Yield the wear time from `frame` to the next frame, as one span for each local date."""
    if not frame.wear_duration:
        return
    start = frame.local_time
    end = (frame.captured_at + frame.wear_duration).astimezone(start.tzinfo)
    end_date = compute_local_date(end, frame.day_starts_at)
    if end_date > frame.local_date:
        boundary = compute_day_start(end_date, frame.day_starts_at, end.tzinfo).astimezone(end.tzinfo)
        yield _WearSpan(frame.local_date, start, boundary)
        start = boundary
    if _compute_elapsed_hours(start, end):
        yield _WearSpan(end_date, start, end)


def _summarize_wear(spans: Sequence[_WearSpan]) -> Row:
    """Return the wear columns of one day with `spans`, which are in time order."""
    if not spans:
        return {"wear_hours": 0.0}
    wear_hours = sum(_compute_elapsed_hours(span.start, span.end) for span in spans)
    gap_hours = (_compute_elapsed_hours(earlier.end, later.start) for earlier, later in pairwise(spans))
    return {
        "wear_hours": round(wear_hours, _WEAR_HOURS_DECIMALS),
        "first_wear": spans[0].start.replace(tzinfo=None),
        "last_wear": spans[-1].end.replace(tzinfo=None),
        "longest_gap_hours": max(gap_hours, default=0.0),
    }


def _compute_elapsed_hours(start: datetime, end: datetime) -> float:
    """Return `end - start` in hours. Within one zone Python subtracts wall-clock times, which ignores a DST change."""
    return (end.astimezone(UTC) - start.astimezone(UTC)) / timedelta(hours=1)
