"""The matches with weighed records as a file of pairs, and as the daily totals that correct a cohort's means."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from platelog.analysis.reader import LogReader
from platelog.analysis.spreadsheets import format_csv
from platelog.analysis.validation import MealMatch, match_records_to_meals, merge_days, summarize_matches
from platelog.analysis.weighed import read_weighed_records
from platelog.schemas.records import Row

_MAX_EXTRA_ENERGY_FRACTION = 0.25
_PROFILE_COLUMNS = ("wave", "site", "sex", "age")


def write_pairs(matches: Sequence[MealMatch], path: Path) -> None:
    """Write a row for each of `matches`. A side that has no meal has 0, and an unknown amount is blank."""
    columns = next(match.records[0].amounts for match in matches if match.records)
    rows = []
    for match in matches:
        row = {
            "participant_id": match.participant_id,
            "local_date": match.local_date,
            **{column: match.profile.get(column) for column in _PROFILE_COLUMNS},
            "outcome": match.outcome,
            "weighed_time": min((record.start.isoformat() for record in match.records), default=None),
            "logged_time": min((meal["local_start"].isoformat() for meal in match.meals), default=None),
            "meal_ids": " ".join(meal["meal_id"] for meal in match.meals),
        }
        for column in columns:
            row[f"weighed_{column}"] = _sum_known([record.amounts[column] for record in match.records])
            row[f"logged_{column}"] = _sum_known([meal[column] for meal in match.meals])
        rows.append(row)
    rows.sort(key=lambda row: (row["participant_id"], row["weighed_time"] or row["logged_time"]))
    path.write_text(format_csv([rows[0].keys(), *(row.values() for row in rows)]), encoding="utf-8", newline="")


def load_weighed_days(reader: LogReader, path: Path) -> tuple[dict[tuple[str, date], Row], list[str]]:
    """Return the weighed totals by participant id and date, and warnings about what they are taken to be."""
    matches = match_records_to_meals(reader, read_weighed_records(str(path), path.read_bytes()))
    totals_by_day = {
        (day.participant_id, day.local_date): {
            column: _sum_known([record.amounts[column] for record in day.records]) for column in day.records[0].amounts
        }
        for day in merge_days(matches)
    }
    summary = summarize_matches(matches)
    assert summary.total is not None
    warnings = []
    if summary.fitted:
        warnings.append("The calibration was fitted to some of these meals, so the interval is too narrow.")
    if summary.total.components["extra"].logged_kcal > _MAX_EXTRA_ENERGY_FRACTION * summary.total.logged_kcal:
        warnings.append(
            f"{summary.extra:,} logged meals have no record. The correction needs days that were weighed whole."
        )
    return totals_by_day, warnings


def _sum_known(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))
