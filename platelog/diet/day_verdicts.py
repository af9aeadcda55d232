"""Reviewers' verdicts on whole days: a confirmed fast, and the sign-off of a day that was looked through."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date

from platelog.diet.anchors import select_anchors
from platelog.diet.days import group_by_date, list_amounts, sum_amounts, summarize_intake
from platelog.diet.imputation import is_unmeasured_eating
from platelog.schemas.corrections import CONFLICT_FLAG, Correction, Verdict, get_active_corrections
from platelog.schemas.records import FrameRow, Row
from platelog.schemas.settings import Settings
from platelog.schemas.tables import DAYS

_MAX_UNREVIEWED_WEAR_HOURS = 0.25
_REVIEW_COLUMNS = [name for name in DAYS.schema.names if name.startswith(("machine_", "signed_off_", "changed_"))]


def create_day_verdict(
    participant_id: str, frames: Sequence[FrameRow], reviewer: str, verdict: Verdict, wear_hours: float | None = None
) -> Correction:
    """Return the correction with `verdict` on a day. `frames` are all of that day's, in time order."""
    return Correction(
        who=reviewer,
        participant_id=participant_id,
        local_date=frames[0].local_date,
        verdict=verdict,
        scope="day",
        anchors=select_anchors(frames, frames[0].captured_at),
        duration=frames[-1].captured_at - frames[0].captured_at,
        wear_hours=wear_hours,
    )


def locate_day_verdicts(
    corrections: Sequence[Correction], frame_dates: Mapping[str, date], verdict: Verdict
) -> dict[date, Correction]:
    """Return the latest active correction with `verdict` of each date. `frame_dates` has the local date by frame id.

    It belongs to the date that has more than half of its anchors, so it follows a corrected clock or zone, and an
    update of one date needs only that date's frames.
    """
    located: dict[date, Correction] = {}
    for correction in get_active_corrections(corrections):
        if correction.verdict != verdict:
            continue
        anchor_counts = Counter(frame_dates[frame_id] for frame_id in correction.anchors if frame_id in frame_dates)
        for local_date, count in anchor_counts.items():
            if count > len(correction.anchors) / 2:
                located[local_date] = correction
    return located


def has_changed_since(sign_off: Correction, wear_hours: float, meals: Sequence[Row]) -> bool:
    """Return whether a day with `wear_hours` and `meals` holds what the reviewer of `sign_off` did not see."""
    has_new_frames = wear_hours - (sign_off.wear_hours or 0) > _MAX_UNREVIEWED_WEAR_HOURS
    return has_new_frames or any(
        CONFLICT_FLAG in meal["flags"] or (meal["status"] != "seen_only" and not meal.get("review")) for meal in meals
    )


def add_review_columns(
    days: Sequence[Row],
    meals: Sequence[Row],
    machine_meals: Sequence[Row],
    machine_items: Sequence[Row],
    sign_offs: Mapping[date, Correction],
    settings: Settings,
) -> list[Row]:
    """Return `days` with their sign-offs and, where a reviewer has acted, the totals of the models alone."""
    meals_by_date, machine_meals_by_date, machine_items_by_date = map(
        group_by_date, (meals, machine_meals, machine_items)
    )
    rows = []
    for day in days:
        local_date = day["local_date"]
        row = {column: value for column, value in day.items() if column not in _REVIEW_COLUMNS}
        day_meals, day_machine_meals = meals_by_date[local_date], machine_meals_by_date[local_date]
        if sign_off := sign_offs.get(local_date):
            has_changed = has_changed_since(sign_off, day["wear_hours"], day_meals)
            row |= {
                "signed_off_by": sign_off.who,
                "signed_off_at": sign_off.when,
                "changed_since_sign_off": has_changed,
            }
        if sign_off or day["fast_confirmed_by"] or day_meals != day_machine_meals:
            totals = sum_amounts(machine_items_by_date[local_date])
            machine_day = summarize_intake(day["wear_hours"], day_machine_meals, totals, settings)
            row |= {f"machine_{column}": machine_day.get(column) for column in ("valid", "meals", "grams", "kcal")}
            row["machine_unmeasured_meals"] = sum(map(is_unmeasured_eating, day_machine_meals))
            row["machine_measured"] = list_amounts(totals)
        rows.append(row)
    return rows
