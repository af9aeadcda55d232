"""Builds the template context of the cohort's page. In an anonymous report, a suppressed count is None."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from duckdb import DuckDBPyConnection

from platelog.analysis.cohort import (
    get_provenance,
    list_waves,
    query_count,
    query_rows,
)
from platelog.analysis.disclosure import MIN_PARTICIPANTS, CountSuppressor
from platelog.analysis.reader import LogReader
from platelog.analysis.validation import CRITERIA, ValidationSummary, load_validation
from platelog.report import charts
from platelog.report.counts import CohortCounter, create_suppressor
from platelog.report.diet import DietSummary
from platelog.schemas.records import Row
from platelog.schemas.tables import SHARDED_TABLES

_MAX_CHECKED_FRAMES = 100_000
# Fixed, so that no bin edge derives from one participant's value.
_WEAR_HOURS_GRID = range(1, 25)

_MEAL_COUNTS_SQL = "select participant_id, status, review, count(*) as row_count from meals group by all"
_MODEL_VERSIONS_SQL = "select distinct model_version from meals where model_version is not null order by all"
_FILE_COUNTS_SQL = """
    select participant_id, 'frames' as kind, null as reason, count(*) as row_count from frames group by all
    union all select participant_id, 'rejected', reason, count(*) from rejects group by all
    union all select participant_id, 'skipped', null, count(*) from skipped group by all
