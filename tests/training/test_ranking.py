import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy.stats import spearmanr

from platelog.errors import PlatelogError
from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY
from platelog.store.orderings import Anchor, Ordering, Ranked
from platelog.training.finetune_ranker import finetune_ranker
from platelog.training.ranking import fit_ranker
from platelog.vision.artifacts import get_artifacts, load_artifacts
from platelog.vision.ranker import RankerInput

pytestmark = pytest.mark.slow

RANKER = get_artifacts().ranker
DISHES = [
    RankerInput._make(field[RANKER.reference_dish_indices == dish_index] for field in RANKER.reference)
    for dish_index in np.unique(RANKER.reference_dish_indices)
]


def score_dishes(ranker, dishes):
    return np.array([dish.mass_fractions @ ranker.score_foods(dish) for dish in dishes])


def finetune_on_preferences(preferences, dish_count=60):
    """Return the result of fine-tuning on random groups of four dishes, each ordered by `preferences`."""
    rng = np.random.default_rng(0)
    orderings = []
    for _ in range(dish_count):
        indices = rng.choice(dish_count, 4, replace=False)
        ranks = {str(index): 1 + sum(preferences[indices] > preferences[index]) for index in indices}
        meals = [Ranked(participant_id="P", served_frame_id=frame_id, rank=rank) for frame_id, rank in ranks.items()]
        orderings.append(Ordering(who="Ada", when=datetime.now(UTC), meals=meals))
    return finetune_ranker(RANKER, {Anchor("P", str(index)): DISHES[index] for index in range(dish_count)}, orderings)


def test_reference_scores_have_mean_50_and_standard_deviation_10():
    scores = score_dishes(RANKER, DISHES)
    assert (len(scores), scores.mean(), scores.std()) == pytest.approx((700, 50, 10), abs=0.02)


def test_finetuning_learns_preference_that_generalises_to_unseen_dishes():
    artifacts = get_artifacts()
    meat_indices = [artifacts.catalogue.get_index(name) for name in ("steak", "chicken pieces")]
    meat_embedding = artifacts.classifier.weights[meat_indices].mean(0)
    preferences = np.array([dish.mass_fractions @ dish.embeddings @ meat_embedding for dish in DISHES])
    result = finetune_on_preferences(preferences)
    assert result.accuracy_before < 0.6 < 0.7 < result.accuracy_after
    scores = score_dishes(result.ranker, DISHES)
    assert spearmanr(scores[60:], preferences[60:]).statistic > 0.6
    assert (scores.mean(), scores.std()) == pytest.approx((50, 10), abs=0.02)


def test_held_out_accuracy_is_near_chance_for_random_preferences():
    assert finetune_on_preferences(np.random.default_rng(1).random(60)).accuracy_after < 0.62


@pytest.mark.parametrize("preferences", [np.arange(6), np.zeros(20)], ids=["too few meals", "only ties"])
def test_finetuning_rejects_insufficient_orderings(preferences):
    with pytest.raises(PlatelogError, match="Fine-tuning needs 8"):
        finetune_on_preferences(preferences, len(preferences))


def test_background_pairs_make_ranker_invariant_to_background():
    """The background of each original shifts its embedding in proportion to its score, a spurious correlation."""
    rng = np.random.default_rng(0)
    dishes = DISHES[:150]
    scores = np.array([dish.mass_fractions @ dish.profile_scores for dish in dishes])
    background = rng.normal(0, 0.03, 768)
    originals = [
        dish._replace(embeddings=dish.embeddings + background * score)
        for dish, score in zip(dishes, scores, strict=True)
    ]
    copies = [dish._replace(embeddings=dish.embeddings + background * rng.random()) for dish in dishes]
    pairs = np.column_stack([range(100), range(100, 200)])
    baseline = fit_ranker(originals[:100], scores[:100], pairs[:0])
    invariant = fit_ranker(originals[:100] + copies[:100], np.tile(scores[:100], 2), pairs)

    def compute_mean_shift(ranker):
        return np.abs(score_dishes(ranker, originals[100:]) - score_dishes(ranker, copies[100:])).mean()

    assert compute_mean_shift(invariant) < compute_mean_shift(baseline) / 2
    assert spearmanr(score_dishes(invariant, copies[100:]), scores[100:]).statistic > 0.9


def test_heads_without_ranker_file_still_load(tmp_path):
    heads = shutil.copytree(SHIPPED_HEADS_DIRECTORY, tmp_path / "heads", ignore=shutil.ignore_patterns("healthiness.*"))
    assert load_artifacts(heads, "fused").version == get_artifacts().version
    (heads / "names.safetensors").write_bytes(b"other embeddings")
    assert load_artifacts(heads, "fused").ranker is None
