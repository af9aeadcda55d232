"""The weighed servings that a calibration is fitted to, each with its uncalibrated estimates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from platelog.errors import PlatelogError
from platelog.schemas.records import Row
from platelog.schemas.study_calibration import Scale

QUANTITIES = ("grams", "kcal")
MIN_SERVING_COUNT = 3

_MIN_SCALE_FRACTION = 2 / 3  # Of an estimate's grams. With less, it represents neither kind of scale.
# Limits of weighed over estimated. A larger ratio is a wrong unit: 1,000 for kg, 28 for ounces and 4.2 for kJ.
_MAX_SERVING_RATIO = 200
_MAX_MEDIAN_RATIO = 8
_MAX_MEDIAN_ENERGY_RATIO = 3.5
_MAX_MEDIAN_ENERGY_DENSITY_RATIO = 3


@dataclass(frozen=True)
class DishEstimate:
    served_grams: float
    amounts: Mapping[str, float]
    """What was eaten of it, for each of `QUANTITIES`."""


@dataclass(frozen=True)
class Estimate:
    """The uncalibrated solid foods of one photo or one logged meal."""

    scale: Scale | None
    """None for a mixture of both kinds."""
    dishes: tuple[DishEstimate, ...]
    log_interval_half_width: float

    @classmethod
    def from_item_rows(cls, items: Sequence[Row], log_interval_half_width: float) -> "Estimate":
        """Return the estimate of `items`, which have `dish`, `scale`, `grams_served` and each of `QUANTITIES`."""
        items_by_dish = defaultdict(list)
        for item in items:
            items_by_dish[item["dish"]].append(item)
        dishes = tuple(
            DishEstimate(
                sum(item["grams_served"] for item in dish_items),
                {quantity: sum(item[quantity] for item in dish_items) for quantity in QUANTITIES},
            )
            for dish_items in items_by_dish.values()
        )
        known_fraction = fmean([item["scale"] == "known" for item in items], [item["grams_served"] for item in items])
        scale: Scale | None = None
        if max(known_fraction, 1 - known_fraction) >= _MIN_SCALE_FRACTION:
            scale = "known" if known_fraction >= _MIN_SCALE_FRACTION else "guessed"
        return cls(scale, dishes, log_interval_half_width)

    def sum_amount(self, quantity: str) -> float:
        return sum(dish.amounts[quantity] for dish in self.dishes)


@dataclass(frozen=True)
class Serving:
    source_location: str
    """The file name and line number, for messages."""
    weighed: Mapping[str, float]
    """A positive amount for one or both of `QUANTITIES`."""
    estimates: tuple[Estimate, ...]
    """One for each photo and kind of scale. Each has a positive amount of every quantity in `weighed`."""
    participant_id: str | None = None
    site: str | None = None
    frame_ids: tuple[str, ...] = ()

    def compute_ratio(self, quantity: str) -> float:
        """Return the weighed amount of `quantity` over its mean estimate."""
        return self.weighed[quantity] / fmean(estimate.sum_amount(quantity) for estimate in self.estimates)


def select_comparable_amounts(weighed: Mapping[str, float | None], estimates: Sequence[Estimate]) -> dict[str, float]:
    """Return those of `QUANTITIES` that are positive in `weighed` and in all `estimates`, and so have a ratio."""
    return {
        quantity: amount
        for quantity in QUANTITIES
        if (amount := weighed.get(quantity) or 0) > 0 and all(estimate.sum_amount(quantity) for estimate in estimates)
    }


def require_serving_count(serving_count: int, file_name: str) -> None:
    """Raise PlatelogError if `serving_count` servings of `file_name` are too few for a calibration."""
    if serving_count < MIN_SERVING_COUNT:
        raise PlatelogError(
            f"{file_name} has {serving_count} usable weighed serving(s); expected at least {MIN_SERVING_COUNT}, and "
            "about ten for a good fit. Photos or records of the same serving count once."
        )


def require_plausible_units(servings: Sequence[Serving], file_name: str) -> None:
    """Raise PlatelogError if the weighed amounts are too far from the estimates to be in grams and kcal."""
    for quantity, unit_advice in (("grams", "grams, not kg or ounces"), ("kcal", "kcal, not kJ")):
        weighed_servings = [serving for serving in servings if quantity in serving.weighed]
        if not weighed_servings:
            continue
        ratios = [serving.compute_ratio(quantity) for serving in weighed_servings]
        for serving, ratio in zip(weighed_servings, ratios, strict=True):
            if not 1 / _MAX_SERVING_RATIO <= ratio <= _MAX_SERVING_RATIO:
                amount = serving.weighed[quantity]
                raise PlatelogError(
                    f"{serving.source_location} gives {amount:g} {quantity} for food that is estimated at "
                    f"{amount / ratio:,.0f}; expected {unit_advice}."
                )
        if not 1 / _MAX_MEDIAN_RATIO <= median(ratios) <= _MAX_MEDIAN_RATIO or _is_in_kilojoules(servings, quantity):
            raise PlatelogError(
                f"The {quantity} in {file_name} are typically {median(ratios):.2g} times the estimates, which no "
                f"kitchen explains; expected {unit_advice}, of the whole serving without its dish."
            )


def _is_in_kilojoules(servings: Sequence[Serving], quantity: str) -> bool:
    """Return whether `quantity` is an energy that is too high for the weighed grams, or else for the estimates."""
    if quantity != "kcal":
        return False
    density_ratios = [
        serving.compute_ratio("kcal") / serving.compute_ratio("grams")
        for serving in servings
        if serving.weighed.keys() == set(QUANTITIES)
    ]
    if density_ratios:
        return median(density_ratios) > _MAX_MEDIAN_ENERGY_DENSITY_RATIO
    energy_ratios = [serving.compute_ratio("kcal") for serving in servings if "kcal" in serving.weighed]
    return median(energy_ratios) > _MAX_MEDIAN_ENERGY_RATIO
