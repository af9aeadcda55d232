"""Fuses the estimators' outputs into one amount for each food.

It is vectorized over the foods of many dishes, so that training can fit the calibration with the same code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.schemas.choices import PortionMethod
from platelog.schemas.signatures import NOMINAL_CROP_WIDTH_CM
from platelog.vision.calibration import Calibration
from platelog.vision.candidates import FoodMixture
from platelog.vision.segmentation import AmountEstimates, PlatePrediction

_GRAM_COLUMN_BY_METHOD = {"direct": 0, "reference": 2, "reconstruction": 3, "energy": 4}
_MAX_OUTLIER_RATIO = 2.5  # An estimate further than this factor from the median is an outlier, and is clipped to it.
_FULL_PORTION_FRACTION = 0.25  # With less of its dish's mass, a food is a side or a garnish and gets a smaller portion.
_MIN_AMOUNT = 1e-3  # Keeps logarithms finite.
_MIN_KCAL_PER_GRAM = 0.05  # Bounds the conversion from energy to mass.
# Grams absorb a difference between a name's energy density and the estimated one up to a factor, which falls with
# `ood_score`: for an unfamiliar food a difference mostly means that the estimate is wrong.
_ABSORBED_RATIO_RAMP = (0.6, 0.85), (1.6, 1.1)
# The interval's features are clipped to these ranges.
_MAX_DISAGREEMENT = 0.6
_MAX_RIM_LOG_STD = 0.25
_DISH_KCAL_RANGE = (50, 800)
_TYPICAL_DISH_KCAL = 300


@dataclass(frozen=True)
class FoodBatch:
    """The solid foods of some dishes. Each field has a row for each food, unless it says otherwise.

    Amounts are for a crop that is NOMINAL_CROP_WIDTH_CM wide.
    """

    dish_indices: np.ndarray
    ood_scores: np.ndarray
    """One for each dish."""
    view_features: np.ndarray
    """For each dish: the uncertainty of the crop's width and of the rim, and the foreshortening."""
    mixtures: list[FoodMixture]
    energy_density: np.ndarray
    """In kcal/g."""
    density: np.ndarray
    """Edible grams in each ml."""
    typical_g: np.ndarray
    volumes: np.ndarray
    """In ml. The columns are the direct estimate, that by reference volumes, and that by reconstruction."""
    grams: np.ndarray
    """The columns are direct, then converted from: direct energy, reference volume, reconstruction, energy map."""

    @classmethod
    def from_predictions(
        cls, predictions: Sequence[PlatePrediction], catalogue: Catalogue, method: PortionMethod
    ) -> "FoodBatch":
        """Return the batch of all instances in `predictions` that are not drinks, in order."""
        dish_indices, mixtures, estimates = [], [], []
        for dish_index, prediction in enumerate(predictions):
            for instance in prediction.instances:
                if instance.estimates is None:
                    continue
                mixture = FoodMixture.from_probabilities(instance.probabilities, catalogue)
                if method in ("fused", "direct"):
                    mixture = mixture.reweight_to_estimates(instance.estimates, catalogue)
                dish_indices.append(dish_index)
                mixtures.append(mixture)
                estimates.append(instance.estimates)

        def compute_means(column: np.ndarray) -> np.ndarray:
            return np.array([mixture.compute_mean(column) for mixture in mixtures])

        ood_scores = np.array([prediction.ood_score for prediction in predictions])
        energy_density = compute_means(catalogue.per_gram[:, 0])
        density = compute_means(catalogue.density * catalogue.edible_share)
        columns = np.reshape(estimates, (-1, len(AmountEstimates._fields))).T.clip(_MIN_AMOUNT)
        direct_ml, direct_grams, direct_kcal, _, reference_ml, reconstruction_ml, map_kcal = columns
        conversion_density = energy_density
        if method == "fused":
            estimated_density = direct_kcal / direct_grams
            max_ratios = np.interp(ood_scores[dish_indices], *_ABSORBED_RATIO_RAMP)
            conversion_density = energy_density.clip(estimated_density / max_ratios, estimated_density * max_ratios)
        grams_per_kcal = 1 / conversion_density.clip(_MIN_KCAL_PER_GRAM)
        gram_estimates = [
            direct_grams,
            direct_kcal * grams_per_kcal,
            reference_ml * density,
            reconstruction_ml * density,
            map_kcal * grams_per_kcal,
        ]
        return cls(
            dish_indices=np.array(dish_indices, int),
            ood_scores=ood_scores,
            view_features=np.reshape(list(map(_compute_view_features, predictions)), (-1, 3)),
            mixtures=mixtures,
            energy_density=energy_density,
            density=density,
            typical_g=compute_means(catalogue.typical_g),
            volumes=np.stack([direct_ml, reference_ml, reconstruction_ml], 1),
            grams=np.stack(gram_estimates, 1),
        )

    def estimate_portions(
        self, method: PortionMethod, calibration: Calibration, crop_widths_cm: np.ndarray, guessed: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each food's volume in ml and its grams, given the width of each dish's crop.

        If the widths are `guessed`, fused amounts are shrunk towards the typical portion. If they are known, amounts
        are exactly proportional to the cube of the width.
        """
        if method == "typical":
            return self._typical_grams / self.density, self._typical_grams
        volume_scale = (crop_widths_cm[self.dish_indices] / NOMINAL_CROP_WIDTH_CM) ** 3
        if method != "fused":
            grams = self.grams[:, _GRAM_COLUMN_BY_METHOD[method]] * volume_scale
            volumes = self.volumes[:, 0] * volume_scale if method == "direct" else grams / self.density
            return volumes, grams
        volumes = volume_scale * _compute_geometric_mean(self._log_volumes, calibration.volume_weights)
        grams = volume_scale * _compute_geometric_mean(self._log_grams, calibration.gram_weights)
        if not guessed:
            return volumes, grams
        shrinkage = self._compute_shrinkage(grams, calibration)[self.dish_indices]
        return volumes * shrinkage, grams * shrinkage

    def sum_by_dish(self, amounts: np.ndarray) -> np.ndarray:
        """Return each dish's sum of `amounts`, plus an epsilon that keeps ratios and logarithms finite."""
        return np.bincount(self.dish_indices, amounts, len(self.ood_scores)) + 1e-9

    @cached_property
    def disagreement(self) -> np.ndarray:
        """For each dish, the standard deviation of the logarithms of its five estimates of energy."""
        return np.log([self.sum_by_dish(grams * self.energy_density) for grams in self.grams.T]).std(0)

    def compute_interval_half_widths(self, grams: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return each dish's log half-width. Features beyond `coefficients` are ignored, as in heads of format 1."""
        kcal = self.sum_by_dish(grams * self.energy_density)
        log_kcal = np.log(kcal.clip(*_DISH_KCAL_RANGE) / _TYPICAL_DISH_KCAL)
        disagreement = self.disagreement.clip(0, _MAX_DISAGREEMENT)
        features = np.column_stack(
            [np.ones_like(log_kcal), disagreement, self.ood_scores, log_kcal, self.view_features]
        )
        return np.exp(features[:, : len(coefficients)] @ coefficients)

    def _compute_shrinkage(self, grams: np.ndarray, calibration: Calibration) -> np.ndarray:
        """Return the factor for each dish that moves its total towards the typical portion and removes the bias."""
        typical_weight = 1 / (1 + np.exp(-np.polyval(calibration.typical_weight_coefficients[::-1], self.ood_scores)))
        gain = np.exp(np.polyval(calibration.log_gain_coefficients[::-1], self.ood_scores))
        return gain * (self.sum_by_dish(self._typical_grams) / self.sum_by_dish(grams)) ** typical_weight

    @cached_property
    def _typical_grams(self) -> np.ndarray:
        direct_grams = self.grams[:, 0]
        mass_fractions = direct_grams / self.sum_by_dish(direct_grams)[self.dish_indices]
        return self.typical_g * np.minimum(1, mass_fractions / _FULL_PORTION_FRACTION)

    @cached_property
    def _log_grams(self) -> np.ndarray:
        return np.log(_clip_outliers(self.grams))

    @cached_property
    def _log_volumes(self) -> np.ndarray:
        return np.log(_clip_outliers(self.volumes))


def _compute_view_features(prediction: PlatePrediction) -> list[float]:
    rim = prediction.rim
    foreshortening = 1 - np.sin(np.radians(rim.tilt_degrees))
    return [prediction.crop_width_log_std or 0, min(rim.log_std, _MAX_RIM_LOG_STD), foreshortening]


def _clip_outliers(estimates: np.ndarray) -> np.ndarray:
    median = np.median(estimates, 1, keepdims=True)
    return estimates.clip(median / _MAX_OUTLIER_RATIO, median * _MAX_OUTLIER_RATIO)


def _compute_geometric_mean(log_estimates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.exp(log_estimates @ weights / weights.sum())
