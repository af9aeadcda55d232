"""Imputes the energy and kind of unmeasured eating occasions from measured ones at a similar time of day and length."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from platelog.diet.meals import classify_eating_kind
from platelog.schemas.records import Row

_HOURS_PER_DAY = 24
_MAX_TIME_DIFFERENCE_HOURS = 2.5  # Keeps an afternoon snack apart from both lunch and dinner.
_MAX_DURATION_RATIO = 3
_DURATION_OFFSET = timedelta(minutes=2)  # A duration is known only to about one frame interval, and may be 0.


@dataclass(frozen=True)
class DonorPool:
    """The measured meals and snacks of any set of participants. Each array has one element for each donor."""

    start_hours: np.ndarray
    log_durations: np.ndarray
    is_meal: np.ndarray
    kcal: np.ndarray

    @classmethod
    def from_meals(cls, meals: Iterable[Row]) -> "DonorPool":
        """Return the pool of those rows of `meals` that are measured, are no drink, and have energy."""
        donors = [meal for meal in meals if meal["status"] == "measured" and meal["kind"] != "drink" and meal["kcal"]]
        return cls(
            start_hours=np.array([_get_start_hour(donor) for donor in donors], float),
            log_durations=np.array([_compute_log_duration(donor) for donor in donors], float),
            is_meal=np.array([donor["kind"] == "meal" for donor in donors], bool),
            kcal=np.array([donor["kcal"] for donor in donors], float),
        )

    def compute_weights(self, occasion: Row) -> np.ndarray:
        """Return each donor's similarity to `occasion`, a row of `meals`: 1 if alike, and 0 if not comparable.

        The kernel is Epanechnikov's, so that a small change in a donor's time cannot make the imputation jump.
        """
        hour_differences = np.abs(self.start_hours - _get_start_hour(occasion))
        time_distances = np.minimum(hour_differences, _HOURS_PER_DAY - hour_differences) / _MAX_TIME_DIFFERENCE_HOURS
        if _has_stated_kind(occasion):  # Its duration may be unknown, as for a meal off camera.
            return np.maximum(1 - time_distances**2, 0) * (self.is_meal == (occasion["kind"] == "meal"))
        duration_distances = (self.log_durations - _compute_log_duration(occasion)) / np.log(_MAX_DURATION_RATIO)
        weights = np.maximum(1 - time_distances**2 - duration_distances**2, 0)
        is_meal_by_duration = classify_eating_kind(None, _get_duration(occasion)) == "meal"
        return weights * self.is_meal if is_meal_by_duration else weights

    def impute_kcal(self, occasion: Row) -> float | None:
        """Return the weighted mean energy of the donors that are comparable to `occasion`, or None without one."""
        weights = self.compute_weights(occasion)
        return float(np.average(self.kcal, weights=weights)) if weights.any() else None


def impute_meals(meals: Sequence[Row], days: Sequence[Row]) -> list[Row]:
    """Return one participant's `meals`, with `kcal_imputed` and `kind` set on each unmeasured meal or snack.

    The donors are their measured occasions in the same wave, which `days` gives. The result does not depend on an
    earlier imputation in `meals`.
    """
    waves_by_date = {day["local_date"]: day["wave"] for day in days}
    meals_by_wave = defaultdict(list)
    for meal in sorted(meals, key=lambda meal: meal["started_at"]):  # A fixed order gives identical sums.
        meals_by_wave[waves_by_date.get(meal["local_date"])].append(meal)
    pools = {wave: DonorPool.from_meals(wave_meals) for wave, wave_meals in meals_by_wave.items()}

    def impute_meal(meal: Row) -> Row:
        kcal = pools[waves_by_date.get(meal["local_date"])].impute_kcal(meal)
        kind = meal["kind"] if _has_stated_kind(meal) else classify_eating_kind(kcal, _get_duration(meal))
        return meal | {"kcal_imputed": kcal, "kind": kind}

    return [impute_meal(meal) if is_unmeasured_eating(meal) else meal for meal in meals]


def is_unmeasured_eating(meal: Row) -> bool:
    """Return whether `meal`, a row of `meals`, is an unmeasured meal or snack."""
    return meal["status"] == "unmeasured" and meal["kind"] != "drink"


def _has_stated_kind(meal: Row) -> bool:
    return meal.get("review") == "amount_unknown"


def _get_duration(meal: Row) -> timedelta:
    return meal["ended_at"] - meal["started_at"]


def _get_start_hour(meal: Row) -> float:
    """Return the wall-clock time of day at which `meal` starts, in hours."""
    start = meal["local_start"]
    return start.hour + start.minute / 60 + start.second / 3600


def _compute_log_duration(meal: Row) -> float:
    return np.log((_get_duration(meal) + _DURATION_OFFSET).total_seconds())
