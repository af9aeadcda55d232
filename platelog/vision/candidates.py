"""The catalogue foods that a food instance may be, and the weight of each in its nutrients."""

from dataclasses import dataclass, replace

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.diet.mixtures import compute_weights, sharpen_drink_weights
from platelog.schemas.nutrients import CONSTITUENT_NAMES
from platelog.schemas.records import Candidate
from platelog.vision.segmentation import AmountEstimates

_MAX_CANDIDATES = 10
_KCAL_INDEX = CONSTITUENT_NAMES.index("kcal")
# With a likelihood ratio of at most r, no set of candidates gains more than (√r - 1) / (√r + 1) = 0.195.
_MAX_LIKELIHOOD_RATIO = 2.2
# The assumed error of an estimate of log(kcal/g + offset). The offset keeps foods with little energy close together.
_LOG_ENERGY_DENSITY_STD = 0.35
_ENERGY_DENSITY_OFFSET = 0.2


@dataclass(frozen=True)
class FoodMixture:
    """Each array has an element for each candidate, in order of decreasing probability."""

    food_indices: np.ndarray
    """Rows of the catalogue."""
    probabilities: np.ndarray
    """Their sum is below 1 by the probability of the foods that are not candidates."""
    weights: np.ndarray
    """Each candidate's fraction of the item's mass. They sum to 1."""

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray, catalogue: Catalogue) -> "FoodMixture":
        """Return the mixture of the most probable foods, given a probability for each food in `catalogue`."""
        candidate_count = min(_MAX_CANDIDATES, np.count_nonzero(probabilities))
        indices = np.argsort(-probabilities, kind="stable")[:candidate_count]
        return cls(indices, probabilities[indices], compute_weights(indices, probabilities[indices], catalogue))

    def reweight_to_estimates(self, estimates: AmountEstimates, catalogue: Catalogue) -> "FoodMixture":
        """Return the posterior mixture, given the energy density of `estimates`.

        The likelihood is a Gaussian plus a constant for estimates that are simply wrong. It is therefore bounded: it
        decides between close candidates, and cannot overrule a confident name. The candidates' total probability stays.
        """
        if not (estimates.grams > 0 and estimates.kcal >= 0):
            return self
        candidate_densities = catalogue.per_gram[self.food_indices, _KCAL_INDEX] + _ENERGY_DENSITY_OFFSET
        estimated_density = estimates.kcal / estimates.grams + _ENERGY_DENSITY_OFFSET
        z_scores = np.log(candidate_densities / estimated_density) / _LOG_ENERGY_DENSITY_STD
        joint = self.probabilities * (1 + (_MAX_LIKELIHOOD_RATIO - 1) * np.exp(-(z_scores**2) / 2))
        posterior = np.zeros(len(catalogue))
        posterior[self.food_indices] = joint / joint.sum() * self.probabilities.sum()
        return self.from_probabilities(posterior, catalogue)

    def reweight_for_drink(self) -> "FoodMixture":
        """Return the mixture with the weights of `sharpen_drink_weights`."""
        return replace(self, weights=sharpen_drink_weights(self.weights))

    def compute_mean(self, column: np.ndarray) -> float:
        """Return the weighted mean of `column`, which has a value for each catalogue food."""
        return float(self.weights @ column[self.food_indices])

    def to_candidates(self, catalogue: Catalogue) -> tuple[Candidate, ...]:
        names = (catalogue.names[index] for index in self.food_indices)
        return tuple(map(Candidate, names, self.weights.tolist(), self.probabilities.tolist()))
