"""`platelog stats`: one row for each group of participants and each measure. docs/statistics.md defines the columns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from platelog.analysis.cohort import load_day_sample
from platelog.analysis.reader import LogReader
from platelog.analysis.statistics.cohort_days import MEASURES, CohortDays
from platelog.analysis.statistics.correction import correct_mean
from platelog.analysis.statistics.datasets import Columns, Dataset, find_partly_unknown
from platelog.analysis.statistics.imputation import Meals
from platelog.analysis.statistics.references import Reference, compute_machine_values
from platelog.analysis.statistics.usual_intake import PERCENTILES
from platelog.errors import PlatelogError
from platelog.schemas.tables import DAYS

_DATASET_COLUMNS = (
    *("n", "mean", "sd", "ci_low", "ci_high", "days", "per_1000_kcal", "per_1000_kcal_low", "per_1000_kcal_high"),
    *(f"usual_p{percentile}" for percentile in PERCENTILES),
    *("change_from", "change_to", "change_n", "change", "change_low", "change_high"),
)
_COLUMN_NAMES = (
    *("measure", "unit", *_DATASET_COLUMNS),
    *(f"imputed_{name}" for name in _DATASET_COLUMNS),
    *("reference", "reference_days", "machine_mean", "corrected_mean", "corrected_ci_low", "corrected_ci_high"),
    *("days_to_halve", "days_to_halve_correction"),
)
# These also apply with the prefix imputed_.
_COUNT_COLUMNS = ("n", "days", "change_n", "reference_days", "days_to_halve", "days_to_halve_correction")
_TEXT_COLUMNS = ("measure", "unit", "change_from", "change_to", "reference")
_UNITS = {column.name: column.unit for column in DAYS.columns}


@dataclass(frozen=True)
class CohortStatistics:
    table: pa.Table
    notes: list[str]
    """What a reader must know of the reference days."""


def compute_statistics(
    reader: LogReader,
    group_columns: Sequence[str] = (),
    weighed_path: Path | None = None,
    weight_column: str | None = None,
    measures: Sequence[str] = MEASURES,
    connection: DuckDBPyConnection | None = None,
) -> CohortStatistics:
    """Return the statistics of each group of `group_columns`. `connection` is a snapshot of `reader` to use.

    The means are corrected by the weighed records in `weighed_path`, or else by the signed-off days of the sample.
    `weight_column` is one of the study's own columns, with each participant's sampling weight. Energy is
    always among the `measures`.
    """
    for column in set(group_columns) & set(_COLUMN_NAMES):
        raise PlatelogError(f"The results have a column {column!r}. To group by yours, rename it in participants.csv.")
    connection = connection or reader.duckdb("days", "meals", "participants")
    days = CohortDays.from_connection(connection, group_columns, weight_column)
    meals = Meals.from_connection(connection, days)
    reference = None
    if weighed_path:
        from platelog.analysis.weighed_days import load_weighed_days  # Slow to import.

        totals_by_day, warnings = load_weighed_days(reader, weighed_path)
        reference = Reference.from_weighed(days, totals_by_day)
        reference.notes.extend(warnings)
    elif sample := load_day_sample(reader):
        reference = Reference.from_sample(days, sample)
    columns = np.flatnonzero(np.isin(MEASURES, ["kcal", *measures]))

    def estimate_imputed() -> Iterator[Columns]:
        for group in Dataset.from_imputation(days, columns, meals).estimate_groups():
            yield {f"imputed_{name}": values for name, values in group.items()}

    steps = (
        Dataset.from_valid_days(days, columns).estimate_groups(),
        estimate_imputed(),
        _estimate_corrected(days, columns, meals, reference),
    )
    with ThreadPoolExecutor(2) as executor:  # NumPy releases the GIL.
        results = executor.map(np.errstate(all="ignore")(lambda step: list(step)), steps)
        groups = [observed | imputed | corrected for observed, imputed, corrected in zip(*results, strict=True)]
    table = _build_table(days, group_columns, [MEASURES[column] for column in columns], groups)
    return CohortStatistics(table, reference.notes if reference else [])


def _estimate_corrected(
    days: CohortDays, columns: np.ndarray, meals: Meals, reference: Reference | None
) -> Iterator[Columns]:
    unmeasured_counts = meals.count_unmeasured(len(days.values))
    for group_index in range(len(days.group_keys)):
        day_indices = np.flatnonzero(days.group_indices == group_index)
        if not (reference and len(day_indices)):
            yield {}
            continue
        machine = compute_machine_values(days, day_indices, unmeasured_counts)[:, columns]
        machine[:, find_partly_unknown(days, day_indices, columns, machine)] = np.nan
        reference_days = reference.select_group(days, day_indices, unmeasured_counts)
        reference_days = reference_days._replace(values=reference_days.values[:, columns])
        corrected = correct_mean(
            machine, days.participant_indices[day_indices], reference_days, days.weights_by_participant
        )
        estimate = corrected.estimate
        if reference.has_unreviewed_stratum(day_indices):
            estimate = estimate._replace(mean=np.full(len(columns), np.nan))
        is_corrected = ~np.isnan(estimate.mean)
        yield {
            "reference": np.where(is_corrected, reference.name, np.array(None)),
            "reference_days": corrected.day_counts,
            "machine_mean": corrected.machine_mean,
            "days_to_halve": np.where(is_corrected, corrected.days_to_halve, np.nan),
            "days_to_halve_correction": np.where(is_corrected, corrected.days_to_halve_correction, np.nan),
            **estimate.to_columns("corrected_mean", "corrected_ci_"),
        }


def _build_table(
    days: CohortDays, group_columns: Sequence[str], measures: Sequence[str], groups: Sequence[Columns]
) -> pa.Table:
    labels = {"measure": np.array(measures), "unit": np.array([_UNITS[measure] for measure in measures])}
    arrays = {
        column: pa.array([key[index] for key in days.group_keys for _ in measures], pa.string())
        for index, column in enumerate(group_columns)
    }
    for name in _COLUMN_NAMES:
        missing = np.full(len(measures), None)
        cells = [cell for group in groups for cell in (labels | group).get(name, missing).tolist()]
        if name.removeprefix("imputed_") in _TEXT_COLUMNS:
            arrays[name] = pa.array(cells, pa.string())
        else:
            numbers = np.array(cells, float)
            arrays[name] = pa.array(numbers, mask=~np.isfinite(numbers)).cast(
                pa.int64() if name.removeprefix("imputed_") in _COUNT_COLUMNS else pa.float64()
            )
    return pa.table(arrays)
