"""Counts the cohort's participants and days. In an anonymous report, a suppressed count is None."""

from collections.abc import Callable, Sequence

from duckdb import DuckDBPyConnection

from platelog.analysis.cohort import FLOW_STEPS, HEI_STANDARD_SQL, count_withdrawals, count_without_card, query_rows
from platelog.analysis.disclosure import CountSuppressor
from platelog.analysis.reader import LogReader
from platelog.schemas.records import Row
from platelog.schemas.tables import INVALID_REASONS

PARTICIPANT_WAVES_SQL = f"""
    select participant_id, wave, site, valid_days, needs_review, mean_kcal, healthiness, hei_total,
        {HEI_STANDARD_SQL} as hei_standard
    from participants
"""
_FLOW_COLUMNS_SQL = ", ".join(f"{condition} as is_{step}" for step, condition in FLOW_STEPS.items())
_DAYS_SQL = f"select participant_id, wave, invalid_reason, wear_hours, {_FLOW_COLUMNS_SQL} from days"


class CohortCounter:
    """Counts participants and days. All counts of one unit share a suppressor, since a reader can subtract them."""

    def __init__(self, reader: LogReader, connection: DuckDBPyConnection, min_participants: int) -> None:
        self.min_participants = min_participants
        self.is_anonymous = min_participants > 1
        self.participant_waves = query_rows(connection, PARTICIPANT_WAVES_SQL)
        self.days = query_rows(connection, _DAYS_SQL)
        self.day_suppressor = create_suppressor(self.days, min_participants)
        self._withdrawals = count_withdrawals(reader)
        # Those who withdrew wholly or have no card have no rows, so a number represents each: negative for no card.
        logged_ids = {row["participant_id"] for row in self.participant_waves}
        self._enrolled_ids = [*logged_ids, *range(-count_without_card(connection), self._withdrawals.wholly)]
        self._participant_suppressor = CountSuppressor(self._enrolled_ids, min_participants)

    def count_participants(self, predicate: Callable[[Row], object], rows: Sequence[Row] | None = None) -> int | None:
        """Return how many participants have one of `rows`, by default `participant_waves`, that meets `predicate`."""
        if rows is None:
            rows = self.participant_waves
        matching_ids = {row["participant_id"] for row in rows if predicate(row)}
        selection = [participant_id in matching_ids for participant_id in self._enrolled_ids]
        return self._participant_suppressor.publish_count(selection)

    def count_days(self, predicate: Callable[[Row], object]) -> int | None:
        """Return how many days meet `predicate`."""
        return self.day_suppressor.publish_count([bool(predicate(day)) for day in self.days])

    def count_flow_step(self, step: str) -> Row:
        """Return the participants and days at `step`, a key of `FLOW_STEPS`."""
        if step == "enrolled":
            participant_count = self._participant_suppressor.publish_count(True)
        else:
            participant_count = self.count_participants(lambda day: day[f"is_{step}"], self.days)
        return {"participants": participant_count, "days": self.count_days(lambda day: day[f"is_{step}"])}

    def count_analysed_days(self, wave: str, participant_ids: set[str]) -> int | None:
        return self.count_days(
            lambda day: day["is_analysed"] and day["wave"] == wave and day["participant_id"] in participant_ids
        )

    def count_withdrawn_participants(self) -> Row:
        """Return how many participants withdrew `wholly`, and how many `from_date`."""
        enrolled_count = len(self._enrolled_ids)
        from_date_count = self._withdrawals.from_date
        has_small_group = 0 < min(from_date_count, enrolled_count - from_date_count) < self.min_participants
        is_small_cohort = 0 < enrolled_count < self.min_participants
        is_wholly_withdrawn = [isinstance(key, int) and key >= 0 for key in self._enrolled_ids]
        return {
            "wholly": self._participant_suppressor.publish_count(is_wholly_withdrawn),
            "from_date": None if has_small_group or is_small_cohort else from_date_count,
        }

    def count_without_card(self) -> int | None:
        return self._participant_suppressor.publish_count(
            [isinstance(key, int) and key < 0 for key in self._enrolled_ids]
        )

    def count_invalid_days(self) -> dict[str, int | None]:
        """Return the number of days for each `invalid_reason` that is not known to have none."""
        counts = {
            reason: self.day_suppressor.publish_count([day["invalid_reason"] == reason for day in self.days])
            for reason in INVALID_REASONS
        }
        return {reason: count for reason, count in counts.items() if count != 0}


def create_suppressor(rows: Sequence[Row], min_participants: int) -> CountSuppressor:
    """Return a suppressor over `rows`. A row that stands for a group has that group's size in `row_count`."""
    weights = [row.get("row_count", 1) for row in rows]
    return CountSuppressor([row["participant_id"] for row in rows], min_participants, weights)
