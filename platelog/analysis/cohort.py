"""Cohort-level queries that reports and exports share: a consistent snapshot, the participant flow and provenance."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Any

from duckdb import DuckDBPyConnection
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from platelog.analysis.reader import LogReader, translate_duckdb_errors
from platelog.errors import PlatelogError
from platelog.schemas.nutrients import HEI_2020, HEI_COMPONENTS
from platelog.schemas.records import Row
from platelog.store.day_samples import DaySample, load_sample
from platelog.store.serialization import read_record
from platelog.store.withdrawals import load_withdrawal_dates

MANIFEST_FILE_NAME = "manifest.json"

_VERSION_COLUMNS = ("code_version", "screen_version", "food_version", "catalogue_version", "log_format")
_MAX_SNAPSHOT_ATTEMPTS = 8
_SNAPSHOT_RETRY_SECONDS = 0.25
_ENERGY_TOLERANCE_KCAL = 0.01

_IS_WORN_SQL = "(wear_hours > 0 or valid)"
FLOW_STEPS = {
    "enrolled": "true",
    "worn": _IS_WORN_SQL,
    "worn_enough": "invalid_reason is distinct from 'short_wear'",
    "complete": "invalid_reason is distinct from 'short_wear' and complete",
    "analysed": "valid",
}
"""The SQL condition on `days` for each step of the participant flow. Each step is a subset of the previous one."""

_HEI_COLUMNS_SQL = ", ".join(component.name for component in HEI_COMPONENTS)
HEI_STANDARD_SQL = f"coalesce(hei_standard, if(coalesce({_HEI_COLUMNS_SQL}) is not null, '{HEI_2020}', null))"
"""A row's `hei_standard`. Logs that predate that column were scored with HEI-2020."""

AGE_GROUP_SQL = """
    case when age < 5 then '0-4' when age < 18 then '5-17' when age < 40 then '18-39' when age < 65 then '40-64'
        when age >= 65 then '65+' end
"""
_WAVES_SQL = """
    with starts as (
        select wave, min(local_date) as first_date, count(*) over (partition by participant_id) > 1 as is_repeated,
            min(local_date) - min(min(local_date)) over (partition by participant_id) as day_offset
        from days group by participant_id, wave
    )
    select wave from (select distinct wave from participants) left join starts using (wave) group by wave
    order by avg(day_offset) filter (is_repeated) nulls last, min(first_date) nulls last, try_cast(wave as double), wave
"""
_COUNT_INCONSISTENT_PARTICIPANTS_SQL = f"""
    select count(*)
    from (select participant_id, sum(kcal) as item_kcal from items group by all)
    full join (select participant_id, sum(kcal) as meal_kcal from meals group by all) using (participant_id)
    full join (
        select participant_id, sum(kcal_measured) as day_kcal, sum(kcal) filter (valid) as valid_day_kcal
        from days group by all
    ) using (participant_id)
    full join (
        select participant_id, sum(mean_kcal * valid_days) as participant_kcal from participants group by all
    ) using (participant_id)
    where abs(coalesce(item_kcal, 0) - coalesce(meal_kcal, 0)) + abs(coalesce(meal_kcal, 0) - coalesce(day_kcal, 0))
        + abs(coalesce(valid_day_kcal, 0) - coalesce(participant_kcal, 0)) > {_ENERGY_TOLERANCE_KCAL}
"""


@dataclass(frozen=True)
class WithdrawalCounts:
    """The number of participants who withdrew. Only those who withdrew from a date still have rows.

    The field names are keys of the export manifest.
    """

    wholly: int = 0
    from_date: int = 0


@dataclass(frozen=True)
class _ExportManifest:
    """The part of an export's manifest that is read back."""

    withdrawn: WithdrawalCounts = WithdrawalCounts()
    sample: DaySample | None = None


class InconsistentSnapshotError(PlatelogError):
    """A writer has replaced some of a participant's tables, but not yet the others."""


