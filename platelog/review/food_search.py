"""Finds foods for the form: by a name that may be misspelt or unfinished, and among a participant's earlier meals."""

from collections.abc import Collection, Sequence
from math import log1p
from statistics import fmean

import numpy as np
from rapidfuzz import process, utils
from rapidfuzz.distance import DamerauLevenshtein

from platelog.diet.catalogue import Catalogue, normalize_food_name
from platelog.diet.measures import load_measures
from platelog.review.amounts import get_kcal_per_gram
from platelog.review.meal_review import MealReview
from platelog.schemas.records import Row

MAX_RESULT_COUNT = 8
_MAX_QUERY_WORDS = 8
_MAX_EARLIER_MEALS = 30
_MIN_WORD_SIMILARITY = 0.65  # Allows one wrong letter in three.
_MIN_MISSPELT_PREFIX_LENGTH = 4
_PREFIX_FACTOR = 0.9
_DESCRIPTION_FACTOR = 0.7
# Each of these is small enough to reorder only the foods that match equally well.
_UNMATCHED_WORD_PENALTY = 0.02
_POPULARITY_BONUS = 0.003  # For each factor of e in the number of NHANES reports.
_RECENT_BONUS = 0.04


class FoodSearch:
    """Matches each word of a query with a word, or the start of one, in a food's name or description."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._name_words = [_split_words(name) for name in catalogue.names]
        self._other_words = [
            _split_words(" ".join((description, *prompts)))
            for description, prompts in zip(catalogue.descriptions, catalogue.prompts, strict=True)
        ]
        self._vocabulary = sorted({word for words in (*self._name_words, *self._other_words) for word in words})

    def find_foods(self, query: str, recent_names: Collection[str] = ()) -> list[str]:
        """Return the names that match `query`, best first. An exact name always comes first."""
        catalogue = self._catalogue
        query_words = _split_words(query)[:_MAX_QUERY_WORDS]
        spellings = [query_words, ["".join(query_words)]] if query_words else []  # "oat meal" is also "oatmeal".
        scores = {exact_name: np.inf} if (exact_name := catalogue.find_canonical_name(query)) else {}
        for words in spellings:
            word_scores = list(map(self._score_vocabulary, words))
            for index, name in enumerate(catalogue.names):
                matches = [self._score_food(index, similarities) for similarities in word_scores]
                if all(matches):
                    score = fmean(matches) - _UNMATCHED_WORD_PENALTY * abs(len(self._name_words[index]) - len(words))
                    score += _POPULARITY_BONUS * log1p(catalogue.reports[index]) + _RECENT_BONUS * (
                        name in recent_names
                    )
                    scores[name] = max(score, scores.get(name, 0))
        return sorted(scores, key=lambda name: -scores[name])[:MAX_RESULT_COUNT]

    def _score_vocabulary(self, query_word: str) -> dict[str, float]:
        """Return the similarity to `query_word` of each word that is similar enough."""

        def compute_similarities(words: Sequence[str]) -> np.ndarray:
            return process.cdist([query_word], words, scorer=DamerauLevenshtein.normalized_similarity)[0]

        prefix_similarities = compute_similarities([word[: len(query_word)] for word in self._vocabulary])
        if len(query_word) < _MIN_MISSPELT_PREFIX_LENGTH:
            prefix_similarities = np.floor(prefix_similarities)
        similarities = np.maximum(compute_similarities(self._vocabulary), _PREFIX_FACTOR * prefix_similarities)
        indices = np.flatnonzero(similarities >= _MIN_WORD_SIMILARITY)
        return {self._vocabulary[index]: float(similarities[index]) for index in indices}

    def _score_food(self, index: int, similarities: dict[str, float]) -> float:
        name_score = max((similarities.get(word, 0) for word in self._name_words[index]), default=0)
        other_score = max((similarities.get(word, 0) for word in self._other_words[index]), default=0)
        return max(name_score, _DESCRIPTION_FACTOR * other_score)


def describe_food(catalogue: Catalogue, name: str) -> Row:
    """Return what the form's script needs to show the food `name` and to preview its energy."""
    index = catalogue.get_index(name)
    return {
        "name": name,
        "description": catalogue.descriptions[index],
        "kcal_per_gram": float(get_kcal_per_gram(catalogue, name)),
        "grams": round(float(catalogue.typical_g[index])),
        "measures": list(load_measures().get(name, {}).items()),
    }


def list_recent_foods(review: MealReview) -> dict[str, float]:
    """Return the grams served of the foods of the participant's other meals, by name, from the nearest in time on."""
    view = review.view
    recent: dict[str, float] = {}
    for meal in list_other_meals(review):
        for item in view.list_items(meal):
            recent.setdefault(item["food"], item["grams_served"])
    return recent


def list_other_meals(review: MealReview) -> list[Row]:
    """Return the participant's other measured meals: the earlier ones from the latest back, and then the later ones."""
    start = review.meal["started_at"]
    meals = [meal for meal in review.view.meals if meal["status"] == "measured" and meal is not review.meal]
    meals.sort(key=lambda meal: (meal["started_at"] > start, abs(meal["started_at"] - start)))
    return meals[:_MAX_EARLIER_MEALS]


def _split_words(text: str) -> list[str]:
    return utils.default_process(normalize_food_name(text)).split()
