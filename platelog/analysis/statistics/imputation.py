"""Multiply imputes the unmeasured meals of incomplete days, assuming that they are missing at random.

A meal's energy is drawn by predictive mean matching, from an approximate Bayesian bootstrap of the measured meals.
Its composition is that of a valid day: one of the participant's own, or else of their site and wave.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from platelog.analysis.statistics.cohort_days import AMOUNTS, KCAL, CohortDays

IMPUTATION_COUNT = 10
_SEED = 0
_NEIGHBOR_COUNT = 10
_PRIOR_MEAL_COUNT = 5  # A participant's own level counts half once they have this many measured meals.
_MEALS_SQL = """
    select day_index, status = 'measured' as is_measured, kcal, kind = 'meal' as is_meal,
        (hour(local_start) >= 11)::int + (hour(local_start) >= 16)::int as time_band
    from meals join day_keys using (participant_id, local_date)
    where kind <> 'drink' and (status = 'unmeasured' or kcal > 0) order by day_index, started_at
"""


@dataclass(frozen=True)
class Meals:
    """The meals and snacks of the cohort's days. The `kcal` of an unmeasured one is NaN."""

    day_indices: np.ndarray
    kcal: np.ndarray
    occasion_indices: np.ndarray
    """A number for each combination of the kind and the time of day."""

    @classmethod
    def from_connection(cls, connection: DuckDBPyConnection, days: CohortDays) -> "Meals":
        keys = days.table.select(["participant_id", "local_date"])
        connection.register("day_keys", keys.append_column("day_index", pa.array(np.arange(len(keys)))))
        table = connection.sql(_MEALS_SQL).to_arrow_table()
        occasion_indices = 2 * table["time_band"].to_numpy() + table["is_meal"].to_numpy()
        return cls(table["day_index"].to_numpy(), table["kcal"].to_numpy(), occasion_indices)

    def count_unmeasured(self, day_count: int) -> np.ndarray:
        return np.bincount(self.day_indices[np.isnan(self.kcal)], minlength=day_count)


def impute_days(days: CohortDays, meals: Meals, day_indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `IMPUTATION_COUNT` completions of the measures of the incomplete days `day_indices`. NaN without donors."""
    random = np.random.default_rng(_SEED)
    is_missing = np.isnan(meals.kcal)
    donor_days = np.flatnonzero(days.get_column("valid") & (days.values[:, KCAL] > 0))
    if is_missing.all():
        yield from [np.full((len(day_indices), days.values.shape[1]), np.nan)] * IMPUTATION_COUNT
        return
    predictions = _predict_kcal(days, meals)
    order = np.argsort(predictions[~is_missing], kind="stable")
    donor_predictions, donor_kcal = predictions[~is_missing][order], meals.kcal[~is_missing][order]
    measured = days.values[day_indices, : len(AMOUNTS)]
    # A day of an earlier release has only its measured energy, so all of its composition is drawn.
    is_energy_only = np.isnan(measured[:, KCAL + 1 :]).all(axis=1)
    known_amounts = np.where(is_energy_only[:, None], 0, measured)
    pool, starts, sizes = _find_donor_pools(days, donor_days, day_indices)
    # Without any valid day, the measured meals of the day itself give the composition.
    source_days = pool if len(pool) else day_indices
    for _ in range(IMPUTATION_COUNT):
        bootstrap = np.repeat(
            np.arange(len(order)), np.bincount(random.integers(len(order), size=len(order)), minlength=len(order))
        )
        centers = np.searchsorted(donor_predictions[bootstrap], predictions[is_missing])
        window = min(_NEIGHBOR_COUNT, len(order))
        positions = np.clip(centers - window // 2, 0, len(order) - window) + random.integers(window, size=len(centers))
        donors = bootstrap[positions]
        # Scaling removes the bias of a donor whose prediction differs, as at the ends of the range.
        meal_kcal = donor_kcal[donors] * predictions[is_missing] / donor_predictions[donors]
        missing_kcal = np.bincount(meals.day_indices[is_missing], meal_kcal, len(days.values))
        drawn_kcal = missing_kcal[day_indices] + np.where(is_energy_only, measured[:, KCAL], 0)
        sources = source_days[starts + random.integers(sizes)] if len(pool) else source_days
        densities = days.values[sources, : len(AMOUNTS)] / days.values[sources, KCAL, None]
        densities[:, KCAL] = 1
        yield days.append_scores(known_amounts + drawn_kcal[:, None] * densities, day_indices)


def _predict_kcal(days: CohortDays, meals: Meals) -> np.ndarray:
    """Return each meal's expected energy, from its occasion, site and wave and the participant's other meals."""
    is_measured = ~np.isnan(meals.kcal)
    kcal = np.nan_to_num(meals.kcal)

    def compute_means(class_indices: np.ndarray, values: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
        """Return the mean of `values` over the other measured meals of each meal's class, shrunk towards `prior`."""
        sums, counts = (
            np.bincount(class_indices, weights)[class_indices] - weights for weights in (values, is_measured)
        )
        return (sums + _PRIOR_MEAL_COUNT * prior) / (counts + _PRIOR_MEAL_COUNT)

    def compute_class_means(class_indices: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
        """A meal stays in its class: without it, the predictions' order would reverse that of the energies."""
        sums, counts = (np.bincount(class_indices, weights)[class_indices] for weights in (kcal, is_measured))
        return (sums + prior) / (counts + 1)

    cells = _index_cells(days)[meals.day_indices]
    kind_means = compute_class_means(meals.occasion_indices % 2, kcal[is_measured].mean())
    occasion_means = compute_class_means(meals.occasion_indices, kind_means)
    expected = compute_class_means(cells * (meals.occasion_indices.max() + 1) + meals.occasion_indices, occasion_means)
    return expected * compute_means(days.participant_indices[meals.day_indices], kcal / expected, 1.0)


def _index_cells(days: CohortDays) -> np.ndarray:
    """Return a number for each day's combination of site and wave."""
    return days.site_indices * len(days.waves) + days.wave_indices


def _find_donor_pools(days: CohortDays, donor_days: np.ndarray, day_indices: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return an array of donor days, and the start and size of the run in it from which each of `day_indices` draws."""
    own_keys = days.participant_indices * len(days.waves) + days.wave_indices
    pools = []
    starts, sizes = np.zeros((2, len(day_indices)), int)
    for level, keys in enumerate((own_keys, _index_cells(days), np.zeros_like(own_keys))):
        pools.append(pool := donor_days[np.argsort(keys[donor_days], kind="stable")])
        first, stop = (np.searchsorted(keys[pool], keys[day_indices], side) for side in ("left", "right"))
        starts = np.where(sizes, starts, first + level * len(donor_days))
        sizes = np.where(sizes, sizes, stop - first)
    return np.concatenate(pools), starts, sizes