@retry(
    retry=retry_if_exception_type(InconsistentSnapshotError),
    stop=stop_after_attempt(_MAX_SNAPSHOT_ATTEMPTS),
    wait=wait_fixed(_SNAPSHOT_RETRY_SECONDS),
    reraise=True,
)
def open_consistent_snapshot(reader: LogReader) -> DuckDBPyConnection:
    """Return a connection to a snapshot in which each participant's energy totals are equal across the tables."""
    connection = reader.duckdb()
    inconsistent_count = query_count(connection, _COUNT_INCONSISTENT_PARTICIPANTS_SQL)
    if inconsistent_count:
        raise InconsistentSnapshotError(
            f"The tables of {reader.directory.name} disagree on {inconsistent_count:,} participant(s). "
            "Let the run finish, or start it again; `platelog check` has the details."
        )
    return connection


def query_rows(connection: DuckDBPyConnection, sql: str, *parameters: Any) -> list[Row]:
    """Return the rows of `sql`, with `parameters` bound to its placeholders."""
    with translate_duckdb_errors():
        return connection.sql(sql, params=parameters).to_arrow_table().to_pylist()


def query_count(connection: DuckDBPyConnection, sql: str, *parameters: Any) -> int:
    """Return the result of `sql`, which must select one row with one count."""
    (row,) = query_rows(connection, sql, *parameters)
    (count,) = row.values()
    return count


def list_waves(connection: DuckDBPyConnection) -> list[str]:
    """Return the waves in time order, which is that within participants: they may have enrolled years apart."""
    waves = query_rows(connection, "select distinct wave from participants")
    return [row["wave"] for row in (query_rows(connection, _WAVES_SQL) if len(waves) > 1 else waves)]


def count_withdrawals(reader: LogReader) -> WithdrawalCounts:
    """Return the withdrawal counts of a log. A Parquet export has them in its manifest."""
    start_dates = list(load_withdrawal_dates(reader.directory).values())
    if start_dates:
        full_withdrawal_count = start_dates.count(date.min)
        return WithdrawalCounts(wholly=full_withdrawal_count, from_date=len(start_dates) - full_withdrawal_count)
    manifest = read_record(reader.directory, MANIFEST_FILE_NAME, _ExportManifest)
    return manifest.withdrawn if manifest else WithdrawalCounts()


def load_day_sample(reader: LogReader) -> DaySample | None:
    """Return the audit's sample of a log, or None without one. A Parquet export has it in its manifest."""
    manifest = read_record(reader.directory, MANIFEST_FILE_NAME, _ExportManifest)
    return load_sample(reader.directory) or (manifest.sample if manifest else None)


def count_participant_flow(connection: DuckDBPyConnection, withdrawals: WithdrawalCounts) -> dict[str, Row]:
    """Return the participants and days at each of `FLOW_STEPS`. The enrolled include those without rows."""
    select_sql = "select count(distinct participant_id) as participants, count(*) as days from days"
    counts = {
        step: query_rows(connection, f"{select_sql} where {condition}")[0] for step, condition in FLOW_STEPS.items()
    }
    participant_count = query_count(connection, "select count(distinct participant_id) from participants")
    counts["enrolled"]["participants"] = participant_count + withdrawals.wholly + count_without_card(connection)
    return counts


def count_without_card(connection: DuckDBPyConnection) -> int:
    """Return how many participants the last run found enrolled, with neither a directory nor a withdrawal."""
    return query_count(connection, "select coalesce(arg_max_null(enrolled_without_card, run_id), 0) from runs")


def get_provenance(connection: DuckDBPyConnection) -> Row:
    """Return the `run_id`, `versions`, `settings` and `calibration` of the last run, or an empty dict without one."""
    runs = query_rows(connection, "from runs order by run_id desc limit 1")
    if not runs:
        return {}
    last_run = runs[0]
    return {
        "run_id": last_run["run_id"],
        "versions": {column: last_run[column] for column in _VERSION_COLUMNS},
        "settings": json.loads(last_run["settings"]),
        "calibration": json.loads(last_run["calibration"] or "null"),
    }


def to_natural_key(text: Any) -> tuple[float, str]:
    """Return a key that sorts 5-17 before 18-39."""
    digits = text[: len(text) - len(text.lstrip("0123456789"))]
    return float(digits or "inf"), text