"""


def build_cohort_context(reader: LogReader, connection: DuckDBPyConnection, is_anonymous: bool) -> Row:
    """Return the variables of the cohort's template.

    If `is_anonymous`, they hold no id, date or path, and no figure of fewer than `MIN_PARTICIPANTS` participants.
    """
    min_participants = MIN_PARTICIPANTS if is_anonymous else 1
    provenance = get_provenance(connection)
    counter = CohortCounter(reader, connection, min_participants)
    # Counts that are requested first are the last to be suppressed.
    flow = {"analysed": counter.count_flow_step("analysed")}
    diet = DietSummary(reader, connection, counter)
    flow["enrolled"] = counter.count_flow_step("enrolled")
    withdrawn = counter.count_withdrawn_participants()
    without_card_count = counter.count_without_card()
    flow |= {step: counter.count_flow_step(step) for step in ("worn", "worn_enough", "complete")}
    screened_count = counter.count_participants(lambda row: row["needs_review"] is not None)
    flagged_count = None if screened_count is None else counter.count_participants(lambda row: row["needs_review"])
    invalid_day_counts = counter.count_invalid_days()
    validation = load_validation(reader)
    published_counts = [step["participants"] for step in flow.values()]
    published_counts += [wave["participant_count"] for wave in diet.waves]
    return {
        "is_anonymous": is_anonymous,
        "min_participants": min_participants,
        "provenance": provenance,
        "model_versions": [row["model_version"] for row in query_rows(connection, _MODEL_VERSIONS_SQL)],
        "flow": flow,
        "withdrawn": withdrawn,
        "without_card_count": without_card_count,
        "has_multiple_waves": len({row["wave"] for row in counter.participant_waves}) > 1,
        "screening": {"screened": screened_count, "flagged": flagged_count},
        "invalid_day_counts": invalid_day_counts,
        **diet.build_context(),
        "wear_charts": list(
            _iter_wear_charts(counter, diet.waves, provenance.get("settings", {}).get("valid_day_hours"))
        ),
        "checks": _run_checks(connection, is_anonymous),
        "validation": validation and _summarize_validation(validation, published_counts, min_participants),
        "validation_criteria": CRITERIA,
        **_count_meals(connection, min_participants),
        **_count_files(connection, min_participants),
    }


def list_participant_rows(connection: DuckDBPyConnection) -> list[Row]:
    """Return the rows of `participants`, sorted by id and then by time."""
    sql = "from participants order by participant_id, list_position(?::varchar[], wave)"
    return query_rows(connection, sql, list_waves(connection))


def _count_by_column(suppressor: CountSuppressor, rows: Sequence[Row], column: str) -> dict[str, int | None]:
    """Return the count of each non-null value of `column`, largest first and the suppressed last."""
    values = sorted({row[column] for row in rows} - {None})
    counts = {value: suppressor.publish_count([row[column] == value for row in rows]) for value in values}
    return dict(sorted(counts.items(), key=lambda item: -(item[1] or 0)))


def _count_meals(connection: DuckDBPyConnection, min_participants: int) -> Row:
    groups = query_rows(connection, _MEAL_COUNTS_SQL)
    suppressor = create_suppressor(groups, min_participants)
    return {
        "meal_counts": _count_by_column(suppressor, groups, "status"),
        "review_counts": _count_by_column(suppressor, groups, "review"),
    }


def _count_files(connection: DuckDBPyConnection, min_participants: int) -> Row:
    groups = query_rows(connection, _FILE_COUNTS_SQL)
    suppressor = create_suppressor(groups, min_participants)
    file_counts = {
        kind: suppressor.publish_count([group["kind"] == kind for group in groups])
        for kind in ("frames", "rejected", "skipped")
    }
    return {"file_counts": file_counts, "reject_counts": _count_by_column(suppressor, groups, "reason")}


def _iter_wear_charts(counter: CohortCounter, waves: Sequence[Row], valid_day_hours: float | None) -> Iterator[Row]:
    """Yield the histogram of wear time in each of `waves`, unless it has no day or is suppressed."""
    all_hours = [day["wear_hours"] for day in counter.days]
    for wave in waves:
        hours = np.where([day["wave"] == wave["wave"] for day in counter.days], all_hours, np.nan)
        if counter.is_anonymous:
            bins = counter.day_suppressor.publish_histogram(hours, _WEAR_HOURS_GRID)
            figure = bins and charts.draw_binned_histogram(*bins, "Hours worn", "Days")
        else:
            values = hours[~np.isnan(hours)].tolist()
            figure = values and charts.draw_histogram(values, all_hours, "Hours worn", "Days", valid_day_hours)
        if figure:
            yield {"wave": wave["wave"], "svg": charts.render_svg(figure)}


def _summarize_validation(
    validation: ValidationSummary, published_counts: Sequence[int | None], min_participants: int
) -> Row:
    """Return the figures of `validation` that rest on `min_participants` participants, also after subtraction.

    `published_counts` are the other counts of participants on the page.
    """
    total = validation.total
    agreement = validation.agreement
    summary = {"is_validated": validation.is_validated, "is_outdated": total is None, "made_on": validation.made_on}
    summary["is_fitted"] = bool(validation.fitted)
    if min_participants == 1:
        return summary | {
            "participants": validation.participants,
            "total": total,
            "agreement": agreement,
            "details": validation,
        }
    summary |= {"details": None, "made_on": None, "participants": None, "total": None, "agreement": {}}
    if total is None or validation.participants < min_participants:
        return summary
    if any(0 < abs(validation.participants - count) < min_participants for count in filter(None, published_counts)):
        # The cohort's intake minus that of the compared participants would reveal the intake of the few others.
        return summary | {"total": replace(total, components={})}
    summary["participants"] = validation.participants
    if any(0 < component.participants < min_participants for component in total.components.values()):
        # The other components and the agreement could be subtracted from the total.
        return summary | {"total": replace(total, components={})}
    complete_agreement = {
        column: statistics for column, statistics in agreement.items() if statistics.meals == agreement["kcal"].meals
    }
    return summary | {"total": total, "agreement": complete_agreement}


def _run_checks(connection: DuckDBPyConnection, is_anonymous: bool) -> Row:
    """Return the violations of `platelog check`. A large log would take minutes, so only a sample of it is checked."""
    shuffled_ids_sql = "select distinct participant_id from participants order by md5(participant_id)"
    participant_ids = [row["participant_id"] for row in query_rows(connection, shuffled_ids_sql)]
    if not participant_ids:
        return {"is_sample": False, "violations": []}
    from platelog.schemas.constraints import validate_tables

    frame_count = query_count(connection, "select count(*) from frames")
    sample_size = max(1, len(participant_ids) * _MAX_CHECKED_FRAMES // (frame_count + 1))
    tables = {}
    for table in SHARDED_TABLES:
        sql = f"from {table.name} where participant_id in ? or participant_id is null"
        relation = connection.sql(sql, params=[participant_ids[:sample_size]])
        tables[table.name] = relation.to_arrow_table().select(table.schema.names).cast(table.schema)
    violations = [
        f"{violation.table}: expected that {violation.constraint}" if is_anonymous else str(violation)
        for violation in validate_tables(tables)
    ]
    return {"is_sample": sample_size < len(participant_ids), "violations": violations}
