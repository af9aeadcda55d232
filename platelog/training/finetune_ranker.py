"""Fine-tunes the healthiness ranker on a dietitian's orderings of meals."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.incremental.checkpoints import load_state
from platelog.incremental.ingestion import compute_frame_id
from platelog.serving.client import PredictClient
from platelog.serving.embedded import open_model_server
from platelog.store.log import LogStore
from platelog.store.orderings import Anchor, Ordering, collect_comparisons, read_orderings
from platelog.training.ranking import (
    build_ranker_input,
    compute_kernel_basis,
    compute_meal_features,
    fit_pairwise_weights,
)
from platelog.vision.artifacts import get_artifacts
from platelog.vision.photos import measure_photo
from platelog.vision.ranker import Ranker, RankerInput

_MIN_MEAL_COUNT = 8
_SPLIT_COUNT = 60
_HELD_OUT_FRACTION = 0.2
_KERNEL_PENALTY = 0.3
_SCALE_PENALTY = 0.1  # On the multiple of the current ranker's weights.


@dataclass(frozen=True)
class FinetuningResult:
    """The fine-tuned ranker. An accuracy is the fraction of untied pairs of held-out meals in the right order."""

    ranker: Ranker
    meal_count: int
    pair_count: int
    accuracy_before: float
    accuracy_after: float


def finetune_from_log(log_store: LogStore, study_path: str | None, serving: str | None) -> FinetuningResult:
    """Return the current ranker fine-tuned on the orderings in `log_store`.

    `study_path` defaults to that of the last run. `serving` is a model server's address, or None to start one.
    """
    if not (orderings := read_orderings(log_store)) or not (last_run := log_store.load_last_run()):
        raise PlatelogError(
            f"{log_store.directory.name} has no orderings. A dietitian makes them in `platelog review`."
        )
    if (ranker := get_artifacts().ranker) is None:
        raise PlatelogError("The current heads have no ranker. Run `platelog train DATA --only healthiness` first.")
    study_directory = Directory(study_path or last_run["study"])
    if not study_directory.exists():
        raise PlatelogError(f"The study is not in {study_directory.name}. Say where it is with --study.")
    anchors = {meal.anchor for ordering in orderings for meal in ordering.meals}
    with open_model_server(serving) as address, PredictClient(address) as client:
        meals = dict(_measure_meals(client, log_store, study_directory, anchors))
    if len(meals) < len(anchors):
        print(f"{len(anchors) - len(meals)} of {len(anchors)} meals are left out: their frame or its food is gone.")
    return finetune_ranker(ranker, meals, orderings)


def finetune_ranker(
    ranker: Ranker, meals: Mapping[Anchor, RankerInput], orderings: Sequence[Ordering]
) -> FinetuningResult:
    """Return `ranker` fine-tuned on the pairs of `meals` in `orderings`, with its accuracy over random splits."""
    rows = {anchor: row for row, anchor in enumerate(sorted(meals))}
    comparisons = [
        (rows[first], rows[second], sign)
        for rater in sorted({ordering.who for ordering in orderings})
        for (first, second), sign in collect_comparisons(orderings, rater).items()
        if first < second and first in rows and second in rows
    ]
    untied_count = sum(1 for *_, sign in comparisons if sign)
    if len(meals) < _MIN_MEAL_COUNT or not untied_count:
        raise PlatelogError(
            f"Fine-tuning needs {_MIN_MEAL_COUNT} ordered meals that do not all tie. "
            f"The orderings have {len(meals)} meals and {untied_count} untied pairs."
        )
    pairs = np.array(comparisons)[:, :2]
    signs = np.array(comparisons)[:, 2]
    features = compute_meal_features([meals[anchor] for anchor in rows], ranker)
    base_weights = ranker.weights / ranker.raw_reference_scores.std()
    base_scores = features @ base_weights
    # The last column is the ranker's own weights, so that one coefficient measures the dietitian's agreement with it.
    kernel_basis = compute_kernel_basis(ranker) / np.sqrt(_KERNEL_PENALTY)
    basis = np.column_stack([kernel_basis, base_weights / np.sqrt(_SCALE_PENALTY)])
    basis = basis @ np.linalg.svd(features @ basis, full_matrices=False).Vh.T  # The subspace that affects these meals.
    projected = features @ basis

    def fit_coefficients(is_training: np.ndarray) -> np.ndarray:
        targets = (1 + signs[is_training]) / 2
        return fit_pairwise_weights(projected, base_scores, pairs[is_training], targets, np.eye(projected.shape[1]))

    def check_order(scores: np.ndarray, is_tested: np.ndarray) -> list[bool]:
        return list((np.sign(np.subtract(*scores[pairs.T])) == signs)[is_tested])

    rng = np.random.default_rng(0)
    correct_before, correct_after = [], []
    for pair in rng.choice(pairs[signs != 0], _SPLIT_COUNT):
        # Both meals of a tested pair are held out, because one meal's rank would leak the order of most of its pairs.
        is_held_out = (np.isin(range(len(rows)), pair) | (rng.random(len(rows)) < _HELD_OUT_FRACTION))[pairs]
        is_tested = is_held_out.all(1) & (signs != 0)
        correct_before += check_order(base_scores, is_tested)
        correct_after += check_order(base_scores + projected @ fit_coefficients(~is_held_out.any(1)), is_tested)
    return FinetuningResult(
        ranker=replace(ranker, weights=base_weights + basis @ fit_coefficients(np.ones(len(pairs), bool))),
        meal_count=len(meals),
        pair_count=untied_count,
        accuracy_before=float(np.mean(correct_before)),
        accuracy_after=float(np.mean(correct_after)),
    )


def _measure_meals(
    client: PredictClient, log_store: LogStore, study_directory: Directory, anchors: Collection[Anchor]
) -> Iterator[tuple[Anchor, RankerInput]]:
    """Yield the ranker's input for each of `anchors` whose frame is unchanged and shows food.

    The log stores no embeddings, so the frames that the dietitian saw are measured again.
    """
    for participant_id, participant_anchors in groupby(sorted(anchors), lambda anchor: anchor.participant_id):
        state = load_state(log_store.directory, participant_id)
        frames = {frame.frame_id: frame for frame in state.frames.values()}
        for anchor in participant_anchors:
            frame = frames.get(anchor.served_frame_id)
            if not frame or not study_directory.exists(frame.file.path):
                continue
            data = study_directory.read_bytes(frame.file.path)
            if compute_frame_id(data) != frame.frame_id:
                continue
            if ranker_input := build_ranker_input(
                measure_photo(client, data, get_artifacts(), turns=frame.metadata.quarter_turns)
            ):
                yield anchor, ranker_input
