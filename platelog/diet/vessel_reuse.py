"""Pools the width of a vessel with its widths in the participant's preceding meals.

A meal uses only what each earlier meal shows by itself, so a change affects no meal beyond `POOLING_DAY_COUNT` days.
The variances here are assumptions: no labelled set follows one household's vessels over several meals.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from math import exp, log, sqrt

import numpy as np

from platelog.diet.helpings import Helping
from platelog.diet.prediction_intervals import INTERVAL_STDS
from platelog.diet.similarity import compute_cosine_similarity, compute_food_overlap, normalize_embeddings
from platelog.diet.track_scale import pool_track_width
from platelog.diet.tracks import Track
from platelog.schemas.records import VESSELS, Item, VesselPooling

POOLING_DAY_COUNT = 3
"""A meal is pooled with the earlier ones of its date, and with those of this many preceding dates."""

# The rest of a width's variance comes from the vessel, the table and the camera, and recurs in every meal.
_FOOD_VARIANCE_FRACTION = 0.5
_OTHER_VESSEL_LOG_STD = 0.25  # Of the ratio of the widths of two vessels of one kind.
# The embedding includes the food, so only the similarity that shared foods do not explain identifies a vessel.
_SIMILARITY_OF_SHARED_FOOD = 0.3
_SIMILARITY_RAMP = (0.45, 0.75)
_MAX_PRIOR_PROBABILITY = 0.9  # A set of tableware looks alike in several sizes.
_MIN_LOG_STD = 0.02
_MIN_INTERVAL_FACTOR = 0.85


@dataclass(frozen=True)
class VesselUse:
    """A vessel as one meal shows it, before any pooling with other meals."""

    local_date: date
    started_at: datetime
    kind: str
    log_width_cm: float
    food_variance: float
    """The part of the variance of `log_width_cm` that is independent between meals of different foods."""
    embedding: np.ndarray
    items: tuple[Item, ...]

    @classmethod
    def from_helping(cls, helping: Helping, local_date: date, started_at: datetime) -> "VesselUse":
        width_cm, log_std = pool_track_width(helping.track)
        embeddings = [dish.appearance_embedding for dish in helping.track.observations.values()]
        return cls(
            local_date,
            started_at,
            helping.track.kind,
            log(width_cm),
            food_variance=_FOOD_VARIANCE_FRACTION * max(log_std, _MIN_LOG_STD) ** 2,
            embedding=normalize_embeddings(embeddings).mean(0),
            items=helping.items,
        )


class VesselHistory:
    """The vessels of one participant's meals. Add each meal after those that it may be pooled with."""

    def __init__(self) -> None:
        self._uses_by_version_and_date: dict[tuple[str | None, date], list[VesselUse]] = defaultdict(list)

    def add_meal(
        self, local_date: date, started_at: datetime, helpings: Sequence[Helping], model_version: str | None
    ) -> list[VesselPooling]:
        """Record the vessels of a meal's `helpings`, and return the effect of pooling on each helping that has one.

        Only meals of the same `model_version` are pooled, because embeddings of two versions are not comparable.
        """
        dates = sorted(list_pooled_dates([local_date]))
        uses = (use for day in dates for use in self._uses_by_version_and_date[model_version, day])
        earlier_uses = [use for use in uses if use.started_at < started_at]
        poolings = []
        uses_by_track: dict[Track, VesselUse] = {}
        for helping_number, helping in enumerate(helpings, 1):
            if not (helping.track.is_scalable and helping.track.kind in VESSELS):
                continue
            use = uses_by_track.setdefault(helping.track, VesselUse.from_helping(helping, local_date, started_at))
            log_shift, variance_reduction = _pool_widths(use, earlier_uses)
            if variance_reduction:
                interval_factor = _compute_interval_factor(helping.items, variance_reduction)
                poolings.append(VesselPooling(helping_number, exp(3 * log_shift), interval_factor))
        self._uses_by_version_and_date[model_version, local_date] += uses_by_track.values()
        return poolings


def list_pooled_dates(dates: Iterable[date]) -> frozenset[date]:
    """Return the dates whose meals those of `dates` are pooled with, including `dates`."""
    return frozenset(day - timedelta(offset) for day in dates for offset in range(POOLING_DAY_COUNT + 1))


def list_dependent_dates(dates: Iterable[date]) -> frozenset[date]:
    """Return the dates whose meals are pooled with those of `dates`, including `dates`."""
    return frozenset(day + timedelta(offset) for day in dates for offset in range(POOLING_DAY_COUNT + 1))


def _pool_widths(use: VesselUse, earlier_uses: Sequence[VesselUse]) -> tuple[float, float]:
    """Return the change in the log width of `use` that `earlier_uses` give, and the decrease of its variance."""
    weighted_uses = [(other, weight) for other in earlier_uses if (weight := _compute_precision(use, other))]
    if not weighted_uses:
        return 0.0, 0.0
    others, precisions = zip(*weighted_uses, strict=True)
    # Meals of the same foods repeat one error, and so share one weight.
    overlaps = np.array([[compute_food_overlap(first.items, second.items) for second in others] for first in others])
    weights = np.square(precisions) / (overlaps @ precisions)
    total_precision = 1 / use.food_variance + weights.sum()
    log_shift = weights @ [other.log_width_cm - use.log_width_cm for other in others] / total_precision
    return float(log_shift), float(use.food_variance * weights.sum() / total_precision)


def _compute_precision(use: VesselUse, other: VesselUse) -> float:
    """Return the precision of the log width of `other` as a further measurement of the vessel of `use`."""
    if use.kind != other.kind:
        return 0.0
    food_overlap = min(1.0, compute_food_overlap(use.items, other.items))
    similarity = compute_cosine_similarity(use.embedding, other.embedding) - _SIMILARITY_OF_SHARED_FOOD * food_overlap
    prior = float(np.interp(similarity, _SIMILARITY_RAMP, (0, _MAX_PRIOR_PROBABILITY)))

    def compute_likelihood(variance: float) -> float:
        return exp(-((use.log_width_cm - other.log_width_cm) ** 2) / (2 * variance)) / sqrt(variance)

    variance = use.food_variance + other.food_variance
    same_evidence = prior * compute_likelihood(variance)
    other_evidence = (1 - prior) * compute_likelihood(variance + _OTHER_VESSEL_LOG_STD**2)
    if not same_evidence:
        return 0.0
    # The odds that it is another vessel add to its variance.
    return (1 - food_overlap) / (other.food_variance + _OTHER_VESSEL_LOG_STD**2 * other_evidence / same_evidence)


def _compute_interval_factor(items: Sequence[Item], variance_reduction: float) -> float:
    """Return the factor on the interval of `items` for `variance_reduction` in the log of their vessel's width."""
    half_width = max(item.log_interval_half_width for item in items)
    remaining_fraction = 1 - variance_reduction * (3 * INTERVAL_STDS / half_width) ** 2
    return sqrt(max(_MIN_INTERVAL_FACTOR**2, remaining_fraction))
