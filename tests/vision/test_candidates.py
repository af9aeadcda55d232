"""The probabilities and weights of an item's candidates."""

import numpy as np
import pytest

from platelog.diet.catalogue import load_shipped_catalogue, merge_custom_foods
from platelog.study.custom_foods import parse_custom_foods
from platelog.vision.candidates import FoodMixture
from platelog.vision.segmentation import AmountEstimates

SHIPPED = load_shipped_catalogue()
CUSTOM = merge_custom_foods(SHIPPED, parse_custom_foods(b"name,kcal\nKashata,376\nKitoweo,140\n"), menu_only=False)


def make_mixture(probability_by_food, catalogue=SHIPPED):
    probabilities = np.zeros(len(catalogue))
    probabilities[[catalogue.get_index(food) for food in probability_by_food]] = list(probability_by_food.values())
    return FoodMixture.from_probabilities(probabilities, catalogue)


def make_estimates(kcal, grams=100):
    return AmountEstimates(100, grams, kcal, 10, 100, 100, kcal)


def generate_mixtures():
    """Yield 500 random mixtures, from confident to diffuse, each with random estimates."""
    generator = np.random.default_rng(0)
    for _ in range(500):
        probabilities = generator.dirichlet(np.full(len(SHIPPED), 10 ** generator.uniform(-3.5, -1)))
        yield FoodMixture.from_probabilities(probabilities, SHIPPED), make_estimates(generator.uniform(0, 900))


def test_energy_density_is_a_bounded_likelihood():
    gains = []
    for prior, estimates in generate_mixtures():
        posterior = prior.reweight_to_estimates(estimates, SHIPPED)
        prior_weights = prior.weights[np.argsort(prior.food_indices)]
        posterior_weights = posterior.weights[np.argsort(posterior.food_indices)]
        likelihoods = (posterior_weights / prior_weights)[prior_weights > 1e-100]
        assert likelihoods.max() / likelihoods.min() < 2.2001
        gains.append((posterior_weights - prior_weights).clip(0).sum())
    assert 0.15 < max(gains) < 0.2


def test_weights_are_the_normalized_posterior_in_descending_order():
    for prior, estimates in generate_mixtures():
        posterior = prior.reweight_to_estimates(estimates, SHIPPED)
        assert (np.diff(posterior.probabilities) <= 0).all()
        assert posterior.probabilities.sum() == pytest.approx(prior.probabilities.sum())
        assert posterior.weights == pytest.approx(posterior.probabilities / posterior.probabilities.sum())


@pytest.mark.parametrize("estimated_kcal", [0, 60, 130, 246, 376, 900])
def test_confident_custom_food_keeps_its_energy_density(estimated_kcal):
    prior = make_mixture({"Kashata": 0.98, "white rice": 0.015, "cauliflower": 0.005}, CUSTOM)
    posterior = prior.reweight_to_estimates(make_estimates(estimated_kcal), CUSTOM)
    assert posterior.weights[0] > 0.955
    assert 100 * posterior.compute_mean(CUSTOM.per_gram[:, 0]) == pytest.approx(376, rel=0.03)


def test_weight_of_candidate_with_missing_nutrients_goes_to_named_food():
    mixture = make_mixture({"lentils": 0.35, "Kitoweo": 0.33, "Kashata": 0.3, "french fries": 0.02}, CUSTOM)
    assert mixture.weights == pytest.approx([0.98, 0, 0, 0.02])


def test_custom_food_regains_its_weight_when_it_becomes_most_probable():
    prior = make_mixture({"cauliflower": 0.52, "Kashata": 0.48}, CUSTOM)
    named, _ = prior.reweight_to_estimates(make_estimates(376), CUSTOM).to_candidates(CUSTOM)
    assert named.food == "Kashata"
    assert named.weight == pytest.approx(named.probability)


@pytest.mark.parametrize(("kcal", "grams"), [(50, 0), (-5, 100), (np.nan, 100)])
def test_invalid_estimates_leave_the_probabilities_unchanged(kcal, grams):
    prior = make_mixture({"white rice": 0.6, "cauliflower": 0.4})
    assert list(prior.reweight_to_estimates(make_estimates(kcal, grams), SHIPPED).probabilities) == [0.6, 0.4]


def test_drink_weights_move_only_towards_more_probable_candidates():
    for mixture, _ in generate_mixtures():
        drink = mixture.reweight_for_drink()
        assert (drink.probabilities == mixture.probabilities).all()
        assert (drink.weights.cumsum() >= mixture.weights.cumsum() - 1e-12).all()
