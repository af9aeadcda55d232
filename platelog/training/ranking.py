"""Fits the healthiness ranker with the pairwise loss of Sudo et al. (2020), for computed ranks or a dietitian's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from platelog.vision.photos import Measurement
from platelog.vision.ranker import Ranker, RankerInput

_REFERENCE_DISH_COUNT = 700
_PAIR_COUNT = 100_000
_L2_PENALTY = 3e-5
_BACKGROUND_PENALTY = 0.35  # On the squared change of a dish's score when its background is replaced.


def build_ranker_input(measurement: Measurement) -> RankerInput | None:
    """Return the foods within the wearer's reach, or all foods if none is, or None if there is no food."""
    pairs = zip(measurement.instances, measurement.items, strict=True)
    foods = [(instance, item) for instance, item in pairs if instance.estimates]
    if not foods:
        return None
    foods_in_reach = [(instance, item) for instance, item in foods if not measurement.dishes[item.dish].is_out_of_reach]
    return RankerInput.from_foods(foods_in_reach or foods, measurement.artifacts.shipped_classifier)


def fit_ranker(dishes: Sequence[RankerInput], profile_scores: np.ndarray, background_pairs: np.ndarray) -> Ranker:
    """Return a ranker that orders `dishes` as their `profile_scores` do.

    `background_pairs` is [pairs, 2] of indices in `dishes`: an original, and its copy on another background.
    """
    rng = np.random.default_rng(0)
    originals = np.setdiff1d(range(len(dishes)), background_pairs[:, 1])
    reference_dishes = [dishes[index] for index in rng.permutation(originals)[:_REFERENCE_DISH_COUNT]]
    reference = RankerInput._make(np.concatenate(field) for field in zip(*reference_dishes, strict=True))
    dish_indices = np.repeat(range(len(reference_dishes)), [len(dish.mass_fractions) for dish in reference_dishes])
    ranker = Ranker(reference, dish_indices, np.empty(0))

    features = compute_meal_features(dishes, ranker)
    basis = compute_kernel_basis(ranker)
    projected = features @ basis
    shifts = projected[background_pairs[:, 0]] - projected[background_pairs[:, 1]]
    background_penalty = _BACKGROUND_PENALTY * shifts.T @ shifts / max(len(shifts), 1)
    penalty = _PAIR_COUNT * (_L2_PENALTY * np.eye(projected.shape[1]) + background_penalty)
    pairs = rng.integers(len(dishes), size=(_PAIR_COUNT, 2))
    targets = (1 + np.sign(profile_scores[pairs[:, 0]] - profile_scores[pairs[:, 1]])) / 2
    weights = basis @ fit_pairwise_weights(projected, np.zeros(len(dishes)), pairs, targets, penalty)
    # The last feature is the predicted profile score. Its heads were trained on these dishes, so a fit would
    # overweight it. Instead it gets the same standard deviation as the fitted part.
    weights[-1] = np.std(features @ weights) / np.std(features[:, -1])
    return replace(ranker, weights=weights)


def compute_meal_features(meals: Sequence[RankerInput], ranker: Ranker) -> np.ndarray:
    """Return [meals, features]: the mean of each meal's food features, weighted by mass."""
    return np.stack([meal.mass_fractions @ ranker.compute_features(meal) for meal in meals])


def compute_kernel_basis(ranker: Ranker) -> np.ndarray:
    """Return columns that span the weights of the similarity features, each of about unit length in the kernel norm."""
    eigenvalues, eigenvectors = np.linalg.eigh(ranker.compute_features(ranker.reference)[:, :-1])
    return np.vstack([eigenvectors / np.sqrt(eigenvalues.clip(0) + 0.01), np.zeros(len(eigenvalues))])


def fit_pairwise_weights(
    features: np.ndarray, base_scores: np.ndarray, pairs: np.ndarray, targets: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """Return the weights that minimise the pairwise logistic loss of the scores `base_scores + features @ weights`.

    `pairs` is [pairs, 2] of rows, and `targets` has the probability that the first of each ranks higher.
    `penalty` is the matrix of a quadratic penalty on the weights.
    """
    basis = np.linalg.inv(np.linalg.cholesky(penalty)).T  # In this basis, the penalty is the squared norm.
    whitened = features @ basis
    first, second = pairs.T

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = base_scores + whitened @ weights
        margins = scores[first] - scores[second]
        residuals = expit(margins) - targets
        score_gradient = np.bincount(first, residuals, len(scores)) - np.bincount(second, residuals, len(scores))
        loss = np.sum(np.logaddexp(0, margins) - targets * margins) + weights @ weights / 2
        return loss, score_gradient @ whitened + weights

    return basis @ minimize(compute_loss_and_gradient, np.zeros(len(penalty)), jac=True, method="L-BFGS-B").x
