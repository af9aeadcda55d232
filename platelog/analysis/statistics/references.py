"""The models' own values of every day, and the reference values of the signed-off or weighed days."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from platelog.analysis.statistics.cohort_days import AMOUNTS, MEASURES, CohortDays
from platelog.analysis.statistics.correction import ReferenceDays
from platelog.schemas.records import Row
from platelog.store.day_samples import DaySample


@dataclass(frozen=True)
class Reference:
    """The days with a reference, in the order of the cohort's days."""

    name: str
    day_indices: np.ndarray
    weights: np.ndarray
    weighed_values: np.ndarray | None = None
    """None for a review, whose values are the log's."""
    notes: list[str] = field(default_factory=list)
    waiting_indices: tuple[int, ...] = ()
    """The sampled days of the strata in which none is signed off."""

    @classmethod
    def from_sample(cls, days: CohortDays, sample: DaySample) -> "Reference":
        """Return the signed-off days of `sample`. Those of a stratum also stand for its days that still wait."""
        indices = _index_days(days, {day.participant_id for day in sample.days})
        sampled = sorted({indices[day.key]: day for day in sample.days if day.key in indices}.items())
        is_signed_off = days.get_column("is_signed_off")
        reviewed = [(index, day) for index, day in sampled if is_signed_off[index]]
        drawn_counts, reviewed_counts = (Counter(day.stratum for _, day in pairs) for pairs in (sampled, reviewed))
        weights = [drawn_counts[day.stratum] / reviewed_counts[day.stratum] / day.probability for _, day in reviewed]
        notes = [f"{len(reviewed):,} of the sample's {len(sampled):,} days with enough wear are signed off."]
        waiting = drawn_counts.keys() - reviewed_counts.keys()
        if reviewed and waiting:
            name = ", ".join(map(str, min(waiting, key=str)))
            notes.append(f"No day of {name} is signed off yet, so no group that includes it is corrected.")
        if other_count := int(is_signed_off.sum()) - len(reviewed):
            notes.append(f"{other_count:,} other signed-off days were not drawn at random, and correct nothing.")
        waiting_indices = tuple(index for index, day in sampled if day.stratum in waiting)
        return cls(
            "review", np.array([index for index, _ in reviewed], int), np.array(weights), None, notes, waiting_indices
        )

    @classmethod
    def from_weighed(cls, days: CohortDays, totals_by_day: Mapping[tuple[str, date], Row]) -> "Reference":
        """Return the weighed days, which are taken to be complete and equally likely to have been chosen."""
        indices = _index_days(days, {participant_id for participant_id, _ in totals_by_day})
        weighed = sorted((indices[key], key) for key in totals_by_day if key in indices)
        values = np.array([[totals_by_day[key].get(name) for name in MEASURES] for _, key in weighed], float)
        notes = [f"{len(weighed):,} of the {len(totals_by_day):,} weighed days have enough wear."]
        day_indices = np.array([index for index, _ in weighed], int)
        return cls("weighed", day_indices, np.ones(len(weighed)), values.reshape(-1, len(MEASURES)), notes)

    def has_unreviewed_stratum(self, group_days: np.ndarray) -> bool:
        return bool(np.isin(self.waiting_indices, group_days).any())

    def select_group(self, days: CohortDays, group_days: np.ndarray, unmeasured_counts: np.ndarray) -> ReferenceDays:
        """Return the part of the reference that lies in `group_days`.

        A reviewed meal of unknown amount counts as the mean reviewed meal, and a day without eating as the mean day.
        """
        is_selected = np.isin(self.day_indices, group_days)
        day_indices, weights = self.day_indices[is_selected], self.weights[is_selected]
        rows = np.searchsorted(group_days, day_indices)
        if self.weighed_values is not None:
            return ReferenceDays(rows, self.weighed_values[is_selected], weights)
        meal_counts, unknown_counts = days.get_column("meals")[day_indices], unmeasured_counts[day_indices]
        values = _complete_days(days, day_indices, days.values[day_indices], meal_counts, unknown_counts)
        is_unknown = ~days.get_column("valid")[day_indices] & (unknown_counts == 0)
        values[is_unknown] = (
            np.average(values[~is_unknown], 0, weights[~is_unknown]) if not is_unknown.all() else np.nan
        )
        known_fraction = (1 - unknown_counts.sum() / max(meal_counts.sum(), 1)) * (
            1 - is_unknown.sum() / max(len(rows), 1)
        )
        return ReferenceDays(rows, values, weights, known_fraction)


def compute_machine_values(days: CohortDays, day_indices: np.ndarray, unmeasured_counts: np.ndarray) -> np.ndarray:
    """Return the measures that the models alone give `day_indices`, with their mean meal for each unmeasured one."""
    is_selected = np.zeros(len(days.values), bool)
    is_selected[day_indices] = True
    is_reviewed = is_selected & days.table["machine_meals"].is_valid().to_numpy()
    reviewed_rows = is_reviewed[day_indices]
    values = days.values[day_indices]
    values[reviewed_rows, : len(AMOUNTS)] = days.read_amount_lists("machine_measured", is_reviewed)
    meal_counts, unknown_counts = (
        np.where(is_reviewed, days.get_column(machine_column), counts)[day_indices]
        for machine_column, counts in (
            ("machine_meals", days.get_column("meals")),
            ("machine_unmeasured_meals", unmeasured_counts),
        )
    )
    return _complete_days(days, day_indices, values, meal_counts, unknown_counts, reviewed_rows)


def _complete_days(
    days: CohortDays,
    day_indices: np.ndarray,
    values: np.ndarray,
    meal_counts: np.ndarray,
    unknown_counts: np.ndarray,
    has_stale_scores: np.ndarray | bool = False,
) -> np.ndarray:
    """Return `values` with the mean known meal added `unknown_counts` times, and the scores of changed days."""
    amounts = values[:, : len(AMOUNTS)]
    is_known = ~np.isnan(amounts)
    mean_meal = np.where(is_known, amounts, 0).sum(axis=0) / ((meal_counts - unknown_counts) @ is_known)
    is_changed = has_stale_scores | ~days.get_column("valid")[day_indices]
    counts = unknown_counts[is_changed, None]
    completed = amounts[is_changed] + np.where(counts > 0, counts * mean_meal, 0)
    values[is_changed] = days.append_scores(completed, day_indices[is_changed])
    return values


def _index_days(days: CohortDays, participant_ids: set[str]) -> dict[tuple[str, date], int]:
    keys = zip(days.table["participant_id"].to_pylist(), days.table["local_date"].to_numpy().tolist(), strict=True)
    return {key: index for index, key in enumerate(keys) if key[0] in participant_ids}
