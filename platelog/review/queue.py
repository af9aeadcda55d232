"""Selects the meals to review, and their order."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, Field

from platelog.analysis.cohort import query_rows
from platelog.review.live_log import LiveLog
from platelog.schemas.corrections import CONFLICT_FLAG
from platelog.schemas.records import Row

PAGE_SIZE = 50
MAX_CANDIDATE_COUNT = 2_000
"""The most that are passed over because they were skipped, or are open in another reviewer's app."""

# The uncertainty of a meal without an interval is a multiple of the mean energy of its kind. An unmeasured meal may
# have anything from zero to twice that mean, and most food that was only seen was not eaten.
_UNMEASURED_UNCERTAINTY_FACTOR = 2
_SEEN_ONLY_UNCERTAINTY_FACTOR = 0.1
_DEFAULT_MEAN_KCAL = 400

MATCHES_PARTICIPANT_SQL = "lower(participant_id) = lower(coalesce($1, participant_id))"
"""$1 is a participant id in any letter case, or null for all."""

_CANDIDATES_SQL = f"""
    with kind_means as (select kind, avg(kcal) as mean_kcal from live_meals group by kind),
    candidates as (
        select *, list_contains(flags, '{CONFLICT_FLAG}') as has_conflict,
            coalesce(
                kcal_high - kcal_low,
                coalesce(mean_kcal, {_DEFAULT_MEAN_KCAL})
                    * if(status = 'unmeasured', {_UNMEASURED_UNCERTAINTY_FACTOR}, {_SEEN_ONLY_UNCERTAINTY_FACTOR})
            ) as uncertainty_kcal,
            review is null or has_conflict as needs_verdict
        from live_meals left join kind_means using (kind)
        where not list_contains(flags, 'pending') and {MATCHES_PARTICIPANT_SQL}
    )
"""
_LISTED_COLUMNS_SQL = (
    "participant_id, meal_id, local_date, local_start, kind, status, kcal, flags, review, reviewed_by,"
    " uncertainty_kcal, needs_verdict"
)


class QueueFilter(BaseModel):
    """Selects one list. Its fields are URL parameters, so that each verdict leads to the list's next meal or day."""

    show: Literal["stake", "audit", "reviewed"] = "stake"
    participant: str = ""
    sample: int = Field(default=50, ge=1, le=1_000_000)
    seed: int = 1
    days: Literal["all", "sample", "fasts"] = "all"
    """The list of days that a sign-off goes on in."""

    @property
    def participant_id(self) -> str | None:
        """The participant to list, or None for all."""
        return self.participant.strip() or None

    def to_url_parameters(self) -> Row:
        return self.model_dump(exclude_defaults=True)

    def build_sql_clauses(self) -> tuple[str, str]:
        """Return the subquery that selects the list from `candidates`, and the expressions that order it."""
        if self.show == "audit":
            random_key = f"md5('{self.seed}/' || meal_id)"
            is_eaten = "if(review is null, status, machine_status) <> 'seen_only'"
            return f"(from candidates where {is_eaten} order by {random_key} limit {self.sample})", random_key
        if self.show == "reviewed":
            return "(from candidates where review is not null)", "reviewed_at desc"
        return "(from candidates where needs_verdict)", "has_conflict desc, uncertainty_kcal desc, meal_id"


def list_queue_page(log: LiveLog, queue_filter: QueueFilter, page_index: int) -> Row:
    """Return one page of `meals`, the list's `total_count`, and the `pending_count` of those that need a verdict."""
    subquery, sort_order = queue_filter.build_sql_clauses()
    counts_sql = f"""
        {_CANDIDATES_SQL}
        select count(*) as total_count, count(*) filter (needs_verdict) as pending_count from {subquery}
    """
    page_sql = f"""
        {_CANDIDATES_SQL}
        select {_LISTED_COLUMNS_SQL} from {subquery}
        order by {sort_order} limit {PAGE_SIZE} offset {page_index * PAGE_SIZE}
    """
    with log.open_tables() as connection:
        (counts,) = query_rows(connection, counts_sql, queue_filter.participant_id)
        return counts | {"meals": query_rows(connection, page_sql, queue_filter.participant_id)}


def find_next_meal(log: LiveLog, queue_filter: QueueFilter, take_meal: Callable[[Row], bool]) -> Row | None:
    """Return the list's first meal that needs a verdict and for which `take_meal` returns True."""
    subquery, sort_order = queue_filter.build_sql_clauses()
    sql = f"""
        {_CANDIDATES_SQL}
        select participant_id, local_date, meal_id from {subquery} where needs_verdict
        order by {sort_order} limit {MAX_CANDIDATE_COUNT}
    """
    with log.open_tables() as connection:
        meals = query_rows(connection, sql, queue_filter.participant_id)
    return next(filter(take_meal, meals), None)
