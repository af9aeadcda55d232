"""Selects the days to review: all of them, those of the audit's sample, or those without eating."""

from collections.abc import Callable

import pyarrow as pa

from platelog.analysis.cohort import query_rows
from platelog.review.live_log import LiveLog
from platelog.review.queue import MATCHES_PARTICIPANT_SQL, MAX_CANDIDATE_COUNT, PAGE_SIZE
from platelog.schemas.records import Row
from platelog.store.day_samples import DaySample

_NEEDS_SIGN_OFF_SQL = "(signed_off_by is null or changed_since_sign_off)"
_COLUMNS_SQL = f"""
    participant_id, local_date, wear_hours, first_wear, last_wear, meals, kcal, invalid_reason, list_contains(flags,
    'no_eating') as has_no_eating, fast_confirmed_by, signed_off_by, {_NEEDS_SIGN_OFF_SQL} as needs_sign_off
"""
# For each list, its rows and the expressions that order them.
_CLAUSES_SQL = {
    "all": ("live_days where true", "participant_id, local_date"),
    "sample": ("live_days join sample using (participant_id, local_date) where true", "position"),
    "fasts": (
        "live_days where list_contains(flags, 'no_eating') and invalid_reason is distinct from 'short_wear'",
        "participant_id, local_date",
    ),
}
_SAMPLE_SCHEMA = pa.schema(
    {"participant_id": pa.string(), "local_date": pa.date32(), "position": pa.int64(), "stratum": pa.string()}
)


def list_days_page(
    log: LiveLog, list_name: str, sample: DaySample | None, participant_id: str | None, page_index: int
) -> Row:
    """Return one page of `days`, the list's `total_count`, the `pending_count` that needs a sign-off, and `strata`."""
    source, order = _CLAUSES_SQL[list_name]
    source += f" and {MATCHES_PARTICIPANT_SQL}"
    counts = f"count(*) as total_count, count(*) filter {_NEEDS_SIGN_OFF_SQL} as pending_count"
    with log.open_tables() as connection:
        connection.register("sample", _convert_sample(sample))
        (page,) = query_rows(connection, f"select {counts} from {source}", participant_id)
        page_sql = (
            f"select {_COLUMNS_SQL} from {source} order by {order} limit {PAGE_SIZE} offset {page_index * PAGE_SIZE}"
        )
        strata_sql = f"select stratum, {counts} from {source} group by all order by all"
        return page | {
            "days": query_rows(connection, page_sql, participant_id),
            "strata": query_rows(connection, strata_sql, participant_id) if list_name == "sample" else [],
        }


def find_next_day(
    log: LiveLog, list_name: str, sample: DaySample | None, participant_id: str | None, take_day: Callable[[Row], bool]
) -> Row | None:
    """Return the first day of the list that needs a sign-off and for which `take_day` returns True."""
    source, order = _CLAUSES_SQL[list_name]
    sql = f"""
        select participant_id, local_date from {source} and {MATCHES_PARTICIPANT_SQL} and {_NEEDS_SIGN_OFF_SQL}
        order by {order} limit {MAX_CANDIDATE_COUNT}
    """
    with log.open_tables() as connection:
        connection.register("sample", _convert_sample(sample))
        days = query_rows(connection, sql, participant_id)
    return next(filter(take_day, days), None)


def _convert_sample(sample: DaySample | None) -> pa.Table:
    rows = [
        {
            "participant_id": day.participant_id,
            "local_date": day.local_date,
            "position": position,
            "stratum": ", ".join(value or "unknown" for value in day.stratum),
        }
        for position, day in enumerate(sample.days if sample else ())
    ]
    return pa.Table.from_pylist(rows, _SAMPLE_SCHEMA)
