"""The two sets of days that are analysed alike: the valid days, and those together with the imputed ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from platelog.analysis.statistics import means
from platelog.analysis.statistics.cohort_days import AMOUNTS, KCAL, MEASURES, CohortDays
from platelog.analysis.statistics.imputation import Meals, impute_days
from platelog.analysis.statistics.usual_intake import PERCENTILES, estimate_usual_percentiles, fit_group

Columns = dict[str, np.ndarray]
"""Result columns, each with an element for each requested measure."""


@dataclass(frozen=True)
class Dataset:
    days: CohortDays
    columns: np.ndarray
    """The indices of the requested measures, of which the first is the energy."""
    is_included: np.ndarray
    imputed_indices: np.ndarray
    completions: Sequence[np.ndarray]
    """The values of the days `imputed_indices`, once for each imputation."""

    @classmethod
    def from_valid_days(cls, days: CohortDays, columns: np.ndarray) -> "Dataset":
        return cls(days, columns, days.get_column("valid"), np.empty(0, int), [np.empty((0, len(columns)))])

    @classmethod
    def from_imputation(cls, days: CohortDays, columns: np.ndarray, meals: Meals) -> "Dataset":
        is_incomplete = days.get_column("is_incomplete")
        indices = np.flatnonzero(is_incomplete)
        completions = [values[:, columns] for values in impute_days(days, meals, indices)]
        return cls(days, columns, days.get_column("valid") | is_incomplete, indices, completions)

    def estimate_groups(self) -> Iterator[Columns]:
        """Yield the columns of each group. The percentiles have no interval, so one imputation serves for them."""
        days = self.days
        if not days.group_keys:
            return
        groups, fits = [], []
        for group_index in range(len(days.group_keys)):
            is_in_group = self.is_included & (days.group_indices == group_index)
            values, all_clusters = self._load_days(is_in_group)
            first = all_clusters[0]
            weights = days.weights_by_participant[first.participant_indices]
            estimate = means.pool_imputations([means.estimate_mean(each.means, weights) for each in all_clusters])
            densities = means.pool_imputations([self._estimate_density(each.means, weights) for each in all_clusters])
            fits.append(fit_group(values, days.participant_indices[is_in_group], estimate.mean))
            groups.append(
                {
                    "n": means.count_known(first.means),
                    "days": first.counts.sum(axis=0),
                    "sd": np.mean([means.compute_sd(each.means, weights) for each in all_clusters], axis=0),
                    **estimate.to_columns("mean", "ci_"),
                    **densities.to_columns("per_1000_kcal", "per_1000_kcal_"),
                    **self._estimate_change(is_in_group),
                }
            )
        for group, usual in zip(groups, estimate_usual_percentiles(fits), strict=True):
            yield group | {f"usual_p{percentile}": row for percentile, row in zip(PERCENTILES, usual, strict=True)}

    def _estimate_density(self, participant_means: np.ndarray, weights: np.ndarray) -> means.Estimate:
        amounts = np.where(self.columns < len(AMOUNTS), participant_means, np.nan)
        return means.estimate_ratio(amounts, participant_means[:, [KCAL]] / 1000, weights)

    def _estimate_change(self, is_in_group: np.ndarray) -> Columns:
        """Return the paired change from the first wave: to the group's own wave, or else to its last.

        A participant is compared with their own first wave, even if their age put that in another group.
        """
        days = self.days
        later_wave = days.wave_indices[is_in_group].max(initial=0)
        is_of_member = self.is_included & np.isin(days.participant_indices, days.participant_indices[is_in_group])
        first_wave = days.wave_indices[is_of_member].min(initial=later_wave)
        if first_wave == later_wave:
            return {}
        _, earlier = self._load_days(is_of_member & (days.wave_indices == first_wave))
        _, later = self._load_days(is_in_group & (days.wave_indices == later_wave))
        estimates = [
            means.estimate_change(*pair, days.weights_by_participant) for pair in zip(earlier, later, strict=True)
        ]
        return {
            "change_from": np.full(len(self.columns), days.waves[first_wave]),
            "change_to": np.full(len(self.columns), days.waves[later_wave]),
            "change_n": estimates[0].degrees_of_freedom + 1,
            **means.pool_imputations(estimates).to_columns("change", "change_"),
        }

    def _load_days(self, selection: np.ndarray) -> tuple[np.ndarray, list[means.Clusters]]:
        """Return the selected days' values with the first imputation, and their clusters with each."""
        days, day_indices = self.days, np.flatnonzero(selection)
        is_imputed = np.isin(day_indices, self.imputed_indices)
        values = days.values[np.ix_(day_indices, self.columns)]
        completions = [each[selection[self.imputed_indices]] for each in self.completions]
        values[is_imputed] = np.mean(completions, axis=0)  # It is unknown if any imputation is.
        is_dropped = find_partly_unknown(days, day_indices, self.columns, values)
        for array in (values, *completions):
            array[:, is_dropped] = np.nan
        values[is_imputed] = np.nan
        participant_indices = days.participant_indices[day_indices]
        observed = means.Clusters.from_days(values, participant_indices)
        values[is_imputed] = completions[0]
        imputed = (means.Clusters.from_days(each, participant_indices[is_imputed]) for each in completions)
        return values, list(map(observed.add_clusters, imputed))


def find_partly_unknown(
    days: CohortDays, day_indices: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return whether each measure is unknown on a day for which it is defined. The other days are no random sample."""
    is_unknown, names = np.isnan(values), np.array(MEASURES)[columns]
    for day_selection, measure_selection in (
        (values[:, KCAL] == 0, columns >= len(AMOUNTS)),  # A fast has no score.
        (~days.is_mddw_population[day_indices], names == "mddw"),
        (days.hei_standard_indices[day_indices] < 0, np.char.startswith(names, "hei_")),
    ):
        is_unknown[np.ix_(day_selection, measure_selection)] = False
    return is_unknown.any(axis=0)
