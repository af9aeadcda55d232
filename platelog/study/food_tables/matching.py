"""Proposes the food of a table from which each catalogue food should take its figures."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from platelog.diet.catalogue import Catalogue, normalize_food_name
from platelog.schemas.nutrients import CONSTITUENT_NAMES
from platelog.study.compositions import merge_amounts
from platelog.study.food_amounts import REFERENCE_GRAMS
from platelog.study.food_tables.conversion import TableFood

# British and other spellings, as the catalogue has them.
_SYNONYMS = {
    "aubergine": "eggplant",
    "beetroot": "beet",
    "chilli": "chili",
    "corn": "maize",
    "courgette": "zucchini",
    "donut": "doughnut",
    "houmous": "hummus",
    "kiwifruit": "kiwi",
    "lasagne": "lasagna",
    "mangoe": "mango",
    "omelet": "omelette",
    "pawpaw": "papaya",
    "potatoe": "potato",
    "prawn": "shrimp",
    "roast": "roasted",
    "sweetcorn": "maize",
    "tomatoe": "tomato",
    "yoghurt": "yogurt",
}
# These describe a food's cut or a table's sampling, not its composition.
_NEUTRAL_PATTERN = re.compile(
    "added|addition|and|an?|average|chunk|cow|cube|drained|flesh|flour|fresh|from|homemade|in|made|nfs|ns|of|on|only|or|"
    "(un)?peeled|piece|plain|prepared|retail|ripe|salt|skin|sliced?|the|unsalted|wedge|whole|with(out)?"
)
_MOIST_COOKING_WORDS = frozenset(("boiled", "cooked", "steamed", "stewed", "water"))
_COOKING_WORDS = _MOIST_COOKING_WORDS - {"water"} | {"baked", "grilled", "roasted"}
_UNCOOKED_WORDS = frozenset(("raw", "dry", "dried", "powder"))
_ALTERING_WORDS = frozenset(("pickled", "weighed"))  # CoFID's "weighed with skin" includes the waste.
_COOKED_GROUPS = ("meat_poultry_seafood_oz", "egg_oz", "grain_total_oz", "protein_legume_oz", "vegetable_starchy_cup")
_KCAL_PER_GRAM = {"protein_g": 4, "carb_g": 4, "fat_g": 9}
_ENERGY_OFFSET_KCAL = 30  # So that 15 and 20 kcal are near each other.
_FOOD_WORD_COST, _HEAD_WORD_COST, _QUALIFIER_COST, _COMPOSITION_COST = 1.0, 0.6, 0.25, 1.8
_MAX_PROPOSED_COST = 1.0
_ALTERNATIVE_COUNT = 3


@dataclass(frozen=True)
class Match:
    name: str
    kcal: float
    proposal: TableFood | None
    alternatives: list[TableFood]


def propose_matches(catalogue: Catalogue, foods: Sequence[TableFood]) -> Iterator[Match]:
    """Yield a match for each food of `catalogue`. It has a proposal only if name and composition both agree.

    A candidate has every word of the catalogue's name. Each word that the catalogue does not use for the food adds to
    its cost: most if it names another food or the raw ingredient, and least after the first comma.
    """
    words = [_split_words(food.name) for food in foods]
    head_words = [_split_words(re.split(r"[,(]", food.name)[0]) for food in foods]
    indices_by_word = defaultdict(set)
    for index, food_words in enumerate(words):
        for word in food_words | ({"cooked"} if food_words & _COOKING_WORDS else set()):
            indices_by_word[word].add(index)
    # The last word of a name is its noun.
    nouns = frozenset().union(*(_split_words(name.split()[-1]) for name in catalogue.names))
    other_food_words = nouns - {"water", "fruit", "seed", "meat", "green", "white"} | _UNCOOKED_WORDS | _ALTERING_WORDS

    for index, name in enumerate(catalogue.names):
        amounts = dict(zip(CONSTITUENT_NAMES, REFERENCE_GRAMS * catalogue.per_gram[index], strict=True))
        name_words = _split_words(name) or {name}
        known_words = name_words | _split_words(" ".join((catalogue.descriptions[index], *catalogue.prompts[index])))
        if known_words & _COOKING_WORDS or any(amounts[group] > 0 for group in _COOKED_GROUPS):
            known_words |= _MOIST_COOKING_WORDS
            known_words -= _UNCOOKED_WORDS - name_words
        else:
            known_words |= {"raw"}
        costs = {}
        for candidate in sorted(set.intersection(*(indices_by_word[word] for word in name_words))):
            if _can_merge(foods[candidate], catalogue.per_gram[index]):
                extra_words = words[candidate] - known_words
                costs[candidate] = (
                    _FOOD_WORD_COST * len(extra_words & other_food_words)
                    + _HEAD_WORD_COST * len(extra_words & head_words[candidate])
                    + _QUALIFIER_COST * len(extra_words - head_words[candidate])
                    + _COMPOSITION_COST * _compute_distance(foods[candidate], amounts)
                )
        ranked = [foods[candidate] for candidate in sorted(costs, key=costs.__getitem__)]
        proposal = ranked.pop(0) if min(costs.values(), default=inf) < _MAX_PROPOSED_COST else None
        yield Match(name, amounts["kcal"], proposal, ranked[:_ALTERNATIVE_COUNT])


def _compute_distance(food: TableFood, amounts: Mapping[str, float]) -> float:
    """Return how much of the energy of `amounts` would have to change, or change its source, to give that of `food`."""
    differences = [factor * abs(food.amounts[column] - amounts[column]) for column, factor in _KCAL_PER_GRAM.items()]
    kcal_difference = abs(food.amounts["kcal"] - amounts["kcal"])
    return max(np.nansum(differences), kcal_difference) / (
        max(food.amounts["kcal"], amounts["kcal"]) + _ENERGY_OFFSET_KCAL
    )


def _can_merge(food: TableFood, per_gram: np.ndarray) -> bool:
    return merge_amounts(np.array(list(food.amounts.values())) / REFERENCE_GRAMS, per_gram) is not None


def _split_words(text: str) -> frozenset[str]:
    """Return the words of `text` in the singular and in one spelling, without the neutral ones."""
    words = (re.sub(r"(?<=..)ies$", "y", word) for word in re.findall(r"[^\W\d]+", normalize_food_name(text)))
    singulars = (re.sub(r"(?<=[cs]h)es$|(?<=..[^su])s$", "", word) for word in words)
    return frozenset(_SYNONYMS.get(word, word) for word in singulars if not _NEUTRAL_PATTERN.fullmatch(word))
